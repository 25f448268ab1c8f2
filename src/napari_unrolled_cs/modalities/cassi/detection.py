"""Recognising the files of coded snapshots."""

from napari_unrolled_cs.core.detection import DetectionInput, Evidence
from napari_unrolled_cs.core.read_options import ReadOptions

DATA_NAMES = ("meas_real", "simulation_test")
VARIABLE_NAMES = {
    "data": DATA_NAMES,
    "mask": ("mask_3d", "mask_3d_shift"),
    "align_mask": ("align_mask",),
    "step": ("step",),
    "measured": ("measured_pixels",),
    "axis": ("dispersion_axis",),
}


def compute_priority(contents: DetectionInput, options: ReadOptions) -> Evidence:
    """Return the evidence of a coded snapshot.

    Parameters
    ----------
    contents
        The arrays of the source.
    options
        The read options of all modalities.
    """
    evidence = Evidence.NONE
    if options.has_value("mask"):
        evidence |= Evidence.REQUIRED_OPTION
    if "mask" in contents.roles:
        evidence |= Evidence.REQUIRED_VARIABLE
    if contents.data.name in DATA_NAMES:
        evidence |= Evidence.DATA_NAME
    return evidence
