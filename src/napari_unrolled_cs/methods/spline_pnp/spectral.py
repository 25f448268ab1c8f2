"""The spectral norm of a 3x3 convolution, from its frequency response.

On an image of any size, with zero padding, a convolution is a restriction of the one on the whole
plane, whose norm is the largest singular value of its response at any frequency.
"""

import math

import torch
from torch import Tensor

TRAINING_GRID_SIZE = 8
SOFTMAX_TEMPERATURE = 0.002
"""Singular values within about this fraction of the largest all receive a gradient."""
ROUNDING_MARGIN = 1e-5
"""Far above the relative error of a response's largest singular value in float32."""


def compute_certified_norm(kernel: Tensor) -> float:
    """Return an upper bound on the spectral norm, for every image size.

    For unit vectors ``u`` and ``v``, the real part of ``uᴴ K(ω) v`` is a trigonometric polynomial
    of degree one in each frequency. Such a polynomial exceeds its maximum over ``n`` uniform
    points by a factor of at most ``1 / cos(π / n)`` (Ehlich and Zeller 1966), once for each axis.

    Parameters
    ----------
    kernel
        ``(out_channels, in_channels, 3, 3)``.
    """
    point_count = 256 if 1 in kernel.shape[:2] else 64
    frequencies = torch.arange(point_count, dtype=torch.float64) / point_count
    half_frequencies = frequencies[: point_count // 2 + 1]
    response = _compute_response(kernel.detach().cpu(), frequencies, half_frequencies)
    grid_norm = float(torch.linalg.eigvalsh(response.mH @ response).max()) ** 0.5
    return grid_norm / math.cos(math.pi / point_count) ** 2 * (1 + ROUNDING_MARGIN)


def compute_training_norm(kernel: Tensor) -> Tensor:
    """Return the spectral norm on a coarse grid with a random offset, with a smooth gradient.

    A trained layer has hundreds of singular values near its largest. The exact gradient would
    act on one of them per step, so this has the gradient of their soft maximum.

    Parameters
    ----------
    kernel
        ``(out_channels, in_channels, 3, 3)``.
    """
    grid = (torch.arange(TRAINING_GRID_SIZE) + torch.rand(2, 1)) / TRAINING_GRID_SIZE
    response = _compute_response(kernel.cpu(), grid[0], grid[1, : TRAINING_GRID_SIZE // 2])
    with torch.no_grad():
        eigenvalues, eigenvectors = torch.linalg.eigh(response.mH @ response)
        singular_values = eigenvalues.clamp_min(1e-12).sqrt()
        logits = singular_values / (SOFTMAX_TEMPERATURE * singular_values.max())
        weights = logits.flatten().softmax(dim=0).view_as(logits) / singular_values
        direction = response @ (eigenvectors * weights[:, None]) @ eigenvectors.mH
    soft_maximum = (direction.conj() * response).real.sum()
    return (soft_maximum * (singular_values.max() / soft_maximum.detach())).to(kernel.device)


def _compute_response(
    kernel: Tensor, row_frequencies: Tensor, column_frequencies: Tensor
) -> Tensor:
    """Return one tall matrix for each pair of frequencies. Half of the plane suffices, by symmetry."""
    row_phases = torch.exp(2j * math.pi * row_frequencies[:, None] * torch.arange(3))
    column_phases = torch.exp(2j * math.pi * column_frequencies[:, None] * torch.arange(3))
    phases = torch.kron(row_phases, column_phases).to(torch.complex64)
    tall = kernel if len(kernel) >= kernel.shape[1] else kernel.transpose(0, 1)
    return (phases @ tall.reshape(-1, 9).T.to(phases.dtype)).unflatten(1, tall.shape[:2])
