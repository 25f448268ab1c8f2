"""Iterative algorithms that need only an operator's forward map and its adjoint."""

from typing import Protocol

import torch
from torch import Tensor

from napari_unrolled_cs.operators import priors
from napari_unrolled_cs.operators.linalg import (
    apply_with_adjoint_gradient,
    broadcast_per_sample,
    solve_conjugate_gradients,
)
from napari_unrolled_cs.operators.transforms import apply_separable_matrices, make_dct_matrix

NORM_ITERATIONS = 25
PROX_ITERATIONS = 12
PROX_TOLERANCE = 1e-4
MIN_DAMPING = 1e-6
LMMSE_ERROR_VARIANCE = 1e-3
"""The assumed variance of the error that the truncated LMMSE iteration leaves."""
MEAN_STD_FACTOR = 5
"""The prior's standard deviation of an image's mean, relative to that from the power law."""


class LinearMap(Protocol):
    """A linear map of batches, with the conventions of `LinearOperator`."""

    def forward(self, x: Tensor) -> Tensor:
        """Return ``A x``."""

    def adjoint(self, y: Tensor) -> Tensor:
        """Return ``Aᴴ y``."""


def estimate_spectral_norm(
    operator: LinearMap, shape: tuple[int, ...], device: torch.device, dtype: torch.dtype
) -> float:
    """Return a lower bound on the largest singular value, by power iteration.

    Parameters
    ----------
    operator
        Of any scale. If it is zero or not finite, the result is NaN.
    shape, device, dtype
        Of the operator's input, ``(1, channels, *spatial)``.
    """
    x = (torch.randn(shape, generator=torch.Generator().manual_seed(0)) + 1).to(device, dtype)
    for _ in range(NORM_ITERATIONS):
        y = operator.forward(x / x.norm())
        x = operator.adjoint(y / y.norm())
    return float(x.cpu().double().norm())


def solve_prox_l2(operator: LinearMap, x: Tensor, y: Tensor, damping: Tensor | float) -> Tensor:
    """Return ``x + (AᴴA + damping)⁻¹ Aᴴ (y - A x)``, by conjugate gradients.

    Parameters
    ----------
    operator
        ``A``, with a norm of the order of 1.
    x
        ``(batch, channels, *spatial)``.
    y
        The samples.
    damping
        A number or ``(batch,)``. It gets no gradient.
    """
    image_damping = broadcast_per_sample(damping, x).detach().clamp_min(MIN_DAMPING)
    sample_damping = broadcast_per_sample(image_damping, y)

    def solve_normal_equations(residual: Tensor) -> Tensor:
        return solve_conjugate_gradients(
            lambda u: operator.adjoint(operator.forward(u)) + image_damping * u,
            operator.adjoint(residual),
            PROX_ITERATIONS,
            tolerance=PROX_TOLERANCE,
        )

    def solve_dual_equations(gradient: Tensor) -> Tensor:
        return solve_conjugate_gradients(
            lambda u: operator.forward(operator.adjoint(u)) + sample_damping * u,
            operator.forward(gradient),
            PROX_ITERATIONS,
            tolerance=PROX_TOLERANCE,
        )

    residual = y - operator.forward(x)
    return x + apply_with_adjoint_gradient(residual, solve_normal_equations, solve_dual_equations)


def solve_lmmse(
    operator: LinearMap, y: Tensor, noise: Tensor | float, iteration_count: int
) -> Tensor:
    """Return the posterior mean under a Gaussian prior with a power-law spectrum.

    With ``x = D S u``, for the DCT ``D`` and the prior's standard deviations ``S``, conjugate
    gradients solve ``(S Dᵀ AᴴA D S + noise²) u = S Dᵀ Aᴴ y``. One data step follows.

    Parameters
    ----------
    operator
        ``A``, on images with two or three spatial axes.
    y
        The samples.
    noise
        Their standard deviation: a number or ``(batch,)``.
    iteration_count
        Of the conjugate gradients.
    """
    backprojection = operator.adjoint(y)
    spatial_shape = backprojection.shape[2:]
    inverse_dct = [make_dct_matrix(size).to(backprojection) for size in spatial_shape]
    forward_dct = [matrix.T for matrix in inverse_dct]
    power = priors.compute_power_law(
        *(torch.arange(size, device=y.device) / (2 * size) for size in spatial_shape)
    )
    prior_std = (priors.CONTRAST_POWER * power / power.mean()).sqrt()
    prior_std[(0,) * len(spatial_shape)] *= MEAN_STD_FACTOR
    noise_variance = broadcast_per_sample(noise, backprojection).square()

    def synthesize_image(u: Tensor) -> Tensor:
        return apply_separable_matrices(inverse_dct, prior_std * u)

    def analyze_image(x: Tensor) -> Tensor:
        return prior_std * apply_separable_matrices(forward_dct, x)

    def apply_system(u: Tensor) -> Tensor:
        normal = operator.adjoint(operator.forward(synthesize_image(u)))
        return analyze_image(normal) + noise_variance * u

    u = solve_conjugate_gradients(apply_system, analyze_image(backprojection), iteration_count)
    return solve_prox_l2(operator, synthesize_image(u), y, noise_variance / LMMSE_ERROR_VARIANCE)
