"""Closed-form fusion of an image pair, in the subspace of its principal spectra."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_unrolled_cs.modalities.fusion.forward_model import GuidedDownsamplingOperator
from napari_unrolled_cs.modalities.fusion.regression import (
    compute_masked_mean,
    compute_second_moments,
    extract_detail,
    fit_global_regression,
    fit_local_regression,
)
from napari_unrolled_cs.operators.transforms import apply_gaussian_blur, mix_channels

MAX_COMPONENT_COUNT = 10
GLOBAL_RIDGE = 1e-2
LOCAL_SIGMA = 1.2
"""The window of a local regression, in low-resolution pixels."""
LOCAL_RIDGE = 0.25
"""The weight with which local gains are shrunk towards the global ones."""
DENOISING_WINDOW_SIZES = (3, 6, 12, 24)
VALIDATION_FRACTION = 0.1
VALIDATION_BLOCK_SIZE = 8
GUIDE_VARIANCE_FACTOR = 10.0
"""The assumed error variance of the guide, relative to that left by the spectral response."""
NOISE_ISOTROPY_RANGE = (0.1, 0.3)
"""The ratio of a residual's smallest variance to its mean: of a scene at most, of noise at least."""
PEAK_PIXEL_FRACTION = 0.02
OUTLIER_ENERGY_RANGE = (0.7, 0.85)
"""The fraction of a residual's energy in those pixels: of a scene at most, of outliers at least."""


