"""The optional steps of reading that a modality can specialise."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.detection import DetectionInput
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.read_options import ReadOptions, Source

Reduction = Literal["mean", "all", "any"]
"""The name of the array method that combines averaged frames."""


class ReadHooks:
    """The default of each optional step of reading. A modality overrides those that it needs."""

    usage_hint: ClassVar[str] = ""
    """A sentence on how to select the modality, for the error when none is detected."""
    accepts_plain_images: ClassVar[bool] = False
    """Whether a denoising method gets undetected data as this modality."""
    scene_options: ClassVar[tuple[str, ...]] = ()
    """The array options that hold a further image of the scene. A recipe omits them, and
    ``build_measurement`` gets them unloaded, with their geometry."""
    export_role: ClassVar[str | None] = None
    """The role of a variable that ``write`` always stores. By default the ``required_input``."""
    frame_fields: ClassVar[Mapping[str, Reduction]] = {}
    """The measurement's fields that may have a value for each frame, and how to average them."""

    def has_firm_evidence(self, contents: DetectionInput) -> bool:
        """Return whether napari's reader, which gets every file, should open these arrays.

        Parameters
        ----------
        contents
            A file's arrays. Whether their shapes fit exactly is left to the measurement.
        """
        return False

    def is_unambiguous(self, contents: DetectionInput) -> bool:
        """Return whether the arrays can only be a measurement, so that a mismatch is an error.

        Parameters
        ----------
        contents
            A file's arrays.
        """
        return False

    def read_directory(self, directory: Path) -> Arguments | None:
        """Return the arguments that a directory of files holds, or None to decline it.

        Parameters
        ----------
        directory
            A directory that is not a Zarr store.
        """
        return None

    def accepts_unloaded_source(self, source: Source, options: ReadOptions) -> bool:
        """Return whether ``build_measurement`` is to get the source itself as its ``data``.

        Parameters
        ----------
        source
            The first argument of ``read``.
        options
            The read options of all modalities.
        """
        return False

    def needs_voxel_size(self, options: ReadOptions) -> bool:
        """Return whether, with ``options``, a layer with no units gets its file's voxel size."""
        return False

    def find_data(self, arrays: Mapping[str, Array], options: ReadOptions) -> Array | None:
        """Return the data among a file's arrays, or None to select them by their name.

        Parameters
        ----------
        arrays
            The arrays that no option has claimed, by name.
        options
            The read options of all modalities.
        """
        return None

    def get_implied_arguments(self, contents: DetectionInput) -> Arguments:
        """Return the arguments that a file implies without a variable for each.

        Parameters
        ----------
        contents
            The file's arrays.
        """
        return {}

    def prepare_options(self, values: Arguments, arguments: Arguments) -> Arguments:
        """Return the options, with any file loaded whose axes only this modality can interpret.

        Parameters
        ----------
        values
            The read options that are set, by name. Paths are not yet loaded.
        arguments
            The arguments that the source provides, ``data`` among them.
        """
        return values

    def get_implied_options(self, acquisition: Acquisition) -> Arguments:
        """Return the options with which to read data that no modality detects, if there are any.

        Parameters
        ----------
        acquisition
            What their file states.
        """
        return {}

    def resolve_arguments(self, arguments: Arguments, geometry: Geometry | None) -> Geometry | None:
        """Complete the arguments that depend on the data's axes, and return the data's geometry.

        Parameters
        ----------
        arguments
            Those that ``build_measurement`` will get, modified in place.
        geometry
            That of the axes of ``arguments["data"]``, if their source has one.
        """
        return geometry

    def exclude_samples(
        self, measurement: Measurement, arguments: Arguments, invalid_mask: Array
    ) -> Measurement:
        """Return the preprocessed measurement without its invalid samples, by default as NaN.

        Parameters
        ----------
        measurement
            The measurement of the raw frames.
        arguments
            The fields that preprocessing has changed, ``data`` among them.
        invalid_mask
            Boolean, of the shape of ``arguments["data"]``: hot, dead or saturated.
        """
        data = arguments["data"]
        masked_data: Array = np.where(invalid_mask, np.nan, data).astype(data.dtype)
        return replace(measurement, **arguments | {"data": masked_data})

    def finalize_update(self, original: Measurement, updated: Measurement) -> Measurement:
        """Return a measurement that was rebuilt with other options, with consistent metadata.

        Parameters
        ----------
        original, updated
            The measurement before and after the options were applied.
        """
        return updated
