"""The layers that display and carry a measurement or a result."""

import numpy as np

from napari_unrolled_cs.core.display_range import compute_display_range
from napari_unrolled_cs.core.geometry import Zoom
from napari_unrolled_cs.core.lazy import Array, as_sliceable
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.gui.layers.attributes import (
    LayerData,
    Shift,
    build_transform_attributes,
    estimate_contrast_limits,
    get_layer_geometry,
    mark_auxiliary,
)
from napari_unrolled_cs.gui.layers.companions import (
    build_measurement_companions,
    build_result_companions,
)
from napari_unrolled_cs.io.layers import METADATA_KEY, LayerAttributes, LayerMetadata


def build_layers(content: Measurement | Reconstruction, name: str) -> list[LayerData]:
    """Return the layers of a measurement or, for a result, of its measurement and itself.

    Parameters
    ----------
    content
        The measurement or result.
    name
        The name of the measurement's layer.
    """
    if isinstance(content, Measurement):
        return build_measurement_layers(content, name)
    return [
        *build_measurement_layers(content.measurement, name),
        *build_result_layers(content, f"{name} {get_method_title(content)}"),
    ]


def get_method_title(result: Reconstruction) -> str:
    """Return the title of the method that computed ``result``."""
    return METHODS[result.report["method"]].title


def build_measurement_layers(measurement: Measurement, name: str) -> list[LayerData]:
    """Return the companion layers of a measurement, followed by the preview that carries it.

    Parameters
    ----------
    measurement
        The measurement to display.
    name
        The name of the last layer.
    """
    preview, zoom, shift = measurement.make_preview()
    pixels, attributes = _arrange_pixels(preview, measurement, name, zoom, shift)
    metadata = LayerMetadata(measurement, tuple(pixels.shape), zoom, shift, measurement.colour_axis)
    clip_percent = get_modality(measurement).interface_hooks.preview_clip_percent
    attributes["metadata"] = {METADATA_KEY: metadata}
    attributes["contrast_limits"] = estimate_contrast_limits(pixels, clip_percent)
    return [*build_measurement_companions(measurement, attributes), (pixels, attributes, "image")]


def build_image_layer(
    image: Array, measurement: Measurement, name: str, peak: float | None = None
) -> LayerData:
    """Return the layer of an image that carries no result, such as an iterate.

    Parameters
    ----------
    image
        Of shape ``measurement.image_shape``. A complex image is displayed as its magnitude.
    measurement
        Gives the geometry and the contrast rule.
    name
        The name of the layer.
    peak
        The data range of the reference, if there is one.
    """
    image = as_sliceable(image)
    if measurement.is_complex:
        image = np.abs(image)
    pixels, attributes = _arrange_pixels(image, measurement, name)
    clip_percent = get_modality(measurement).interface_hooks.image_clip_percent
    if clip_percent is None:
        limits = compute_display_range(image, measurement, peak)
    else:
        limits = estimate_contrast_limits(pixels, clip_percent)
    return pixels, mark_auxiliary(attributes | {"contrast_limits": limits}), "image"


def build_result_layers(result: Reconstruction, name: str) -> list[LayerData]:
    """Return the companion layers of a result, followed by the image that carries it.

    Parameters
    ----------
    result
        The result to display.
    name
        The name of the last layer.
    """
    measurement = result.measurement
    pixels, attributes, _ = build_image_layer(
        result.image, measurement, name, result.report.get("peak")
    )
    metadata = LayerMetadata(result, tuple(pixels.shape), colour_axis=measurement.colour_axis)
    attributes["metadata"] = {METADATA_KEY: metadata}
    if result.wavelengths is not None:
        attributes["metadata"]["wavelengths"] = result.wavelengths
    return [*build_result_companions(result, attributes), (pixels, attributes, "image")]


def _arrange_pixels(
    pixels: Array, measurement: Measurement, name: str, zoom: Zoom = 1.0, shift: Shift = (0, 0)
) -> tuple[Array, LayerAttributes]:
    """Return ``pixels`` with any colour axis last, and the attributes that position them."""
    geometry = get_layer_geometry(measurement, len(pixels.shape))
    colour_axis = measurement.colour_axis
    if colour_axis is not None:
        pixels = np.moveaxis(pixels, colour_axis, -1)
        geometry = geometry.without_axis(colour_axis)
    transform = build_transform_attributes(geometry.resample(zoom, shift))
    return pixels, transform | {"name": name, "rgb": colour_axis is not None}
