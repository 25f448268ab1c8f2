"""The axes, voxel size and optics that the file behind a plain layer states, for any reader."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array, load_array
from napari_unrolled_cs.io import layers, registry
from napari_unrolled_cs.io.contents import FileContents

MICROSCOPY_SUFFIXES = (".tif", ".tiff", ".zarr", ".nd2", ".lif", ".czi")
MAX_SIGNATURE_SIZE = 32
"""The side of the central patch that identifies a channel, in pixels."""


@dataclass(frozen=True)
class StatedMetadata:
    """What a file states about the pixels of one layer."""

    geometry: Geometry | None = None
    """It has one entry for each axis of the layer."""
    acquisition: Acquisition = field(default_factory=Acquisition)

    @property
    def has_channel_axis(self) -> bool:
        """Whether the layer holds several channels along one of its axes."""
        return self.geometry is not None and "c" in self.geometry.axis_labels

    def complete_geometry(self, geometry: Geometry, include_spacing: bool = True) -> Geometry:
        """Return a layer's ``geometry``, with the file's values where the layer has none.

        Parameters
        ----------
        geometry
            That of the layer's transform.
        include_spacing
            Whether axes whose unit is the pixel get the file's spacing and unit.
        """
        if self.geometry is None:
            return geometry
        stated = self.geometry
        labels = zip(geometry.axis_labels, stated.axis_labels, strict=True)
        geometry = replace(geometry, axis_labels=tuple(own or other for own, other in labels))
        if not include_spacing:
            return geometry
        is_stated = np.equal(geometry.units, "pixel") & np.not_equal(stated.units, "pixel")
        spacing = np.where(is_stated, stated.spacing, geometry.spacing)
        return replace(
            geometry,
            spacing=tuple(spacing),
            origin=tuple(geometry.origin * np.abs(spacing / geometry.spacing)),
            units=tuple(np.where(is_stated, stated.units, geometry.units)),
        )


@dataclass(frozen=True, eq=False)
class _Candidate:
    """An image of a file, or one of its channels, that a layer may display."""

    shape: tuple[int, ...]
    metadata: StatedMetadata
    signature: np.ndarray | None = None
    """The central patch, if the shape alone does not identify the candidate."""


def find_stated_metadata(layer: layers.Layer) -> StatedMetadata:
    """Return the metadata of the image or the channel of a file that ``layer`` displays.

    The result is empty if the layer has no file, or if its pixels match no image of the file.
    """
    if getattr(layer, "rgb", False):
        return StatedMetadata()
    pixels = layers.get_layer_data(layer)
    shape = tuple(pixels.shape)
    for candidate in _list_layer_candidates(layer):
        axes = [axis for axis, size in enumerate(candidate.shape) if size > 1]
        if shape == candidate.shape:
            axes = list(range(len(shape)))
        if shape != tuple(candidate.shape[axis] for axis in axes):
            continue
        signature = candidate.signature
        if signature is None or np.array_equal(signature, _load_signature(pixels), equal_nan=True):
            geometry = candidate.metadata.geometry
            return replace(candidate.metadata, geometry=geometry and geometry.select_axes(axes))
    return StatedMetadata()


def _list_layer_candidates(layer: layers.Layer) -> list[_Candidate]:
    origin = layer.metadata.get(layers.METADATA_KEY)
    if isinstance(origin, layers.FileVariable):  # a split layer inherits it too
        if not isinstance(origin.variables, FileContents):
            return []
        image = origin.variables.get_image(origin.name)
        is_whole = layers.get_file_variable(layer) is not None
        return _list_candidates(origin.variables[origin.name], image, is_whole)
    source = getattr(layer, "source", None)
    if origin is not None or not getattr(source, "path", None):
        return []
    path = Path(layer.source.path)
    if path.suffix.lower() not in MICROSCOPY_SUFFIXES:
        return []
    try:
        return _read_candidates(path, path.stat().st_mtime_ns)
    except OSError:
        return []


@functools.lru_cache(maxsize=16)
def _read_candidates(path: Path, modification_time: int) -> list[_Candidate]:
    """Return the candidates in the file at ``path``. ``modification_time`` keys the cache."""
    try:
        contents = registry.read_file(path, raw=True)
        return [
            candidate
            for name, array in contents.items()
            for candidate in _list_candidates(array, contents.get_image(name), len(contents) == 1)
        ]
    except Error:
        return []


def _list_candidates(array: Array, image: FileContents, is_unique: bool) -> list[_Candidate]:
    """Return ``array`` and each of its channels. Unless ``is_unique``, the pixels are compared."""
    shape = tuple(array.shape)
    if image.raster is not None or image.geometry is None or len(shape) < 2:
        return []
    geometry = image.geometry.with_ndim(len(shape))
    signature = None if is_unique else _load_signature(array)
    candidates = [_Candidate(shape, StatedMetadata(geometry, image.acquisition), signature)]
    if "c" in geometry.axis_labels[:-2]:
        axis = geometry.axis_labels.index("c")
        for index, channel in enumerate(image.acquisition.get_channels(shape[axis])):
            metadata = StatedMetadata(geometry.without_axis(axis), Acquisition((channel,)))
            signature = _load_signature(array, {axis: index})
            candidates.append(_Candidate(shape[:axis] + shape[axis + 1 :], metadata, signature))
    return candidates


def _load_signature(array: Array, indices: dict[int, int] | None = None) -> np.ndarray:
    """Return the central patch of the central plane, or of the plane at ``indices`` by axis."""
    plane_index = [
        (indices or {}).get(axis, size // 2) for axis, size in enumerate(array.shape[:-2])
    ]
    starts = [max(size - MAX_SIGNATURE_SIZE, 0) // 2 for size in array.shape[-2:]]
    patch = [slice(start, start + MAX_SIGNATURE_SIZE) for start in starts]
    return np.array(load_array(array[*plane_index, *patch]))
