"""Loading the rasters and the spectral response of a pair from files, layers and arrays."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import MissingInputError
from napari_unrolled_cs.core.files import get_natural_sort_key
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.io import layers, rasters, registry
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.rasters import Raster
from napari_unrolled_cs.io.sources import as_path, get_source_geometry, resolve_array
from napari_unrolled_cs.io.wavelengths import read_stored_wavelengths

MIN_WAVELENGTH = 100
"""In nm. An increasing first column of a response table above this holds wavelengths."""


def read_pair_directory(directory: Path) -> Arguments:
    """Return the ``data`` and the ``guide`` among a directory's GeoTIFFs.

    Parameters
    ----------
    directory
        Holds a GeoTIFF for each band, and the guide, which has the smallest pixels.
    """
    paths = [path for path in directory.iterdir() if path.suffix.lower() in rasters.TIFF_SUFFIXES]
    paths.sort(key=get_natural_sort_key)
    bands = {
        str(path): raster
        for path in paths
        if (raster := registry.read_raster(path)) and raster.transform
    }
    pixel_sizes = {name: abs(raster.geometry.spacing[1]) for name, raster in bands.items()}
    finest_names = [name for name in bands if pixel_sizes[name] == min(pixel_sizes.values())]
    if len(finest_names) != 1 or len(bands) < 2:
        raise MissingInputError(
            f"{directory} is a directory, and none of its GeoTIFFs is finer than all others. Give "
            "the files of the bands, and the guide with guide= (--guide)."
        )
    guide = bands.pop(finest_names[0])
    return {"data": rasters.stack_rasters(bands), "guide": guide}


def load_raster(source: Source, role: str) -> Raster:
    """Return an image with its geometry and its band metadata.

    Parameters
    ----------
    source
        A raster, an array, a layer, a file, or a list with a file for each band.
    role
        ``coarse`` or ``guide``: selects the variable in a file of several arrays.
    """
    if isinstance(source, Raster):
        return source
    if (
        isinstance(source, list | tuple)
        and source
        and all(isinstance(item, str | os.PathLike) for item in source)
    ):
        return rasters.stack_rasters({str(path): load_raster(path, role) for path in source})
    if layers.is_layer(source):
        return _load_layer_raster(source, role)
    if not isinstance(source, str | os.PathLike):
        return Raster(resolve_array(source, role))
    path = as_path(source)
    if raster := registry.read_raster(path):
        return raster
    values = resolve_array(path, role)
    is_plain_file = path.exists() and not registry.is_native_file(path)
    contents = registry.read_file(path, raw=True) if is_plain_file else FileContents()
    if contents.is_rgb:
        return Raster(np.moveaxis(values, -1, -3), True, colour=True)
    raster = Raster(
        values, wavelengths=read_stored_wavelengths(path), acquisition=contents.acquisition
    )
    geometry = contents.geometry
    if geometry is None:
        return raster
    if geometry.axis_labels[-3:-2] == ("c",):
        raster = replace(raster, bands_first=True)
    if all(unit == "pixel" for unit in geometry.units):
        return raster
    return replace(raster, geometry=geometry, has_position=any(geometry.origin))


def load_response(
    source: Source, wavelengths: np.ndarray | None, band_count: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a spectral response, ``(guide channels, bands)``, and the bands' wavelengths.

    Parameters
    ----------
    source
        A table in either orientation. If its first column holds wavelengths in nm, it is
        interpolated at ``wavelengths``, or provides them.
    wavelengths
        Those of the bands in nm, if known.
    band_count
        The number of bands.
    """
    table = np.atleast_2d(np.asarray(resolve_array(source, "response"), float))
    first_column = table[:, 0]
    has_wavelength_column = (
        len(table) > 2
        and table.shape[1] > 1
        and first_column.min() > MIN_WAVELENGTH
        and np.all(np.diff(first_column) > 0)
    )
    if not has_wavelength_column:
        return (table if table.shape[1] == band_count else table.T), wavelengths
    curves = table[:, 1:].T
    if wavelengths is None:
        return curves, (first_column if len(first_column) == band_count else None)
    response = np.array([np.interp(wavelengths, first_column, curve, 0, 0) for curve in curves])
    return response, wavelengths


def _load_layer_raster(layer: layers.Layer, role: str) -> Raster:
    """Use the layer's own geometry, and its file's nodata value and projection if it is unedited."""
    values = resolve_array(layer, role)
    geometry = get_source_geometry(layer)
    if (file_raster := _find_file_raster(layer)) is not None:
        file_values = file_raster.values
        for candidate in (values, np.moveaxis(values, -1, 0)):
            if (
                candidate.size == file_values.size
                and candidate.shape[-2:] == file_values.shape[-2:]
                and np.all((np.asarray(candidate) == file_values) | np.isnan(file_values))
            ):
                geometry = replace(geometry, projection=file_raster.geometry.projection)
                return replace(file_raster, geometry=geometry)
    if not layer.rgb:
        return Raster(values, geometry=geometry, wavelengths=layer.metadata.get("wavelengths"))
    bands = np.moveaxis(np.asarray(values), -1, -3)
    # A fourth channel that varies is a band, which napari took for opacity.
    is_rgb = bands.shape[-3] == 3 or not np.ptp(bands[..., 3, :, :])
    geometry = geometry.with_axis(bands.ndim - 3)
    return Raster(bands[..., :3, :, :] if is_rgb else bands, True, geometry, colour=is_rgb)


def _find_file_raster(layer: layers.Layer) -> Raster | None:
    """Return the raster that a layer was opened from, by any reader."""
    if isinstance(raster := layer.metadata.get(layers.METADATA_KEY), Raster):
        return raster
    path = Path(layer.source.path or "")
    if path.suffix.lower() in rasters.TIFF_SUFFIXES and path.is_file():
        return registry.read_raster(path)
    return None
