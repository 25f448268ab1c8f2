"""Building a coded snapshot from a file's arrays and the read options."""

import math

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import MissingInputError
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.wavelengths import STANDARD_WAVELENGTHS
from napari_unrolled_cs.io.sources import resolve_array
from napari_unrolled_cs.io.variables import guess_band_axis
from napari_unrolled_cs.io.wavelengths import is_range, resolve_wavelengths
from napari_unrolled_cs.modalities.cassi.mask_layout import detect_mask_shift
from napari_unrolled_cs.modalities.cassi.measurement import Snapshot

DEFAULT_BAND_COUNT = len(STANDARD_WAVELENGTHS)
DEFAULT_STEP = 2


def build_measurement(arguments: Arguments, source: object) -> Snapshot:
    """Build a coded snapshot from any of the field's layouts.

    Parameters
    ----------
    arguments
        Those of `Snapshot`. ``step`` and ``axis`` are inferred from the shapes when absent,
        and ``wavelengths`` may be a range such as ``"400:700"``.
    source
        The name of the data's origin, for error messages.
    """
    data = arguments.pop("data")
    mask = arguments.pop("mask", None)
    reference = arguments.pop("reference", None)
    wavelength_source = arguments.pop("wavelengths", None)
    if mask is None:
        raise MissingInputError(
            f"The snapshot in {source} ({format_shape(data.shape)}) comes without its mask. "
            "Give it with mask= (--mask)."
        )
    mask = np.asarray(resolve_array(mask, "mask"))
    mask_size = mask.shape
    if mask.ndim == 3:
        mask_size = tuple(np.delete(mask.shape, guess_band_axis(mask.shape)))
    if _has_stack_axis_last(data.shape, mask_size):
        data = np.moveaxis(data, 2, 0)
    has_range = is_range(wavelength_source)
    wavelengths = None if has_range else resolve_wavelengths(wavelength_source, 0)
    if len(data.shape) >= 2 and mask.ndim in (2, 3):
        size_difference = np.subtract(data.shape[-2:], mask_size)
        if mask.ndim == 3 and not size_difference.any():
            arguments = _detect_shift_arguments(mask, arguments.get("axis")) | arguments
        arguments.setdefault("axis", -2 if size_difference[0] and not size_difference[1] else -1)
        if "step" not in arguments:
            arguments["step"] = _infer_step(mask, size_difference, wavelengths, arguments["axis"])
    snapshot = Snapshot(data, mask, wavelengths=wavelengths, **arguments)
    if has_range:
        wavelengths = resolve_wavelengths(wavelength_source, snapshot.bands)
        snapshot = Snapshot(data, mask, wavelengths=wavelengths, **arguments)
    return snapshot if reference is None else _attach_reference(snapshot, reference)


def _has_stack_axis_last(data_shape: tuple[int, ...], mask_size: tuple[int, ...]) -> bool:
    """Return whether the first two of three axes match the mask best, as in MATLAB's stacks."""
    if len(data_shape) != 3 or len(mask_size) != 2:
        return False
    leading_distance, trailing_distance = (
        np.abs(np.log(np.divide(size, mask_size))).sum()
        for size in (data_shape[:2], data_shape[1:])
    )
    return bool(leading_distance < trailing_distance)


def _detect_shift_arguments(mask: np.ndarray, axis: int | None) -> Arguments:
    """Return ``axis`` and ``step`` from the margins of masks that are shifted already."""
    axes = (-1, -2) if axis is None else (axis % 2 - 2,)
    shift = detect_mask_shift(np.moveaxis(mask, guess_band_axis(mask.shape), 0), axes)
    return {} if shift is None else {"axis": shift[0], "step": shift[1]}


def _infer_step(
    mask: np.ndarray, size_difference: np.ndarray, wavelengths: np.ndarray | None, axis: int
) -> float:
    """Return the dispersion step, or raise if the shapes and the masks do not determine it."""
    total_shift = int(size_difference[axis % 2])
    if np.count_nonzero(size_difference) > 1 or total_shift < 0:
        return DEFAULT_STEP  # no step fits, and the measurement's own error says why
    if mask.ndim == 2:
        band_count = DEFAULT_BAND_COUNT if wavelengths is None else wavelengths.size
    else:
        band_count = mask.shape[guess_band_axis(mask.shape)]
        if not total_shift:  # the masks have no margin that shows a shift
            return DEFAULT_STEP if band_count == DEFAULT_BAND_COUNT else 0
    step, remainder = divmod(total_shift, max(band_count - 1, 1))
    has_band_count = mask.ndim == 3 or wavelengths is not None
    if step and not remainder and (has_band_count or step <= DEFAULT_STEP):
        return step
    message = (
        f"The snapshot is {total_shift} pixels longer than its {format_shape(mask.shape)} mask"
    )
    candidates = [
        f"{total_shift // candidate + 1} bands at step {candidate}"
        for candidate in (1, 2, 3)
        if total_shift and total_shift % candidate == 0
    ]
    if candidates and mask.ndim == 2:
        message += f", which fits {' or '.join(candidates)}"
    raise MissingInputError(f"{message}. Give step= (--step).")


def _attach_reference(snapshot: Snapshot, reference: Array) -> Snapshot:
    """Attach the ground truth. Video files have all their frames last, and some have too few."""
    shape = snapshot.image_shape
    if snapshot.is_video and len(reference.shape) == 3 and reference.shape[:2] == shape[-2:]:
        frame_count = math.prod(shape[:-2])
        if reference.shape[2] % shape[-3] == 0 and reference.shape[2] < frame_count:
            return snapshot
        if reference.shape[2] >= frame_count and reference.shape != shape:
            reference = np.moveaxis(reference[..., :frame_count], 2, 0).reshape(shape)
    return snapshot.replace_metadata(reference=reference)
