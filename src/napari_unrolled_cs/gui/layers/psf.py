"""The layer and the description of the PSFs of a measurement."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.gui.layers.attributes import (
    LayerData,
    build_transform_attributes,
    mark_auxiliary,
)

PSF_GAMMA = 0.4
"""It makes the out-of-focus light visible, which is below 1% of the peak."""


def get_psfs(measurement: Measurement) -> np.ndarray | None:
    """Return the ``(1 or channels, *spatial)`` PSFs of ``measurement``, or None if it has none."""
    hook = get_modality(measurement).interface_hooks.get_psfs
    return hook(measurement) if hook else None


def build_psf_layer(measurement: Measurement, name: str) -> LayerData:
    """Return the layer of the PSF of each frame, centred on the image and cropped to its size.

    Parameters
    ----------
    measurement
        A measurement with a PSF. It gives the geometry.
    name
        The name of the layer.
    """
    psfs = get_psfs(measurement)
    assert psfs is not None
    psf_shape = np.array(psfs.shape[1:])
    leading_shape = measurement.image_shape[: -len(psf_shape)]
    image_shape = np.array(measurement.image_shape[-len(psf_shape) :])
    shape = np.minimum(psf_shape, image_shape)
    starts = psf_shape // 2 - shape // 2
    pixels = psfs[:, *map(slice, starts, starts + shape)].astype(np.float32)
    pixels /= psfs.max(axis=tuple(range(1, psfs.ndim)), keepdims=True)
    if len(psfs) == 1 and measurement.colour_axis is not None:
        leading_shape = ()
    pixels = np.broadcast_to(pixels if len(psfs) > 1 else pixels[0], (*leading_shape, *shape))
    geometry = measurement.geometry.with_ndim(pixels.ndim)
    matrix = replace(geometry, affine=()).compute_world_matrix(pixels.ndim)
    origin = matrix[:-1] @ [*[0] * len(leading_shape), *(image_shape // 2 - shape // 2), 1]
    attributes = build_transform_attributes(replace(geometry, origin=tuple(origin))) | {
        "name": name,
        "colormap": "magma",
        "gamma": PSF_GAMMA,
        "contrast_limits": (0.0, 1.0),
        "rgb": False,
    }
    return pixels, mark_auxiliary(attributes), "image"


def describe_psfs(measurement: Measurement) -> str:
    """Return the shape and the widths of the PSFs of ``measurement``, which must have one."""
    describe = get_modality(measurement).interface_hooks.describe_psfs
    assert describe is not None
    return f"PSF: {describe(measurement)}"
