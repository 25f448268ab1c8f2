"""The fusion forward model: separable downsampling of each band, with the guide as side data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.modalities.fusion import resampling
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import TensorMap, apply_with_adjoint_gradient

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BLOCK_ROW_COUNT = 96
PSEUDOINVERSE_DAMPING = 0.004
"""Limits the gain at frequencies that the sensor's blur has almost removed."""


class BandedMatrix:
    """A banded matrix, stored as dense blocks of rows.

    Parameters
    ----------
    matrix
        Dense or sparse.
    device, dtype
        Of the blocks.
    """

    def __init__(
        self, matrix: "np.ndarray | csr_array", device: torch.device, dtype: torch.dtype
    ) -> None:
        self._blocks = []
        for start in range(0, matrix.shape[0], BLOCK_ROW_COUNT):
            rows = matrix[start : start + BLOCK_ROW_COUNT]
            rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
            nonzero = np.flatnonzero(np.abs(rows).max(axis=0) > 1e-7)
            columns = slice(nonzero[0], nonzero[-1] + 1) if len(nonzero) else slice(0, 1)
            block = torch.tensor(rows[:, columns], dtype=dtype, device=device)
            self._blocks.append((columns, block))

    def apply_to_rows(self, image: Tensor) -> Tensor:
        """Return ``matrix @ image``."""
        return torch.cat([block @ image[..., span, :] for span, block in self._blocks], dim=-2)

    def apply_to_columns(self, image: Tensor) -> Tensor:
        """Return ``image @ matrix.T``."""
        return torch.cat([image[..., span] @ block.T for span, block in self._blocks], dim=-1)


class AxisResampler:
    """The maps between the high-resolution and the low-resolution pixels of one axis.

    Parameters
    ----------
    matrix
        The downsampling, ``(low-resolution size, high-resolution size)``.
    centres
        The centres of the low-resolution pixels, in high-resolution pixels.
    device, dtype
        Of the maps.
    """

    def __init__(
        self, matrix: "csr_array", centres: np.ndarray, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.matrix = matrix
        self.centres = centres
        self._device = device
        self._dtype = dtype
        self._upsampling_matrix = resampling.make_upsampling_matrix(centres, matrix.shape[1])
        self.downsampling = BandedMatrix(matrix, device, dtype)
        self.adjoint = BandedMatrix(matrix.T.tocsr(), device, dtype)
        self.upsampling = BandedMatrix(self._upsampling_matrix, device, dtype)

    @cached_property
    def prefilter(self) -> BandedMatrix:
        """The regularised inverse of upsampling followed by downsampling."""
        round_trip = (self.matrix @ self._upsampling_matrix).toarray()
        damping = PSEUDOINVERSE_DAMPING * np.eye(len(round_trip))
        inverse = np.linalg.solve(round_trip.T @ round_trip + damping, round_trip.T + damping)
        return BandedMatrix(inverse, self._device, self._dtype)

    @cached_property
    def gram_eigenpairs(self) -> tuple[Tensor, Tensor]:
        """The eigenvalues and the eigenvectors of ``matrix @ matrix.T``."""
        eigenvalues, eigenvectors = np.linalg.eigh((self.matrix @ self.matrix.T).toarray())
        return (
            torch.tensor(eigenvalues.clip(0), dtype=self._dtype, device=self._device),
            torch.tensor(eigenvectors, dtype=self._dtype, device=self._device),
        )


@dataclass(frozen=True, eq=False)
class GuidedDownsamplingOperator(LinearOperator):
    """``y = downsample(x)`` for each band. The guide informs estimates, and is no part of ``y``.

    Images are ``(batch, bands, H, W)`` and samples ``(batch, bands, h, w)``.
    """

    row_resampler: AxisResampler
    column_resampler: AxisResampler
    guide: Tensor
    """``(1 or batch, C, H, W)``, at most 1 in magnitude."""
    valid_mask: Tensor
    """``(1 or batch, 1, h, w)``: the pixels to fit. The others hold their neighbours' values."""
    response: Tensor | None
    """The spectral response of the guide's channels, ``(C, bands)``, up to a factor."""
    is_denoising: bool
    """Whether the samples are noisy and as fine as the guide."""

    @property
    def ratio(self) -> float:
        """The mean side of a low-resolution pixel, in pixels of the guide."""
        resamplers = (self.row_resampler, self.column_resampler)
        return float(np.mean([np.diff(resampler.centres).mean() for resampler in resamplers]))

    @cached_property
    @override
    def norm(self) -> float:
        max_sums = [
            abs(resampler.matrix).sum(axis=axis).max()
            for resampler in (self.row_resampler, self.column_resampler)
            for axis in (0, 1)
        ]
        return float(np.prod(max_sums) ** 0.5)

    @override
    def forward(self, x: Tensor) -> Tensor:
        return apply_with_adjoint_gradient(x, self._downsample, self.adjoint)

    @override
    def adjoint(self, y: Tensor) -> Tensor:
        y = self.column_resampler.adjoint.apply_to_columns(y)
        return self.row_resampler.adjoint.apply_to_rows(y)

    def upsample_bicubic(self, y: Tensor) -> Tensor:
        """Interpolate ``y`` at the guide's pixels."""
        y = self.column_resampler.upsampling.apply_to_columns(y)
        return self.row_resampler.upsampling.apply_to_rows(y)

    def apply_pseudoinverse(self, y: Tensor) -> Tensor:
        """Return a smooth image that downsamples to ``y``."""
        y = self.column_resampler.prefilter.apply_to_columns(y)
        return self.upsample_bicubic(self.row_resampler.prefilter.apply_to_rows(y))

    @override
    def transform_guide(self, transform: TensorMap) -> Self:
        return replace(self, guide=transform(self.guide))

    @override
    def apply_sample_mask(self, mask: Tensor) -> Self:
        """Restrict ``valid_mask`` to ``mask``. The forward map does not change."""
        return replace(self, valid_mask=self.valid_mask * mask.to(self.valid_mask))

    @override
    def concatenate(self, others: Sequence[LinearOperator]) -> LinearOperator | None:
        if all(other is self for other in others):
            return self
        if any(type(other) is not type(self) for other in others):
            return None
        operators = cast(list[Self], [self, *others])
        # The frames of a measurement share the resamplers, and with them all other fields.
        if any(operator.row_resampler is not self.row_resampler for operator in operators):
            return None
        return replace(
            self,
            guide=torch.cat([operator.guide for operator in operators]),
            valid_mask=torch.cat([operator.valid_mask for operator in operators]),
        )

    def select_item(self, index: int) -> Self:
        """Return the operator of item ``index`` of the batch."""
        if len(self.guide) == 1:
            return self
        return replace(self, guide=self.guide[index, None], valid_mask=self.valid_mask[index, None])

    def _downsample(self, x: Tensor) -> Tensor:
        x = self.row_resampler.downsampling.apply_to_rows(x)
        return self.column_resampler.downsampling.apply_to_columns(x)
