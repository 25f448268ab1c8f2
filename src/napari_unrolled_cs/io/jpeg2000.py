"""JPEG 2000 files, read through GDAL with any map metadata."""

from pathlib import Path

from napari_unrolled_cs.core.files import get_companion_path
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.file_sets import FileSet, list_metadata_sidecars
from napari_unrolled_cs.io.rasters import Raster, read_with_gdal

WORLD_FILE_SUFFIXES = (".j2w", ".jp2w", ".wld")


def read_raster(path: Path) -> Raster:
    """Read the ``(bands, H, W)`` raster at ``path``."""
    return read_with_gdal(path, "JP2OpenJPEG")


def read_jpeg2000(path: Path) -> FileContents:
    """Read the image at ``path`` as ``(H, W)`` or ``(H, W, bands)``."""
    return FileContents.from_raster(read_raster(path))


def find_input_set(path: Path) -> FileSet:
    """Return ``path`` and the sidecars that GDAL reads."""
    world_paths = (get_companion_path(path, suffix) for suffix in WORLD_FILE_SUFFIXES)
    return FileSet((path,), (*world_paths, *list_metadata_sidecars(path)))
