"""Reconstructing a measurement, in one call or step by step."""

import os
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from napari_unrolled_cs.api.clusters import validate_client
from napari_unrolled_cs.api.read import read_for_method
from napari_unrolled_cs.api.recipes import RecipeSource, load_config, warn_if_weights_changed
from napari_unrolled_cs.api.run_keywords import MethodKeywords
from napari_unrolled_cs.api.write import validate_store_path
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import PathLike
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import METHODS, select_method
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.parameters import PrecisionParameters
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.core.result import Reconstruction, Report
from napari_unrolled_cs.io.layers import Layer, get_layer_content, is_layer, resolve_measurement

if TYPE_CHECKING:
    from distributed import Client

    from napari_unrolled_cs.inference.region import ImageIndex
    from napari_unrolled_cs.inference.session import ReconstructionSession

WALD_SCORE_NAMES = ("rmse", "ergas", "psnr", "peak", "ssim", "spectral_angle")


def reconstruct(
    measurement: Measurement | Reconstruction | Layer,
    method: str | None = None,
    *,
    recipe: RecipeSource | None = None,
    out: PathLike | Array | None = None,
    part: "ImageIndex | None" = None,
    client: "Client | None" = None,
    progress: ProgressCallback | None = None,
    **parameters: Unpack[MethodKeywords],
) -> Reconstruction:
    """Reconstruct the image of a measurement.

    Parameters
    ----------
    measurement
        A measurement, or a napari layer that shows one. ``spline-pnp`` denoises any image layer.
    method
        ``ufc-net``, ``dpu``, ``guided-deep-decoder``, ``neumann``, ``unrolled-rl``,
        ``richardson-lucy``, ``spline-pnp``, ``gap-tv``, ``twist``, ``adaptive-basis``, ``fpc`` or
        ``linear``. By default, the best for this measurement.
    recipe
        A result, its layer, its file or its ``recipe``, whose method and parameters run again.
    out
        The path of an ``.ome.zarr`` store to stream the result to, which resumes if the run was
        killed. Or a writable array of the image's shape, to fill frame by frame.
    part
        A region of interest to try a method on, such as ``np.s_[3, :100, 50:150]``.
    client
        A ``distributed.Client``, whose workers then solve the frames and tiles.
    progress
        Called as ``progress(done, total)`` at each step. An exception from it cancels the run.
    **parameters
        The method's parameters, below. One that the method lacks is an error.

    Other Parameters
    ----------------
    noise : float
        The standard deviation of the noise, in the data's units. Estimated by default.
    scale : float
        The intensity scale: the image value that the solver sees as 1. Estimated by default.
    residual_check : {"auto", "enforce", "report"}
        If the image does not explain the data, ``enforce`` continues with a method that assumes
        less or raises an error, and ``report`` only says so. ``auto`` enforces the check unless
        ``method`` or one of a method's own parameters, such as ``weights``, is given.
    device : str
        ``auto`` (CUDA, then Apple's MPS, then the CPU), ``cpu``, ``cuda``, ``cuda:1`` or ``mps``.
    tile : int
        The side of a tile, in pixels. Smaller tiles need less memory.
    precision : str
        For ``ufc-net``, ``dpu``, ``neumann``, ``unrolled-rl`` and ``guided-deep-decoder``:
        ``float32``, ``bfloat16``, or ``auto`` for bfloat16 where the hardware supports it.
    weights : str or path
        For the trained methods: a built-in name, or the path of a weights file or checkpoint.
        By default, the built-in weights that fit the measurement.
    iterations : int
        The iteration count of ``gap-tv``, ``twist`` and ``fpc``, and its limit for ``spline-pnp``.
        For ``richardson-lucy`` it replaces the stopping rule.
    update : str
        The update of ``richardson-lucy``: ``accelerated`` or ``classical``.
    strength : float
        The regularisation strength of ``spline-pnp``, ``gap-tv`` and ``twist``, as a fraction of
        ``scale``. By default it follows the noise.
    tolerance : float
        ``spline-pnp`` stops when an iteration changes the image by less than this fraction of
        ``scale``.
    step : float
        The step size of ``spline-pnp`` times the squared operator norm. Its convergence
        guarantee needs less than 2.
    threshold : float
        The final threshold of ``fpc``, as a fraction of ``scale``. By default it follows the noise.
    wavelet : str
        The wavelet of ``fpc``: ``sym4``, ``db2``, ``db4`` or ``haar``.
    preset : str
        For ``guided-deep-decoder``: ``fast``, or ``paper`` for the published network and schedule.
    seconds : float
        The time limit of ``guided-deep-decoder``.
    steps : int
        The maximum number of optimiser steps of ``guided-deep-decoder``.
    upsampling_units : str, bool or sequence of int
        The levels of ``guided-deep-decoder`` that have an upsampling refinement unit: ``all``,
        ``none``, or levels from 0 (the finest) to 5.
    feature_units : str, bool or sequence of int
        The levels that have a feature refinement unit, in the same form.
    seed : int
        Seed of the network and the crops of ``guided-deep-decoder``.

    Returns
    -------
    Reconstruction
        The image in the data's units, with its report and its recipe.
    """
    session = start(
        measurement, method, recipe=recipe, out=out, part=part, client=client, **parameters
    )
    return session.run(progress)


