"""The reading steps that are specific to image restoration."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
from typing_extensions import override

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.detection import DetectionInput
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.read_hooks import ReadHooks, Reduction
from napari_unrolled_cs.core.read_options import ReadOptions, Source
from napari_unrolled_cs.io import layers
from napari_unrolled_cs.io.layer_files import find_stated_metadata
from napari_unrolled_cs.modalities.restoration.detection import has_degradation_option
from napari_unrolled_cs.modalities.restoration.measurement import Degraded
from napari_unrolled_cs.modalities.restoration.optics import OPTICS_OPTIONS
from napari_unrolled_cs.modalities.restoration.psf import is_psf_list, validate_psf
from napari_unrolled_cs.modalities.restoration.psf_sources import (
    average_bead_argument,
    load_psf,
    load_psf_options,
    resample_psf_argument,
)
from napari_unrolled_cs.modalities.restoration.volume_axes import resolve_microscope_arguments


class RestorationReadHooks(ReadHooks):
    """Takes plain images and layers, whatever their names."""

    usage_hint = (
        "For an image to restore give psf=, factor= or kind='degraded'. "
        "For a microscope's stack, psf='auto' computes the PSF."
    )
    accepts_plain_images = True
    export_role = "factor"
    frame_fields: ClassVar[Mapping[str, Reduction]] = {"mask": "all"}

    @override
    def has_firm_evidence(self, contents: DetectionInput) -> bool:
        psf = contents.find_variable("psf")
        return psf is not None and psf.array.ndim > 1 and contents.data.role == "data"

    @override
    def accepts_unloaded_source(self, source: Source, options: ReadOptions) -> bool:
        # Only the layer itself says whether its last axis holds colours.
        if not layers.is_layer(source) or options.axes is not None:
            return False
        stated = find_stated_metadata(source)
        if _computes_psf(options) or stated.has_channel_axis:
            return False
        if stated.geometry is not None and self.needs_voxel_size(options):
            return False
        if layers.get_layer_metadata(*source.as_layer_data_tuple()[:2]):
            return False
        return options.kind == Degraded.kind if options.kind else has_degradation_option(options)

    @override
    def needs_voxel_size(self, options: ReadOptions) -> bool:
        if _computes_psf(options) or options.has_value("psf_pixel_size"):
            return True
        return "psf_pixel_size" in load_psf_options(options.get_value("psf"))

    @override
    def find_data(self, arrays: Mapping[str, Array], options: ReadOptions) -> Array | None:
        if len(arrays) == 1 and (options.kind == Degraded.kind or options.has_value("psf")):
            return next(iter(arrays.values()))
        return None

    @override
    def get_implied_arguments(self, contents: DetectionInput) -> Arguments:
        flag = contents.find_variable("zero_boundary")
        return {"boundary": "zero"} if flag is not None and np.any(flag.array) else {}

    @override
    def get_implied_options(self, acquisition: Acquisition) -> Arguments:
        has_optics = any(channel.numerical_aperture for channel in acquisition.channels)
        return {"psf": "auto"} if has_optics else {}

    @override
    def prepare_options(self, values: Arguments, arguments: Arguments) -> Arguments:
        optics_names = [name for name in OPTICS_OPTIONS if name in values]
        if optics_names and not _is_auto(values.get("psf", "auto")):
            raise Error(f"Give either psf or the optics that compute it ({optics_names[0]}).")
        if is_psf_list(values.get("psf")):  # as one array, its channels would be taken for Z
            values = values | {"psf": validate_psf(load_psf(values["psf"]))}
        if not _is_auto(values.get("psf", "auto")):
            implied = load_psf_options(values["psf"])
            values = implied | values | {"psf": implied.get("psf", values["psf"])}
        if "voxel_size" in values:
            return {"psf": "auto"} | values
        return values

    @override
    def resolve_arguments(self, arguments: Arguments, geometry: Geometry | None) -> Geometry | None:
        bead_note = average_bead_argument(arguments)
        geometry = resolve_microscope_arguments(arguments, geometry)
        resample_psf_argument(arguments, geometry)
        if bead_note:
            arguments["psf_notes"] = f"{bead_note} {arguments.get('psf_notes', '')}".strip()
        return geometry

    @override
    def finalize_update(self, original: Measurement, updated: Measurement) -> Measurement:
        assert isinstance(original, Degraded)
        assert isinstance(updated, Degraded)
        has_old_notes = updated.psf_notes and updated.psf_notes == original.psf_notes
        if has_old_notes and not np.array_equal(updated.psf, original.psf):
            updated = replace(updated, psf_notes=None)
        # With another factor, the data keep their extent.
        zoom = updated.factor / original.factor
        if zoom == 1 or not updated.geometry.spacing:
            return updated
        geometry = updated.geometry.with_ndim(len(updated.image_shape))
        return updated.replace_metadata(geometry=geometry.undo_resample(zoom))


def _computes_psf(options: ReadOptions) -> bool:
    return options.has_value(*OPTICS_OPTIONS, "voxel_size") or _is_auto(options.get_value("psf"))


def _is_auto(psf: Source) -> bool:
    return isinstance(psf, str) and psf == "auto"
