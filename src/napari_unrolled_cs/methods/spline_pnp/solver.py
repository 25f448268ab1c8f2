"""Forward-backward splitting with an averaged denoiser, and its convergence certificate."""

import itertools
import math
import threading
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.base import InverseProblem, Solver, SolverInfo
from napari_unrolled_cs.methods.networks import load_network
from napari_unrolled_cs.methods.spline_pnp.network import AVERAGING_WEIGHT, Denoiser
from napari_unrolled_cs.methods.spline_pnp.parameters import PnPParameters
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.devices import exact_float32
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.transforms import make_dct_matrix, mix_channels
from napari_unrolled_cs.weights.loading import Weights, load_weights

BUILT_IN_SIGMAS = (5, 10, 20, 40)
"""The noise levels of the built-in denoisers, for images in 0..255."""
MIN_STRENGTH = 0.004
MIN_DENOISING_STRENGTH = 1e-4
INITIAL_STRENGTH = 0.06
STRENGTH_PER_NOISE = 0.4
WARM_UP_ITERATIONS = 30
WARM_UP_MOMENTUM = 0.7
DAMPING_FACTOR = 0.2
SPECTRAL_CUTOFF = 5
"""The DCT coefficients along a cube's bands below this index are denoised less."""
SPECTRAL_EXPONENT = 1.5
DENOISED_COEFFICIENT_COUNT = 8
"""Along a cube's bands. The higher ones have little energy, so ``N`` is taken to be 0 for them."""
CHUNK_PIXELS = 2**16
_lipschitz_bounds: dict[str, float] = {}
"""By the hash of the weights. Computing one takes as long as several iterations."""


