"""Sending frames and tiles to a Dask cluster.

Frames are read here and sent, so the workers need this package but none of the user's data files.
Every task can be run again from what the scheduler holds, so a worker may die at any time.
"""

import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager
from typing import Any

import cloudpickle
import dask
from distributed import Client, KilledWorker
from distributed.comm import CommClosedError

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.inference.channel import Channel
from napari_unrolled_cs.inference.executors import map_ordered
from napari_unrolled_cs.inference.jobs import BatchJob, split_batches
from napari_unrolled_cs.inference.normalization import FrameScale, merge_scales
from napari_unrolled_cs.inference.pipeline import FramePipeline
from napari_unrolled_cs.inference.worker import (
    SolverSpec,
    TileResult,
    WorkerCache,
    estimate_frames_scale,
    solve_tile,
)
from napari_unrolled_cs.methods.base import SolverInfo

MAX_SCALE_TASK_PIXELS = 2**21
MAX_SCALE_TASK_FRAMES = 16
"""Estimating the scale of one small frame takes less time than scheduling a task."""
WORKER_POLL_SECONDS = 1.0
"""The interval at which the workers are listed again, since they come and go."""

_allow_large_tasks = functools.partial(
    dask.config.set, {"distributed.admin.large-graph-warning-threshold": "1TB"}
)


class Cluster:
    """One run's use of a client.

    Parameters
    ----------
    client
        A connected client.
    measurement
        The calibrated measurement, without its reference.
    device_name
        As in ``device=``. Each worker resolves it.
    """

    def __init__(self, client: Client, measurement: Measurement, device_name: str) -> None:
        self._client = client
        self._measurement = measurement
        self._device_name = device_name
        self._thread_counts: dict[str, int] = {}
        self._poll_time = -math.inf
        self._task_counts = Counter[str]()
        first_index = (0,) * len(measurement.stack_shape)
        template = measurement.with_frame_arguments(measurement.load_frame_arguments(first_index))
        with _wrap_cluster_errors():
            self._template = self._upload(template)

    def estimate_intensity_scale(
        self,
        channel: Channel,
        frame_indices: Sequence[Index],
        noise_std: float,
        progress: ProgressCallback,
    ) -> FrameScale:
        """Run ``normalization.estimate_intensity_scale`` on the workers, with its parameters."""

        def submit_frames(indices: list[Index]) -> Future[FrameScale]:
            frames = {index: self._measurement.load_frame_arguments(index) for index in indices}
            return self._submit(
                estimate_frames_scale, _pack(frames), noise_std, channel.normalization
            )

        scale = FrameScale(0.0)
        with _wrap_cluster_errors():
            batch_size = min(
                MAX_SCALE_TASK_PIXELS // math.prod(self._measurement.padded_shape),
                len(frame_indices) // self._get_window_size(),
                MAX_SCALE_TASK_FRAMES,
            )
            batches = split_batches(frame_indices, max(batch_size, 1))
            with closing(map_ordered(submit_frames, batches, self._get_window_size)) as results:
                for result in results:
                    if result is not None:
                        scale = merge_scales([scale, result[1]])
                    progress(0, 0)
        return scale._replace(
            measurement_scale=scale.measurement_scale * channel.raw_problem.operator_scale
        )

    def run_jobs(
        self,
        jobs: Iterable[BatchJob],
        pipeline: FramePipeline,
        parameters: Parameters,
        info: SolverInfo,
    ) -> Generator[BatchJob | None, None, None]:
        """Yield each job as it ends, in order, and None now and then in between.

        Parameters
        ----------
        jobs
            Of one tile each.
        pipeline
            Gives the method and the normalisation, and receives the solvers' statistics.
        parameters
            Of the method.
        info
            Of the local solver, whose weights the workers must have too.
        """
        if seconds := getattr(parameters, "seconds", None):  # a worker sees one frame of the stack
            frame_seconds = seconds / math.prod(self._measurement.stack_shape)
            parameters = parameters.model_copy(update={"seconds": frame_seconds})
        weights_sha256 = info.weights.sha256 if info.weights else None
        tiles = pipeline.region.split_tiles(parameters.tile or info.tile_size, info.overlap)
        uploaded_frame: Any = None
        worker_addresses = set()

        def submit_job(job: BatchJob) -> Future[TileResult]:
            nonlocal uploaded_frame
            (task,) = job.tasks
            is_whole_frame = task.is_last and uploaded_frame is None
            frame = uploaded_frame
            if frame is None:
                arguments = self._measurement.load_frame_arguments(task.frame.index)
                frame = _pack(arguments) if is_whole_frame else self._upload(arguments)
            uploaded_frame = None if task.is_last else frame
            spec = uploaded_specs[self._measurement.get_channel_index(task.frame.index)]
            return self._submit(solve_tile, frame, spec, task.tile, is_whole_frame)

        with _wrap_cluster_errors():
            uploaded_specs = {
                index: self._upload(
                    SolverSpec(
                        pipeline.method, parameters, channel.normalization, weights_sha256, tiles
                    )
                )
                for index, channel in pipeline.channels.items()
            }
            with closing(map_ordered(submit_job, jobs, self._get_window_size)) as results:
                for result in results:
                    if result is None:
                        yield None
                        continue
                    job, tile_result = result
                    (task,) = job.tasks
                    task.frame.x.numpy()[task.core_index] = tile_result.core
                    task.frame.residual = tile_result.residual
                    worker_addresses.add(tile_result.worker_address)
                    pipeline.statistics.merge_solver_statistics(
                        tile_result.statistics | {"workers": len(worker_addresses)}
                    )
                    yield job

    def _upload(self, value: object) -> Any:
        """Submit a task that holds ``value``. Scattered data would be lost with their worker."""
        with _allow_large_tasks():
            return self._client.submit(WorkerCache, cloudpickle.dumps(value), pure=False)

    def _get_window_size(self) -> int:
        if time.monotonic() - self._poll_time > WORKER_POLL_SECONDS:
            self._thread_counts = self._client.nthreads()
            self._poll_time = time.monotonic()
        return 2 * sum(self._thread_counts.values()) + 1

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Prefer the least loaded worker. Dask would pick one with the template, however busy."""
        worker = min(
            self._thread_counts,
            key=lambda address: self._task_counts[address] / self._thread_counts[address],
            default="",
        )
        placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with _allow_large_tasks():
            future: Future[Any] = self._client.get_executor(pure=False, **placement).submit(
                function, self._template, self._device_name, *arguments
            )
        self._task_counts[worker] += 1
        future.add_done_callback(lambda _: self._task_counts.subtract([worker]))
        return future


def _pack(value: object) -> WorkerCache:
    return WorkerCache(cloudpickle.dumps(value))


@contextmanager
def _wrap_cluster_errors() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise Error(
            "One task brought down several workers in turn, most likely for lack of memory. "
            "Give a smaller tile."
        ) from error
    except ModuleNotFoundError as error:
        raise Error(
            f"The cluster lacks {error.name}. Install napari-unrolled-cs on all its machines."
        ) from error
    except (CancelledError, CommClosedError, ConnectionError) as error:
        raise Error("The connection to the cluster was lost.") from error
