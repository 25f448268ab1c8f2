"""What MATLAB files and maps need to know of a degraded image."""

from typing import Any

import numpy as np

from napari_unrolled_cs.core.file_hooks import FileHooks
from napari_unrolled_cs.core.lazy import load_array
from napari_unrolled_cs.modalities.restoration.measurement import Degraded


def _encode_boundary(arguments: dict[str, Any]) -> dict[str, Any]:
    """Replace the string ``boundary`` with the flag ``zero_boundary``."""
    variables = dict(arguments)
    variables.pop("psf_notes", None)
    if variables.pop("boundary") == "zero":
        variables["zero_boundary"] = True
    return variables


def _find_nodata(measurement: Degraded) -> np.ndarray:
    """Return the data's NaN on the image's grid, unless filling them is the task."""
    factor = measurement.factor
    if measurement.psf is None and factor == 1:
        return np.array(False)
    is_missing = np.isnan(load_array(measurement.make_preview()[0]))
    return np.asarray(is_missing.repeat(factor, -2).repeat(factor, -1))


FILE_HOOKS = FileHooks(encode_matlab_variables=_encode_boundary, find_nodata=_find_nodata)
