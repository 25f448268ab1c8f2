"""The options of image fusion."""

from typing import Literal

from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.read_options import (
    WAVELENGTHS_OPTION,
    CameraReadOptions,
    Source,
)
from napari_unrolled_cs.core.simulation_options import BAND_AXIS_OPTION, SimulationOptions

Downsampling = Literal["area", "bicubic"] | float
RESPONSE_HELP = "The spectral response of the guide's channels. A table may start with wavelengths."


class PairReadOptions(CameraReadOptions):
    """The read options of an image pair."""

    guide: Source = declare_option(
        None, "The sharp image that guides a coarse or noisy one.", file=True
    )
    response: Source = declare_option(
        None, f"{RESPONSE_HELP} Estimated when absent.", advanced=True, file=True
    )
    downsampling: Downsampling | None = declare_option(
        None,
        "area, bicubic, or the MTF gain of the coarse sensor. Estimated when absent.",
        advanced=True,
    )
    wavelengths: Source = WAVELENGTHS_OPTION


class PairSimulationOptions(SimulationOptions):
    """The simulation options of an image pair."""

    factor: int = declare_option(4, "How many times coarser the data are.", ge=1, le=64)
    response: Source = declare_option(
        "pan", f"pan or rgb. Or: {RESPONSE_HELP}", file=True, choices=("pan", "rgb")
    )
    downsampling: Downsampling = declare_option(
        "area", "area, bicubic, or the MTF gain of the coarse sensor."
    )
    wavelengths: Source = WAVELENGTHS_OPTION
    band_axis: int | None = BAND_AXIS_OPTION
