"""The index ranges of the fast decoder's random crops and of its tiles, along one axis."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from napari_unrolled_cs.methods.deep_decoder.fast_network import STRIDE, TILE_OVERLAP

CROP_SIZE = 96


class Crop(NamedTuple):
    """A random crop along one axis."""

    indices: range
    """Of the fine image. They may exceed its borders."""
    coarse_slice: slice
    """The coarse pixels whose support lies within the crop."""
    matrix: np.ndarray
    """Downsamples the crop to those pixels."""


def pool_columns(matrix: sparse.csr_array, factor: int) -> sparse.csc_array:
    """Return the downsampling ``matrix`` for an image whose pixels each replace ``factor`` pixels."""
    columns = np.arange(matrix.shape[1])
    replication = sparse.csr_array((np.ones(len(columns)), (columns, columns // factor)))
    return (matrix @ replication).tocsc()


def sample_crop(matrix: sparse.csc_array, rng: np.random.Generator) -> Crop:
    """Return a crop at a random position and a random offset from the strides.

    Parameters
    ----------
    matrix
        Downsamples the whole axis: ``(coarse size, fine size)``.
    rng
        The source of the position.
    """
    size = matrix.shape[1]
    length = min(CROP_SIZE, size + STRIDE + -size % STRIDE)
    # Starts beyond either end are clipped, so that borders are sampled as often as the interior.
    start = int(rng.integers(-length // 4, max(size - length, 0) + length // 4 + 1))
    start = min(max(start, 0), max(size - length + STRIDE, 0)) - int(rng.integers(STRIDE))
    columns = matrix[:, max(start, 0) : start + length].toarray()
    covered_rows = np.flatnonzero(np.abs(columns.sum(axis=1) - 1) < 1e-2)
    coarse_slice = (
        slice(covered_rows[0], covered_rows[-1] + 1) if len(covered_rows) else slice(0, 0)
    )
    padding = (max(-start, 0), max(start + length - size, 0))
    crop_matrix = np.pad(columns[coarse_slice], [(0, 0), padding])
    return Crop(range(start, start + length), coarse_slice, crop_matrix)


def expand_tile(core: slice, size: int, offset: int) -> tuple[range, slice]:
    """Return the indices that a tile reads, and the position of its core among them.

    Parameters
    ----------
    core
        The pixels that the tile is responsible for.
    size
        The length of the axis.
    offset
        Of the strides, which all tiles share.
    """
    start = core.start - (TILE_OVERLAP if core.start else 0)
    start -= (start + offset) % STRIDE
    length = core.stop + (TILE_OVERLAP if core.stop < size else 0) - start
    indices = range(start, start + length + -length % STRIDE)
    return indices, slice(core.start - start, core.stop - start)


def crop_image(image: Tensor, rows: range, columns: range) -> Tensor:
    """Return ``rows`` and ``columns`` of ``image``, ``(n, C, H, W)``, replicating its borders."""
    height, width = image.shape[2:]
    interior = image[..., max(rows.start, 0) : rows.stop, max(columns.start, 0) : columns.stop]
    excess = (-columns.start, columns.stop - width, -rows.start, rows.stop - height)
    return functional.pad(interior, [max(count, 0) for count in excess], "replicate")
