"""Conversion between images and square blocks, for NumPy, Dask and torch."""

import math
from typing import TypeVar

import numpy as np

from napari_unrolled_cs.core.lazy import Array

A = TypeVar("A", bound=Array)


def to_blocks(image: A, size: int) -> A:
    """Split an image into ``(..., H / size, W / size, size²)`` blocks, in row-major order.

    Parameters
    ----------
    image
        ``(..., H, W)``, where H and W are multiples of ``size``.
    size
        The side of a block, in pixels.
    """
    *stack_shape, height, width = image.shape
    grid = image.reshape(*stack_shape, height // size, size, width // size, size).swapaxes(-3, -2)
    blocks: A = grid.reshape(*grid.shape[:-2], size * size)
    return blocks


def from_blocks(blocks: A) -> A:
    """Invert :func:`to_blocks`: join ``(..., rows, columns, size²)`` ``blocks`` into an image."""
    *stack_shape, row_count, column_count, pixel_count = blocks.shape
    size = math.isqrt(pixel_count)
    grid = blocks.reshape(*stack_shape, row_count, column_count, size, size).swapaxes(-3, -2)
    image: A = grid.reshape(*stack_shape, row_count * size, column_count * size)
    return image


def pad_to_blocks(image: np.ndarray, size: int) -> np.ndarray:
    """Zero-pad the ends of the last two axes of ``image`` to multiples of ``size``."""
    padding = [(0, -extent % size) for extent in image.shape[-2:]]
    return np.pad(image, [(0, 0)] * (image.ndim - 2) + padding)
