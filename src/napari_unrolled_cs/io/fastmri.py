"""The HDF5 layout of the fastMRI data set."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.hdf5_datasets import is_dataset, read_dataset, read_numeric_dataset
from napari_unrolled_cs.io.mrd_header import Encoding

if TYPE_CHECKING:
    import h5py


def is_fastmri(members: Mapping[str, h5py.HLObject]) -> bool:
    """Return whether a file with these top-level ``members`` has fastMRI's layout.

    Other programs also name a dataset ``kspace``. Their files are read by variable names.
    """
    if not is_dataset(members.get("kspace")):
        return False
    kspace = members["kspace"]
    has_marker = members.keys() & {"ismrmrd_header", "reconstruction_rss", "reconstruction_esc"}
    is_bare = (
        members.keys() <= {"kspace", "mask"} and kspace.ndim in (3, 4) and kspace.shape[-1] > 1
    )
    return kspace.dtype.kind == "c" and bool(has_marker or is_bare)


def read_fastmri(members: Mapping[str, h5py.HLObject], path: Path) -> FileContents:
    """Read k-space with its crop, geometry and reference.

    Parameters
    ----------
    members
        The file's top-level members. ``kspace`` has shape ``([slices, [coils,]] rows, columns)``.
    path
        The file, for error messages.
    """
    data = read_numeric_dataset(members["kspace"])
    if data.ndim not in (2, 3, 4):
        raise ValueError(
            f"its kspace is {format_shape(data.shape)}, not slices, coils, rows and columns"
        )
    has_coils = data.ndim == 4
    stack_shape = (len(data),) if data.ndim > 2 and len(data) > 1 else ()
    stack_labels = ("slice",) if stack_shape else ()
    if data.ndim > 2 and not stack_shape:
        data = data[0]
    if "mask" in members:
        # It also covers the zeros that pad the columns, so the true mask is left to be inferred.
        data = data * (read_numeric_dataset(members["mask"]).squeeze() != 0)
    arguments: dict[str, Any] = {"coil_axis": -3 if has_coils else None}
    frame_shape = data.shape[-2:]
    if "ismrmrd_header" in members:
        encoding = Encoding.parse(read_dataset(members["ismrmrd_header"]), path)
        data = encoding.zero_fill(data, 2)
        frame_shape = encoding.compute_image_shape()[1:]
        arguments |= {"shape": frame_shape, "geometry": encoding.compute_geometry(2, stack_labels)}
    else:
        geometry = Geometry(axis_labels=(*stack_labels, "readout", "phase"))
        arguments |= {"centered": None, "geometry": geometry}
    reference = members.get("reconstruction_rss" if has_coils else "reconstruction_esc")
    # The reference was computed before any zero filling, which changes the image's units.
    is_zero_filled = data.shape[-2:] != members["kspace"].shape[-2:]
    if reference is not None and reference.shape[-2:] == frame_shape and not is_zero_filled:
        arguments["reference"] = read_numeric_dataset(reference).reshape(stack_shape + frame_shape)
    return FileContents(kind="mri", arguments={"data": data, **arguments})
