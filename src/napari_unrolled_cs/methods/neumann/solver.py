"""Selecting and checking the Neumann network's weights for a problem."""

import functools
from collections.abc import Iterator

from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.core.parameters import NetworkParameters
from napari_unrolled_cs.methods.base import (
    InverseProblem,
    Iterate,
    IterateFunction,
    Solver,
    SolverInfo,
)
from napari_unrolled_cs.methods.networks import load_network, resolve_precision
from napari_unrolled_cs.methods.neumann.network import NeumannNet
from napari_unrolled_cs.methods.training_domain import check_noise_range
from napari_unrolled_cs.methods.unrolled import UnrolledSolver
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.weights.loading import load_weights


class NeumannSolver(UnrolledSolver[LinearOperator]):
    """Gives the network the whole noise model, from which it computes its noise map."""

    network: NeumannNet

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Iterate]:
        iterate = functools.partial(self.network.iterate_solutions, photon_noise=noise)
        return self._run_network(iterate, y, operator, noise)

    @override
    def bind_frame(self, y: Tensor, operator: LinearOperator) -> IterateFunction:
        return self.iterate_solutions


def build_solver(problem: InverseProblem, parameters: NetworkParameters) -> Solver:
    """Return a solver for a Neumann network.

    Parameters
    ----------
    problem
        Of any operator on images with two spatial axes.
    parameters
        The weights determine the variant and the number of blocks.
    """
    default_name = "neumann-photon" if problem.noise.gain else "neumann"
    weights = load_weights(parameters.weights or default_name)
    card = weights.require_card("neumann", "any", "the Neumann network")
    dtype = resolve_precision(parameters.precision, problem.device)
    network = load_network(weights, NeumannNet, card.architecture, problem.device, dtype)
    info = SolverInfo(
        iteration_count=len(network.stages),
        weights=weights.file,
        network=f"{network.variant}, {len(network.stages)} blocks (our own regulariser)",
        dtype=dtype,
        warnings=tuple(check_noise_range(card, problem.noise.std / problem.operator.norm)),
    )
    return NeumannSolver(network, info)
