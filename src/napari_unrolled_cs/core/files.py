"""Reading and writing paths so that a failure loses nothing and names its cause."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from napari_unrolled_cs.core.errors import Error, OutputLockedError, wrap_memory_errors
from napari_unrolled_cs.core.provenance import record_path

PathLike = str | os.PathLike[str]
WRITE_LOCK_TIMEOUT = 60.0
"""Seconds for which a write waits for another write to the same file."""
BACKUP_EXTENSION = ".old"


def check_parent_directory(path: Path) -> None:
    """Raise an error if the parent directory of `path` does not exist."""
    if not path.parent.is_dir():
        raise Error(f"Cannot write {path}: the directory {path.parent} does not exist.")


def get_natural_sort_key(path: PathLike) -> list[str]:
    """Return a key for the name of `path` that sorts ``B2`` before ``B10``."""
    return [
        part.zfill(12) if part.isdigit() else part
        for part in re.split(r"(\d+)", Path(path).name.lower())
    ]


def get_companion_path(path: Path, suffix: str) -> Path:
    """Return the other file of a pair.

    Parameters
    ----------
    path
        One file of the pair.
    suffix
        The lower-case suffix of the other. It takes the letter case of the suffix of `path`,
        unless only a file in the other case exists.
    """
    candidates = [path.with_suffix(suffix), path.with_suffix(suffix.upper())]
    if path.suffix.isupper():
        candidates.reverse()
    return next(filter(Path.exists, candidates), candidates[0])


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an ``OSError``, such as a full disk, into an :class:`Error` that names `path`."""
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from error


def check_writable(path: Path) -> None:
    """Raise an error if `path` is read-only, or if its directory does not exist."""
    check_parent_directory(path)
    with wrap_write_errors(path):
        if path.exists() and not path.stat().st_mode & stat.S_IWUSR:
            raise Error(f"Cannot write {path}: it is read-only.")


def get_hidden_path(path: Path, extension: str) -> Path:
    """Return the hidden sibling of `path` that every write to `path` uses for one purpose.

    The name is a hash, so that it fits any file system and contains no part of another suffix.
    """
    digest = hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()
    return path.with_name(f".{digest[:16]}{extension}")


def get_temporary_path(path: Path) -> Path:
    """Return the path at which the new content of `path` is written. It has the same suffix."""
    return get_hidden_path(path.resolve(), f".tmp{path.suffix.lower()}")


@contextmanager
def lock_output(path: Path, timeout: float = 0) -> Iterator[None]:
    """Hold an exclusive lock on an output against other processes, threads and runs.

    The lock is not reentrant, but :func:`write_atomically` may be called on `path` while it is held.
    The operating system releases it when the process dies.

    Parameters
    ----------
    path
        A file or a directory, which need not exist. The lock file is a hidden sibling, and is
        removed on release.
    timeout
        Seconds to wait for another holder.

    Raises
    ------
    Error
        If the lock is held elsewhere after `timeout`, or cannot be created.
    """
    with _hold_lock(path, ".lock", timeout):
        yield


@contextmanager
def _hold_lock(path: Path, extension: str, timeout: float) -> Iterator[None]:
    import filelock

    check_parent_directory(path)
    lock_path = get_hidden_path(path.resolve(), extension)
    lock = filelock.FileLock(lock_path, timeout=timeout, thread_local=False)
    with wrap_write_errors(path):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise OutputLockedError(
                f"Cannot write {path}: another run is writing it. "
                "Wait for that run to end, or choose another output path."
            ) from None
    try:
        yield
    finally:
        # Unlinking before the release is free of races: filelock rejects an unlinked inode.
        # Windows refuses to unlink an open file, and filelock removes it there.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` when the block succeeds."""
    with replace_file_set([path]) as (temporary_path,):
        yield temporary_path


