"""Tracking of the files that a measurement is read from, so that no write replaces them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from napari_unrolled_cs.core.errors import Error


@dataclass(frozen=True)
class SourceFile:
    """A file or a store that was read.

    Parameters
    ----------
    path
        The resolved path at the time of reading.
    signature
        Device, inode, size and modification time, which identify the file after a rename.
    """

    path: Path
    signature: tuple[int, int, int, int]

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Describe the existing file or directory at `path`."""
        status = path.stat()
        signature = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        return cls(path.resolve(), signature)

    def is_replaced_by(self, path: Path) -> bool:
        """Return whether replacing `path` would delete this file, under any of its names."""
        if not os.path.exists(path):
            return False
        if self.signature[1] and SourceFile.from_path(path).signature == self.signature:
            return True
        return os.path.exists(self.path) and any(
            path.samefile(candidate) for candidate in (self.path, *self.path.parents)
        )


_collected_sources: ContextVar[set[SourceFile] | None] = ContextVar("sources", default=None)


@contextmanager
def collect_sources() -> Iterator[set[SourceFile]]:
    """Yield a set that receives every file read in the block. Enclosing blocks receive them too."""
    source_files: set[SourceFile] = set()
    token = _collected_sources.set(source_files)
    try:
        yield source_files
    finally:
        _collected_sources.reset(token)
        record_sources(source_files)


def record_sources(source_files: Iterable[SourceFile]) -> None:
    """Add `source_files` to the active :func:`collect_sources` block, if there is one."""
    if (collected := _collected_sources.get()) is not None:
        collected.update(source_files)


def record_path(path: Path) -> None:
    """Add `path`, if it exists, to the active :func:`collect_sources` block."""
    if _collected_sources.get() is not None and os.path.exists(path):
        record_sources([SourceFile.from_path(path)])


def find_replaced_source(paths: Iterable[Path], source_files: Iterable[SourceFile]) -> Path | None:
    """Return the first of ``paths`` whose replacement would delete one of ``source_files``."""
    sources = list(source_files)
    for path in paths:
        if any(source.is_replaced_by(path) for source in sources):
            return path
    return None


def check_sources_kept(paths: Sequence[Path], source_files: Iterable[SourceFile]) -> None:
    """Raise an error if a write would delete an input.

    Parameters
    ----------
    paths
        The output, followed by the other files that writing it replaces or removes.
    source_files
        The inputs.
    """
    if (source_path := find_replaced_source(paths, source_files)) is not None:
        raise Error(
            f"Cannot write {paths[0]}: {source_path} is also an input, and the new file would not "
            "hold all of its content. Choose another output path."
        )
