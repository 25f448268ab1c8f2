"""Reconstruction in the full band space, with a spectral basis learned from the snapshot.

It recovers lasers, LEDs and dyes, which a fixed basis of smooth spectra cannot represent:

1. Linear estimates alternate with updates of their prior's spectral covariance.
2. Accelerated projections alternate with total variation on the principal components.
3. If there is a broadband scene under the lines, a network reconstructs it from the snapshot
   less the lines, and a few more projections restore consistency with the data.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from napari_unrolled_cs.methods.tv_denoiser import ChannelTVDenoiser
from napari_unrolled_cs.modalities.cassi.narrow_spectra import compute_peak_amplitude
from napari_unrolled_cs.modalities.cassi.operator import (
    NOISE_PATCH_COUNT,
    PATCH_COMPONENT_COUNT,
    SnapshotOperator,
)
from napari_unrolled_cs.modalities.cassi.prior import SPECTRAL_DECAY, CubePrior
from napari_unrolled_cs.operators.transforms import make_dct_matrix, mix_channels

COVARIANCE_UPDATE_COUNT = 4
PROJECTION_COUNT = 40
REFINEMENT_COUNT = 10
ITERATION_COUNT = COVARIANCE_UPDATE_COUNT + PROJECTION_COUNT + REFINEMENT_COUNT
"""The maximum number of iterates that :func:`iterate_adaptive_basis` yields."""
BASIS_UPDATE_INTERVAL = 5
LINEAR_STEP_COUNT = 10
INITIAL_WHITE_FRACTION = 0.3
INITIAL_WEIGHT = 0.015
FINAL_WEIGHT = 0.002
REFINEMENT_WEIGHT = 0.0015
"""Weights of the total variation, relative to the norm of a bright pixel's spectrum."""
COMPONENT_WEIGHT_EXPONENT = 0.2
"""A principal component's weight grows as its variance to the minus this power."""
RELATIVE_ERROR = 0.14
"""The assumed error of an iterate, against which the noise is weighed."""
NOISE_WEIGHT = 0.5
"""The minimum weight, relative to the noise that one projection leaves in a voxel."""
MIN_VOXEL_VARIANCE = 0.1
"""A smaller value freezes the errors of the dark voxels."""
BLOCKED_TRANSMISSION = 0.1
"""The transmission, relative to its local mean, below which a voxel counts as unmeasured."""
MEDIAN_BAND_COUNT = 7
MIN_LINE_ENERGY = 0.2
"""The energy, relative to the strongest line's, from which a band counts as a line."""
MIN_BROADBAND_FRACTION = 0.25
MAX_BROADBAND_RESIDUAL = 0.03


@dataclass(frozen=True)
class SnapshotProblem:
    """One snapshot, with its forward model and its noise.

    Attributes
    ----------
    y
        ``(1, H, detector width)``, at an intensity scale of 1.
    operator
        The forward model ``A``.
    noise_std
        Standard deviation of the noise in ``y``.
    is_noise_estimated
        Whether ``noise_std`` is only an upper bound, which the learned basis refines.
    estimate_broadband
        Maps a snapshot and a noise level to a network's cube. None omits step 3.
    """

    y: Tensor
    operator: SnapshotOperator
    noise_std: float
    is_noise_estimated: bool
    estimate_broadband: Callable[[Tensor, float], Tensor] | None = None


