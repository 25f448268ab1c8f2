"""The display of a result on the coordinates and with the style of its input layer."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from napari.layers import Image

from napari_unrolled_cs.core.lazy import as_sliceable
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.gui.layers.attributes import LayerData
from napari_unrolled_cs.gui.layers.content import build_result_layers
from napari_unrolled_cs.io.layers import METADATA_KEY, LayerAttributes, LayerMetadata
from napari_unrolled_cs.io.sources import get_source_geometry

STYLE_ATTRIBUTES = ("colormap", "blending", "opacity", "gamma", "rendering")


def get_layer_style(layer: Image) -> LayerAttributes:
    """Return the display attributes of ``layer`` that its result inherits."""
    return {name: getattr(layer, name) for name in STYLE_ATTRIBUTES}


@dataclass(frozen=True, eq=False)
class Overlay:
    """The placement of an image over the plain layer that its measurement was read from.

    Reading may reorder the axes, and may take a voxel size that the layer does not have.
    """

    measurement: Measurement
    """With the geometry of the layer."""
    axis_order: tuple[int, ...] = ()
    """The axis of the image for each axis of the layer. Empty if they have the same order."""

    @classmethod
    def from_layer(cls, layer: Image, measurement: Measurement) -> Self:
        """Return the placement of the image of ``measurement``, which was read from ``layer``."""
        get_data_axes = get_modality(measurement).interface_hooks.get_data_axes
        layer_shape = tuple(layer.data.shape)
        if get_data_axes is None or layer.rgb or layer_shape != tuple(measurement.data.shape):
            return cls(measurement)
        data_axes = get_data_axes(measurement)
        zoom = measurement.image_shape[-1] / layer_shape[data_axes[-1]]
        geometry = get_source_geometry(layer).select_axes(data_axes).undo_resample(zoom)
        geometry = replace(geometry, projection=measurement.geometry.projection)
        is_reordered = data_axes != sorted(data_axes) and measurement.colour_axis is None
        axis_order = tuple(np.argsort(data_axes).tolist()) if is_reordered else ()
        return cls(measurement.replace_metadata(geometry=geometry), axis_order)

    def build_result_layers(self, result: Reconstruction, name: str) -> list[LayerData]:
        """Return the layers of ``result``. The last has ``name``, and carries it unchanged."""
        if get_modality(self.measurement).interface_hooks.get_data_axes is None:
            return build_result_layers(result, name)
        measurement = result.measurement.replace_metadata(geometry=self.measurement.geometry)
        layer_data = build_result_layers(replace(result, measurement=measurement), name)
        metadata = layer_data[-1][1]["metadata"]
        metadata[METADATA_KEY] = replace(metadata[METADATA_KEY], content=result)
        return [transpose_layer(each, self.axis_order) for each in layer_data]


def transpose_layer(layer_data: LayerData, axis_order: tuple[int, ...]) -> LayerData:
    """Return a layer with its last axes in ``axis_order``.

    Parameters
    ----------
    layer_data
        A layer with the axes of the image. One with fewer axes is returned unchanged.
    axis_order
        As in :class:`Overlay`.
    """
    pixels, attributes, layer_type = layer_data
    leading_count = len(pixels.shape) - len(axis_order)
    if not axis_order or leading_count < 0:
        return layer_data
    axes = [*range(leading_count), *(leading_count + axis for axis in axis_order)]
    pixels = np.transpose(as_sliceable(pixels), axes)
    attributes = dict(attributes)
    for name in ("scale", "translate", "units", "axis_labels"):
        attributes[name] = [attributes[name][axis] for axis in axes]
    for name in attributes.keys() & {"rotate", "shear", "affine"}:
        indices = [*axis_order, *range(len(axis_order), len(attributes[name]))]
        attributes[name] = attributes[name][np.ix_(indices, indices)]
    entry = attributes["metadata"][METADATA_KEY]
    if isinstance(entry, LayerMetadata):
        entry = replace(entry, shape=tuple(pixels.shape), axis_order=axis_order)
        attributes["metadata"] = attributes["metadata"] | {METADATA_KEY: entry}
    return pixels, attributes, layer_type
