"""A shared estimate inside large gaps, so that adjacent tiles agree there.

A tile sees only its own part of a large gap's boundary, or none of it, so no fixed overlap
prevents a seam. The interior of such a gap is interpolated once from the whole frame and is
passed to the tiles as data. The band that remains missing is narrower than their overlap.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

CELL_SIZE = 4
"""The side, in samples, of the cells on which gaps are detected and interpolated."""
BAND_CELL_COUNT = 2
"""The width, in cells, of the band along a gap's boundary that the solver still fills."""
SMOOTHING_ITERATION_COUNT = 30


def fill_shared_gaps(
    y: Tensor, mask: Tensor, tiles: Sequence[tuple[slice, slice]]
) -> tuple[Tensor, Tensor]:
    """Fill the interior of every large gap that extends into more than one tile.

    Parameters
    ----------
    y
        The samples of one frame, ``(1, channels, H, W)``.
    mask
        ``(1, 1 or channels, H, W)``: 1 where measured, 0 where missing.
    tiles
        The rows and columns of ``y`` that each tile reads, including its overlap.

    Returns
    -------
    y, mask : Tensor
        With the interiors filled and marked as measured. They are the arguments themselves if
        there is no such gap. Use them for solving only, and the originals for the residual.
    """
    if len(tiles) < 2:
        return y, mask
    weights = functional.avg_pool2d(mask, CELL_SIZE, ceil_mode=True)
    interior = _find_shared_interiors(weights[0].cpu().numpy() > 0, tiles)
    if not interior.any():
        return y, mask
    sums = functional.avg_pool2d(y * mask, CELL_SIZE, ceil_mode=True)
    estimate = _upsample(_interpolate_harmonic(sums, weights), CELL_SIZE, y.shape, "bilinear")
    selected = _upsample(torch.from_numpy(interior)[None].to(mask), CELL_SIZE, y.shape, "nearest")
    return torch.where(selected > 0, estimate, y), torch.maximum(mask, selected)


def _find_shared_interiors(
    measured: np.ndarray, tiles: Sequence[tuple[slice, slice]]
) -> np.ndarray:
    """Return the cells far from any sample, in the connected regions that reach an overlap."""
    tile_counts = np.zeros(measured.shape[1:], np.int32)
    for tile in tiles:
        cells = [slice(span.start // CELL_SIZE, -(-span.stop // CELL_SIZE)) for span in tile]
        tile_counts[tuple(cells)] += 1
    offsets = np.arange(-BAND_CELL_COUNT, BAND_CELL_COUNT + 1)
    disk = np.hypot(offsets[:, None], offsets) <= BAND_CELL_COUNT + 0.5
    interior = np.zeros_like(measured)
    for channel, plane in enumerate(measured):
        if plane.any() and not plane.all():
            candidates = ndimage.binary_erosion(~plane, disk, border_value=1)
            seeds = candidates & (tile_counts > 1)
            interior[channel] = ndimage.binary_propagation(seeds, mask=candidates)
    return interior


def _interpolate_harmonic(sums: Tensor, weights: Tensor) -> Tensor:
    """Solve Laplace's equation where ``weights`` is 0, by cascadic multigrid.

    Elsewhere the result is ``sums / weights``.
    """
    means = sums / weights.clamp_min(torch.finfo(weights.dtype).tiny)
    measured = weights > 0
    if measured.all() or max(sums.shape[2:]) == 1:
        return means
    coarse = _interpolate_harmonic(
        functional.avg_pool2d(sums, 2, ceil_mode=True),
        functional.avg_pool2d(weights, 2, ceil_mode=True),
    )
    x = torch.where(measured, means, _upsample(coarse, 2, sums.shape, "bilinear"))
    for _ in range(SMOOTHING_ITERATION_COUNT):
        padded = functional.pad(x, (1, 1, 1, 1), "replicate")
        vertical = padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1]
        horizontal = padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:]
        x = torch.where(measured, means, (x + vertical + horizontal) / 5)
    return x


def _upsample(values: Tensor, factor: int, shape: Sequence[int], mode: str) -> Tensor:
    upsampled: Tensor = functional.interpolate(values, scale_factor=factor, mode=mode)
    return upsampled[..., : shape[2], : shape[3]]
