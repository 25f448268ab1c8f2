"""GAP-TV and TwIST: data steps that alternate with total-variation denoising."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.base import InverseProblem, Solver, SolverInfo
from napari_unrolled_cs.methods.classical.parameters import TVParameters
from napari_unrolled_cs.methods.tv_denoiser import ChannelTVDenoiser
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.transforms import make_dct_matrix, mix_channels

DEFAULT_ITERATION_COUNT = 40
INITIAL_WEIGHT = 0.01
MIN_WEIGHT = 0.002
SPECTRAL_EXPONENT = 0.3
"""The weight of the k-th DCT coefficient along the bands is ``(1 + k)^exponent`` times the first's."""
MIN_ERROR_STD = 0.025
"""The lower bound on an iterate's assumed error, which sets the damping of the data step."""
MIN_CUBE_ERROR_STD = 0.1
DUAL_STEP_COUNT = 3
TWIST_MIN_EIGENVALUE = 0.04


class TVDenoiser:
    """Isotropic total-variation denoising by projected gradients on the dual (Chambolle 2004).

    It acts on the DCT coefficients along the bands, and smooths the higher ones more, since
    denoising each band alone would discard the correlation between bands. The dual field is kept
    between calls, so a few steps per call suffice.

    Parameters
    ----------
    like
        Gives the shape ``(n, bands, *spatial)``, the type and the device of the images.
    """

    def __init__(self, like: Tensor) -> None:
        self._denoiser = ChannelTVDenoiser(like, DUAL_STEP_COUNT)
        band_count = like.shape[1]
        self._dct_matrix = make_dct_matrix(band_count).to(like)
        band_weights = (1 + torch.arange(band_count, device=like.device)) ** SPECTRAL_EXPONENT
        self._band_weights = band_weights.view(-1, *[1] * (like.ndim - 2))

    def __call__(self, image: Tensor, weight: float) -> Tensor:
        """Approximate the ``x`` that minimises ``|x − image|² / 2 + weight · TV(x)``."""
        coefficients = mix_channels(self._dct_matrix.T, image)
        denoised = self._denoiser.denoise_image(coefficients, weight * self._band_weights)
        return mix_channels(self._dct_matrix, denoised)


class TVSolver(Solver):
    """Starts from the linear estimate, and lowers the weight of the total variation geometrically.

    Parameters
    ----------
    problem
        Its noise level sets the default of the last weight.
    parameters
        The iteration count and the last weight.
    """

    def __init__(self, problem: InverseProblem, parameters: TVParameters) -> None:
        iteration_count = parameters.iterations or DEFAULT_ITERATION_COUNT
        self.info = SolverInfo(iteration_count=iteration_count)
        is_cube = problem.measurement.band_label is not None
        self._min_error_std = MIN_CUBE_ERROR_STD if is_cube else MIN_ERROR_STD
        last = parameters.strength or max(
            MIN_WEIGHT, 0.15 * problem.noise.std / problem.operator.norm
        )
        first = max(INITIAL_WEIGHT, last)
        self._weights = np.geomspace(last, first, iteration_count)[::-1].tolist()

    def _compute_damping(self, weight: float, noise: NoiseModel) -> float:
        return (noise.std / max(4 * weight, self._min_error_std)) ** 2


class GapTV(TVSolver):
    """Generalised alternating projection, accelerated by adding the residual back to the data."""

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Tensor]:
        x = operator.compute_lmmse_estimate(y, noise.std)
        target = y
        denoise = TVDenoiser(x)
        is_overdetermined = y.nbytes > x.nbytes  # with several coils, no image fits all samples
        for weight in self._weights:
            damping = self._compute_damping(weight, noise)
            # The accumulated residual decays with the damping, so that noise does not build up.
            decay = 0 if is_overdetermined else 1 / (1 + 10 * damping / operator.norm**2)
            target = torch.lerp(y, target + (y - operator.forward(x)), decay)
            x = denoise(operator.prox_l2(x, target, damping), weight)
            yield x


class TwIST(TVSolver):
    """Two-step iterative shrinkage: ``x ← (1 − α) x₋₁ + (α − β) x + β Ψ(prox(x))``.

    The proximal step replaces the gradient step, which puts the spectrum in 0..1 for every
    operator. α and β are the paper's for a smallest eigenvalue of ``TWIST_MIN_EIGENVALUE``.
    """

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Tensor]:
        convergence_rate = (1 - TWIST_MIN_EIGENVALUE**0.5) / (1 + TWIST_MIN_EIGENVALUE**0.5)
        alpha = 1 + convergence_rate**2
        beta = 2 * alpha / (1 + TWIST_MIN_EIGENVALUE)
        x = operator.compute_lmmse_estimate(y, noise.std)
        previous: Tensor | None = None
        denoise = TVDenoiser(x)
        for weight in self._weights:
            denoised = denoise(operator.prox_l2(x, y, self._compute_damping(weight, noise)), weight)
            updated = denoised
            if previous is not None:
                updated = (1 - alpha) * previous + (alpha - beta) * x + beta * denoised
            previous = x
            x = updated
            yield denoised
