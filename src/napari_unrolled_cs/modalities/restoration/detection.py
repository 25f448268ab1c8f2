"""Recognising degraded images."""

import numpy as np

from napari_unrolled_cs.core.detection import DetectionInput, Evidence
from napari_unrolled_cs.core.read_options import ReadOptions
from napari_unrolled_cs.core.variable_names import COMMON_VARIABLE_NAMES
from napari_unrolled_cs.io import layers, variables
from napari_unrolled_cs.io.sources import resolve_array
from napari_unrolled_cs.modalities.restoration.optics import OPTICS_OPTIONS

VARIABLE_NAMES = {
    "psf": ("psf",),
    "factor": ("factor",),
    "zero_boundary": ("zero_boundary",),
    "gain": ("detector_gain",),
    "offset": ("detector_offset",),
    "separate_channels": ("separate_channels",),
    "keep_defects": ("keep_defects",),
    "keep_psf": ("keep_psf",),
}


def compute_priority(contents: DetectionInput, options: ReadOptions) -> Evidence:
    """Return the evidence of a degraded image.

    Parameters
    ----------
    contents
        The arrays of the source.
    options
        The read options of all modalities.
    """
    if has_degradation_option(options):
        return Evidence.EXCLUSIVE_OPTION
    if _has_inpainting_mask(contents, options):
        return Evidence.ARRAY_VALUES
    return Evidence.OPTIONAL_VARIABLE if contents.roles & {"psf", "factor"} else Evidence.NONE


def has_degradation_option(options: ReadOptions) -> bool:
    """Return whether the options describe a blur, downsampling or missing pixels.

    Parameters
    ----------
    options
        The read options of all modalities.
    """
    return options.has_value(
        "psf", "factor", "missing", *OPTICS_OPTIONS, "voxel_size"
    ) or layers.is_labels(options.get_value("mask"))


def _has_inpainting_mask(contents: DetectionInput, options: ReadOptions) -> bool:
    """Return whether there is a binary 2-D mask of the data's size, which excludes dispersion."""
    data = contents.data
    if (
        data.array.dtype.kind == "c"
        or options.has_value("step", "wavelengths", "matrix", "guide")
        or (data.role == "data" and data.name not in COMMON_VARIABLE_NAMES["data"])
    ):
        return False
    if options.has_value("mask"):
        mask = resolve_array(options.get_value("mask"), "mask")
    elif (mask := variables.find_variable(contents.arrays, "mask")) is None:
        return False
    data_sizes = [size for size in data.array.shape if size > 1]
    mask_sizes = [size for size in mask.shape if size > 1]
    return mask_sizes in (data_sizes[:2], data_sizes[-2:]) and len(np.unique(mask)) <= 2
