"""Estimating the noise level, the pedestal and the intensity scale of a channel."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.inference.channel import Channel
from napari_unrolled_cs.inference.jobs import (
    concatenate_batch,
    get_batch_pixel_limit,
    split_batches,
)
from napari_unrolled_cs.inference.pedestal import (
    Pedestal,
    estimate_dark_level,
    fit_constant_image,
    to_image_values,
)
from napari_unrolled_cs.methods.base import InverseProblem
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.devices import to_tensor

ANALYSIS_TILE_SIZE = 512
"""The side of the tiles that are back-projected. It is independent of the solver's tiles."""
MAX_NOISE_FRAME_COUNT = 8
MAX_PEDESTAL_FRAME_COUNT = 4
MAX_CONTRAST_FRACTION = 0.05
"""Data of which a constant image leaves less than this fraction are examined for a pedestal."""
SUBSAMPLE_COUNT = 2**15
"""The approximate number of values of a frame from which its percentile is taken."""


class FrameScale(NamedTuple):
    """The brightness of one frame."""

    measurement_scale: float
    """The divisor of the samples that brings the brightest part of the image to 1."""
    warnings: tuple[str, ...] = ()
    has_pedestal: bool = False
    """Whether the dark level of its back-projection is far from zero."""


class _NormalizedFrame(NamedTuple):
    operator: LinearOperator
    y: Tensor
    """The samples divided by ``peak``."""
    peak: float


@torch.no_grad()
def estimate_noise_std(
    channel: Channel, frame_indices: Sequence[Index], progress: ProgressCallback
) -> float:
    """Return the median noise level of a few frames, in the units of the samples.

    Parameters
    ----------
    channel
        Its pedestal is subtracted from the samples.
    frame_indices
        The frames of the run, of which up to ``MAX_NOISE_FRAME_COUNT`` are read.
    progress
        Called after each frame.
    """
    stride = math.ceil(len(frame_indices) / MAX_NOISE_FRAME_COUNT)
    levels = []
    for frame in _load_nonzero_frames(channel, frame_indices[::stride]):
        levels.append(frame.peak * frame.operator.estimate_noise(frame.y))
        progress(0, 0)
    return float(np.median(levels)) if levels else 0.0


