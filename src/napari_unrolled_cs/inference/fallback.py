"""What happens to a frame whose image fails the residual check."""

from collections.abc import Generator
from typing import Any

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import METHODS, Method
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.inference.jobs import BatchJob, Frame, TileTask, check_frames
from napari_unrolled_cs.inference.problem import create_solver
from napari_unrolled_cs.inference.residual_check import MAX_EXCESS, MIN_FALLBACK_IMPROVEMENT


def apply_fallback(
    frame: Frame, method: Method, parameters: Parameters
) -> Generator[None, None, bool]:
    """Solve ``frame`` with its modality's fallback, and keep that image if it fits clearly better.

    Parameters
    ----------
    frame
        A solved frame that failed the check. Its image and its residual are updated.
    method
        The method that solved it.
    parameters
        That method's parameters, of which those that all methods share carry over.

    Returns
    -------
    bool
        Whether the image was replaced. The generator yields at each iteration before that.
    """
    measurement = frame.problem.measurement
    hooks = get_modality(measurement).inference_hooks
    fallback_name = hooks.get_fallback_method(measurement.spatial_ndim)
    residual = frame.residual
    assert residual is not None
    is_hopeless = residual.verdict is Verdict.GROSS and hooks.fallback_fits_any_data
    if residual.verdict is Verdict.UNEXPLAINED:
        return False
    if fallback_name is None or fallback_name == method.name or is_hopeless:
        return False
    fallback = METHODS[fallback_name]
    shared_values = parameters.model_dump(include=set(Parameters.model_fields))
    solver = create_solver(fallback, frame.problem, fallback.parameters(**shared_values))
    candidate = frame.copy_unsolved()
    tiles = measurement.split_tiles(parameters.tile or solver.info.tile_size, solver.info.overlap)
    candidate.bind_solver(solver, tiles)
    for tile in tiles:
        yield from BatchJob([TileTask(candidate, tile, tile is tiles[-1])]).steps()
    check_frames([candidate])
    assert candidate.residual is not None
    max_squared_norm = (1 - MIN_FALLBACK_IMPROVEMENT) ** 2 * residual.squared_norm
    is_better = candidate.residual.excess < (1 - MIN_FALLBACK_IMPROVEMENT) * residual.excess
    if not (is_better or candidate.residual.squared_norm < max_squared_norm):
        return False
    frame.x = candidate.x
    frame.residual = candidate.residual
    if frame.history is not None:
        frame.history[-1] = frame.x
    return True


def make_misfit_error(frame: Frame) -> Error:
    """Return the error for a ``frame`` whose data no method explains."""
    assert frame.residual is not None
    causes = get_modality(frame.problem.measurement).inference_hooks.misfit_causes
    return Error(
        f"No image explains these data{_format_excess(frame.residual.excess)}. "
        f"Most likely {causes}. To get the image "
        "anyway, give residual_check='report' (--residual-check report)."
    )


def add_check_to_report(report: dict[str, Any], measurement: Measurement, frame_count: int) -> None:
    """Explain the outcome of the residual check.

    Parameters
    ----------
    report
        Its ``residual_check`` gains ``passed``, and its notes a sentence for each outcome.
    measurement
        The measurement that was solved.
    frame_count
        The number of frames that were solved.
    """
    check = report.get("residual_check")
    if check is None:
        return
    hooks = get_modality(measurement).inference_hooks
    fallback_name = hooks.get_fallback_method(measurement.spatial_ndim)
    check["passed"] = not check["failed_frames"]

    def describe_frames(count: int) -> str:
        return "the data" if frame_count == 1 else f"{count} of {frame_count} frames"

    if count := check["fallback_frames"]:
        report["notes"].append(
            f"{report['method']} did not explain {describe_frames(count)}, so "
            f"{fallback_name}, which assumes less about the image, took over."
        )
        if count == frame_count:
            report["method"] = fallback_name
            report.pop("network", None)
            report.pop("weights", None)
    if count := check["failed_frames"]:
        report["notes"].append(
            f"The result does not explain {describe_frames(count)}"
            f"{_format_excess(check['excess'])}. Perhaps {hooks.misfit_causes}."
        )


def _format_excess(excess: float) -> str:
    """Return a clause on ``excess``, or none if a modality's own criterion failed the frame."""
    if excess <= MAX_EXCESS:
        return ""
    return f": the residual exceeds the noise by up to {excess:.0%} of their contrast"
