"""Block compressed sensing: one matrix measures every square block of an image."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.modalities.block_cs.blocks import from_blocks, to_blocks
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import broadcast_per_sample
from napari_unrolled_cs.operators.noise import estimate_noise_floor
from napari_unrolled_cs.operators.priors import CONTRAST_POWER, PRIOR_POWER, apply_covariance

RANK_TOLERANCE = 1e-5
"""Singular values below this fraction of the largest count as zero."""


@dataclass(frozen=True, eq=False)
class BlockMatrixOperator(LinearOperator):
    """``y = Φ x`` for each ``B x B`` block.

    Images are ``(batch, 1, rows·B, columns·B)`` and samples ``(batch, rows, columns, M)``.
    """

    matrix: Tensor
    """Φ, ``(M, B²)``."""

    @property
    def block_size(self) -> int:
        """The side ``B`` of a block, in pixels."""
        return math.isqrt(self.matrix.shape[1])

    @override
    def forward(self, x: Tensor) -> Tensor:
        return to_blocks(x[:, 0], self.block_size) @ self.matrix.T

    @override
    def adjoint(self, y: Tensor) -> Tensor:
        return from_blocks(y @ self.matrix)[:, None]


@dataclass(frozen=True, eq=False)
class BlockOperator(BlockMatrixOperator):
    """A block operator with the factors that give its inverses in closed form.

    With ``Φ = U S V`` of rank K, and C the covariance of the prior, the *modes* are the
    eigenvectors of ``Φ C Φᵀ``: along them the samples are uncorrelated.
    """

    basis: Tensor
    """V, ``(K, B²)``, with orthonormal rows."""
    singular_values: Tensor
    """S, ``(K,)``."""
    whitening_matrix: Tensor
    """``U S⁻¹``, ``(M, K)``: maps samples to coordinates in the basis."""
    modes: Tensor
    """``(M, K)``, in ascending order of variance."""
    mode_variances: Tensor
    """The variance of each mode under the prior, ``(K,)``."""
    lmmse_gain: Tensor
    """The noise-free LMMSE estimate of a block from a unit of each mode, ``(K, B²)``."""
    posterior_std: Tensor
    """The standard deviation of that estimate's error, ``(B²,)``."""

    @classmethod
    def from_matrix(cls, matrix: Tensor) -> Self:
        """Factor ``matrix``, ``(M, B²)``, in float64 on the CPU."""
        phi = matrix.detach().cpu().double()
        eigenvalues, u = _diagonalize_gram(phi @ phi.T)
        is_nonzero = eigenvalues > eigenvalues.max() * RANK_TOLERANCE**2
        u = u[:, is_nonzero]
        singular_values = eigenvalues[is_nonzero].sqrt()
        reduced_matrix = u.T @ phi
        cross_covariance = apply_covariance(reduced_matrix)
        variances, rotation = torch.linalg.eigh(cross_covariance @ reduced_matrix.T)
        variances = variances.clamp_min(variances[-1] * 1e-15)
        lmmse_gain = rotation.T @ cross_covariance / variances[:, None]
        return cls(
            matrix=phi,
            basis=reduced_matrix / singular_values[:, None],
            singular_values=singular_values,
            whitening_matrix=u / singular_values,
            modes=u @ rotation,
            mode_variances=variances,
            lmmse_gain=lmmse_gain,
            posterior_std=(PRIOR_POWER - variances @ lmmse_gain.square()).clamp_min(0).sqrt(),
        )

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Self:
        """Return a copy on ``device``, in ``dtype``."""
        names = [field.name for field in fields(self)]
        return replace(self, **{name: getattr(self, name).to(dtype).to(device) for name in names})

    @property
    def ratio(self) -> float:
        """The number of independent measurements per pixel."""
        return self.basis.shape[0] / self.basis.shape[1]

    @cached_property
    @override
    def norm(self) -> float:
        return float(self.singular_values.max())

    @property
    @override
    def has_exact_prox(self) -> bool:
        return True

    def compute_residual(self, x: Tensor, coordinates: Tensor) -> Tensor:
        """Return ``coordinates - V x``, for ``coordinates = y @ whitening_matrix``."""
        return coordinates - to_blocks(x[:, 0], self.block_size) @ self.basis.T

    def compute_correction(self, residual: Tensor, damping: Tensor | float) -> Tensor:
        """Return the image that `prox_l2` adds.

        Parameters
        ----------
        residual
            From `compute_residual`, ``(batch, rows, columns, K)``.
        damping
            Broadcasts with ``residual``, so each block may have its own.
        """
        squares = self.singular_values.square()
        return from_blocks((residual * (squares / (squares + damping))) @ self.basis)[:, None]

    @override
    def prox_l2(self, x: Tensor, y: Tensor, damping: Tensor | float = 0.0) -> Tensor:
        residual = self.compute_residual(x, y @ self.whitening_matrix)
        return x + self.compute_correction(residual, broadcast_per_sample(damping, y))

    @override
    def compute_lmmse_estimate(self, y: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        noise_variance = broadcast_per_sample(noise, y).square()
        wiener_gain = self.mode_variances / (self.mode_variances + noise_variance)
        return from_blocks((y @ self.modes * wiener_gain) @ self.lmmse_gain)[:, None]

    @override
    def compute_backprojection(self, y: Tensor, noise: Tensor | float) -> Tensor:
        """Return the LMMSE estimate, with ``noise`` made relative to the estimate's own peak."""
        x = self.compute_lmmse_estimate(y)
        if isinstance(noise, Tensor) or noise:
            for _ in range(2):
                peak = x.abs().reshape(len(y), -1).amax(dim=1)
                x = self.compute_lmmse_estimate(y, noise / torch.where(peak > 0, peak, 1))
        return x

    @override
    def estimate_noise(self, y: Tensor) -> float:
        """Estimate the noise from redundant rows, or else from the modes of lowest variance.

        The result is 0 where noise cannot be separated from the image: with a square, invertible
        matrix, and with a few low-frequency patterns that any image excites strongly.
        """
        samples = y.flatten(0, -2)
        samples = samples[samples.any(dim=1)]  # zero padding carries no noise
        row_count, rank = self.modes.shape
        if not len(samples):
            return 0.0
        coefficients = samples @ self.modes
        if row_count > rank:
            residual = samples - coefficients @ self.modes.T
            return float(residual.square().sum().div(len(samples) * (row_count - rank)).sqrt())
        typical_variance = CONTRAST_POWER * self.singular_values.median() ** 2
        if self.ratio == 1 or self.mode_variances[0] > typical_variance:
            return 0.0
        return estimate_noise_floor(coefficients, self.mode_variances)

    @override
    def list_warnings(self, estimate: Tensor) -> list[str]:
        warnings = []
        if self.basis.sum(dim=1).square().sum() < 1e-6 * self.basis.shape[1]:
            warnings.append(
                "The matrix does not measure a block's mean brightness, so that is a guess."
            )
        size = self.block_size
        blocks = to_blocks(estimate[:, 0], size).unflatten(-1, (size, size))
        if min(blocks.shape[1:3]) > 2 and _measure_seams(blocks) > 2 * _measure_seams(blocks.mT):
            warnings.append(
                "Blocks would join better if transposed. If the matrix was made for blocks "
                "flattened by columns, as in MATLAB, read the file with flattened='columns'."
            )
        return warnings

    @override
    def split_measurement(
        self, y: Tensor, rng: np.random.Generator, fraction: float
    ) -> tuple[LinearOperator, Tensor, Tensor]:
        """Hold out rows, except the quarter of highest variance, which the others cannot replace."""
        row_variances = (self.modes.square() @ self.mode_variances).cpu()
        row_count = len(row_variances)
        if row_count < 2:
            raise Error("A matrix of one row leaves no samples to hold out for validation.")
        candidates = row_variances.argsort(stable=True)[: math.ceil(0.75 * row_count)].numpy()
        validation_count = max(round(fraction * row_count), 1)
        train_mask = torch.ones(row_count, dtype=torch.bool, device=y.device)
        train_mask[rng.choice(candidates, validation_count, replace=False)] = False
        return self.apply_sample_mask(train_mask), y[..., train_mask], (~train_mask).float()

    @override
    def apply_sample_mask(self, mask: Tensor) -> Self:
        """Return the operator of the rows at which ``mask``, of shape ``(M,)``, is true."""
        return self.from_matrix(self.matrix[mask]).to(self.matrix.device, self.matrix.dtype)


def _measure_seams(blocks: Tensor) -> Tensor:
    """Return the mean discontinuity between ``(batch, rows, columns, B, B)`` blocks."""
    vertical_jumps = blocks[:, 1:, :, 0] - blocks[:, :-1, :, -1]
    horizontal_jumps = blocks[:, :, 1:, :, 0] - blocks[:, :, :-1, :, -1]
    return vertical_jumps.abs().mean() + horizontal_jumps.abs().mean()


def _diagonalize_gram(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Return eigenvalues and eigenvectors, without a decomposition if ``gram`` is diagonal."""
    diagonal = gram.diagonal()
    if (gram - diagonal.diag()).abs().max() <= 1e-13 * diagonal.max():
        return diagonal, torch.eye(len(gram), dtype=gram.dtype)
    eigenvalues, eigenvectors = torch.linalg.eigh(gram)
    return eigenvalues, eigenvectors
