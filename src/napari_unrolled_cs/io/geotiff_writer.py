"""Writing results as GeoTIFF."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_unrolled_cs.core.acquisition import Channel, Georeference
from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io.georeferencing import load_masked_image
from napari_unrolled_cs.io.ngff import list_channels
from napari_unrolled_cs.io.rasters import IMAGERY_TAGS, RGB_NAMES, WAVELENGTH_TAG


def write_geotiff(path: Path, result: Reconstruction, georeference: Georeference) -> None:
    """Write one scene with its nodata value and band metadata, not atomically.

    Parameters
    ----------
    path
        The file.
    result
        Its image has shape ``(H, W)`` or ``(bands, H, W)``.
    georeference
        That of the image.
    """
    import rasterio

    measurement = result.measurement
    if len(measurement.image_shape) > 3:
        raise Error(
            f"A GeoTIFF holds one scene, but this image is {format_shape(measurement.image_shape)}. "
            "Write .ucs."
        )
    values = load_masked_image(result).reshape(-1, *result.image.shape[-2:])
    nodata = getattr(measurement, "nodata", measurement.acquisition.nodata)
    nodata = np.nan if nodata is None else float(values.real.dtype.type(nodata))
    band_count, height, width = values.shape
    # GDAL does not report a failure of its last writes, so the file is built in memory.
    with rasterio.MemoryFile() as memory_file:
        with memory_file.open(
            "GTiff",
            width,
            height,
            band_count,
            dtype=values.dtype,
            nodata=nodata,
            interleave="band",
            **_build_profile(georeference),
        ) as file:
            file.write(np.where(np.isnan(values), nodata, values).astype(values.dtype, copy=False))
            file.update_tags(**result.serialize_metadata())
            for band, channel in enumerate(list_channels(measurement, band_count), start=1):
                _write_channel(file, band, channel)
            if measurement.colour_axis is not None:
                file.colorinterp = [rasterio.enums.ColorInterp[name] for name in RGB_NAMES]
        path.write_bytes(memory_file.getbuffer())


def _build_profile(georeference: Georeference) -> dict[str, Any]:
    from rasterio import Affine
    from rasterio.control import GroundControlPoint
    from rasterio.crs import CRS
    from rasterio.rpc import RPC

    return {
        "crs": georeference.crs or CRS(),
        "transform": georeference.transform and Affine(*georeference.transform),
        "gcps": [GroundControlPoint(*point) for point in georeference.control_points] or None,
        "rpcs": georeference.rpcs and RPC(**georeference.rpcs),
    }


def _write_channel(file: Any, band: int, channel: Channel) -> None:
    if channel.name:
        file.set_band_description(band, channel.name)
    if channel.wavelength:
        file.update_tags(band, **{WAVELENGTH_TAG: channel.wavelength})
    if not channel.is_valid:
        file.update_tags(band, bbl=0)
    for name, tag in IMAGERY_TAGS.items():
        if nanometres := getattr(channel, name):
            file.update_tags(band, ns="IMAGERY", **{tag: nanometres / 1e3})
