"""Simulating block compressed sensing."""

import math

import numpy as np

from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.modalities.block_cs.blocks import pad_to_blocks
from napari_unrolled_cs.modalities.block_cs.measurement import BlockCS
from napari_unrolled_cs.modalities.block_cs.options import BlockCSSimulationOptions
from napari_unrolled_cs.modalities.block_cs.sensing import build_matrix
from napari_unrolled_cs.modalities.simulation import measure_frames, move_channels_first
from napari_unrolled_cs.operators.physics import build_forward_map


def simulate_measurement(
    image: Array, options: BlockCSSimulationOptions, source: Source
) -> BlockCS:
    """Measure each plane of an image, padded with zeros to whole blocks.

    Parameters
    ----------
    image
        Real ``(..., H, W)``, with an optional channel axis.
    options
        The matrix and the noise.
    source
        The array, file or layer that ``image`` was loaded from.
    """
    reference, channel_axis, geometry = move_channels_first(image, options.channel_axis, source)
    matrix = build_matrix(options)
    block_size = math.isqrt(matrix.shape[1])
    block_counts = [math.ceil(size / block_size) for size in reference.shape[-2:]]
    # The detector reads every row, also where the rows are pairs that are subtracted later.
    template = BlockCS(np.broadcast_to(0.0, (*block_counts, len(matrix))), matrix, pairs=False)
    apply_forward = build_forward_map(template)
    data = measure_frames(
        reference, 2, lambda plane: apply_forward(pad_to_blocks(plane, block_size)), options
    )
    return BlockCS(
        data,
        matrix,
        shape=reference.shape[-2:],
        channel_axis=channel_axis,
        noise=options.noise,
        reference=reference,
        geometry=geometry,
    )
