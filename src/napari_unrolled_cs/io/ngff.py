"""The mapping of an image's axes to the five of OME-Zarr 0.5, and the metadata for them."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from napari_unrolled_cs.core import acquisition
from napari_unrolled_cs.core.display_range import DisplayRange
from napari_unrolled_cs.core.geometry import MICROMETRES_PER_UNIT, TIME_UNITS
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.core.modality import get_modality

_AXIS_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_AXIS_NAMES_BY_LABEL = {"c": "c", "channel": "c", "z": "z", "slice": "z", "partition": "z"}
_LENGTH_UNITS = {
    size: name for name, size in MICROMETRES_PER_UNIT.items() if name.endswith("meter")
}
"""NGFF's name of each unit of length, by its size in micrometres."""


class _Channel(NamedTuple):
    label: str
    max_value: float
    min_value: float = 0
    color: str = "FFFFFF"


@dataclass(frozen=True)
class NgffAxisMap:
    """The assignment of an image's leading axes to NGFF's time, channel and depth."""

    shape: Index
    """The shape of the image."""
    image_axes: dict[str, list[int]]
    """The image axes of each of ``t``, ``c`` and ``z`` that is stored. Several are flattened."""
    is_complex: bool
    """Whether the image is complex. Its magnitude and its phase are then the channels."""

    @classmethod
    def from_measurement(cls, measurement: Measurement) -> Self:
        """Assign the axes of the image of ``measurement``. Unassigned stack axes are time."""
        shape = measurement.image_shape
        stack_ndim = len(measurement.stack_shape)
        labels = measurement.geometry.with_ndim(len(shape)).axis_labels
        free_names = ["t", "z"] if measurement.is_complex else ["t", "z", "c"]
        assigned_names: dict[int, str] = {}

        def assign_axis(axis: int | None, name: str | None) -> None:
            if axis is not None and axis not in assigned_names and name in free_names:
                free_names.remove(name)
                assigned_names[axis] = name

        # A frame is written at once, so its own leading axis is never flattened with another.
        if stack_ndim < len(shape) - 2:
            assign_axis(stack_ndim, _get_frame_axis_name(measurement))
        assign_axis(measurement.colour_axis, "c")
        for axis in range(stack_ndim):
            assign_axis(axis, _AXIS_NAMES_BY_LABEL.get(labels[axis].lower()))
        remaining_axes = [axis for axis in range(stack_ndim) if axis not in assigned_names]
        remaining_names = [name for name in "zc" if name in free_names]
        time_axes = [axis for axis in remaining_axes if labels[axis].lower() in ("t", "time")]
        other_axes = [
            axis for axis in remaining_axes if axis not in (time_axes or remaining_axes[:1])
        ]
        for axis, name in zip(reversed(other_axes), remaining_names, strict=False):
            assign_axis(axis, name)
        image_axes = {}
        for name in "tcz":
            axes = [axis for axis in range(len(shape) - 2) if assigned_names.get(axis, "t") == name]
            if axes or (name == "c" and measurement.is_complex):
                image_axes[name] = axes
        return cls(shape, image_axes, measurement.is_complex)

    @property
    def stored_shape(self) -> Index:
        """The shape of the Zarr array."""
        sizes = (
            math.prod(self.shape[axis] for axis in axes) if axes else 2
            for axes in self.image_axes.values()
        )
        return (*sizes, *self.shape[-2:])

    def write_frame(self, array: Array, index: Index, frame: np.ndarray) -> None:
        """Write one frame of the image.

        Parameters
        ----------
        array
            A writable array of ``stored_shape``.
        index
            The frame's index along the stack axes.
        frame
            Its values, of the measurement's ``frame_shape``.
        """
        stored_index: list[int | slice] = []
        for axes in self.image_axes.values():
            if axes and axes[0] < len(index):
                sizes = [self.shape[axis] for axis in axes]
                flat_index = np.ravel_multi_index([index[axis] for axis in axes], sizes)
                stored_index.append(int(flat_index))
            else:
                stored_index.append(slice(None))
        if self.is_complex:
            frame = np.stack([np.abs(frame), np.angle(frame)])
        array[tuple(stored_index)] = frame

    def to_image(self, array: Array) -> Array:
        """Return the image in ``array``, which has ``stored_shape``. A lazy array stays lazy."""
        if self.is_complex:
            magnitude, phase = np.moveaxis(array, list(self.image_axes).index("c"), 0)
            array = magnitude * np.exp(np.complex64(1j) * phase)
        order = [axis for axes in self.image_axes.values() for axis in axes]
        order += range(len(self.shape))[-2:]
        array = array.reshape([self.shape[axis] for axis in order])
        return array.transpose(np.argsort(order).tolist())

    def build_attributes(
        self, measurement: Measurement, display_range: DisplayRange
    ) -> dict[str, Any]:
        """Return the validated value of the root group's ``ome`` attribute.

        Parameters
        ----------
        measurement
            Gives the geometry and the channels.
        display_range
            The limits of each channel's display window, in the image's units.
        """
        from ome_zarr_models.common.omero import Channel, Omero, Window
        from ome_zarr_models.v05.axes import Axis
        from ome_zarr_models.v05.image import ImageAttrs
        from ome_zarr_models.v05.multiscales import Dataset, Multiscale

        geometry = measurement.geometry.with_ndim(len(self.shape))
        axes = []
        scale = []
        translation = []
        for name, image_axes in (self.image_axes | {"y": [-2], "x": [-1]}).items():
            has_coordinates = len(image_axes) == 1 and name != "c"
            scale.append(abs(geometry.spacing[image_axes[0]]) if has_coordinates else 1.0)
            translation.append(geometry.origin[image_axes[0]] if has_coordinates else 0.0)
            unit = _convert_unit(geometry.units[image_axes[0]], name) if has_coordinates else None
            axes.append(Axis(name=name, type=_AXIS_TYPES[name], unit=unit))
        dataset = Dataset.build(path="0", scale=scale, translation=translation)
        multiscale = Multiscale(name="image", axes=axes, datasets=(dataset,))
        attributes = ImageAttrs(version="0.5", multiscales=[multiscale])
        channels = [
            Channel.model_validate(
                {
                    "label": label,
                    "color": color,
                    "window": Window(min=low, start=low, max=high, end=high),
                }
            )
            for label, high, low, color in self._list_channels(measurement, display_range)
        ]
        if channels:
            attributes = attributes.model_copy(update={"omero": Omero(channels=channels)})
        return attributes.model_dump(mode="json", exclude_none=True)

    def _list_channels(
        self, measurement: Measurement, display_range: DisplayRange
    ) -> list[_Channel]:
        lower, upper = display_range
        if self.is_complex:
            return [_Channel("magnitude", upper, lower), _Channel("phase", math.pi, -math.pi)]
        if measurement.colour_axis is not None:
            colors = {"red": "FF0000", "green": "00FF00", "blue": "0000FF"}
            return [_Channel(label, upper, lower, color=color) for label, color in colors.items()]
        channel_count = math.prod(self.shape[axis] for axis in self.image_axes.get("c", ()))
        names = [channel.name for channel in list_channels(measurement, channel_count)]
        return [_Channel(name or "", upper, lower) for name in names]


