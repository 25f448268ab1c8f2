"""Selecting the default method for normalised channels, and creating their solvers."""

from collections.abc import Mapping, Sequence

from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.core.method import METHODS, Method
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.inference.channel import Channel
from napari_unrolled_cs.inference.problem import (
    create_solver,
    needs_refinement,
    normalize_channel,
    refine_pedestal,
)
from napari_unrolled_cs.methods.base import Solver
from napari_unrolled_cs.operators.physics import select_default_method


def select_method_for_noise(
    method: Method, parameters: Parameters, channels: Sequence[Channel]
) -> tuple[Method, Parameters]:
    """Return the modality's best method for the noise of ``channels``, with its parameters.

    That is ``method`` itself, unless another is better and takes all of ``parameters``.
    """
    noise_models = [channel.normalization.noise for channel in channels]
    name = select_default_method(channels[0].raw_problem.measurement, noise_models)
    values = parameters.model_dump(exclude_unset=True)
    if name is None or not values.keys() <= METHODS[name].parameters.model_fields.keys():
        return method, parameters
    return METHODS[name], METHODS[name].parameters.parse_options(name, values)


def create_solvers(
    method: Method, parameters: Parameters, channels: Mapping[int, Channel]
) -> dict[int, Solver]:
    """Return the solver of ``method`` with ``parameters`` for each of ``channels``."""
    return {
        key: create_solver(method, channel.problem, parameters) for key, channel in channels.items()
    }


def refine_channel(
    method: Method,
    parameters: Parameters,
    channel: Channel,
    frame_indices: Sequence[Index],
    progress: ProgressCallback,
) -> Channel:
    """Return the channel with the pedestal of a first solution, if a network is sensitive to it.

    Parameters
    ----------
    method, parameters
        Give the solver.
    channel
        With the pedestal of the linear estimate.
    frame_indices
        Its frames.
    progress
        Called at each iteration.
    """
    if not (method.weights and needs_refinement(channel, frame_indices)):
        return channel
    solver = create_solver(method, channel.problem, parameters)
    pedestal = refine_pedestal(channel, frame_indices, solver, progress)
    return normalize_channel(channel.raw_problem, frame_indices, None, progress, pedestal=pedestal)
