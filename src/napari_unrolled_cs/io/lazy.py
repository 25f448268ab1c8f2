"""Lazy arrays: large stacks stay in their files, and are read a few frames at a time."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error, check_memory
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.core.lazy import Array, as_sliceable, iterate_slabs, load_array

LAZY_BYTES = 2**27
"""Stacks above this size are lazy."""
MAX_PLANE_COUNT = 2**24


@dataclass(frozen=True, eq=False)
class _FileArray:
    """An array that reads from its file on indexing, as long as the file is unchanged."""

    path: Path
    description: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_values: Callable[[Any], np.ndarray]
    signature: tuple[int, int]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        with wrap_read_errors(self.path, self.description, is_directory=self.path.is_dir()):
            if get_change_signature(self.path) != self.signature:
                raise Error(f"{self.path} has changed since it was opened. Open it again.")
            return np.array(self.read_values(index), self.dtype)


def open_array(
    path: Path,
    description: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    read_values: Callable[[Any], np.ndarray],
    force_lazy: bool = False,
) -> Array:
    """Return an array of a file in the machine's byte order, lazily if it is a large stack.

    Parameters
    ----------
    path
        The file or the store.
    description
        Its format in error messages, such as ``"a TIFF file"``.
    shape, dtype
        Those of the stored array.
    read_values
        Returns the values at a NumPy index. ``()`` selects all of them.
    force_lazy
        Whether an array of any size is lazy.
    """
    dtype = dtype.newbyteorder("=")
    subject = f"{format_shape(shape)} array in {path}"
    byte_count = math.prod(shape) * dtype.itemsize
    if not force_lazy and (len(shape) <= 2 or byte_count <= LAZY_BYTES):
        check_memory(byte_count, f"The {subject}")
        return np.asarray(read_values(()), dtype)
    check_memory(math.prod(shape[-2:]) * dtype.itemsize, f"One plane of the {subject}")
    if math.prod(shape[:-2]) > MAX_PLANE_COUNT:
        raise Error(f"The {subject} has more than {MAX_PLANE_COUNT:,} planes.")
    signature = get_change_signature(path)
    return as_sliceable(
        _FileArray(path.absolute(), description, shape, dtype, read_values, signature)
    )


def open_raw_array(
    path: Path, description: str, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int = 0
) -> Array:
    """Return an uncompressed array in C order, as :func:`open_array` does.

    Parameters
    ----------
    path, description, shape, dtype
        As for :func:`open_array`.
    offset
        The position of the first value, in bytes.
    """
    expected_bytes = offset + math.prod(shape) * dtype.itemsize
    actual_bytes = path.stat().st_size
    if expected_bytes > actual_bytes:
        raise ValueError(f"its header asks for {expected_bytes} bytes, and it has {actual_bytes}")
    absolute_path = path.absolute()

    def read_values(index: Any) -> np.ndarray:
        if index == ():
            return np.fromfile(absolute_path, dtype, math.prod(shape), offset=offset).reshape(shape)
        return np.memmap(absolute_path, dtype, "r", offset, shape)[index]

    return open_array(path, description, shape, dtype, read_values)


def get_change_signature(path: Path) -> tuple[int, int]:
    """Return a value that changes when the file or the store at ``path`` is replaced."""
    status = os.stat(path)
    if not path.is_dir():
        return status.st_size, status.st_mtime_ns
    # A directory's time changes with every file that a viewer leaves in it, and inodes are reused.
    metadata_path = path / "0" / "zarr.json"
    return status.st_ino, metadata_path.stat().st_mtime_ns if metadata_path.exists() else 0


def are_arrays_equal(stored: Array, new: Array | None) -> bool:
    """Compare the arrays ``stored`` and ``new`` one slab at a time. NaN equals NaN."""
    if new is None or tuple(stored.shape) != tuple(np.shape(new)):
        return False
    return all(
        np.array_equal(load_array(stored[slab]), load_array(new[slab]), equal_nan=True)
        for slab in iterate_slabs(stored)
    )
