"""The position of a result on a map, and its pixels without a value, for GeoTIFF and ENVI."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.acquisition import Georeference
from napari_unrolled_cs.core.lazy import load_array
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.result import Reconstruction


def compute_georeference(result: Reconstruction) -> Georeference | None:
    """Return the georeference of the image of ``result``, or None if it is on no map."""
    measurement = result.measurement
    shape = measurement.image_shape[-2:]
    stored = measurement.acquisition.georeference
    if transform := getattr(measurement, "transform", None):
        guide_rpcs = stored.rpcs if stored else None
        return Georeference(shape, result.geometry.projection, transform, rpcs=guide_rpcs)
    if stored is None:
        return None
    zoom = shape[0] // stored.shape[0]
    if shape != tuple(zoom * size for size in stored.shape):
        return None  # the data are not on the image's grid
    rpcs = dict(stored.rpcs or {})
    for axis in ("line", "samp") if rpcs else ():
        # RPCs count from the centre of the first pixel, and control points from its corner.
        rpcs[f"{axis}_off"] = (rpcs[f"{axis}_off"] + 0.5) * zoom - 0.5
        rpcs[f"{axis}_scale"] *= zoom
    divisors = (zoom, zoom, 1) * 2
    return replace(
        stored,
        shape=shape,
        transform=stored.transform and tuple(np.divide(stored.transform, divisors).tolist()),
        control_points=[
            [row * zoom, column * zoom, *position]
            for row, column, *position in stored.control_points
        ],
        rpcs=rpcs or None,
    )


def load_masked_image(result: Reconstruction) -> np.ndarray:
    """Return the image of ``result``, with NaN where the file of its data had no value."""
    image = load_array(result.image)
    measurement = result.measurement
    find_nodata = get_modality(measurement).file_hooks.find_nodata
    if measurement.acquisition.nodata is None or find_nodata is None:
        return image
    return np.where(find_nodata(measurement), image.dtype.type("nan"), image)
