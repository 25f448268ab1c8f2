"""Positive and negative patterns: how a micromirror device shows a signed matrix."""

import numpy as np

Pairing = tuple[slice, slice]
INTERLEAVED: Pairing = (slice(0, None, 2), slice(1, None, 2))


def quantise_patterns(matrix: np.ndarray, bits: int) -> np.ndarray:
    """Return ``(2 M, B²)`` unsigned patterns: each row's positive, then its negative part.

    Each row has its own scale, and is clipped where that loses less than rounding.

    Parameters
    ----------
    matrix
        ``(M, B²)``, signed.
    bits
        The bit depth, up to 16.
    """
    max_level = 2**bits - 1
    magnitudes = np.abs(matrix)
    step_sizes = (
        magnitudes.max(axis=1, keepdims=True) / max_level * np.linspace(0.2, 1, 17)[:, None, None]
    )
    levels = np.minimum(np.rint(magnitudes / step_sizes), max_level)
    best_indices = np.square(levels * step_sizes - magnitudes).sum(axis=2).argmin(axis=0)
    quantised = levels[best_indices, np.arange(len(matrix))].astype(
        np.uint8 if bits <= 8 else np.uint16
    )
    return np.stack([quantised * (matrix > 0), quantised * (matrix < 0)], axis=1).reshape(
        -1, magnitudes.shape[1]
    )


def find_pairs(matrix: np.ndarray) -> Pairing | None:
    """Return the slices of the positive and the negative rows, or None if there are no pairs.

    The rows of a pair have disjoint supports. Raster scans share that property, so pairs
    must also cover much of the block, and overlap other pairs.

    Parameters
    ----------
    matrix
        ``(M, B²)``. Pairs are interleaved, or all positive rows come first.
    """
    pair_count = len(matrix) // 2
    if len(matrix) % 2 or matrix.min() < 0:
        return None
    support = matrix > 0
    if support.sum() <= max(1.5, 0.3 * pair_count) * support.shape[1]:
        return None
    for positive, negative in (INTERLEAVED, (slice(pair_count), slice(pair_count, None))):
        measures_mean = np.any(matrix[positive].sum(axis=1) != matrix[negative].sum(axis=1))
        if measures_mean and not np.any(support[positive] & support[negative]):
            return positive, negative
    return None
