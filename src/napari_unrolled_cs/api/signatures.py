"""Firm evidence that a file's arrays are a measurement.

``read`` is called on files that hold a measurement, and accepts any plausible name. napari's reader
gets every ``.mat`` and ``.h5`` file, where ``data``, ``y``, ``A`` and ``mask`` mostly mean other things.
"""

import numpy as np

from napari_unrolled_cs.api.detection import (
    build_detection_input,
    find_data_name,
    get_unassigned_variables,
)
from napari_unrolled_cs.core.detection import DetectionInput
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.modality import get_readable_modalities
from napari_unrolled_cs.core.read_options import ReadOptions
from napari_unrolled_cs.io.variables import Variables


def detect_evident_kinds(arrays: Variables) -> set[str]:
    """Return the modalities for which the names and shapes are firm evidence.

    Parameters
    ----------
    arrays
        A file's arrays by name. Whether their shapes fit exactly is left to the measurement.
    """
    if (contents := _select_data(arrays)) is None:
        return set()
    modalities = get_readable_modalities()
    if _is_own_export(contents):
        return set(modalities)
    return {
        name
        for name, modality in modalities.items()
        if modality.read_hooks.has_firm_evidence(contents)
    }


def declares_measurement(arrays: Variables) -> bool:
    """Return whether the arrays can only be meant as a measurement, so that a mismatch is an error.

    Parameters
    ----------
    arrays
        A file's arrays by name.
    """
    contents = _select_data(arrays)
    return contents is not None and any(
        modality.read_hooks.is_unambiguous(contents)
        for modality in get_readable_modalities().values()
    )


def _select_data(arrays: Variables) -> DetectionInput | None:
    """Select the array that ``read`` takes as the data, unless it is a coordinate axis."""
    options = ReadOptions()
    try:
        name = find_data_name(arrays, options, "the file")
    except Error:
        return None
    other_arrays = get_unassigned_variables(arrays, options, [name])
    contents = build_detection_input(name, arrays[name], other_arrays)
    return None if contents.data.name == "y" and _is_coordinate(arrays[name]) else contents


def _is_coordinate(array: Array) -> bool:
    """Return whether an array is a strictly monotonic vector, or a mesh grid of one."""
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        return False
    values = np.atleast_2d(np.asarray(array))
    for rows in (values, values.T):
        steps = np.diff(rows[0].astype(float))
        if steps.size and (np.all(steps > 0) or np.all(steps < 0)) and np.all(rows == rows[0]):
            return True
    return False


def _is_own_export(contents: DetectionInput) -> bool:
    """Return whether ``write`` made the file: it records the shape, and always a parameter."""
    stored_shape = contents.find_variable("data_shape")
    if contents.data.name != "data" or stored_shape is None:
        return False
    has_parameter = any(
        (modality.read_hooks.export_role or modality.required_input) in contents.roles
        for modality in get_readable_modalities().values()
    )
    return has_parameter and bool(np.prod(stored_shape.array) == contents.data.array.size)
