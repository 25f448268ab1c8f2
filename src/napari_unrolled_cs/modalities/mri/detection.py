"""Recognising the files of Cartesian MRI."""

from napari_unrolled_cs.core.detection import DetectionInput, Evidence
from napari_unrolled_cs.core.read_options import ReadOptions

KSPACE_NAMES = (
    *("kspace", "ksp", "k_space", "kdata"),
    *(
        f"kspace{coil_suffix}_{sampling}"
        for coil_suffix in ("", "_single")
        for sampling in ("full", "sub04", "sub08", "sub10")
    ),
)
VARIABLE_NAMES = {
    "data": KSPACE_NAMES,
    "mask": ("trnmask", "tstmask"),
    "coil_maps": (
        "coil_maps",
        "sens",
        "sens_maps",
        "smaps",
        "csm",
        "sensitivities",
        "trncsm",
        "tstcsm",
    ),
    "coil_axis": ("coil_axis",),
    "map_sets": ("map_sets",),
    "keep_defects": ("keep_defects",),
    "calibration": ("calibration",),
    "centered": ("centered",),
    "ndim": ("ndim",),
    "noise_covariance": ("noise_covariance",),
    "affine": ("affine",),
    "real": ("real_object",),
}
_KSPACE_OPTIONS = (
    "coil_axis",
    "coil_maps",
    "map_sets",
    "calibration",
    "centered",
    "real",
    "ndim",
    "parts_axis",
)


def compute_priority(contents: DetectionInput, options: ReadOptions) -> Evidence:
    """Return the evidence of k-space.

    Parameters
    ----------
    contents
        The arrays of the source.
    options
        The read options of all modalities.
    """
    data = contents.data.array
    if (
        (data.dtype.kind == "c" and not options.has_value("matrix"))
        or "p" in (options.axes or "").lower()
        or contents.data.name in KSPACE_NAMES
        or options.has_value(*_KSPACE_OPTIONS)
    ):
        return Evidence.DATA_DOMAIN
    has_complex_parts_last = len(data.shape) > 2 and data.shape[-1] == 2
    if has_complex_parts_last and not contents.variables:
        return Evidence.DATA_SHAPE
    return Evidence.NONE
