"""The linear minimum mean square error estimate, which every operator provides."""

from collections.abc import Iterator

from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.methods.base import InverseProblem, Solver, SolverInfo
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel


class LinearEstimate(Solver):
    """The posterior mean ``C Aᴴ (A C Aᴴ + σ²)⁻¹ y`` under the operator's Gaussian prior ``C``.

    Parameters
    ----------
    problem
        Of any operator.
    parameters
        Unused: the estimate has no settings.
    """

    def __init__(self, problem: InverseProblem, parameters: Parameters) -> None:
        self.info = SolverInfo(iteration_count=1, tile_size=problem.tile_size)

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Tensor]:
        x = operator.compute_lmmse_estimate(y, noise.std)
        model_error = operator.estimate_model_error(x, y, noise.std)
        yield x if model_error is None else operator.compute_lmmse_estimate(y, model_error)
