"""Tiles of a degraded image or volume, whose overlap follows the PSF."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_unrolled_cs.core.tiling import Tile, split_range

NETWORK_STRIDE = 4
VOLUME_FLUX_FRACTION = 0.9
"""The overlap of a volume's tiles holds this fraction of the PSF's flux along each axis."""


class AxisLayout(NamedTuple):
    """One spatial axis of a frame."""

    factor: int
    sample_count: int
    kernel_radii: tuple[int, int]
    """The kernel's extent before and after its centre."""
    margins: tuple[int, int]
    """The pixels that are solved before and after the field of view."""
    psf_overlap: int
    """The pixels of overlap that the PSF needs."""


def compute_psf_overlaps(kernels: np.ndarray) -> list[int]:
    """Return the overlap in pixels along each spatial axis of ``kernels``, ``(channels, *spatial)``.

    An image gets the kernel's whole size. The defocused light of a 3-D PSF is too wide for that,
    and so smooth that a tile explains it by the object beyond its borders.
    """
    if kernels.ndim == 3:
        return [size - 1 for size in kernels.shape[1:]]
    overlaps = []
    for axis, size in enumerate(kernels.shape[1:], 1):
        distances = np.abs(np.arange(size) - size // 2)
        profiles = np.moveaxis(np.abs(kernels), axis, 1).sum(axis=(2, 3))
        fluxes = [np.bincount(distances, profile).cumsum() for profile in profiles]
        overlaps.append(max(int(np.argmax(f >= VOLUME_FLUX_FRACTION * f[-1])) for f in fluxes))
    return overlaps


def split_frame(
    axes: Sequence[AxisLayout], size: int, margin: int, box: Sequence[slice] = ()
) -> list[Tile]:
    """Return the tiles of a frame.

    Parameters
    ----------
    axes
        Its spatial axes.
    size
        The largest side of a core, in pixels.
    margin
        The overlap that the solver needs beyond that of the PSF, in pixels.
    box
        The samples that the cores cover along each axis. By default all.
    """
    box = box or [slice(0, axis.sample_count) for axis in axes]
    axis_spans = [_split_axis(*pair, size, margin) for pair in zip(axes, box, strict=True)]
    tiles = []
    for spans in itertools.product(*axis_spans):
        samples, region, core = zip(*spans, strict=True)
        tiles.append(Tile((slice(None), *samples), region, core))
    return tiles


def _split_axis(
    axis: AxisLayout, extent: slice, size: int, margin: int
) -> list[tuple[slice, slice, slice]]:
    """Return each tile's samples, region and core along ``axis``."""
    factor = axis.factor
    before, after = axis.kernel_radii
    offset = axis.margins[0]
    padded_size = axis.sample_count * factor + sum(axis.margins)
    overlap = math.ceil((margin + axis.psf_overlap) / factor)
    spans = []
    ranges = split_range(extent.stop - extent.start, max(size // factor, 1), overlap)
    for _, relative_core in ranges:
        core = slice(extent.start + relative_core.start, extent.start + relative_core.stop)
        samples = slice(max(core.start - overlap, 0), min(core.stop + overlap, axis.sample_count))
        # Tiles agree best if their regions are aligned to the networks' stride.
        candidates = range(samples.start, max(samples.start - NETWORK_STRIDE, -1), -1)
        start = min(
            candidates, key=lambda index: (index * factor + offset - before) % NETWORK_STRIDE
        )
        region = slice(
            max(start * factor + offset - before, 0),
            min(samples.stop * factor + offset + after, padded_size),
        )
        core_start = 0 if core.start == 0 else core.start * factor + offset
        core_stop = padded_size if core.stop == axis.sample_count else core.stop * factor + offset
        spans.append((slice(start, samples.stop), region, slice(core_start, core_stop)))
    return spans
