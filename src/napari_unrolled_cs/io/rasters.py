"""Georeferenced images, read through GDAL."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition, Channel, Georeference
from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error, check_memory
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.provenance import SourceFile
from napari_unrolled_cs.core.wavelengths import validate_wavelengths

TIFF_SUFFIXES = (".tif", ".tiff")
RGB_NAMES = ("red", "green", "blue")
WAVELENGTH_TAG = "wavelength_nm"
IMAGERY_TAGS = {"wavelength": "CENTRAL_WAVELENGTH_UM", "bandwidth": "FWHM_UM"}
"""GDAL's standard band metadata, by field of `Channel`."""
NANOMETRES_PER_UNIT = {
    name: size
    for size, names in {
        0.1: "angstroms",
        1.0: "nm nanometers nanometer nanometres",
        1e3: "um µm \ufffdm micrometers micrometer micrometres microns",
        1e6: "mm millimeters",
        1e7: "cm centimeters",
        1e9: "m meters",
    }.items()
    for name in names.split()
}
RECIPROCAL_UNITS = {"wavenumber": 1e7, "ghz": 299792458.0, "mhz": 299792458e3}
"""The wavelength in nm is this number divided by the value."""


@dataclass(frozen=True, eq=False)
class Raster:
    """An image with the metadata of its file or layer."""

    values: Array
    """The pixels, with NaN for nodata."""
    bands_first: bool = False
    """Whether the first axis is known to index bands."""
    geometry: Geometry = field(default_factory=Geometry)
    """On a map, rows count southwards and columns eastwards, as on a screen."""
    transform: tuple[float, ...] | None = None
    """The affine coefficients a to f, from column and row at the corner to the map's x and y."""
    nodata: float | None = None
    """The value that marks missing pixels in the file."""
    wavelengths: np.ndarray | None = None
    """The wavelength of each band, in nm."""
    colour: bool = False
    """Whether the bands are red, green and blue."""
    source_files: frozenset[SourceFile] = frozenset()
    acquisition: Acquisition = field(default_factory=Acquisition)
    has_position: bool = True
    """False if ``geometry`` gives only the pixel size, as that of an OME-TIFF does."""


def stack_rasters(rasters: Mapping[str, Raster]) -> Raster:
    """Concatenate rasters as the bands of one.

    Parameters
    ----------
    rasters
        Rasters on one grid, by the names that an error message uses.
    """
    (first_name, first), *others = rasters.items()
    plane_shape = first.values.shape[-2:]
    for name, other in others:
        if other.values.shape[-2:] != plane_shape or other.transform != first.transform:
            raise Error(
                f"{name} and {first_name} are on different grids, "
                "so they cannot be bands of one image."
            )
        projections = (first.geometry.projection, other.geometry.projection)
        if not is_same_projection(*projections):
            raise Error(
                f"{name} and {first_name} are in different projections, "
                "so they cannot be bands of one image."
            )
    if not others:
        return first
    bands = [np.reshape(raster.values, (-1, *plane_shape)) for raster in rasters.values()]
    channels = tuple(
        channel
        for raster, values in zip(rasters.values(), bands, strict=True)
        for channel in raster.acquisition.get_channels(len(values))
    )
    return replace(
        first,
        values=np.concatenate(bands),
        bands_first=True,
        wavelengths=get_band_wavelengths(channels),
        acquisition=replace(first.acquisition, channels=channels),
        colour=False,
        source_files=frozenset().union(*(raster.source_files for raster in rasters.values())),
    )


def is_same_projection(first: str | None, second: str | None) -> bool:
    """Return whether the WKT texts ``first`` and ``second`` agree. None agrees with any."""
    if not first or not second or first == second:
        return True
    from rasterio.crs import CRS

    return bool(CRS.from_wkt(first) == CRS.from_wkt(second))


def convert_wavelengths(values: Sequence[Any], unit: str) -> np.ndarray | None:
    """Return ``values`` in nm, or None if ``unit`` is no wavelength, wavenumber or frequency."""
    numbers = np.array(values, float)
    unit = unit.strip().lower()
    if not numbers.size or not np.all(numbers > 0):
        return None
    if unit in RECIPROCAL_UNITS:
        return RECIPROCAL_UNITS[unit] / numbers
    if unit in ("", "unknown", "<unspecified>") and numbers.max() > 100:
        return numbers
    return (numbers * NANOMETRES_PER_UNIT[unit]).round(9) if unit in NANOMETRES_PER_UNIT else None


def get_band_wavelengths(channels: Sequence[Channel]) -> np.ndarray | None:
    """Return the wavelengths of ``channels`` in nm, if they form a monotonic spectrum."""
    wavelengths = [channel.wavelength or 0 for channel in channels]
    with suppress(Error):
        return validate_wavelengths(wavelengths) if wavelengths else None
    return None


