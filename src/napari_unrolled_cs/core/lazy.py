"""Lazy arrays, which are read on demand and in slabs."""

import math
import sys
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

Array = Any
"""A NumPy array, or a lazy one with a shape, a dtype and NumPy's indexing."""
SLAB_BYTES = 2**21
"""The approximate size of one read."""


def is_lazy(array: Array) -> bool:
    """Return whether ``array`` is not a NumPy array or scalar."""
    return not isinstance(array, np.ndarray | np.generic)


def get_slab_shape(array: Array) -> tuple[int, ...]:
    """Return the shape of a contiguous slab of whole planes of ``array``."""
    shape = list(array.shape)
    byte_count = array.dtype.itemsize * math.prod(array.shape[-2:])
    for axis in reversed(range(len(shape) - 2)):
        shape[axis] = max(min(shape[axis], SLAB_BYTES // max(byte_count, 1)), 1)
        byte_count *= array.shape[axis]
    return tuple(shape)


def iterate_slabs(array: Array) -> Iterator[tuple[slice, ...]]:
    """Yield the indices of the slabs of ``array``, in storage order."""
    steps = get_slab_shape(array)[:-2]
    slab_counts = [math.ceil(size / step) for size, step in zip(array.shape, steps, strict=False)]
    for slab_index in np.ndindex(*slab_counts) if 0 not in array.shape else ():
        yield tuple(
            slice(index * step, (index + 1) * step)
            for index, step in zip(slab_index, steps, strict=True)
        )


def as_sliceable(array: Array) -> Array:
    """Return ``array`` with NumPy's operations, as a Dask array if it is lazy."""
    if not is_lazy(array) or hasattr(array, "dask"):
        return array
    import dask.array

    meta = np.empty((0,) * len(array.shape), array.dtype)
    return dask.array.from_array(
        array, get_slab_shape(array), f"array-{uuid.uuid4().hex}", meta=meta
    )


def load_array(array: Array) -> np.ndarray:
    """Load ``array`` into memory.

    A Dask array is computed in this thread unless it is persisted on a cluster, because
    workers may have no access to this machine's files.
    """
    if hasattr(array, "dask"):
        array = array.compute(scheduler=None if _is_persisted(array) else "synchronous")
    return np.asarray(array)


def _is_persisted(array: Array) -> bool:
    """Inspect one task per layer: inspecting all would cost O(stack length) for each frame."""
    distributed = sys.modules.get("distributed")
    return distributed is not None and any(
        layer.is_materialized() and distributed.futures_of(next(iter(layer.values()), None))
        for layer in array.dask.layers.values()
    )
