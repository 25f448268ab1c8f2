"""Dispatch on the table of file formats: every choice of a reader or a writer is made here."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import MODALITIES
from napari_unrolled_cs.core.provenance import collect_sources, record_path, record_sources
from napari_unrolled_cs.io import ucs
from napari_unrolled_cs.io.contents import FileContents, StoredResult
from napari_unrolled_cs.io.file_format import Format
from napari_unrolled_cs.io.file_sets import FileSet, get_single_file_set
from napari_unrolled_cs.io.formats import FORMATS
from napari_unrolled_cs.io.rasters import Raster, check_north_up

_parsed_files: ContextVar[dict[tuple[Path, bool], FileContents] | None] = ContextVar(
    "parsed_files", default=None
)


def find_input_format(path: Path) -> Format | None:
    """Return the first format that can read ``path``, or None."""
    for file_format in FORMATS:
        if file_format.read or file_format.read_native:
            detect = file_format.detect
            if detect(path) if detect else _has_suffix(path, file_format):
                return file_format
    return None


def get_output_format(path: Path, has_result: bool = True) -> Format:
    """Return the format that the suffix of an output names.

    Parameters
    ----------
    path
        The output file or store.
    has_result
        Whether a result is to be written, and not only a measurement.

    Raises
    ------
    Error
        If no format with that suffix can hold the content.
    """
    for file_format in _list_writable_formats(has_result):
        if _has_suffix(path, file_format):
            return file_format
    content = "a result" if has_result else "a measurement"
    suffixes = ", ".join(list_writable_suffixes(has_result))
    raise Error(f"Cannot write {path}: {content} goes in {suffixes}.")


def list_array_suffixes() -> list[str]:
    """Return the suffixes of the formats from which arrays can be read. ``.ucs`` is not one."""
    formats = (file_format for file_format in FORMATS if file_format.read)
    return list(dict.fromkeys(suffix for file_format in formats for suffix in file_format.suffixes))


def list_writable_suffixes(has_result: bool = True) -> list[str]:
    """Return the suffixes that can hold a result or, without ``has_result``, a measurement."""
    formats = _list_writable_formats(has_result)
    return [suffix for file_format in formats for suffix in file_format.suffixes]


def is_native_file(path: Path) -> bool:
    """Return whether ``path`` is a ``.ucs`` file or a result store, which keep everything."""
    file_format = find_input_format(path)
    return file_format is not None and file_format.read_native is not None


def has_named_arrays(path: Path) -> bool:
    """Return whether the format of ``path`` can hold several arrays."""
    file_format = find_input_format(path)
    return file_format is not None and file_format.has_named_arrays


@contextmanager
def reuse_parsed_files() -> Iterator[None]:
    """Make :func:`read_file` parse each file once in this block, or in the decorated function."""
    cache = _parsed_files.get()
    token = _parsed_files.set({} if cache is None else cache)
    try:
        yield
    finally:
        _parsed_files.reset(token)


def read_file(path: Path, *, raw: bool = False) -> FileContents:
    """Parse a file of any format.

    Parameters
    ----------
    path
        A file or a Zarr store. Of a native file, only the measurement is read.
    raw
        Whether to return the arrays as stored, even if the file describes a measurement.

    Returns
    -------
    FileContents
        Its arrays are in the machine's byte order, and large stacks are lazy.
    """
    cache = _parsed_files.get()
    if cache is None:
        cache = {}
    if (contents := cache.get((path, raw))) is not None:
        record_sources(contents.source_files)
        return contents
    with collect_sources() as source_files:
        contents = _parse_file(path, raw)
        _record_input_set(path)
    contents = replace(contents, source_files=frozenset(source_files))
    if contents.measurement is not None:
        measurement = contents.measurement.replace_metadata(source_files=contents.source_files)
        contents = replace(contents, measurement=measurement)
    elif not raw:
        cache[path, True] = contents
    cache[path, raw] = contents
    return contents


def read_raster(path: Path) -> Raster | None:
    """Return the raster in the GeoTIFF, JPEG 2000 or ENVI file at ``path``, and None for any other file."""
    file_format = find_input_format(path)
    if file_format is None or file_format.read_raster is None:
        return None
    contents = (_parsed_files.get() or {}).get((path, True))
    with collect_sources() as source_files:
        raster = contents.raster if contents and contents.raster else file_format.read_raster(path)
        _record_input_set(path)
    if raster is not None:
        check_north_up(raster, path)
    return raster and replace(raster, source_files=frozenset(source_files))


def read_native_file(path: Path, result: bool = True) -> tuple[Measurement, StoredResult | None]:
    """Read the measurement and the result of a ``.ucs`` file or a result store.

    Parameters
    ----------
    path
        A result store, or else a ``.ucs`` file with any suffix.
    result
        Whether to read the result too. It is None if the file has none.
    """
    file_format = find_input_format(path)
    read_native = (file_format.read_native if file_format else None) or ucs.read_ucs
    with collect_sources() as source_files:
        measurement, stored_result = read_native(path, result)
    return measurement.replace_metadata(source_files=frozenset(source_files)), stored_result


def load_readable_arrays(path: Path) -> tuple[FileContents, list[str]]:
    """Return what can be read of a file that :func:`read_file` rejects, for display.

    Parameters
    ----------
    path
        An HDF5 or MATLAB file. Any other format gives no arrays.

    Returns
    -------
    contents
        The readable arrays. Data in other files are never read.
    skipped_names
        The names of the numeric arrays that cannot be read.
    """
    file_format = find_input_format(path)
    if file_format is None or file_format.recover_arrays is None:
        return FileContents(), []
    with collect_sources() as source_files:
        contents, skipped_names = file_format.recover_arrays(path)
    return replace(contents, source_files=frozenset(source_files)), skipped_names


def find_input_set(path: Path) -> FileSet:
    """Return the files that reading ``path`` depends on. Some of them may not exist."""
    file_format = find_input_format(path)
    return file_format.find_input_set(path) if file_format else get_single_file_set(path)


def list_member_files(path: Path) -> list[Path]:
    """Return the existing files that reading an input depends on, in a reproducible order.

    Parameters
    ----------
    path
        A file, which comes first and is followed by its companions; a Zarr store, whose files are
        listed recursively; or a directory of bands, whose subdirectories are not read.
    """
    if not os.path.isdir(path):
        candidates = find_input_set(path).paths
    elif (file_format := find_input_format(path)) and file_format.has_named_arrays:
        candidates = sorted(path.rglob("*"), key=Path.as_posix)
    else:
        candidates = sorted(path.glob("[!.]*"), key=Path.as_posix)
    return list(filter(os.path.isfile, candidates))


def _has_suffix(path: Path, file_format: Format) -> bool:
    return path.name.lower().endswith(file_format.suffixes)


def _list_writable_formats(has_result: bool) -> list[Format]:
    return [
        file_format
        for file_format in FORMATS
        if (file_format.write if has_result else file_format.write_measurement)
    ]


def _record_input_set(path: Path) -> None:
    for member_path in find_input_set(path).paths:
        record_path(member_path)


def _parse_file(path: Path, raw: bool) -> FileContents:
    file_format = find_input_format(path)
    if file_format and file_format.read_native and not raw:
        measurement = file_format.read_native(path, False)[0]
        arguments = measurement.get_stored_fields()
        return FileContents(kind=measurement.kind, arguments=arguments, measurement=measurement)
    if file_format is None or file_format.read is None:
        if not os.path.exists(path):
            raise Error(f"{path} does not exist.")
        suffixes = ", ".join([*ucs.SUFFIXES, *list_array_suffixes()])
        raise Error(f"Cannot read {path}: its suffix is not one of {suffixes}.")
    read = file_format.read_raw if raw and file_format.read_raw else file_format.read
    contents = read(path)
    if contents.kind is None:
        arrays = {name: _to_native_byte_order(array) for name, array in contents.items()}
        return replace(contents, arrays=arrays)
    modality = MODALITIES[contents.kind]
    with wrap_read_errors(path, f"a measurement of kind {contents.kind!r}"):
        if create_measurement := modality.file_hooks.create_measurement:
            return replace(contents, measurement=create_measurement(dict(contents.arguments)))
        return replace(contents, measurement=modality.measurement_type(**contents.arguments))


def _to_native_byte_order(array: Array) -> Array:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
