"""Finding the input files of a batch, and keeping its outputs apart from them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_unrolled_cs.api.batch_journal import JOURNAL_FILE_NAME, SUMMARY_FILE_NAME, Journal
from napari_unrolled_cs.api.read import is_plain_directory
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import PathLike, get_companion_path, get_natural_sort_key
from napari_unrolled_cs.io.registry import list_array_suffixes, list_member_files
from napari_unrolled_cs.io.sources import as_path


@dataclass(frozen=True)
class BatchInputs:
    """The files that a batch reads.

    Parameters
    ----------
    files
        The files to reconstruct, by their paths relative to their common directory.
    protected_paths
        The normalised paths of all data files, option files and companions, and of their parents.
    protected_directory
        The input directory, if the output directory contains it.
    """

    files: dict[str, Path]
    protected_paths: frozenset[str]
    protected_directory: Path | None

    def conflicts_with(self, output_path: Path) -> bool:
        """Return whether writing `output_path` would replace an input or add to the input directory."""
        paths = [output_path]
        if output_path.suffix == ".hdr":
            paths.append(output_path.with_suffix(".img"))
        return self.protected_directory in output_path.resolve().parents or any(
            _normalize_path(path) in self.protected_paths for path in paths
        )


def find_inputs(
    source: PathLike | Sequence[PathLike],
    pattern: str,
    output_directory: Path,
    option_paths: list[Path],
) -> BatchInputs:
    """Return the inputs of a batch.

    Parameters
    ----------
    source
        A directory, or a list of paths.
    pattern
        A glob, relative to the directory.
    output_directory
        If it lies below the input directory, the pattern selects nothing in it.
    option_paths
        The files that options name, which are not reconstructed.
    """
    if isinstance(source, Sequence) and not isinstance(source, str):
        paths = [as_path(path).absolute() for path in source]
        root = Path(os.path.commonpath([path.parent for path in paths] or [Path()]))
        is_directory = False
    elif is_plain_directory(root := as_path(source).absolute()):
        paths = _match_pattern(root, pattern)
        is_directory = True
    else:
        raise Error(f"{source} is not a directory.")
    resolved_root = root.resolve()
    resolved_output = output_directory.resolve()
    if resolved_output in (resolved_root, *(path.resolve() for path in paths)):
        raise Error(f"The output directory {output_directory} holds the data. Give a separate one.")
    option_files = {file.resolve() for path in option_paths for file in _list_with_companions(path)}
    protected_files = option_files | {
        file.resolve() for path in paths for file in _list_with_companions(path)
    }
    paths = [path for path in paths if path.resolve() not in option_files]
    if is_directory and resolved_root in resolved_output.parents:
        paths = [path for path in paths if resolved_output not in path.resolve().parents]
    if not paths:
        pattern_text = "" if pattern == "*" else f" that match {pattern}"
        raise Error(f"There are no files to read in {root}{pattern_text}.")
    paths.sort(key=lambda path: (path.parent, get_natural_sort_key(path)))
    parents = {parent for file in protected_files for parent in file.parents}
    inputs = BatchInputs(
        {path.relative_to(root).as_posix(): path for path in paths},
        frozenset(map(_normalize_path, protected_files | parents)),
        resolved_root if resolved_output in resolved_root.parents else None,
    )
    if inputs.conflicts_with(summary_path := output_directory / SUMMARY_FILE_NAME):
        raise Error(f"{summary_path} is an input of the batch. Give another output directory.")
    return inputs


def _match_pattern(root: Path, pattern: str) -> list[Path]:
    """Return the data files that match, without the outputs of batches into subdirectories."""
    try:
        paths = [path for path in root.glob(pattern) if _is_data_file(path.relative_to(root))]
    except (ValueError, NotImplementedError) as error:
        raise Error(
            f"pattern={pattern!r} must be relative to the input directory, such as *.mat."
        ) from error
    directories = {parent for path in paths for parent in path.parents if root in parent.parents}
    earlier_outputs = {
        directory / name
        for directory in directories
        if os.path.exists(directory / JOURNAL_FILE_NAME)
        for name in (SUMMARY_FILE_NAME, *Journal(directory).outputs)
    }
    if os.path.exists(root / JOURNAL_FILE_NAME):
        earlier_outputs.add(root / SUMMARY_FILE_NAME)
    return [
        path
        for path in paths
        if path not in earlier_outputs
        and not (path.suffix.lower() == ".hdr" and get_companion_path(path, ".cfl").exists())
    ]


def _list_with_companions(path: Path) -> list[Path]:
    return [path] if os.path.isdir(path) else [path, *list_member_files(path)]


def _normalize_path(path: Path) -> str:
    """Letter case is ignored, as some file systems ignore it."""
    return str(path.resolve()).casefold()


def _is_data_file(path: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in path.parts)
    is_in_store = any(parent.suffix.lower() in (".zarr", ".partial") for parent in path.parents)
    return path.suffix.lower() in (".ucs", *list_array_suffixes()) and not (
        is_hidden or is_in_store
    )


def get_size_and_mtime(path: Path) -> list[int]:
    """Return the total size in bytes and the latest modification time in ns of a file or store."""
    paths = path.rglob("*") if path.is_dir() else [path]
    file_stats = [file.stat() for file in paths if file.is_file()]
    return [
        sum(file_stat.st_size for file_stat in file_stats),
        max((file_stat.st_mtime_ns for file_stat in file_stats), default=0),
    ]
