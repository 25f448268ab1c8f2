"""The options of Cartesian MRI."""

from typing import Literal

from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.read_options import (
    KEEP_DEFECTS_OPTION,
    MASK_OPTION,
    SHAPE_OPTION,
    ReadOptions,
    Size,
    Source,
)
from napari_unrolled_cs.core.simulation_options import SimulationOptions
from napari_unrolled_cs.modalities.mri.sampling import MASK_FAMILIES


class MRIReadOptions(ReadOptions):
    """The read options of k-space."""

    mask: Source = MASK_OPTION
    coil_axis: int | Literal["none"] | None = declare_option(
        None, "The axis of k-space that counts coils, or 'none'."
    )
    coil_maps: Source = declare_option(
        None, "The coils' sensitivities. Estimated when absent.", advanced=True, file=True
    )
    map_sets: int | None = declare_option(
        None,
        "Sets of coil maps: 2 for an object that wraps. Detected when absent.",
        advanced=True,
        ge=1,
    )
    calibration: Source = declare_option(
        None, "K-space from which to estimate the coil maps.", advanced=True, file=True
    )
    ndim: int | None = declare_option(
        None, "2 for slices of k-space, 3 for a volume.", advanced=True, ge=2, le=3
    )
    centered: bool | None = declare_option(
        None,
        "Whether the zero frequency is in the middle. Detected from the data when absent.",
        advanced=True,
    )
    real: bool | None = declare_option(
        None, "Whether the object is known to be real. No when absent.", advanced=True
    )
    parts_axis: int | None = declare_option(
        None, "The axis of real and imaginary parts, in real k-space.", advanced=True
    )
    shape: Size | None = SHAPE_OPTION
    keep_defects: bool | None = KEEP_DEFECTS_OPTION


class MRISimulationOptions(SimulationOptions):
    """The simulation options of Cartesian MRI."""

    mask: Source = declare_option(
        "radial",
        "radial, random, cartesian, equispaced or poisson, or a file or array of your own.",
        shared=True,
        file=True,
        choices=tuple(MASK_FAMILIES),
    )
    ratio: float = declare_option(0.25, "Measurements for each pixel.", shared=True, gt=0, le=1)
    coils: int = declare_option(1, "Coils around an image. Raw data keep their own.", ge=1, le=128)
    calibration_lines: int | None = declare_option(
        None,
        "Central lines, or the side of a central square, to keep: 8% when absent.",
        advanced=True,
        ge=0,
    )
    real: bool | None = declare_option(
        None,
        "Whether the object is known to be real. Yes for a real image and one coil.",
        advanced=True,
    )
