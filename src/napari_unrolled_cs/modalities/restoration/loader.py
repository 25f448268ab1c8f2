"""Building a degraded image from arrays or layers and the read options."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.io import layers
from napari_unrolled_cs.io.sources import get_source_geometry, is_colour, resolve_array
from napari_unrolled_cs.modalities.restoration.axes import convert_data_geometry
from napari_unrolled_cs.modalities.restoration.measurement import Degraded
from napari_unrolled_cs.modalities.restoration.psf_sources import load_psf


def build_measurement(arguments: Arguments, source: object) -> Degraded:
    """Build a degraded image.

    Parameters
    ----------
    arguments
        Those of `Degraded`, and ``missing``. If ``data`` is a layer, the result gets its geometry.
    source
        The name of the data's origin. Unused.
    """
    data_source = arguments["data"]
    data = resolve_array(data_source, "data")
    if "channel_axis" not in arguments and is_colour(data, data_source):
        data = data[..., :3]
        arguments["channel_axis"] = -1
    mask = arguments.pop("mask", None)
    missing = arguments.pop("missing", None)
    arguments.update(data=data, psf=load_psf(arguments.get("psf")))
    measurement = Degraded(**arguments)
    if mask is not None or missing is not None:
        measurement = replace(measurement, mask=load_valid_mask(mask, missing))
    if not layers.is_layer(data_source):
        return measurement
    geometry = get_source_geometry(data_source)
    if measurement.channel_axis is not None and data_source.rgb:
        geometry = geometry.with_axis(len(data.shape) - 1)
    return measurement.replace_metadata(geometry=convert_data_geometry(measurement, geometry))


def load_valid_mask(mask: Source, missing: Source) -> np.ndarray:
    """Return a boolean array that is true where an image was measured.

    Parameters
    ----------
    mask
        Nonzero where measured, or None. A Labels layer always marks the missing pixels.
    missing
        Nonzero where missing, or None.
    """
    valid_mask = np.array(True)
    for source, marks_missing in ((mask, layers.is_labels(mask)), (missing, True)):
        if source is not None:
            values = np.asarray(resolve_array(source, "mask"))
            is_marked = values.any(axis=-1) if is_colour(values, source) else values != 0
            valid_mask = valid_mask & (is_marked != marks_missing)
    return valid_mask