@torch.no_grad()
def estimate_intensity_scale(
    channel: Channel,
    frame_indices: Sequence[Index],
    noise_std: float,
    progress: ProgressCallback,
) -> FrameScale:
    """Return the scale of the brightest frame.

    Every frame is read, so invalid values are reported before any time is spent on solving.

    Parameters
    ----------
    channel
        Its pedestal is subtracted from the samples.
    frame_indices
        The frames of the run.
    noise_std
        In the units of the samples.
    progress
        Called after each tile.
    """
    problem = channel.raw_problem
    pixel_limit = get_batch_pixel_limit(problem.device, ANALYSIS_TILE_SIZE)
    batch_size = max(pixel_limit // math.prod(problem.measurement.padded_shape), 1)
    scale = FrameScale(0.0)
    for frames in split_batches(_load_nonzero_frames(channel, frame_indices), batch_size):
        operator = frames[0].operator.concatenate([frame.operator for frame in frames[1:]])
        batches = [(operator, frames)]
        if operator is None:
            batches = [(frame.operator, [frame]) for frame in frames]
        for batch_operator, batch in batches:
            assert batch_operator is not None
            is_first = not scale.measurement_scale
            batch_scale = _measure_batch(
                problem, batch_operator, batch, noise_std, is_first, progress
            )
            scale = merge_scales([scale, batch_scale])
    return scale


def merge_scales(scales: Sequence[FrameScale]) -> FrameScale:
    """Return the largest of ``scales``, with the other fields of the first that is not zero."""
    first = next((scale for scale in scales if scale.measurement_scale), scales[0])
    return first._replace(measurement_scale=max(scale.measurement_scale for scale in scales))


@torch.no_grad()
def estimate_pedestal(
    channel: Channel, frame_indices: Sequence[Index], is_suspected: bool
) -> Pedestal:
    """Return the dark level of the darkest of a few frames, or zero if it is near zero.

    Parameters
    ----------
    channel
        Its noise model is used.
    frame_indices
        The frames of the channel, of which up to ``MAX_PEDESTAL_FRAME_COUNT`` are read.
    is_suspected
        Whether to examine also data that a constant image does not nearly explain.
    """
    stride = math.ceil(len(frame_indices) / MAX_PEDESTAL_FRAME_COUNT)
    pedestals = []
    for index in frame_indices[::stride]:
        pedestals.append(_estimate_frame_pedestal(channel, index, is_suspected))
        if not pedestals[-1].value and not is_suspected:
            return Pedestal()
    if any(isinstance(pedestal.value, complex) for pedestal in pedestals):
        return min(pedestals, key=lambda pedestal: abs(pedestal.value))
    return min(pedestals, key=lambda pedestal: pedestal.value.real)


def _estimate_frame_pedestal(channel: Channel, index: Index, is_suspected: bool) -> Pedestal:
    problem = channel.raw_problem
    measurement = problem.measurement
    operator = problem.operators(index)
    samples = channel.load_frame(index).samples
    candidates = [Pedestal()]
    if not Pedestal(excludes_padding=True).make_support(measurement).all():
        candidates.append(Pedestal(excludes_padding=True))
    responses = [each.measure_support(measurement, operator, problem.device) for each in candidates]
    fits = [fit_constant_image(samples, response) for response in responses]
    best = int(np.argmin([contrast_fraction for _, contrast_fraction in fits]))
    mean, contrast_fraction = fits[best]
    max_fraction = get_modality(measurement).inference_hooks.max_pedestal_residual
    if contrast_fraction > (max_fraction or (math.inf if is_suspected else MAX_CONTRAST_FRACTION)):
        return Pedestal()
    mean = mean if measurement.is_complex else mean.real
    contrast = samples - np.asarray(mean) * responses[best]
    peak = float(np.abs(contrast).max()) or 1.0
    tiles = measurement.split_tiles(ANALYSIS_TILE_SIZE, 0)
    y = to_tensor(contrast, problem.device, peak)
    values = []
    for tile in tiles[:: math.ceil(len(tiles) / 4) | 1]:
        tile_operator = operator.crop_to_tile(tile)
        tile_samples = y[:, *tile.samples]
        noise_std = y.real.new_full((1,), tile_operator.estimate_noise(tile_samples))
        x = tile_operator.crop_to_fov(
            tile_operator.compute_initial_estimate(tile_samples, noise_std)
        )
        values.append(to_image_values(measurement, x).ravel())
    dark_level = estimate_dark_level(mean + peak * np.concatenate(values))
    return Pedestal(dark_level / problem.operator_scale, candidates[best].excludes_padding)


def _load_nonzero_frames(
    channel: Channel, frame_indices: Iterable[Index]
) -> Iterator[_NormalizedFrame]:
    problem = channel.raw_problem
    for index in frame_indices:
        samples = channel.subtract_pedestal(channel.load_frame(index).samples, index)
        if peak := float(np.abs(samples).max()):
            y = to_tensor(samples, problem.device, peak)
            yield _NormalizedFrame(problem.operators(index), y, peak)


def _measure_batch(
    problem: InverseProblem,
    operator: LinearOperator,
    frames: list[_NormalizedFrame],
    noise_std: float,
    collect_warnings: bool,
    progress: ProgressCallback,
) -> FrameScale:
    measurement = problem.measurement
    tiles = measurement.split_tiles(ANALYSIS_TILE_SIZE, 0)
    stride = math.ceil(math.sqrt(math.prod(measurement.padded_shape) / SUBSAMPLE_COUNT))
    y = concatenate_batch([frame.y for frame in frames])
    peaks = np.array([frame.peak for frame in frames])
    relative_noise = torch.tensor(noise_std / peaks, dtype=torch.float32, device=y.device)
    subsamples = []
    maxima = []
    warnings: tuple[str, ...] = ()
    for tile in tiles:
        estimate = operator.crop_to_tile(tile).compute_backprojection(
            y[:, *tile.samples], relative_noise if noise_std else 0.0
        )
        if collect_warnings and tile is tiles[len(tiles) // 2]:
            warnings = tuple(frames[0].operator.list_warnings(estimate.chunk(len(frames))[0]))
        subsamples.append(estimate[..., ::stride, ::stride].reshape(len(frames), -1).cpu())
        maxima.append(estimate.abs().reshape(len(frames), -1).amax(dim=1).cpu())
        progress(0, 0)
    values = torch.cat(subsamples, dim=1).numpy()
    percentiles = np.percentile(np.abs(values), 99.9, axis=1)
    # A few hot pixels must not dim the image, nor a few isolated beads vanish from the estimate.
    brightness = np.maximum(percentiles, np.max(maxima, axis=0).astype(float) / 2.5)
    has_pedestal = collect_warnings and bool(estimate_dark_level(values[0], noise_std / peaks[0]))
    return FrameScale(float((peaks * brightness).max()), warnings, has_pedestal)
