"""Fixed linear transforms of images: the DCT, channel mixing and Gaussian blur."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def get_fast_fft_size(size: int) -> int:
    """Return the smallest multiple of 4 that is at least ``size`` and has no prime factor above 7."""
    return next(n for n in range(size + -size % 4, 2 * size + 5, 4) if 210**20 % n == 0)


def make_dct_matrix(size: int) -> Tensor:
    """Return the orthonormal DCT-II basis as the columns of a float64 ``(size, size)`` matrix."""
    indices = torch.arange(size, dtype=torch.float64)
    basis = torch.cos(math.pi * (indices[:, None] + 0.5) * indices / size)
    return basis / basis.norm(dim=0)


def apply_separable_matrices(matrices: Sequence[Tensor], x: Tensor) -> Tensor:
    """Multiply each of the last two or three axes of ``x`` by its own entry of ``matrices``."""
    x = matrices[-2] @ x @ matrices[-1].T
    if len(matrices) == 3:
        x = (matrices[0] @ x.flatten(-2)).unflatten(-1, x.shape[-2:])
    return x


def mix_channels(matrix: Tensor, image: Tensor) -> Tensor:
    """Multiply each pixel of ``image``, ``(batch, C, *spatial)``, by ``matrix``, ``(K, C)``."""
    mixed = torch.bmm(matrix.expand(len(image), -1, -1), image.flatten(2))
    return mixed.unflatten(2, image.shape[2:])


def apply_gaussian_blur(image: Tensor, sigma: float) -> Tensor:
    """Blur ``image``, ``(batch, C, H, W)``, by ``sigma`` pixels, with replicated borders."""
    radius = math.ceil(2.5 * sigma)
    channel_count = image.shape[1]
    offsets = torch.arange(-radius, radius + 1, device=image.device)
    kernel = torch.exp(-0.5 * (offsets / sigma) ** 2)
    kernel = kernel.to(torch.promote_types(kernel.dtype, image.dtype))
    kernel = (kernel / kernel.sum()).expand(channel_count, 1, 1, -1)
    image = functional.pad(image, [radius] * 4, "replicate")
    image = functional.conv2d(image, kernel, groups=channel_count)
    return functional.conv2d(image, kernel.mT, groups=channel_count)
