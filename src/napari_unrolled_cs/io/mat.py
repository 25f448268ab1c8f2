"""MATLAB files of every version."""

import json
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error, check_memory
from napari_unrolled_cs.core.files import wrap_read_errors, write_atomically
from napari_unrolled_cs.core.lazy import Array, load_array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.result import Reconstruction, Report
from napari_unrolled_cs.core.variable_names import get_variable_names
from napari_unrolled_cs.io import hdf5, hdf5_datasets
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.lazy import are_arrays_equal

DESCRIPTION = "a MATLAB file"
MAX_ARRAY_BYTES = 2**31
_NUMERIC_CLASS_PATTERN = re.compile(rb"double|single|logical|u?int\d+")


def read_mat(path: Path) -> FileContents:
    """Read the numeric variables at ``path``, in MATLAB's axis order and without singleton axes.

    The fields of a struct are named ``struct.field``.
    """
    import pymatreader
    from scipy.io.matlab import matfile_version

    with _wrap_parser(path):
        if matfile_version(str(path), appendmat=False)[0] == 2:
            return FileContents(_read_version_7_3(path))
        arrays = _collect_numeric_variables(pymatreader.read_mat(path), "")
        return FileContents(arrays | _read_compacted_floats(path, arrays))


def recover_arrays(path: Path) -> tuple[FileContents, list[str]]:
    """Return the readable arrays at ``path``, also in cells, and the names of unreadable ones."""
    import h5py
    import pymatreader

    if h5py.is_hdf5(path):
        contents, skipped_names = hdf5.recover_arrays(path)
        arrays = {name: array.T.squeeze() for name, array in contents.items()}
        return FileContents(arrays), skipped_names
    with _wrap_parser(path):
        return FileContents(dict(_iterate_nested_arrays(pymatreader.read_mat(path), ""))), []


def write_mat(path: Path, variables: Mapping[str, ArrayLike]) -> None:
    """Write a version 5 file, which every MATLAB and Octave reads.

    Parameters
    ----------
    path
        The file. The write is not atomic.
    variables
        Arrays, numbers and strings by name, each below 2 GiB.
    """
    from scipy.io import savemat

    arrays = {name: np.asarray(value) for name, value in variables.items()}
    if any(array.nbytes >= MAX_ARRAY_BYTES for array in arrays.values()):
        raise Error("A .mat file cannot hold an array of 2 GiB or more. Write .ucs instead.")
    savemat(path, arrays, appendmat=False)


def write_measurement(path: Path, measurement: Measurement) -> None:
    """Write the arguments of ``measurement`` to ``path``, under names that reading recognises."""
    with write_atomically(path) as temporary_path:
        write_mat(temporary_path, _get_measurement_variables(measurement))


def write_result(path: Path, result: Reconstruction) -> None:
    """Write the image of ``result`` to ``path``, with colours or bands last as MATLAB has them."""
    with write_atomically(path) as temporary_path:
        image = load_array(result.image)
        channel_axis = -3 if result.measurement.band_label else result.measurement.colour_axis
        if channel_axis is not None:
            image = np.moveaxis(image, channel_axis, -1)
        variables: dict[str, ArrayLike] = {"image": image}
        if result.wavelengths is not None:
            variables["wavelengths"] = result.wavelengths
        write_mat(temporary_path, {**variables, **result.serialize_metadata()})


def is_incomplete(path: Path) -> bool:
    """Return whether the report in the file at ``path`` is that of a partial result."""
    from scipy.io import loadmat

    with wrap_read_errors(path, DESCRIPTION):
        report_text = loadmat(path, variable_names=["report"])["report"].item()
        return Report(json.loads(report_text)).is_partial


def is_preserved_by(path: Path, measurement: Measurement) -> bool:
    """Return whether writing ``measurement`` would keep every variable of the file at ``path``."""
    from scipy.io import whosmat

    new_variables = _get_measurement_variables(measurement)
    with wrap_read_errors(path, DESCRIPTION):
        stored_names = {name for name, _, _ in whosmat(path)}
    return stored_names <= new_variables.keys() and all(
        are_arrays_equal(np.squeeze(array), np.squeeze(new_variables.get(name, ())))
        for name, array in read_mat(path).items()
        if array.size > 1
    )


