"""Preparing a measurement for a solver. Local runs and Dask workers share these steps."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.inference.allocator import configure_allocator
from napari_unrolled_cs.inference.channel import Channel
from napari_unrolled_cs.inference.normalization import (
    estimate_intensity_scale,
    estimate_noise_std,
    estimate_pedestal,
)
from napari_unrolled_cs.inference.pedestal import Pedestal, estimate_dark_level
from napari_unrolled_cs.methods.base import InverseProblem, Solver, evaluate_iterate
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.physics import build_operators, estimate_noise_model

if TYPE_CHECKING:
    from napari_unrolled_cs.inference.cluster import Cluster


REFINEMENT_TILE_SIZE = 512
"""Larger frames keep the pedestal of the linear estimate, and are solved only once."""


def build_problem(
    measurement: Measurement, device: torch.device, streaming: bool
) -> InverseProblem:
    """Return the inverse problem of a calibrated measurement.

    Parameters
    ----------
    measurement
        Its reference is dropped, so that no solver can see it.
    device
        The device of the operators.
    streaming
        Whether nothing may be kept that grows with the number of frames.
    """
    configure_allocator()
    measurement = measurement.replace_metadata(reference=None)
    operators, operator_scale = build_operators(measurement, device)
    return InverseProblem(
        measurement=measurement,
        operators=functools.lru_cache(maxsize=1)(operators),
        operator_scale=operator_scale,
        noise=NoiseModel(0.0),
        device=device,
        streaming=streaming,
    )


def group_frames(
    measurement: Measurement, frame_indices: Sequence[Index]
) -> dict[int, list[Index]]:
    """Return ``frame_indices`` by the index of their channel in ``measurement``."""
    groups: dict[int, list[Index]] = {}
    for index in frame_indices:
        groups.setdefault(measurement.get_channel_index(index), []).append(index)
    return groups


def normalize_channel(
    problem: InverseProblem,
    frame_indices: Sequence[Index],
    scale: float | None,
    progress: ProgressCallback,
    cluster: "Cluster | None" = None,
    pedestal: Pedestal | None = None,
) -> Channel:
    """Estimate the noise model, the pedestal and the scale where they are not provided.

    Parameters
    ----------
    problem
        As :func:`build_problem` returns it.
    frame_indices
        The frames of one channel.
    scale
        The image value to show the solver as 1, if the user provided it. Only a detector's offset
        is then subtracted.
    progress
        Called regularly, so that it can cancel the work.
    cluster
        Its workers read the frames of a stack.
    pedestal
        The pedestal, if it is known.
    """
    measurement = problem.measurement
    detector_noise = estimate_noise_model(measurement, frame_indices)
    if detector_noise is None and measurement.sample_noise is not None:
        detector_noise = NoiseModel(measurement.sample_noise)
    has_photon_noise = detector_noise is not None and detector_noise.gain > 0
    estimate_scale = estimate_intensity_scale
    if cluster is not None and len(frame_indices) > 1:
        estimate_scale = cluster.estimate_intensity_scale

    def normalize_above(pedestal: Pedestal) -> tuple[Channel, bool]:
        channel = Channel(problem).replace_normalization(pedestal=pedestal)
        noise = detector_noise or NoiseModel(estimate_noise_std(channel, frame_indices, progress))
        channel = channel.replace_normalization(noise=noise)
        frame_scale = estimate_scale(channel, frame_indices, noise.std, progress)
        intensity_scale = frame_scale.measurement_scale / problem.operator_scale
        if scale and scale > pedestal.value.real:
            intensity_scale = scale - pedestal.value.real
        channel = channel.replace_normalization(
            intensity_scale=intensity_scale, warnings=frame_scale.warnings
        )
        return channel, frame_scale.has_pedestal

    if pedestal is not None:
        return normalize_above(pedestal)[0]
    offset = detector_noise.offset if detector_noise and has_photon_noise else 0.0
    channel, is_suspected = normalize_above(Pedestal(offset))
    hooks = get_modality(measurement).inference_hooks
    if scale or not (hooks.removes_pedestal and measurement.supports_pedestal):
        return channel
    if has_photon_noise and not is_suspected:
        return channel
    pedestal = estimate_pedestal(channel, frame_indices, is_suspected)
    if not pedestal.value or (has_photon_noise and pedestal.value.real < offset):
        return channel
    return normalize_above(pedestal)[0]


@torch.inference_mode()
def refine_pedestal(
    channel: Channel, frame_indices: Sequence[Index], solver: Solver, progress: ProgressCallback
) -> Pedestal:
    """Return the dark level of a solution, which aliasing biases less than a linear estimate's.

    Parameters
    ----------
    channel
        With a first estimate of the pedestal.
    frame_indices
        Its frames. The first is solved.
    solver
        Set up for the channel.
    progress
        Called at each iteration.
    """
    problem = channel.problem
    measurement = problem.measurement
    index = frame_indices[0]
    samples = channel.subtract_pedestal(channel.load_frame(index).samples, index)
    y = to_tensor(samples, problem.device, channel.measurement_scale)
    (tile,) = measurement.split_tiles(REFINEMENT_TILE_SIZE, 0)
    operator, y = problem.operators(index).crop_to_tile(tile).compress_coils(y[:, *tile.samples])
    for iterate in solver.bind_frame(y, operator)(y, operator, problem.noise):  # noqa: B007
        progress(0, 0)
    image = channel.to_data_image(evaluate_iterate(iterate).cpu(), np.dtype(np.float64))
    dark_level = estimate_dark_level(image[*map(slice, measurement.frame_shape)], is_solution=True)
    return replace(channel.normalization.pedestal, value=dark_level)


def needs_refinement(channel: Channel, frame_indices: Sequence[Index]) -> bool:
    """Return whether ``channel`` has a pedestal that one tile of ``frame_indices`` can refine."""
    measurement = channel.raw_problem.measurement
    pedestal = channel.normalization.pedestal
    is_one_tile = len(frame_indices) == len(measurement.split_tiles(REFINEMENT_TILE_SIZE, 0)) == 1
    is_estimated = pedestal.value and not channel.normalization.noise.gain
    return bool(is_estimated and is_one_tile)


def create_solver(method: Method, problem: InverseProblem, parameters: Parameters) -> Solver:
    """Import the solver of ``method``, and set it up for ``problem`` with ``parameters``."""
    return method.load_solver(problem.measurement)(problem, parameters)
