"""A result as OME-Zarr: its layout, lazy reading, and the rules for replacing one.

``docs/files.md`` gives the layout. The package's own members lie inside the image's
directory, since napari would show any further member of the root in place of the image.
"""

import fnmatch
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import check_writable, wrap_read_errors, wrap_write_errors
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.result import PaddedImage, Report, get_padding_shapes
from napari_unrolled_cs.io import ucs, zarr_arrays
from napari_unrolled_cs.io.contents import StoredResult
from napari_unrolled_cs.io.ngff import NgffAxisMap

ATTRIBUTE_KEY = ucs.FORMAT_NAME
VERSION = 2
PARTIAL_EXTENSION = ".partial"
IMAGE_DIRECTORY = Path("0")
PRIVATE_DIRECTORY = IMAGE_DIRECTORY / "unrolled-cs"
MEASUREMENT_PATH = PRIVATE_DIRECTORY / "measurement.ucs"
OWN_MEMBERS = {
    Path(): ("zarr.json", IMAGE_DIRECTORY.name),
    IMAGE_DIRECTORY: ("zarr.json", "c", PRIVATE_DIRECTORY.name),
    PRIVATE_DIRECTORY: (MEASUREMENT_PATH.name, "below", "beside", "behind"),
}
DISPOSABLE_PATTERNS = (
    ".DS_Store",
    "._*",
    ".directory",
    "Thumbs.db",
    "desktop.ini",
    "zarr.*.partial",
)
"""What file managers and Zarr's own interrupted writes leave in a store."""


def is_result_store(path: Path) -> bool:
    """Return whether `path` is a result store of this package, finished or not."""
    return path.suffix.lower() in (zarr_arrays.SUFFIX, PARTIAL_EXTENSION) and _has_own_members(path)


def _has_own_members(path: Path) -> bool:
    return os.path.isdir(path / PRIVATE_DIRECTORY)


def check_target(path: Path, is_partial: bool = False) -> None:
    """Raise an error unless a store may be replaced.

    Parameters
    ----------
    path
        It must be absent, empty, or a writable store that holds only a result of this package.
    is_partial
        Whether the new result is partial. It may then not replace a complete one.
    """
    with wrap_write_errors(path):
        for store_path in (path, get_partial_path(path)):
            check_writable(store_path)
            if not _has_own_members(store_path):
                if store_path.is_file() or any(map(Path.is_file, store_path.rglob("*"))):
                    raise Error(
                        f"Cannot write {path}: {store_path} exists, and is not one of our results."
                    )
                continue
            check_writable(store_path / "zarr.json")
            if foreign_members := _find_foreign_members(store_path):
                raise Error(
                    f"Cannot write {path}: {store_path} also holds {', '.join(foreign_members)}, "
                    "which replacing it would delete. Move that out of the store, or choose "
                    "another output path."
                )
    if is_partial and _holds_complete_result(path):
        raise Error(
            f"Cannot write {path}: a partial result (part= or stopped early) would replace a "
            "complete one. Choose another output path, or delete the store first."
        )


def _find_foreign_members(path: Path) -> list[str]:
    return sorted(
        (directory / name).as_posix()
        for directory, own_names in OWN_MEMBERS.items()
        for name in os.listdir(path / directory)
        if name not in own_names
        and not any(fnmatch.fnmatch(name, pattern) for pattern in DISPOSABLE_PATTERNS)
    )


def _holds_complete_result(path: Path) -> bool:
    with suppress(Error), zarr_arrays.open_zarr(path) as root:
        return not Report(root.attrs[ATTRIBUTE_KEY]["report"]).is_partial
    return False


def get_partial_path(path: Path) -> Path:
    """Return the path of the unfinished store from which a run to `path` resumes."""
    target = path.resolve()
    return target.with_name(target.name + PARTIAL_EXTENSION)


def read_store(path: Path, include_result: bool = True) -> tuple[Measurement, StoredResult | None]:
    """Read the measurement and the result of a store. Stacks are lazy.

    Parameters
    ----------
    path
        A store of any released version.
    include_result
        Whether to read the result, which an unfinished store lacks.
    """
    from napari_unrolled_cs.io import chunks

    with zarr_arrays.open_zarr(path, "a result") as root:
        attributes = root.attrs[ATTRIBUTE_KEY]
        if attributes["version"] > VERSION:
            raise ucs.make_version_error(path)
        measurement = ucs.read_ucs(path / MEASUREMENT_PATH, include_result=False)[0]
        if not include_result:
            return measurement, None
        if "report" not in attributes:
            raise Error(f"{path} is unfinished. Run its reconstruction again to resume it.")
        axis_map = NgffAxisMap(measurement.image_shape, attributes["axes"], measurement.is_complex)
        chunk_ranges = attributes["chunks"] if attributes["version"] > 1 else None
        if chunk_ranges is not None:
            chunks.check_chunks(path, chunk_ranges, list_array_directories(measurement))
        padded_image = open_padded_image(path, measurement, axis_map, chunk_ranges)
        result = StoredResult(
            padded_image, Report(attributes["report"]), dict(attributes["recipe"])
        )
        return measurement, ucs.validate_result(path, measurement, result)


def list_array_directories(measurement: Measurement) -> list[Path]:
    """Return the relative directories of the image and the padding of `measurement`."""
    shapes = get_padding_shapes(measurement)
    return [
        IMAGE_DIRECTORY,
        *(PRIVATE_DIRECTORY / name for name, shape in shapes.items() if 0 not in shape),
    ]


def open_padded_image(
    path: Path,
    measurement: Measurement,
    axis_map: NgffAxisMap,
    chunk_ranges: Mapping[str, Any] | None = None,
) -> PaddedImage:
    """Open the arrays of a store lazily.

    Parameters
    ----------
    path
        The store.
    measurement
        Gives the shapes of the padding.
    axis_map
        The axes of the stored image.
    chunk_ranges
        The ranges of the written chunks, by array. Any other absent chunk reads as zeros.
    """
    from napari_unrolled_cs.io import chunks

    def open_array(directory: Path) -> Array:
        with wrap_read_errors(path / directory, zarr_arrays.DESCRIPTION, is_directory=True):
            ranges = [] if chunk_ranges is None else chunk_ranges[directory.name]
            array = chunks.open_checked_array(path / directory, ranges)
            return zarr_arrays.read_zarr_array(array, path, force_lazy=True)

    image = axis_map.to_image(open_array(IMAGE_DIRECTORY))
    padding = {
        name: np.zeros(shape, image.dtype) if 0 in shape else open_array(PRIVATE_DIRECTORY / name)
        for name, shape in get_padding_shapes(measurement).items()
    }
    return PaddedImage(image, **padding)