class SubspaceFusion:
    """One frame's samples as coefficients of their K principal spectra.

    Parameters
    ----------
    operator
        The frame's operator.
    y
        The samples, ``(1, bands, h, w)``.
    noise
        The standard deviation of their noise.
    """

    def __init__(self, operator: GuidedDownsamplingOperator, y: Tensor, noise: float) -> None:
        self.operator = operator
        self._y = y
        self._sample_noise = noise
        self.valid_mask = operator.valid_mask
        if not self.valid_mask.any():
            self.valid_mask = torch.ones_like(self.valid_mask)
        band_count = y.shape[1]
        self._band_means = compute_masked_mean(y, self.valid_mask)
        centred = y - self._band_means
        band_stds = self._compute_mean_square(centred).sqrt()
        min_std_fraction = 1 if operator.is_denoising else 0.5
        band_stds = band_stds.clamp_min(1e-6 + min_std_fraction * band_stds.square().mean().sqrt())
        _, eigenvectors = torch.linalg.eigh(self._compute_gram(centred / band_stds).cpu().double())
        basis = eigenvectors.flip(1)[:, :MAX_COMPONENT_COUNT].to(y) * math.sqrt(band_count)
        self.spectra = band_stds.reshape(-1, 1) * basis
        """``(bands, K)``."""
        self.data = mix_channels((basis / band_stds.reshape(-1, 1)).T / band_count, centred)
        """The coefficients of the samples. The first has a variance of about 1."""
        self.noise = noise / float(band_stds.mean()) / math.sqrt(band_count)
        """The standard deviation of a coefficient's noise."""

    @cached_property
    def guide(self) -> Tensor:
        """F nearly whitened features: the guide's channels and, for three, their geometric means."""
        guide = self.operator.guide
        if guide.shape[1] == 3:
            guide = torch.cat([guide, (guide * guide.roll(1, 1)).clamp_min(0).sqrt()], dim=1)
        coarse_guide = self.operator.forward(guide)
        mean = compute_masked_mean(coarse_guide, self.valid_mask)
        covariance = self._compute_gram(coarse_guide - mean).cpu().double()
        eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
        variances = eigenvalues.clamp_min(0) + 1e-3 * eigenvalues[-1] + 1e-12
        whitening_matrix = (eigenvectors * variances.rsqrt()).flip(1).T
        return mix_channels(whitening_matrix.to(guide), guide - mean)

    @cached_property
    def coarse_guide(self) -> Tensor:
        """The downsampled `guide`."""
        return self.operator.forward(self.guide)

    @cached_property
    def gains(self) -> Tensor:
        """``(K, F)``: the global regression of the samples' detail on the guide's."""
        if self.operator.is_denoising:
            targets = self.data
            regressors = self.coarse_guide
        else:
            targets = self._data_detail
            regressors = extract_detail(self.coarse_guide)
        return fit_global_regression(targets, regressors, self.valid_mask, GLOBAL_RIDGE)

    @cached_property
    def guide_weight(self) -> float:
        """From 0 to 1: whether the guide explains enough detail to be of the same scene."""
        if self.operator.is_denoising:
            return 1.0
        residual_power = self._compute_mean_square(self._detail_residual).sum()
        detail_power = self._compute_mean_square(self._data_detail).sum().clamp_min(1e-20)
        explained_fraction = 1 - float(residual_power / detail_power)
        chance_level = 0.03 + 4 * self.guide.shape[1] / float(self.valid_mask.sum())
        return min(max((explained_fraction - chance_level) / 0.15, 0), 1)

    @cached_property
    def residual_weight(self) -> float:
        """From 0 to 1: whether the detail that `gains` leave is the scene's, and not the detector's.

        Noise is equally strong along all spectra, and hot pixels put the energy in few samples.
        """
        residual = self._detail_residual * self.valid_mask
        eigenvalues = torch.linalg.eigvalsh(self._compute_gram(residual).cpu().double())
        if len(eigenvalues) < 3 or eigenvalues[-1] <= 0:
            return 1.0
        isotropy = float(eigenvalues[0] / eigenvalues.mean())
        power = residual.square().sum(dim=1).flatten()
        peak_count = math.ceil(PEAK_PIXEL_FRACTION * float(self.valid_mask.sum()))
        concentration = float(power.topk(peak_count).values.sum() / power.sum())
        noise_weight = np.interp(isotropy, NOISE_ISOTROPY_RANGE, (1, 0))
        return float(noise_weight * np.interp(concentration, OUTLIER_ENERGY_RANGE, (1, 0)))

    @cached_property
    def response(self) -> tuple[Tensor, Tensor]:
        """The ``(C, K)`` map from coefficients to the guide's channels, and its residual variances."""
        data_detail = self._data_detail
        guide_detail = self._channel_detail
        if self.operator.response is None:
            response = fit_global_regression(guide_detail, data_detail, self.valid_mask, 1e-6)
        else:  # each channel has its own unknown gain
            response = self.operator.response @ self.spectra
            predicted = mix_channels(response, data_detail)
            correlation = compute_masked_mean(predicted * guide_detail, self.valid_mask)
            channel_gains = correlation / self._compute_mean_square(predicted).clamp_min(1e-20)
            response = response * channel_gains[0, :, 0]
        residual = guide_detail - mix_channels(response, data_detail)
        return response, self._compute_mean_square(residual).flatten()

    @cached_property
    def unexplained_fraction(self) -> float:
        """The fraction of the downsampled guide's detail that the bands do not explain."""
        detail_power = self._compute_mean_square(self._channel_detail).sum().clamp_min(1e-20)
        return float(self.response[1].sum() / detail_power)

    @cached_property
    def validation_mask(self) -> Tensor:
        """A fixed tenth of the pixels, in blocks, because a camera's noise is correlated."""
        height, width = self.valid_mask.shape[2:]
        shape = (1, 1, height // VALIDATION_BLOCK_SIZE + 1, width // VALIDATION_BLOCK_SIZE + 1)
        uniform = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        uniform = functional.interpolate(uniform, scale_factor=VALIDATION_BLOCK_SIZE)
        is_selected = uniform[..., :height, :width] < VALIDATION_FRACTION
        return self.valid_mask * is_selected.to(self.valid_mask)

    @cached_property
    def best_window(self) -> int:
        """The widest window with near-minimal validation error. Narrow ones fit correlated noise."""
        train_mask = self.valid_mask - self.validation_mask
        errors = {
            size: self.compute_validation_error(self.apply_guided_filter(size, train_mask))
            for size in DENOISING_WINDOW_SIZES
        }
        max_error = 1.015 * min(errors.values())
        return max(size for size, error in errors.items() if not error > max_error)

    def compute_validation_error(self, coefficients: Tensor) -> float:
        """Return the mean squared error of ``coefficients`` on `validation_mask`."""
        residual = self.operator.forward(coefficients) - self.data
        return float(compute_masked_mean(residual.square(), self.validation_mask).sum())

    def compute_closed_form(self) -> Tensor:
        """Return coefficients ``(1, K, H, W)`` from local regressions on the guide."""
        operator = self.operator
        if operator.is_denoising:
            return self.apply_guided_filter(self.best_window, self.valid_mask)
        gains, _ = self._fit_local_gains(self.valid_mask, LOCAL_SIGMA, 1, LOCAL_RIDGE)
        gains = self.guide_weight * gains
        detail = self.guide - operator.apply_pseudoinverse(self.coarse_guide)
        coefficients = operator.apply_pseudoinverse(self.data)
        for channel in range(detail.shape[1]):
            channel_gains = operator.upsample_bicubic(gains[:, :, channel])
            coefficients.addcmul_(channel_gains, detail[:, channel, None])
        return coefficients

    def apply_guided_filter(self, window_size: int, valid_mask: Tensor) -> Tensor:
        """Return the coefficients of noisy samples after a guided filter.

        Parameters
        ----------
        window_size
            In pixels.
        valid_mask
            ``(1, 1, h, w)``: the pixels to fit.
        """
        stride = 2 * window_size // 3
        ridge = 1e-4 + 2 * (self.noise / window_size) ** 2
        gains, offsets = self._fit_local_gains(valid_mask, 1.5, stride, ridge)

        def upsample_to_guide(image: Tensor) -> Tensor:
            image = apply_gaussian_blur(image, 0.7)
            image = functional.interpolate(image, scale_factor=stride, mode="bilinear")
            image = image[..., : valid_mask.shape[2], : valid_mask.shape[3]]
            if image.shape[2:] == self.guide.shape[2:]:
                return image
            return self.operator.upsample_bicubic(image)

        coefficients = upsample_to_guide(offsets).clone()
        for channel in range(self.guide.shape[1]):
            channel_gains = upsample_to_guide(gains[:, :, channel])
            coefficients.addcmul_(channel_gains, self.guide[:, channel, None])
        return coefficients

    def compute_residual(self, coefficients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the bands of ``coefficients``, their residual, and its local mean square."""
        bands = mix_channels(self.spectra, coefficients).add_(self._band_means)
        residual = self._y - self.operator.forward(bands)
        local_variance = apply_gaussian_blur(residual.square().mean(dim=1, keepdim=True), 2.0)
        return bands, residual, local_variance

    def compute_image(self, coefficients: Tensor) -> Tensor:
        """Return the bands of ``coefficients``, made consistent with the samples and the guide."""
        operator = self.operator
        if operator.is_denoising:
            return self._compute_denoised_image(coefficients)
        coefficients = coefficients + self._compute_guide_correction(coefficients)
        residual = self._y - mix_channels(self.spectra, operator.forward(coefficients))
        if self._sample_noise:  # a Wiener gain restores only the detail above the noise
            detail = residual - apply_gaussian_blur(residual, 1.0)
            detail_power = self._compute_mean_square(detail).clamp_min(1e-20)
            residual -= detail * (0.8 * self._sample_noise**2 / detail_power).clamp_max(1)
        bands = operator.apply_pseudoinverse(residual)
        bands.flatten(2)[0].addmm_(self.spectra, coefficients.flatten(2)[0])
        return bands

    def _compute_denoised_image(self, coefficients: Tensor) -> Tensor:
        bands, residual, local_variance = self.compute_residual(coefficients)
        # A residual far above the noise is part of the scene that the guide does not show.
        noise_variance = max(self._sample_noise**2, float(local_variance.median()))
        signal = residual * (1 - 3 * noise_variance / local_variance.clamp_min(1e-20)).clamp_min(0)
        bias = compute_masked_mean(residual - signal, self.valid_mask)
        return bands.add_(self.operator.upsample_bicubic(signal + bias))

    def _compute_guide_correction(self, coefficients: Tensor) -> Tensor:
        """Return the LMMSE update from the part of the guide's detail that is not yet explained."""
        operator = self.operator
        response, guide_variances = self.response
        residual = operator.guide - mix_channels(response, coefficients)
        residual.sub_(operator.apply_pseudoinverse(operator.forward(residual)))
        residual.mul_(self.guide_weight)
        detail_covariance = self._compute_gram(self._data_detail)
        prior_covariance = self._compute_gram(self._detail_residual) + 0.02 * detail_covariance
        cross_covariance = response @ prior_covariance
        noise_covariance = torch.diag(GUIDE_VARIANCE_FACTOR * guide_variances + 1e-12)
        covariance = cross_covariance @ response.T + noise_covariance
        gain = torch.linalg.solve(covariance.cpu().double(), cross_covariance.cpu().double()).T
        return mix_channels(gain.to(residual), residual)

    def _fit_local_gains(
        self, valid_mask: Tensor, sigma: float, stride: int, ridge: float
    ) -> tuple[Tensor, Tensor]:
        """Return local gains, shrunk towards the global `gains`, and local offsets."""
        gain_deviations, offsets = fit_local_regression(
            self.data - mix_channels(self.gains, self.coarse_guide),
            self.coarse_guide,
            valid_mask,
            sigma=sigma,
            stride=stride,
            ridge=ridge,
            is_ridge_relative=not self.operator.is_denoising,
        )
        return gain_deviations + self.gains[..., None, None], offsets

    def _compute_mean_square(self, image: Tensor) -> Tensor:
        return compute_masked_mean(image.square(), self.valid_mask)

    def _compute_gram(self, image: Tensor) -> Tensor:
        return compute_second_moments(image, image, self.valid_mask)

    @cached_property
    def _data_detail(self) -> Tensor:
        return extract_detail(self.data)

    @cached_property
    def _channel_detail(self) -> Tensor:
        """The detail of the guide's original channels, after downsampling."""
        return extract_detail(self.operator.forward(self.operator.guide))

    @cached_property
    def _detail_residual(self) -> Tensor:
        """The residual of the global regression."""
        return self._data_detail - mix_channels(self.gains, extract_detail(self.coarse_guide))
