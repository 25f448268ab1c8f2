"""The attributes that all layers need: the transform and the contrast limits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array, is_lazy, load_array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.io.layers import AUXILIARY, METADATA_KEY, LayerAttributes

LayerData = tuple[Array, LayerAttributes, str]
"""napari's layer data tuple: the pixels, the attributes and the layer type."""
Shift = tuple[float, float]
"""A row and a column offset, in pixels of the image."""

DEFAULT_CLIP_PERCENT = 0.2
MAX_LOADED_PIXEL_COUNT = 2**22
MAX_SAMPLED_PIXEL_COUNT = 2**16


def mark_auxiliary(attributes: LayerAttributes) -> LayerAttributes:
    """Return a copy of ``attributes`` for a layer that widgets do not offer as a measurement."""
    return attributes | {"metadata": {METADATA_KEY: AUXILIARY}}


def get_layer_geometry(measurement: Measurement, ndim: int) -> Geometry:
    """Return the geometry of a layer, with a label on the band axis.

    Parameters
    ----------
    measurement
        The measurement that the layer belongs to.
    ndim
        The number of axes of the layer's pixels.
    """
    geometry = measurement.geometry.with_ndim(ndim)
    labels = list(geometry.axis_labels)
    if ndim > 2 and measurement.band_label and not labels[-3]:
        has_wavelengths = measurement.band_wavelengths is not None
        labels[-3] = "wavelength" if has_wavelengths else measurement.band_label
    return replace(geometry, axis_labels=tuple(labels))


def build_transform_attributes(geometry: Geometry) -> LayerAttributes:
    """Return the layer attributes that map pixel indices to world coordinates.

    Parameters
    ----------
    geometry
        Has one entry for each axis of the layer, without an RGB axis.
    """
    ndim = len(geometry.spacing)
    attributes: dict[str, Any] = {
        "scale": geometry.spacing,
        "translate": geometry.origin,
        "units": geometry.units,
        "axis_labels": [
            label or str(axis - ndim) for axis, label in enumerate(geometry.axis_labels)
        ],
    }
    matrices = {"rotate": geometry.rotation, "shear": geometry.shear, "affine": geometry.affine}
    attributes |= {name: np.array(matrix) for name, matrix in matrices.items() if matrix}
    shear = attributes.get("shear")
    if shear is not None and np.tril(shear, -1).any() and np.triu(shear, 1).any():
        # napari accepts only a triangular shear, which reordering the axes does not preserve.
        attributes["rotate"] = attributes.get("rotate", np.eye(ndim)) @ attributes.pop("shear")
    return attributes


def estimate_contrast_limits(
    pixels: Array, clip_percent: float = DEFAULT_CLIP_PERCENT
) -> tuple[float, float]:
    """Return two distinct contrast limits from the percentiles of a sample of pixels.

    Parameters
    ----------
    pixels
        A real array of any shape. Only the first planes of a lazy array are loaded.
    clip_percent
        The percentage of pixels beyond each limit.
    """
    if is_lazy(pixels):
        pixels = pixels[(0,) * (len(pixels.shape) - 3)]
        if len(pixels.shape) == 3 and pixels.shape[-1] > 4:
            pixels = pixels[: math.ceil(MAX_LOADED_PIXEL_COUNT / math.prod(pixels.shape[1:]))]
        pixels = load_array(pixels)
    stride = math.ceil(pixels.size / MAX_SAMPLED_PIXEL_COUNT) | 1
    sample = pixels.flat[::stride].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0.0, 1.0
    lower, upper = np.percentile(sample, [clip_percent, 100 - clip_percent]).tolist()
    return lower, upper if upper > lower else lower + (abs(lower) or 1)
