"""The set of files that one path stands for: its members and their sidecars.

Provenance, batch hashes and the checks before a write all take their files from a :class:`FileSet`.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from napari_unrolled_cs.core.files import replace_file_set, wrap_write_errors

METADATA_EXTENSIONS = (".aux.xml", ".msk")
"""Appended to a raster's name. GDAL prefers these files to the raster's own metadata."""
DERIVED_EXTENSIONS = (".aux", ".ovr", ".ovr.aux.xml", ".msk.ovr", ".msk.aux.xml", ".enp", ".sta")
"""Appended to a raster's name, for the overviews and statistics of GDAL, QGIS and ENVI."""
WORLD_FILE_SUFFIXES = {
    ".tif": (".tfw", ".tifw"),
    ".tiff": (".tfw", ".tiffw"),
    ".png": (".pgw", ".pngw"),
}
SHARED_SUFFIXES = (".wld", ".aux", ".rrd", ".sta")
"""These replace the raster's suffix, and so may belong to any raster with the same stem."""
RASTER_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".img", ".dat")


@dataclass(frozen=True)
class FileSet:
    """The files that are read, hashed or replaced together."""

    members: tuple[Path, ...]
    """The files that hold the content. The first is the one that the user names."""
    sidecars: tuple[Path, ...] = ()
    """The files that describe the content. A write removes them with it."""

    @property
    def paths(self) -> list[Path]:
        """The members and then the sidecars, without duplicates."""
        return list(dict.fromkeys((*self.members, *self.sidecars)))


def get_single_file_set(path: Path) -> FileSet:
    """Return the set of a file at ``path`` that has no companions."""
    return FileSet((path,))


def find_raster_output_set(path: Path) -> FileSet:
    """Return the raster at ``path`` with its existing sidecars."""
    return FileSet((path,), find_sidecars(path))


@contextmanager
def replace_raster(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces the raster at ``path`` and its sidecars."""
    with wrap_write_errors(path):
        file_set = find_raster_output_set(path)
    with replace_file_set(file_set.members, file_set.sidecars) as (temporary_path,):
        yield temporary_path


def list_metadata_sidecars(path: Path) -> tuple[Path, ...]:
    """Return the paths at which GDAL looks for the metadata and the mask of the raster ``path``."""
    return tuple(path.with_name(path.name + extension) for extension in METADATA_EXTENSIONS)


def find_sidecars(path: Path) -> tuple[Path, ...]:
    """Return the existing overviews, masks, statistics and world files of the raster ``path``."""
    extensions = _expand_letter_case(METADATA_EXTENSIONS + DERIVED_EXTENSIONS)
    candidates = [path.with_name(path.name + extension) for extension in extensions]
    if path.exists():
        suffixes: tuple[str, ...] = WORLD_FILE_SUFFIXES.get(path.suffix.lower(), ())
        if not _shares_stem_with_raster(path):
            suffixes += SHARED_SUFFIXES
        candidates += map(path.with_suffix, _expand_letter_case(suffixes))
    return tuple(filter(os.path.isfile, dict.fromkeys(candidates)))


def _shares_stem_with_raster(path: Path) -> bool:
    other_suffixes = (suffix for suffix in RASTER_SUFFIXES if suffix != path.suffix.lower())
    return any(path.with_suffix(suffix).exists() for suffix in _expand_letter_case(other_suffixes))


def _expand_letter_case(suffixes: Iterable[str]) -> list[str]:
    return [spelling for suffix in suffixes for spelling in (suffix, suffix.upper())]
