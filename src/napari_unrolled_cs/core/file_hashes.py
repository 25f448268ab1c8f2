"""Detecting changes to files, by their metadata and by their content."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from napari_unrolled_cs.core.progress import ProgressCallback, ignore_progress

BLOCK_BYTES = 2**24


def compute_stat_signature(paths: Iterable[Path]) -> str:
    """Return a hash of file metadata. While it is unchanged, the content is taken to be too.

    It includes the inode and the status change time, which a copy that preserves the size and the
    modification time still alters.
    """
    digest = hashlib.sha256()
    for path in paths:
        try:
            status = path.stat()
        except OSError:
            continue
        fields = (path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        digest.update(ascii(fields).encode())
    return digest.hexdigest()


def hash_files(
    paths: Iterable[Path], root: Path | None = None, progress: ProgressCallback | None = None
) -> str:
    """Return a SHA-256 of the content of files.

    Parameters
    ----------
    paths
        The files, in order. An unreadable file counts as empty, and is left to its reader to report.
    root
        The names of the files below this directory count too, as those of a store's chunks must.
    progress
        Called as ``progress(0, 0)`` after each block, and may cancel.
    """
    progress = progress or ignore_progress
    digest = hashlib.sha256()
    for path in paths:
        if root in path.parents:
            digest.update(ascii(path.relative_to(root or "").as_posix()).encode())
        file_digest = hashlib.sha256()
        try:
            with path.open("rb") as file:
                while block := file.read(BLOCK_BYTES):
                    file_digest.update(block)
                    progress(0, 0)
        except OSError:
            file_digest = hashlib.sha256()
        digest.update(file_digest.digest())
    return digest.hexdigest()
