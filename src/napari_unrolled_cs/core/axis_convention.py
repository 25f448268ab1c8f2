"""How a modality arranges the axes of its data."""

from collections.abc import Mapping
from typing import Any, ClassVar

from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.measurement import Measurement

Arguments = dict[str, Any]
"""The keyword arguments of a measurement before validation, ``data`` among them."""


class AxisConvention:
    """The axes of data that are a stack of planes. A modality overrides what differs.

    The letters are those of the read option ``axes``. All others are stack axes.
    """

    required_letters: ClassVar[str] = "yx"
    """The axes that the data always have, in the order of the measurement."""
    optional_letters: ClassVar[str] = ""
    """The further axes that a frame may have. ``c`` sets the argument ``channel_axis``."""
    aligned_arguments: ClassVar[Mapping[str, str]] = {}
    """The arrays that share axes with the data, each with the letters that it never has."""
    axis_arguments: ClassVar[Mapping[str, str | None]] = {"channel_axis": None}
    """The arguments that index an axis of the data, each with its value if that axis is dropped."""
    squeezed_arguments: ClassVar[tuple[str, ...]] = ("reference",)
    """Further arrays that lose the same singleton axes as the data, if they have as many axes."""
    trimmed_arguments: ClassVar[tuple[str, ...]] = ()
    """The arrays that lose only their leading and trailing singleton axes."""

    def get_frame_letters(self, arguments: Arguments) -> str:
        """Return the letters of a frame's axes, in the order of the measurement.

        Parameters
        ----------
        arguments
            The arguments of the measurement.
        """
        return self.optional_letters + self.required_letters

    def set_axis_arguments(self, arguments: Arguments, letters: list[str]) -> None:
        """Record in ``arguments`` which axis of the reordered data is which.

        Parameters
        ----------
        arguments
            The arguments of the measurement, modified in place.
        letters
            The letter of each axis of ``arguments["data"]``.
        """
        if "c" in self.optional_letters:
            arguments["channel_axis"] = letters.index("c") if "c" in letters else None

    def select_significant_axes(self, arguments: Arguments) -> list[int]:
        """Return the axes of the data to retain: all but the singleton axes without a meaning.

        Parameters
        ----------
        arguments
            The arguments of the measurement. The data have more than one element.
        """
        shape = arguments["data"].shape
        axes = list_nonsingleton_axes(shape)
        return axes if len(axes) >= len(self.required_letters) else list(range(len(shape)))

    def mark_matlab_layout(self, arguments: Arguments) -> None:
        """Record that the data come from another program's MATLAB file, with unnamed axes.

        Parameters
        ----------
        arguments
            The arguments of the measurement, modified in place.
        """

    def compute_image_geometry(
        self, measurement: Measurement, geometry: Geometry, data_shape: tuple[int, ...]
    ) -> Geometry | None:
        """Return the geometry of the image, or None if that of the data does not determine it.

        Parameters
        ----------
        measurement
            The measurement that was built from the data.
        geometry
            The geometry of the data, with an entry for each axis.
        data_shape
            The shape of the data before the measurement was built.
        """
        stack_ndim = len(measurement.stack_shape)
        has_channels = getattr(measurement, "channel_axis", None) is not None
        if data_shape[:stack_ndim] != measurement.stack_shape or has_channels:
            return None
        frame_start = len(data_shape) - len(measurement.frame_shape)
        if frame_start >= stack_ndim and data_shape[frame_start:] == measurement.frame_shape:
            return geometry.select_axes([*range(stack_ndim), *range(frame_start, len(data_shape))])
        # The last axes are not the image's grid, so only the stack axes carry over.
        geometry = geometry.keep_leading_axes(stack_ndim)
        for _ in measurement.frame_shape:
            geometry = geometry.with_axis(stack_ndim)
        return geometry


def list_nonsingleton_axes(shape: tuple[int, ...]) -> list[int]:
    """Return the indices of the axes that are longer than 1.

    Parameters
    ----------
    shape
        The shape of an array.
    """
    return [axis for axis, size in enumerate(shape) if size > 1]