def iterate_adaptive_basis(problem: SnapshotProblem) -> Iterator[Tensor]:
    """Yield at most ``ITERATION_COUNT`` non-negative cubes, ``(1, bands, H, W)``.

    This fits almost any data, even with a wrong mask. Its residual does not validate the model.
    """
    y = problem.y
    operator = problem.operator
    noise_std = problem.noise_std
    x = operator.compute_transmission()
    smooth_covariance = _build_smooth_covariance(x)
    white_covariance = torch.eye(x.shape[1]).to(x) / x.shape[1]
    covariance = torch.lerp(smooth_covariance, white_covariance, INITIAL_WHITE_FRACTION)
    for _ in range(COVARIANCE_UPDATE_COUNT):
        power, basis = _decompose_covariance(covariance)
        prior = CubePrior(operator, basis * len(basis) ** 0.5, power, noise_std)
        linear_estimate = prior.to_cube(prior.compute_posterior_mean(y, LINEAR_STEP_COUNT))
        x = linear_estimate.clamp_min(0)
        covariance = _compute_covariance(x)
        # Without these terms, a direction that one estimate lacks could never return.
        covariance += 0.01 * smooth_covariance + 0.02 * covariance.diag().diag()
        yield x
    if not x.any():
        return
    if problem.is_noise_estimated:
        spectra = (
            _decompose_covariance(covariance)[1][:, :PATCH_COMPONENT_COUNT] * x.shape[1] ** 0.5
        )
        patches = operator.extract_patches(y, NOISE_PATCH_COUNT, operator.noise_lag, spectra)
        noise_std = min(noise_std, patches.estimate_noise(), _measure_dark_rms(problem, x))
    weights = _build_weight_schedule(INITIAL_WEIGHT, FINAL_WEIGHT, PROJECTION_COUNT)
    # Clipping the noise of the linear estimate would put flux into every dark band.
    iterates = _iterate_projections(problem, linear_estimate, noise_std, weights)
    yield from itertools.islice(iterates, PROJECTION_COUNT - 1)
    x = _restore_blocked_flux(next(iterates), operator.compute_transmission())
    yield x
    combined = _replace_broadband(problem, x, noise_std)
    if combined is not None:
        weights = _build_weight_schedule(REFINEMENT_WEIGHT, REFINEMENT_WEIGHT, REFINEMENT_COUNT)
        yield from _iterate_projections(problem, combined, noise_std, weights)


def _iterate_projections(
    problem: SnapshotProblem, x: Tensor, noise_std: float, weights: list[float]
) -> Iterator[Tensor]:
    """Run accelerated GAP, with a prior variance for each voxel and a basis that follow ``x``."""
    y = problem.y
    operator = problem.operator
    masks = operator.compute_transmission()
    denoiser = ChannelTVDenoiser(x, step_count=2)
    basis = torch.eye(x.shape[1]).to(x)
    accumulated_residual = torch.zeros_like(y)
    for index, weight in enumerate(weights):
        if index % BASIS_UPDATE_INTERVAL == 0:
            previous_basis = basis
            power, basis = _decompose_covariance(_compute_covariance(x))
            denoiser.change_basis(basis.T @ previous_basis)
            amplitude = float(compute_peak_amplitude(x.square().sum(dim=1, keepdim=True).sqrt()))
            relative_weights = power.clamp_min(1e-4)[:, None, None] ** -COMPONENT_WEIGHT_EXPONENT
            intensity = x.clamp_min(0)
            variance = _estimate_voxel_variance(intensity, amplitude)
            gram_diagonal = operator.forward(variance * masks)
            typical_gram = _compute_weighted_mean(gram_diagonal, y.abs())
            noise_ratio = noise_std / (RELATIVE_ERROR * amplitude)
            typical_variance = _compute_weighted_mean(variance, intensity)
            damping = noise_ratio**2 * typical_variance
            noise_gain = math.sqrt(typical_variance * typical_gram) / (typical_gram + damping)
            min_weight = NOISE_WEIGHT * noise_gain * noise_std
            inverse_gram = 1 / (gram_diagonal + damping + 1e-3 * typical_gram)
            # The accumulated residual would fit the noise, so it decays in proportion to it.
            decay = 1 / (1 + 10 * damping / typical_gram)
        residual = y - operator.forward(x)
        accumulated_residual = decay * (accumulated_residual + residual)
        correction = operator.adjoint((accumulated_residual + residual) * inverse_gram)
        components = mix_channels(basis.T, torch.addcmul(x, variance, correction))
        component_weights = max(weight * amplitude, min_weight) * relative_weights
        components = denoiser.denoise_image(components, component_weights)
        x = mix_channels(basis, components).clamp_min_(0)
        yield x


def _estimate_voxel_variance(x: Tensor, amplitude: float) -> Tensor:
    """Return a relative prior variance, which directs corrections to bright voxels."""
    return _smooth_bands(x, 5) / amplitude + MIN_VOXEL_VARIANCE


