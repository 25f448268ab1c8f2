"""The division of a frame into tiles that are solved independently."""

import itertools
import math
from dataclasses import dataclass

Region = tuple[slice, ...]
"""An index into the last axes of the padded image."""


@dataclass(frozen=True)
class Tile:
    """A part of a frame that can be solved independently."""

    samples: tuple[slice, ...]
    """The index of its samples in the frame's samples."""
    region: Region
    """The part of the padded image that those samples measure, including the overlap."""
    core: Region
    """The part of the padded image that is taken from this tile's solution."""


def split_range(extent: int, size: int, margin: int) -> list[tuple[slice, slice]]:
    """Split one axis into overlapping intervals whose cores have nearly equal lengths.

    Parameters
    ----------
    extent
        The length of the axis.
    size
        The maximum length of a core. An axis of up to ``size + 2 * margin`` is not split.
    margin
        The overlap on each side of a core.

    Returns
    -------
    list of (slice, slice)
        Each interval with its overlap, and its core.
    """
    interval_count = 1 if extent <= size + 2 * margin else math.ceil(extent / size)
    edges = [extent * index // interval_count for index in range(interval_count + 1)]
    return [
        (slice(max(start - margin, 0), min(stop + margin, extent)), slice(start, stop))
        for start, stop in itertools.pairwise(edges)
    ]
