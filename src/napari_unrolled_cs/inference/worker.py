"""The tasks that Dask workers run. They take the same steps as a local run, on one frame."""

import pickle
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from distributed import get_worker

from napari_unrolled_cs.core.errors import Error, wrap_memory_errors
from napari_unrolled_cs.core.measurement import Tile
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.core.progress import ignore_progress
from napari_unrolled_cs.inference.channel import Channel, Normalization
from napari_unrolled_cs.inference.jobs import BatchJob, Frame, TileTask, check_frames
from napari_unrolled_cs.inference.normalization import (
    FrameScale,
    estimate_intensity_scale,
    merge_scales,
)
from napari_unrolled_cs.inference.problem import build_problem, create_solver
from napari_unrolled_cs.inference.residual_check import FrameResidual
from napari_unrolled_cs.methods.base import Solver
from napari_unrolled_cs.operators.devices import select_device
from napari_unrolled_cs.operators.gpu_lock import hold_device

T = TypeVar("T")


class SolverSpec(NamedTuple):
    """How all tiles of a channel are to be solved."""

    method: Method
    parameters: Parameters
    normalization: Normalization
    weights_sha256: str | None
    tiles: list[Tile]
    """All tiles of a frame."""


class TileResult(NamedTuple):
    """What a worker returns for one tile."""

    core: np.ndarray
    residual: FrameResidual | None
    """Of the frame, if the tile is all of it."""
    statistics: dict[str, Any]
    worker_address: str


class WorkerCache:
    """A pickled value, with what each worker builds of it, for as long as Dask keeps the value.

    Parameters
    ----------
    payload
        The pickle. It comes from our own client.
    """

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._lock = threading.RLock()
        self._entries: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerCache, (self._payload,)

    @property
    def value(self) -> Any:
        """The unpickled value."""
        return self.get_or_build("value", lambda: pickle.loads(self._payload))

    def get_or_build(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return the entry under ``key``, and call ``build`` if there is none yet."""
        with self._lock:
            if key not in self._entries:
                self._entries[key] = build()
            return self._entries[key]


def estimate_frames_scale(
    template: WorkerCache,
    device_name: str,
    frames: WorkerCache,
    noise_std: float,
    normalization: Normalization,
) -> FrameScale:
    """Return the intensity scale of the brightest of some frames, for operators of scale 1.

    Parameters
    ----------
    template
        The measurement of the first frame.
    device_name
        As in ``device=``.
    frames
        The arguments of each frame, by its index.
    noise_std
        In the units of the samples.
    normalization
        Gives the pedestal, and the noise model by which defects are found.
    """
    device = select_device(device_name)
    scales = []
    for index, arguments in frames.value.items():
        try:
            with hold_device(device), wrap_memory_errors("Give the workers more memory."):
                measurement = template.value.with_frame_arguments(arguments)
                problem = build_problem(measurement, device, streaming=True)
                channel = Channel(problem, normalization)
                scale = estimate_intensity_scale(channel, [()], noise_std, ignore_progress)
        except Error as error:
            raise type(error)(f"In frame {', '.join(map(str, index))}: {error}") from None
        scales.append(
            scale._replace(measurement_scale=scale.measurement_scale / problem.operator_scale)
        )
    return merge_scales(scales)


def solve_tile(
    template: WorkerCache,
    device_name: str,
    frame_arguments: WorkerCache,
    solver_spec: WorkerCache,
    tile: Tile,
    is_whole_frame: bool,
) -> TileResult:
    """Solve one tile.

    Parameters
    ----------
    template
        The measurement of the first frame.
    device_name
        As in ``device=``.
    frame_arguments
        The arguments that make the tile's frame of the template.
    solver_spec
        A :class:`SolverSpec`.
    tile
        The part of the frame to solve.
    is_whole_frame
        Whether the frame has no other tile.
    """
    device = select_device(device_name)
    spec: SolverSpec = solver_spec.value

    def build_solver() -> Solver:
        problem = build_problem(template.value, device, streaming=True)
        solver = create_solver(
            spec.method, Channel(problem, spec.normalization).problem, spec.parameters
        )
        weights = solver.info.weights
        if (weights and weights.sha256) != spec.weights_sha256:
            raise Error(
                "A worker has other weights than this machine. Install the same version on all."
            )
        return solver

    def build_frame() -> Frame:
        measurement = template.value.with_frame_arguments(frame_arguments.value)
        problem = build_problem(measurement, device, streaming=True)
        frame = Frame(Channel(problem, spec.normalization), ())
        frame.bind_solver(solver, spec.tiles)
        return frame

    advice = "Give a smaller tile, or give the workers more memory."
    with hold_device(device), wrap_memory_errors(advice):
        solver = solver_spec.get_or_build("solver", build_solver)
        frame = frame_arguments.get_or_build("frame", build_frame)
        task = TileTask(frame, tile, is_whole_frame)
        for _ in BatchJob([task]).steps():
            pass
        if is_whole_frame:
            check_frames([frame])
        return TileResult(
            frame.x.numpy()[task.core_index],
            frame.residual,
            solver.get_statistics() | {"device": str(device), "precision": solver.info.precision},
            get_worker().address,
        )
