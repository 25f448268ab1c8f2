"""Selecting and checking DPU's weights for a problem."""

import math
from dataclasses import replace
from typing import cast

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.parameters import NetworkParameters
from napari_unrolled_cs.methods.base import InverseProblem, Solver, SolverInfo
from napari_unrolled_cs.methods.dpu import select_default_weights
from napari_unrolled_cs.methods.dpu.compact_solver import CompactDPUSolver
from napari_unrolled_cs.methods.dpu.network import COMPONENT_COUNT, CompactDPU
from napari_unrolled_cs.methods.dpu.paper_blocks import BAND_COUNT
from napari_unrolled_cs.methods.dpu.paper_network import DISPERSION_STEP, PaperDPU
from napari_unrolled_cs.methods.networks import load_network, resolve_precision
from napari_unrolled_cs.methods.training_domain import check_noise_range, compute_noise_headroom
from napari_unrolled_cs.methods.unrolled import (
    UnrolledSolver,
    describe_compact_network,
    describe_paper_network,
)
from napari_unrolled_cs.modalities.cassi.dispersion import compute_total_shift
from napari_unrolled_cs.modalities.cassi.measurement import Snapshot
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.weights.cards import ModelCard
from napari_unrolled_cs.weights.loading import Weights, load_weights

_MASK_ADVICE = (
    "Compare with twist or gap-tv, which are not trained, or fine-tune with 'unrolled-cs train'."
)


def build_solver(problem: InverseProblem, parameters: NetworkParameters) -> Solver:
    """Return a solver for the DPU that the weights belong to.

    Parameters
    ----------
    problem
        Of a snapshot.
    parameters
        Without ``weights``, an untrained method runs if the built-in weights do not apply.
    """
    snapshot = cast(Snapshot, problem.measurement)
    weights = load_weights(parameters.weights or select_default_weights(snapshot))
    if "mu.0.conv.0.weight" in weights.arrays:
        # An estimated intensity scale may be too low to clip at.
        return _build_paper_solver(problem, weights, math.inf if parameters.scale is None else 1.0)
    card = weights.require_card("dpu-compact", "cassi" if snapshot.step else "video", "DPU")
    band_warnings = _check_band_ranges(card, snapshot)
    # On video, the network outperforms the untrained methods at any frame count.
    if band_warnings and snapshot.step and not parameters.weights:
        return _build_fallback_solver(problem, band_warnings)
    return _build_compact_solver(problem, parameters, weights, card)


def build_spectral_solver(problem: InverseProblem) -> Solver | None:
    """Return the compact DPU for ``problem``, or None unless its built-in CASSI weights apply."""
    snapshot = cast(Snapshot, problem.measurement)
    if not snapshot.step:
        return None
    weights = load_weights(select_default_weights(snapshot))
    card = weights.require_card("dpu-compact", "cassi", "DPU")
    if _check_band_ranges(card, snapshot):
        return None
    return _build_compact_solver(problem, NetworkParameters(precision="float32"), weights, card)


def _build_compact_solver(
    problem: InverseProblem, parameters: NetworkParameters, weights: Weights, card: ModelCard
) -> Solver:
    snapshot = cast(Snapshot, problem.measurement)
    if snapshot.step and snapshot.bands < COMPONENT_COUNT:
        raise Error(
            f"The compact DPU needs {COMPONENT_COUNT} bands or more, got {snapshot.bands}. "
            "Omit weights=."
        )
    dtype = resolve_precision(parameters.precision, problem.device)
    network = load_network(weights, CompactDPU, card.architecture, problem.device, dtype)
    info = SolverInfo(
        iteration_count=len(network.stages),
        # On a CPU, one strip for each core is the fastest.
        tile_size=128 if problem.device.type == "cpu" else 1024,
        overlap=8,
        weights=weights.file,
        network=describe_compact_network(len(network.stages)),
        dtype=dtype,
        warnings=(
            *_check_band_ranges(card, snapshot),
            *_check_open_fraction(card, problem),
            *check_noise_range(card, problem.noise.std),
        ),
    )
    headroom = compute_noise_headroom(card, problem.noise.std)
    return CompactDPUSolver(network, info, value_range=(0.0, math.inf), headroom=headroom)


def _build_fallback_solver(problem: InverseProblem, reasons: list[str]) -> Solver:
    name = "adaptive-basis"
    method = METHODS[name]  # from the registry, because its module imports this one
    solver: Solver = method.load_solver(problem.measurement)(problem, method.parameters())
    warning = f"No built-in weights apply, so {name} ran. {' '.join(reasons)}"
    solver.info = replace(solver.info, fallback_method=name, warnings=(warning,))
    return solver


def _build_paper_solver(problem: InverseProblem, weights: Weights, max_value: float) -> Solver:
    snapshot = cast(Snapshot, problem.measurement)
    if (snapshot.bands, abs(snapshot.step)) != (BAND_COUNT, DISPERSION_STEP):
        raise Error(
            f"The weights {weights.file.name} serve {BAND_COUNT} bands at a step of "
            f"{DISPERSION_STEP}, and this has {snapshot.bands} at {snapshot.step:g}. Omit weights=."
        )
    stage_count = sum(name.endswith(".conv.0.weight") for name in weights.arrays)
    network = load_network(weights, PaperDPU, {"stages": stage_count}, problem.device)
    warnings = [f"The authors' weights were trained only on the standard mask. {_MASK_ADVICE}"]
    if weights.card:
        warnings = _check_open_fraction(weights.card, problem)
    info = SolverInfo(
        iteration_count=stage_count,
        tile_size=1024,  # the network uses statistics of the whole image, so tiles are large
        weights=weights.file,
        network=describe_paper_network(stage_count),
        warnings=tuple(warnings),
    )
    scale = min(problem.operator_scale, BAND_COUNT)  # a mask in 0..1 is used unscaled
    return UnrolledSolver(
        network,
        info,
        sample_scale=scale,
        convert_operator=lambda operator: SnapshotOperator(scale * operator.mask, DISPERSION_STEP),
        value_range=(0.0, max_value),
    )


def _check_band_ranges(card: ModelCard, snapshot: Snapshot) -> list[str]:
    """Warn of a band count, a total shift or wavelengths outside the ranges in training."""
    wavelengths = snapshot.band_wavelengths
    quantities = (
        (f"{snapshot.band_label}s", card.bands, [snapshot.bands]),
        ("pixels of dispersion", card.spread, [compute_total_shift(snapshot.bands, snapshot.step)]),
        (
            "nm",
            card.wavelengths,
            [] if wavelengths is None else [min(wavelengths), max(wavelengths)],
        ),
    )
    warnings = []
    for unit, limits, values in quantities:
        if limits and not all(0.95 * limits[0] <= value <= 1.05 * limits[1] for value in values):
            actual = " to ".join(f"{value:g}" for value in values)
            warnings.append(
                f"This has {actual} {unit}, "
                f"and the weights were trained on {limits[0]:g} to {limits[1]:g}."
            )
    return warnings


def _check_open_fraction(card: ModelCard, problem: InverseProblem) -> list[str]:
    """Warn of a mask whose mean transmission is outside the range in training."""
    if card.openness is None:
        return []
    operator = cast(SnapshotOperator, problem.operator)
    open_fraction = float(operator.shared_mask.mean()) * operator.band_count
    min_fraction, max_fraction = card.openness
    if min_fraction - 0.05 <= open_fraction <= max_fraction + 0.05:
        return []
    return [
        f"The mask is {open_fraction:.0%} open, and the weights were trained on "
        f"{min_fraction:.0%} to {max_fraction:.0%}. {_MASK_ADVICE}"
    ]
