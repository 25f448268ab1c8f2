"""Reading TIFF files and stacks, with the pixel sizes that ImageJ and OME-TIFF give."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import get_companion_path, wrap_read_errors
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.io import imagej, ome_xml
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.file_sets import FileSet, list_metadata_sidecars
from napari_unrolled_cs.io.lazy import open_array
from napari_unrolled_cs.io.microscopy import build_geometry
from napari_unrolled_cs.io.rasters import Raster, read_with_gdal

if TYPE_CHECKING:
    import tifffile

DESCRIPTION = "a TIFF file"
GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)
"""Pixel scale, tie points, transformation, geokeys, GDAL's metadata and nodata value, and RPCs."""
WORLD_FILE_SUFFIXES = (".tfw", ".tifw", ".tiffw", ".wld")
_DAMAGE_PATTERN = re.compile("page offset|first page|corrupted|missing|failed to read|frames, got")
_OME_NAME_PATTERN = re.compile(r"[^/\\:]+\.ome\.tiff?", re.IGNORECASE)


@contextmanager
def open_tiff(path: Path) -> Iterator[Any]:
    """Yield the ``tifffile.TiffFile`` at ``path``, or raise an error if it is damaged.

    By itself, tifffile follows any file name in the metadata, and only logs that pages are lost.
    """
    import tifffile

    problems: list[str] = []
    thread_id = threading.get_ident()

    def capture_record(record: logging.LogRecord) -> bool:
        message = record.getMessage().partition("> ")[2]
        if record.thread == thread_id and _DAMAGE_PATTERN.search(message):
            problems.append(message)
        return record.thread != thread_id

    flags: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False}
    tifffile.logger().addFilter(capture_record)
    try:
        with (
            wrap_read_errors(path, DESCRIPTION),
            tifffile.TiffFile(path, _multifile=bool(_list_ome_set(path)), **flags) as file,
        ):
            if not file.series or problems:
                cause = problems[0] if problems else "no image"
                raise ValueError(f"it is truncated or damaged ({cause})")
            yield file
    finally:
        tifffile.logger().removeFilter(capture_record)


def read_tiff(path: Path) -> FileContents:
    """Read the pixels at ``path`` as grey or RGB values, with the colour axis last."""
    import tifffile

    with open_tiff(path) as file:
        if _is_single_image(file) and _has_map_metadata(file, path):
            return FileContents.from_raster(read_with_gdal(path, "GTiff"))
        series = _get_single_series(file, path)
        _check_file_size(series)
        store = None

        def read_values(index: Any) -> np.ndarray:
            if store is None:
                return series.asarray()
            import zarr

            return np.asarray(zarr.open(store, mode="r")[index])

        pixels = open_array(path, DESCRIPTION, series.shape, series.dtype, read_values)
        if not isinstance(pixels, np.ndarray):
            store = series.aszarr(level=0)
        geometry, acquisition = _read_metadata(file, series)
        if series.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            palette = np.asarray(series.keyframe.colormap).T
            palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
            if np.all(palette == palette[:, :1]):
                return FileContents({"": palette[:, 0][pixels]}, geometry)
            return FileContents({"": palette[pixels]}, geometry.with_axis(pixels.ndim))
        order = sorted(range(pixels.ndim), key=lambda axis: series.axes[axis] == "S")
        pixels = _convert_photometric(pixels.transpose(order), file, series.keyframe)
        return FileContents({"": pixels}, geometry.select_axes(order), acquisition=acquisition)


def read_geotiff(path: Path) -> Raster | None:
    """Read the TIFF at ``path`` through GDAL, or return None if it has no map metadata."""
    with open_tiff(path) as file:
        is_geotiff = _has_map_metadata(file, path)
    return read_with_gdal(path, "GTiff") if is_geotiff else None


def find_input_set(path: Path) -> FileSet:
    """Return ``path``, the other files of its OME-TIFF set, and the sidecars that GDAL reads."""
    members = [path]
    with suppress(Error), wrap_read_errors(path, DESCRIPTION):
        members += [member for member in _list_ome_set(path) if member != path]
    return FileSet(tuple(members), _list_sidecars(path))


def _is_single_image(file: Any) -> bool:
    """Return whether GDAL, which reads one page and converts no colours, reads all of ``file``."""
    first, *others = file.series
    is_plain = first.keyframe.photometric in (1, 2, 6)  # grey, RGB or YCbCr
    has_frames = any(each.shape == first.shape and not each.keyframe.is_mask for each in others)
    return is_plain and set(first.axes) <= set("YXS") and not has_frames


