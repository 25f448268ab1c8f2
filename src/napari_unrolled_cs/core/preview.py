"""Displayable arrangements of measured data."""

import math
from typing import NamedTuple

import numpy as np

from napari_unrolled_cs.core.geometry import Zoom
from napari_unrolled_cs.core.lazy import Array, as_sliceable


class Preview(NamedTuple):
    """An array for display, with its position relative to the image."""

    pixels: Array
    zoom: Zoom = 1.0
    """The side, or the height and width, of one of its pixels, in pixels of the image."""
    shift: tuple[float, float] = (0, 0)
    """The row and column of its top left corner, in pixels of the image."""


def make_raster_preview(
    data: Array, stack_shape: tuple[int, ...], frame_shape: tuple[int, ...]
) -> Preview:
    """Arrange each frame's magnitudes in row-major order, with the image's aspect ratio.

    Parameters
    ----------
    data
        ``(*stack_shape, ...)``, real or complex. It stays lazy if it is.
    stack_shape
        The leading axes of ``data``, which index frames.
    frame_shape
        The shape of one frame's image. The plane is repeated along all but its last two axes.
    """
    magnitudes = np.abs(as_sliceable(data)).reshape(*stack_shape, -1)
    sample_count = magnitudes.shape[-1]
    *channel_shape, height, width = frame_shape
    zoom = (height * width / sample_count) ** 0.5
    plane_shape = (math.ceil(height / zoom), math.ceil(width / zoom))
    padding = [(0, 0)] * len(stack_shape) + [(0, math.prod(plane_shape) - sample_count)]
    planes = np.pad(magnitudes, padding).reshape(
        *stack_shape, *[1] * len(channel_shape), *plane_shape
    )
    return Preview(np.broadcast_to(planes, (*stack_shape, *channel_shape, *plane_shape)), zoom)
