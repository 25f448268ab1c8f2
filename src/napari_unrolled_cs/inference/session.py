"""One reconstruction, from a measurement to a result."""

import copy
import json
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from napari_unrolled_cs.core.errors import Error, OutOfMemoryError, wrap_memory_errors
from napari_unrolled_cs.core.lazy import Array, is_lazy
from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.core.progress import ProgressCallback, ignore_progress
from napari_unrolled_cs.core.result import Reconstruction, Report
from napari_unrolled_cs.inference.channel import Channel
from napari_unrolled_cs.inference.fallback import add_check_to_report
from napari_unrolled_cs.inference.jobs import Frame
from napari_unrolled_cs.inference.pipeline import (
    FramePipeline,
    Progress,
    SessionHooks,
    get_data_range,
    get_image_dtype,
)
from napari_unrolled_cs.inference.problem import (
    build_problem,
    group_frames,
    normalize_channel,
)
from napari_unrolled_cs.inference.region import ImageIndex, RegionOfInterest
from napari_unrolled_cs.inference.reporting import build_initial_report, build_recipe
from napari_unrolled_cs.inference.residual import compute_residual
from napari_unrolled_cs.inference.solvers import (
    create_solvers,
    refine_channel,
    select_method_for_noise,
)
from napari_unrolled_cs.inference.statistics import RunStatistics
from napari_unrolled_cs.inference.writers import ResultWriter, check_output, create_writer
from napari_unrolled_cs.methods.base import Solver
from napari_unrolled_cs.operators.devices import select_device
from napari_unrolled_cs.operators.gpu_lock import hold_device, reserve_device
from napari_unrolled_cs.operators.physics import calibrate_measurement

if TYPE_CHECKING:
    from distributed import Client

    from napari_unrolled_cs.inference.cluster import Cluster

Scorer = Callable[[Array, Measurement], dict[str, Any]]
_MEMORY_ADVICE = (
    "Give a smaller tile, or device='cpu' if a GPU is in use, or reconstruct fewer frames."
)


