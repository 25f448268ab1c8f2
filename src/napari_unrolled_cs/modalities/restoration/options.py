"""The options of image restoration."""

from typing import Literal

from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.read_options import (
    CHANNEL_AXIS_OPTION,
    KEEP_DEFECTS_OPTION,
    MASK_OPTION,
    CameraReadOptions,
    Numbers,
    Source,
)
from napari_unrolled_cs.core.simulation_options import ImageSimulationOptions

PSF_HELP = "The blur: a Gaussian's standard deviation in pixels, or a point spread function."
BOUNDARY_OPTION = declare_option(
    "unknown", "Whether the scene continues beyond the frame, or is black there.", advanced=True
)


class RestorationReadOptions(CameraReadOptions):
    """The read options of a degraded image."""

    psf: Source = declare_option(
        None, f"{PSF_HELP} auto computes it from the optics.", file=True, choices=("auto",)
    )
    factor: int | None = declare_option(
        None, "How many times finer the result is. 1 when absent.", ge=1
    )
    missing: Source = declare_option(
        None, "Where pixels are missing: a Labels layer that you paint, or a file.", file=True
    )
    mask: Source = MASK_OPTION
    channel_axis: int | None = CHANNEL_AXIS_OPTION
    boundary: Literal["unknown", "zero"] = BOUNDARY_OPTION
    gain: float | None = declare_option(
        None,
        "The camera's counts for each photon, or 0 for Gaussian noise. Estimated when absent.",
        advanced=True,
        ge=0,
    )
    offset: float | None = declare_option(
        None, "The value of the data with no light. Estimated when absent.", advanced=True
    )
    separate_channels: bool | None = declare_option(
        None,
        "Restore three channels one by one, not as colours. Decided by their noise when absent.",
        advanced=True,
    )
    keep_defects: bool | None = KEEP_DEFECTS_OPTION
    psf_pixel_size: Numbers | None = declare_option(
        None,
        "The PSF's, in micrometres, as z,y,x or y,x. Its file's when absent.",
        advanced=True,
        min_length=2,
        max_length=3,
    )
    beads: bool | None = declare_option(
        None, "The PSF is an image of several beads: find, align and average them.", advanced=True
    )
    keep_psf: bool | None = declare_option(
        None,
        "Do not centre the PSF, resample it or remove its background.",
        advanced=True,
    )
    numerical_aperture: float | None = declare_option(
        None,
        "To compute the PSF: the objective's numerical aperture.",
        advanced=True,
        placeholder="such as 1.4",
        gt=0,
    )
    wavelength: Numbers | None = declare_option(
        None,
        "The emission wavelength in nm, or one for each channel: 461,525.",
        advanced=True,
        placeholder="nm, such as 461,525",
    )
    refractive_index: float | None = declare_option(
        None,
        "That of the immersion medium: air 1.0, water 1.33, oil 1.515.",
        advanced=True,
        placeholder="water 1.33, oil 1.515",
        ge=1,
    )
    microscope: Literal["widefield", "confocal", "spinning-disk", "light-sheet"] | None = (
        declare_option(None, "Its type. The file's when absent, or else widefield.", advanced=True)
    )
    voxel_size: Numbers | None = declare_option(
        None,
        "In micrometres, as z,y,x or y,x. The file's when absent.",
        advanced=True,
        placeholder="z,y,x in µm",
        min_length=2,
        max_length=3,
    )
    sample_refractive_index: float | None = declare_option(
        None, "That of the sample, if it differs from the immersion medium's.", advanced=True, ge=1
    )
    depth: float | None = declare_option(
        None, "The sample's distance from the coverslip, in micrometres.", advanced=True, ge=0
    )


class BlurSimulationOptions(ImageSimulationOptions):
    """The simulation options of a blur."""

    psf: Source = declare_option("1.6", PSF_HELP, file=True)
    boundary: Literal["unknown", "zero"] = BOUNDARY_OPTION


class InpaintSimulationOptions(ImageSimulationOptions):
    """The simulation options of missing pixels."""

    missing: float = declare_option(
        0.5, "The fraction of pixels that are removed, at random.", ge=0, lt=1
    )
    mask: Source = declare_option(
        None, "Where pixels are measured, instead of a random mask.", shared=True, file=True
    )


class DownsampleSimulationOptions(ImageSimulationOptions):
    """The simulation options of downsampling."""

    factor: int = declare_option(
        2, "How many times coarser the data are.", shared=True, ge=1, le=16
    )
    psf: Source = declare_option(None, PSF_HELP, shared=True, advanced=True, file=True)