@contextmanager
def replace_file_set(
    paths: Sequence[Path], obsolete_paths: Sequence[Path] = ()
) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, and publish all or none after the block.

    Parameters
    ----------
    paths
        The files to write. The first is the one that readers open, such as a header.
    obsolete_paths
        Files that describe the previous content, and are removed with it.
    """
    for path in paths:
        check_writable(path)
    targets = [path.resolve() for path in paths]
    temporary_paths = [get_temporary_path(path) for path in paths]
    with ExitStack() as stack, wrap_write_errors(paths[0]):
        for path in sorted(paths, key=Path.resolve):
            stack.enter_context(_hold_lock(path, ".tmp.lock", WRITE_LOCK_TIMEOUT))
        recover_publish(targets)
        for temporary_path in temporary_paths:
            remove_path(temporary_path)
            stack.callback(remove_path, temporary_path)
        with wrap_memory_errors(f"{paths[0]} was not written."):
            yield temporary_paths
        for temporary_path in temporary_paths:
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        publish_paths(temporary_paths, targets, obsolete_paths)


def publish_paths(
    temporary_paths: Sequence[Path], targets: Sequence[Path], obsolete_paths: Sequence[Path] = ()
) -> None:
    """Rename complete files or directories to their resolved `targets`. The caller holds the lock.

    One file is replaced by one rename. Otherwise ``targets[0]`` is moved away first and published
    last, so that no reader combines old and new members. A failure restores the previous state.
    """
    for temporary_path, target in zip(temporary_paths, targets, strict=True):
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
    is_single_file = len(targets) == 1 and not targets[0].is_dir()
    backup_paths = {target: get_hidden_path(target, BACKUP_EXTENSION) for target in targets}
    obsolete_directory = get_hidden_path(targets[0], ".obsolete")
    with ExitStack() as rollback:
        for target in () if is_single_file else filter(os.path.lexists, targets):
            target.replace(backup_paths[target])
            rollback.callback(backup_paths[target].replace, target)
        if obsolete_paths:
            obsolete_directory.mkdir(exist_ok=True)
            rollback.callback(remove_path, obsolete_directory)
        for path in filter(os.path.lexists, obsolete_paths):
            shutil.move(path, obsolete_directory / path.name)
            rollback.callback(shutil.move, obsolete_directory / path.name, path)
        for temporary_path, target in zip(temporary_paths[::-1], targets[::-1], strict=True):
            temporary_path.replace(target)
            rollback.callback(target.replace, temporary_path)
        rollback.pop_all()
    for path in (*backup_paths.values(), obsolete_directory):
        with suppress(OSError):  # the next write removes it
            remove_path(path)


def recover_publish(targets: Sequence[Path]) -> None:
    """Roll back a killed :func:`publish_paths`, or remove the backups of a completed one."""
    is_published = targets[0].exists()
    for target in reversed(targets):
        backup_path = get_hidden_path(target, BACKUP_EXTENSION)
        if is_published:
            remove_path(backup_path)
        elif os.path.lexists(backup_path):
            backup_path.replace(target)


def remove_path(path: Path) -> None:
    """Remove the file or the directory tree at `path`, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def wrap_read_errors(path: Path, description: str, is_directory: bool = False) -> Iterator[None]:
    """Report a missing, empty or damaged input as an :class:`Error`, and record it as a source.

    Parameters
    ----------
    path
        The input that the block reads.
    description
        Its format in error messages, such as ``"a TIFF file"``.
    is_directory
        Whether the format is a directory, and not a file.
    """
    if not os.path.exists(path):
        raise Error(f"{path} does not exist.")
    if not (path.is_dir() if is_directory else path.is_file()):
        raise Error(
            f"{path} is a directory, not a file."
            if path.is_dir()
            else f"{path} is not {description}."
        )
    if not is_directory and not path.stat().st_size:
        raise Error(f"{path} is empty.")
    record_path(path)
    try:
        with wrap_memory_errors(f"{path} is too large to read."):
            yield
    except Error:
        raise
    except Exception as error:  # parsers raise nearly anything on a damaged file
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise Error(f"Cannot read {path} as {description}: {cause}") from error