def _restore_blocked_flux(x: Tensor, masks: Tensor) -> Tensor:
    """Raise the blocked voxels next to bright ones until each band has its unbiased flux.

    Total variation flattens peaks that the mask blocks. The mask is independent of the scene, so
    the sum of ``x`` weighted by the relative transmission estimates the flux without that bias.
    """
    local_transmission = _smooth_bands(masks, 15)
    is_illuminated = local_transmission > 0.1 * masks.max()
    transmission = torch.where(is_illuminated, masks / local_transmission, 1)
    deficit = (x * (transmission - 1)).sum(dim=(2, 3), keepdim=True)
    profile = _smooth_bands(x, 3) * (transmission.abs() < BLOCKED_TRANSMISSION)
    gain = deficit / profile.sum(dim=(2, 3), keepdim=True).clamp_min(1e-30)
    return torch.addcmul(x, gain.clamp(0, 2), profile)


def _replace_broadband(problem: SnapshotProblem, x: Tensor, noise_std: float) -> Tensor | None:
    """Return the lines of ``x`` plus the network's estimate of the rest, if that fits ``y``."""
    if problem.estimate_broadband is None:
        return None
    lines = _extract_lines(x)
    if float(lines.sum()) > (1 - MIN_BROADBAND_FRACTION) * float(x.sum()):
        return None
    broadband_data = problem.y - problem.operator.forward(lines)
    broadband = problem.estimate_broadband(broadband_data, noise_std)
    residual_power = float((broadband_data - problem.operator.forward(broadband)).square().mean())
    tolerance = MAX_BROADBAND_RESIDUAL**2 * float(broadband_data.square().mean())
    return lines + broadband if residual_power < tolerance + 1.2 * noise_std**2 else None


def _extract_lines(x: Tensor) -> Tensor:
    """Return the excess of ``x`` over its running median along the bands, where that is strong."""
    radius = min(MEDIAN_BAND_COUNT // 2, x.shape[1] - 1)
    spectra = functional.pad(x[0].permute(1, 2, 0), (radius, radius), mode="reflect")
    continuum = spectra.unfold(2, 2 * radius + 1, 1).median(dim=3).values
    excess = (x - continuum.permute(2, 0, 1)).clamp_min_(0)
    energy = excess.square().sum(dim=(2, 3), keepdim=True)
    return excess * (energy > MIN_LINE_ENERGY * energy.max())


def _measure_dark_rms(problem: SnapshotProblem, x: Tensor) -> float:
    """Return the RMS of the tenth of the valid samples that ``x`` predicts to be darkest."""
    is_valid = problem.operator.flat_field != 0
    predicted = problem.operator.forward(_smooth_bands(x, 7))[is_valid].abs()
    indices = predicted.topk(math.ceil(len(predicted) / 10), largest=False).indices
    return math.sqrt(float(problem.y[is_valid][indices].square().mean()))


def _build_smooth_covariance(like: Tensor) -> Tensor:
    basis = make_dct_matrix(like.shape[1]).to(like)
    power = (1 + torch.arange(len(basis)).to(like)) ** -SPECTRAL_DECAY
    return (basis * power / power.sum()) @ basis.T


def _compute_covariance(x: Tensor) -> Tensor:
    """Return the second moments of the spectra of ``x``, normalised to unit trace."""
    spectra = x[0].flatten(1)
    moments = spectra @ spectra.T
    return moments / moments.trace().clamp_min(1e-30)


def _decompose_covariance(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues over the largest, in descending order, and the eigenvectors."""
    values, vectors = torch.linalg.eigh(covariance.cpu().double())
    power = (values / values[-1].clamp_min(1e-30)).clamp_min(1e-8)
    return power.flip(0).to(covariance), vectors.flip(1).to(covariance)


def _smooth_bands(x: Tensor, size: int) -> Tensor:
    padded = functional.pad(x, (size // 2,) * 4, mode="replicate")
    return padded.unfold(2, size, 1).mean(dim=4).unfold(3, size, 1).mean(dim=4)


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> float:
    return max(float((values * weights).sum() / weights.sum().clamp_min(1e-30)), 1e-12)


def _build_weight_schedule(first: float, last: float, count: int) -> list[float]:
    return [first * (last / first) ** (index / (count - 1)) for index in range(count)]
