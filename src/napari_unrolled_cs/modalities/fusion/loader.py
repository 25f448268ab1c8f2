"""Building an image pair from files, layers or arrays and the read options."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import Error, MissingInputError
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.io import layers
from napari_unrolled_cs.io.rasters import Raster, is_same_projection
from napari_unrolled_cs.io.variables import guess_band_axis
from napari_unrolled_cs.io.wavelengths import resolve_wavelengths
from napari_unrolled_cs.modalities.fusion.grids import (
    compute_corner_aligned_grid,
    compute_grid,
    has_relative_position,
)
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair, compute_grid_from_geometry
from napari_unrolled_cs.modalities.fusion.sources import load_raster, load_response


def build_measurement(arguments: Arguments, source: object) -> ImagePair:
    """Build an image pair, with the data positioned on the grid of the guide.

    Parameters
    ----------
    arguments
        Those of `ImagePair`. ``data`` and ``guide`` may be any source of `load_raster`.
    source
        The name of the data's origin, for error messages and to recognise a MATLAB file.
    """
    if arguments.get("guide") is None:
        raise MissingInputError(
            f"The image in {source} comes without its guide. Give it with guide= (--guide)."
        )
    is_data_layer = layers.is_layer(arguments["data"])
    if is_data_layer:
        arguments.pop("acquisition", None)  # the rasters give it
    data_raster = load_raster(arguments.pop("data"), "coarse")
    guide_raster = load_raster(arguments.pop("guide"), "guide")
    if "colour" in arguments:  # the arguments of an existing pair, whose bands are first already
        guide = guide_raster.values
        data = data_raster.values
    else:
        guide = _move_bands_first(guide_raster, None, source)
        data = _move_bands_first(data_raster, guide.shape[-2:], source)
    _require_same_projection(data_raster.geometry, guide_raster.geometry)
    data_geometry = _reorder_geometry(data_raster, data)
    guide_geometry = _reorder_geometry(guide_raster, guide)
    if guide_geometry.spacing:
        guide_geometry = guide_geometry.with_ndim(2)
    defaults: Arguments = {
        "geometry": guide_geometry,
        "transform": guide_raster.transform,
        "nodata": data_raster.nodata,
        "colour": data_raster.colour or None,
        "wavelengths": data_raster.wavelengths,
        "acquisition": replace(
            data_raster.acquisition, georeference=guide_raster.acquisition.georeference
        ),
    }
    if not (data_raster.has_position and guide_raster.has_position):
        defaults["grid"] = compute_corner_aligned_grid(data_geometry, guide_geometry)
    elif has_relative_position(data_geometry, guide_geometry):
        # A file without a grid has the other image's extent. A layer always has a geometry.
        if data_geometry.spacing and guide_geometry.spacing:
            defaults["grid"] = compute_grid(data_geometry, guide_geometry)
    elif data_raster.transform and guide_raster.transform:  # napari's own reader drops the grids
        defaults["grid"] = compute_grid_from_geometry(
            _convert_transform(data_raster.transform), _convert_transform(guide_raster.transform)
        )
    arguments = defaults | {name: value for name, value in arguments.items() if value is not None}
    band_count = (1, *data.shape)[-3]
    arguments["wavelengths"] = resolve_wavelengths(arguments["wavelengths"], band_count)
    if "response" in arguments:
        arguments["response"], arguments["wavelengths"] = load_response(
            arguments["response"], arguments["wavelengths"], band_count
        )
    if "reference" in arguments and len(data.shape) == 3:
        arguments["reference"] = np.squeeze(arguments["reference"])
    pair = ImagePair(data, guide, **arguments)
    if not is_data_layer and data_raster.has_position:
        return pair
    if not guide_geometry.spacing:
        geometry = data_geometry.undo_resample(pair.placement[:2], pair.placement[2:])
        return pair.replace_metadata(geometry=geometry)
    return pair.replace_metadata(geometry=pair.geometry.prepend_axes(data_geometry))


def _move_bands_first(raster: Raster, guide_size: tuple[int, ...] | None, source: object) -> Array:
    """Return a raster's values with the bands before the rows.

    The band axis of the data is the one that leaves them the guide's aspect ratio. That of the
    guide, whose ``guide_size`` is None, is the shorter of its first and last axes.
    """
    values = raster.values
    if len(values.shape) == 4 and len(values) == 1:
        values = values[0]
    if raster.bands_first or len(values.shape) != 3:
        return values
    if guide_size is None:
        has_bands_last = guess_band_axis(values.shape) == -1
    else:
        bands_first_error, bands_last_error = (
            abs(np.diff(np.log(np.divide(guide_size, size)))[0])
            for size in (values.shape[1:], values.shape[:2])
        )
        is_matlab_tie = bands_last_error == bands_first_error and str(source).lower().endswith(
            ".mat"
        )
        if is_matlab_tie and len(set(values.shape)) == 1:
            raise MissingInputError(
                f"Any axis of the data in {source} ({format_shape(values.shape)}) could count the "
                "bands. Name them with axes= (--axes): yxc or cyx."
            )
        has_bands_last = bands_last_error < bands_first_error or is_matlab_tie
    return np.moveaxis(values, 2, 0) if has_bands_last else values


def _reorder_geometry(raster: Raster, bands_first: Array) -> Geometry:
    """Return a raster's geometry for the axes of ``bands_first``, its rearranged values."""
    is_moved = len(raster.values.shape) == 3 and raster.values.shape != bands_first.shape
    if is_moved and len(raster.geometry.spacing) == 3:
        return raster.geometry.select_axes([2, 0, 1])
    if len(raster.geometry.spacing) > len(bands_first.shape):
        return raster.geometry.with_ndim(len(bands_first.shape))
    return raster.geometry


def _convert_transform(transform: tuple[float, ...]) -> Geometry:
    """Return the spacing and the first pixel centre of a GeoTIFF's affine transform."""
    column_spacing, _, left, _, row_spacing, top = transform[:6]
    origin = (top + row_spacing / 2, left + column_spacing / 2)
    return Geometry((row_spacing, column_spacing), origin)


def _require_same_projection(data: Geometry, guide: Geometry) -> None:
    if not is_same_projection(data.projection, guide.projection):
        raise Error("The data and the guide are in different projections. Warp one to the other's.")
