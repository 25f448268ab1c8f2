"""The layers that display the diagnostics of a result."""

import numpy as np

from napari_unrolled_cs.core.geometry import Zoom
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.gui.layers.attributes import (
    LayerData,
    Shift,
    build_transform_attributes,
    estimate_contrast_limits,
    get_layer_geometry,
    mark_auxiliary,
)
from napari_unrolled_cs.gui.layers.companions import build_band_invariant_layer
from napari_unrolled_cs.gui.layers.content import build_image_layer

MAP_CLIP_PERCENT = 0.5


def build_residual_layer(result: Reconstruction, name: str) -> LayerData:
    """Return the magnitude of the residual, in the layout of the measurement's preview.

    Parameters
    ----------
    result
        The result whose residual is computed.
    name
        The name of the layer.
    """
    return build_magnitude_layer(result, name, *result.measurement.make_preview(result.residual))


def build_magnitude_layer(
    result: Reconstruction, name: str, values: Array, zoom: Zoom = 1.0, shift: Shift = (0, 0)
) -> LayerData:
    """Return the layer of ``abs(values)``, averaged over any colour axis.

    Parameters
    ----------
    result
        Gives the geometry.
    name
        The name of the layer.
    values
        A real or complex array with the axes of the image.
    zoom, shift
        The pixel size and the corner offset of ``values``, in pixels of the image.
    """
    magnitudes = np.abs(values)
    geometry = get_layer_geometry(result.measurement, magnitudes.ndim)
    colour_axis = result.measurement.colour_axis
    if colour_axis is not None:
        magnitudes = magnitudes.mean(axis=colour_axis)
        geometry = geometry.without_axis(colour_axis)
    attributes = build_transform_attributes(geometry.resample(zoom, shift)) | {
        "name": name,
        "colormap": "magma",
        "contrast_limits": (0.0, estimate_contrast_limits(magnitudes)[1]),
        "rgb": False,
    }
    return magnitudes, mark_auxiliary(attributes), "image"


def build_attention_layers(result: Reconstruction, name: str, maps: np.ndarray) -> list[LayerData]:
    """Return a layer for each attention map. Only the last is visible.

    Parameters
    ----------
    result
        Gives the geometry.
    name
        The prefix of the layers' names.
    maps
        ``(*stack, blocks, H, W)``.
    """
    limits = estimate_contrast_limits(maps, MAP_CLIP_PERCENT)
    style = {"colormap": "viridis", "contrast_limits": limits, "rgb": False}
    map_count = maps.shape[-3]
    return [
        build_band_invariant_layer(
            maps[..., index, :, :],
            result.measurement,
            style | {"name": f"{name} {index + 1}", "visible": index == map_count - 1},
        )
        for index in range(map_count)
    ]


def build_gate_layers(result: Reconstruction, name: str) -> list[LayerData]:
    """Return a layer for each of ``result.gates``. Only the first is visible.

    Parameters
    ----------
    result
        A result with gates.
    name
        The prefix of the layers' names.
    """
    layer_data = []
    for index, (title, gate) in enumerate(result.gates.items()):
        style = {
            "name": f"{name} {title}",
            "colormap": "viridis",
            "contrast_limits": estimate_contrast_limits(gate, MAP_CLIP_PERCENT),
            "rgb": False,
            "visible": index == 0,
        }
        zoom = tuple(np.divide(result.image.shape[-2:], gate.shape[-2:]).tolist())
        planes = gate.astype(np.float32)
        layer_data.append(build_band_invariant_layer(planes, result.measurement, style, zoom))
    return layer_data


def build_stack_layer(
    result: Reconstruction, name: str, images: np.ndarray, axis_label: str = "stage"
) -> LayerData:
    """Return the layer of a stack of images, with the contrast limits of a result.

    Parameters
    ----------
    result
        Gives the geometry and the contrast limits.
    name
        The name of the layer.
    images
        ``(count, *result.image.shape)``.
    axis_label
        The label of the first axis.
    """
    measurement = result.measurement
    _, attributes, _ = build_image_layer(result.image, measurement, name, result.report.get("peak"))
    pixels = np.abs(images) if measurement.is_complex else images
    if measurement.colour_axis is not None:
        pixels = np.moveaxis(pixels, measurement.colour_axis + 1, -1)
    first_axis = {"scale": 1.0, "translate": 0.0, "units": "pixel", "axis_labels": axis_label}
    attributes |= {key: (value, *attributes[key]) for key, value in first_axis.items()}
    return pixels, attributes, "image"
