"""``.ucs``: the native HDF5 file, with a measurement and optionally its result.

``docs/files.md`` gives the layout. Every later release must open what this module writes.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import write_atomically
from napari_unrolled_cs.core.geometry import MATRIX_FIELDS, Geometry
from napari_unrolled_cs.core.lazy import is_lazy, iterate_slabs, load_array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_readable_modalities
from napari_unrolled_cs.core.progress import ProgressCallback, ignore_progress
from napari_unrolled_cs.core.result import PaddedImage, Reconstruction, Report
from napari_unrolled_cs.io.contents import StoredResult
from napari_unrolled_cs.io.hdf5_datasets import get_local_member, open_hdf5, read_numeric_dataset

if TYPE_CHECKING:
    import h5py

SUFFIXES = (".ucs",)
FORMAT_NAME = "napari-unrolled-cs"
VERSION = 2


def write_ucs(path: Path, content: Measurement | Reconstruction) -> None:
    """Atomically write ``content``, a measurement or a result with its measurement, to ``path``."""
    with write_atomically(path) as temporary_path:
        create_ucs_file(temporary_path, content)


def create_ucs_file(
    path: Path, content: Measurement | Reconstruction, progress: ProgressCallback | None = None
) -> None:
    """Write a file in place.

    Parameters
    ----------
    path
        The new file, which a failure leaves incomplete.
    content
        A measurement, or a result with its measurement. Lazy arrays are copied slab by slab.
    progress
        Called as ``progress(0, 0)`` after each slab, and may cancel.
    """
    import h5py

    measurement = content.measurement if isinstance(content, Reconstruction) else content
    groups = get_measurement_groups(measurement)
    if isinstance(content, Reconstruction):
        metadata = {"report": content.report, "recipe": content.recipe}
        groups["result"] = vars(content.padded_image) | metadata
    # Through a Python file, a full disk is a plain OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(format=FORMAT_NAME, version=VERSION, kind=measurement.kind)
        for name, values in groups.items():
            linkable_values = {} if name == "measurement" else groups["measurement"]
            _write_group(
                file.create_group(name), values, linkable_values, progress or ignore_progress
            )


def get_measurement_groups(measurement: Measurement) -> dict[str, Mapping[str, Any]]:
    """Return the values that a file keeps of ``measurement``, by HDF5 group."""
    arguments = measurement.get_stored_fields()
    geometry = asdict(measurement.geometry)
    # In a group of their own, the matrices do not stop earlier releases from opening the file.
    transform = {name: matrix for name in MATRIX_FIELDS if (matrix := geometry.pop(name))}
    arguments["geometry"] = geometry
    groups = {"measurement": arguments, "reading": arguments.pop("reading")}
    if "acquisition" in arguments:
        groups["acquisition"] = arguments.pop("acquisition").to_dict()
    return groups | ({"transform": transform} if transform else {})


def read_ucs(path: Path, include_result: bool = True) -> tuple[Measurement, StoredResult | None]:
    """Read the measurement and the result of a file.

    Parameters
    ----------
    path
        A file of any released version.
    include_result
        Whether to read the result. It is None if the file has none.
    """
    with open_hdf5(path, "a .ucs file") as file:
        if file.attrs.get("format") != FORMAT_NAME:
            raise Error(f"{path} is an HDF5 file, but not a .ucs file.")
        modalities = get_readable_modalities()
        if file.attrs["version"] > VERSION or file.attrs["kind"] not in modalities:
            raise make_version_error(path)
        arguments = _read_group(file, "measurement")
        transform = _read_group(file, "transform") if "transform" in file else {}
        arguments["geometry"] = Geometry(**arguments["geometry"], **transform)
        if "acquisition" in file:
            arguments["acquisition"] = Acquisition.from_dict(_read_group(file, "acquisition"))
        arguments["reading"] = _read_group(file, "reading") if file.attrs["version"] > 1 else {}
        measurement = modalities[file.attrs["kind"]].measurement_type(**arguments)
        if not include_result or "result" not in file:
            return measurement, None
        values = _read_group(file, "result")
        report = Report(values.pop("report"))
        recipe = dict(values.pop("recipe"))
        result = StoredResult(PaddedImage(**values), report, recipe)
        return measurement, validate_result(path, measurement, result)


def is_incomplete(path: Path) -> bool:
    """Return whether the file at ``path`` has no result, or a partial one."""
    result = read_ucs(path)[1]
    return result is None or result.report.is_partial


def validate_result(path: Path, measurement: Measurement, result: StoredResult) -> StoredResult:
    """Return a stored result after checking that it can be displayed.

    Parameters
    ----------
    path
        The file. Call this inside its ``wrap_read_errors``, which reports the failures.
    measurement, result
        What the file holds.
    """
    if result.report["method"] not in METHODS:
        raise make_version_error(path)
    image_shape = tuple(result.padded_image.image.shape)
    if image_shape != measurement.image_shape or "scale" not in result.report:
        raise ValueError("its result does not fit its measurement")
    str(result.report)  # raises if an entry cannot be formatted
    return result


def make_version_error(path: Path) -> Error:
    """Return the error for a file at ``path`` that a later release wrote."""
    return Error(f"{path} was written by a newer napari-unrolled-cs. Upgrade to open it.")


def _write_group(
    group: h5py.Group,
    values: Mapping[str, Any],
    linkable_values: Mapping[str, Any],
    progress: ProgressCallback,
) -> None:
    """Store arrays as datasets, and all other values as JSON in attributes.

    An array that equals its namesake in ``linkable_values``, such as a matrix or a mask, becomes a
    hard link into the group ``measurement``.
    """
    for name, value in values.items():
        if not hasattr(value, "shape"):
            group.attrs[name] = json.dumps(value)
        elif is_lazy(value):
            dataset = group.create_dataset(name, value.shape, value.dtype)
            for slab in iterate_slabs(value):
                dataset[slab] = load_array(value[slab])
                progress(0, 0)
        elif _is_identical(value, linkable_values.get(name)):
            group[name] = group.file["measurement"][name]
        else:
            group.create_dataset(name, data=value)


def _is_identical(array: np.ndarray, other: object) -> bool:
    return (
        isinstance(other, np.ndarray)
        and array.dtype == other.dtype
        and np.array_equal(array, other)
    )


def _read_group(file: h5py.File, name: str) -> dict[str, Any]:
    group = get_local_member(file, name)
    arrays = {key: read_numeric_dataset(get_local_member(group, key)) for key in group}
    return arrays | {key: json.loads(text) for key, text in group.attrs.items()}
