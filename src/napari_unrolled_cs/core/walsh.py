"""Hadamard matrices, in Sylvester's order and in sequency order."""

import numpy as np

from napari_unrolled_cs.core.errors import Error


def make_sylvester_matrix(size: int) -> np.ndarray:
    """Return the ``(size, size)`` float64 Hadamard matrix of ±1. ``size`` is a power of 2."""
    from scipy.linalg import hadamard

    if size & (size - 1):
        raise Error(f"Hadamard patterns need a block size that is a power of 2, not {size}.")
    return np.asarray(hadamard(size), np.float64)


def make_walsh_matrix(size: int) -> np.ndarray:
    """Return the ``(size, size)`` Hadamard matrix, with rows sorted by their sign changes."""
    matrix = make_sylvester_matrix(size)
    return matrix[np.argsort(np.count_nonzero(np.diff(matrix), axis=1))]
