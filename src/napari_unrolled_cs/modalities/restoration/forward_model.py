"""The restoration forward model: blur, binning and missing pixels, with no periodic boundary."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import torch
from torch import Tensor, fft
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.core.measurement import Tile
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import apply_with_adjoint_gradient
from napari_unrolled_cs.operators.transforms import get_fast_fft_size

FFT_MARGIN = 11
"""Pixels beyond the kernel's size that separate opposite borders on the periodic FFT grid."""
MAX_BLOCK_SIZE = 384
"""A larger volume is blurred in blocks of this side, which bounds the memory of the FFTs."""


@dataclass(frozen=True, eq=False)
class ConvolutionOperator(LinearOperator):
    """``y = mask · bin(kernel * x)``, with a valid convolution and ``bin`` the mean of blocks.

    So ``x`` exceeds the field of view by the kernel's radius, unless it is zero-padded instead.
    Images and samples are ``(batch, channels, *spatial)``, with the two or three axes of the kernel.
    """

    kernel: Tensor
    factor: int
    """The side of a block. It is 1 for a volume."""
    data_shape: tuple[int, ...]
    """The spatial shape of the samples."""
    padding: tuple[int, ...] = (0, 0, 0, 0)
    """The zeros before and after ``x`` along each spatial axis, starting with the last."""
    mask: Tensor | None = None
    """``(1 or batch, 1 or channels, *data_shape)``: 1 where a sample is measured."""

    @cached_property
    @override
    def norm(self) -> float:
        return float(self.kernel.abs().sum()) / self.factor

    @property
    @override
    def is_identity(self) -> bool:
        return not self.has_blur and self.factor == 1 and self.mask is None

    @property
    def has_blur(self) -> bool:
        """Whether the kernel has more than one entry."""
        return self.kernel.numel() > 1

    @cached_property
    def image_shape(self) -> list[int]:
        """The spatial shape of ``x``."""
        return [
            size * self.factor + self.kernel.shape[axis] - 1 - sum(self.get_padding(axis))
            for axis, size in enumerate(self.data_shape)
        ]

    @cached_property
    def fft_shape(self) -> list[int]:
        """The shape of the periodic grid of the FFTs, in pixels of ``x``."""
        return [
            self.factor * get_fast_fft_size(size + math.ceil((extent + FFT_MARGIN) / self.factor))
            for size, extent in zip(self.data_shape, self.kernel.shape, strict=True)
        ]

    @cached_property
    def transfer(self) -> Tensor:
        """The transfer function of blur and binning. Output ``i`` reads the pixels from ``i`` on."""
        spectrum = fft.rfftn(self.kernel.flip(*range(self.kernel.ndim)), self.fft_shape)
        if self.factor > 1:
            box = self.kernel.new_full((self.factor, self.factor), self.factor**-2)
            spectrum = spectrum * fft.rfftn(box, self.fft_shape)
        return spectrum.conj().resolve_conj()

    def get_padding(self, axis: int) -> tuple[int, ...]:
        """Return the zeros before and after ``x`` along the spatial ``axis``, counted from 0."""
        start = 2 * (self.kernel.ndim - 1 - axis)
        return self.padding[start : start + 2]

    @override
    def forward(self, x: Tensor) -> Tensor:
        return apply_with_adjoint_gradient(x, self._apply_forward, self._apply_adjoint)

    @override
    def adjoint(self, y: Tensor) -> Tensor:
        return apply_with_adjoint_gradient(y, self._apply_adjoint, self._apply_forward)

    def filter_samples(self, y: Tensor, response: Tensor) -> Tensor:
        """Upsample ``y`` with zeros, multiply its spectrum by ``response``, and crop it like ``x``."""
        if self.factor > 1:
            upsampled = y.new_zeros(*y.shape[:2], *(self.factor * size for size in y.shape[2:]))
            upsampled[..., :: self.factor, :: self.factor] = y
            y = upsampled
        filtered = apply_periodic_filter(y, response, self.fft_shape)
        starts = [self.get_padding(axis)[0] for axis in range(self.kernel.ndim)]
        stops = [start + size for start, size in zip(starts, self.image_shape, strict=True)]
        return filtered[:, :, *map(slice, starts, stops)]

    def compute_sample_covariance(self, image_power: Tensor) -> Tensor:
        """Return the samples' covariance by lag, for a stationary scene of spectrum ``image_power``."""
        covariance = fft.irfftn(self.transfer.abs().square() * image_power, self.fft_shape)
        return covariance[..., :: self.factor, :: self.factor]

    def crop_to_samples(self, values: Tensor) -> Tensor:
        """Return the first ``data_shape`` entries of ``values``."""
        return values[:, :, *map(slice, self.data_shape)]

    @override
    def apply_mask(self, y: Tensor) -> Tensor:
        return y if self.mask is None else y * self.mask

    @override
    def apply_sample_mask(self, mask: Tensor) -> Self:
        mask = mask.to(self.kernel.dtype).reshape(1, -1, *self.data_shape)
        return replace(self, mask=self.apply_mask(mask))._set_norm(self.norm)

    @override
    def crop_to_fov(self, x: Tensor) -> Tensor:
        spans = []
        for axis, size in enumerate(self.data_shape):
            start = max((self.kernel.shape[axis] - 1) // 2 - self.get_padding(axis)[0], 0)
            spans.append(slice(start, start + size * self.factor))
        return x[:, :, *spans]

    @override
    def crop_to_tile(self, tile: Tile) -> Self:
        spans = tile.samples[1:]
        data_shape = tuple(span.stop - span.start for span in spans)
        if data_shape == self.data_shape:
            return self
        padding: tuple[int, ...] = ()
        for axis, samples in enumerate(spans):
            start = samples.start * self.factor - self.get_padding(axis)[0]
            stop = start + data_shape[axis] * self.factor + self.kernel.shape[axis] - 1
            padding = (tile.region[axis].start - start, stop - tile.region[axis].stop, *padding)
        mask = None if self.mask is None else self.mask[:, :, *spans]
        cropped = replace(self, data_shape=data_shape, padding=padding, mask=mask)
        return cropped._set_norm(self.norm)

    @override
    def concatenate(self, others: Sequence[LinearOperator]) -> LinearOperator | None:
        if any(type(other) is not type(self) for other in others):
            return None
        operators = cast(list[Self], [self, *others])
        if len({operator._get_batch_key() for operator in operators}) > 1:
            return None
        if all(operator.mask is self.mask for operator in operators):
            return self
        masks = cast(list[Tensor], [operator.mask for operator in operators])
        return replace(self, mask=torch.cat(masks))._set_norm(self.norm)

    def _get_batch_key(self) -> tuple[object, ...]:
        """Return what the items of a batch must share. The mask's shape selects the algorithms."""
        mask_shape = None if self.mask is None else self.mask.shape
        return (id(self.kernel), self.factor, self.data_shape, self.padding, mask_shape)

    def _apply_forward(self, x: Tensor) -> Tensor:
        if not self.has_blur:
            return self.apply_mask(functional.avg_pool2d(x, self.factor) if self.factor > 1 else x)
        padded = functional.pad(x, self.padding) if any(self.padding) else x
        if self.kernel.ndim == 3 and max(self.data_shape) > MAX_BLOCK_SIZE:
            return self.apply_mask(self._blur_in_blocks(padded))
        blurred = apply_periodic_filter(padded, self.transfer, self.fft_shape)
        return self.apply_mask(self.crop_to_samples(blurred[..., :: self.factor, :: self.factor]))

    def _blur_in_blocks(self, padded: Tensor) -> Tensor:
        """Return the valid convolution of ``padded`` by the overlap-save method."""
        shape = tuple(math.ceil(n / math.ceil(n / MAX_BLOCK_SIZE)) for n in self.data_shape)
        operator = ConvolutionOperator(self.kernel, 1, shape, (0, 0) * len(shape))
        spans = [
            [slice(start, start + step) for start in (*range(0, size - step, step), size - step)]
            for size, step in zip(self.data_shape, shape, strict=True)
        ]
        blurred = padded.new_empty(*padded.shape[:2], *self.data_shape)
        for block in itertools.product(*spans):
            extents = zip(block, operator.image_shape, strict=True)
            region = [slice(span.start, span.start + extent) for span, extent in extents]
            blurred[:, :, *block] = operator.forward(padded[:, :, *region])
        return blurred

    def _apply_adjoint(self, y: Tensor) -> Tensor:
        y = self.apply_mask(y)
        if not self.has_blur:
            return functional.interpolate(y / self.factor**2, scale_factor=self.factor)
        return self.filter_samples(y, self.transfer.conj())


def apply_periodic_filter(values: Tensor, response: Tensor, fft_shape: Sequence[int]) -> Tensor:
    """Zero-pad ``values`` to ``fft_shape``, and multiply their real FFT by ``response``."""
    return fft.irfftn(fft.rfftn(values, fft_shape) * response, fft_shape)
