"""The destinations of a run's frames: an array or an OME-Zarr store."""

import math
import tempfile
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error, check_memory
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.core.result import PaddedImage, Report, get_padding_shapes

MAX_PADDING_BYTES = 2**24
"""Larger padding of an image that is streamed goes to a temporary file."""


class ResultWriter(Protocol):
    """Receives the frames of one run."""

    def begin(
        self, dtype: np.dtype[Any], run_key: str, progress: ProgressCallback
    ) -> dict[str, Any] | None:
        """Allocate the output, and return the checkpoint of an earlier run with this ``run_key``."""

    def __setitem__(self, index: Index, frame: np.ndarray) -> None: ...

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Record ``checkpoint``, from which a later run can resume."""

    def get_padded_image(self) -> PaddedImage:
        """Return the frames written so far."""

    def publish(self, report: Report, recipe: dict[str, Any]) -> PaddedImage:
        """Complete the output with its ``report`` and ``recipe``, and return its image."""

    def close(self) -> None:
        """Release the output's lock, so that another run can resume it."""


def check_output(out: Array | Path | None, measurement: Measurement, is_partial: bool) -> None:
    """Raise an error if the image cannot be written to ``out``.

    Parameters
    ----------
    out
        A writable array, the path of a store, or None for a new array.
    measurement
        Gives the shape and the type of the image.
    is_partial
        Whether only a region is solved. Such a result may not replace a complete store.
    """
    shape = measurement.image_shape
    item_size = 8 if measurement.is_complex else 4
    frame_bytes = item_size * math.prod(measurement.frame_shape)
    check_memory(frame_bytes, f"A frame of {format_shape(measurement.frame_shape)}")
    if out is None:
        advice = "Stream it to a store with out='result.ome.zarr' (-o result.ome.zarr)."
        check_memory(item_size * math.prod(shape), f"An image of {format_shape(shape)}", advice)
    elif not isinstance(out, Path):
        _check_array(out, measurement)
    elif is_partial:
        from napari_unrolled_cs.io import ome_zarr

        ome_zarr.check_target(out, is_partial=True)


def create_writer(out: Array | Path | None, measurement: Measurement) -> ResultWriter:
    """Return the writer that puts the image of ``measurement`` in ``out``."""
    if not isinstance(out, Path):
        return _ArrayWriter(out, measurement)
    from napari_unrolled_cs.io.ome_zarr_writer import OmeZarrWriter

    return OmeZarrWriter(out, measurement)


def _check_array(out: Array, measurement: Measurement) -> None:
    if not all(hasattr(out, name) for name in ("shape", "dtype", "__setitem__")):
        raise Error(
            "out= must be the path of an .ome.zarr store, or an array that can be written, such as "
            "a Zarr array or a memory map."
        )
    expected_kind = "c" if measurement.is_complex else "f"
    if tuple(out.shape) != measurement.image_shape or out.dtype.kind != expected_kind:
        values = "complex values" if measurement.is_complex else "floats"
        raise Error(
            f"out= must hold {format_shape(measurement.image_shape)} {values}, but it holds "
            f"{format_shape(out.shape)} of {out.dtype}."
        )


class _ArrayWriter:
    """Writes to the user's array, or to a new one in memory. It cannot resume, and has no lock."""

    def __init__(self, out: Array | None, measurement: Measurement) -> None:
        self._out = out
        self._measurement = measurement

    def begin(self, dtype: np.dtype[Any], run_key: str, progress: ProgressCallback) -> None:
        image = np.zeros(self._measurement.image_shape, dtype) if self._out is None else self._out
        padding = {
            name: self._allocate_padding(shape, image.dtype)
            for name, shape in get_padding_shapes(self._measurement).items()
        }
        self._padded_image = PaddedImage(image, **padding)

    def __setitem__(self, index: Index, frame: np.ndarray) -> None:
        self._padded_image[index] = frame

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        pass

    def get_padded_image(self) -> PaddedImage:
        return self._padded_image

    def publish(self, report: Report, recipe: dict[str, Any]) -> PaddedImage:
        return self._padded_image

    def close(self) -> None:
        pass

    def _allocate_padding(self, shape: Index, dtype: np.dtype[Any]) -> np.ndarray:
        if self._out is None or math.prod(shape) * dtype.itemsize < MAX_PADDING_BYTES:
            return np.zeros(shape, dtype)
        with tempfile.TemporaryFile() as file:
            return np.memmap(file, dtype, "w+", shape=shape)
