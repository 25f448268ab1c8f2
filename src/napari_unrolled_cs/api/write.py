"""Writing measurements and results, in the format that the suffix names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from napari_unrolled_cs.api import overwriting
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import PathLike, check_writable, lock_output, wrap_write_errors
from napari_unrolled_cs.core.lazy import is_lazy
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import get_readable_modalities
from napari_unrolled_cs.core.provenance import check_sources_kept, find_replaced_source
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io import ome_zarr, registry, zarr_arrays
from napari_unrolled_cs.io.layers import Layer, resolve_content, resolve_measurement
from napari_unrolled_cs.io.sources import as_path


def write(
    path: PathLike,
    measurement_or_result: Measurement | Reconstruction | Layer,
    *,
    complex_values: bool = False,
) -> Path:
    """Write a measurement or a result.

    An existing file is replaced atomically, with its companions and derived sidecars.

    Parameters
    ----------
    path
        The output, whose suffix selects the format. Only ``.ucs`` and ``.ome.zarr`` keep
        everything.
    measurement_or_result
        A measurement, a result, or a napari layer of either.
    complex_values
        Whether a NIfTI file holds the complex image instead of its magnitude. It has no effect
        on other formats.

    Returns
    -------
    Path
        ``path``, with ``~`` expanded.

    Raises
    ------
    Error
        If the write would lose a file that the measurement was read from, another program's
        groups in a store, or a complete result in favour of a partial one.
    """
    target = as_path(path)
    content = resolve_content(measurement_or_result, keep_calibration=True)
    has_result = isinstance(content, Reconstruction)
    is_partial = isinstance(content, Reconstruction) and content.report.is_partial
    check_output_path(target, resolve_measurement(content), has_result, is_partial)
    writer = get_writer(target, has_result)
    if complex_values and has_result:
        writer = registry.get_output_format(target).write_complex or writer
    writer(target, content)
    if is_partial:
        overwriting.record_partial_output(target)
    return target


def get_writer(path: Path, result: bool) -> Callable[[Path, Any], None]:
    """Return the function that writes an output. Call it before long work, for its errors.

    Parameters
    ----------
    path
        The output file or store.
    result
        Whether a result is to be written, and not only a measurement.

    Raises
    ------
    Error
        If no format has the suffix, or if the path is not writable.
    """
    file_format = registry.get_output_format(path, result)
    if file_format.check_store:
        file_format.check_store(path, False)
    else:
        check_writable(path)
    writer = file_format.write if result else file_format.write_measurement
    assert writer is not None
    return writer


def check_output_path(
    path: Path, measurement: Measurement, has_result: bool = True, is_partial: bool = False
) -> None:
    """Raise the error with which :func:`write` would refuse an output. Call it before long work.

    Parameters
    ----------
    path
        The output file or store.
    measurement
        The measurement that is to be written, or whose result is.
    has_result
        Whether a result is to be written.
    is_partial
        Whether that result covers only a ``part=``, or was stopped early.
    """
    stores_measurement = not has_result or registry.get_output_format(path).read_native
    if stores_measurement and measurement.kind not in get_readable_modalities():
        raise Error(
            f"Cannot write {path}: your own functions cannot be saved. "
            "Write the image, as .tif or .npy."
        )
    get_writer(path, has_result)
    file_format = registry.get_output_format(path, has_result)
    with wrap_write_errors(path):
        replaced_paths = file_format.find_output_set(path).paths
    replaces_source = find_replaced_source(replaced_paths, measurement.source_files)
    if replaces_source and not overwriting.preserves_content(path, measurement, has_result):
        check_sources_kept(replaced_paths, measurement.source_files)
    if is_partial and file_format.check_store:
        file_format.check_store(path, True)
    elif is_partial:
        overwriting.check_complete_result_kept(path)


def validate_store_path(path: PathLike, measurement: Measurement) -> Path:
    """Return the path of a store, after checking that a run can stream to it.

    Parameters
    ----------
    path
        The ``.ome.zarr`` store.
    measurement
        The measurement that is to be reconstructed.
    """
    target = as_path(path)
    if target.suffix.lower() != zarr_arrays.SUFFIX:
        raise Error(f"Cannot stream to {target}: the name of a store ends in .ome.zarr.")
    check_output_path(target, measurement)
    partial_path = ome_zarr.get_partial_path(target)
    if find_replaced_source([partial_path], measurement.source_files) and (
        is_lazy(measurement.data)  # a new run removes that store before it copies the data
        or not overwriting.preserves_content(partial_path, measurement, has_result=True)
    ):
        check_sources_kept([target, partial_path], measurement.source_files)
    with lock_output(target):  # reports a concurrent run before this one reads its data
        return target
