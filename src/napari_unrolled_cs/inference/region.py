"""The frames and pixels that ``part=`` selects."""

import itertools
import math
from types import EllipsisType
from typing import Any, cast

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Index, Measurement, Tile

REGION_TILE_SIZE = 128
"""Small tiles keep the area that is solved close to the region."""
ImageIndex = int | slice | EllipsisType | tuple[int | slice | EllipsisType, ...]


class RegionOfInterest:
    """The frames and the pixels that an index into the image selects.

    Parameters
    ----------
    measurement
        The measurement of the whole image.
    part
        Integers and slices. None selects the whole image.
    """

    def __init__(self, measurement: Measurement, part: ImageIndex | None) -> None:
        self._measurement = measurement
        shape = measurement.image_shape
        stack_ndim = len(measurement.stack_shape)
        ranges = _to_ranges(() if part is None else part, shape)
        self.frame_indices: list[Index] = list(itertools.product(*ranges[:stack_ndim]))
        # Bands and colours are solved together, so of the other axes only depth can be cropped.
        first_axis = len(shape) - measurement.spatial_ndim
        if len(measurement.padded_shape) == 4 and measurement.spatial_ndim == 2:
            first_axis = stack_ndim
        self._box = tuple(slice(min(span), max(span) + 1) for span in ranges[first_axis:])
        self.is_cropped = self._box != tuple(slice(0, size) for size in shape[first_axis:])
        has_all_frames = len(self.frame_indices) == math.prod(measurement.stack_shape)
        self.is_whole = has_all_frames and not self.is_cropped

    def split_tiles(self, tile_size: int, overlap: int) -> list[Tile]:
        """Return the tiles of one frame that touch the region.

        Parameters
        ----------
        tile_size
            The largest side of a tile's core, in pixels.
        overlap
            The pixels that a tile has beyond its core.
        """
        measurement = self._measurement
        if not self.is_cropped:
            return measurement.split_tiles(tile_size, overlap)
        if tiles := measurement.split_box_tiles(self._box, tile_size, overlap):
            return tiles
        shape = measurement.from_operator_layout(np.zeros(measurement.padded_shape, bool)).shape
        mask = measurement.to_operator_layout(self._make_mask(shape))
        tiles = measurement.split_tiles(min(tile_size, REGION_TILE_SIZE), overlap)
        return [tile for tile in tiles if mask[cast(Any, (..., *tile.core))].any()]

    def clear_outside(self, image: np.ndarray) -> np.ndarray:
        """Zero the pixels of a frame's ``image`` that were solved only because they share a tile."""
        return np.where(self._make_mask(image.shape), image, 0) if self.is_cropped else image

    def _make_mask(self, shape: Index) -> np.ndarray:
        mask = np.zeros(shape, np.float32)
        mask[cast(Any, (..., *self._box))] = 1
        return mask


def _to_ranges(part: ImageIndex, shape: Index) -> list[range]:
    index = part if isinstance(part, tuple) else (part,)
    entries: list[Any] = list(index)
    if not any(entry is Ellipsis for entry in entries):
        entries.append(Ellipsis)
    position = next(axis for axis, entry in enumerate(entries) if entry is Ellipsis)
    entries[position : position + 1] = [slice(None)] * (len(shape) - len(entries) + 1)
    try:
        selections = [range(size)[entry] for entry, size in zip(entries, shape, strict=True)]
    except (IndexError, TypeError, ValueError):
        selections = [range(0)]
    ranges = [each if isinstance(each, range) else range(each, each + 1) for each in selections]
    if not all(ranges):
        raise Error(
            f"part={index!r} selects nothing of a {format_shape(shape)} image. "
            "Give integers and slices."
        )
    return ranges
