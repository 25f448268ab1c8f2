"""Detection and imputation of clipped readings and outliers."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.modalities.block_cs.imputation import (
    compute_precision,
    compute_reading_precision,
    impute_blocks,
)
from napari_unrolled_cs.modalities.block_cs.measurement import BlockCS
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.physics import CorrectedFrame
from napari_unrolled_cs.operators.saturation import detect_saturation_level

T = TypeVar("T")

MIN_ROW_COUNT = 16
MIN_PEAK_TO_MEAN_RATIO = 5.5
"""Blocks with a smaller ratio of the largest to the mean absolute residual are not tested."""
MIN_OUTLIER_SCORE = 10
"""The error of a reading's prediction from the others, in standard deviations."""
MAX_OUTLIER_COUNT = 6
"""In one block."""
MIN_PATTERN_SPREAD = 0.2
"""The effective fraction of the pixels, and of the singular values, that a random pattern uses."""
MAX_MODULATION = 2
"""No sample of a non-negative block is this many times that of its mean."""
MIN_NONNEGATIVE_FRACTION = 0.25
"""An image counts as non-negative if the mean is the largest sample in this fraction of blocks."""


def load_corrected_frame(measurement: BlockCS, noise: NoiseModel, index: Index) -> CorrectedFrame:
    """Read one frame, and predict its clipped readings and outliers from the other readings.

    Parameters
    ----------
    measurement
        Nothing is replaced with ``keep_defects``.
    noise
        Unused: each block's other readings give the scale of its prediction errors.
    index
        The frame's position in the stack.
    """
    readings = measurement.load_readings(index)
    samples = measurement.subtract_pairs(readings)
    if measurement.keep_defects:
        return CorrectedFrame(samples)
    outlier_mask = _detect_outliers(measurement, samples)
    has_outliers = np.asarray(outlier_mask.any(axis=-1))
    signs = _detect_clipping(readings, has_outliers)
    if not (signs.any() or has_outliers.any()):
        return CorrectedFrame(samples)
    if signs.any():
        readings = _impute_clipped_readings(_get_reading_precision(measurement), readings, signs)
        samples = measurement.subtract_pairs(readings)
    if has_outliers.any():
        samples = impute_blocks(_get_sample_precision(measurement), samples, outlier_mask)
    counts = {"saturated": int(np.count_nonzero(signs)), "outliers": int(outlier_mask.sum())}
    return CorrectedFrame(samples, counts)


def _cache_by_measurement(compute: Callable[[BlockCS], T]) -> Callable[[BlockCS], T]:
    """Cache the results of ``compute`` without keeping its measurements alive."""
    cache: WeakKeyDictionary[BlockCS, T] = WeakKeyDictionary()

    @functools.wraps(compute)
    def get_value(measurement: BlockCS) -> T:
        if measurement not in cache:
            cache[measurement] = compute(measurement)
        return cache[measurement]

    return get_value


_get_reading_precision = _cache_by_measurement(compute_reading_precision)


@_cache_by_measurement
def _get_sample_precision(measurement: BlockCS) -> np.ndarray:
    return compute_precision(measurement.sensing_matrix)


class _PatternProperties(NamedTuple):
    constant_response: np.ndarray
    """The unit-norm samples of a constant block."""
    is_dense: bool
    is_random: bool


@_cache_by_measurement
def _get_pattern_properties(measurement: BlockCS) -> _PatternProperties:
    """Classify the matrix by a few of its rows."""
    matrix = measurement.sensing_matrix
    rows = matrix[np.linspace(1, len(matrix) - 1, 5).astype(int)]
    rows = rows - rows.mean(axis=1, keepdims=True)
    patterns = rows.reshape(len(rows), measurement.block_size, -1)
    row_sums = matrix.sum(axis=1)
    return _PatternProperties(
        constant_response=row_sums / (np.linalg.norm(row_sums) or 1),
        is_dense=_is_spread(rows),
        is_random=_is_spread(np.linalg.svd(patterns, compute_uv=False)),
    )


def _is_spread(rows: np.ndarray) -> bool:
    """Return whether the energy of each of ``rows`` is spread over many of its entries."""
    powers = rows**2
    return bool(np.all(powers.mean(axis=1) ** 2 > MIN_PATTERN_SPREAD * (powers**2).mean(axis=1)))


