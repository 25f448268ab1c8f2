"""Solving the frames of a prepared problem in batches, and writing them in order."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.core.measurement import Tile
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.inference.channel import Channel
from napari_unrolled_cs.inference.executors import run_jobs
from napari_unrolled_cs.inference.fallback import apply_fallback, make_misfit_error
from napari_unrolled_cs.inference.jobs import (
    BatchJob,
    Frame,
    ProblemTransform,
    TileTask,
    check_frames,
    get_batch_pixel_limit,
    get_tile_shape,
    group_tasks,
)
from napari_unrolled_cs.inference.region import RegionOfInterest
from napari_unrolled_cs.inference.statistics import RunStatistics
from napari_unrolled_cs.inference.writers import ResultWriter
from napari_unrolled_cs.methods.base import Solver

if TYPE_CHECKING:
    from napari_unrolled_cs.inference.cluster import Cluster

MIN_TILE_SIZE = 32
CHECKPOINT_SECONDS = 0.5
"""The interval at which a store records how many of its frames are complete."""


class Progress(NamedTuple):
    """Steps done and steps in all. Both are 0 until the solver starts."""

    done: int
    total: int


@dataclass(frozen=True)
class SessionHooks:
    """Callbacks for the reruns behind uncertainty, validation and stages."""

    transform_problem: ProblemTransform | None = None
    """Returns the operator and the samples to solve in place of a frame's."""
    on_frame_solved: Callable[[Frame], None] | None = None
    history_length: int = 0
    """The largest number of iterates to keep in each frame."""


