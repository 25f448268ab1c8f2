"""The MRI operator with its data step, its LMMSE estimate and its noise estimate."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.modalities.mri import coil_mixing
from napari_unrolled_cs.modalities.mri.forward_model import (
    EPS,
    FourierEncodingOperator,
    sum_tensors,
)
from napari_unrolled_cs.modalities.mri.noise import estimate_highpass_variance
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import (
    abs_squared,
    broadcast_per_sample,
    solve_conjugate_gradients,
)

PROX_ITERATIONS = 4
INITIAL_ITERATIONS = 5
SENSE_ITERATIONS = 20
ZERO_FILLED_ERROR = 0.08
"""The assumed standard deviation of a zero-filled image's error, for a data range of 1."""
CENTRE_RADIUS = 0.03
"""Frequencies up to this, in cycles per pixel, are never held out for validation."""


class CartesianSenseOperator(FourierEncodingOperator):
    """A `FourierEncodingOperator` with the estimates that exploit its structure."""

    @property
    @override
    def has_exact_prox(self) -> bool:
        return self.maps is None

    @override
    def prox_l2(
        self,
        x: Tensor,
        y: Tensor,
        damping: Tensor | float = 0.0,
        iteration_count: int = PROX_ITERATIONS,
    ) -> Tensor:
        """Take the data step: with coil maps, by ``iteration_count`` conjugate gradients."""
        damping = broadcast_per_sample(damping, y)
        if self.maps is None:
            residual = y - self.forward(x)
            return x + self.adjoint(residual / (self.coverage + damping).clamp_min(EPS))
        shape = (len(y), -1, *x.shape[1:])
        dims = self._undersampled_dims
        mask = self._complex_mask

        def apply_system(u: Tensor) -> Tensor:
            z = self.to_complex(u.flatten(0, 1))
            normal = sum_tensors(
                group.combine_coils_ifft(group.expand_coils_fft(z, dims).mul_(mask), dims)
                for _, group in self.coil_groups
            )
            return self.to_channels(normal).view(shape) + damping * u

        z = self.to_complex(x)
        gradient = sum_tensors(
            group.combine_coils_ifft(mask * (y[:, :, coils] - group.expand_coils_fft(z)))
            for coils, group in self.coil_groups
        )
        inverse_diagonal = 1 / (self.sensitivity + damping).clamp_min(1e-3 * self._squared_norms)
        inverse_diagonal = inverse_diagonal.flatten(1, 2)[:, :, None]
        b = self.to_channels(gradient).reshape(shape)
        u = solve_conjugate_gradients(apply_system, b, iteration_count, inverse_diagonal.mul, 1e-4)
        return x + u.flatten(0, 1)

    def compute_zero_filled(self, y: Tensor) -> Tensor:
        """Return the coil-combined image of ``y``, with zeros at the unsampled frequencies."""
        if self.maps is None:
            y = y / self.coverage.clamp_min(EPS)
        z = self.to_complex(self.adjoint(y))
        return self.to_channels(z / self.sensitivity.clamp_min(1e-6 * self._squared_norms))

    @override
    def compute_lmmse_estimate(self, y: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        """Return the zero-filled image or, with coil maps, SENSE regularised towards it."""
        return self._solve_sense(y, noise, SENSE_ITERATIONS)

    @override
    def compute_initial_estimate(self, y: Tensor, noise: Tensor) -> Tensor:
        return self._solve_sense(y, noise, INITIAL_ITERATIONS)

    @override
    def compute_backprojection(self, y: Tensor, noise: Tensor | float) -> Tensor:
        return self.to_complex(self.compute_zero_filled(y)).abs().flatten(0, 1)

    @override
    def estimate_noise(self, y: Tensor) -> float:
        """Return the lowest of three upper bounds, each of which is tight for some data."""
        if self.whitening_matrix is not None:
            y = coil_mixing.mix_coils(self.whitening_matrix, y)
        laplacian = sum(torch.sin(torch.pi * f).square() for f in self.get_frequencies())
        variance = estimate_highpass_variance(y, self.mask * laplacian**3, self.fft_dims)
        pair_mask = self.mask * self.mirror_frequencies(self.mask)
        if self.is_real and self.maps is None and pair_mask.sum() > 32:
            asymmetry = abs_squared(y - self.mirror_frequencies(y).conj())
            variance = min(variance, float((pair_mask * asymmetry).sum() / pair_mask.sum()) / 2)
        return variance**0.5

    @override
    def split_measurement(
        self, y: Tensor, rng: np.random.Generator, fraction: float
    ) -> tuple[LinearOperator, Tensor, Tensor]:
        """Hold out frequencies off the centre: for a real image, in Hermitian pairs."""
        uniform = torch.from_numpy(rng.random(self.squared_frequency.shape)).to(self.mask)
        is_held_out = uniform.expand(1, *self.mask.shape[1:]) < fraction / (1 + self.is_real)
        if self.is_real:
            is_held_out = is_held_out | self.mirror_frequencies(is_held_out)
        is_held_out = is_held_out & (self.squared_frequency > CENTRE_RADIUS**2)
        return self.apply_sample_mask(~is_held_out), y * ~is_held_out, self.mask * is_held_out

    @override
    def compress_coils(self, y: Tensor) -> tuple[LinearOperator, Tensor]:
        is_reduced = self.whitening_matrix is None and y.shape[2] <= coil_mixing.MAX_COIL_COUNT
        if self.maps is None or is_reduced:
            return self, y
        matrix = coil_mixing.compute_compression_matrix(self.maps, self.whitening_matrix)
        maps = coil_mixing.mix_coils(matrix, self.maps)
        return replace(self, maps=maps, whitening_matrix=None), coil_mixing.mix_coils(matrix, y)

    def _solve_sense(self, y: Tensor, noise: Tensor | float, iteration_count: int) -> Tensor:
        x = self.compute_zero_filled(y)
        if self.maps is None:
            return x
        return self.prox_l2(x, y, (noise / ZERO_FILLED_ERROR) ** 2, iteration_count)

    @cached_property
    def _undersampled_dims(self) -> tuple[int, ...]:
        """The axes along which the mask varies. Along the others, ``AᴴA`` needs no transform."""
        if self.mask.device.type != "cpu":  # the test would synchronise with the host
            return self.fft_dims
        return tuple(dim for dim in self.fft_dims if not torch.equal(*self.mask.aminmax(dim=dim)))
