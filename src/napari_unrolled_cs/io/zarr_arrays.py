"""Zarr stores of either version: one array, a group of named arrays, or an OME-Zarr image."""

import functools
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition, Channel
from napari_unrolled_cs.core.errors import check_memory
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.core.geometry import MICROMETRES_PER_UNIT, TIME_UNITS, Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.io import ome_xml
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.lazy import open_array

DESCRIPTION = "a Zarr store"
SUFFIX = ".zarr"


@contextmanager
def open_zarr(path: Path, description: str = DESCRIPTION) -> Iterator[Any]:
    """Yield the root array or group at ``path``. Errors name its format by ``description``."""
    import zarr

    with wrap_read_errors(path, description, is_directory=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about unrelated files, which are skipped
        if not any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup")):
            raise ValueError("it has no zarr.json, .zarray or .zgroup")
        yield zarr.open(zarr.storage.LocalStore(path.absolute(), read_only=True), mode="r")


def read_zarr(path: Path) -> FileContents:
    """Read the numeric arrays at ``path``, or the finest level of an OME-Zarr image."""
    with open_zarr(path) as root:
        if hasattr(root, "shape"):
            return FileContents({"": read_zarr_array(root, path)})
        if "bioformats2raw.layout" in _get_ome_attributes(root) and "0" in root and "1" not in root:
            root = root["0"]
        if multiscales := _get_ome_attributes(root).get("multiscales"):
            array = read_zarr_array(root[multiscales[0]["datasets"][0]["path"]], path)
            geometry = _parse_geometry(multiscales[0], array.ndim)
            acquisition = Acquisition(_read_channels(path, root))
            return FileContents({"": array}, geometry, acquisition=acquisition)
        arrays = {
            name.replace("/", "."): read_zarr_array(member, path)
            for name, member in sorted(root.members(max_depth=None))
            if hasattr(member, "shape") and member.dtype.kind in "biufc" and member.size
        }
        return FileContents(arrays)


def read_zarr_array(array: Array, path: Path, force_lazy: bool = False) -> Array:
    """Return the values of one array of a store.

    Parameters
    ----------
    array
        The ``zarr.Array``.
    path
        The store.
    force_lazy
        Whether a single plane is lazy too. A stack always is.
    """
    if "pickle" in str([*array.filters, *array.compressors]).lower():
        raise ValueError("it holds pickled objects, which are never loaded")
    if array.dtype.kind not in "biufc":
        raise ValueError(f"it holds {array.dtype}, not numbers")
    chunk_bytes = math.prod(array.shards or array.chunks) * array.dtype.itemsize
    check_memory(chunk_bytes, f"One chunk of {path}")
    read_values = functools.partial(_read_values, array)
    force_lazy = force_lazy or array.ndim > 2
    return open_array(path, DESCRIPTION, array.shape, array.dtype, read_values, force_lazy)


def _read_values(array: Array, index: Any) -> np.ndarray:
    return np.asarray(array[index or ...])


def _get_ome_attributes(group: Any) -> Any:
    """Return the OME attributes, which have a key of their own from version 0.5 on."""
    return group.attrs.get("ome", group.attrs)


def _read_channels(path: Path, group: Any) -> tuple[Channel, ...]:
    """Prefer the OME-XML that bioformats2raw leaves in a store, since it has the optics."""
    xml_path = path / "OME" / "METADATA.ome.xml"
    if xml_path.is_file():
        return ome_xml.parse_channels(ElementTree.fromstring(xml_path.read_bytes()))
    entries = _get_ome_attributes(group).get("omero", {}).get("channels", ())
    return tuple(Channel(entry.get("label") or None) for entry in entries)


def _parse_geometry(multiscale: Mapping[str, Any], ndim: int) -> Geometry:
    """Return the geometry of the finest level. No schema is applied, so every version opens."""
    spacing = np.ones(ndim)
    origin = np.zeros(ndim)
    for owner in (multiscale["datasets"][0], multiscale):
        for transformation in owner.get("coordinateTransformations", ()):
            scale = np.array(transformation.get("scale", 1), float)
            spacing = spacing * scale
            origin = origin * scale + transformation.get("translation", 0)
    axes = [
        axis if isinstance(axis, dict) else {"name": axis}
        for axis in multiscale.get("axes", "tczyx")
    ]
    known_units = (*MICROMETRES_PER_UNIT, *TIME_UNITS)
    units = tuple(axis["unit"] if axis.get("unit") in known_units else "pixel" for axis in axes)
    labels = tuple(axis["name"] for axis in axes)
    return Geometry(tuple(spacing), tuple(origin), units, labels).with_ndim(ndim)
