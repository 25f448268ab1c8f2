"""A measured PSF from an image or a stack of sub-resolution beads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, spatial

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.modalities.restoration.psf_background import (
    estimate_robust_std,
    measure_background,
    subtract_background,
)
from napari_unrolled_cs.modalities.restoration.psf_geometry import measure_fwhm

MIN_BEAD_SNR = 10.0
MIN_RELATIVE_HEIGHT = 0.1
MAX_HEIGHT_RATIO = 1.8
MAX_CANDIDATE_COUNT = 2000
RADIUS_IN_FWHM = 4.0


@dataclass(frozen=True)
class BeadAverage:
    """The mean of the accepted beads.

    Attributes
    ----------
    psf
        Without background, with unit sum and its centre at ``shape // 2``.
    positions
        ``(N, ndim)`` subpixel positions of the accepted beads.
    rejected_counts
        The number of beads rejected as "border", "crowded", "saturated" and "outlier".
    """

    psf: np.ndarray
    positions: np.ndarray
    rejected_counts: dict[str, int]


def find_beads(stack: ArrayLike) -> np.ndarray:
    """Return the ``(N, ndim)`` indices of the beads in a 2-D or 3-D `stack`, brightest first."""
    values = np.asarray(stack, np.float32)
    if values.ndim not in (2, 3) or not np.isfinite(values).all():
        raise Error(f"stack must be finite and have 2 or 3 axes, got shape {values.shape}.")
    smoothed = ndimage.gaussian_filter(values, 1)
    response = smoothed - ndimage.uniform_filter(smoothed, 15)
    threshold = MIN_BEAD_SNR * estimate_robust_std(response.ravel()[::7])
    is_peak = (response == ndimage.maximum_filter(response, 3)) & (response > threshold)
    indices = np.argwhere(is_peak)
    indices = indices[np.argsort(-response[is_peak], kind="stable")][:MAX_CANDIDATE_COUNT]
    level = float(np.median(values.ravel()[::7]))
    beads: list[np.ndarray] = []
    heights: list[float] = []
    for index in indices:
        neighborhood = _crop_region(values, index, np.ones_like(index)) - level
        second, first = np.sort(neighborhood, axis=None)[-2:]
        if second < 0.15 * first:  # A hot pixel.
            continue
        height = response[tuple(index)]
        if heights and height < MIN_RELATIVE_HEIGHT * np.median(heights):
            break
        if not beads or np.abs(np.array(beads) - index).max(axis=1).min() > 2:
            beads.append(index)
            heights.append(height)
    return np.array(beads, int).reshape(-1, values.ndim)


def average_beads(
    stack: ArrayLike, shape: Sequence[int] | None = None, saturation: float | None = None
) -> BeadAverage:
    """Find the isolated beads of a stack, align them to a fraction of a pixel, and average them.

    Parameters
    ----------
    stack
        ``(Y, X)`` or ``(Z, Y, X)``, in camera counts.
    shape
        The shape of the PSF. By default it extends four FWHM from the centre, where that fits.
    saturation
        The count at which the camera clips. By default it is the stack's maximum, if at least
        three pixels have that value.
    """
    indices = find_beads(stack)
    values = np.asarray(stack, np.float32)
    if len(indices) == 0:
        raise Error(f"No bead exceeds {MIN_BEAD_SNR:g} standard deviations of the stack's noise.")
    if saturation is None:
        saturation = values.max() if np.count_nonzero(values == values.max()) > 2 else np.inf
    level = float(np.median(values.ravel()[::7]))
    widths = np.median([_measure_bead_fwhm(values, index, level) for index in indices[:25]], axis=0)
    margins = np.minimum(indices, np.array(values.shape) - 1 - indices)
    if shape is None:
        radii = np.ceil(RADIUS_IN_FWHM * widths)
        radii = np.minimum(radii, np.maximum(np.quantile(margins, 0.25, axis=0), 1.5 * widths))
        shape = (2 * radii.astype(int) + 1).tolist()
    if len(shape) != values.ndim or min(shape) < 3:
        raise Error(f"shape must be {values.ndim} integers of at least 3, got {shape!r}.")
    radii = np.array(shape) // 2

    scaled = indices / (radii + widths)
    distances = spatial.KDTree(scaled).query(scaled, k=2, p=np.inf)[0][:, 1]
    heights = np.array(
        [_crop_region(values, index, np.ones_like(index)).max() for index in indices]
    )
    is_accepted = np.ones(len(indices), bool)
    rejected_counts = {}
    for reason, is_rejected in (
        ("border", (margins < radii).any(axis=1)),
        ("crowded", distances < 1),
        ("saturated", heights >= saturation),
    ):
        rejected_counts[reason] = int(np.count_nonzero(is_rejected & is_accepted))
        is_accepted &= ~is_rejected
    if not is_accepted.any():
        raise Error(
            f"All {len(indices)} beads were rejected for shape={tuple(shape)}: {rejected_counts}. "
            "Pass a smaller shape, or use a sparser, unsaturated sample."
        )

    positions = np.array([_refine_position(values, i, widths) for i in indices[is_accepted]])
    crops = np.stack([_interpolate_region(values, position, shape) for position in positions])
    is_inlier = _select_inliers(crops - level, widths)
    rejected_counts["outlier"] = int(np.count_nonzero(~is_inlier))
    mean = crops[is_inlier].mean(axis=0, dtype=np.float64)
    psf = subtract_background(mean, measure_background(mean))
    return BeadAverage(psf / psf.sum(), positions[is_inlier], rejected_counts)


def _crop_region(values: np.ndarray, index: np.ndarray, radii: np.ndarray) -> np.ndarray:
    return values[tuple(map(slice, np.maximum(index - radii, 0), index + radii + 1))]


def _measure_bead_fwhm(values: np.ndarray, index: np.ndarray, level: float) -> list[float]:
    widths: list[float] = []
    for axis, position in enumerate(index):
        profile = values[(*index[:axis], slice(None), *index[axis + 1 :])] - level
        labels = ndimage.label(profile >= min(0.25 * profile[position], profile[position]))[0]
        widths.extend(measure_fwhm(profile[labels == labels[position]]))
    return widths


def _refine_position(values: np.ndarray, index: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the maximum of the smoothed bead, by parabolic interpolation along each axis."""
    radii = np.ceil(2 * widths).astype(int) + 1
    region = ndimage.gaussian_filter(_crop_region(values, index, radii), np.maximum(widths / 3, 1))
    start = np.maximum(index - radii, 0)
    peak = index - start
    position = index.astype(float)
    for axis, center in enumerate(peak):
        profile = region[(*peak[:axis], slice(None), *peak[axis + 1 :])]
        before, middle, after = profile[center - 1 : center + 2]
        curvature = before - 2 * middle + after
        if curvature < 0:
            position[axis] += np.clip((before - after) / (2 * curvature), -2, 2)
    return position


def _interpolate_region(
    values: np.ndarray, position: np.ndarray, shape: Sequence[int]
) -> np.ndarray:
    index = np.rint(position).astype(int)
    coordinates = [
        np.clip(np.arange(-3, size + 3) - size // 2 + center, 0, extent - 1)
        for size, center, extent in zip(shape, index, values.shape, strict=True)
    ]
    shifted = ndimage.shift(values[np.ix_(*coordinates)], index - position, order=5, mode="nearest")
    return shifted[(slice(3, -3),) * values.ndim]


def _select_inliers(crops: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Reject aggregates and debris, which differ from the median bead in brightness or shape."""
    if len(crops) < 3:
        return np.ones(len(crops), bool)
    center = np.array(crops.shape[1:]) // 2
    radii = np.ceil(1.5 * widths).astype(int)
    cores = np.stack([_crop_region(crop, center, radii).ravel() for crop in crops])
    norms = np.linalg.norm(cores, axis=1)
    cores /= norms[:, None]
    errors = np.linalg.norm(cores - np.median(cores, axis=0), axis=1)
    is_typical = errors <= max(2 * np.median(errors), 0.05)
    return is_typical & (norms <= MAX_HEIGHT_RATIO * np.median(norms))
