"""The declaration of a file format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io.contents import FileContents, StoredResult
from napari_unrolled_cs.io.file_sets import FileSet, get_single_file_set
from napari_unrolled_cs.io.rasters import Raster


@dataclass(frozen=True)
class Format:
    """A file format. A simple one sets only ``suffixes``, ``read`` and ``write``."""

    suffixes: tuple[str, ...]
    """The lower-case endings of its file names."""
    read: Callable[[Path], FileContents] | None = None
    """Parses a file, inside ``core.files.wrap_read_errors``."""
    write: Callable[[Path, Reconstruction], None] | None = None
    """Writes a result atomically, as with ``core.files.write_atomically``."""
    write_measurement: Callable[[Path, Measurement], None] | None = None
    """Writes a measurement atomically."""
    write_complex: Callable[[Path, Reconstruction], None] | None = None
    """Writes a result with its complex values, if ``write`` stores their magnitude."""

    detect: Callable[[Path], bool] | None = None
    """Replaces the test of ``suffixes`` for reading, where two formats share a suffix."""
    read_raw: Callable[[Path], FileContents] | None = None
    """Reads the arrays as stored, if ``read`` can return a self-described measurement."""
    read_raster: Callable[[Path], Raster | None] | None = None
    """Reads a file through GDAL, or returns None if it has no map metadata."""
    read_native: Callable[[Path, bool], tuple[Measurement, StoredResult | None]] | None = None
    """Reads the measurement and, if the flag is true, the result of a lossless format."""
    recover_arrays: Callable[[Path], tuple[FileContents, list[str]]] | None = None
    """Reads what it can of a file that ``read`` rejects, and names the skipped arrays."""
    has_named_arrays: bool = False
    """Whether a file can hold several arrays."""
    has_wavelengths: bool = False
    """Whether a header or a variable gives the wavelengths of a cube in the file."""

    find_input_set: Callable[[Path], FileSet] = get_single_file_set
    """Returns the files that reading a path depends on."""
    find_output_set: Callable[[Path], FileSet] = get_single_file_set
    """Returns the files that writing a path replaces or removes."""
    check_store: Callable[[Path, bool], None] | None = None
    """Raises if a directory may not be replaced. The flag says that the new result is partial."""
    is_incomplete: Callable[[Path], bool] | None = None
    """Returns whether a file is known to hold no complete result."""
    is_preserved_by: Callable[[Path, Measurement], bool] | None = None
    """Returns whether writing a measurement over a file would keep all of its arrays."""
