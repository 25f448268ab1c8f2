"""The report and the recipe of a run."""

import json
from collections.abc import Sequence
from typing import Any

from napari_unrolled_cs import __version__
from napari_unrolled_cs.core.hashing import compute_hash
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.inference.channel import Channel
from napari_unrolled_cs.methods.base import SolverInfo


def build_initial_report(
    method_name: str, info: SolverInfo, channels: Sequence[Channel]
) -> dict[str, Any]:
    """Return the entries of the report that are known before any tile is solved.

    Parameters
    ----------
    method_name
        The method that was requested.
    info
        Of its solver.
    channels
        The normalised channels of the run.
    """
    problem = channels[0].raw_problem
    normalizations = [channel.normalization for channel in channels]
    normalization = max(normalizations, key=lambda each: each.data_range)
    warnings = dict.fromkeys(text for each in normalizations for text in each.warnings)
    provided_noise = problem.measurement.noise
    report = {
        "method": info.fallback_method or method_name,
        "device": str(problem.device),
        "precision": info.precision,
        "scale": normalization.data_range,
        "noise": normalization.to_report()["noise"] if provided_noise is None else provided_noise,
        "noise_source": "estimated" if provided_noise is None else "given",
        "notes": [*problem.measurement.notes, *warnings, *info.warnings],
    }
    report |= problem.measurement.get_report_entries()
    if normalization.noise.gain:
        report["gain"] = normalization.noise.gain
        report["offset"] = normalization.noise.offset
    if len(channels) > 1 or normalization.pedestal.value:
        report["channels"] = [each.to_report() for each in normalizations]
    if info.network:
        report["network"] = info.network
    if info.weights:
        report["weights"] = info.weights.name
    return report


def build_recipe(
    method_name: str, parameters: Parameters, info: SolverInfo, measurement: Measurement
) -> dict[str, Any]:
    """Return the recipe as plain JSON, with the weights and the precision that ran.

    Parameters
    ----------
    method_name
        The method that was requested.
    parameters
        Its parameters.
    info
        Of its solver.
    measurement
        Its read options are recorded, arrays by their hash.
    """
    values = parameters.model_dump(mode="json")
    if values["residual_check"] != "enforce":  # the default of a recipe, which names its method
        del values["residual_check"]
    if info.weights:
        values["weights"] = info.weights.name
    if not info.fallback_method and "precision" in values:
        values["precision"] = info.precision
    return {
        "method": method_name,
        "version": __version__,
        "parameters": values,
        "reading": {name: _to_json(value) for name, value in measurement.reading.items()},
        "weights_sha256": info.weights.sha256 if info.weights else None,
    }


def _to_json(value: object) -> Any:
    if hasattr(value, "shape"):
        return f"sha256:{compute_hash(value)}"
    return json.loads(json.dumps(value))
