"""The record of a store's written chunks. Zarr itself reads a missing chunk as zeros."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_unrolled_cs.core.errors import Error

ChunkRanges = list[list[int]]
"""Half-open ranges ``[start, stop]`` of flat indices into an array's chunk grid, in C order."""


class RecordingArray:
    """A writable Zarr array that stores all-zero chunks too, and records each chunk it writes.

    Parameters
    ----------
    path
        The directory of an existing array.
    ranges
        The chunks that an earlier run wrote.
    """

    def __init__(self, path: Path, ranges: ChunkRanges) -> None:
        self._array = zarr.open_array(path, mode="r+").with_config({"write_empty_chunks": True})
        self._is_written = _decode_ranges(ranges, self._array.cdata_shape)

    def __setitem__(self, index: tuple[Any, ...], values: np.ndarray) -> None:
        """Write whole planes. `index` selects only along axes whose chunk size is 1."""
        self._array[index] = values
        self._is_written[index] = True

    def get_ranges(self) -> ChunkRanges:
        """Return the chunks written so far."""
        edges = np.diff(self._is_written.ravel(), prepend=False, append=False)
        return np.flatnonzero(edges).reshape(-1, 2).tolist()


class _CheckedStore(zarr.storage.LocalStore):
    """The store of one array, in which a recorded chunk must exist when it is read."""

    is_written: np.ndarray

    async def get(self, key: str, *arguments: Any, **options: Any) -> Any:
        content = await super().get(key, *arguments, **options)
        prefix, *coordinates = key.split("/")
        if content is None and prefix == "c" and self.is_written[tuple(map(int, coordinates))]:
            raise _make_missing_chunk_error(self.root / key)
        return content


def open_checked_array(path: Path, ranges: ChunkRanges) -> zarr.Array[Any]:
    """Open the array at `path` for reading. A missing chunk in `ranges` raises when it is read."""
    store = _CheckedStore(path.absolute(), read_only=True)
    array = zarr.open_array(store, mode="r")
    store.is_written = _decode_ranges(ranges, array.cdata_shape)
    return array


def check_chunks(
    path: Path, chunk_ranges: Mapping[str, ChunkRanges], directories: list[Path]
) -> None:
    """Raise an error if a store lacks a chunk that was written.

    Parameters
    ----------
    path
        The store.
    chunk_ranges
        The written chunks, by the name of each array's directory.
    directories
        The directories of the arrays, relative to `path`.
    """
    for directory in directories:
        for chunk_path in _iterate_chunk_paths(path / directory, chunk_ranges[directory.name]):
            if not os.path.isfile(chunk_path):
                raise _make_missing_chunk_error(chunk_path)


def _iterate_chunk_paths(path: Path, ranges: ChunkRanges) -> Iterator[Path]:
    grid_shape = open_checked_array(path, []).cdata_shape
    for start, stop in ranges:
        for flat_index in range(start, stop):
            yield path.joinpath("c", *map(str, np.unravel_index(flat_index, grid_shape)))


def _decode_ranges(ranges: ChunkRanges, grid_shape: tuple[int, ...]) -> np.ndarray:
    is_written = np.zeros(grid_shape, bool)
    for start, stop in ranges:
        is_written.reshape(-1)[start:stop] = True
    return is_written


def _make_missing_chunk_error(chunk_path: Path) -> Error:
    return Error(
        f"The chunk {chunk_path} is missing, so the store is incomplete. "
        "Copy the store again, or run its reconstruction again."
    )
