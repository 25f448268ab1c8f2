"""Recognising the files of block compressed sensing."""

import math

from napari_unrolled_cs.core.detection import DetectionInput, Evidence
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.read_options import ReadOptions

SPAS_DATA_NAME = "spectral_data"
"""The readings of the SPAS single-pixel spectrometer: differential, with the bands last."""
SPECIFIC_MATRIX_NAMES = ("phi", "sensing_matrix", "patterns")
"""The names that rarely mean anything but a sensing matrix."""
VARIABLE_NAMES = {
    "data": (SPAS_DATA_NAME,),
    "matrix": (*SPECIFIC_MATRIX_NAMES, "matrix", "a"),
    "initialiser": ("qinit",),
    "pairs": ("pairs",),
    "keep_defects": ("keep_defects",),
}


def compute_priority(contents: DetectionInput, options: ReadOptions) -> Evidence:
    """Return the evidence of block compressed sensing.

    Parameters
    ----------
    contents
        The arrays of the source.
    options
        The read options of all modalities.
    """
    evidence = Evidence.NONE
    if options.has_value("matrix"):
        evidence |= Evidence.REQUIRED_OPTION
    if "matrix" in contents.roles:
        evidence |= Evidence.REQUIRED_VARIABLE
    if contents.data.name == SPAS_DATA_NAME:
        evidence |= Evidence.DATA_NAME
    return evidence


def is_compressive(matrix: Array) -> bool:
    """Return whether a matrix has fewer rows than the pixels of a square block.

    Parameters
    ----------
    matrix
        Any array. A sensing matrix is ``(M, B·B)`` or ``(M, B, B)``.
    """
    pixel_count = math.prod(matrix.shape[1:])
    is_square = math.isqrt(pixel_count) ** 2 == pixel_count
    return matrix.ndim in (2, 3) and is_square and len(matrix) < pixel_count