def _get_measurement_variables(measurement: Measurement) -> dict[str, Any]:
    """Return the variables, by name, that represent ``measurement`` in a MATLAB file."""
    modality = get_modality(measurement)
    arguments = measurement.get_init_arguments()
    del arguments["geometry"], arguments["reading"]
    arguments.pop("acquisition", None)
    arguments["data_shape"] = measurement.data.shape  # MATLAB drops singleton axes
    if encode_variables := modality.file_hooks.encode_matlab_variables:
        arguments = encode_variables(arguments)
    names_by_role = get_variable_names()
    variables = {}
    for name, value in arguments.items():
        # An argument whose own name is too common in files has a more specific variable name.
        variable_names = names_by_role.get(name, (name,))
        if value is not None:
            variables[name if name in variable_names else variable_names[0]] = value
    return variables


@contextmanager
def _wrap_parser(path: Path) -> Iterator[None]:
    with wrap_read_errors(path, DESCRIPTION), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about objects, which are skipped
        yield


def _read_compacted_floats(path: Path, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return those of ``arrays`` that version 5 stores as integers, though their class is float.

    SciPy's ``mat_dtype`` discards imaginary parts, so it cannot be used for the whole file.
    """
    from scipy.io import loadmat

    names = [name for name, array in arrays.items() if array.dtype.kind in "iu"]
    if not names:
        return {}
    top_level_names = list({name.partition(".")[0] for name in names})
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        variables = loadmat(
            path, variable_names=top_level_names, mat_dtype=True, simplify_cells=True
        )
    typed_arrays = _collect_numeric_variables(variables, "")
    return {
        name: arrays[name].astype(typed_arrays[name].dtype)
        for name in names
        if name in typed_arrays and typed_arrays[name].dtype.kind == "f"
    }


def _read_version_7_3(path: Path) -> dict[str, Array]:
    """Read HDF5 with reversed axes. pymatreader would follow links, and load all arrays at once."""
    arrays: dict[str, Array] = {}
    with hdf5_datasets.open_hdf5(path, DESCRIPTION) as file:
        for name, member in hdf5_datasets.walk_members(file).items():
            is_internal = name.startswith("#") or "MATLAB_sparse" in member.parent.attrs
            if is_internal or "MATLAB_empty" in member.attrs:
                continue
            if _get_matlab_class(member) == b"cell" and member.size == 1:
                member = hdf5_datasets.validate_dataset(file[member[()].item()])
            if "MATLAB_sparse" in member.attrs:
                arrays[name] = _read_sparse_group(member)
            elif (
                hdf5_datasets.is_numeric(member)
                and _NUMERIC_CLASS_PATTERN.fullmatch(_get_matlab_class(member))
                and member.size
            ):
                arrays[name] = hdf5_datasets.read_numeric_dataset(member).T.squeeze()
    return arrays


def _get_matlab_class(member: Any) -> bytes:
    return bytes(np.bytes_(member.attrs.get("MATLAB_class", "double")))


def _read_sparse_group(group: Any) -> np.ndarray:
    """Read a matrix in compressed sparse columns. An all-zero one has only its ``jc``."""
    from scipy.sparse import csc_array

    members = hdf5_datasets.get_members(group)
    parts = {name: hdf5_datasets.read_numeric_dataset(member) for name, member in members.items()}
    row_indices = np.array(parts.get("ir", ()), int)
    column_starts = parts["jc"].astype(int)
    shape = (int(group.attrs["MATLAB_sparse"]), len(column_starts) - 1)
    return _to_dense(csc_array((parts.get("data", ()), row_indices, column_starts), shape))


def _to_dense(sparse: Any) -> np.ndarray:
    check_memory(math.prod(sparse.shape) * 8, f"A sparse matrix of {format_shape(sparse.shape)}")
    if sparse.format == "csc":
        sparse.check_format()  # an index out of range would write beyond the array
    return np.asarray(sparse.toarray())


def _collect_numeric_variables(variables: Mapping[str, Any], prefix: str) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, value in variables.items():
        if name.startswith("__"):
            continue
        if isinstance(value, dict):
            arrays |= _collect_numeric_variables(value, f"{prefix}{name}.")
        elif hasattr(value, "toarray"):
            arrays[prefix + name] = _to_dense(value)
        elif isinstance(value, np.ndarray | np.number | int | float):
            array = np.asarray(value)
            if array.dtype.kind in "biufc" and array.size:
                arrays[prefix + name] = array
    return arrays


def _iterate_nested_arrays(value: object, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the numeric arrays in nested structs and cells, whose elements count from 1."""
    if isinstance(value, dict):
        for key, member in value.items():
            if not key.startswith("__"):
                yield from _iterate_nested_arrays(member, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for number, element in enumerate(value, start=1):
            yield from _iterate_nested_arrays(element, f"{name} {number}")
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        yield name, value
