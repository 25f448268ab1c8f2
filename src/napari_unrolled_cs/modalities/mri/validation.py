"""Validation of the arguments of a k-space measurement."""

import numpy as np
from numpy.typing import ArrayLike

from napari_unrolled_cs.core.arrays import as_numeric_array, format_shape, require_finite
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Index

MAX_ZERO_FRACTION = 0.1
"""Of the central samples inside a mask. Rounding to integers gives a few exact zeros."""


def validate_mask(
    value: ArrayLike, stack_shape: Index, grid: Index, coil_axis: int | None
) -> np.ndarray:
    """Return a boolean sampling mask whose last axes have the shape ``grid``.

    Parameters
    ----------
    value
        Non-zero where sampled. It broadcasts with the data, with or without their coil axis.
    stack_shape, grid
        The stack axes and the transformed axes of the data.
    coil_axis
        The coil axis of the data, if they have one.
    """
    mask = require_finite(as_numeric_array(value, "mask", "biufc"), "mask") != 0
    provided_shape = mask.shape
    expected_shape = stack_shape + grid
    if coil_axis is not None and mask.ndim == len(expected_shape) + 1:
        mask = mask.any(axis=coil_axis)
    if mask.ndim == 1 and len(mask) == grid[-2] != grid[-1]:
        mask = mask[:, None]
    size_pairs = zip(mask.shape[::-1], expected_shape[::-1], strict=False)
    is_broadcastable = all(actual in (1, expected) for actual, expected in size_pairs)
    if not 0 < mask.ndim <= len(expected_shape) or not is_broadcastable:
        raise Error(
            f"A {format_shape(provided_shape)} mask does not fit k-space of "
            f"{format_shape(expected_shape)}."
        )
    if not mask.any():
        raise Error("The mask keeps no sample: it is all zeros.")
    return np.broadcast_to(mask, mask.shape[: -len(grid)] + grid)


def is_mask_contradicted(mask: np.ndarray, nonzero: np.ndarray) -> bool:
    """Return whether many samples inside a mask are exactly zero, and so were not measured.

    Only the central half of each axis counts, up to the outermost non-zero samples, so that zero
    padding, partial Fourier and elliptical scans pass.

    Parameters
    ----------
    mask
        Boolean, with the zero frequency at ``size // 2``.
    nonzero
        Of the same shape: whether any coil has a non-zero sample inside the mask.
    """
    center = tuple(slice(size // 4, size - size // 4) for size in mask.shape)
    coordinates = np.nonzero(nonzero[center])
    if not coordinates[0].size:
        return False
    box = tuple(slice(indices.min(), indices.max() + 1) for indices in coordinates)
    mask = mask[center][box]
    nonzero = nonzero[center][box]
    if nonzero.sum() >= (1 - MAX_ZERO_FRACTION) * mask.sum():
        return False
    # The spectrum of a noise-free rectangle has lines of exact zeros across every axis.
    other_axes = [tuple(set(range(mask.ndim)) - {axis}) for axis in range(mask.ndim)]
    return not all(
        size == 1 or (mask.any(axes) & ~nonzero.any(axes)).any()
        for size, axes in zip(mask.shape, other_axes, strict=True)
    )


def validate_crop(shape: ArrayLike, grid: Index) -> Index:
    """Return ``shape`` as a tuple of positive integers that do not exceed ``grid``."""
    sizes = np.ravel(shape)
    if (
        sizes.dtype.kind not in "iu"
        or len(sizes) != len(grid)
        or not all((sizes > 0) & (sizes <= grid))
    ):
        raise Error(f"The shape {shape!r} is not a crop of the {format_shape(grid)} field of view.")
    return tuple(sizes.tolist())


def validate_square_matrix(value: ArrayLike, size: int, name: str) -> np.ndarray:
    """Return ``value`` as a finite ``(size, size)`` matrix. Errors refer to it as ``name``."""
    matrix = np.atleast_2d(require_finite(as_numeric_array(value, name, "iufc"), name))
    if matrix.shape != (size, size):
        raise Error(f"The {name} must be {size}×{size}, not {format_shape(matrix.shape)}.")
    return matrix
