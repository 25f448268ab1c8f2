"""Replacement of saturated pixels and outliers in blurred data by values that fit the PSF."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from napari_unrolled_cs.modalities.restoration.detector.outliers import replace_outliers
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.saturation import detect_saturation_level

ACTIVE_SET_PASS_COUNT = 3
CONJUGATE_GRADIENT_STEP_COUNT = 20
MAX_CONDITION_NUMBER = 1e5
PRECONDITIONER_EXPONENT = 0.75
"""The exact inverse (1) converges slowly beside the measured pixels, and none (0) far from them."""


@dataclass(frozen=True)
class DefectCorrection:
    """Corrected data and the defects found. The arrays have the shape of the input."""

    data: np.ndarray
    saturated_mask: np.ndarray
    outlier_mask: np.ndarray
    saturation_level: float | None

    @property
    def saturated_count(self) -> int:
        """The number of pixels treated as lower bounds."""
        return int(np.count_nonzero(self.saturated_mask))

    @property
    def outlier_count(self) -> int:
        """The number of pixels rejected as outliers."""
        return int(np.count_nonzero(self.outlier_mask))


def correct_defects(
    data: np.ndarray, psf: np.ndarray, noise_model: NoiseModel, valid_mask: np.ndarray | None = None
) -> DefectCorrection:
    """Replace outliers and saturated pixels, so that any solver can use the data unchanged.

    Parameters
    ----------
    data
        One channel of one image or volume, ``(rows, columns)`` or ``(planes, rows, columns)``.
    psf
        The blur kernel at the pixel size of `data`, with as many axes.
    noise_model
        The channel's noise model.
    valid_mask
        Broadcasts to `data`; false where a pixel is not measured. Such pixels are not changed.

    Returns
    -------
    DefectCorrection
        Its `data` is the input array itself if there are no defects.
    """
    is_valid = np.isfinite(data)
    if valid_mask is not None:
        is_valid &= np.asarray(valid_mask, bool)
    no_defects = np.zeros(data.shape, bool)
    if psf.size == 1 or not is_valid.any():
        return DefectCorrection(data, no_defects, no_defects, None)
    values = data.astype(np.result_type(data, np.float32))
    if not is_valid.all():
        indices = ndimage.distance_transform_edt(
            ~is_valid, return_distances=False, return_indices=True
        )
        values = values[tuple(indices)]
    # The edge of a saturated region does not fit the PSF either, but it is not an outlier.
    is_maximum = (values == values.max()) & is_valid
    is_candidate = is_valid
    if np.count_nonzero(is_maximum) > 3:
        neighbour_count = ndimage.correlate(
            is_maximum.view(np.uint8), np.ones((3,) * data.ndim), mode="constant"
        )
        is_candidate = is_valid & ~(is_maximum & (neighbour_count > 3))
    outlier_mask = replace_outliers(values, psf, noise_model, is_candidate)
    is_measured = is_valid & ~outlier_mask
    level = detect_saturation_level(values[is_measured])
    saturated_mask = no_defects if level is None else is_measured & (values == level)
    if level is not None:
        _impute_saturated_pixels(values, psf, noise_model, saturated_mask, ~is_valid)
    elif not outlier_mask.any():
        return DefectCorrection(data, no_defects, no_defects, None)
    return DefectCorrection(np.where(is_valid, values, data), saturated_mask, outlier_mask, level)


def compute_upper_bound(correction: DefectCorrection, psf: np.ndarray) -> np.ndarray:
    """Return the saturation level in and around wide saturated regions, and infinity elsewhere.

    The data do not determine the intensity inside a region much wider than `psf`, where a
    reconstruction gets a bright rim. The flanks of a compact highlight do determine its peak.

    Parameters
    ----------
    correction
        The result of `correct_defects`.
    psf
        The kernel given to `correct_defects`.
    """
    if correction.saturation_level is None:
        return np.full(correction.data.shape, np.inf)
    half_maximum_indices = np.nonzero(psf >= psf.max() / 2)
    widths = np.array([np.ptp(indices) + 1 for indices in half_maximum_indices])
    core_mask = ndimage.minimum_filter(correction.saturated_mask, 3 * widths | 1)
    labels, _ = ndimage.label(correction.saturated_mask)
    region_mask = np.isin(labels, np.unique(labels[core_mask]))
    region_mask = ndimage.maximum_filter(region_mask, 2 * widths + 1)
    return np.where(region_mask, correction.saturation_level, np.inf)


def _impute_saturated_pixels(
    values: np.ndarray,
    psf: np.ndarray,
    noise_model: NoiseModel,
    saturated_mask: np.ndarray,
    missing_mask: np.ndarray,
) -> None:
    """Raise the saturated `values`, in place, to their most probable values above the clip level.

    The prior is a Gaussian scene with a power-law spectrum, blurred by `psf`, plus white noise.
    Missing pixels and a margin around the frame are unconstrained unknowns.
    """
    margins = [min(size // 2 + 4, 24) for size in psf.shape]
    region = tuple(
        slice(max(indices.min() - 2 * margin, 0), indices.max() + 2 * margin + 1)
        for indices, margin in zip(np.nonzero(saturated_mask), margins, strict=True)
    )
    values = values[region]
    level = float(values[saturated_mask[region]][0])
    scale = level - float(values.min())
    padding = [
        (margin, fft.next_fast_len(size + 2 * margin, True) - size - margin)
        for size, margin in zip(values.shape, margins, strict=True)
    ]
    interior = tuple(slice(m, m + size) for size, m in zip(values.shape, margins, strict=True))
    x = np.pad(np.float32((values - level) / scale), padding, mode="edge")
    x_smooth = ndimage.uniform_filter(x, margins, mode="wrap")
    is_bounded = np.pad(saturated_mask[region], padding)
    is_free = np.pad(missing_mask[region], padding, constant_values=True)
    x[is_free] = x_smooth[is_free]
    noise_variance = float(noise_model.compute_variance(level)) / scale**2
    precision = _compute_precision_spectrum(x, psf, noise_variance)

    preconditioner = np.maximum(precision, precision.flat[1]) ** -PRECONDITIONER_EXPONENT
    is_unknown = is_free | is_bounded
    for _ in range(ACTIVE_SET_PASS_COUNT):
        _minimize_energy(x, is_unknown, precision, preconditioner)
        is_violated = is_bounded & (x < 0)
        x[is_violated] = 0
        is_unknown &= ~is_violated
    values[saturated_mask[region]] = level + scale * x[interior][saturated_mask[region]]


def _minimize_energy(
    x: np.ndarray, unknown_mask: np.ndarray, precision: np.ndarray, preconditioner: np.ndarray
) -> None:
    """Minimise ``x . precision(x)`` over `unknown_mask` in place, by conjugate gradients."""

    def apply_filter(array: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
        return fft.irfftn(fft.rfftn(array) * spectrum, array.shape) * unknown_mask

    residual = -apply_filter(x, precision)
    direction = np.zeros_like(x)
    previous_rho = 1.0
    for _ in range(CONJUGATE_GRADIENT_STEP_COUNT):
        preconditioned_residual = apply_filter(residual, preconditioner)
        rho = np.vdot(residual, preconditioned_residual)
        direction = preconditioned_residual + rho / previous_rho * direction
        product = apply_filter(direction, precision)
        curvature = np.vdot(direction, product)
        if min(rho, curvature) <= 1e-20:
            return
        x += rho / curvature * direction
        residual -= rho / curvature * product
        previous_rho = rho


def _compute_precision_spectrum(x: np.ndarray, psf: np.ndarray, variance: float) -> np.ndarray:
    """Return the inverse power spectrum of data like `x` with noise `variance`, at most 1."""
    crop = tuple(
        slice(max((extent - size) // 2, 0), None)
        for extent, size in zip(psf.shape, x.shape, strict=True)
    )
    frequencies = [*map(fft.fftfreq, x.shape[:-1]), fft.rfftfreq(x.shape[-1])]
    squared_radius = sum(axis**2 for axis in np.ix_(*frequencies))
    transfer = np.abs(fft.rfftn(psf[crop] / psf.sum(), x.shape)) ** 2
    spectrum = transfer / (squared_radius + 1e-4)
    # Weighting by frequency matches the gradient energy, which ignores the mean.
    observed = np.abs(fft.rfftn(x)) ** 2 / x.size
    weights = squared_radius * (transfer > 0.01)
    spectrum *= (observed * weights).sum() / max((spectrum * weights).sum(), 1e-30)
    variance = max(variance, np.median(spectrum[transfer > 0.25]) / MAX_CONDITION_NUMBER, 1e-12)
    precision = variance / (spectrum + variance)
    precision.flat[0] = 0
    return precision.astype(np.float32)
