"""The base class of all measurements: frames, tiles, noise, reference and geometry."""

import copy
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, ClassVar, ParamSpec, Self, TypedDict, TypeVar, Unpack, cast

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.arrays import (
    as_numeric_array,
    format_shape,
    require_finite,
    to_float64,
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array, as_sliceable, load_array
from napari_unrolled_cs.core.preview import Preview, make_raster_preview
from napari_unrolled_cs.core.provenance import SourceFile, collect_sources
from napari_unrolled_cs.core.tiling import Tile

# Preview and Tile are return types of Measurement's methods, so subclasses import them from here.
__all__ = ["Index", "Measurement", "MeasurementMetadata", "Preview", "Tile", "track_sources"]

P = ParamSpec("P")
T = TypeVar("T")
Index = tuple[int, ...]


class MeasurementMetadata(TypedDict, total=False):
    """The fields of a measurement other than its data and its forward model."""

    noise: float | None
    reference: Array | None
    geometry: Geometry
    acquisition: Acquisition
    reading: Mapping[str, Any]
    source_files: frozenset[SourceFile]


@dataclass(frozen=True, eq=False, repr=False)
class Measurement:
    """Measured data and their forward model. Shapes are validated at once, values per frame.

    A subclass is a frozen dataclass that sets ``kind``. Its fields are the keys of ``.ucs`` files.
    The defaults describe data with the image's shape, whose last ``spatial_ndim`` axes are a
    frame. For other data, override ``frame_shape`` and, if necessary, ``stack_shape``.

    Parameters
    ----------
    data
        The samples, as a NumPy array or a lazy array.
    noise
        The standard deviation of the noise, in the data's units. Estimated when absent.
    reference
        The ground truth, of shape ``image_shape``. It is used only for metrics.
    geometry
        The spacing, origin and projection of the image.
    acquisition
        The channel names, the optics and the map metadata that the data's file states.
    reading
        The options with which the data were read and preprocessed, for the recipe.
    source_files
        The files that the data and the forward model were read from, which no write may replace.
        They are not saved.
    """

    kind: ClassVar[str]
    """The name of the modality."""
    needs_joint_prior: ClassVar[bool] = False
    """Whether only a prior across many bands, or from a guide, can recover the image."""
    data: Array
    noise: float | None = field(default=None, kw_only=True)
    reference: Array | None = field(default=None, kw_only=True)
    geometry: Geometry = field(default_factory=Geometry, kw_only=True)
    acquisition: Acquisition = field(default=Acquisition(), kw_only=True)
    reading: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    source_files: frozenset[SourceFile] = field(default=frozenset(), kw_only=True)

    def __post_init__(self) -> None:
        """Validate the shared fields. A subclass calls this after validating its own."""
        self._set_fields(data=as_numeric_array(self.data, "data", "biufc"))
        if len(self.frame_shape) < self.spatial_ndim:
            raise Error(
                f"The image needs {self.spatial_ndim} spatial axes, "
                f"but the data are {format_shape(self.data.shape)}."
            )
        self._validate_metadata()

    def get_channel_index(self, index: Index) -> int:
        """Return the channel of the frame at ``index``. Each has its own noise model and scale."""
        return 0

    @property
    def spatial_ndim(self) -> int:
        """The number of spatial axes of the operator's images: 2 or 3."""
        return 2

    @property
    def frame_shape(self) -> Index:
        """The shape of one frame's image: ``(*spatial)`` or ``(channels, *spatial)``."""
        return tuple(self.data.shape[-self.spatial_ndim :])

    @property
    def stack_shape(self) -> Index:
        """The leading axes of the image, whose frames are solved independently."""
        return tuple(self.data.shape[: -len(self.frame_shape)])

    @property
    def image_shape(self) -> Index:
        """The shape of the result: ``(*stack_shape, *frame_shape)``."""
        return (*self.stack_shape, *self.frame_shape)

    @property
    def padded_shape(self) -> Index:
        """The shape of one frame in the operator's layout, including any padding."""
        return self.frame_shape

    @property
    def operator_shape(self) -> Index:
        """The shape of one padded frame as the operator takes it: (batch, channels, *spatial)."""
        return (1, 1, *self.padded_shape)[-2 - self.spatial_ndim :]

    @property
    def colour_axis(self) -> int | None:
        """The axis of the image that holds red, green and blue, if there is one."""
        return None

    @property
    def is_complex(self) -> bool:
        """Whether the image is complex. The operator then takes its two parts as channels."""
        return False

    @property
    def supports_pedestal(self) -> bool:
        """Whether :meth:`from_operator_layout` is linear, so that a constant can be added after it."""
        return True

    @property
    def band_label(self) -> str | None:
        """The name of a frame's first axis, such as ``"band"``, if a frame is a cube."""
        return None

    @property
    def band_wavelengths(self) -> np.ndarray | None:
        """The wavelength of each band in nm, provided or assumed."""
        return None

    @property
    def notes(self) -> tuple[str, ...]:
        """Warnings about assumed and estimated values, for the report."""
        return ()

    @property
    def sample_noise(self) -> float | None:
        """The noise standard deviation of the samples of :meth:`load_frame`, if it is known."""
        return self.noise

    def load_frame(self, index: Index) -> np.ndarray:
        """Read and validate one frame's samples, in double precision.

        Parameters
        ----------
        index
            The frame's index in ``stack_shape``.

        Returns
        -------
        numpy.ndarray
            One batch item of the operator's output. By default this is ``data[index]``, with a
            leading channel axis if it has exactly ``spatial_ndim`` axes.
        """
        samples = to_float64(require_finite(self.data[index], "data", index))
        return samples[None] if samples.ndim == self.spatial_ndim else samples

    def to_input_layout(self, samples: np.ndarray) -> np.ndarray:
        """Rearrange ``samples``, the stacked outputs of :meth:`load_frame`, like ``data``."""
        return samples.reshape(self.data.shape)

    def to_operator_layout(self, image: np.ndarray) -> np.ndarray:
        """Rearrange one frame's padded ``image`` to ``padded_shape``."""
        return image

    def from_operator_layout(self, padded_image: np.ndarray) -> np.ndarray:
        """Invert :meth:`to_operator_layout`. The image then starts at index 0 of every axis."""
        return padded_image

    def get_nodata_mask(self, index: Index) -> np.ndarray | None:
        """Return a mask of the pixels without a value in frame ``index``, or None for none."""
        return None

    def split_tiles(self, size: int, margin: int) -> list[Tile]:
        """Split a frame into tiles. By default the whole frame is one tile.

        Parameters
        ----------
        size
            The approximate maximum side of a tile's core, in pixels.
        margin
            The overlap on each side of a core, in pixels.
        """
        region = tuple(slice(0, extent) for extent in self.padded_shape[-self.spatial_ndim :])
        return [Tile((), region, region)]

    def make_preview(self, data: Array | None = None) -> Preview:
        """Arrange the data for display.

        Parameters
        ----------
        data
            An array to display instead, such as a residual, of the data's shape.
        """
        values = self.data if data is None else data
        if tuple(values.shape) != self.image_shape:
            return make_raster_preview(values, self.stack_shape, self.frame_shape)
        return Preview(np.abs(as_sliceable(values)) if values.dtype.kind == "c" else values)

    def make_auxiliary_previews(self) -> dict[str, Array]:
        """Return further arrays for display by name, each shaped like :meth:`make_preview`'s."""
        return {}

    def get_summary(self) -> dict[str, str]:
        """Return a short description of the forward model, as texts by label."""
        return {"data": format_shape(self.data.shape)}

    def split_box_tiles(self, box: tuple[slice, ...], size: int, margin: int) -> list[Tile] | None:
        """Return tiles whose cores cover only ``box``, or None to select among the frame's tiles.

        ``box`` has a slice of the image for each spatial axis. ``size`` and ``margin`` are as in
        `split_tiles`.
        """
        return None

    def get_report_entries(self) -> dict[str, Any]:
        """Return the entries that describe the forward model in a result's report."""
        return {}

    def replace_metadata(self, **changes: Unpack[MeasurementMetadata]) -> Self:
        """Return a copy that shares the data, with the fields in ``changes`` replaced."""
        measurement = copy.copy(self)
        measurement._set_fields(**changes)
        measurement._validate_metadata()
        return measurement

    def get_init_arguments(self) -> dict[str, Any]:
        """Return the constructor arguments, without values that were assumed or estimated."""
        return self.get_stored_fields()

    def get_stored_fields(self) -> dict[str, Any]:
        """Return the fields that a saved file stores, by key. The keys are the field names."""
        names = [each.name for each in fields(self) if each.name != "source_files"]
        if self.acquisition == Acquisition():  # so that the hashes of earlier releases still match
            names.remove("acquisition")
        return {name: getattr(self, name) for name in names}

    def load_frame_arguments(self, index: Index) -> dict[str, Any]:
        """Read the constructor arguments that are specific to frame ``index``."""
        return {"data": load_array(self.data[index])}

    def with_frame_arguments(self, arguments: dict[str, Any]) -> Self:
        """Return a single-frame measurement, from ``arguments`` of :meth:`load_frame_arguments`."""
        return replace(self, reference=None, geometry=Geometry(), reading={}, **arguments)

    def _set_fields(self, **attributes: object) -> None:
        """Assign attributes of the frozen instance while it is constructed."""
        self.__dict__.update(attributes)

    def _validate_metadata(self) -> None:
        if self.noise is not None:
            if not isinstance(self.noise, Real) or not 0 <= self.noise < math.inf:
                raise Error(f"The noise must be a number of 0 or more, not {self.noise!r}.")
            self._set_fields(noise=float(self.noise))
        if not isinstance(self.geometry, Geometry):
            raise Error(f"The geometry must be a Geometry, not {type(self.geometry).__name__}.")
        if self.reference is None:
            return
        reference = as_numeric_array(self.reference, "reference", "biufc")
        provided_shape = tuple(reference.shape)
        if provided_shape != self.image_shape and len(provided_shape) > self.spatial_ndim:
            # Image files have their channels last.
            reference = np.moveaxis(reference, -1, -self.spatial_ndim - 1)
        if tuple(reference.shape) != self.image_shape:
            raise Error(
                f"The reference is {format_shape(provided_shape)}, "
                f"but the image will be {format_shape(self.image_shape)}."
            )
        if isinstance(reference, np.ndarray):  # fail before a run, not after it
            require_finite(reference, "reference")
        self._set_fields(reference=reference)

    def __repr__(self) -> str:
        summary = {**self.get_summary(), "image": format_shape(self.image_shape)}
        description = "; ".join(f"{label} {text}" for label, text in summary.items())
        return f"<{type(self).__name__}: {description}>"


def track_sources(load: Callable[P, T]) -> Callable[P, T]:
    """Decorate ``load`` so that the measurement it returns lists the files that it read."""

    @functools.wraps(load)
    def load_with_sources(*args: P.args, **kwargs: P.kwargs) -> T:
        with collect_sources() as source_files:
            content = load(*args, **kwargs)
        if not isinstance(content, Measurement) or source_files <= content.source_files:
            return content
        measurement = copy.copy(content)
        measurement._set_fields(source_files=content.source_files | source_files)
        return cast(T, measurement)

    return load_with_sources
