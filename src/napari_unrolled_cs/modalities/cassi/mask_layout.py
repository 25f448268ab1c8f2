"""Inference of a snapshot's band count and mask layout from the array shapes."""

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.wavelengths import STANDARD_WAVELENGTHS
from napari_unrolled_cs.modalities.cassi.dispersion import compute_total_shift

MAX_BAND_COUNT = 512
MIN_DETECTED_SHIFT = 4
"""In pixels: a smaller total shift counts only at a step of 1 or more."""


def infer_mask_layout(
    mask: np.ndarray,
    snapshot_shape: tuple[int, ...],
    step: float,
    is_vertical: bool,
    wavelength_count: int | None,
) -> tuple[int, np.ndarray]:
    """Return the band count, and the mask as ``(1 or bands, H, W)``.

    Parameters
    ----------
    mask
        ``(H, W)``, ``(bands, H, W)`` or ``(H, W, bands)``.
    snapshot_shape
        The height and width of one snapshot.
    step
        The shift between adjacent bands, in pixels.
    is_vertical
        Whether the dispersion is along the rows.
    wavelength_count
        The number of wavelengths, if they were provided.

    Raises
    ------
    Error
        Unless exactly one band count is consistent with the shapes.
    """
    mask_shape = format_shape(mask.shape)
    if mask.ndim not in (2, 3):
        raise Error(f"The mask must be H×W, or one for each band, but it is {mask_shape}.")
    if mask.ndim == 2 and not step:
        raise Error(
            f"With a step of 0 each frame needs its own mask, but the mask is {mask_shape}."
        )
    # Heights and widths are in the operator's layout, where the dispersion is horizontal.
    height, width = snapshot_shape[::-1] if is_vertical else snapshot_shape
    for planes in [mask[None]] if mask.ndim == 2 else [mask, np.moveaxis(mask, 2, 0)]:
        _, mask_height, mask_width = (planes.swapaxes(1, 2) if is_vertical else planes).shape
        if mask_height != height:
            continue
        if mask.ndim == 3:
            if mask_width == width > compute_total_shift(len(planes), step):  # shifted masks
                return len(planes), planes
            candidates = [len(planes)]
        else:
            candidates = [wavelength_count] if wavelength_count else list(range(2, MAX_BAND_COUNT))
        band_counts = [
            count for count in candidates if mask_width + compute_total_shift(count, step) == width
        ]
        if len(band_counts) == 1:
            return band_counts[0], planes
        if band_counts:
            raise Error(
                f"At a step of {step:g}, {band_counts[0]} to {band_counts[-1]} bands all fit this "
                "snapshot. Give the wavelengths."
            )
    raise Error(_format_mismatch(mask.shape, snapshot_shape, step, is_vertical, wavelength_count))


def detect_mask_shift(masks: np.ndarray, axes: tuple[int, ...]) -> tuple[int, float] | None:
    """Return the axis and the signed step of masks that are shifted already, or None.

    Parameters
    ----------
    masks
        ``(bands, H, W)``. Shifted masks have an empty margin that moves from one end of the axis
        to the other, by the step for each band.
    axes
        The candidates among -1 and -2.
    """
    band_count = len(masks)
    for axis in axes:
        is_lit = np.asarray(masks.any(axis=-2 if axis == -1 else -1))
        if band_count < 2 or not is_lit.any(axis=1).all():
            continue
        starts = is_lit.argmax(axis=1)
        ends = is_lit.shape[1] - is_lit[:, ::-1].argmax(axis=1)
        # With a fractional step, one edge of the last band moves by a pixel more than the other.
        step = float(starts[-1] - starts[0] + ends[-1] - ends[0]) / (2 * (band_count - 1))
        offsets = step * np.arange(band_count)
        deviation = max(np.abs(edges - edges[0] - offsets).max() for edges in (starts, ends))
        total_shift = abs(offsets[-1])
        if total_shift >= min(band_count - 1, MIN_DETECTED_SHIFT) and deviation <= 1:
            return axis, int(step) if step.is_integer() else step
    return None


def _format_mismatch(
    mask_shape: tuple[int, ...],
    snapshot_shape: tuple[int, ...],
    step: float,
    is_vertical: bool,
    wavelength_count: int | None,
) -> str:
    """Return a message with both shapes, and the shapes or the step that would be consistent."""
    plane_shape: tuple[int, ...]
    if len(mask_shape) == 3:
        band_count = min(mask_shape[0], mask_shape[2])
        plane_shape = mask_shape[1:] if band_count == mask_shape[0] else mask_shape[:2]
    else:
        band_count = wavelength_count or len(STANDARD_WAVELENGTHS)
        plane_shape = mask_shape
    shift = np.array([1, 0] if is_vertical else [0, 1]) * compute_total_shift(band_count, step)
    message = (
        f"A {format_shape(mask_shape)} mask does not fit a {format_shape(snapshot_shape)} "
        f"snapshot. With {band_count} bands and a step of {step:g}, that mask gives a "
        f"{format_shape(tuple(plane_shape + shift))} snapshot"
    )
    expected_mask_shape = tuple(snapshot_shape - shift)
    if min(expected_mask_shape) > 0:
        message += f", and that snapshot needs a {format_shape(expected_mask_shape)} mask"
    difference = np.subtract(snapshot_shape, plane_shape)
    if np.count_nonzero(difference) == 1 and difference.max() > 0:
        message += f". These shapes would fit step={difference.max() / max(band_count - 1, 1):.4g}"
        if bool(difference[0]) != is_vertical:
            message += f" and axis={-1 if is_vertical else -2}"
    return message + "."
