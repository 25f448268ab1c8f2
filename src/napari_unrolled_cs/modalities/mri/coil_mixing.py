"""Linear combinations of coils: noise whitening and coil compression."""

import numpy as np
import torch
from torch import Tensor

MAX_COIL_COUNT = 12
"""More coils are compressed to this many virtual coils."""


def compute_whitening_matrix(covariance: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return the matrix that whitens the coils' noise and preserves its mean variance.

    Parameters
    ----------
    covariance
        Of the noise, ``(coils, coils)``.
    dtype
        The precision of the result's real and imaginary parts.
    """
    mean_variance = np.abs(np.diag(covariance)).mean() or 1
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / mean_variance)
    # A dead coil has no noise, so its weight must be limited.
    matrix = (eigenvectors / np.sqrt(eigenvalues.clip(1e-3))) @ eigenvectors.conj().T
    return torch.tensor(matrix, dtype=dtype.to_complex())


def compute_compression_matrix(maps: Tensor, whitening_matrix: Tensor | None) -> Tensor:
    """Return the matrix that whitens the coils and keeps their principal components.

    Parameters
    ----------
    maps
        ``(batch, depth, coils, H, W)``.
    whitening_matrix
        ``(coils, coils)``, or None if the noise is white.

    Returns
    -------
    Tensor
        ``(min(coils, MAX_COIL_COUNT), coils)``.
    """
    coil_count = maps.shape[2]
    if whitening_matrix is None:
        whitening_matrix = torch.eye(coil_count, dtype=maps.dtype, device=maps.device)
    if coil_count <= MAX_COIL_COUNT:
        return whitening_matrix
    whitened_maps = whitening_matrix @ maps[..., ::3, ::3].movedim(2, 0).flatten(1)
    _, eigenvectors = torch.linalg.eigh((whitened_maps @ whitened_maps.mH).cpu())
    return eigenvectors[:, -MAX_COIL_COUNT:].mH.to(maps.device) @ whitening_matrix


def mix_coils(matrix: Tensor, values: Tensor) -> Tensor:
    """Multiply the coil axis of ``values``, ``(batch, depth, coils, H, W)``, by ``matrix``."""
    return (matrix @ values.flatten(3)).unflatten(3, values.shape[3:])