def _has_map_metadata(file: Any, path: Path) -> bool:
    if any(code in file.pages.first.tags for code in GEOTIFF_TAGS):
        return True
    has_mask = any(series.keyframe.is_mask for series in file.series)
    has_sidecar = any(sidecar.is_file() for sidecar in _list_sidecars(path))
    return (has_mask or has_sidecar) and _is_single_image(file) and not file.is_ome


def _list_sidecars(path: Path) -> tuple[Path, ...]:
    world_paths = (get_companion_path(path, suffix) for suffix in WORLD_FILE_SUFFIXES)
    return (*world_paths, *list_metadata_sidecars(path))


def _convert_photometric(pixels: Array, file: Any, page: Any) -> Array:
    """Return ``pixels``, whose samples are last, with 0 for black."""
    name = getattr(page.photometric, "name", str(page.photometric))
    is_decoded = name == "YCBCR" and page.compression in (6, 7, 34892)  # by the JPEG codec
    # ImageJ marks an inverting lookup table with WhiteIsZero, and leaves the values alone.
    if name in ("MINISBLACK", "RGB", "CFA", "LINEAR_RAW", "MASK") or is_decoded or file.is_imagej:
        return pixels
    if name == "MINISWHITE" and pixels.dtype == bool:
        # tifffile marks every boolean array as WhiteIsZero by default, and stores True as 1.
        return pixels if file.is_shaped else ~pixels
    if pixels.dtype.kind == "u" and name in ("MINISWHITE", "SEPARATED"):
        white = pixels.dtype.type(2**page.bitspersample - 1)
        if name == "MINISWHITE":
            return white - pixels
        if page.samplesperpixel - len(page.extrasamples) == 4:  # CMYK
            rgb = (white - pixels[..., :3]) * (1 - pixels[..., 3:4] / white)
            return rgb.round().astype(pixels.dtype)
    raise ValueError(f"its photometric interpretation {name} is not supported for {pixels.dtype}")


def _list_ome_set(path: Path) -> list[Path]:
    """Return the files that an OME-TIFF names, if they are itself and OME-TIFFs beside it."""
    import tifffile

    if not _OME_NAME_PATTERN.fullmatch(path.name):
        return []
    with tifffile.TiffFile(path) as file:
        elements = ElementTree.fromstring(file.ome_metadata or "<a/>").iterfind(".//{*}UUID")
        names = {element.get("FileName", "") for element in elements}
    if path.name in names and all(map(_OME_NAME_PATTERN.fullmatch, names)):
        return sorted(map(path.with_name, names))
    return []


def _get_single_series(file: tifffile.TiffFile, path: Path) -> Any:
    """Return the first series, stacked with all others of its shape and dtype.

    A camera that appends frames leaves a series for each. A thumbnail is a series too.
    """
    import tifffile

    first, *others = file.series
    frames = [
        series for series in others if series.shape == first.shape and series.dtype == first.dtype
    ]
    if not frames:
        return first
    frames.insert(0, first)
    if file.is_ome:
        raise Error(f"{path} holds {len(frames)} separate images. Save each in a file of its own.")
    pages = [page for series in frames for page in series]
    return tifffile.TiffPageSeries(
        pages, (len(frames), *first.shape), first.dtype, "I" + first.axes
    )


def _check_file_size(series: Any) -> None:
    """Raise a ``ValueError`` if the data of ``series`` extend beyond the end of their file."""
    extents = []
    if series.dataoffset is not None:
        extents.append((series.dataoffset + series.nbytes, series.keyframe))
    else:
        for page in filter(None, series):
            end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
            if page.keyframe.compression == 1:  # uncompressed
                end = max(end, page.size * page.keyframe.bitspersample // 8)
            extents.append((end, page))
    for end, page in extents:
        if end > (file_size := page.parent.filehandle.size):
            raise ValueError(f"its header asks for {end} bytes, and it has {file_size}")


def _read_metadata(file: Any, series: Any) -> tuple[Geometry, Acquisition]:
    if file.is_ome:
        root = ElementTree.fromstring(file.ome_metadata)
        steps = ome_xml.parse_steps(root)
        channels = ome_xml.parse_channels(root)
    else:
        metadata = file.imagej_metadata or {}
        steps = imagej.parse_steps(metadata, series.keyframe)
        channels = imagej.parse_channels(metadata)
    return build_geometry(series.axes, steps), Acquisition(channels)