def start(
    measurement: Measurement | Reconstruction | Layer,
    method: str | None = None,
    *,
    recipe: RecipeSource | None = None,
    out: PathLike | Array | None = None,
    part: "ImageIndex | None" = None,
    client: "Client | None" = None,
    **parameters: Unpack[MethodKeywords],
) -> "ReconstructionSession":
    """Validate the arguments of a reconstruction, and return its session without running it.

    Parameters
    ----------
    measurement
        A measurement, or a napari layer that shows one.
    method
        The name of a method. By default, the best for this measurement.
    recipe
        A result, its layer, its file or its ``recipe``, whose method and parameters run again.
    out
        The path of an ``.ome.zarr`` store, or a writable array of the image's shape.
    part
        A region of interest, as an index into the image.
    client
        A ``distributed.Client``, whose workers then solve the frames and tiles.
    **parameters
        The method's parameters, which ``reconstruct`` lists.

    Returns
    -------
    ReconstructionSession
        Iterate over its ``steps()``, to the end or not, and then call its ``result()``.
    """
    values: dict[str, Any] = dict(parameters)
    warnings = []
    if recipe is not None:
        config = load_config(recipe)
        warnings = config.check_weights(values)
        method, values = config.merge_parameters(method, values)
    is_plain_layer = is_layer(measurement) and not get_layer_content(measurement)
    if is_plain_layer and method in list(METHODS) and METHODS[method].denoises:
        measurement = read_for_method(method, measurement)
    else:
        measurement = resolve_measurement(measurement)
    declaration = select_method(measurement, method)
    validated_parameters = declaration.parameters.parse_options(declaration.name, values)
    if isinstance(out, str | os.PathLike):
        out = validate_store_path(out, measurement)

    from napari_unrolled_cs.evaluation.metrics import compute_image_scores
    from napari_unrolled_cs.inference.session import ReconstructionSession

    return ReconstructionSession(
        measurement,
        declaration,
        validated_parameters,
        out,
        validate_client(client),
        part,
        compute_image_scores,
        warnings,
        is_default_method=method is None
        and values.keys() <= PrecisionParameters.model_fields.keys(),
    )


def attention_maps(result: Reconstruction) -> np.ndarray:
    """Run DPU again, and return how much attention each pixel receives.

    Parameters
    ----------
    result
        A reconstruction by ``dpu``.

    Returns
    -------
    numpy.ndarray
        ``(..., blocks, H, W)``, where uniform attention is 1. The paper network has one map for
        each stage, from its first block. The compact network has one for each attention block.
    """
    warn_if_weights_changed(result)
    return start(result.measurement, recipe=result.recipe).compute_attention()


def wald_scores(result: Reconstruction) -> Report:
    """Score a fusion at reduced resolution, by Wald's protocol.

    The pair is downsampled and fused with the same recipe. The original data are the reference.

    Parameters
    ----------
    result
        The reconstruction of one image pair whose guide is finer than its data.

    Returns
    -------
    Report
        RMSE, ERGAS, PSNR, SSIM and the spectral angle, where they apply.
    """
    reduce_resolution = get_modality(result.measurement).reduce_resolution
    reduced = reduce_resolution(result.measurement) if reduce_resolution else None
    if reduced is None:
        raise Error(
            "Scores at reduced resolution need a fused pair whose guide is finer than its data."
        )
    warn_if_weights_changed(result)
    report = reconstruct(reduced, recipe=result.recipe).report
    return Report({name: report[name] for name in WALD_SCORE_NAMES if name in report})
