"""Estimating the Poisson-Gaussian noise model of a detector from one image or volume."""

import numpy as np

from napari_unrolled_cs.modalities.restoration.detector.clipping import (
    is_clipped_at_minimum,
    is_noiseless,
)
from napari_unrolled_cs.modalities.restoration.detector.patches import (
    PATCH_PIXEL_COUNT,
    compute_blur_basis,
    compute_blurred_dct_basis,
    compute_dct_basis,
    extract_patches,
)
from napari_unrolled_cs.modalities.restoration.detector.photon_transfer import (
    TransferCurve,
    estimate_variance_inflation,
    fit_variance,
    has_photon_noise,
    measure_transfer_curve,
)
from napari_unrolled_cs.operators.linalg import multiply_arrays
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.saturation import detect_saturation_level

MAX_READ_NOISE_ELECTRONS = 3.0
"""Variance of a dark background beyond this read noise is attributed to background light."""
MIN_BACKGROUND_FRACTION = 0.1
MAX_STOPBAND_POWER = 0.02
"""A blur has a stopband if a third of the patch modes get less than this of its mean power."""
MIN_MODE_COUNT = 32
"""Smaller patches, between missing pixels, cannot separate texture from photon noise."""
MIN_PHOTON_NOISE = 0.004
"""Weaker noise, as a fraction of the data's range, is taken as Gaussian unless a gain is given."""


def estimate_detector_noise(
    planes: np.ndarray,
    psf: np.ndarray | None = None,
    *,
    gain: float | None = None,
    offset: float | None = None,
    noise: float | None = None,
) -> NoiseModel | None:
    """Estimate the parameters of one channel's noise model that are not provided.

    Parameters
    ----------
    planes
        ``(planes, rows, columns)`` in float64, NaN where a pixel is not measured.
    psf
        The 2-D or 3-D blur kernel at the pixel size of `planes`, if known.
    gain, offset, noise
        Known parameters, which are returned unchanged. `noise` alone implies ``gain=0``.

    Returns
    -------
    NoiseModel or None
        Its gain is exactly 0 unless the variance rises significantly with the signal. None if the
        noise is Gaussian and no blur separates it from texture, which needs a prior of the scene.

    Notes
    -----
    The variance determines only ``offset - noise**2 / gain``, the level at which it extrapolates
    to zero. That level is a lower bound of the offset, and is the estimate unless the darkest part
    of the data is a flat background. The offset is then raised towards that background, by at most
    the variance of 3 electrons of read noise. So it is safe as a lower bound of the signal.
    """
    if noise is not None and (gain == 0 or (gain is None and offset is None)):
        return NoiseModel(noise)
    if gain and offset is not None and noise is not None:
        return _build_model(planes, gain, offset, noise)
    origin = float(np.nan_to_num(np.fmin.reduce(planes, axis=None)))
    scale = float(np.nan_to_num(np.fmax.reduce(planes, axis=None))) - origin
    model: NoiseModel | None = NoiseModel(0.0)
    if scale:
        model = _estimate_normalized_model(
            (planes - origin) / scale,
            psf,
            None if gain is None else gain / scale,
            None if offset is None else (offset - origin) / scale,
            None if noise is None else noise / scale,
        )
    if model is None:
        return None
    if noise is None:
        noise = scale * (model.read_std if model.gain else model.std)
    return _build_model(
        planes,
        scale * model.gain if gain is None else gain,
        origin + scale * model.offset if offset is None else offset,
        noise,
    )


def _build_model(planes: np.ndarray, gain: float, offset: float, noise: float) -> NoiseModel:
    """Return the model whose ``std`` is the signal-weighted root mean square over `planes`."""
    if not gain:
        return NoiseModel(float(noise))
    signal = planes.ravel() - offset
    # Unlike a square, the product of neighbours is biased neither by noise nor by hot pixels.
    products = signal[1:] * signal[:-1]
    is_valid = ~np.isnan(products)
    flux = signal[1:].sum(where=is_valid)
    weighted_signal = max(products.sum(where=is_valid) / flux, 0) if flux > 0 else 0
    std = np.sqrt(gain * weighted_signal + noise**2)
    return NoiseModel(float(std), float(gain), float(offset), float(noise))


