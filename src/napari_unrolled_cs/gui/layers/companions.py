"""The layers that accompany the layer of a measurement or a result."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.colour import covers_visible_range, render_true_colour
from napari_unrolled_cs.core.geometry import Zoom
from napari_unrolled_cs.core.lazy import Array, as_sliceable, is_lazy
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.gui.layers.attributes import (
    LayerData,
    build_transform_attributes,
    estimate_contrast_limits,
    get_layer_geometry,
    mark_auxiliary,
)
from napari_unrolled_cs.io.layers import LayerAttributes


def build_measurement_companions(
    measurement: Measurement, attributes: LayerAttributes
) -> list[LayerData]:
    """Return the layers of a measurement's guide image and auxiliary previews.

    Parameters
    ----------
    measurement
        The measurement to display.
    attributes
        The attributes of the measurement's own layer.
    """
    companions = [
        build_hidden_layer(pixels, attributes, title)
        for title, pixels in measurement.make_auxiliary_previews().items()
    ]
    if get_guide := get_modality(measurement).interface_hooks.get_guide:
        name = f"{attributes['name']} guide"
        companions.append(_build_guide_layer(get_guide(measurement), measurement, name))
    return companions


def build_result_companions(result: Reconstruction, attributes: LayerAttributes) -> list[LayerData]:
    """Return the layers of a result's calibration maps, phase and true-colour rendering.

    Parameters
    ----------
    result
        The result to display.
    attributes
        The attributes of the result's own layer.
    """
    measurement = result.measurement
    image = as_sliceable(result.image)
    companions = _build_calibration_layers(measurement, attributes)
    if measurement.is_complex:
        companions.append(build_hidden_layer(np.angle(image), attributes, "phase"))
    wavelengths = result.wavelengths
    is_lazy_stack = bool(measurement.stack_shape) and is_lazy(image)
    if wavelengths is not None and covers_visible_range(wavelengths) and not is_lazy_stack:
        style = {"name": f"{attributes['name']} true colour", "rgb": True}
        rendering = render_true_colour(result.image, wavelengths)
        companions.append(build_band_invariant_layer(rendering, measurement, style))
    return companions


def build_hidden_layer(pixels: Array, attributes: LayerAttributes, title: str) -> LayerData:
    """Return a hidden layer with the transform of another layer.

    Parameters
    ----------
    pixels
        Radians if ``title`` is ``"phase"``, otherwise values from 0 to 1.
    attributes
        The attributes of the other layer.
    title
        Appended to the name of the other layer.
    """
    style: LayerAttributes = {"name": f"{attributes['name']} {title}", "visible": False}
    if title == "phase":
        style |= {"colormap": "twilight", "contrast_limits": (-np.pi, np.pi)}
    else:
        style["contrast_limits"] = (0, 1)
    return pixels, mark_auxiliary(attributes | style), "image"


def build_band_invariant_layer(
    planes: Array, measurement: Measurement, style: LayerAttributes, zoom: Zoom = 1.0
) -> LayerData:
    """Return a layer with one plane for each frame, visible at every band slider position.

    Parameters
    ----------
    planes
        ``(*stack, H, W)``, with a last axis of 3 if ``style["rgb"]``.
    measurement
        Gives the stack shape, the band count and the geometry.
    style
        Further attributes. It must include ``"rgb"``.
    zoom
        The size of a pixel of ``planes``, in pixels of the image.
    """
    stack_shape = measurement.stack_shape
    if stack_shape and measurement.band_label:
        band_axis = len(stack_shape)
        shape = (*stack_shape, measurement.frame_shape[0], *planes.shape[band_axis:])
        planes = np.broadcast_to(np.expand_dims(planes, band_axis), shape)
    geometry = get_layer_geometry(measurement, planes.ndim - style["rgb"]).resample(zoom)
    return planes, mark_auxiliary(build_transform_attributes(geometry) | style), "image"


def _build_guide_layer(guide: Array, measurement: Measurement, name: str) -> LayerData:
    is_rgb = guide.shape[-3] == 3
    planes = np.moveaxis(guide, -3, -1) if is_rgb else guide.mean(axis=-3)
    style = {"name": name, "rgb": is_rgb, "contrast_limits": estimate_contrast_limits(planes)}
    return build_band_invariant_layer(planes, measurement, style)


def _build_calibration_layers(
    measurement: Measurement, attributes: LayerAttributes
) -> list[LayerData]:
    """Return a hidden layer for each stack of calibration maps, normalised to a maximum of 1."""
    load_maps = get_modality(measurement).interface_hooks.load_calibration_maps
    layer_data = []
    for (title, axis_label), maps in (load_maps(measurement) if load_maps else {}).items():
        geometry = measurement.geometry.with_ndim(maps.ndim - 1).with_axis(0)
        geometry = replace(geometry, axis_labels=(axis_label, *geometry.axis_labels[1:]))
        _, maximum = estimate_contrast_limits(maps, 0)
        transform = build_transform_attributes(geometry)
        pixels = np.moveaxis(maps / maximum, -len(measurement.frame_shape) - 1, 0)
        layer_data.append(build_hidden_layer(pixels, attributes | transform, title))
    return layer_data