def _detect_outliers(measurement: BlockCS, samples: np.ndarray) -> np.ndarray:
    """Return the mask of the ``samples`` that the others of their block rule out.

    Only a copy of a dense random pattern excites it alone. A grating does so for a Hadamard or
    learned pattern, so those samples must also exceed what a non-negative image can give. A point
    source does so for a sparse pattern, so those samples are never rejected.
    """
    outlier_mask = np.zeros(samples.shape, bool)
    if samples.shape[-1] < MIN_ROW_COUNT:
        return outlier_mask
    response, is_dense, is_random = _get_pattern_properties(measurement)
    if not is_dense:
        return outlier_mask
    brightness = samples @ response
    residuals = np.abs(samples - brightness[..., None] * response)
    peaks = residuals.max(axis=-1)
    if is_random:
        # The frame's mean spares single photon counts in dark blocks.
        bounds = MIN_PEAK_TO_MEAN_RATIO * residuals.mean(axis=-1).clip(residuals.mean())
    elif np.mean(peaks < brightness) > MIN_NONNEGATIVE_FRACTION:
        bounds = MAX_MODULATION * brightness.clip(brightness[peaks < brightness].mean())
    else:
        return outlier_mask
    for index in map(tuple, np.argwhere(peaks > bounds)):
        block = samples[index] / np.abs(samples[index]).max()
        outlier_mask[index][_list_outliers(_get_sample_precision(measurement), block)] = True
    return outlier_mask if is_random else outlier_mask & (residuals > bounds[..., None])


def _list_outliers(precision: np.ndarray, block: np.ndarray) -> list[int]:
    """Remove the least predictable sample repeatedly, and return all up to the last outlier.

    This is Rosner's generalised ESD test, in which outliers do not mask each other. The score of
    sample ``i`` is ``(P y)_i / √P_ii``, over the root mean square of the other whitened samples.
    """
    weighted = precision @ block
    diagonal = precision.diagonal().copy()
    energy = float(block @ weighted)
    min_energy = 1e-10 * energy
    factors = np.zeros((0, len(block)))
    indices: list[int] = []
    outlier_count = 0
    for count in range(1, min(MAX_OUTLIER_COUNT, len(block) // 8) + 1):
        squared_errors = weighted**2 / diagonal
        index = int(squared_errors.argmax())
        indices.append(index)
        energy -= squared_errors[index]
        variance = max(energy, min_energy) / (len(block) - count - 1)
        if squared_errors[index] > MIN_OUTLIER_SCORE**2 * variance:
            outlier_count = count
        # Marginalising a sample subtracts a term of rank 1 from the precision.
        factor = (precision[index] - factors[:, index] @ factors) / math.sqrt(diagonal[index])
        factors = np.vstack([factors, factor])
        weighted = weighted - factor * weighted[index] / factor[index]
        diagonal -= factor**2
        diagonal[index] = np.inf
    return indices[:outlier_count]


def _detect_clipping(readings: np.ndarray, has_outliers: np.ndarray) -> np.ndarray:
    """Return 1 at the readings clipped from above, -1 at those clipped at a negative level, else 0.

    Blocks with outliers do not set the levels. The histogram is that of the blocks that reach a
    level, since noise-free point sources and repeated blocks have ties at their other values too.
    """
    signs = np.zeros(readings.shape, np.int8)
    blocks = readings[~has_outliers] if has_outliers.any() else readings
    for sign, peaks in ((1, blocks.max(axis=-1)), (-1, -blocks.min(axis=-1))):
        level = peaks.max(initial=0)
        if level > 0 and detect_saturation_level(sign * blocks[peaks == level]) is not None:
            signs[readings == sign * level] = sign
    return signs


def _impute_clipped_readings(
    precision: np.ndarray, readings: np.ndarray, signs: np.ndarray
) -> np.ndarray:
    """Return ``readings`` with the most probable values beyond the levels at nonzero ``signs``."""
    from scipy import linalg, optimize

    imputed = readings.copy()
    for index in map(tuple, np.argwhere(signs.any(axis=-1))):
        is_clipped = signs[index] != 0
        directions = signs[index][is_clipped]
        scale = np.abs(readings[index]).max()
        # With the excess e ≥ 0, yᵀ P y is ‖Lᵀ e + L⁻¹ gradient‖² plus a constant.
        gradient = directions * (precision[is_clipped] @ readings[index]) / scale
        hessian = precision[np.ix_(is_clipped, is_clipped)] * np.outer(directions, directions)
        factor = np.linalg.cholesky(hessian)
        target = -linalg.solve_triangular(factor, gradient, lower=True)
        imputed[index][is_clipped] += scale * directions * optimize.nnls(factor.T, target)[0]
    return imputed
