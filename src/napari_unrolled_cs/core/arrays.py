"""Validation of input arrays, which may be lazy: Dask, Zarr, HDF5 or memory-mapped."""

from typing import Any

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array, load_array


def format_shape(shape: tuple[int, ...]) -> str:
    """Return ``shape`` as text for messages, such as ``64×48``."""
    return "×".join(map(str, shape)) or "a single number"


def as_numeric_array(value: Array, name: str, kinds: str = "biuf") -> Array:
    """Return a non-empty numeric array: a read-only view, or a lazy array that is not read.

    Parameters
    ----------
    value
        An array, a tensor, a sparse matrix or nested sequences.
    name
        The name of the argument, for error messages.
    kinds
        The accepted values of ``dtype.kind``.
    """
    if hasattr(value, "detach"):  # a torch tensor
        value = value.detach().cpu()
    is_array = isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "shape")
    if (
        isinstance(value, np.ndarray | np.generic)
        or not is_array
        or not hasattr(value, "__getitem__")
    ):
        try:
            value = np.asarray(value.toarray() if hasattr(value, "toarray") else value).view()
        except (TypeError, ValueError) as error:
            raise Error(f"The {name} is not an array of numbers: {error}") from error
        value = value.astype(value.dtype.newbyteorder("="), copy=False)
        value.flags.writeable = False
    elif hasattr(value, "toarray"):  # a SciPy sparse matrix
        value = value.toarray()
    if value.dtype.kind not in kinds:
        expected = "real numbers" if value.dtype.kind == "c" else "numbers"
        raise Error(f"The {name} must be an array of {expected}, but its type is {value.dtype}.")
    if 0 in value.shape:
        raise Error(f"The {name} is empty: its shape is {format_shape(value.shape)}.")
    return value


def validate_axis(axis: int | None, shape: tuple[int, ...], name: str) -> int | None:
    """Return ``axis`` as an integer, or raise an error if it is out of range.

    Parameters
    ----------
    axis
        An axis, which may be negative. None is returned unchanged.
    shape
        The shape of the array.
    name
        The name of the argument, for error messages.
    """
    if axis is not None and axis not in range(-len(shape), len(shape)):
        raise Error(f"{name}={axis!r} does not fit data of shape {format_shape(shape)}.")
    return None if axis is None else int(axis)


def require_finite(array: Array, name: str, prefix: tuple[int, ...] = ()) -> np.ndarray:
    """Load an array, and raise an error if it contains NaN or infinity.

    Parameters
    ----------
    array
        A NumPy array or a lazy array.
    name
        The name of the argument, for error messages.
    prefix
        The index of ``array`` in its stack, for error messages.
    """
    values = load_array(array)
    if values.dtype.kind in "fc" and not np.isfinite(values).all():
        invalid_indices = np.argwhere(~np.isfinite(values))
        first_index = (*prefix, *map(int, invalid_indices[0]))
        noun = "value" if len(invalid_indices) == 1 else "values"
        raise Error(
            f"The {name} holds {len(invalid_indices)} NaN or infinite {noun}, "
            f"the first at index {first_index}."
        )
    return values


def to_float64(values: np.ndarray) -> np.ndarray:
    """Return a float64 or complex128 copy of ``values``, so that no input scale overflows."""
    return values.astype(np.result_type(values.dtype, np.float64))


def load_magnitude(array: Array) -> np.ndarray:
    """Load ``array``, as magnitudes if it is complex and else unchanged."""
    values = load_array(array)
    return np.abs(values) if values.dtype.kind == "c" else values


def get_data_range(dtype: np.dtype[Any], maximum: float) -> float:
    """Return the data range of a reference image.

    It is 255 for uint8, 1 if the maximum is 0 or in (0.1, 1], and else the maximum.

    Parameters
    ----------
    dtype
        The image's dtype.
    maximum
        The image's maximum value.
    """
    if dtype == np.uint8:
        return 255.0
    return 1.0 if 0.1 < maximum <= 1 or not maximum else float(maximum)


def get_central_slice(size: int, count: int) -> slice:
    """Return the slice of ``count`` indices centred on ``size // 2``, as in ``fftshift``."""
    start = max(size // 2 - count // 2, 0)
    return slice(start, min(start + count, size))


def get_central_index(sizes: tuple[int, ...], counts: tuple[int, ...]) -> Any:
    """Return the index that crops last axes of lengths ``sizes`` centrally to ``counts``."""
    return (..., *map(get_central_slice, sizes, counts))
