"""Access to the content of napari layers, without importing napari."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.errors import Error, MissingInputError
from napari_unrolled_cs.core.geometry import Geometry, Zoom
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.rasters import Raster
from napari_unrolled_cs.io.variables import Variables, get_role

METADATA_KEY = "napari-unrolled-cs"
"""The key of this plugin's entry in a layer's metadata."""
AUXILIARY = "auxiliary"
"""The entry of a layer that is for display only."""
Layer = Any
"""A ``napari.layers.Layer``, whose type this package cannot import."""
LayerAttributes = dict[str, Any]
"""The keyword arguments of a layer's constructor."""


@dataclass(frozen=True, eq=False)
class LayerMetadata:
    """The immutable metadata entry of a layer that carries a measurement or a result."""

    content: Measurement | Reconstruction
    shape: tuple[int, ...]
    """The shape of the pixels. Split and projected layers inherit the entry but not the shape."""
    zoom: Zoom = 1.0
    """The size of the layer's pixels, in pixels of the image."""
    shift: tuple[float, float] = (0, 0)
    """The offset of the layer's corner, in pixels of the image."""
    colour_axis: int | None = None
    """The axis of the image that the layer displays as RGB."""
    axis_order: tuple[int, ...] = ()
    """The axis of the image for each axis of the layer, if their order differs."""

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class FileVariable:
    """The metadata entry of a plain layer, through which reading finds the file's other arrays."""

    variables: Variables
    name: str
    shape: tuple[int, ...]

    @property
    def role(self) -> str | None:
        """The measurement argument that the array's name indicates."""
        return get_role(self.name)


def get_file_variable(layer: Layer) -> FileVariable | None:
    """Return the file variable that ``layer`` displays, if the shapes still match."""
    entry = layer.metadata.get(METADATA_KEY)
    return entry if isinstance(entry, FileVariable) and entry.shape == layer.data.shape else None


def get_acquisition(layer: Layer) -> Acquisition:
    """Return the metadata of the file that the plain ``layer`` was opened from."""
    origin = layer.metadata.get(METADATA_KEY)
    if isinstance(origin, Raster):
        return origin.acquisition
    if isinstance(origin, FileVariable) and isinstance(origin.variables, FileContents):
        return origin.variables.get_image(origin.name).acquisition
    return Acquisition()


def is_layer(value: object) -> bool:
    """Return whether ``value`` is a napari layer."""
    return all(hasattr(value, name) for name in ("data", "metadata", "as_layer_data_tuple"))


def is_labels(value: object) -> bool:
    """Return whether ``value`` is a napari Labels layer."""
    layer: Layer = value
    return is_layer(layer) and layer.as_layer_data_tuple()[2] == "labels"


def is_auxiliary(layer: Layer) -> bool:
    """Return whether ``layer`` is for display only."""
    return layer.metadata.get(METADATA_KEY) == AUXILIARY


def get_layer_data(layer: Layer) -> Array:
    """Return the pixels of ``layer`` at full resolution."""
    return layer.data[0] if getattr(layer, "multiscale", False) else layer.data


def get_geometry(attributes: LayerAttributes) -> Geometry:
    """Return the geometry of a layer.

    Parameters
    ----------
    attributes
        The second item of ``layer.as_layer_data_tuple()``. Numeric axis labels are dropped.
    """
    labels = ["" if label.lstrip("-").isdigit() else label for label in attributes["axis_labels"]]
    units = tuple(map(str, attributes["units"]))
    shear: Any = np.asarray(attributes["shear"], float)
    if shear.ndim == 1:  # napari lists only the entries above the diagonal
        entries = shear
        shear = np.eye(len(units))
        shear[np.triu_indices(len(units), 1)] = entries
    return Geometry(
        attributes["scale"],
        attributes["translate"],
        units,
        tuple(labels),
        rotation=attributes["rotate"],
        shear=shear,
        affine=attributes["affine"],
    )


def get_layer_metadata(data: Array, attributes: LayerAttributes) -> LayerMetadata | None:
    """Return a layer's metadata entry, if it has one that matches the shape of its pixels.

    Parameters
    ----------
    data, attributes
        The first two items of ``layer.as_layer_data_tuple()``.
    """
    entry = attributes["metadata"].get(METADATA_KEY)
    return entry if isinstance(entry, LayerMetadata) and tuple(data.shape) == entry.shape else None


def get_layer_content(layer: Layer | None) -> Measurement | Reconstruction | None:
    """Return the measurement or result of ``layer`` with its original geometry, if it has one."""
    if layer is None or METADATA_KEY not in layer.metadata:
        return None
    entry = get_layer_metadata(layer.data, {"metadata": layer.metadata})
    return entry.content if entry else None


def extract_content(
    data: Array, attributes: LayerAttributes, keep_calibration: bool = False
) -> Measurement | Reconstruction:
    """Return a layer's measurement or result, with the geometry of the layer's current transform.

    Parameters
    ----------
    data, attributes
        The first two items of ``layer.as_layer_data_tuple()``.
    keep_calibration
        Whether content with a voxel size keeps its geometry if the layer has no units.

    Raises
    ------
    MissingInputError
        If the layer carries neither.
    """
    entry = get_layer_metadata(data, attributes)
    if entry is None:
        raise MissingInputError(
            f"The layer '{attributes['name']}' holds plain pixels, not a measurement or a result. "
            "If they are raw data, select their matrix or mask in a method's widget, or pass it "
            "to read(layer, ...).",
        )
    content = entry.content
    measurement = content.measurement if isinstance(content, Reconstruction) else content
    geometry = get_geometry(attributes)
    is_calibrated = measurement.geometry.with_ndim(1).units != ("pixel",)
    if keep_calibration and is_calibrated and geometry.units[-1] == "pixel":
        return content
    if entry.axis_order:
        geometry = geometry.select_axes(np.argsort(entry.axis_order).tolist())
    geometry = geometry.undo_resample(entry.zoom, entry.shift)
    if entry.colour_axis is not None:
        geometry = geometry.with_axis(entry.colour_axis)
    geometry = geometry.prepend_axes(measurement.geometry)  # a preview may lack the band axis
    geometry = replace(geometry, projection=measurement.geometry.projection)
    measurement = measurement.replace_metadata(geometry=geometry)
    if isinstance(content, Reconstruction):
        return replace(content, measurement=measurement)
    return measurement


def resolve_content(
    source: Measurement | Reconstruction | Layer, keep_calibration: bool = False
) -> Measurement | Reconstruction:
    """Return the content of ``source`` if it is a layer, and otherwise ``source`` itself.

    ``keep_calibration`` is as in :func:`extract_content`.
    """
    if is_layer(source):
        layer: Layer = source
        data, attributes, _ = layer.as_layer_data_tuple()
        return extract_content(data, attributes, keep_calibration)
    if not isinstance(source, Measurement | Reconstruction):
        raise Error(
            f"Expected a measurement, a result or a layer of one, but got {type(source).__name__}. "
            "Make a measurement with read, simulate, BlockCS, Snapshot, KSpace, Degraded or ImagePair."
        )
    return source


def resolve_measurement(source: Measurement | Reconstruction | Layer) -> Measurement:
    """Return ``source`` if it is a measurement, or the measurement of a result or a layer."""
    content = resolve_content(source)
    return content.measurement if isinstance(content, Reconstruction) else content
