"""Wavelengths, from users' options and from their files and layers."""

import os
import re

import numpy as np

from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.io import layers, registry, text, variables
from napari_unrolled_cs.io.sources import ArraySource, as_path, resolve_array, split_variable_path

_RANGE_PATTERN = re.compile(r"\s*(\d+\.?\d*)\s*:\s*(\d+\.?\d*)\s*")


def is_range(source: object) -> bool:
    """Return whether ``source`` is text of the form ``first:last``."""
    return isinstance(source, str) and bool(_RANGE_PATTERN.fullmatch(source))


def resolve_wavelengths(source: ArraySource | None, band_count: int) -> np.ndarray | None:
    """Return the wavelengths that an option gives, in nm.

    Parameters
    ----------
    source
        An array, a layer, a file, a list of numbers as text, a range ``first:last``, or None.
    band_count
        The number of evenly spaced wavelengths in a range.
    """
    if source is None:
        return None
    if isinstance(source, str | os.PathLike):
        if range_match := _RANGE_PATTERN.fullmatch(str(source)):
            return np.linspace(float(range_match[1]), float(range_match[2]), band_count)
        if isinstance(source, str) and text.is_numeric_text(source):
            return text.parse_list(source, "the wavelengths")
        path, _ = split_variable_path(source)
        file_format = registry.find_input_format(path)
        if file_format is None or file_format.suffixes == text.SUFFIXES:
            return text.read_list(path)
    return np.asarray(resolve_array(source, "wavelengths"))


def read_stored_wavelengths(source: ArraySource) -> Array | None:
    """Return the wavelengths in nm that come with the cube in the layer or file ``source``."""
    if layers.is_layer(source):
        layer: layers.Layer = source
        return layer.metadata.get("wavelengths")
    if not isinstance(source, str | os.PathLike):
        return None
    path = as_path(source)
    file_format = registry.find_input_format(path)
    if file_format is None or not file_format.has_wavelengths:
        return None
    contents = variables.read_variables(path)
    if contents.wavelengths is not None:
        return contents.wavelengths
    return variables.find_variable(contents, "wavelengths")
