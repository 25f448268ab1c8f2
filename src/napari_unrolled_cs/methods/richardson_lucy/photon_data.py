"""Conversion between a convolution operator's layout and a periodic grid, in 2-D and 3-D."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from napari_unrolled_cs.modalities.restoration.forward_model import ConvolutionOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel


@dataclass(frozen=True)
class PhotonData:
    """Samples without the offset, whose noise variance is ``gain * signal + read_std**2``."""

    signal: Tensor
    """``(batch, channels, *spatial)``, zero where ``mask`` is."""
    mask: Tensor | None
    """1 where a sample is measured, in the shape of ``signal``. None if all are."""
    kernel: Tensor
    """``spatial``: non-negative with unit sum, centred at ``shape // 2``."""
    gain: float
    read_std: float

    def compute_variance(self, signal: Tensor) -> Tensor:
        """Return the noise variance at each value of the noise-free ``signal``."""
        return self.gain * signal.clamp_min(0) + self.read_std**2


def build_photon_data(y: Tensor, operator: ConvolutionOperator, noise: NoiseModel) -> PhotonData:
    """Return the samples ``y`` of ``operator`` without the offset of ``noise``."""
    response: Tensor | float = 1.0
    if noise.offset and any(operator.padding):
        response = operator.forward(y.new_ones(*y.shape[:2], *operator.image_shape))
    kernel = operator.kernel.clamp_min(0)
    return PhotonData(
        signal=operator.apply_mask(y - noise.offset * response),
        mask=None if operator.mask is None else operator.mask.expand_as(y),
        kernel=kernel / kernel.sum(),
        gain=noise.gain,
        read_std=noise.read_std if noise.gain else noise.std,
    )


def compute_image_indices(operator: ConvolutionOperator, grid_shape: Sequence[int]) -> list[Tensor]:
    """Return the index of each of the operator's pixels on a periodic grid, for each axis.

    Parameters
    ----------
    operator
        Its image exceeds its samples by the kernel's radius, less its zero padding.
    grid_shape
        The spatial shape of a grid whose index 0 is the first sample.
    """
    indices = []
    for axis, size in enumerate(operator.image_shape):
        start = operator.get_padding(axis)[0] - (operator.kernel.shape[axis] - 1) // 2
        coordinates = torch.arange(start, start + size, device=operator.kernel.device)
        indices.append(coordinates % grid_shape[axis])
    return indices


def gather_image(estimate: Tensor, operator: ConvolutionOperator, offset: float) -> Tensor:
    """Return a new image for ``operator``, no lower than ``offset``.

    Parameters
    ----------
    estimate
        ``(batch, channels, *grid)`` without the offset, with the first sample at index 0.
    operator
        Defines the layout of the result.
    offset
        The image value with no light.
    """
    for dim, indices in enumerate(compute_image_indices(operator, estimate.shape[2:]), 2):
        estimate = estimate.index_select(dim, indices)
    return estimate.clamp_min_(0).add_(offset)


def embed_psf(kernel: Tensor, grid_shape: Sequence[int]) -> Tensor:
    """Crop or pad a centred ``kernel`` to ``grid_shape``, with unit sum and its centre at index 0."""
    padding: list[int] = []
    for size, grid_size in zip(kernel.shape, grid_shape, strict=True):
        before = grid_size // 2 - size // 2
        padding = [before, grid_size - size - before, *padding]
    psf = torch.fft.ifftshift(functional.pad(kernel, padding))
    return psf / psf.sum().clamp_min(1e-30)
