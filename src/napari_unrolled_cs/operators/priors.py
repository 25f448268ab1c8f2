"""Gaussian priors on greyscale images with a data range of 1."""

import math

import torch
from torch import Tensor, fft

CORRELATION = 0.95
"""The correlation of two pixels is this to the power of their distance."""
CONTRAST_POWER = 0.03
"""The variance of a pixel about its local mean."""
MEAN_POWER = 0.25
"""The expected square of the local mean."""
PRIOR_POWER = CONTRAST_POWER + MEAN_POWER
CORNER_FREQUENCY = 0.01
"""The power law is flat below this frequency, in cycles per pixel."""
CHUNK_PIXELS = 2**15


def apply_covariance(blocks: Tensor) -> Tensor:
    """Multiply flattened square ``blocks``, ``(n, B²)``, by the prior's covariance.

    The covariance is a convolution, so its ``B² x B²`` matrix is never built.
    """
    size = math.isqrt(blocks.shape[1])
    padded_shape = (2 * size, 2 * size)
    offsets = fft.fftfreq(2 * size, 1 / (2 * size), dtype=blocks.dtype, device=blocks.device)
    kernel = CONTRAST_POWER * CORRELATION ** torch.hypot(offsets[:, None], offsets)
    spectrum = fft.rfft2(kernel).real
    chunks = []
    for chunk in blocks.reshape(-1, size, size).split(max(1, CHUNK_PIXELS // size**2)):
        filtered = fft.irfft2(fft.rfft2(chunk, padded_shape) * spectrum, padded_shape)
        chunks.append(filtered[:, :size, :size].flatten(1))
    return torch.cat(chunks) + MEAN_POWER * blocks.sum(dim=1, keepdim=True)


def compute_power_law(*frequencies: Tensor) -> Tensor:
    """Return the power spectrum of a natural image, up to a factor.

    It falls as ``|f|^-(ndim + 0.7)``, so that a slice of a volume has the spectrum of an image.

    Parameters
    ----------
    *frequencies
        One vector for each spatial axis, in cycles per pixel.
    """
    squared_radius = frequencies[0].square()
    for axis_frequencies in frequencies[1:]:
        squared_radius = squared_radius[..., None] + axis_frequencies.square()
    return (squared_radius + CORNER_FREQUENCY**2) ** (-(len(frequencies) + 0.7) / 2)
