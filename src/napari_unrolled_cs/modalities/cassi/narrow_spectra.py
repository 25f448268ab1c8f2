"""Detecting spectra that a smooth basis cannot represent, from the residual of a snapshot."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from napari_unrolled_cs.modalities.cassi.forward_model import DispersionOperator
from napari_unrolled_cs.operators.transforms import make_dct_matrix, mix_channels

SMOOTH_SPECTRUM_COUNT = 8
MIN_RELATIVE_RESIDUAL = 0.01
"""A smaller relative residual indicates no spectral line."""
STRONG_LINE_Z_SCORE = 5.5
STRONG_LINE_AMPLITUDE = 0.5
WEAK_LINE_Z_SCORE = 10.0
WEAK_LINE_AMPLITUDE = 0.12
COHERENT_RELATIVE_RESIDUAL = 0.05
MIN_COHERENCE = 2.7
GROSS_RELATIVE_RESIDUAL = 0.2
MIN_GROSS_PEAK_RESIDUAL = 0.1
"""At an intensity scale of 1. It excludes dark tiles, whose relative residual is large."""
MIN_GROSS_COHERENCE = 1.5
MAX_SPARSE_SUPPORT = 0.05


@dataclass(frozen=True)
class ResidualStatistics:
    """What the residual ``r = y − A x`` of a smooth-spectrum estimate ``x`` consists of.

    A spectral line that ``x`` lacks leaves the mask's pattern in ``r``, at the shift of its band.
    Noise and a wrong mask leave a residual that is uncorrelated with the mask.

    Attributes
    ----------
    relative_residual
        ``|r| / |y|``.
    peak_residual
        ``max |r|``.
    support_fraction
        ``mean(r²)² / mean(r⁴)``: 1/3 for Gaussian noise, and near 0 for point sources.
    coherence
        Energy of the 8×8 block sums of the spectrally high-passed ``Aᵀ r``, over its expectation
        for uncorrelated values.
    strong_line_amplitude, weak_line_amplitude
        The largest missing intensity in one band of one block, relative to the peak of ``x``,
        among blocks whose z-score exceeds ``STRONG_LINE_Z_SCORE`` or ``WEAK_LINE_Z_SCORE``.
    """

    relative_residual: float
    peak_residual: float
    support_fraction: float
    coherence: float
    strong_line_amplitude: float
    weak_line_amplitude: float

    @property
    def indicates_narrow_spectra(self) -> bool:
        """Whether the solution should continue in the full band space."""
        has_line = (
            self.strong_line_amplitude > STRONG_LINE_AMPLITUDE
            or self.weak_line_amplitude > WEAK_LINE_AMPLITUDE
        )
        is_coherent = (
            self.relative_residual > COHERENT_RELATIVE_RESIDUAL and self.coherence > MIN_COHERENCE
        )
        # A point source covers too few samples for its correlation to be significant.
        is_sparse = self.support_fraction < MAX_SPARSE_SUPPORT
        is_gross = (
            self.relative_residual > GROSS_RELATIVE_RESIDUAL
            and self.peak_residual > MIN_GROSS_PEAK_RESIDUAL
            and (is_sparse or self.coherence > MIN_GROSS_COHERENCE)
        )
        is_significant = self.relative_residual >= MIN_RELATIVE_RESIDUAL
        return is_significant and (has_line or is_coherent or is_gross)


def analyze_residuals(
    y: Tensor, operator: DispersionOperator, x: Tensor, residual: Tensor
) -> list[ResidualStatistics]:
    """Return the statistics of each item's residual, which need no noise level.

    Parameters
    ----------
    y
        Snapshots, ``(n, H, detector width)``, at an intensity scale of 1.
    operator
        The forward model ``A``, with more than ``SMOOTH_SPECTRUM_COUNT`` bands.
    x
        Estimates with smooth spectra, ``(n, bands, H, W)``.
    residual
        ``y − A x``.
    """
    squares = residual.square().flatten(1)
    power = squares.mean(dim=1, keepdim=True).clamp_min(1e-30)
    relative_residual = (power[:, 0] / y.square().mean(dim=(1, 2)).clamp_min(1e-20)).sqrt()
    support_fraction = 1 / (squares / power).square().mean(dim=1)
    detail_basis = make_dct_matrix(x.shape[1])[:, SMOOTH_SPECTRUM_COUNT:].to(x)
    correlation = mix_channels(detail_basis @ detail_basis.T, operator.adjoint(residual))
    sums = _sum_blocks(correlation, 8)
    energies = _sum_blocks(correlation.square_(), 8)
    coherence = sums.square().sum(dim=(1, 2, 3)) / energies.sum(dim=(1, 2, 3)).clamp_min(1e-30)
    # Every fourth row suffices for these two scale factors.
    mask_variance = operator.mask[..., ::4, :].var(dim=(1, 2, 3), keepdim=True)
    unit_response = (mask_variance * compute_peak_amplitude(x[..., ::4, :])).clamp_min(1e-30)
    z_scores = []
    amplitudes = []
    for block_size in (16, 32):
        window_sums = _sum_windows(sums, block_size // 8)
        window_norms = _sum_windows(energies, block_size // 8).sqrt().clamp_min(1e-30)
        z_scores.append(window_sums / window_norms)
        amplitudes.append(window_sums / (block_size**2 * unit_response))
    line_amplitudes = [
        torch.where(torch.cat(z_scores, 1) > limit, torch.cat(amplitudes, 1), 0).amax(dim=(1, 2, 3))
        for limit in (STRONG_LINE_Z_SCORE, WEAK_LINE_Z_SCORE)
    ]
    peak_residual = squares.amax(dim=1).sqrt()
    columns = [relative_residual, peak_residual, support_fraction, coherence, *line_amplitudes]
    return [ResidualStatistics(*row) for row in torch.stack(columns, dim=1).tolist()]


def compute_peak_amplitude(cube: Tensor) -> Tensor:
    """Return ``sqrt(Σ x⁴ / Σ x²)``, ``(n, 1, 1, 1)``: the level of the bright voxels.

    Unlike a percentile, it does not depend on how many voxels or bands are dark.
    """
    tiny = torch.finfo(cube.dtype).tiny ** 0.25
    squares = cube.square()
    energy = squares.sum(dim=(1, 2, 3), keepdim=True).clamp_min(tiny**2)
    return (squares.square().sum(dim=(1, 2, 3), keepdim=True) / energy).sqrt().clamp_min(tiny)


def _sum_blocks(image: Tensor, block_size: int) -> Tensor:
    return functional.avg_pool2d(image, block_size, ceil_mode=True, divisor_override=1)


def _sum_windows(image: Tensor, size: int) -> Tensor:
    return functional.avg_pool2d(
        functional.pad(image, (0, size - 1, 0, size - 1)), size, stride=1, divisor_override=1
    )
