"""Resolving the arrays that users give as an array, a napari layer or a path."""

import os
from pathlib import Path

import numpy as np

from napari_unrolled_cs.core.arrays import as_numeric_array
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import PathLike
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.provenance import record_path, record_sources
from napari_unrolled_cs.io import layers, registry, variables

ArraySource = Array | PathLike | layers.Layer
"""An array, a napari layer, a file, or ``"file.mat:name"``."""
MASK_ROLES = ("mask", "missing", "hot_pixels")
"""In a map that has one of these roles, nodata is 0."""
WEIGHTS_SUFFIXES = (".pth", ".pt", ".safetensors")


def as_path(path: PathLike) -> Path:
    """Return the user's ``path`` with ``~`` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected the path of a file, but got {type(path).__name__}.")
    return Path(path).expanduser()


def resolve_array(source: ArraySource, role: str) -> Array:
    """Return the numeric array of a source, and record the files behind it.

    Parameters
    ----------
    source
        An array, a napari layer, a file, or ``"file.mat:name"``.
    role
        Selects among a file's variables, and names the array in error messages.
    """
    if layers.is_layer(source):
        _record_layer_sources(source)
        source = layers.get_layer_data(source)
    elif isinstance(source, str | os.PathLike):
        source = _read_array(*split_variable_path(source), role)
    return as_numeric_array(source, role, "biufc")


def split_variable_path(source: PathLike) -> tuple[Path, str | None]:
    """Split a ``source`` of the form ``file.mat:name``. A colon that is part of a path stays."""
    path = as_path(source)
    file_name, _, variable_name = str(path).rpartition(":")
    if file_name.lower().endswith(tuple(registry.list_array_suffixes())) and not os.path.exists(
        path
    ):
        return Path(file_name), variable_name
    return path, None


def is_colour(pixels: Array, source: ArraySource) -> bool:
    """Return whether the last axis of an image holds colours.

    Parameters
    ----------
    pixels
        The image. A last axis of length 3 or 4 counts as colours.
    source
        Its origin. The ``rgb`` attribute of a layer takes precedence.
    """
    if layers.is_layer(source):
        return bool(getattr(source, "rgb", False))
    return len(pixels.shape) > 2 and pixels.shape[-1] in (3, 4)


def get_source_geometry(source: ArraySource) -> Geometry:
    """Return the geometry of ``source`` if it is a layer, and otherwise the default one."""
    if layers.is_layer(source):
        layer: layers.Layer = source
        return layers.get_geometry(layer.as_layer_data_tuple()[1])
    return Geometry()


def _record_layer_sources(layer: layers.Layer) -> None:
    """Record the files behind ``layer``, whichever reader opened it."""
    if path := getattr(getattr(layer, "source", None), "path", None):
        record_path(Path(path))
    origin = layer.metadata.get(layers.METADATA_KEY)
    if isinstance(origin, layers.FileVariable):
        origin = origin.variables
    elif isinstance(origin, layers.LayerMetadata):
        origin = layers.resolve_measurement(origin.content)
    record_sources(getattr(origin, "source_files", ()))


def _read_array(path: Path, variable_name: str | None, role: str) -> Array:
    if variable_name is not None:
        contents = variables.read_variables(path)
        return contents[variables.resolve_variable_name(contents, variable_name, path)]
    if registry.is_native_file(path):
        return _read_native_array(path, role)
    if role == "matrix" and path.suffix.lower() in WEIGHTS_SUFFIXES:
        return _read_checkpoint_matrix(path)
    contents = variables.read_variables(path)
    array = variables.require_variable(contents, role, path)
    is_map_mask = contents.raster is not None and role in MASK_ROLES
    return np.nan_to_num(array, nan=0) if is_map_mask else array


def _read_native_array(path: Path, role: str) -> Array:
    measurement, result = registry.read_native_file(path, result=role == "image")
    if result is not None:
        return result.padded_image.image
    array = getattr(measurement, role, measurement.reading.get(role))
    if not hasattr(array, "shape"):
        raise Error(f"{path} holds no {role}.")
    return array


def _read_checkpoint_matrix(path: Path) -> Array:
    from napari_unrolled_cs.weights.loading import load_weights

    tensors = load_weights(str(path)).arrays
    top_level_tensors = {name: tensor for name, tensor in tensors.items() if "." not in name}
    matrix = variables.find_variable(top_level_tensors, "matrix")
    if matrix is None:
        raise Error(f"The weights {path} hold no matrix.")
    return matrix
