"""The frames, tiles and batches that a run is working on."""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.core.measurement import Index, Tile
from napari_unrolled_cs.inference.channel import Channel
from napari_unrolled_cs.inference.residual_check import FrameResidual, measure_residuals
from napari_unrolled_cs.methods.base import Iterate, IterateFunction, Solver
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.operators.physics import judge_batch, judge_frame

T = TypeVar("T")
Subproblem = tuple[LinearOperator, Tensor]
"""An operator and its samples."""
ProblemTransform = Callable[[Index, LinearOperator, Tensor], Subproblem]

CPU_BATCH_PIXELS = 2**17
"""Larger batches leave the processor's cache, and are no faster."""
MIN_CPU_BATCH_PIXELS = 2**15
"""For a solver whose default tile is a strip, and so larger than the square of its size."""
GPU_BATCH_PIXELS = 2**21
ROUNDING_ERROR = 1e-6
"""Subtracting a pedestal leaves this fraction of it in the samples, which no image need explain."""


def get_batch_pixel_limit(device: torch.device, tile_size: int, is_strict: bool = False) -> int:
    """Return the largest number of pixels in a batch.

    Parameters
    ----------
    device
        The device of the run.
    tile_size
        The side of a tile.
    is_strict
        Whether ``tile_size`` was chosen to limit the memory, so that no batch may exceed a tile.
    """
    if device.type == "cpu":
        tile_pixels = tile_size**2 if is_strict else max(tile_size**2, MIN_CPU_BATCH_PIXELS)
        return min(tile_pixels, CPU_BATCH_PIXELS)
    return tile_size**2 if is_strict else GPU_BATCH_PIXELS


def split_batches(items: Iterable[T], batch_size: int) -> Iterator[list[T]]:
    """Yield lists of up to ``batch_size`` consecutive ``items``."""
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, batch_size)):
        yield batch


class Frame:
    """One frame's scaled samples, and its image so far.

    Parameters
    ----------
    channel
        The channel that the frame belongs to.
    index
        The frame's position in the stack.
    transform
        Replaces the operator and the samples.
    """

    iterate_solutions: IterateFunction
    """Set by :meth:`bind_solver`."""
    tiled_subproblem: Subproblem
    """The tiles are cropped from this. Set by :meth:`bind_solver`."""

    def __init__(
        self,
        channel: Channel,
        index: Index,
        transform: ProblemTransform | None = None,
    ) -> None:
        self.channel = channel
        self.problem = problem = channel.problem
        self.index = index
        self._transform = transform
        self.x = torch.from_numpy(np.zeros(problem.measurement.operator_shape, np.float32))
        """The padded image in the operator's layout, on the CPU."""
        self.history: Tensor | None = None
        """Every ``history_stride``-th iterate, if those are requested."""
        self.history_stride = 1
        self.residual: FrameResidual | None = None
        """Known once the frame is solved."""
        self.pedestal_energy = 0.0
        """The squared norm that the samples lost with the pedestal, once they are read."""
        self.defect_counts: Mapping[str, int] = {}
        self._upper_bound: np.ndarray | None = None

    @property
    def operator(self) -> LinearOperator:
        """The frame's operator."""
        return self._subproblem[0]

    @property
    def y(self) -> Tensor:
        """The scaled samples. They are not read in this process if a cluster solves the frame."""
        return self._subproblem[1]

    def copy_unsolved(self) -> "Frame":
        """Return a frame with the same operator and samples, and an empty image."""
        subproblem = self._subproblem
        frame = Frame(self.channel, self.index)
        frame.__dict__["_subproblem"] = subproblem
        frame.pedestal_energy = self.pedestal_energy
        frame.defect_counts = self.defect_counts
        frame._upper_bound = self._upper_bound
        return frame

    def limit_image(self) -> None:
        """Clip the solved image where the defects of its samples leave it undetermined."""
        if self._upper_bound is None:
            return
        self.x = torch.minimum(self.x, self.channel.to_solver_image(self._upper_bound).cpu())
        if self.history is not None:
            self.history[-1] = self.x

    def bind_solver(self, solver: Solver, tiles: Sequence[Tile], history_length: int = 0) -> None:
        """Read the samples of ``tiles`` for ``solver``, and keep ``history_length`` iterates."""
        self.tiled_subproblem = self.operator.prepare_tiling(self.y, tiles)
        self.iterate_solutions = solver.bind_frame(self.y, self.operator)
        if history_length:
            iteration_count = solver.info.iteration_count
            self.history_stride = math.ceil(iteration_count / history_length)
            entry_count = math.ceil(iteration_count / self.history_stride)
            self.history = self.x.new_zeros(entry_count, *self.x.shape)

    @cached_property
    def _subproblem(self) -> Subproblem:
        operator = self.problem.operators(self.index)
        samples, self.defect_counts, self._upper_bound = self.channel.load_frame(self.index)
        scale = self.channel.measurement_scale
        contrast = self.channel.subtract_pedestal(samples, self.index)
        if contrast is not samples:
            energies = [np.square(np.abs(values / scale)).sum() for values in (samples, contrast)]
            self.pedestal_energy = float(energies[0] - energies[1])
        y = to_tensor(contrast, self.problem.device, scale)
        return self._transform(self.index, operator, y) if self._transform else (operator, y)


