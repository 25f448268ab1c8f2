"""Access to HDF5 datasets that never follows a link to another file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import check_memory
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.io.lazy import open_array

if TYPE_CHECKING:
    import h5py

DESCRIPTION = "an HDF5 file"
MAX_COMPRESSION_RATIO = 2000
"""Deflate reaches about 1,030."""
MAX_UNALLOCATED_BYTES = 2**24


@contextmanager
def open_hdf5(path: Path, description: str = DESCRIPTION) -> Iterator[h5py.File]:
    """Yield the file at ``path`` for reading. Errors name its format by ``description``."""
    import h5py

    with wrap_read_errors(path, description), h5py.File(path, "r") as file:
        yield file


def get_local_member(group: h5py.Group, name: str) -> h5py.HLObject:
    """Return the member ``name`` of ``group``. A soft or external link is a ``ValueError``."""
    if not _is_hard_link(group, name):
        raise ValueError(f"'{name}' is missing, or is a link to something else")
    return validate_dataset(group[name])


def validate_dataset(member: h5py.HLObject) -> h5py.HLObject:
    """Return ``member``, unless it is a dataset whose values are external or mostly unallocated."""
    if is_dataset(member):
        if member.external or member.is_virtual:
            raise ValueError(f"'{member.name}' is a link to something else")
        stored_bytes = member.id.get_storage_size()
        declared_bytes = math.prod(member.shape or ()) * member.dtype.itemsize
        if declared_bytes > MAX_COMPRESSION_RATIO * stored_bytes + MAX_UNALLOCATED_BYTES:
            raise ValueError(
                f"'{member.name}' claims {format_shape(member.shape)} values, "
                f"and has {stored_bytes} bytes"
            )
    return member


def get_members(group: h5py.Group) -> dict[str, h5py.HLObject]:
    """Return the direct members of ``group`` by name, without soft and external links."""
    return {name: validate_dataset(group[name]) for name in group if _is_hard_link(group, name)}


def walk_members(file: h5py.File) -> dict[str, h5py.HLObject]:
    """Return every group and dataset of ``file``. Nested ones are named ``group.name``."""
    names: list[str] = []
    file.visit(names.append)  # follows hard links only
    return {name.replace("/", "."): get_local_member(file, name) for name in names}


def is_dataset(member: object) -> bool:
    """Return whether ``member`` is an HDF5 dataset."""
    import h5py

    return isinstance(member, h5py.Dataset)


def is_numeric(member: h5py.HLObject) -> bool:
    """Return whether ``member`` is a numeric dataset, which includes MATLAB's complex records."""
    return is_dataset(member) and (
        member.dtype.kind in "biufc" or member.dtype.names == ("real", "imag")
    )


def read_dataset(dataset: h5py.Dataset) -> Array:
    """Read all of ``dataset``, which may have any dtype."""
    check_memory(dataset.nbytes, f"'{dataset.name}' in {dataset.file.filename}")
    return dataset[()]


def read_numeric_dataset(dataset: h5py.Dataset) -> Array:
    """Read the numeric ``dataset``, lazily if it is a large stack."""
    path = Path(dataset.file.filename).absolute()
    name = dataset.name
    is_record = bool(dataset.dtype.names)
    dtype = np.result_type(dataset.dtype["real"], np.complex64) if is_record else dataset.dtype

    def read_values(index: Any) -> np.ndarray:
        import h5py

        if dataset:  # its file is still open
            values = dataset[index]
        else:
            with h5py.File(path, "r") as file:
                values = file[name][index]
        return values["real"] + np.array(1j, dtype) * values["imag"] if is_record else values

    return open_array(path, DESCRIPTION, dataset.shape, dtype, read_values)


def _is_hard_link(group: h5py.Group, name: str) -> bool:
    import h5py

    return isinstance(group.get(name, getlink=True), h5py.HardLink)
