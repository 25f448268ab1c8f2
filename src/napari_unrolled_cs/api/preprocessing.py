"""Preprocessing raw frames: dark and flat correction, averaging, and excluding invalid pixels."""

from dataclasses import replace
from typing import Literal

import numpy as np

from napari_unrolled_cs.core.arrays import as_numeric_array, format_shape, require_finite
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array, as_sliceable, is_lazy
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.read_hooks import Reduction
from napari_unrolled_cs.core.read_options import CameraReadOptions, ReadOptions

GroupSize = int | Literal["all"]
FrameSource = Array | float | str
"""A frame, a stack of frames, or a level as a number or its text."""

PREPROCESSING_OPTIONS = tuple(
    name for name in CameraReadOptions.model_fields if name not in ReadOptions.model_fields
)
DEAD_PIXEL_THRESHOLD = 0.05
"""Pixels with at most this fraction of the flat frame's median are dead."""
HOT_PIXEL_THRESHOLD = 8
"""In robust standard deviations above the dark frame's median."""
MAD_TO_STD = 1.48
"""The standard deviation of a Gaussian over its median absolute deviation."""
_LABELS = {"dark": "dark frame", "flat": "flat frame", "hot_pixels": "map of hot pixels"}


def preprocess_frames(
    measurement: Measurement,
    dark: FrameSource | None = None,
    flat: FrameSource | None = None,
    average: GroupSize | None = None,
    hot_pixels: FrameSource | None = None,
    saturation: float | None = None,
) -> Measurement:
    """Return the measurement of ``(data − dark) / gain``, averaged. Lazy data stay lazy.

    Parameters
    ----------
    measurement
        Its data are raw frames.
    dark
        The signal with no light, in the data's units.
    flat
        The signal in uniform light. The gain is ``flat − dark``, normalised to a mean of 1.
    average
        The number of consecutive frames along the first axis to average, or ``all``.
    hot_pixels
        Nonzero at the pixels to exclude, or ``auto`` for the outliers of ``dark``.
    saturation
        Raw values at or above this one are excluded.
    """
    data = as_sliceable(measurement.data)
    invalid_mask: Array = np.False_ if saturation is None else data >= saturation
    data = data.astype(np.result_type(data.dtype, np.float32))
    dark_level = np.asarray(0.0 if dark is None else _align_master_frame(dark, "dark", measurement))
    data = data - dark_level.astype(data.dtype)
    if flat is not None:
        gain, dead_mask = _compute_gain(_align_master_frame(flat, "flat", measurement) - dark_level)
        data = data / gain.astype(data.dtype)
        invalid_mask = invalid_mask | dead_mask
    if isinstance(hot_pixels, str) and hot_pixels == "auto":
        invalid_mask = invalid_mask | _detect_hot_pixels(dark_level)
    elif hot_pixels is not None:
        hot_mask = _align_master_frame(hot_pixels, "hot_pixels", measurement) != 0
        invalid_mask = invalid_mask | hot_mask
    has_invalid_samples = is_lazy(invalid_mask) or invalid_mask.any()
    invalid_mask = np.broadcast_to(invalid_mask, data.shape)
    arguments: Arguments = {"data": data}
    if average is not None and average != 1:
        arguments = _average_fields(measurement, average)
        arguments["data"] = _reduce_groups(data, average, "mean")
        if has_invalid_samples:
            invalid_mask = _reduce_groups(invalid_mask, average, "any")
    if not has_invalid_samples:
        return replace(measurement, **arguments)
    if not is_lazy(invalid_mask) and invalid_mask.all():
        raise Error("Every pixel is hot, dead or saturated. Check saturation and hot_pixels.")
    return get_modality(measurement).read_hooks.exclude_samples(
        measurement, arguments, invalid_mask
    )


def compute_master_frame(source: FrameSource, name: str, measurement: Measurement) -> np.ndarray:
    """Return a dark frame, a flat frame or a map of hot pixels as one frame or one number.

    Parameters
    ----------
    source
        A level, a frame, or a stack of frames to average.
    name
        The option: ``dark``, ``flat`` or ``hot_pixels``.
    measurement
        Gives the shape of a raw frame.
    """
    label = _LABELS[name]
    if isinstance(source, str):
        try:
            source = float(source.replace(",", "."))
        except ValueError:
            raise Error(
                f"The {label} must be a number, an array or a file, not {source!r}."
            ) from None
    values = as_sliceable(as_numeric_array(source, label))
    shape = tuple(values.shape)
    frame_shape = _get_raw_frame_shape(measurement)
    if values.size == 1 or shape == frame_shape[-len(shape) :]:
        return require_finite(values, label).reshape(shape if values.size > 1 else ())
    if shape[-len(frame_shape) :] == frame_shape:
        stack_axes = tuple(range(len(shape) - len(frame_shape)))
        return require_finite(values.mean(axis=stack_axes, dtype=np.float64), label)
    if shape[:-1] == frame_shape:  # MATLAB stacks its frames last
        return require_finite(values.mean(axis=-1, dtype=np.float64), label)
    if shape == frame_shape[:-1]:  # one value for all colours, or for all readings of a block
        return require_finite(values, label)
    raise Error(
        f"The {label} is {format_shape(shape)}, but a frame of the data is "
        f"{format_shape(frame_shape)}."
    )