def check_north_up(raster: Raster, path: Path) -> None:
    """Raise an error if the grid of ``raster``, which was read from ``path``, is rotated."""
    georeference = raster.acquisition.georeference
    if georeference and georeference.transform and not raster.transform:
        raise Error(f"The grid of {path} is rotated against its map. Warp it so that north is up.")


def read_with_gdal(path: Path, driver: str, channels: Sequence[Channel] | None = None) -> Raster:
    """Read a raster of shape ``(bands, H, W)``, with its masks, scales and offsets applied.

    Parameters
    ----------
    path
        The data file.
    driver
        The GDAL driver. Naming it excludes other formats, such as those that link to files.
    channels
        The metadata of the bands. By default they come from the tags of the bands.
    """
    import rasterio

    with wrap_read_errors(path, f"a {driver} file"), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path.absolute(), driver=driver) as file:
            values, has_mask = _read_values(file, path)
            band_count = len(values)
            if channels is None:
                channels = [_read_channel(file, band) for band in file.indexes[:band_count]]
            nodata = math.nan if has_mask and file.nodata is None else file.nodata
            raster = Raster(
                values,
                bands_first=True,
                nodata=file.nodata,
                wavelengths=get_band_wavelengths(channels),
                colour=tuple(each.name for each in file.colorinterp[:band_count]) == RGB_NAMES,
                acquisition=Acquisition(tuple(channels), nodata, _read_georeference(file)),
            )
            transform = file.transform
            crs = file.crs
    if transform.is_identity or transform.b or transform.d:
        return raster
    unit = "m" if crs and crs.linear_units == "metre" else "pixel"
    geometry = Geometry(
        spacing=(-transform.e, transform.a),
        origin=(-(transform.f + transform.e / 2), transform.c + transform.a / 2),
        units=(unit, unit),
        projection=crs.to_wkt() if crs else None,
    )
    return replace(raster, geometry=geometry, transform=tuple(transform)[:6])


def _read_georeference(file: Any) -> Georeference | None:
    points, points_crs = file.gcps
    transform = None if file.transform.is_identity else list(file.transform)[:6]
    if not (transform or points or file.rpcs):
        return None
    crs = file.crs or points_crs
    return Georeference(
        list(file.shape),
        crs.to_wkt() if crs else None,
        transform,
        [[point.row, point.col, point.x, point.y, point.z] for point in points],
        file.rpcs.to_dict() if file.rpcs else None,
    )


def _read_channel(file: Any, band: int) -> Channel:
    tags = file.tags(band)
    imagery_tags = file.tags(band, ns="IMAGERY")

    def parse_length(*candidates: tuple[str | None, str]) -> float | None:
        for text, unit in candidates:
            with suppress(ValueError):  # the tags are free text
                if text and (lengths := convert_wavelengths([text], unit)) is not None:
                    return float(lengths[0])
        return None

    return Channel(
        file.descriptions[band - 1] or None,
        parse_length(
            (tags.get(WAVELENGTH_TAG), "nm"),
            (tags.get("wavelength"), tags.get("wavelength_units", "")),
            (imagery_tags.get(IMAGERY_TAGS["wavelength"]), "um"),
        ),
        bandwidth=parse_length((imagery_tags.get(IMAGERY_TAGS["bandwidth"]), "um")),
        is_valid=tags.get("bbl") != "0",
    )


def _read_values(file: Any, path: Path) -> tuple[np.ndarray, bool]:
    """Return the bands but for alpha, and whether a mask or alpha excludes pixels."""
    from rasterio.enums import ColorInterp, MaskFlags

    shape = (file.count, *file.shape)
    byte_count = math.prod(shape) * np.dtype(file.dtypes[0]).itemsize
    check_memory(byte_count, f"The {format_shape(shape)} image in {path}")
    values = file.read()
    is_masked: Any = np.False_
    # GDAL tags the fourth of any 8-bit bands as alpha, near infrared too, so it must be binary.
    if file.count > 1 and file.colorinterp[-1] == ColorInterp.alpha:
        alpha = values[-1]
        if np.all((alpha == 0) | (alpha == alpha.max())):
            is_masked = alpha == 0
            values = values[:-1]
    if file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
        is_masked = is_masked | (file.read_masks(1) == 0)
    is_missing = is_masked if file.nodata is None else is_masked | (values == file.nodata)
    if is_missing.any():
        values = np.where(is_missing, np.float32("nan"), values)
    if set(file.scales) != {1} or any(file.offsets):
        scales, offsets = np.array([file.scales, file.offsets], np.float32)[:, : len(values)]
        values = values * scales[:, None, None] + offsets[:, None, None]
    return values, bool(is_masked.any())
