"""NumPy's ``.npy`` and ``.npz``. Pickled objects are never loaded."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from napari_unrolled_cs.core.errors import check_memory
from napari_unrolled_cs.core.files import wrap_read_errors, write_atomically
from napari_unrolled_cs.core.lazy import Array, load_array
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.lazy import open_raw_array

DESCRIPTION = "a NumPy file"
MAX_VERSION = 3


def read_npy(path: Path) -> FileContents:
    """Read the numeric arrays at ``path``. Its content, not its suffix, tells if it is an archive."""
    with wrap_read_errors(path, DESCRIPTION), path.open("rb") as file:
        if file.read(2) == b"PK":
            return FileContents(_read_archive(path))
        file.seek(0)
        shape, is_fortran_order, dtype = _read_header(file)
        if dtype.kind not in "biufc":
            content = "pickled objects" if dtype.hasobject else dtype
            raise ValueError(f"it holds {content}, not numbers")
        stored_shape = shape[::-1] if is_fortran_order else shape
        array = open_raw_array(path, DESCRIPTION, stored_shape, dtype, file.tell())
        return FileContents({"": array.T if is_fortran_order else array})


def write_npy(path: Path, result: Reconstruction) -> None:
    """Write the image of ``result`` to ``path``."""
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, load_array(result.image))


def _read_archive(path: Path) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_memory(sum(member.file_size for member in members), f"The content of {path}")
        for member in members:
            with archive.open(member) as file:
                shape, _, dtype = _read_header(file)
                if dtype.kind not in "biufc":
                    continue
                expected_bytes = math.prod(shape) * dtype.itemsize
                if expected_bytes > member.file_size:
                    raise ValueError(
                        f"{member.filename} asks for {expected_bytes} bytes, "
                        f"and has {member.file_size}"
                    )
                file.seek(0)
                name = member.filename.removesuffix(".npy")
                arrays[name] = npy_format.read_array(file, allow_pickle=False)
    return arrays


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether the order is Fortran's, and the dtype."""
    version, _ = npy_format.read_magic(file)
    if version > MAX_VERSION:
        raise ValueError(f"its version is {version}, and the newest supported is {MAX_VERSION}")
    read = npy_format.read_array_header_1_0 if version == 1 else npy_format.read_array_header_2_0
    shape, is_fortran_order, dtype = read(file)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return shape, is_fortran_order, dtype