class ReconstructionSession:
    """One reconstruction, taken step by step.

    Iterate over :meth:`steps`, to the end or not, and then call :meth:`result`. Once the steps
    are closed, the session holds no tensor.

    Parameters
    ----------
    measurement
        The data to reconstruct.
    method
        The declaration of the method.
    parameters
        Its validated parameters.
    out
        A writable array, or the path of an OME-Zarr store. A new array when absent.
    client
        Its workers solve the frames and tiles.
    part
        An index into the image. Only the frames and tiles that it touches are solved.
    compute_scores
        Returns the report's scores of a complete image.
    warnings
        Notes for the report that are known before the run.
    is_default_method
        Whether the user named no method. The noise model may then select another, and the
        residual check is enforced unless ``parameters`` say otherwise.
    """

    def __init__(
        self,
        measurement: Measurement,
        method: Method,
        parameters: Parameters,
        out: Array | Path | None = None,
        client: "Client | None" = None,
        part: ImageIndex | None = None,
        compute_scores: Scorer | None = None,
        warnings: Sequence[str] = (),
        is_default_method: bool = False,
    ) -> None:
        self.measurement = measurement
        self.method = method
        self.parameters = parameters
        if is_default_method and parameters.residual_check == "auto":
            self.parameters = parameters.model_copy(update={"residual_check": "enforce"})
        self._is_default_method = is_default_method
        self.intensity_scale = 1.0
        """The image value that the solver sees as 1, known from the first iterate on."""
        self._channels: dict[int, Channel] = {}
        self._out = out
        self._client = client
        self._part = part
        self._compute_scores = compute_scores
        self._warnings = warnings
        self._region = RegionOfInterest(measurement, part)
        check_output(out, measurement, is_partial=not self._region.is_whole)
        is_streamed_stack = measurement.stack_shape and (
            out is not None or is_lazy(measurement.data)
        )
        self._streaming = client is not None or bool(is_streamed_stack)
        self._hooks = SessionHooks()
        self._writer: ResultWriter | None = None
        self._cluster: Cluster | None = None
        self._pipeline: FramePipeline | None = None
        self._statistics = RunStatistics()
        self._progress = Progress(0, 0)
        self._report = Report(method=method.name, notes=[])
        self._recipe: dict[str, Any] = {}
        self._maps: dict[str, np.ndarray] = {}
        self._result: Reconstruction | None = None

    def set_hooks(self, hooks: SessionHooks) -> Self:
        """Install ``hooks`` before the run starts, and return the session."""
        self._hooks = hooks
        return self

    def run(self, progress: ProgressCallback | None = None) -> Reconstruction:
        """Run to the end, calling ``progress`` at every step, and return the result."""
        progress = progress or ignore_progress
        with closing(self.steps(progress)) as steps:
            for done, total in steps:
                progress(done, total)
        return self.result()

    def steps(self, progress: ProgressCallback | None = None) -> Generator[Progress, None, None]:
        """Do the work, yielding the steps done and the steps in all at least once a step.

        Parameters
        ----------
        progress
            Called during the calibration before the first step, which it can cancel.
        """
        start_time = time.perf_counter()
        reservation = ExitStack()
        try:
            for _ in reserve_device(self._device, reservation):
                yield self._progress
            yield self._progress
            start_time = time.perf_counter()
            with wrap_memory_errors(_MEMORY_ADVICE):
                yield from self._solve(progress or ignore_progress)
        except GeneratorExit:
            self._flush_iterates()
            raise
        finally:
            with reservation:
                self._pipeline = None
                self._cluster = None
                self._channels = {}
                _release_device_memory()
            if self._writer is not None and not self._is_complete:
                self._writer.close()  # a complete output stays locked until it is published
            self._report["time"] = time.perf_counter() - start_time

    def preview(self) -> Array | None:
        """Return the image with the latest iterates, or None before the first."""
        self._flush_iterates()
        if self._writer is None or not self._progress.done:
            return None
        return self._writer.get_padded_image().image

    def result(self) -> Reconstruction:
        """Return the reconstruction. That of a run that was stopped early is its latest iterate."""
        if self._writer is None or not self._progress.done:
            raise Error("The run was stopped before its first image.")
        if self._result is not None:
            return self._result
        self._flush_iterates()
        report = Report(copy.deepcopy(self._report))
        if self._is_complete:
            self._result = self._publish_result(self._writer, report)
            return self._result
        done, total = self._progress
        note = f"Stopped after {done} of {total} steps. Parts not reached are zero."
        if isinstance(self._out, Path):
            note += " Run it again to resume the store."
        report["stopped_early"] = True
        report["notes"].append(note)
        image = self._writer.get_padded_image()
        return Reconstruction(image, self.measurement, report, self._recipe, compute_residual)

    @torch.no_grad()
    def compute_attention(self) -> np.ndarray:
        """Solve each frame whole, and return its attention maps, ``(..., blocks, H, W)``."""
        with hold_device(self._device), wrap_memory_errors(_MEMORY_ADVICE):
            solvers = self.prepare()
            measurement = self.measurement
            maps = []
            for index in np.ndindex(measurement.stack_shape):
                frame = Frame(self.get_channel(index), index)
                solver = solvers[measurement.get_channel_index(index)]
                attention = solver.compute_attention(frame.y, frame.operator, frame.problem.noise)
                maps.append(measurement.from_operator_layout(attention.cpu().numpy()))
            return np.reshape(maps, measurement.stack_shape + maps[0].shape)

    def get_channel(self, index: Index) -> Channel:
        """Return the normalised channel of the frame at ``index``, while the session runs."""
        return self._channels[self.measurement.get_channel_index(index)]

    def prepare(self, progress: ProgressCallback | None = None) -> dict[int, Solver]:
        """Calibrate and normalise the measurement, calling ``progress``.

        Returns
        -------
        dict
            The solver of each channel. :meth:`get_channel` then gives the channels.
        """
        progress = progress or ignore_progress
        parameters = self.parameters
        unreferenced = self.measurement.replace_metadata(reference=None)
        if changes := calibrate_measurement(unreferenced, self._streaming, progress):
            self.measurement = replace(self.measurement, **changes)
            self._region = RegionOfInterest(self.measurement, self._part)
        measurement = self.measurement
        if parameters.noise is not None:
            measurement = measurement.replace_metadata(noise=parameters.noise)
        problem = build_problem(measurement, self._device, self._streaming)
        if self._client is not None:
            from napari_unrolled_cs.inference.cluster import Cluster

            self._cluster = Cluster(self._client, problem.measurement, parameters.device)
        groups = group_frames(measurement, self._region.frame_indices)
        self._channels = {
            key: normalize_channel(problem, indices, parameters.scale, progress, self._cluster)
            for key, indices in groups.items()
        }
        if self._is_default_method:
            self.method, self.parameters = select_method_for_noise(
                self.method, parameters, [*self._channels.values()]
            )
        self._channels = {
            key: refine_channel(self.method, self.parameters, channel, groups[key], progress)
            for key, channel in self._channels.items()
        }
        solvers = create_solvers(self.method, self.parameters, self._channels)
        self.intensity_scale = get_data_range(self._channels.values())
        info = next(iter(solvers.values())).info
        self._report |= build_initial_report(self.method.name, info, [*self._channels.values()])
        self._report["notes"] += self._warnings
        self._recipe = build_recipe(self.method.name, self.parameters, info, measurement)
        return solvers

    @property
    def _device(self) -> torch.device:
        """The device of this process. On a cluster, ``device`` applies to the workers."""
        return select_device(self.parameters.device if self._client is None else "cpu")

    @property
    def _is_complete(self) -> bool:
        return self._statistics.frame_count == len(self._region.frame_indices)

    def _solve(self, progress: ProgressCallback) -> Iterator[Progress]:
        """Solve all frames, and retry with smaller tiles while memory runs out."""
        solvers = self.prepare(progress)
        writer = self._open_writer(progress)
        self._pipeline = pipeline = FramePipeline(
            self.method,
            self._channels,
            self._region,
            self._hooks,
            writer,
            self._statistics,
            self._cluster,
        )
        while True:
            solver = next(iter(solvers.values()))
            try:
                with (
                    wrap_memory_errors(_MEMORY_ADVICE),
                    closing(pipeline.solve_frames(solvers, self.parameters)) as steps,
                ):
                    for step in steps:
                        self._progress = step
                        if self._is_complete:
                            self._maps = solver.get_maps()
                        yield step
                return
            except OutOfMemoryError:
                if not (tile_size := pipeline.find_smaller_tile_size(solver, self.parameters)):
                    raise
            pipeline.discard_jobs()  # here, where no traceback holds the tensors any more
            _release_device_memory()
            self.parameters = self.parameters.model_copy(update={"tile": tile_size})
            self._recipe["parameters"]["tile"] = tile_size
            note = f"Memory ran out, so tiles of {tile_size} pixels were tried."
            self._report["notes"].append(note)
            solvers = create_solvers(self.method, self.parameters, self._channels)

    def _open_writer(self, progress: ProgressCallback) -> ResultWriter:
        """Open the output, and take over the statistics of an earlier run that it can resume."""
        dtype = np.result_type(
            get_image_dtype(self.intensity_scale),
            np.complex64 if self.measurement.is_complex else bool,
        )
        if self._writer is not None:
            self._writer.close()
        self._writer = writer = create_writer(self._out, self.measurement)
        self._statistics = RunStatistics()
        if checkpoint := writer.begin(
            dtype, json.dumps([self._recipe, repr(self._part)]), progress
        ):
            self._statistics = RunStatistics.from_checkpoint(checkpoint)
            frame_count = self._statistics.frame_count
            self._report["notes"].append(f"Resumed after {frame_count} frames of an earlier run.")
            self._progress = Progress(frame_count, len(self._region.frame_indices))
        return writer

    def _flush_iterates(self) -> None:
        if self._pipeline is not None and self._result is None:
            self._pipeline.flush_iterates()

    def _publish_result(self, writer: ResultWriter, report: Report) -> Reconstruction:
        report |= copy.deepcopy(self._statistics.solver_statistics)
        add_check_to_report(report, self.measurement, self._statistics.frame_count)
        if self._recipe["parameters"].get("precision", "auto") != "auto":
            self._recipe["parameters"]["precision"] = report["precision"]
        if self._region.is_whole:
            report["misfit"] = self._statistics.relative_residual
        else:
            report["partial"] = True
            report["notes"].append("This is a trial on a part of the image. The rest is zero.")
        if self._region.is_whole and self._compute_scores:
            try:
                with wrap_memory_errors(_MEMORY_ADVICE):
                    report |= self._compute_scores(
                        writer.get_padded_image().image, self.measurement
                    )
            except BaseException:
                writer.close()
                raise
        stack_shape = self.measurement.stack_shape
        gates = {
            name: maps.reshape(stack_shape + maps.shape[1:]) for name, maps in self._maps.items()
        }
        image = writer.publish(report, self._recipe)
        return Reconstruction(
            image, self.measurement, report, self._recipe, compute_residual, gates
        )


def _release_device_memory() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
