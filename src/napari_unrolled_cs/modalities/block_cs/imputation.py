"""Imputing invalid readings. They cannot be masked, since all blocks share one matrix."""

import functools
import math

import numpy as np

from napari_unrolled_cs.core.lazy import Array, is_lazy
from napari_unrolled_cs.modalities.block_cs.measurement import BlockCS

PIXEL_CORRELATION = 0.95
"""Between neighbouring pixels, as in the prior of the linear estimate."""


def impute_readings(measurement: BlockCS, data: Array, invalid_mask: Array) -> Array:
    """Replace each invalid reading by its conditional mean, given the block's valid readings.

    With the precision matrix ``P`` of a block's readings under a Gaussian image prior, this is
    ``y_i = −P_ii⁻¹ P_iv y_v`` for the invalid readings ``i`` and the valid ones ``v``.

    Parameters
    ----------
    measurement
        Gives the matrix and the axis of the readings.
    data
        Floating point, with the trailing axes of ``measurement.data``. Lazy data stay lazy.
    invalid_mask
        Boolean, of the shape of ``data``.
    """
    axis = measurement.readings_axis - len(measurement.data.shape)
    impute = functools.partial(impute_blocks, compute_reading_precision(measurement))
    data = np.moveaxis(data, axis, -1)
    invalid_mask = np.moveaxis(invalid_mask, axis, -1)
    if not is_lazy(data):
        return np.moveaxis(impute(data, invalid_mask), -1, axis)
    import dask.array

    data = data.rechunk({-1: -1})
    invalid_mask = dask.array.asarray(invalid_mask).rechunk(data.chunks)
    return np.moveaxis(dask.array.map_blocks(impute, data, invalid_mask, meta=data._meta), -1, axis)


def compute_reading_precision(measurement: BlockCS) -> np.ndarray:
    """Return the inverse covariance of one block's readings, before pairs are subtracted."""
    patterns = measurement.matrix.astype(np.float64)
    if measurement.data.shape[measurement.readings_axis] != len(patterns):
        # Each row is read as a positive and a negative pattern.
        patterns = np.stack([patterns, -patterns], axis=1).clip(0).reshape(-1, patterns.shape[1])
    return compute_precision(patterns, len(measurement.sensing_matrix) < len(patterns))


def compute_precision(patterns: np.ndarray, has_ambient_light: bool = False) -> np.ndarray:
    """Return the inverse covariance of the readings of ``(M, B·B)`` ``patterns``."""
    block_size = math.isqrt(patterns.shape[1])
    coordinates = np.arange(block_size)
    correlation = PIXEL_CORRELATION ** np.abs(np.subtract.outer(coordinates, coordinates))
    smoothed_patterns = correlation @ patterns.reshape(-1, block_size, block_size) @ correlation
    pattern_sums = patterns.sum(axis=1)
    covariance = smoothed_patterns.reshape(patterns.shape) @ patterns.T
    covariance += np.outer(pattern_sums, pattern_sums)
    if has_ambient_light:
        covariance += covariance.trace() / len(patterns)
    noise_variance = 1e-6 * np.mean(np.square(patterns).sum(axis=1))
    return np.linalg.inv(covariance + noise_variance * np.eye(len(patterns)))


def impute_blocks(precision: np.ndarray, data: np.ndarray, invalid_mask: np.ndarray) -> np.ndarray:
    """Return ``(..., M)`` ``data`` with the conditional means at ``invalid_mask``."""
    imputed = np.where(invalid_mask, 0, data)
    for index in map(tuple, np.argwhere(invalid_mask.any(axis=-1))):
        is_invalid = invalid_mask[index]
        imputed[index][is_invalid] = -np.linalg.solve(
            precision[np.ix_(is_invalid, is_invalid)], precision[is_invalid] @ imputed[index]
        )
    return imputed
