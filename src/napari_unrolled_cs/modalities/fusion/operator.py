"""The fusion operator with its data step, its LMMSE estimate and its noise estimate."""

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.modalities.fusion.forward_model import GuidedDownsamplingOperator
from napari_unrolled_cs.modalities.fusion.nonnegativity import (
    ITERATION_COUNT,
    enforce_nonnegativity,
)
from napari_unrolled_cs.modalities.fusion.subspace import SubspaceFusion
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import broadcast_per_sample
from napari_unrolled_cs.operators.transforms import apply_gaussian_blur

INITIAL_NOISE = 0.03
NOISE_WINDOW_SIZE = 6
"""The noise level and the window of the guided filter whose residual measures the noise."""
FILL_SIGMA = 0.8


class PairOperator(GuidedDownsamplingOperator):
    """A `GuidedDownsamplingOperator` with the estimates that exploit its guide."""

    @property
    @override
    def has_exact_prox(self) -> bool:
        return True

    @override
    def prox_l2(self, x: Tensor, y: Tensor, damping: Tensor | float = 0.0) -> Tensor:
        row_eigenvalues, row_basis = self.row_resampler.gram_eigenpairs
        column_eigenvalues, column_basis = self.column_resampler.gram_eigenpairs
        damping = broadcast_per_sample(damping, y).clamp_min(1e-5 * self.norm**2)
        eigenvalues = row_eigenvalues[:, None] * column_eigenvalues + damping
        coordinates = row_basis.T @ (y - self.forward(x)) @ column_basis
        return x + self.adjoint(row_basis @ (coordinates / eigenvalues) @ column_basis.T)

    @override
    def compute_lmmse_estimate(self, y: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        noise_levels = torch.as_tensor(
            noise, dtype=None if torch.is_tensor(noise) else torch.float64
        )
        images = []
        for index, noise_std in enumerate(noise_levels.flatten().expand(len(y)).tolist()):
            fusion = SubspaceFusion(self.select_item(index), y[index, None], noise_std)
            images.append(fusion.compute_image(fusion.compute_closed_form()))
        return images[0] if len(images) == 1 else torch.cat(images)

    @override
    def apply_constraints(self, x: Tensor, y: Tensor) -> Tensor:
        """Make the bands of non-negative data non-negative."""
        iteration_count = 0 if self.is_denoising else ITERATION_COUNT
        return enforce_nonnegativity(x, y, self.forward, self.adjoint, iteration_count)

    @override
    def compute_backprojection(self, y: Tensor, noise: Tensor | float) -> Tensor:
        return y

    @override
    def estimate_noise(self, y: Tensor) -> float:
        """Measure the guided filter's residual, as a camera's noise is not white.

        Low-resolution samples count as exact.
        """
        if not self.is_denoising:
            return 0.0
        fusion = SubspaceFusion(self, y, INITIAL_NOISE)
        coefficients = fusion.apply_guided_filter(NOISE_WINDOW_SIZE, fusion.valid_mask)
        _, _, local_variance = fusion.compute_residual(coefficients)
        return float(local_variance.median()) ** 0.5

    def is_guide_consistent(self, y: Tensor) -> bool:
        """Return whether the guide explains enough of the detail of ``y`` to show the same scene."""
        return self.is_denoising or SubspaceFusion(self, y, 0).guide_weight > 0.5

    @override
    def list_warnings(self, estimate: Tensor) -> list[str]:
        if self.is_guide_consistent(estimate):
            return []
        return [
            "The guide hardly fits the data, so they were little more than enlarged. "
            "Are they aligned?"
        ]

    @override
    def split_measurement(
        self, y: Tensor, rng: np.random.Generator, fraction: float
    ) -> tuple[LinearOperator, Tensor, Tensor]:
        """Hold out pixels, and fill them from their neighbours like nodata."""
        is_selected = torch.from_numpy(rng.random(y.shape[-2:]) < fraction).to(y)
        validation_mask = self.valid_mask * is_selected
        train_mask = 1 - validation_mask
        weight_sum = apply_gaussian_blur(train_mask, FILL_SIGMA).clamp_min(1e-6)
        fill_values = apply_gaussian_blur(y * train_mask, FILL_SIGMA) / weight_sum
        train_samples = torch.lerp(y, fill_values, validation_mask)
        return self.apply_sample_mask(train_mask), train_samples, validation_mask
