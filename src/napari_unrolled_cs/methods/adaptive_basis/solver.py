"""The adapter from the adaptive-basis algorithm to the session."""

from collections import deque
from collections.abc import Iterator
from typing import cast

from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.methods.adaptive_basis.algorithm import (
    ITERATION_COUNT,
    SnapshotProblem,
    iterate_adaptive_basis,
)
from napari_unrolled_cs.methods.base import InverseProblem, Solver, SolverInfo, evaluate_iterate
from napari_unrolled_cs.methods.dpu.solver import build_spectral_solver
from napari_unrolled_cs.modalities.cassi.levels import estimate_lower_bound, limit_noise_estimate
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel


class AdaptiveBasisSolver(Solver):
    """Learns a spectral basis for each strip of a snapshot.

    Parameters
    ----------
    problem
        Of a snapshot. If DPU's built-in weights apply to it, they reconstruct a broadband scene
        under the spectral lines.
    parameters
        Unused: the method has no settings.
    """

    def __init__(self, problem: InverseProblem, parameters: Parameters) -> None:
        self.info = SolverInfo(ITERATION_COUNT, tile_size=256, overlap=8, supports_batches=False)
        self._is_noise_estimated = problem.measurement.sample_noise is None
        self._broadband_solver = build_spectral_solver(problem)

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Tensor]:
        operator = cast(SnapshotOperator, operator)
        solver = self._broadband_solver

        def estimate_broadband(samples: Tensor, noise_std: float) -> Tensor:
            assert solver is not None
            iterates = solver.iterate_solutions(samples, operator, NoiseModel(noise_std))
            return evaluate_iterate(deque(iterates, maxlen=1).pop())

        # The algorithm clips at zero, so a signed scene is raised by an offset with a margin.
        lower_bound = estimate_lower_bound(y, operator, noise.std)
        offset = 0.0 if lower_bound is None else -2 * float(lower_bound)
        y = y + offset * operator.flat_field
        problem = SnapshotProblem(
            y,
            operator,
            limit_noise_estimate(y, noise.std) if self._is_noise_estimated else noise.std,
            self._is_noise_estimated,
            estimate_broadband if solver else None,
        )
        for x in iterate_adaptive_basis(problem):
            yield x - offset if offset else x
