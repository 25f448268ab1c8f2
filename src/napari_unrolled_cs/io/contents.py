"""The result of parsing a file, in the same form for every format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.provenance import SourceFile
from napari_unrolled_cs.core.result import PaddedImage, Report
from napari_unrolled_cs.io.rasters import Raster


class StoredResult(NamedTuple):
    """The parts of a reconstruction that a ``.ucs`` file or a result store keeps."""

    padded_image: PaddedImage
    report: Report
    recipe: dict[str, Any]


@dataclass(frozen=True, eq=False)
class FileContents(Mapping[str, Array]):
    """The arrays and the metadata of a file. As a mapping, it is its ``arrays``."""

    arrays: Mapping[str, Array] = field(default_factory=dict)
    """The numeric arrays by name. The only array of a format without names has the name ``""``."""
    geometry: Geometry | None = None
    """The geometry of all axes of the only array, if the format stores one."""
    kind: str | None = None
    """The modality of a self-describing file: BART, ISMRMRD, fastMRI or a native format."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The keyword arguments of that modality's measurement."""
    measurement: Measurement | None = None
    """The measurement of ``kind`` and ``arguments``, which ``read_file`` builds."""
    raster: Raster | None = None
    """The only array with its map transform, nodata value and wavelengths, if GDAL read it."""
    wavelengths: np.ndarray | None = None
    """The wavelength of each band in nm, if a header lists them."""
    is_rgb: bool = False
    """Whether the format defines the last axis of the only array as red, green and blue."""
    source_files: frozenset[SourceFile] = frozenset()
    """The file and its companions."""
    acquisition: Acquisition = field(default_factory=Acquisition)
    """The channel names, optics and map metadata of the only array."""
    images: Mapping[str, "FileContents"] = field(default_factory=dict)
    """Each array with its own metadata, by name, in a file of several images."""

    @classmethod
    def from_raster(cls, raster: Raster, has_bands_last: bool = True) -> "FileContents":
        """Return the contents of a file that GDAL read as ``raster``.

        With ``has_bands_last``, the array is ``(H, W, bands)`` or ``(H, W)``, as images are.
        """
        values = raster.values
        labels = ("" if raster.colour else "c", "", "")
        geometry = replace(raster.geometry.with_ndim(3), axis_labels=labels)
        if has_bands_last:
            geometry = geometry.select_axes([1, 2] if len(values) == 1 else [1, 2, 0])
            values = values[0] if len(values) == 1 else np.moveaxis(values, 0, -1)
        return cls({"": values}, geometry, raster=raster, acquisition=raster.acquisition)

    def get_image(self, name: str) -> "FileContents":
        """Return the contents whose ``geometry`` and ``acquisition`` describe the array ``name``."""
        return self.images.get(name, self)

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)
