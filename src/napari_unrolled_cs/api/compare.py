"""Comparing methods or parameter values, on one measurement or on a directory of images."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from napari_unrolled_cs.api.diagnostics import estimate_validation_error
from napari_unrolled_cs.api.keywords import SimulationKeywords
from napari_unrolled_cs.api.reconstruct import start
from napari_unrolled_cs.api.run_keywords import MethodKeywords
from napari_unrolled_cs.api.simulate import simulate
from napari_unrolled_cs.api.training_data import list_image_files
from napari_unrolled_cs.core.arrays import get_data_range
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import PathLike
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import list_methods, select_method
from napari_unrolled_cs.core.modality import get_simulations
from napari_unrolled_cs.core.progress import ProgressCallback, make_subtask_progress
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.evaluation.comparison import Comparison
from napari_unrolled_cs.evaluation.tables import SCORE_NAMES, Table
from napari_unrolled_cs.io.layers import Layer, resolve_measurement
from napari_unrolled_cs.io.sources import as_path, resolve_array

Sweep = tuple[str, Sequence[object]]


def compare(
    measurement: Measurement | Reconstruction | Layer,
    methods: str | Iterable[str] | None = None,
    *,
    sweep: Sweep | None = None,
    progress: ProgressCallback | None = None,
    **parameters: Unpack[MethodKeywords],
) -> Comparison:
    """Run several methods or parameter values on one measurement, and rank them.

    The criterion is PSNR if the measurement has a reference, and otherwise the error on held-out
    samples, which takes a second run of each.

    Parameters
    ----------
    measurement
        A measurement, or a napari layer that shows one.
    methods
        Names, as a list or separated by commas. By default, all that accept the measurement.
    sweep
        The name of a parameter and its values, for one method in ``methods`` or the default one.
    progress
        Called as ``progress(done, total)`` with counts of runs. An exception from it cancels.
    **parameters
        Method parameters for every run, such as ``noise`` or ``device``. ``reconstruct`` lists them.

    Returns
    -------
    Comparison
        A table of scores that also has the ``results``, the ``best`` one, and ``write_figure``.
    """
    measurement = resolve_measurement(measurement)
    runs = _list_runs(measurement, _parse_method_names(methods), sweep)
    shared_parameters: dict[str, Any] = dict(parameters)
    for method, overrides in runs:  # an invalid parameter raises before any run starts
        start(measurement, method, **shared_parameters | overrides)
    rows = []
    results = []
    for run_index, (method, overrides) in enumerate(runs):
        run_progress = make_subtask_progress(progress, run_index, len(runs))
        result = start(measurement, method, **shared_parameters | overrides).run(run_progress)
        measurement = result.measurement  # the other runs reuse its calibration
        report = dict(result.report)
        if measurement.reference is None:
            report["held_back"] = estimate_validation_error(result, run_progress)
        scores = {name: report[name] for name in SCORE_NAMES if name in report}
        rows.append({"method": report["method"], **overrides, **scores})
        results.append(result)
    if sweep:
        return Comparison(rows, results, sweep[0])
    order = Comparison(rows, results).order
    return Comparison([rows[index] for index in order], [results[index] for index in order])


def score_folder(
    folder: PathLike,
    kind: str = "block-cs",
    methods: str | Iterable[str] | None = None,
    *,
    ratios: Sequence[float | str] = (),
    noises: Sequence[float | str] = (0.0,),
    progress: ProgressCallback | None = None,
    **options: Unpack[SimulationKeywords],
) -> Table:
    """Simulate a measurement of each image of a directory, and score methods on them.

    Parameters
    ----------
    folder
        The directory of ground-truth images, with its subdirectories.
    kind
        The forward model, as in ``simulate``.
    methods
        Names, as a list or separated by commas. By default, all that accept the measurements.
    ratios
        Sampling ratios. By default, that of ``simulate``.
    noises
        Standard deviations of the noise, as fractions of each image's data range. The methods
        have to estimate them.
    progress
        Called as ``progress(done, total)`` with counts of measurements. An exception from it cancels.
    **options
        Further options of ``simulate``. ``noises`` replaces its ``noise``.

    Returns
    -------
    Table
        The mean scores over the images, for each ratio, noise level and method.
    """
    directory = as_path(folder)
    paths = list_image_files(directory) if directory.is_dir() else []
    if not paths:
        raise Error(f"{folder} is not a directory of images.")
    simulation = get_simulations().get(kind)
    if len(ratios) and simulation and "ratio" not in simulation.options.model_fields:
        raise Error(f"A simulation of kind={kind!r} has no ratio. Omit ratios=.")
    ratio_options = [{"ratio": ratio} for ratio in _parse_numbers("ratios", ratios)] or [{}]
    conditions = list(itertools.product(ratio_options, _parse_numbers("noises", noises) or [0.0]))
    method_names = _parse_method_names(methods)
    rows = []
    for condition_index, (ratio_option, noise) in enumerate(conditions):
        rows_by_method: dict[str, list[dict[str, Any]]] = {}
        for index, path in enumerate(paths, start=condition_index * len(paths)):
            measurement = _simulate_file(path, kind, noise, {**options, **ratio_option})
            file_progress = make_subtask_progress(progress, index, len(conditions) * len(paths))
            for row in compare(measurement, method_names, progress=file_progress).rows:
                rows_by_method.setdefault(row["method"], []).append(row)
        rows += [
            {"method": method, **ratio_option, "noise": noise, **_average_scores(image_rows)}
            for method, image_rows in rows_by_method.items()
        ]
    return Table(rows)


def _list_runs(
    measurement: Measurement, method_names: list[str], sweep: Sweep | None
) -> list[tuple[str, dict[str, Any]]]:
    """Return the method and the parameter overrides of each run."""
    if not sweep:
        names = method_names or [method.name for method in list_methods(measurement)]
        return [(name, {}) for name in names]
    parameter_name, values = sweep
    if len(method_names) > 1 or not len(values):
        raise Error(
            f"A sweep takes one method and one or more values, got methods={method_names} and "
            f"{len(values)} values of {parameter_name}."
        )
    method = select_method(measurement, method_names[0] if method_names else None)
    return [(method.name, {parameter_name: value}) for value in values]


def _simulate_file(
    path: Path, kind: str, noise_fraction: float, options: dict[str, Any]
) -> Measurement:
    """Simulate a measurement of an image file, without its noise level in the metadata."""
    image = resolve_array(path, "image")
    noise_std = noise_fraction * get_data_range(image.dtype, float(np.abs(image).max()))
    noisy_options: dict[str, Any] = options | {"noise": noise_std}
    return simulate(image, kind, **noisy_options).replace_metadata(noise=None)


def _average_scores(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Return the image count, and the mean of each score that all ``rows`` have."""
    means = {
        name: float(np.mean([row[name] for row in rows]))
        for name in SCORE_NAMES
        if all(name in row for row in rows)
    }
    return {"images": len(rows), **means}


def _parse_method_names(methods: str | Iterable[str] | None) -> list[str]:
    return methods.replace(",", " ").split() if isinstance(methods, str) else list(methods or ())


def _parse_numbers(name: str, values: Sequence[float | str]) -> list[float]:
    try:
        return [float(value) for value in values]
    except (TypeError, ValueError) as error:
        raise Error(f"{name} must be a list of numbers, not {values!r}.") from error