@dataclass(eq=False)
class FramePipeline:
    """Solves the unfinished frames of a region."""

    method: Method
    channels: dict[int, Channel]
    """By the index that ``Measurement.get_channel_index`` gives."""
    region: RegionOfInterest
    hooks: SessionHooks
    writer: ResultWriter
    statistics: RunStatistics
    cluster: "Cluster | None"

    def __post_init__(self) -> None:
        self.problem = next(iter(self.channels.values())).raw_problem
        self._data_range = get_data_range(self.channels.values())
        self._active_jobs: list[BatchJob] = []
        self._incomplete_frame: Frame | None = None
        """The frame of which some tiles are finished, but not all."""

    def solve_frames(
        self, solvers: dict[int, Solver], parameters: Parameters
    ) -> Generator[Progress, None, None]:
        """Run each channel's solver, created with ``parameters``, and yield at least once a step."""
        solver = next(iter(solvers.values()))
        info = solver.info
        tile_size = parameters.tile or info.tile_size
        tiles = self.region.split_tiles(tile_size, info.overlap)
        tile_count = len(tiles) * len(self.region.frame_indices)
        solved_count = len(tiles) * self.statistics.frame_count
        thread_count = 1
        if self.problem.device.type == "cpu":
            thread_count = min(torch.get_num_threads(), tile_count)
        max_batch_size = 1
        if self._can_batch(solver):
            max_batch_size = max(math.ceil((tile_count - solved_count) / thread_count), 1)
        pixel_limit = get_batch_pixel_limit(self.problem.device, tile_size, bool(parameters.tile))
        tasks = self._iterate_tasks(solvers, tiles)
        jobs = map(self._activate, group_tasks(tasks, pixel_limit, max_batch_size))
        if self.cluster is None:
            finished_jobs = run_jobs(jobs, thread_count)
        else:
            finished_jobs = self.cluster.run_jobs(jobs, self, parameters, info)
        checkpoint_time = -math.inf
        done = solved_count * info.iteration_count
        with closing(finished_jobs):
            for job in finished_jobs:
                if job is not None:
                    for _ in self._finish_job(job, solvers, parameters):
                        yield Progress(done, tile_count * info.iteration_count)
                    solved_count += len(job.tasks)
                    if time.monotonic() - checkpoint_time > CHECKPOINT_SECONDS:
                        self._save_checkpoint()
                        checkpoint_time = time.monotonic()
                active_tasks = (task for active in self._active_jobs for task in active.tasks)
                done = solved_count * info.iteration_count
                done += sum(task.iteration_count for task in active_tasks)
                yield Progress(done, tile_count * info.iteration_count)

    def find_smaller_tile_size(self, solver: Solver, parameters: Parameters) -> int | None:
        """Return the next tile size for which ``solver`` needs less memory, if there is one."""
        info = solver.info
        tile_size = parameters.tile or info.tile_size
        tiles = self.region.split_tiles(tile_size, info.overlap)
        pixel_limit = get_batch_pixel_limit(self.problem.device, tile_size, bool(parameters.tile))
        is_batched = (
            self._can_batch(solver)
            and len(self.region.frame_indices) > 1
            and pixel_limit >= 2 * math.prod(get_tile_shape(tiles[0]))
        )
        while (tile_size := tile_size // 2) >= MIN_TILE_SIZE:
            has_more_tiles = len(self.region.split_tiles(tile_size, info.overlap)) > len(tiles)
            if info.tiles_internally or has_more_tiles or is_batched:
                return tile_size
        return None

    def flush_iterates(self) -> None:
        """Write the latest iterates of the unfinished frames, and a checkpoint."""
        frames = {self._incomplete_frame} if self._incomplete_frame else set()
        for job in self._active_jobs:
            job.paste_latest()
            frames |= {task.frame for task in job.tasks if task.iteration_count}
        for frame in frames:
            self._write_frame(frame)
        self._save_checkpoint()

    def discard_jobs(self) -> None:
        """Drop the unfinished jobs and their tensors."""
        self._active_jobs = []
        self._incomplete_frame = None

    def _can_batch(self, solver: Solver) -> bool:
        # A stream on a CPU goes frame by frame, so that it holds and loses as little as possible.
        is_cpu_stream = self.problem.streaming and self.problem.device.type == "cpu"
        return solver.info.supports_batches and not is_cpu_stream

    def _iterate_tasks(self, solvers: dict[int, Solver], tiles: list[Tile]) -> Iterator[TileTask]:
        for index in self.region.frame_indices[self.statistics.frame_count :]:
            channel_index = self.problem.measurement.get_channel_index(index)
            frame = Frame(self.channels[channel_index], index, self.hooks.transform_problem)
            if self.cluster is None:
                frame.bind_solver(solvers[channel_index], tiles, self.hooks.history_length)
            for tile in tiles:
                yield TileTask(frame, tile, is_last=tile is tiles[-1])

    def _activate(self, job: BatchJob) -> BatchJob:
        self._active_jobs.append(job)
        return job

    def _finish_job(
        self, job: BatchJob, solvers: dict[int, Solver], parameters: Parameters
    ) -> Iterator[None]:
        """Check and write the frames that ``job`` completes, yielding while a fallback runs."""
        frames = [task.frame for task in job.tasks if task.is_last]
        check_frames(frames)
        for frame in frames:
            used_fallback = yield from self._enforce_check(frame, parameters)
            assert frame.residual is not None
            self._write_frame(frame)
            if self.hooks.on_frame_solved:
                self.hooks.on_frame_solved(frame)
            weight = (frame.channel.normalization.intensity_scale / (self._data_range or 1)) ** 2
            self.statistics.add_frame(frame.residual, weight, used_fallback)
        self._active_jobs.remove(job)
        last_task = job.tasks[-1]
        self._incomplete_frame = None if last_task.is_last else last_task.frame
        if frames and self.cluster is None:
            solver = solvers[self.problem.measurement.get_channel_index(frames[0].index)]
            self.statistics.merge_solver_statistics(solver.get_statistics())

    def _enforce_check(self, frame: Frame, parameters: Parameters) -> Generator[None, None, bool]:
        """Return whether the fallback replaced the image of ``frame``."""
        assert frame.residual is not None
        if not math.isfinite(frame.residual.squared_norm):
            raise Error(
                f"{self.method.title} gave values that are not finite. Check scale and weights."
            )
        if self.region.is_cropped:  # the pixels that were not solved leave a residual
            frame.residual = frame.residual._replace(excess=0.0, verdict=Verdict.PASSED)
        if frame.residual.verdict is Verdict.PASSED or parameters.residual_check != "enforce":
            return False
        used_fallback = yield from apply_fallback(frame, self.method, parameters)
        is_first = not self.statistics.frame_count and self.hooks.transform_problem is None
        if is_first and frame.residual.verdict is Verdict.GROSS:
            raise make_misfit_error(frame)
        return used_fallback

    def _save_checkpoint(self) -> None:
        if self.statistics.frame_count:
            self.writer.save_checkpoint(self.statistics.to_checkpoint())

    def _write_frame(self, frame: Frame) -> None:
        measurement = self.problem.measurement
        image = frame.channel.to_data_image(frame.x, get_image_dtype(self._data_range))
        image = self.region.clear_outside(image)
        if (nodata_mask := measurement.get_nodata_mask(frame.index)) is not None:
            image[..., nodata_mask] = np.nan
        self.writer[frame.index] = image


def get_data_range(channels: Iterable[Channel]) -> float:
    """Return the largest data range of ``channels``."""
    return max(channel.normalization.data_range for channel in channels)


def get_image_dtype(intensity_scale: float) -> np.dtype[np.floating]:
    """Return float32, unless ``intensity_scale`` is beyond its range."""
    is_in_range = not intensity_scale or 1e-30 < intensity_scale < 1e30
    return np.dtype(np.float32 if is_in_range else np.float64)
