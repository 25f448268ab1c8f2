"""Fetching remote files through pooch, with their hashes checked."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import pooch

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.progress import ProgressCallback

CACHE_VARIABLE = "UNROLLED_CS_CACHE"
GIT_BLOB_PREFIX = "git-blob:"
"""Marks a hash that is git's id of the file, which pooch cannot check by itself."""
RETRIES = 2
_HASH_MISMATCH = "its content is not what was published"

_progress_callback: ContextVar[ProgressCallback | None] = ContextVar("progress", default=None)


@contextmanager
def report_download_progress(progress: ProgressCallback) -> Iterator[None]:
    """Send the progress of this thread's downloads to a callback, and not to the terminal.

    Parameters
    ----------
    progress
        Receives the bytes done and the bytes in all. It cancels by raising ``CancelledError``,
        which propagates, or ``InterruptedError``, which becomes an error that names the file.
    """
    previous_callback = _progress_callback.get()
    _progress_callback.set(progress)
    try:
        yield
    finally:  # not reset(), which raises if a generator is closed on another thread
        _progress_callback.set(previous_callback)


def fetch_file(name: str, url: str, known_hash: str) -> Path:
    """Return a file from the cache, downloading it first if it is absent or damaged.

    Parameters
    ----------
    name
        The file name in the cache.
    url
        The address of the file.
    known_hash
        A hash in pooch's notation, or ``git-blob:`` followed by git's id of the file.
    """
    blob_id = None
    if known_hash.startswith(GIT_BLOB_PREFIX):
        blob_id = known_hash.removeprefix(GIT_BLOB_PREFIX)
    cache = pooch.create(
        pooch.os_cache("napari-unrolled-cs"),
        base_url="",
        env=CACHE_VARIABLE,
        registry={name: None if blob_id else known_hash},
        urls={name: url},
        retry_if_failed=RETRIES,
    )

    def download_file(source_url: str, output_path: str, owner: pooch.Pooch) -> None:
        progress = _progress_callback.get()
        progress_bar = _ProgressBar(progress) if progress else True
        downloader = pooch.HTTPDownloader(progressbar=progress_bar, chunk_size=2**16)
        downloader(source_url, output_path, owner)
        if blob_id and _compute_blob_id(Path(output_path)) != blob_id:
            raise ValueError(_HASH_MISMATCH)

    path = cache.abspath / name
    try:
        if blob_id and path.exists() and _compute_blob_id(path) != blob_id:
            path.unlink()
        return Path(cache.fetch(name, downloader=download_file))
    except InterruptedError as error:
        raise Error(f"The download of {name} was cancelled.") from error
    except (OSError, ValueError) as error:
        cause = _HASH_MISMATCH if type(error) is ValueError else error
        raise Error(f"Cannot download {url} to {path}: {cause}") from error


def _compute_blob_id(path: Path) -> str:
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class _ProgressBar:
    """Adapts a callback to the tqdm interface that pooch expects."""

    def __init__(self, progress: ProgressCallback) -> None:
        self._progress = progress
        self._byte_count = 0
        self.total = 0

    def update(self, byte_count: int) -> None:
        self._byte_count += byte_count
        self._progress(min(self._byte_count, self.total), self.total)

    def reset(self) -> None:
        self._byte_count = 0

    def close(self) -> None:
        pass
