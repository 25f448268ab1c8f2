"""The standard sensing matrices. Rows are square patterns, flattened by rows."""

import math
from typing import Literal

import numpy as np

from napari_unrolled_cs.core.walsh import make_sylvester_matrix

HadamardOrder = Literal["sequency", "natural", "random"]


def compute_row_count(ratio: float, block_size: int) -> int:
    """Return ``⌈ratio · block_size²⌉``, the measurements per block, rounded as in UFC-Net."""
    return max(1, math.ceil(round(ratio * block_size**2, 6)))


def make_gaussian_matrix(row_count: int, block_size: int, rng: np.random.Generator) -> np.ndarray:
    """Return an ``(M, B²)`` Gaussian matrix with orthonormalised rows.

    Parameters
    ----------
    row_count
        The number M of measurements per block.
    block_size
        The side B of a block, in pixels.
    rng
        The source of randomness.
    """
    return np.linalg.qr(rng.standard_normal((block_size**2, row_count)))[0].T


def make_binary_matrix(row_count: int, block_size: int, rng: np.random.Generator) -> np.ndarray:
    """Return an ``(M, B²)`` matrix of zeros and ones, each with probability 0.5.

    Parameters
    ----------
    row_count
        The number M of measurements per block.
    block_size
        The side B of a block, in pixels.
    rng
        The source of randomness.
    """
    return rng.integers(0, 2, (row_count, block_size**2)).astype(np.float64)


def make_hadamard_matrix(
    row_count: int, block_size: int, rng: np.random.Generator, order: HadamardOrder = "sequency"
) -> np.ndarray:
    """Return ``(M, B²)`` orthonormal 2-D Walsh-Hadamard patterns, the constant one first.

    Parameters
    ----------
    row_count
        The number M of measurements per block.
    block_size
        The side B of a block, in pixels.
    rng
        The source of randomness.
    order
        ``sequency`` sorts by the number of sign changes, ``natural`` is Sylvester's order, and
        ``random`` shuffles all but the constant pattern.
    """
    basis = make_sylvester_matrix(block_size)
    pattern_indices = np.arange(block_size**2)
    if order == "sequency":
        sequency = np.count_nonzero(np.diff(basis), axis=1)
        pattern_indices = np.argsort(np.add.outer(sequency, sequency), axis=None, kind="stable")
    elif order == "random":
        rng.shuffle(pattern_indices[1:])
    row_indices, column_indices = np.divmod(pattern_indices[:row_count], block_size)
    return (basis[row_indices, :, None] * basis[column_indices, None, :]).reshape(
        row_count, -1
    ) / block_size
