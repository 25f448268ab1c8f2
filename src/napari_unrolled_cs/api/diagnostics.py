"""Diagnostics of a reconstruction that need no reference image."""

from typing import TYPE_CHECKING

import numpy as np

from napari_unrolled_cs.api.recipes import warn_if_weights_changed
from napari_unrolled_cs.api.reconstruct import reconstruct, start
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.method import select_method
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.progress import ProgressCallback, make_subtask_progress
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io.layers import Layer, resolve_content

if TYPE_CHECKING:
    from napari_unrolled_cs.inference.session import ReconstructionSession

DEFAULT_RUN_COUNT = 6


def uncertainty(
    result: Reconstruction | Layer,
    runs: int = DEFAULT_RUN_COUNT,
    seed: int = 0,
    *,
    progress: ProgressCallback | None = None,
) -> np.ndarray:
    """Estimate the reconstruction error of each pixel by the equivariant bootstrap.

    The default method's image replaces the ground truth. Each run moves it slightly, simulates
    its measurement and reconstructs that. This locates the errors but underestimates their
    size, because that image lacks detail too.

    Parameters
    ----------
    result
        A complete reconstruction, or its layer.
    runs
        The number of bootstrap runs. Each takes as long as the reconstruction.
    seed
        Seed of the motions and the noise.
    progress
        Called as ``progress(done, total)`` at each step. An exception from it cancels the work.

    Returns
    -------
    numpy.ndarray
        The root mean square error, with the image's shape and units.
    """
    if not (isinstance(runs, int) and runs > 0):
        raise Error(f"runs must be an integer above 0, not {runs!r}.")
    complete_result = _resolve_complete_result(result)
    warn_if_weights_changed(complete_result)

    from napari_unrolled_cs.evaluation.uncertainty import estimate_uncertainty

    surrogate = _reconstruct_surrogate(complete_result, make_subtask_progress(progress, 0, 0))
    return estimate_uncertainty(
        surrogate, lambda: _restart_session(complete_result), runs, seed, progress
    )


def added_detail(
    result: Reconstruction | Layer, *, progress: ProgressCallback | None = None
) -> np.ndarray:
    """Return the null-space component that the method added to the linear estimate.

    Parameters
    ----------
    result
        A complete reconstruction, or its layer.
    progress
        Called as ``progress(done, total)`` after each frame. An exception from it cancels the work.

    Returns
    -------
    numpy.ndarray
        The part of the image that the data do not determine, with the image's shape and units.
    """
    from napari_unrolled_cs.evaluation.uncertainty import compute_null_space_component

    complete_result = _resolve_complete_result(result)
    parameters = complete_result.recipe["parameters"]
    session = start(
        complete_result.measurement,
        "linear",
        noise=parameters.get("noise"),
        scale=parameters.get("scale"),
        device="cpu",
    )
    return compute_null_space_component(complete_result, session, progress)


def iterates(
    result: Reconstruction | Layer, *, progress: ProgressCallback | None = None
) -> np.ndarray:
    """Repeat a reconstruction, and return the image after each stage.

    Parameters
    ----------
    result
        A complete reconstruction, or its layer.
    progress
        Called as ``progress(done, total)`` at each step. An exception from it cancels the work.

    Returns
    -------
    numpy.ndarray
        ``(iterates, *result.image.shape)``. A longer run gives up to 20 evenly spaced iterates.
    """
    from napari_unrolled_cs.evaluation.uncertainty import compute_iterates

    complete_result = _resolve_complete_result(result)
    warn_if_weights_changed(complete_result)
    return compute_iterates(complete_result, _restart_session(complete_result), progress)


def estimate_validation_error(
    result: Reconstruction, progress: ProgressCallback | None = None
) -> float:
    """Return the relative error with which a result's method predicts held-out data.

    Parameters
    ----------
    result
        A complete reconstruction.
    progress
        Called at each step, and may cancel.
    """
    from napari_unrolled_cs.evaluation.validation import compute_validation_error

    reduce_resolution = get_modality(result.measurement).reduce_resolution
    reduced = reduce_resolution(result.measurement) if reduce_resolution else None
    if reduced is None:
        return compute_validation_error(_restart_session(result), progress)
    # Every method reproduces low-resolution data exactly, so their finest scale is held out.
    report = reconstruct(reduced, recipe=result.recipe, progress=progress).report
    reference_rms = np.sqrt(np.mean(np.asarray(reduced.reference) ** 2))
    return float(report["rmse"] / (reference_rms or 1))


def _restart_session(result: Reconstruction) -> "ReconstructionSession":
    return start(result.measurement, recipe=result.recipe)


def _reconstruct_surrogate(result: Reconstruction, progress: ProgressCallback) -> Reconstruction:
    """Return the default method's result: a weaker method's lacks the detail that it would miss."""
    measurement = result.measurement.replace_metadata(reference=None)
    if result.recipe["method"] == select_method(measurement, None).name:
        return result
    parameters = result.recipe["parameters"]
    # Data that no method explains must not raise here: the user has their result already.
    return reconstruct(
        measurement,
        noise=parameters.get("noise"),
        scale=parameters.get("scale"),
        device=parameters.get("device", "auto"),
        residual_check="enforce"
        if result.report.get("residual_check", {}).get("passed")
        else "report",
        progress=progress,
    )


def _resolve_complete_result(source: Reconstruction | Layer) -> Reconstruction:
    result = resolve_content(source)
    if not isinstance(result, Reconstruction):
        raise Error("result must be a reconstruction, not a measurement. Reconstruct it first.")
    if result.report.is_partial:
        raise Error("result must be complete, but its run was stopped or only a trial on a part.")
    return result