def _align_master_frame(source: FrameSource, name: str, measurement: Measurement) -> np.ndarray:
    """Return the master frame in float64, shaped to broadcast with the data."""
    frame = compute_master_frame(source, name, measurement).astype(np.float64)
    if not frame.ndim or frame.shape == measurement.data.shape[-frame.ndim :]:
        return frame
    return frame[..., None]


def _get_channel_axis(measurement: Measurement) -> int | None:
    return getattr(measurement, "channel_axis", None)


def _get_raw_frame_shape(measurement: Measurement) -> tuple[int, ...]:
    """Return the trailing axes of the data that make one exposure."""
    shape = tuple(measurement.data.shape)
    channel_axis = _get_channel_axis(measurement)
    min_ndim = 1 if channel_axis is None else len(shape) - channel_axis % len(shape)
    return shape[-max(len(shape) - len(measurement.stack_shape), min_ndim) :]


def _compute_gain(flat_signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's relative gain, and the mask of the dead pixels, whose gain is 1."""
    median = np.median(flat_signal)
    if not median > 0:
        raise Error("The flat frame is no brighter than the dark frame. Are the two swapped?")
    dead_mask = flat_signal <= DEAD_PIXEL_THRESHOLD * median
    return np.where(dead_mask, 1, flat_signal / flat_signal[~dead_mask].mean()), dead_mask


def _detect_hot_pixels(dark: np.ndarray) -> np.ndarray:
    if dark.size == 1:
        raise Error(
            "Hot pixels are found in the dark frame. Give that with dark= (--dark), or give "
            "their map."
        )
    deviation = dark - np.median(dark)
    # The noise of a low-noise camera may be smaller than its quantisation step.
    level_steps = np.diff(np.unique(dark))
    min_std = level_steps.min() / 2 if len(level_steps) > 2 else 0
    std = max(MAD_TO_STD * np.median(np.abs(deviation)), min_std)
    return np.asarray(deviation > HOT_PIXEL_THRESHOLD * std)


def _average_fields(measurement: Measurement, group_size: GroupSize) -> Arguments:
    """Check that the first axis counts frames, and return the averaged fields other than the data."""
    shape = measurement.data.shape
    stack_shape = measurement.stack_shape
    channel_axis = _get_channel_axis(measurement)
    if not stack_shape or stack_shape[0] != shape[0] or channel_axis in (0, -len(shape)):
        raise Error(
            "There are no frames to average along the first axis of these data "
            f"({format_shape(shape)})."
        )
    if group_size != "all" and shape[0] % group_size:
        raise Error(f"{shape[0]} frames cannot be averaged in groups of {group_size}.")
    shared_mask_ndim = len(shape) - len(stack_shape) - (0 if channel_axis is None else 1)
    reductions: dict[str, Reduction] = {"reference": "mean"}
    reductions.update(get_modality(measurement).read_hooks.frame_fields)
    arguments: Arguments = {}
    for name, reduction in reductions.items():
        value = getattr(measurement, name)
        if value is not None and (reduction == "mean" or len(value.shape) > shared_mask_ndim):
            arguments[name] = _reduce_groups(as_sliceable(value), group_size, reduction)
    geometry = measurement.geometry.with_ndim(len(measurement.image_shape))
    if group_size == "all":
        arguments["geometry"] = geometry.without_axis(0)
        if channel_axis is not None and channel_axis > 0:
            arguments["channel_axis"] = channel_axis - 1
    elif geometry.units[0] != "pixel":
        arguments["geometry"] = _bin_first_axis(geometry, group_size)
    return arguments


def _bin_first_axis(geometry: Geometry, group_size: int) -> Geometry:
    interval = geometry.spacing[0]
    first_centre = geometry.origin[0] + interval * (group_size - 1) / 2
    return replace(
        geometry,
        spacing=(interval * group_size, *geometry.spacing[1:]),
        origin=(first_centre, *geometry.origin[1:]),
    )


def _reduce_groups(array: Array, group_size: GroupSize, reduction: Reduction) -> Array:
    if group_size == "all":
        return getattr(array, reduction)(axis=0)
    groups = array.reshape(len(array) // group_size, group_size, *array.shape[1:])
    return getattr(groups, reduction)(axis=1)