def list_channels(measurement: Measurement, channel_count: int) -> list[acquisition.Channel]:
    """Return the metadata that a file of a result gives to each of its channels.

    Parameters
    ----------
    measurement
        Its bands keep their wavelengths, which also name those that have no name.
    channel_count
        The length of the file's channel axis.
    """
    channels = measurement.acquisition.get_channels(channel_count)
    wavelengths = measurement.band_wavelengths
    if wavelengths is None or len(wavelengths) != channel_count:
        return list(channels)
    return [
        replace(channel, name=channel.name or f"{wavelength:g} nm", wavelength=wavelength)
        for channel, wavelength in zip(channels, wavelengths.tolist(), strict=True)
    ]


def _get_frame_axis_name(measurement: Measurement) -> str:
    """Return the NGFF axis for the first of a frame's three axes."""
    if measurement.spatial_ndim == 3 or get_modality(measurement).file_hooks.has_volume_frames:
        return "z"
    is_video = measurement.band_label == "frame" and not measurement.stack_shape
    return "t" if is_video else "c"


def _convert_unit(unit: str, axis_name: str) -> str | None:
    """Return NGFF's name of ``unit``, or None if it does not apply to the axis."""
    if axis_name == "t":
        return unit if unit in TIME_UNITS else None
    return _LENGTH_UNITS[MICROMETRES_PER_UNIT[unit]] if unit in MICROMETRES_PER_UNIT else None
