"""Selecting and checking UFC-Net's weights for a problem."""

from typing import cast

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.parameters import NetworkParameters
from napari_unrolled_cs.methods.base import InverseProblem, Solver, SolverInfo
from napari_unrolled_cs.methods.networks import load_network, resolve_precision
from napari_unrolled_cs.methods.training_domain import (
    check_noise_range,
    check_ratio_range,
    compute_linear_weight,
    compute_noise_headroom,
)
from napari_unrolled_cs.methods.ufc_net.mri_network import CompactMRINet
from napari_unrolled_cs.methods.ufc_net.network import CompactUFCNet
from napari_unrolled_cs.methods.ufc_net.paper_network import PaperMRINet, PaperUFCNet
from napari_unrolled_cs.methods.unrolled import (
    UnrolledSolver,
    describe_compact_network,
    describe_paper_network,
)
from napari_unrolled_cs.modalities.block_cs.measurement import BlockCS
from napari_unrolled_cs.modalities.block_cs.operator import BlockOperator
from napari_unrolled_cs.modalities.mri.measurement import KSpace
from napari_unrolled_cs.modalities.mri.operator import CartesianSenseOperator
from napari_unrolled_cs.weights import registry
from napari_unrolled_cs.weights.loading import Weights, load_weights

LEARNED_MATRIX_WEIGHTS = "ufc-learned"
ANY_MATRIX_WEIGHTS = "ufc-any"
MRI_WEIGHTS = "ufc-mri"
MIN_HEADROOM_RATIO = 0.08
"""With fewer rows of the learned matrix, a dense texture is estimated as heavy noise."""


def build_solver(problem: InverseProblem, parameters: NetworkParameters) -> Solver:
    """Return a solver for the UFC-Net that the weights belong to.

    Parameters
    ----------
    problem
        Of a block or an MRI measurement.
    parameters
        Without ``weights``, the built-in file for the modality and the matrix is selected.
    """
    if isinstance(problem.measurement, KSpace):
        return _build_mri_solver(problem, parameters)
    matrix = cast(BlockCS, problem.measurement).sensing_matrix
    is_learned = is_learned_matrix(matrix)
    default_weights = LEARNED_MATRIX_WEIGHTS if is_learned else ANY_MATRIX_WEIGHTS
    weights = load_weights(parameters.weights or default_weights)
    operator = cast(BlockOperator, problem.operator)
    noise_std = problem.noise.std / float(operator.singular_values.median())
    noise_warnings = check_noise_range(weights.card, noise_std)
    if "Phi" in weights.arrays:
        return _build_paper_solver(problem, weights, matrix, noise_warnings)
    card = weights.require_card("ufc-compact", "block-cs", "UFC-Net")
    if card.matrix and not (is_learned and card.matrix == registry.LEARNED_MATRIX):
        raise Error(
            f"The weights {weights.file.name} serve only the matrix {card.matrix}, and this "
            f"measurement has another. Omit weights=, or use {ANY_MATRIX_WEIGHTS}."
        )
    dtype = resolve_precision(parameters.precision, problem.device)
    network = load_network(weights, CompactUFCNet, card.architecture, problem.device, dtype)
    info = SolverInfo(
        iteration_count=len(network.stages),
        weights=weights.file,
        network=describe_compact_network(len(network.stages)),
        dtype=dtype,
        warnings=(*noise_warnings, *check_ratio_range(card, operator.ratio)),
    )
    is_noise_ambiguous = is_learned and operator.ratio < MIN_HEADROOM_RATIO
    headroom = 1.0 if is_noise_ambiguous else compute_noise_headroom(card, noise_std)
    linear_weight = compute_linear_weight(headroom)
    return UnrolledSolver(network, info, headroom=headroom, linear_weight=linear_weight)


def is_learned_matrix(matrix: np.ndarray) -> bool:
    """Return whether ``matrix`` is the learned matrix's leading rows, up to scale and rounding."""
    learned_rows = registry.load_learned_matrix()[: len(matrix)]
    if matrix.shape != learned_rows.shape:
        return False
    inner_products = np.abs((matrix * learned_rows).sum(axis=1))
    return bool(np.all(inner_products > 0.97 * np.linalg.norm(matrix, axis=1)))


def _build_paper_solver(
    problem: InverseProblem, weights: Weights, matrix: np.ndarray, warnings: list[str]
) -> Solver:
    phi = weights.arrays["Phi"]
    if phi.shape != matrix.shape or np.linalg.norm(phi - matrix) > 1e-3 * np.linalg.norm(phi):
        raise Error(
            f"The weights {weights.file.name} serve only their own matrix "
            f"({format_shape(phi.shape)}), and this measurement has another "
            f"({format_shape(matrix.shape)}). Omit weights=, or simulate with this file as matrix=."
        )
    stage_count = sum(name.startswith("tau_") for name in weights.arrays)
    architecture = {"rows": len(phi), "stages": stage_count}
    network = load_network(weights, PaperUFCNet, architecture, problem.device)
    info = SolverInfo(
        iteration_count=1,
        # Small tiles keep the wide features in the processor's cache.
        tile_size=128 if problem.device.type == "cpu" else 512,
        overlap=0,
        weights=weights.file,
        network=describe_paper_network(stage_count),
        warnings=tuple(warnings),
        supports_batches=False,  # the threshold of a tile depends on its whole frame
    )
    return UnrolledSolver(network, info, sample_scale=problem.operator_scale)


def _build_mri_solver(problem: InverseProblem, parameters: NetworkParameters) -> Solver:
    weights = load_weights(parameters.weights or MRI_WEIGHTS)
    operator = cast(CartesianSenseOperator, problem.operator)
    is_paper_size = weights.card is not None and weights.card.network == "ufc-paper"
    card = weights.require_card("ufc-paper" if is_paper_size else "ufc-compact", "mri", "UFC-Net")
    stage_count = card.architecture["stages"]
    warnings = (
        *check_noise_range(card, problem.noise.std),
        *check_ratio_range(card, float(operator.mask.mean())),
    )
    if is_paper_size:
        if not operator.is_real:
            raise Error(
                f"The paper-size weights {weights.file.name} serve real objects only. "
                "Omit weights=."
            )
        paper_network = load_network(weights, PaperMRINet, card.architecture, problem.device)
        description = describe_paper_network(stage_count)
        info = SolverInfo(1, weights=weights.file, network=description, warnings=warnings)
        return UnrolledSolver(paper_network, info)
    dtype = resolve_precision(parameters.precision, problem.device)
    network = load_network(weights, CompactMRINet, card.architecture, problem.device, dtype)
    info = SolverInfo(
        iteration_count=stage_count,
        weights=weights.file,
        network=describe_compact_network(stage_count),
        dtype=dtype,
        warnings=warnings,
    )
    return UnrolledSolver(network, info)
