"""A Gaussian prior on cubes: a few basis spectra, each weighted by a smooth image."""

import math
from functools import cached_property

import torch
from torch import Tensor, fft

from napari_unrolled_cs.modalities.cassi.forward_model import DispersionOperator
from napari_unrolled_cs.modalities.cassi.subspace import SpectralSubspaceOperator
from napari_unrolled_cs.operators.linalg import (
    TensorMap,
    apply_with_adjoint_gradient,
    broadcast_per_sample,
    compute_inner_product,
    safe_divide,
    solve_conjugate_gradients,
)
from napari_unrolled_cs.operators.transforms import get_fast_fft_size, make_dct_matrix

IMAGE_CORNER = 0.05
"""A spatial power spectrum is ``(|f|² + corner²)^-1.5``, with f in cycles per pixel."""
ERROR_CORNER = 0.14
"""An estimate's error is less smooth than an image. With `IMAGE_CORNER`, steps would overshoot."""
IMAGE_VARIANCE = 0.02
ERROR_VARIANCE = 0.001
"""Both variances are of the first coefficient, for a data range of 1."""
SPECTRAL_DECAY = 2.8
TEMPORAL_DECAY = 2.4
"""The k-th DCT component along the bands, or along time, has the power ``(1 + k)^-decay``."""
PRECONDITIONER_EPS = 0.01
"""Limits the preconditioner's gain at frequencies where the snapshot has almost no power."""
GAP_ITERATIONS = 6


def make_smooth_spectra(
    band_count: int, max_count: int, video: bool = False
) -> tuple[Tensor, Tensor]:
    """Return a DCT basis and its prior, which suit any kind of band.

    Parameters
    ----------
    band_count
        The length of a spectrum.
    max_count
        The largest number K of spectra.
    video
        Whether the bands are frames in time.

    Returns
    -------
    spectra
        float64 ``(band_count, K)``, each with a mean square of 1.
    power
        ``(K,)``: their relative powers.
    """
    orders = torch.arange(min(band_count, max_count), dtype=torch.float64)
    power = (1 + orders) ** -(TEMPORAL_DECAY if video else SPECTRAL_DECAY)
    return make_dct_matrix(band_count)[:, :max_count] * band_count**0.5, power


def compute_error_covariance(distance: Tensor) -> Tensor:
    """Return the covariance of an estimate's errors at two points ``distance`` pixels apart."""
    return ERROR_VARIANCE * torch.exp(-2 * math.pi * ERROR_CORNER * distance)


