"""The layers of files that are not read as a measurement."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.gui.layers.attributes import (
    LayerData,
    build_transform_attributes,
    estimate_contrast_limits,
)
from napari_unrolled_cs.gui.layers.companions import build_hidden_layer
from napari_unrolled_cs.io import hdf5
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.layers import METADATA_KEY, FileVariable, LayerAttributes
from napari_unrolled_cs.io.rasters import Raster
from napari_unrolled_cs.io.variables import Variables, get_role, guess_band_axis

_CUBE_ROLES = ("image", "reference", "mask")
_SPECTRUM_GAMMA = 0.25
"""The gamma for complex raw data, most of whose magnitudes are far below the maximum."""


def build_plain_layers(variables: Variables, path: Path) -> list[LayerData]:
    """Return a layer for each array of a file, for the user to assign in a widget.

    Parameters
    ----------
    variables
        The file's arrays by name. Arrays of at most 4 values are omitted if there are larger ones.
    path
        The file, whose stem starts the name of each layer.
    """
    wavelengths = _find_wavelengths(variables)
    names = [
        name for name, array in variables.items() if array.size > 4 and array is not wavelengths
    ]
    names = names or [name for name, array in variables.items() if array.size > 1]
    return [layer for name in names for layer in _build_variable_layers(variables, name, path)]


def build_raster_layer(raster: Raster, name: str) -> LayerData:
    """Return the layer of a georeferenced or spectral raster, with transparent nodata pixels.

    Parameters
    ----------
    raster
        Its values are ``(bands, H, W)``.
    name
        The name of the layer.
    """
    pixels = raster.values
    if raster.colour:
        pixels = np.moveaxis(pixels, 0, -1)
    elif len(pixels) == 1:
        pixels = pixels[0]
    metadata: dict[str, Any] = {METADATA_KEY: raster}
    if raster.wavelengths is not None:
        metadata["wavelengths"] = raster.wavelengths
    geometry = raster.geometry.with_ndim(pixels.ndim - raster.colour)
    attributes = build_transform_attributes(geometry) | {
        "name": name,
        "rgb": raster.colour,
        "metadata": metadata,
        "contrast_limits": estimate_contrast_limits(pixels),
    }
    return pixels, attributes, "image"


def _build_variable_layers(variables: Variables, name: str, path: Path) -> list[LayerData]:
    """Return the layer of ``variables[name]``, preceded by its phase if it is complex."""
    array = variables[name]
    pixels = np.atleast_2d(array)
    metadata: dict[str, Any] = {}
    if array.ndim == 3 and get_role(name) in _CUBE_ROLES:
        if _has_bands_last(array.shape, variables, path):
            pixels = np.moveaxis(array, -1, 0)
        wavelengths = _find_wavelengths(variables)
        if wavelengths is not None and wavelengths.size == len(pixels):
            metadata["wavelengths"] = wavelengths.ravel()
    metadata[METADATA_KEY] = FileVariable(variables, name, pixels.shape)
    attributes: LayerAttributes = {"name": path.stem, "metadata": metadata}
    if len(variables) > 1 and name != path.stem:
        attributes["name"] = f"{path.stem} {name}"
    geometry = variables.get_image(name).geometry if isinstance(variables, FileContents) else None
    if geometry and array.ndim > 1:
        is_rgb = pixels.ndim > 2 and pixels.shape[-1] in (3, 4)
        geometry = geometry.keep_leading_axes(pixels.ndim - is_rgb)
        attributes |= build_transform_attributes(geometry) | {"rgb": is_rgb}
    phase_layers = []
    if array.dtype.kind == "c":
        attributes["rgb"] = False
        phase_layers.append(build_hidden_layer(np.angle(pixels), attributes, "phase"))
        pixels = np.abs(pixels)
        attributes["gamma"] = 1 if get_role(name) == "image" else _SPECTRUM_GAMMA
    if pixels.dtype.itemsize > 8:  # napari cannot display extended precision
        pixels = pixels.astype(np.float64)
    return [*phase_layers, (pixels, attributes, "image")]


def _find_wavelengths(variables: Variables) -> Array | None:
    """Return the file's vector of wavelengths, if it has exactly one."""
    vectors = [
        array
        for name, array in variables.items()
        if get_role(name) == "wavelengths" and array.size in array.shape
    ]
    return vectors[0] if len(vectors) == 1 else None


def _has_bands_last(shape: tuple[int, ...], variables: Variables, path: Path) -> bool:
    """Return whether the file's cubes of ``shape`` are displayed with their last axis first."""
    if shape[2] <= 4 or guess_band_axis(shape) != -1:
        return False
    wavelengths = _find_wavelengths(variables)
    if wavelengths is not None and wavelengths.size == shape[2]:
        return True
    if path.suffix.lower() in hdf5.SUFFIXES or shape[1] == shape[2]:
        return False
    # A volume and its segmentation must keep the same axis order.
    return all(get_role(name) for name, array in variables.items() if array.shape == shape)
