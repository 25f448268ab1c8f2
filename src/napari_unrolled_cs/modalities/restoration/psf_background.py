"""Background and noise of a measured PSF."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

SIGNIFICANCE_THRESHOLD = 4.0
MIN_PEAK_SNR = 15.0
MIN_BACKGROUND_FLUX_FRACTION = 0.02
MAX_SPOT_FRACTION = 0.1
SMOOTHING_SIGMAS = (1.0, 2.0, 4.0)


@dataclass(frozen=True)
class Background:
    """A constant level and the standard deviation of its noise, in the units of the PSF."""

    level: float
    noise_std: float


def estimate_robust_std(values: np.ndarray) -> float:
    """Return the standard deviation of Gaussian ``values`` from their median absolute deviation."""
    return float(1.4826 * np.median(np.abs(values - np.median(values))))


def get_border_values(psf: np.ndarray) -> np.ndarray:
    """Return the two outermost rows and columns of every plane, as a flat array."""
    is_border = np.ones(psf.shape[-2:], bool)
    is_border[2:-2, 2:-2] = False
    return psf[..., is_border].ravel()


def measure_background(psf: np.ndarray) -> Background:
    """Return the level of the lateral border of ``psf``, and the noise between adjacent pixels."""
    border = get_border_values(psf)
    differences = np.concatenate(
        [np.diff(psf[..., [0, -1], :], axis=-1), np.diff(psf[..., [0, -1]], axis=-2)], axis=None
    )
    noise_std = estimate_robust_std(differences) / np.sqrt(2)
    # The mean of the inliers resolves levels between integer counts; the median does not.
    median = np.quantile(border, 0.5, method="lower")
    level = border[np.abs(border - median) <= 3 * noise_std].mean()
    if psf.ndim == 3:
        # Defocused light reaches the border of a widefield PSF, except near the focal plane.
        focus = np.unravel_index(psf.argmax(), psf.shape)[0]
        focal_border = get_border_values(psf[max(focus - 1, 0) : focus + 2])
        if focal_border.mean() < level - 3 * noise_std / np.sqrt(focal_border.size):
            level = focal_border.mean()
    return Background(float(level), float(noise_std))


def detect_background(psf: np.ndarray) -> Background | None:
    """Return the background of a compact spot on a flat level, or None for any other kernel.

    The tails of a computed PSF are not flat, and box blurs and lensless PSFs are not compact.
    """
    if min(psf.shape[-2:]) < 7:
        return None
    background = measure_background(psf)
    level = background.level
    noise_std = background.noise_std
    height = psf.max() - level
    if height <= MIN_PEAK_SNR * noise_std:
        return None
    if max(abs(level), noise_std) * psf.size < MIN_BACKGROUND_FLUX_FRACTION * abs(psf.sum()):
        return None
    if np.mean(psf > level + height / 2) > MAX_SPOT_FRACTION:
        return None
    border = get_border_values(psf)
    if np.mean(border < level - 3 * noise_std - 0.1 * abs(level)) > 0.05:
        return None
    # Diffraction rings and speckle resemble noise, but they are non-negative and their standard
    # deviation is comparable to their mean.
    is_zero_mean_noise = abs(level) < noise_std and np.mean(border < 0) > 0.2
    is_offset = abs(level) > 3 * noise_std and estimate_robust_std(border) < 0.25 * abs(level)
    if not (is_zero_mean_noise or is_offset):
        return None
    # A computed PSF is symmetric, and so is a constant; only the constant has a flat border.
    if _is_laterally_symmetric(psf, noise_std) and np.ptp(border) > 0.25 * abs(level):
        return None
    return background


def subtract_background(psf: np.ndarray, background: Background) -> np.ndarray:
    """Subtract the level of ``background`` from ``psf``, and remove the noise around the spot.

    Clipping at zero would turn the noise into a halo with more flux than the spot. Instead,
    significant pixels are kept, and the others are smoothed at increasing scales until they
    become significant. What remains, or is not connected to a significant region, becomes zero.
    """
    signal = psf - background.level
    if background.noise_std <= 1e-6 * signal.max():
        return np.maximum(signal, 0)
    is_resolved = signal > SIGNIFICANCE_THRESHOLD * background.noise_std
    is_resolved &= ndimage.uniform_filter(is_resolved.astype(float), 3) > 1.5 / 3**psf.ndim
    is_resolved |= signal > 3 * SIGNIFICANCE_THRESHOLD * background.noise_std
    result = np.where(is_resolved, signal, 0)
    for sigma in SMOOTHING_SIGMAS:
        weights = (~is_resolved).astype(np.float32)
        smoothed = ndimage.gaussian_filter(weights * signal.astype(np.float32), sigma)
        smoothed /= np.maximum(ndimage.gaussian_filter(weights, sigma), 0.05)
        white_std = background.noise_std / (2 * np.sqrt(np.pi) * sigma) ** (psf.ndim / 2)
        # The lower half of the distribution shows fixed-pattern noise, but not the halo.
        lower, median = np.quantile(smoothed, [0.16, 0.5])
        threshold = SIGNIFICANCE_THRESHOLD * np.clip(median - lower, white_std, 3 * white_std)
        is_significant = ~is_resolved & (smoothed > threshold)
        result[is_significant] = smoothed[is_significant]
        is_resolved |= is_significant
    labels = ndimage.label(is_resolved, np.ones((3,) * psf.ndim))[0]
    fluxes = np.bincount(labels.ravel(), result.ravel())
    is_kept = np.isin(labels, labels[result > 0.2 * result.max()])
    return np.where(is_kept & (fluxes[labels] > 0.01 * fluxes.max()), result, 0)


def _is_laterally_symmetric(psf: np.ndarray, noise_std: float) -> bool:
    odd = psf[..., 1 - psf.shape[-2] % 2 :, 1 - psf.shape[-1] % 2 :]
    tolerance = 0.01 * noise_std + 1e-7 * psf.max()
    return any(np.abs(part - part[..., ::-1, ::-1]).max() <= tolerance for part in (psf, odd))
