"""The checks that refuse a write which would lose input data or a complete result."""

import os
from contextlib import suppress
from pathlib import Path

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.provenance import SourceFile
from napari_unrolled_cs.io import registry
from napari_unrolled_cs.io.lazy import are_arrays_equal

_partial_outputs: set[SourceFile] = set()
"""The partial results that this process wrote. Some formats have no report that says so."""


def preserves_content(path: Path, measurement: Measurement, has_result: bool) -> bool:
    """Return whether a write would keep every array of an existing file.

    Parameters
    ----------
    path
        The file or the store. If it cannot be read, the answer is False.
    measurement
        The measurement that is to be written, or whose result is.
    has_result
        Whether a result is to be written.
    """
    with suppress(Error):
        if registry.is_native_file(path):
            stored_measurement, stored_result = registry.read_native_file(path)
            return (has_result or stored_result is None) and all(
                are_arrays_equal(value, getattr(measurement, name, None))
                for name, value in stored_measurement.get_init_arguments().items()
                if hasattr(value, "shape")
            )
        if not has_result:
            is_preserved_by = registry.get_output_format(path, has_result).is_preserved_by
            return is_preserved_by is not None and is_preserved_by(path, measurement)
    return False


def check_complete_result_kept(path: Path) -> None:
    """Raise an error unless a partial result may replace the file at ``path``."""
    if not os.path.isfile(path) or SourceFile.from_path(path) in _partial_outputs:
        return
    is_incomplete = registry.get_output_format(path).is_incomplete
    with suppress(Error):
        if is_incomplete is not None and is_incomplete(path):
            return
    raise Error(
        f"Cannot write {path}: this result is partial (part= or stopped early), and would replace "
        "what may be a complete one. Choose another output path, or delete the file first."
    )


def record_partial_output(path: Path) -> None:
    """Record that the file at ``path`` is a partial result, which another may replace."""
    _partial_outputs.add(SourceFile.from_path(path))
