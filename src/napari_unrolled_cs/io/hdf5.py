"""HDF5 files: plain datasets, or the layouts of fastMRI and ISMRMRD."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.io import fastmri, mrd
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.hdf5_datasets import (
    get_members,
    is_numeric,
    open_hdf5,
    read_numeric_dataset,
    walk_members,
)

if TYPE_CHECKING:
    import h5py

SUFFIXES = (".h5", ".hdf5", ".mrd")


def read_hdf5(path: Path) -> FileContents:
    """Read the k-space of the fastMRI or ISMRMRD file at ``path``, or else its numeric datasets."""
    with open_hdf5(path) as file:
        members = get_members(file)
        if fastmri.is_fastmri(members):
            return fastmri.read_fastmri(members, path)
        groups = list(filter(mrd.is_mrd_group, members.values()))
        if len(groups) > 1:
            names = ", ".join(group.name for group in groups)
            raise Error(f"{path} holds several acquisitions: {names}. Save one alone.")
        return mrd.read_mrd(groups[0], path) if groups else _read_numeric_datasets(file)


def read_datasets(path: Path) -> FileContents:
    """Read the numeric datasets of the file at ``path``, with their axes as stored."""
    with open_hdf5(path) as file:
        return _read_numeric_datasets(file)


def recover_arrays(path: Path) -> tuple[FileContents, list[str]]:
    """Return the readable numeric datasets at ``path``, and the names of the unreadable ones.

    Unwritten datasets hold their fill value. Data in other files are never read.
    """
    arrays: dict[str, Array] = {}
    skipped_names: list[str] = []

    def load_dataset(key: str | bytes, dataset: h5py.HLObject) -> None:
        if not is_numeric(dataset) or not dataset.size:
            return
        if dataset.attrs.get("MATLAB_class") in (b"char", "char"):
            return
        name = (key.decode(errors="replace") if isinstance(key, bytes) else key).replace("/", ".")
        if dataset.external or dataset.is_virtual:
            skipped_names.append(name)
            return
        try:
            arrays[name] = read_numeric_dataset(dataset)
        except (Error, OSError):  # too large for memory, or a compression filter is not installed
            skipped_names.append(name)

    with open_hdf5(path) as file:
        file.visititems(load_dataset)  # follows hard links only
    return FileContents(arrays), skipped_names


def _read_numeric_datasets(file: h5py.File) -> FileContents:
    return FileContents(
        {
            name: read_numeric_dataset(member)
            for name, member in walk_members(file).items()
            if is_numeric(member) and member.size
        }
    )
