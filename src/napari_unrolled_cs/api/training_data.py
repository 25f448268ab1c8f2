"""Reading the ``data`` of ``train``: paths, arrays and layers."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.io import layers, text, variables
from napari_unrolled_cs.io.registry import list_array_suffixes
from napari_unrolled_cs.io.sources import as_path, is_colour, resolve_array

TrainingData: TypeAlias = Source | Sequence[Source]


def get_paths(data: TrainingData) -> list[Path]:
    """Return ``data`` as a list of paths. It is empty unless every item is a path."""
    items = _list_items(data)
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [as_path(item) for item in items]
    return []


def describe_data(data: TrainingData) -> str:
    """Return the name of ``data`` for a model card or an error."""
    if paths := get_paths(data):
        return ", ".join(path.resolve().name for path in paths)
    source: Source = data
    return f"the layer '{source.name}'" if layers.is_layer(source) else "the given images"


def load_images(data: TrainingData, has_bands: bool) -> list[np.ndarray]:
    """Return the real-valued images in ``data``, each ``(channels, H, W)``.

    Parameters
    ----------
    data
        Directories, files, arrays or layers.
    has_bands
        Whether an array with three or more axes holds cubes. Otherwise it holds planes.
    """
    sources = _list_items(data)
    if paths := get_paths(data):
        sources = [
            file for path in paths for file in (list_image_files(path) if path.is_dir() else [path])
        ]
    return [image for source in sources for image in _split_images(source, has_bands)]


def list_image_files(directory: Path) -> list[Path]:
    """Return the files in and below ``directory`` that can hold an image, sorted."""
    suffixes = set(list_array_suffixes()) - {*text.SUFFIXES, ".mrd", ".cfl"}
    return [
        path
        for path in sorted(directory.rglob("*"))
        if path.suffix.lower() in suffixes and not path.name.startswith(".")
    ]


def _list_items(data: TrainingData) -> list[Source]:
    return list(data) if isinstance(data, list | tuple) else [data]


def _split_images(source: Source, has_bands: bool) -> list[np.ndarray]:
    values = np.asarray(resolve_array(source, "image"))
    if values.dtype.kind == "c":
        values = np.abs(values)
    if values.ndim < 2:
        return []
    if is_colour(values, source):
        values = np.moveaxis(values[..., :3], -1, -3)
    elif has_bands and values.ndim > 2:
        values = np.moveaxis(values, variables.guess_band_axis(values.shape), -3)
    else:
        values = values[..., None, :, :]
    return list(values.reshape(-1, *values.shape[-3:]))
