"""The restoration operator with its data step, its LMMSE estimate and its noise estimate."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, fft
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.core.measurement import Tile
from napari_unrolled_cs.modalities.restoration import noise as restoration_noise
from napari_unrolled_cs.modalities.restoration.forward_model import (
    ConvolutionOperator,
    apply_periodic_filter,
)
from napari_unrolled_cs.modalities.restoration.gap_filling import fill_shared_gaps
from napari_unrolled_cs.modalities.restoration.wiener import WienerFilter
from napari_unrolled_cs.operators.linalg import (
    apply_with_adjoint_gradient,
    broadcast_per_sample,
    compute_banded_svd,
    solve_conjugate_gradients,
)

PROX_ITERATIONS = 24
TRAINING_PROX_ITERATIONS = 6
PROX_TOLERANCE = 2e-3
LMMSE_ITERATIONS = 30
VOLUME_LMMSE_ITERATIONS = 12
INITIAL_ITERATIONS = 4
MIN_DAMPING = 1e-6
"""float32 cannot invert a blur any further."""
MIN_ITERATIVE_DAMPING = 1e-3
"""Relative to the squared norm. Below it, a few iterations do not converge at the borders."""
MIN_LMMSE_NOISE = 0.002
MIN_INITIAL_NOISE = 0.01
"""The lowest noise levels that the LMMSE and the initial estimate assume for a blurred image."""
MAX_SVD_SIZE = 800
"""The longest side for which a separable blur is inverted exactly."""


class DegradationOperator(ConvolutionOperator):
    """A `ConvolutionOperator` with the estimates that exploit its structure."""

    @property
    @override
    def has_exact_prox(self) -> bool:
        return not self.has_blur or self._axis_svds is not None

    @override
    def prox_l2(self, x: Tensor, y: Tensor, damping: Tensor | float = 0.0) -> Tensor:
        damping = broadcast_per_sample(damping, y)
        if not self.has_blur:
            return x + self.adjoint((y - self.forward(x)) / (self.factor**-2 + damping))
        damping = damping.clamp_min(MIN_DAMPING)
        if self._axis_svds is not None:
            row_u, row_s, row_v = self._axis_svds[0]
            column_u, column_s, column_v = self._axis_svds[1]
            singular_values = row_s[:, None] * column_s
            residual = row_u.T @ y @ column_u - singular_values * (row_v @ x @ column_v.T)
            gains = singular_values / (singular_values.square() + damping)
            return x + row_v.T @ (residual * gains) @ column_v
        damping = damping.detach().clamp_min(MIN_ITERATIVE_DAMPING * self.norm**2)
        iteration_count = TRAINING_PROX_ITERATIONS if x.requires_grad else PROX_ITERATIONS

        def solve_dual(residual: Tensor) -> Tensor:
            return self._solve_dual(residual, damping, iteration_count)

        dual = apply_with_adjoint_gradient(y - self.forward(x), solve_dual, solve_dual)
        return x + self.adjoint(dual)

    @override
    def compute_lmmse_estimate(self, y: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        iteration_count = LMMSE_ITERATIONS if self.kernel.ndim == 2 else VOLUME_LMMSE_ITERATIONS
        return self._apply_wiener_filter(y, noise, MIN_LMMSE_NOISE, iteration_count)

    @override
    def compute_initial_estimate(self, y: Tensor, noise: Tensor) -> Tensor:
        return self._apply_wiener_filter(y, noise, MIN_INITIAL_NOISE, INITIAL_ITERATIONS)

    @override
    def compute_backprojection(self, y: Tensor, noise: Tensor | float) -> Tensor:
        return y

    @override
    def prepare_tiling(self, y: Tensor, tiles: Sequence[Tile]) -> tuple[Self, Tensor]:
        if self.mask is None or y.ndim != 4:
            return self, y
        spans = [(tile.samples[-2], tile.samples[-1]) for tile in tiles]
        y, mask = fill_shared_gaps(y, self.mask, spans)
        return (self if mask is self.mask else replace(self, mask=mask)), y

    @override
    def estimate_noise(self, y: Tensor) -> float:
        if self.mask is not None:
            mask = self.mask.flatten(1, -3)
            return restoration_noise.estimate_noise_with_mask(y.flatten(1, -3), mask)
        if self.factor == 1 and self.kernel.ndim == 2:
            noise_std = restoration_noise.estimate_noise_in_stopband(y, self.kernel)
            if noise_std is not None:
                return noise_std
        planes = y.flatten(1, -3)
        noise_std = restoration_noise.estimate_noise_in_patches(planes)
        return min(noise_std, restoration_noise.compute_noise_bound(planes))

    @override
    def list_warnings(self, estimate: Tensor) -> list[str]:
        planes = estimate.flatten(1, -3)
        if not (self.is_identity and (fraction := restoration_noise.estimate_grain(planes))):
            return []
        return [
            f"The image has coarse grain, of about {fraction:.0%} of its brightest value, which "
            "may be noise or texture. It is removed only up to the level that you set as the noise."
        ]

    @cached_property
    def _wiener_filter(self) -> WienerFilter:
        return WienerFilter(self)

    def _apply_wiener_filter(
        self, y: Tensor, noise: Tensor | float, min_noise: float, iteration_count: int
    ) -> Tensor:
        variance = broadcast_per_sample(noise, y).square()
        is_on_host = not isinstance(noise, Tensor) or noise.device.type == "cpu"
        if self.is_identity and is_on_host and not torch.as_tensor(noise).any():
            return y
        min_variance = min_noise**2 if self.has_blur else 0.0
        x = self._wiener_filter.estimate_image(self, y, variance, min_variance, iteration_count)
        return torch.where(variance > 0, x, y) if self.is_identity else x

    @cached_property
    def _axis_svds(self) -> list[list[Tensor]] | None:
        """``U``, ``S`` and ``Vᵀ`` along each axis, if the operator is their Kronecker product."""
        if self.mask is not None or self.kernel.ndim > 2 or max(self.data_shape) > MAX_SVD_SIZE:
            return None
        u, s, v = torch.linalg.svd(self.kernel.cpu().double())
        if s[1:].sum() > 1e-6 * s[0]:
            return None
        svds = []
        for axis, profile in enumerate((u[:, 0] * s[0], v[0])):
            box = profile.new_ones(1, 1, self.factor)
            taps = functional.conv1d(profile.flip(0)[None, None], box, padding=self.factor - 1)
            svd = compute_banded_svd(
                tuple((taps[0, 0] / self.factor).tolist()),
                self.data_shape[axis],
                self.factor,
                self.get_padding(axis),
            )
            svds.append([torch.from_numpy(part).to(self.kernel) for part in svd])
        return svds

    def _solve_dual(self, b: Tensor, damping: Tensor, iteration_count: int) -> Tensor:
        """Solve ``(A Aᵀ + damping) u = b``, preconditioned by the periodic, unmasked inverse."""
        covariance = self.compute_sample_covariance(b.new_ones(()))
        spectrum = fft.rfftn(covariance).real.clamp_min(0)
        # Borders and gaps couple the frequencies, so the gain at the weakest is limited.
        inverse_spectrum = (spectrum + damping + 1e-3 * spectrum.mean()).reciprocal()

        def apply_filter(u: Tensor, response: Tensor) -> Tensor:
            filtered = apply_periodic_filter(u, response, covariance.shape)
            return self.apply_mask(self.crop_to_samples(filtered))

        def apply_system(u: Tensor) -> Tensor:
            if any(self.padding):
                return self._apply_forward(self._apply_adjoint(u)) + damping * u
            return apply_filter(u, spectrum) + damping * u

        return solve_conjugate_gradients(
            apply_system,
            self.apply_mask(b),
            iteration_count,
            precondition=lambda residual: apply_filter(residual, inverse_spectrum),
            tolerance=PROX_TOLERANCE,
        )
