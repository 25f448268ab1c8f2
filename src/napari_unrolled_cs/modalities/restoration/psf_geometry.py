"""The origin, centre, sampling and widths of a PSF with two or three axes."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import interpolate, ndimage

from napari_unrolled_cs.core.errors import Error

MAX_SPACING_RATIO = 20
MAX_CORNER_MOMENT_RATIO = 0.25
MIN_GAUSSIAN_CORRELATION = 0.85
MAX_PLATEAU_FRACTION = 0.5
MIN_SPOT_FLUX_FRACTION = 0.6
MAX_LATERAL_ASPECT_RATIO = 2.5
MIN_SPOT_IMAGE_SIZE = 6


def has_corner_origin(psf: np.ndarray) -> bool:
    """Return whether ``psf`` is in FFT layout: compact about index 0, and wrapped around it.

    A shift or a one-sided blur that starts at index 0 does not wrap, and gives False.
    """
    weights = np.maximum(psf - np.median(psf), 0)
    weights[weights < 0.02 * weights.max()] = 0
    if not weights.any():
        return False
    is_wrapped = False
    corner_moment = 0.0
    center_moment = 0.0
    for axis, size in enumerate(psf.shape):
        profile = np.moveaxis(weights, axis, 0).reshape(size, -1).sum(axis=1)
        indices = np.arange(size)
        corner_moment += profile @ np.minimum(indices, size - indices) ** 2
        center_moment += profile @ (indices - size // 2) ** 2
        if size > 2:
            has_both_ends = min(profile[0], profile[-1]) > 0
            is_wrapped |= bool(has_both_ends and profile[1] + profile[-2] > 0)
    # Kernels of three to seven pixels are not compact, but their symmetry shows the origin.
    reflection = np.roll(np.flip(psf), 1, tuple(range(psf.ndim)))
    if psf.flat[0] == psf.max() > psf[tuple(np.array(psf.shape) // 2)] and np.allclose(
        psf, reflection, rtol=0, atol=1e-6 * psf.max()
    ):
        return bool(np.count_nonzero(psf) > 1) and max(psf.shape) > 2
    return is_wrapped and bool(corner_moment < MAX_CORNER_MOMENT_RATIO * center_moment)


def find_spot_center(psf: np.ndarray) -> np.ndarray | None:
    """Return the subpixel centre of a PSF that is one bell-shaped spot, or else None.

    Shifts, box and motion blurs, patterns of several spots and small stencils give None.
    """
    if min(psf.shape[-2:]) < MIN_SPOT_IMAGE_SIZE:
        return None
    peak = np.unravel_index(psf.argmax(), psf.shape)
    relative = psf / psf[peak]
    labels = ndimage.label(relative > 0.2, np.ones((3,) * psf.ndim))[0]
    core = labels == labels[peak]
    if relative[~core].max(initial=0) > 0.6:
        return None
    plane = relative[peak[:-2]]
    spots = ndimage.label(plane > 0.05, np.ones((3, 3)))[0]
    if plane[spots == spots[peak[-2:]]].sum() < MIN_SPOT_FLUX_FRACTION * plane[spots > 0].sum():
        return None
    if np.count_nonzero(relative > 0.8) > MAX_PLATEAU_FRACTION * core.sum() > 0.5:
        return None
    lateral_support = np.argwhere(plane > 0.005)
    if np.ptp(lateral_support, axis=0).min() < 2:
        return None
    points = np.argwhere(core)
    weights = relative[core]
    center = np.average(points, axis=0, weights=weights)
    covariance = np.cov(points.T, aweights=weights, ddof=0) + np.eye(psf.ndim) / 12
    lateral_variances = np.linalg.eigvalsh(covariance[-2:, -2:])
    if lateral_variances[1] > MAX_LATERAL_ASPECT_RATIO**2 * lateral_variances[0]:
        return None
    region = ndimage.binary_dilation(core)
    offsets = np.argwhere(region) - center
    gaussian = np.exp(-0.35 * (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1))
    if np.corrcoef(gaussian, relative[region])[0, 1] < MIN_GAUSSIAN_CORRELATION:
        return None
    return np.average(points, axis=0, weights=np.maximum(weights - 0.5, 0))


def resample_psf(
    psf: np.ndarray, psf_spacing: Sequence[float], data_spacing: Sequence[float]
) -> np.ndarray:
    """Integrate ``psf`` over pixels of another size, keeping its flux and its centre.

    Parameters
    ----------
    psf
        The PSF, centred at ``shape // 2``.
    psf_spacing, data_spacing
        The pixel sizes before and after, one for each axis, in the same unit.
    """
    is_nonnegative = psf.min() >= 0
    if min(psf_spacing) <= 0:
        raise Error(f"psf_pixel_size must be positive, got {min(psf_spacing):g}.")
    for axis, (source, target) in enumerate(zip(psf_spacing, data_spacing, strict=True)):
        ratio = target / source
        if not 1 / MAX_SPACING_RATIO <= ratio <= MAX_SPACING_RATIO:
            raise Error(
                f"The PSF's pixel size {source:g} and the data's {target:g} differ by more than "
                f"a factor of {MAX_SPACING_RATIO}. Check their units, or give keep_psf=True."
            )
        size = psf.shape[axis]
        if ratio == 1 or size == 1:
            continue
        edges = np.arange(size + 1) - size // 2 - 0.5
        radius = math.ceil(-edges[0] / ratio - 0.5)
        target_edges = (np.arange(-radius, radius + 2) - 0.5) * ratio
        cumulative = np.insert(psf.cumsum(axis, dtype=float), 0, 0, axis)
        spline = interpolate.CubicSpline(edges, cumulative, axis=axis)
        psf = np.diff(spline(np.clip(target_edges, edges[0], edges[-1])), axis=axis)
    if is_nonnegative:
        flux = psf.sum()
        psf = np.maximum(psf, 0)
        psf *= flux / psf.sum()
    return psf


def measure_fwhm(psf: np.ndarray, spacing: Sequence[float] | None = None) -> tuple[float, ...]:
    """Return the full width at half maximum along each axis, through the brightest pixel.

    Parameters
    ----------
    psf
        The PSF, without a background. It is zero outside the array.
    spacing
        The pixel size along each axis, which sets the unit of the result; by default 1.
    """
    peak = np.unravel_index(psf.argmax(), psf.shape)
    widths = []
    for axis, step in enumerate(np.ones(psf.ndim) if spacing is None else spacing):
        other_indices = tuple(np.delete(peak, axis).tolist())
        profile = np.pad(np.moveaxis(psf, axis, -1)[other_indices].astype(float), 1)
        positions = np.linspace(0, len(profile) - 1, 100 * (len(profile) - 1) + 1)
        values = interpolate.CubicSpline(np.arange(len(profile)), profile)(positions)
        index = 100 * (peak[axis] + 1)
        is_below = values < values[index - 50 : index + 51].max() / 2
        sample_count = is_below[index:].argmax() + is_below[index::-1].argmax() - 1
        widths.append(float(sample_count * step / 100))
    return tuple(widths)