@dataclass(eq=False)
class TileTask:
    """One tile of one frame."""

    frame: Frame
    tile: Tile
    is_last: bool
    """Whether it completes its frame."""
    iteration_count: int = 0
    """The iterations that are done."""

    @property
    def core_index(self) -> Any:
        """The index of the tile's core in the frame's image."""
        return (..., *self.tile.core)

    def build_subproblem(self) -> Subproblem:
        """Return the tile's operator and samples."""
        operator, y = self.frame.tiled_subproblem
        return operator.crop_to_tile(self.tile).compress_coils(y[:, *self.tile.samples])

    def paste_image(self, image: Tensor) -> None:
        """Copy the core of the tile's ``image`` to the frame, and to its history."""
        core_in_tile = [
            slice(core.start - region.start, core.stop - region.start)
            for core, region in zip(self.tile.core, self.tile.region, strict=True)
        ]
        frame = self.frame
        frame.x[self.core_index] = image[cast(Any, (..., *core_in_tile))]
        if frame.history is not None:
            # Later entries get it too, because the solver may stop early.
            first_entry = (self.iteration_count - 1) // frame.history_stride
            frame.history[first_entry:][self.core_index] = frame.x[self.core_index]


@dataclass(eq=False)
class BatchJob:
    """Tiles of one shape, solved together on whichever thread takes them."""

    tasks: list[TileTask]
    _latest: tuple[list[TileTask], Iterate, Subproblem] | None = field(default=None, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @torch.inference_mode()
    def steps(self) -> Iterator[None]:
        """Solve the tiles, yielding after each iteration."""
        subproblems = [task.build_subproblem() for task in self.tasks]
        operators, samples = zip(*subproblems, strict=True)
        operator = operators[0].concatenate(operators[1:]) if len(operators) > 1 else None
        if operator is not None:
            yield from self._solve(self.tasks, operator, torch.cat(samples))
            return
        for task, subproblem in zip(self.tasks, subproblems, strict=True):
            yield from self._solve([task], *subproblem)

    @torch.no_grad()
    def paste_latest(self) -> None:
        """Copy the latest iterate to the frames."""
        with self._lock:  # a preview must not paste an older iterate over the last one
            if (latest := self._latest) is None:
                return
            tasks, iterate, (operator, y) = latest
            images = iterate() if callable(iterate) else iterate
            images = operator.apply_constraints(images, y)
            for task, image in zip(tasks, images.cpu().chunk(len(tasks)), strict=True):
                task.paste_image(image)

    def _solve(self, tasks: list[TileTask], operator: LinearOperator, y: Tensor) -> Iterator[None]:
        frame = tasks[0].frame
        for iterate in frame.iterate_solutions(y, operator, frame.problem.noise):
            self._latest = (tasks, iterate, (operator, y))
            for task in tasks:
                task.iteration_count += 1
            if frame.history is not None and tasks[0].iteration_count % frame.history_stride == 0:
                self.paste_latest()
            yield
        self.paste_latest()  # on this thread, so that the tiles' memory can be freed
        self._latest = None


def group_tasks(tasks: Iterable[TileTask], pixel_limit: int, max_size: int) -> Iterator[BatchJob]:
    """Group consecutive ``tasks`` of one shape and channel.

    Parameters
    ----------
    tasks
        In the order in which they are to finish.
    pixel_limit
        The largest number of pixels in a batch of several tiles.
    max_size
        The largest number of tiles in a batch.
    """
    for (shape, _), group in itertools.groupby(
        tasks, lambda task: (get_tile_shape(task.tile), id(task.frame.channel))
    ):
        batch_size = min(max(pixel_limit // math.prod(shape), 1), max_size)
        yield from map(BatchJob, split_batches(group, batch_size))


def get_tile_shape(tile: Tile) -> Index:
    """Return the extent of ``tile`` with its overlap."""
    return tuple(span.stop - span.start for span in tile.region)


@torch.no_grad()
def check_frames(frames: list[Frame]) -> None:
    """Set ``residual`` of the solved ``frames`` of one channel, as one batch if possible."""
    frames = [frame for frame in frames if frame.residual is None]
    if not frames:
        return
    operator = frames[0].operator.concatenate([frame.operator for frame in frames[1:]])
    if operator is None:
        for frame in frames:
            check_frames([frame])
        return
    y = concatenate_batch([frame.y for frame in frames])
    x = concatenate_batch([frame.x for frame in frames]).to(y.device)
    residuals = measure_residuals(operator, x, y, frames[0].problem.noise.std)
    problem = frames[0].problem
    verdicts = [residual.verdict for residual in residuals]
    verdicts = judge_batch(problem.measurement, problem.noise, operator, x, y, verdicts)
    for frame, residual, verdict in zip(frames, residuals, verdicts, strict=True):
        is_rounding_error = residual.squared_norm < ROUNDING_ERROR**2 * frame.pedestal_energy
        frame.residual = residual._replace(
            sample_squared_norm=residual.sample_squared_norm + frame.pedestal_energy,
            verdict=judge_frame(
                frame.problem.measurement,
                frame.problem.noise,
                frame.operator,
                frame.x,
                frame.y,
                Verdict.PASSED if is_rounding_error else verdict,
            ),
            defect_counts=frame.defect_counts,
        )
        frame.limit_image()


def concatenate_batch(items: list[Tensor]) -> Tensor:
    """Join ``items`` along the batch axis, with no copy for one item."""
    return items[0] if len(items) == 1 else torch.cat(items)
