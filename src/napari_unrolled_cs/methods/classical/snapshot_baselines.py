"""GAP-TV and TwIST for coded snapshots, with total variation on each band, as published.

Both lower the weight of the total variation geometrically (continuation), which replaces the
papers' weight for each data set. Iterates are clipped at zero unless the scene is signed.
"""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple, cast

import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.base import InverseProblem, Solver, SolverInfo
from napari_unrolled_cs.methods.classical.parameters import TVParameters
from napari_unrolled_cs.methods.tv_denoiser import ChannelTVDenoiser
from napari_unrolled_cs.modalities.cassi.levels import estimate_lower_bound, limit_noise_estimate
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel

DUAL_STEP_COUNT = 3
NOISE_WEIGHT = 0.3
"""The minimum final weight, relative to the noise that one projection leaves in a voxel."""
TWIST_MIN_EIGENVALUE = 1e-3
TWIST_MAX_EIGENVALUE = 1.1
"""The true bound is 1. The margin damps the oscillation of the samples' own components."""


class _TileSettings(NamedTuple):
    inverse_gram: Tensor
    """``1 / diag(A Aᵀ)``, and 0 for samples that almost no light reaches."""
    voxel_noise: float
    weights: Tensor
    """Of the total variation, one for each iteration."""
    min_value: float


class SnapshotTVSolver(Solver):
    """The weight schedule and the constraint that both algorithms share.

    Parameters
    ----------
    problem
        Of a snapshot.
    parameters
        The iteration count and the last weight, relative to the intensity scale.
    """

    default_iteration_count: ClassVar[int]
    initial_weight: ClassVar[float]
    min_final_weight: ClassVar[float]

    def __init__(self, problem: InverseProblem, parameters: TVParameters) -> None:
        iteration_count = parameters.iterations or self.default_iteration_count
        self.info = SolverInfo(iteration_count, supports_batches=False)
        self._final_weight = parameters.strength
        self._is_noise_estimated = problem.measurement.sample_noise is None

    def _compute_settings(
        self, y: Tensor, operator: LinearOperator, noise_std: float
    ) -> _TileSettings:
        operator = cast(SnapshotOperator, operator)
        min_value = 0.0 if estimate_lower_bound(y, operator, noise_std) is None else -torch.inf
        if self._is_noise_estimated:
            noise_std = limit_noise_estimate(y, noise_std)
        diagonal = operator.forward(operator.compute_transmission())
        inverse_gram = torch.where(diagonal > 1e-4 * diagonal.max(), 1 / diagonal, 0)
        voxel_noise = noise_std / float(diagonal.mean().sqrt().clamp_min(1e-12))
        final_weight = self._final_weight or max(self.min_final_weight, NOISE_WEIGHT * voxel_noise)
        exponents = torch.linspace(0, 1, self.info.iteration_count).flip(0).to(y)
        weights = final_weight * max(self.initial_weight / final_weight, 1.0) ** exponents
        return _TileSettings(inverse_gram, voxel_noise, weights, min_value)


class SnapshotGapTV(SnapshotTVSolver):
    """Accelerated GAP-TV (Yuan, ICIP 2016).

    ``t ← t + y − A v``, ``x = v + Aᵀ (A Aᵀ)⁻¹ (t − A v)``, and ``v = TV(x)``. The sum in ``t``
    would fit the noise, so it decays with the noise level, towards the paper's plain GAP.
    """

    default_iteration_count = 100
    initial_weight = 1.0
    min_final_weight = 0.03

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Tensor]:
        settings = self._compute_settings(y, operator, noise.std)
        decay = 1 / (1 + 10 * settings.voxel_noise)
        v = operator.adjoint(y * settings.inverse_gram)
        accumulated_residual = torch.zeros_like(y)
        for weight in settings.weights:
            residual = y - operator.forward(v)
            accumulated_residual = decay * (accumulated_residual + residual)
            x = v + operator.adjoint((accumulated_residual + residual) * settings.inverse_gram)
            v = _denoise_bands(x, weight).clamp_min_(settings.min_value)
            yield v


class SnapshotTwIST(SnapshotTVSolver):
    """TwIST (Bioucas-Dias and Figueiredo, IEEE TIP 2007), in its non-monotone form.

    It minimises ``½ |y − A x|²_W + weight · TV(x)``, where ``W = diag(A Aᵀ)⁻¹`` normalises the
    rows of ``A`` to give the unit norm that the paper requires. With
    ``Γ(x) = TV(x + Aᵀ W (y − A x))``, the update is ``(1 − α) x₋₁ + (α − β) x + β Γ(x)``.
    """

    default_iteration_count = 200
    initial_weight = 0.3
    min_final_weight = 0.003

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Tensor]:
        settings = self._compute_settings(y, operator, noise.std)
        root_condition = (TWIST_MIN_EIGENVALUE / TWIST_MAX_EIGENVALUE) ** 0.5
        alpha = 1 + ((1 - root_condition) / (1 + root_condition)) ** 2
        beta = 2 * alpha / (TWIST_MIN_EIGENVALUE + TWIST_MAX_EIGENVALUE)
        x = operator.adjoint(y * settings.inverse_gram)
        previous_x = x
        for weight in settings.weights:
            gradient_step = x + operator.adjoint((y - operator.forward(x)) * settings.inverse_gram)
            next_x = _denoise_bands(gradient_step, weight).mul_(beta)
            next_x.add_(x, alpha=alpha - beta).add_(previous_x, alpha=1 - alpha)
            previous_x = x
            x = next_x.clamp_min_(settings.min_value)
            yield x


def _denoise_bands(cube: Tensor, weight: Tensor) -> Tensor:
    """Denoise from a zero dual field: a warm start slows the separation of the bands."""
    return ChannelTVDenoiser(cube, DUAL_STEP_COUNT).denoise_image(cube, weight)
