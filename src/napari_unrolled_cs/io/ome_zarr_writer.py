"""Writing a result to OME-Zarr frame by frame, under a lock, with resuming after a kill."""

import json
import weakref
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_unrolled_cs.core import files
from napari_unrolled_cs.core.display_range import compute_display_range
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import wrap_write_errors
from napari_unrolled_cs.core.hashing import compute_hash
from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.core.result import PaddedImage, Reconstruction, Report, get_padding_shapes
from napari_unrolled_cs.io import chunks, ome_zarr, ucs, zarr_arrays
from napari_unrolled_cs.io.lazy import get_change_signature
from napari_unrolled_cs.io.ngff import NgffAxisMap
from napari_unrolled_cs.io.ome_zarr import (
    ATTRIBUTE_KEY,
    IMAGE_DIRECTORY,
    MEASUREMENT_PATH,
    PRIVATE_DIRECTORY,
    VERSION,
)

MAX_CHUNK_SIZE = 1024
"""The maximum height and width of a chunk, in pixels."""


def write_store(path: Path, result: Reconstruction) -> None:
    """Write the finished `result` to the store at `path`."""
    # The .partial store may hold this very result, or a run that is still to be resumed.
    with closing(OmeZarrWriter(path, result.measurement, is_resumable=False)) as writer:
        writer.begin(result.image.dtype, "")
        for index in np.ndindex(result.measurement.stack_shape):
            writer[index] = result.padded_image[index]
        writer.publish(result.report, result.recipe)


def _hash_measurement(measurement: Measurement, progress: ProgressCallback | None) -> str:
    groups = ucs.get_measurement_groups(measurement)
    groups.pop("acquisition", None)  # it changes no pixel, and earlier releases did not store it
    return compute_hash(groups, progress)


@dataclass(frozen=True)
class _FrameSink:
    """The write-only image of a :class:`PaddedImage`, stored with NGFF's axes."""

    axis_map: NgffAxisMap
    array: chunks.RecordingArray

    @property
    def shape(self) -> Index:
        return self.axis_map.shape

    def __setitem__(self, index: Index, frame: np.ndarray) -> None:
        self.axis_map.write_frame(self.array, index, frame)