class PlugAndPlay(Solver):
    """``x ← D(x + γ Hᴴ(z − H x))``, after a warm-up with momentum and a stronger denoiser.

    Where the operator's proximal step is exact, ``H = (A Aᴴ + λ)^-½ A`` and ``z`` are the whitened
    problem, so that ill-conditioned operators converge as quickly. Elsewhere ``H = A``. Each item
    of a batch stops at its own iteration.

    Parameters
    ----------
    problem
        Its noise level sets the default strength.
    parameters
        Without ``weights``, the built-in denoiser nearest to the strength is selected.
    """

    def __init__(self, problem: InverseProblem, parameters: PnPParameters) -> None:
        operator = problem.operator
        self._parameters = parameters
        noise_std = problem.noise.std / operator.norm
        if problem.measurement.is_complex:  # each of the two channels has half of the variance
            noise_std /= math.sqrt(2)
        default_strength = math.hypot(MIN_STRENGTH, noise_std * STRENGTH_PER_NOISE)
        if operator.is_identity:
            default_strength = math.hypot(MIN_DENOISING_STRENGTH, noise_std)
        self._strength = parameters.strength or default_strength
        self._damping = DAMPING_FACTOR * (noise_std / self._strength) ** 2
        # A unit gradient step on the identity returns the samples, wherever it starts.
        self._is_single_pass = operator.is_identity and parameters.step == 1

        sigma = min(BUILT_IN_SIGMAS, key=lambda sigma: abs(math.log(sigma / 255 / self._strength)))
        weights = load_weights(parameters.weights or f"spline-{sigma}")
        network = load_denoiser(weights, problem.device)
        if weights.file.sha256 not in _lipschitz_bounds:
            _lipschitz_bounds[weights.file.sha256] = network.compute_lipschitz_bound()
        self._lipschitz_bound = _lipschitz_bounds[weights.file.sha256]
        self._training_noise_std = network.noise_std
        self._denoise_planes = network.make_denoise_function()
        iteration_count = WARM_UP_ITERATIONS + parameters.iterations
        self.info = SolverInfo(
            iteration_count=1 if self._is_single_pass else iteration_count,
            tile_size=256,
            weights=weights.file,
            network=network.description,
        )
        self._max_residuals: list[float] = []
        self._has_converged = True
        self._lock = threading.Lock()

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Tensor]:
        if self._is_single_pass:
            yield self._denoise_images(y, self._strength)
            self._record_residuals([0.0])
            return
        x = operator.compute_lmmse_estimate(y, noise.std)
        extrapolated = x
        initial_strength = max(INITIAL_STRENGTH, self._strength)
        for strength in np.geomspace(initial_strength, self._strength, WARM_UP_ITERATIONS).tolist():
            previous = x
            x = self._denoise_images(self._take_data_step(extrapolated, y, operator, 1.0), strength)
            extrapolated = torch.lerp(previous, x, 1 + WARM_UP_MOMENTUM)
            yield x
        yield from self._iterate_to_convergence(x, y, operator)

    @override
    def get_statistics(self) -> dict[str, object]:
        step_size = self._parameters.step
        certificate = {
            "lipschitz_bound": self._lipschitz_bound,
            "step": step_size,
            "holds": self._lipschitz_bound <= 1 and step_size < 2,
            "settled": self._has_converged and bool(self._max_residuals),
            "residuals": self._max_residuals,
        }
        return {"certificate": certificate, "strength": self._strength}

    def _iterate_to_convergence(
        self, x: Tensor, y: Tensor, operator: LinearOperator
    ) -> Iterator[Tensor]:
        """Run the certified iteration. An item that has converged is no longer updated."""
        parameters = self._parameters
        item_shape = (len(y), -1, *x.shape[1:])  # an item may have several slices
        histories: list[list[float]] = [[] for _ in range(len(y))]
        active = list(range(len(y)))
        for _ in range(parameters.iterations):
            previous = x.reshape(item_shape)
            descended = self._take_data_step(x, y, operator, parameters.step)
            if len(active) == len(y):
                updated = self._denoise_images(descended, self._strength).reshape(item_shape)
            else:
                selected = descended.reshape(item_shape)[active]
                denoised = self._denoise_images(selected.flatten(0, 1), self._strength)
                updated = previous.clone()
                updated[active] = denoised.reshape_as(selected)
            residuals = (updated - previous).square().flatten(1).mean(dim=1).sqrt().tolist()
            for index in active:
                histories[index].append(residuals[index])
            x = updated.flatten(0, 1)
            yield x
            active = [index for index in active if residuals[index] > parameters.tolerance]
            if not active:
                break
        for history in histories:
            self._record_residuals(history)

    def _take_data_step(
        self, x: Tensor, y: Tensor, operator: LinearOperator, step_size: float
    ) -> Tensor:
        """Take the gradient step whose ``γ |H|²`` is at most ``step_size``."""
        if operator.has_exact_prox:
            proximal = operator.prox_l2(x, y, self._damping * operator.norm**2)
            return torch.lerp(x, proximal, step_size * (1 + self._damping))
        return x + operator.adjoint(y - operator.forward(x)) * (step_size / operator.norm**2)

    def _denoise_images(self, x: Tensor, strength: float) -> Tensor:
        """Denoise each DCT coefficient along the channels.

        No rotation, scaling or convex combination with ``x`` raises the Lipschitz bound.
        """
        channel_count = x.shape[1]
        scale = self._training_noise_std / strength
        dct_matrix = make_dct_matrix(channel_count).to(x)
        coefficients = mix_channels(scale * dct_matrix.T, x)
        with exact_float32(x.device):
            low_noise = self._predict_noise(coefficients[:, :DENOISED_COEFFICIENT_COUNT])
        high_noise = AVERAGING_WEIGHT * coefficients[:, DENOISED_COEFFICIENT_COUNT:]
        if channel_count > 3:  # a cube is smooth along its bands
            frequencies = torch.arange(1, channel_count + 1).to(x) / SPECTRAL_CUTOFF
            dct_matrix = dct_matrix * frequencies.clamp_max(1) ** SPECTRAL_EXPONENT
        return x - mix_channels(dct_matrix / scale, torch.cat([low_noise, high_noise], dim=1))

    def _predict_noise(self, images: Tensor) -> Tensor:
        """Return ``(Id − D)(images)``.

        For volumes, ``D`` is the mean of the 2-D denoiser over the three orientations of their
        slices. A mean of averaged operators is averaged, so the certificate holds.
        """
        if images.ndim == 4:
            return self._predict_plane_noise(images)
        predictions = [
            self._predict_plane_noise(images.movedim(axis, 2)).movedim(2, axis)
            for axis in (2, 3, 4)
        ]
        return torch.stack(predictions).mean(dim=0)

    def _predict_plane_noise(self, images: Tensor) -> Tensor:
        planes = images.reshape(-1, 1, *images.shape[-2:])
        chunks = planes.split(max(1, CHUNK_PIXELS // planes[0].numel()))
        noise = torch.cat([chunk - self._denoise_planes(chunk) for chunk in chunks])
        return noise.reshape(images.shape)

    def _record_residuals(self, residuals: list[float]) -> None:
        """Store, for each iteration, the largest fixed-point residual of any tile."""
        with self._lock:
            self._has_converged &= residuals[-1] <= self._parameters.tolerance
            pairs = itertools.zip_longest(self._max_residuals, residuals, fillvalue=0.0)
            self._max_residuals = list(map(max, pairs))


def load_denoiser(weights: Weights, device: torch.device) -> Denoiser:
    """Return the cached denoiser in ``weights``, on ``device``."""
    card = weights.require_card("denoiser", "any", "spline-pnp")
    return load_network(weights, Denoiser, card.architecture, device)
