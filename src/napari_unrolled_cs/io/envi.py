"""ENVI cubes: a text header, and the values in a data file with the same stem."""

import math
import re
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_unrolled_cs.core.acquisition import Channel
from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import (
    get_companion_path,
    get_temporary_path,
    replace_file_set,
    wrap_read_errors,
)
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.file_sets import FileSet, find_sidecars, list_metadata_sidecars
from napari_unrolled_cs.io.georeferencing import compute_georeference, load_masked_image
from napari_unrolled_cs.io.microscopy import parse_positive
from napari_unrolled_cs.io.ngff import list_channels
from napari_unrolled_cs.io.rasters import (
    NANOMETRES_PER_UNIT,
    Raster,
    convert_wavelengths,
    read_with_gdal,
)

DESCRIPTION = "an ENVI header"
DATA_SUFFIXES = (".img", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip")


def read_envi(header_path: Path) -> FileContents:
    """Read the ``(bands, H, W)`` cube of the header at ``header_path``."""
    data_path, header = _read_header(header_path)
    with wrap_read_errors(header_path, DESCRIPTION):
        channels = _parse_channels(header)
    raster = read_with_gdal(data_path, "ENVI", channels)
    if (scale_factor := parse_positive(header.get("reflectance scale factor"))) not in (None, 1):
        raster = replace(raster, values=raster.values / np.float32(scale_factor))
    contents = FileContents.from_raster(raster, has_bands_last=False)
    wavelengths = [channel.wavelength for channel in channels]
    return replace(contents, wavelengths=np.array(wavelengths) if all(wavelengths) else None)


def read_envi_raster(header_path: Path) -> Raster | None:
    """Read the cube of the header at ``header_path`` with its map metadata."""
    return read_envi(header_path).raster


def find_input_set(header_path: Path) -> FileSet:
    """Return ``header_path``, its data file, and the sidecars that GDAL reads."""
    data_path = _find_data_file(header_path)
    if data_path is None:
        return FileSet((header_path,))
    return FileSet((header_path, data_path), list_metadata_sidecars(data_path))


def find_output_set(header_path: Path) -> FileSet:
    """Return the files that writing a cube replaces or removes.

    Parameters
    ----------
    header_path
        The new header.

    Returns
    -------
    FileSet
        The header and the data file. Its sidecars include a previous data file of another name.

    Raises
    ------
    Error
        If an unrelated file would be replaced, or would be read as the new header's data.
    """
    if (bart_path := get_companion_path(header_path, ".cfl")).exists():
        raise Error(f"Cannot write {header_path}: that is the name of the header of {bart_path}.")
    data_path = header_path.with_suffix(".img")
    stem_path = header_path.with_suffix("")
    previous_path = None
    with suppress(Error):
        previous_path = _read_header(header_path)[0]
    if previous_path == stem_path and stem_path.suffix.lower() in DATA_SUFFIXES:
        data_path = stem_path  # cube.img.hdr names its data file
    is_interrupted = get_temporary_path(header_path).exists()
    if data_path.exists() and not header_path.exists() and not is_interrupted:
        raise Error(
            f"Cannot write {header_path}: its values would replace {data_path}, "
            "which is something else."
        )
    if stem_path.is_file() and stem_path != previous_path:
        raise Error(
            f"Cannot write {header_path}: readers would take the unrelated file {stem_path} for "
            "its data. Choose another output path."
        )
    obsolete_paths = find_sidecars(data_path)
    if previous_path and not (data_path.exists() and data_path.samefile(previous_path)):
        obsolete_paths += (previous_path, *find_sidecars(previous_path))
    return FileSet((header_path, data_path), tuple(dict.fromkeys(obsolete_paths)))


def write_envi(header_path: Path, result: Reconstruction) -> None:
    """Write a band-sequential cube. Neither file is replaced until both are complete.

    Parameters
    ----------
    header_path
        The ``.hdr`` file. The values go in the ``.img`` file with the same stem.
    result
        Its image has shape ``(H, W)`` or ``(bands, H, W)``.
    """
    from spectral.io import envi

    cube = load_masked_image(result)
    if cube.ndim > 3:
        raise Error(
            f"An ENVI file holds one cube, but this image is {format_shape(cube.shape)}. Write .tif."
        )
    band_count, height, width = (1, *cube.shape)[-3:]
    header: dict[str, Any] = {
        "description": f"{result.report['method']}, napari-unrolled-cs {result.recipe['version']}",
        "samples": width,
        "lines": height,
        "bands": band_count,
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": envi.dtype_to_envi[cube.dtype.char],
        "interleave": "bsq",
        "byte order": 0,
    }
    header |= _format_channels(list_channels(result.measurement, band_count))
    if np.isnan(cube).any():
        header["data ignore value"] = "nan"
    if georeference := compute_georeference(result):
        x_step, x_skew, easting, y_skew, y_step, northing = georeference.transform or (0,) * 6
        if not georeference.transform or x_skew or y_skew:
            raise Error(
                f"Cannot write {header_path}: it would lose the image's rotated grid, ground "
                "control points or RPCs. Write .tif."
            )
        header["map info"] = ["Arbitrary", 1, 1, easting, northing, x_step, -y_step]
        if georeference.crs:
            header["coordinate system string"] = f"{{{georeference.crs}}}"
    file_set = find_output_set(header_path)
    with replace_file_set(file_set.members, file_set.sidecars) as (new_header_path, new_data_path):
        envi.write_envi_header(str(new_header_path), header)
        new_data_path.write_bytes(np.ascontiguousarray(cube, cube.dtype.newbyteorder("<")).data)


def _format_channels(channels: list[Channel]) -> dict[str, Any]:
    """Return the header's lists. Each needs a value for every band."""
    lists: dict[str, list[Any]] = {
        "wavelength": [channel.wavelength for channel in channels],
        "fwhm": [channel.bandwidth for channel in channels],
        "band names": [re.sub(r"[,{}\s]+", " ", channel.name or "") for channel in channels],
    }
    entries: dict[str, Any] = {key: values for key, values in lists.items() if all(values)}
    if entries.keys() & {"wavelength", "fwhm"}:
        entries["wavelength units"] = "Nanometers"
    if not all(channel.is_valid for channel in channels):
        entries["bbl"] = [int(channel.is_valid) for channel in channels]
    return entries


def _parse_channels(header: dict[str, Any]) -> list[Channel]:
    """Return the bands. A list of another length than their count is ignored."""
    band_count = int(header["bands"])
    lists = {
        key: values
        for key, values in header.items()
        if isinstance(values, list) and len(values) == band_count
    }
    unit = header.get("wavelength units", "")
    wavelengths = convert_wavelengths(lists.get("wavelength", ()), unit)
    is_length_unit = unit.lower() in NANOMETRES_PER_UNIT
    bandwidths = convert_wavelengths(lists.get("fwhm", ()), unit) if is_length_unit else None
    return [
        Channel(
            lists["band names"][band] or None if "band names" in lists else None,
            None if wavelengths is None else float(wavelengths[band]),
            bandwidth=None if bandwidths is None else float(bandwidths[band]),
            is_valid="bbl" not in lists or float(lists["bbl"][band]) != 0,
        )
        for band in range(band_count)
    ]


def _read_header(header_path: Path) -> tuple[Path, dict[str, Any]]:
    """Return the data file, after checking its size, and the header's entries."""
    from spectral.io import envi

    with (
        wrap_read_errors(header_path, DESCRIPTION),
        warnings.catch_warnings(),
        tempfile.TemporaryDirectory() as directory,
    ):
        warnings.simplefilter("ignore", UserWarning)  # about the letter case of its keys
        # The parser takes only a path, and fails on any byte outside the locale's encoding.
        copy_path = Path(directory, "header.hdr")
        copy_path.write_text(header_path.read_text("utf-8-sig", "replace"), errors="replace")
        header = envi.read_envi_header(str(copy_path))
        data_path = _find_data_file(header_path)
        if data_path is None:
            raise ValueError(f"its data file, such as {header_path.stem}.img, is not beside it")
        value_count = math.prod(int(header[key]) for key in ("samples", "lines", "bands"))
        item_size = np.dtype(envi.envi_to_dtype[header["data type"]]).itemsize
        expected_bytes = int(header.get("header offset", 0)) + value_count * item_size
        if (actual_bytes := data_path.stat().st_size) < expected_bytes:
            raise ValueError(
                f"it asks for {expected_bytes} bytes, and {data_path} has {actual_bytes}"
            )
        if value_count <= 0:
            raise ValueError("its samples, lines and bands must be positive")
    return data_path, header


def _find_data_file(header_path: Path) -> Path | None:
    """Return the file that readers pair with ``header_path``."""
    candidates = (
        header_path.with_name(header_path.stem + spelling)
        for suffix in ("", *DATA_SUFFIXES)
        for spelling in (suffix, suffix.upper())
    )
    return next((path for path in candidates if path.is_file()), None)
