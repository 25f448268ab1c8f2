"""The noise model and the defects of each channel of a degraded image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.modalities.restoration.detector.defects import (
    compute_upper_bound,
    correct_defects,
)
from napari_unrolled_cs.modalities.restoration.detector.estimation import estimate_detector_noise
from napari_unrolled_cs.modalities.restoration.detector.patches import select_planes
from napari_unrolled_cs.modalities.restoration.measurement import Degraded
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.physics import CorrectedFrame

MAX_FRAME_COUNT = 8
MAX_PIXEL_COUNT = 2**20
"""Larger channels are represented by evenly spaced frames and strips of about this many pixels."""
MAX_COLOUR_NOISE_RATIO = 2.5
"""White balance makes the noise of a camera's colours differ by less than this factor."""
MIN_COLOUR_CORRELATION = 0.3
"""The finest detail of a photograph correlates more strongly between its colours."""
MIN_BLOCK_COUNT = 64


def estimate_noise_model(
    measurement: Degraded, frame_indices: Sequence[Index]
) -> NoiseModel | None:
    """Return the noise model of one channel, or None if the operator is to estimate its level.

    Parameters
    ----------
    measurement
        Its ``gain``, ``offset`` and ``noise`` are used where they are provided.
    frame_indices
        The frames of the channel, of which up to ``MAX_FRAME_COUNT`` are read.
    """
    if measurement.noise is not None and measurement.gain is None and measurement.offset is None:
        return NoiseModel(measurement.noise)
    indices = frame_indices[:: math.ceil(len(frame_indices) / MAX_FRAME_COUNT)]
    subsets = [
        select_planes(_load_planes(measurement, index), MAX_PIXEL_COUNT // len(indices))
        for index in indices
    ]
    return estimate_detector_noise(
        np.concatenate(subsets),
        _get_blur_kernel(measurement, indices[0]),
        gain=measurement.gain,
        offset=measurement.offset,
        noise=measurement.noise,
    )


def load_corrected_frame(measurement: Degraded, noise: NoiseModel, index: Index) -> CorrectedFrame:
    """Read one frame, and replace its saturated pixels and outliers by values that fit the PSF.

    Parameters
    ----------
    measurement
        Nothing is replaced without a PSF, with a ``factor``, or with ``keep_defects``.
    noise
        Of the frame's channel, in the data's units.
    index
        The frame's position in the stack.
    """
    samples = measurement.load_frame(index)
    kernel = _get_blur_kernel(measurement, index)
    if measurement.keep_defects or kernel is None:
        return CorrectedFrame(samples)
    corrections = [
        correct_defects(channel, kernel, noise, valid_mask)
        for channel, valid_mask in zip(samples, measurement.load_frame_mask(index), strict=True)
    ]
    counts = {
        "saturated": sum(correction.saturated_count for correction in corrections),
        "outliers": sum(correction.outlier_count for correction in corrections),
    }
    if not any(counts.values()):
        return CorrectedFrame(samples)
    upper_bound = None
    if counts["saturated"]:
        upper_bound = np.full(measurement.padded_shape, np.inf)
        upper_bound[*map(slice, measurement.frame_shape)] = np.reshape(
            [compute_upper_bound(correction, kernel) for correction in corrections],
            measurement.frame_shape,
        )
    return CorrectedFrame(np.stack([each.data for each in corrections]), counts, upper_bound)


def calibrate(measurement: Degraded, streaming: bool, progress: ProgressCallback) -> dict[str, Any]:
    """Return the field that separates three channels whose noise is independent and unequal.

    Parameters
    ----------
    measurement
        Its first frame is read.
    streaming, progress
        Unused.
    """
    is_undecided = measurement.separate_channels is None and measurement.noise is None
    if measurement.colour_axis is None or not is_undecided:
        return {}
    planes = _load_planes(measurement, (0,) * len(measurement.stack_shape))
    step = 2 * math.ceil(math.sqrt(planes[0].size / 2**14))
    diagonal_detail = planes[:, :-1:step, :-1:step] + planes[:, 1::step, 1::step]
    diagonal_detail -= planes[:, 1::step, :-1:step] + planes[:, :-1:step, 1::step]
    detail = diagonal_detail[:, ~np.isnan(diagonal_detail).any(axis=0)]
    if detail.shape[1] < MIN_BLOCK_COUNT:
        return {}
    levels = np.percentile(np.abs(detail), 75, axis=1)
    if levels.max() <= MAX_COLOUR_NOISE_RATIO * levels.min():
        return {}
    signs = np.sign(detail)
    correlation = np.abs(np.triu(signs @ signs.T, 1)).max() / signs.any(axis=0).sum()
    return {"separate_channels": True} if correlation < MIN_COLOUR_CORRELATION else {}


def _get_blur_kernel(measurement: Degraded, index: Index) -> np.ndarray | None:
    """Return the PSF of frame ``index``, or None unless it blurs at the data's pixel size."""
    kernel = measurement.kernels[measurement.get_kernel_index(index)]
    return kernel if measurement.factor == 1 and kernel.size > 1 else None


def _load_planes(measurement: Degraded, index: Index) -> np.ndarray:
    """Return the ``(planes, rows, columns)`` samples of a frame, NaN where they are missing."""
    planes = np.where(measurement.load_frame_mask(index), measurement.load_frame(index), np.nan)
    return planes.reshape(-1, *planes.shape[-2:])