def _estimate_normalized_model(
    planes: np.ndarray,
    psf: np.ndarray | None,
    gain: float | None,
    offset: float | None,
    noise: float | None,
) -> NoiseModel | None:
    """Estimate the model of `planes` whose values span 0 to 1."""
    is_photon_model = bool(gain) or noise is not None
    patches, overlap = extract_patches(planes, allow_small=psf is not None or is_photon_model)
    shape = patches.shape[1:]
    patches = patches.reshape(len(patches), shape[0] * shape[1])
    usable_patches = _select_usable_patches(patches, detect_saturation_level(planes) is not None)
    if patches.shape[1] < 4 or not len(usable_patches):
        is_white = psf is None and not is_photon_model and not is_noiseless(planes)
        return None if is_white else NoiseModel(0.0)
    modes, power, has_stopband = _select_basis(psf, shape)
    # A stopband shows the noise directly, even the rounding errors of a smooth image.
    if not has_stopband and is_noiseless(planes):
        return NoiseModel(0.0)
    curve = measure_transfer_curve(usable_patches, modes, power, overlap)

    model = None
    min_coverage = 0.0 if len(power) >= MIN_MODE_COUNT else 0.8
    if is_photon_model or (gain is None and has_photon_noise(curve, min_coverage)):
        background_level = _detect_background_level(patches)
        model = _build_model(
            planes, *_fit_photon_model(curve, background_level, gain, offset, noise)
        )
        if is_photon_model:
            return model
    if model is None or model.std < MIN_PHOTON_NOISE * np.nanpercentile(planes[:, ::2, ::2], 99.9):
        if not has_stopband and min(planes.shape[1:]) ** 2 >= PATCH_PIXEL_COUNT:
            return None
        variance = fit_variance(curve, np.ones((len(curve.level), 1)))[0][0]
        model = NoiseModel(max(variance, 0) ** 0.5)
    if not has_stopband or not model.std:
        return model
    sample = usable_patches[:: len(usable_patches) // 1024 + 1]
    variances = np.maximum(model.compute_variance(sample.mean(axis=1)), curve.variance.min())
    coefficients = multiply_arrays(sample, modes[:, :-1]) / np.sqrt(variances)[:, None]
    inflation = estimate_variance_inflation(coefficients, power[:-1])
    factor = inflation**0.5
    return NoiseModel(
        factor * model.std, inflation * model.gain, model.offset, factor * model.read_std
    )


def _select_usable_patches(patches: np.ndarray, is_saturated: bool) -> np.ndarray:
    """Return those of ``(count, pixels)`` patches that are neither constant nor clipped."""
    minima = patches.min(axis=1)
    maxima = patches.max(axis=1)
    is_varying = maxima > minima
    is_usable = is_varying & ((maxima < 1) | (not is_saturated))
    if is_clipped_at_minimum(patches):
        is_usable &= minima > 0
    return patches[is_usable if is_usable.sum() > 0.05 * len(patches) else is_varying]


def _select_basis(
    psf: np.ndarray | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the patch modes, their prior variances, and whether `psf` has a stopband."""
    if psf is None:
        return *compute_dct_basis(shape), False
    modes, power = compute_blur_basis(psf, shape)
    if power[: len(power) // 3].mean() < MAX_STOPBAND_POWER:
        return modes, power, True
    return *compute_blurred_dct_basis(psf, shape), False


def _detect_background_level(patches: np.ndarray) -> float | None:
    """Return a lower bound of the darkest level of ``(count, pixels)``, if much of it is flat."""
    if len(patches) < 16:
        return None
    means = patches.mean(axis=1)
    count = max(int(MIN_BACKGROUND_FRACTION * len(means)), 4)
    darkest = np.argpartition(means, count)[:count]
    standard_error = np.median(patches[darkest].std(axis=1)) / np.sqrt(patches.shape[1])
    if np.ptp(means[darkest]) > 4 * standard_error:
        return None
    return float(np.median(means[darkest]) - standard_error)


def _fit_photon_model(
    curve: TransferCurve,
    background_level: float | None,
    gain: float | None,
    offset: float | None,
    noise: float | None,
) -> tuple[float, float, float]:
    """Return the gain, the offset and the read noise, fitting those that are None to `curve`."""
    ones = np.ones_like(curve.level)
    if offset is None:
        if gain is None:
            parameters, covariance, _ = fit_variance(curve, np.stack([curve.level, ones], axis=1))
            slope, intercept = parameters
            gradient = np.array([intercept / slope**2, -1 / slope])
            standard_error = np.sqrt(max(gradient @ covariance @ gradient, 0))
        else:
            parameters, covariance, _ = fit_variance(curve, ones[:, None], gain * curve.level)
            slope = gain
            intercept = parameters[0]
            standard_error = np.sqrt(covariance[0, 0]) / gain
        zero_variance_level = -intercept / slope
        if noise is not None:
            offset = zero_variance_level + noise**2 / slope
        elif background_level is not None:
            max_offset = zero_variance_level + slope * MAX_READ_NOISE_ELECTRONS**2
            offset = min(background_level, max_offset)
        else:
            offset = zero_variance_level - standard_error
        offset = min(offset, curve.level.min())
    signal = np.maximum(curve.level - offset, 0)
    if gain is None and noise is None:
        gain, read_variance = fit_variance(curve, np.stack([signal, ones], axis=1))[0]
        noise = max(read_variance, 0) ** 0.5
        if read_variance < 0:
            gain = None
    if gain is None:
        assert noise is not None
        gain = fit_variance(curve, signal[:, None], noise**2)[0][0]
    if noise is None:
        noise = max(fit_variance(curve, ones[:, None], gain * signal)[0][0], 0) ** 0.5
    return max(gain, 0.0), offset, noise