class OmeZarrWriter:
    """A store beside the target, which replaces the target once it is complete.

    It holds the target's lock from :meth:`begin` until :meth:`publish` or :meth:`close`.

    Parameters
    ----------
    target
        The path of the published store.
    measurement
        The measurement, of which the store keeps a copy.
    is_resumable
        Whether an unfinished store is kept as ``<target>.partial``, or removed.
    """

    def __init__(self, target: Path, measurement: Measurement, is_resumable: bool = True) -> None:
        self.target = target
        self.path = (
            ome_zarr.get_partial_path(target) if is_resumable else files.get_temporary_path(target)
        )
        self._resolved_target = target.resolve()
        self._is_resumable = is_resumable
        self._measurement = measurement
        self._axis_map = NgffAxisMap.from_measurement(measurement)
        self._is_locked = False
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)

    def begin(
        self, dtype: np.dtype[Any], run_key: str, progress: ProgressCallback | None = None
    ) -> dict[str, Any] | None:
        """Create the store, or reopen the one that the same run on the same data left.

        Parameters
        ----------
        dtype
            The dtype of the image.
        run_key
            Identifies the settings of the run.
        progress
            Called while the measurement is hashed or copied, and may cancel.

        Returns
        -------
        dict or None
            The last checkpoint of a reopened store.
        """
        self._acquire_lock()
        with wrap_write_errors(self.target):
            files.recover_publish([self._resolved_target])
            ome_zarr.check_target(self.target)
            files.remove_path(files.get_temporary_path(self.target))
            if not self._is_resumable:
                self._resources.callback(files.remove_path, self.path)
            previous = self._load_resumable_attributes(run_key, progress)
            if previous is None:
                self._create_store(dtype, progress)
            self._root = zarr.open_group(self.path, mode="a", zarr_format=3)
            chunk_ranges = (previous or {}).get("chunks", {})
            self._arrays = {
                directory.name: chunks.RecordingArray(
                    self.path / directory, chunk_ranges.get(directory.name, [])
                )
                for directory in ome_zarr.list_array_directories(self._measurement)
            }
            self._signature = get_change_signature(self.path)
        padding = {
            name: self._arrays.get(name, np.broadcast_to(dtype.type(0), shape))
            for name, shape in get_padding_shapes(self._measurement).items()
        }
        self._padded_image = PaddedImage(
            _FrameSink(self._axis_map, self._arrays[IMAGE_DIRECTORY.name]), **padding
        )
        # A resumed version 1 store stays version 1: its earlier frames omit all-zero chunks.
        self._version = previous["version"] if previous else VERSION
        self._run_key = run_key
        return previous["progress"] if previous else None

    def __setitem__(self, index: Index, frame: np.ndarray) -> None:
        with wrap_write_errors(self.target):
            self._padded_image[index] = frame

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store `checkpoint`, which lists the complete frames. After :meth:`close`, do nothing."""
        if self._is_locked:
            with wrap_write_errors(self.target):
                attributes = self._get_attributes()
                attributes.update(run=self._run_key, progress=checkpoint)
                self._root.attrs.put({ATTRIBUTE_KEY: attributes})

    def get_padded_image(self) -> PaddedImage:
        """Return what has been written, lazily."""
        self._check_ownership()
        return ome_zarr.open_padded_image(self.path, self._measurement, self._axis_map)

    def publish(self, report: Report, recipe: dict[str, Any]) -> PaddedImage:
        """Replace the target with the store, release the lock, and return the lazy image.

        Parameters
        ----------
        report, recipe
            Those of the result.
        """
        self._acquire_lock()
        with closing(self), wrap_write_errors(self.target):
            self._check_ownership()
            ome_zarr.check_target(self.target, is_partial=report.is_partial)
            attributes = self._get_attributes()
            chunk_ranges = attributes.get("chunks")
            if chunk_ranges is not None:
                directories = ome_zarr.list_array_directories(self._measurement)
                chunks.check_chunks(self.path, chunk_ranges, directories)
            attributes |= json.loads(json.dumps({"report": report, "recipe": recipe}))
            image = self.get_padded_image().image
            display_range = compute_display_range(image, self._measurement, report.get("peak"))
            self._root.attrs.put(
                {
                    "ome": self._axis_map.build_attributes(self._measurement, display_range),
                    ATTRIBUTE_KEY: attributes,
                }
            )
            files.publish_paths([self.path], [self._resolved_target])
            return ome_zarr.open_padded_image(
                self._resolved_target, self._measurement, self._axis_map, chunk_ranges
            )

    def close(self) -> None:
        """Release the lock."""
        self._is_locked = False
        self._resources.close()

    def _acquire_lock(self) -> None:
        if not self._is_locked:
            self._resources.enter_context(files.lock_output(self.target))
            self._is_locked = True

    def _check_ownership(self) -> None:
        if not self.path.is_dir() or get_change_signature(self.path) != self._signature:
            raise Error(f"{self.path} was removed or replaced after this run wrote to it.")

    def _get_attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {"version": self._version, "axes": self._axis_map.image_axes}
        if self._version > 1:
            attributes["chunks"] = {
                name: array.get_ranges() for name, array in self._arrays.items()
            }
        return attributes

    def _create_store(self, dtype: np.dtype[Any], progress: ProgressCallback | None) -> None:
        if self.path.exists():
            # After one rename, a kill during the removal leaves nothing that looks resumable.
            files.remove_path(self.path.replace(files.get_temporary_path(self.target)))
        (self.path / PRIVATE_DIRECTORY).mkdir(parents=True)
        ucs.create_ucs_file(self.path / MEASUREMENT_PATH, self._measurement, progress)
        *leading_shape, height, width = self._axis_map.stored_shape
        zarr.create_array(
            self.path / IMAGE_DIRECTORY,
            shape=self._axis_map.stored_shape,
            dtype=np.finfo(dtype).dtype,
            chunks=(
                *[1] * len(leading_shape),
                min(height, MAX_CHUNK_SIZE),
                min(width, MAX_CHUNK_SIZE),
            ),
            compressors=None,
            dimension_names=[*self._axis_map.image_axes, "y", "x"],
        )
        stack_ndim = len(self._measurement.stack_shape)
        for name, shape in get_padding_shapes(self._measurement).items():
            if 0 not in shape:
                zarr.create_array(
                    self.path / PRIVATE_DIRECTORY / name,
                    shape=shape,
                    dtype=dtype,
                    chunks=(*[1] * stack_ndim, *shape[stack_ndim:]),
                    compressors=None,
                )

    def _load_resumable_attributes(
        self, run_key: str, progress: ProgressCallback | None
    ) -> dict[str, Any] | None:
        try:
            with zarr_arrays.open_zarr(self.path) as root:
                attributes = dict(root.attrs[ATTRIBUTE_KEY])
                if attributes.get("run") != run_key or attributes["version"] > VERSION:
                    return None
                if attributes["axes"] != self._axis_map.image_axes:
                    return None
                if attributes["version"] > 1:
                    directories = ome_zarr.list_array_directories(self._measurement)
                    chunks.check_chunks(self.path, attributes["chunks"], directories)
            stored_measurement = ucs.read_ucs(self.path / MEASUREMENT_PATH)[0]
            stored_hash = _hash_measurement(stored_measurement, progress)
        except Error:  # there is none, it is damaged, or it was killed before its first frame
            return None
        current_hash = _hash_measurement(self._measurement, progress)
        return attributes if stored_hash == current_hash else None
