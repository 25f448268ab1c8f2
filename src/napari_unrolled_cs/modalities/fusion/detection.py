"""Recognising the files of image pairs."""

from napari_unrolled_cs.core.detection import DetectionInput, Evidence
from napari_unrolled_cs.core.read_options import ReadOptions

VARIABLE_NAMES = {
    "reference": ("i_gt", "i_ms_gt", "hrhsi"),
    "coarse": ("ms", "i_ms_lr", "i_ms_input", "hsi", "hsim", "lrhsi", "lr_hsi"),
    "enlarged": ("lms", "i_ms"),
    "guide": ("guide", "pan", "i_pan", "i_pan_input", "pcim", "msi", "hrmsi", "hr_msi"),
    "response": ("response", "srf", "r"),
    "grid": ("pair_grid",),
}


def compute_priority(contents: DetectionInput, options: ReadOptions) -> Evidence:
    """Return the evidence of an image pair.

    Parameters
    ----------
    contents
        The arrays of the source.
    options
        The read options of all modalities.
    """
    evidence = Evidence.NONE
    if options.has_value("guide"):
        evidence |= Evidence.REQUIRED_OPTION
    if "guide" in contents.roles:
        evidence |= Evidence.COMPANION_VARIABLE
    return evidence
