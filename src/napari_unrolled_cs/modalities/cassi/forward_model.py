"""The CASSI forward model: masked bands, each shifted to the right, summed on one detector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, cast

import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.core.measurement import Tile
from napari_unrolled_cs.modalities.cassi.dispersion import compute_taps, unshift_masks
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import apply_with_adjoint_gradient

_TENSOR_FIELDS = ("mask", "detector_masks", "sample_mask")


class _MaskedTap(NamedTuple):
    band: int
    columns: slice
    """On the detector."""
    weight: float
    mask: Tensor


@dataclass(frozen=True, eq=False)
class DispersionOperator(LinearOperator):
    """``y[i, j + c·step] = Σ_c mask[c, i, j] · x[c, i, j]``, for ``step >= 0``.

    Images are ``(batch, bands, H, W)`` and samples ``(batch, H, W + ⌈step·(bands − 1)⌉)``. A band
    with a fractional shift is interpolated linearly between two columns.
    """

    mask: Tensor
    """``(1 or batch, bands, H, W)``. A mask that all bands share is an expanded view."""
    step: float
    """The dispersion, in pixels per band."""
    detector_masks: Tensor | None = None
    """Masks in detector coordinates, ``(1 or batch, bands, H, detector width)``. If present they
    define the operator, and ``mask`` only approximates them."""
    sample_mask: Tensor | None = None
    """``(1 or batch, H, detector width)``: 1 where a sample is measured."""
    is_mask_inexact: bool = False
    """Whether the mask was corrected by an estimated kernel, and so is approximate."""

    @classmethod
    def from_detector_masks(cls, detector_masks: Tensor, step: float) -> Self:
        """Return the operator of ``detector_masks``, which act after a fractional ``step``."""
        return cls(torch.stack(unshift_masks(detector_masks, step), dim=1), step, detector_masks)

    @property
    def band_count(self) -> int:
        """The number of bands."""
        return self.mask.shape[1]

    @property
    def detector_width(self) -> int:
        """The number of columns of the samples."""
        return self.mask.shape[3] + self.taps[-1][1]

    @property
    def has_one_mask(self) -> bool:
        """Whether all bands share one mask, and all samples are measured."""
        return not self.mask.stride(1) and self.sample_mask is None

    @cached_property
    def shared_mask(self) -> Tensor:
        """The mean of the bands' masks, ``(1 or batch, H, W)``."""
        return self.mask.mean(dim=1) if self.mask.stride(1) else self.mask[:, 0]

    @cached_property
    def taps(self) -> list[tuple[int, int, float]]:
        """The band, the column offset and the weight of each term of the sum."""
        return compute_taps(self.band_count, self.step)

    @cached_property
    def gram_diagonal(self) -> Tensor:
        """The diagonal of ``A Aᵀ``, shaped like ``y``. For an integer step, the rest is zero."""
        diagonal = self.mask.new_zeros(len(self.mask), self.mask.shape[2], self.detector_width)
        for tap in self._masked_taps:
            diagonal[..., tap.columns].addcmul_(tap.mask, tap.mask, value=tap.weight**2)
        return diagonal

    @cached_property
    def flat_field(self) -> Tensor:
        """``A 1``, shaped like ``y``: the snapshot of a cube of ones."""
        return self._apply_forward(self.mask.new_ones(()).expand_as(self.mask))

    @cached_property
    @override
    def norm(self) -> float:
        return math.sqrt(float(self.gram_diagonal.max()) * (2 if self.step % 1 else 1))

    @override
    def forward(self, x: Tensor) -> Tensor:
        return apply_with_adjoint_gradient(x, self._apply_forward, self._apply_adjoint)

    @override
    def adjoint(self, y: Tensor) -> Tensor:
        return apply_with_adjoint_gradient(y, self._apply_adjoint, self._apply_forward)

    def compute_transmission(self) -> Tensor:
        """Return ``Aᵀ 1``, shaped like ``mask``: each voxel's transmission to valid samples.

        ``A (d · Aᵀ 1)`` is the diagonal of ``A diag(d) Aᵀ`` for an integer step. For a fractional
        step it is that matrix's row sums, which are an upper bound on it.
        """
        return self._apply_adjoint(torch.ones_like(self.flat_field))

    @override
    def apply_mask(self, y: Tensor) -> Tensor:
        return y if self.sample_mask is None else y * self.sample_mask

    @override
    def apply_sample_mask(self, mask: Tensor) -> Self:
        sample_mask = mask.to(self.mask).reshape(-1, *mask.shape[-2:])
        return replace(self, sample_mask=self.apply_mask(sample_mask))

    @override
    def crop_to_tile(self, tile: Tile) -> Self:
        """Return the operator of the rows of ``tile``. All tiles keep the frame's `norm`."""
        rows = tile.region[0]
        if rows.stop - rows.start == self.mask.shape[2]:
            return self
        tensors = {name: tensor[..., rows, :] for name, tensor in self._get_tensors().items()}
        return self._replace_tensors(tensors)

    @override
    def concatenate(self, others: Sequence[LinearOperator]) -> LinearOperator | None:
        if all(other is self for other in others):
            return self
        if any(type(other) is not type(self) for other in others):
            return None
        operators = cast(list[Self], [self, *others])
        if len({operator._get_batch_key() for operator in operators}) > 1:
            return None
        tensors = {}
        for name, first in self._get_tensors().items():
            items = [getattr(operator, name) for operator in operators]
            if first.stride(1):
                tensors[name] = torch.cat(items)
            else:  # stays an expanded view, which selects the fast paths
                planes = torch.cat([item[:, :1] for item in items])
                tensors[name] = planes.expand(-1, *first.shape[1:])
        return self._replace_tensors(tensors)

    def _get_tensors(self) -> dict[str, Tensor]:
        tensors = {name: getattr(self, name) for name in _TENSOR_FIELDS}
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    def _replace_tensors(self, tensors: dict[str, Tensor]) -> Self:
        return replace(self, **tensors)._set_norm(self.norm)  # type: ignore[arg-type]

    def _get_batch_key(self) -> tuple[object, ...]:
        """Return what the items of a batch must share. Solvers derive step sizes from `norm`."""
        shapes = [(name, tensor.shape) for name, tensor in self._get_tensors().items()]
        return (self.step, self.is_mask_inexact, not self.mask.stride(1), self.norm, *shapes)

    @cached_property
    def _masked_taps(self) -> list[_MaskedTap]:
        masked_taps = []
        for band, offset, weight in self.taps:
            columns = slice(offset, offset + self.mask.shape[3])
            mask = self.mask[:, band]
            if self.detector_masks is not None:
                mask = self.detector_masks[:, band, :, columns]
            if self.sample_mask is not None:
                mask = mask * self.sample_mask[..., columns]
            masked_taps.append(_MaskedTap(band, columns, weight, mask))
        return masked_taps

    def _apply_forward(self, x: Tensor) -> Tensor:
        y = x.new_zeros(len(x), x.shape[2], self.detector_width)
        for tap in self._masked_taps:
            y[..., tap.columns].addcmul_(x[:, tap.band], tap.mask, value=tap.weight)
        return y

    def _apply_adjoint(self, y: Tensor) -> Tensor:
        x = y.new_empty(len(y), *self.mask.shape[1:])
        if self.step % 1 == 0 and self.sample_mask is None:
            bands = y.unfold(2, self.mask.shape[3], int(self.step) or 1).transpose(1, 2)
            return torch.mul(bands, self.mask, out=x)
        x.zero_()
        for tap in self._masked_taps:
            x[:, tap.band].addcmul_(y[..., tap.columns], tap.mask, value=tap.weight)
        return x