class CubePrior:
    """The prior on coefficients ``(batch, K, H, W)``, for one operator and noise level.

    With A the operator on coefficients and C their covariance, the posterior mean is ``C Aᵀ u``,
    where ``(A C Aᵀ + noise²) u = y``. C is applied with FFTs, and the system is preconditioned by
    the power spectrum that the prior predicts for the snapshot.

    Coefficients are in units of ``power^¼``, which gives them comparable magnitudes.

    Parameters
    ----------
    operator
        The operator on cubes.
    spectra
        ``(bands, K)``, orthogonal, each with a mean square of 1.
    power
        ``(K,)``: their relative powers.
    noise
        The standard deviation of the samples' noise: a number or ``(batch,)``.
    """

    def __init__(
        self, operator: DispersionOperator, spectra: Tensor, power: Tensor, noise: Tensor | float
    ) -> None:
        self.operator = operator
        self._coefficient_power = power.sqrt()
        self._spectra = (spectra * self._coefficient_power.sqrt()).contiguous()
        self._subspace = SpectralSubspaceOperator(operator, self._spectra)
        height, width = operator.mask.shape[2:]
        self._image_fft_shape = (get_fast_fft_size(height), get_fast_fft_size(width))
        self._data_fft_shape = (get_fast_fft_size(height), self._subspace.fft_size)
        self._noise_variance = broadcast_per_sample(noise, operator.mask[:, 0]).square()
        self._mask_statistics = _compute_mask_statistics(operator, self._data_fft_shape)

    def to_cube(self, coefficients: Tensor) -> Tensor:
        """Return the cube ``(batch, bands, H, W)`` of ``coefficients``."""
        return self._subspace.to_cube(coefficients)

    def compute_posterior_mean(self, y: Tensor, iteration_count: int) -> Tensor:
        """Return the LMMSE coefficients of ``y`` after ``iteration_count`` conjugate gradients."""
        subspace = self._subspace
        power = self._coefficient_power
        shape = self._image_fft_shape
        spatial_power = _compute_spatial_power(shape, IMAGE_CORNER, IMAGE_VARIANCE, self._spectra)
        apply_covariance = _make_filter(power[:, None, None] * spatial_power, shape)
        precondition = self._make_preconditioner(power, IMAGE_CORNER, IMAGE_VARIANCE)

        def apply_system(u: Tensor) -> Tensor:
            signal = subspace.forward(apply_covariance(subspace.adjoint(u)))
            return signal.addcmul_(self._noise_variance, u)

        u = solve_conjugate_gradients(apply_system, y, iteration_count, precondition)
        return apply_covariance(subspace.adjoint(u))

    def backproject(self, coefficients: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Backproject the preconditioned residual ``u`` of ``coefficients`` against ``y``.

        With C the covariance of the coefficients' error, the optimal step size along ``C g`` is
        ``numerator / (⟨g, C g⟩ + noise_term)``.

        Returns
        -------
        g
            ``Aᵀ u``, shaped like ``coefficients``.
        numerator
            ``⟨residual, u⟩``, ``(batch, 1, 1, 1)``.
        noise_term
            ``noise² |u|²``, of the same shape.
        """
        forward = self._subspace.forward
        adjoint = self._subspace.adjoint
        residual = y - apply_with_adjoint_gradient(coefficients, forward, adjoint)
        u = self._error_preconditioner(residual)
        with torch.no_grad():
            numerator = compute_inner_product(residual, u)
            noise_term = self._noise_variance * compute_inner_product(u, u)
        g = apply_with_adjoint_gradient(u, adjoint, forward)
        return g, numerator[..., None], noise_term[..., None]

    @cached_property
    def _error_preconditioner(self) -> TensorMap:
        power = torch.ones_like(self._coefficient_power)
        return self._make_preconditioner(power, ERROR_CORNER, ERROR_VARIANCE)

    def _make_preconditioner(self, power: Tensor, corner: float, variance: float) -> TensorMap:
        """Invert the snapshot's power spectrum for coefficients with this covariance."""
        shape = self._data_fft_shape
        autocorrelation, mask_variance = self._mask_statistics
        spatial_power = _compute_spatial_power(shape, corner, variance, self._spectra)
        spatial_covariance = fft.irfft2(spatial_power, shape)
        dispersed_power = power @ self._subspace.transfer[:, 0].abs().square()
        masked_power = fft.rfft2(autocorrelation * spatial_covariance).real.clamp_min(0)
        white_power = mask_variance * variance * (self._spectra.square() @ power).sum()
        spectrum = dispersed_power * masked_power + white_power
        eps = PRECONDITIONER_EPS * spectrum.mean(dim=(1, 2), keepdim=True)
        inverse_spectrum = safe_divide(torch.ones_like(eps), spectrum + eps + self._noise_variance)
        apply_inverse = _make_filter(inverse_spectrum, shape)
        sample_mask = self.operator.sample_mask
        if sample_mask is None:
            return apply_inverse

        def apply_masked_inverse(residual: Tensor) -> Tensor:
            """Fill the gaps so that they get no weight: zeros would count as sharp features."""
            filtered = apply_inverse(sample_mask * residual)
            gaps = 1 - sample_mask
            fill_values = solve_conjugate_gradients(
                lambda u: gaps * apply_inverse(u), gaps * filtered, GAP_ITERATIONS
            )
            return sample_mask * (filtered - apply_inverse(fill_values))

        return _make_self_adjoint(apply_masked_inverse)


def _compute_mask_statistics(
    operator: DispersionOperator, fft_shape: tuple[int, int]
) -> tuple[Tensor, Tensor | float]:
    """Return the shared mask's autocorrelation, and the variance of the bands' masks about it."""
    spectrum = fft.rfft2(operator.shared_mask, fft_shape)
    pixel_count = math.prod(operator.mask.shape[2:])
    autocorrelation = fft.irfft2(spectrum * spectrum.conj(), fft_shape) / pixel_count
    if not operator.mask.stride(1):
        return autocorrelation, 0.0
    deviations = operator.mask - operator.shared_mask[:, None]
    return autocorrelation, deviations.square().mean(dim=(1, 2, 3))[:, None, None]


def _compute_spatial_power(
    fft_shape: tuple[int, int], corner: float, variance: float, like: Tensor
) -> Tensor:
    row_frequencies = fft.fftfreq(fft_shape[0], device=like.device, dtype=like.dtype)[:, None]
    column_frequencies = fft.rfftfreq(fft_shape[1], device=like.device, dtype=like.dtype)
    inverse_radius = (row_frequencies**2 + column_frequencies**2 + corner**2).rsqrt()
    return inverse_radius**3 * (variance * corner / (2 * math.pi))


def _make_filter(response: Tensor, fft_shape: tuple[int, int]) -> TensorMap:
    """Return a symmetric convolution of images that are zero-padded to ``fft_shape``."""
    response = response + 0j  # a product of two complex tensors is faster than a mixed one

    def apply_filter(x: Tensor) -> Tensor:
        spectrum = fft.rfft2(x, None if x.shape[-2:] == fft_shape else fft_shape)
        return fft.irfft2(spectrum.mul_(response), fft_shape)[..., : x.shape[-2], : x.shape[-1]]

    return _make_self_adjoint(apply_filter)


def _make_self_adjoint(function: TensorMap) -> TensorMap:
    return lambda x: apply_with_adjoint_gradient(x, function, function)
