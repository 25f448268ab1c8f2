"""The options of coded snapshots."""

from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.read_options import (
    MASK_OPTION,
    WAVELENGTHS_OPTION,
    CameraReadOptions,
    Source,
)
from napari_unrolled_cs.core.simulation_options import BAND_AXIS_OPTION, SimulationOptions


class SnapshotReadOptions(CameraReadOptions):
    """The read options of a coded snapshot."""

    mask: Source = MASK_OPTION
    step: float | None = declare_option(
        None,
        "Pixels from one band to the next; 0 for video. Inferred if the shapes determine it.",
    )
    wavelengths: Source = WAVELENGTHS_OPTION
    axis: int | None = declare_option(
        None, "The axis of dispersion: -1 for columns, -2 for rows.", advanced=True
    )
    align_mask: bool | None = declare_option(
        None,
        "Whether to shift the mask by up to a pixel if that fits the data better. Yes when absent.",
        advanced=True,
    )


class SnapshotSimulationOptions(SimulationOptions):
    """The simulation options of a coded snapshot."""

    mask: Source = declare_option(
        "binary", "binary (random), or a file or array of your own.", file=True, choices=("binary",)
    )
    step: float = declare_option(2, "Pixels from one band to the next; 0 for video.")
    openness: float = declare_option(
        0.5, "The open fraction of a random mask.", advanced=True, gt=0, le=1
    )
    wavelengths: Source = WAVELENGTHS_OPTION
    axis: int = declare_option(
        -1, "The axis of dispersion: -1 for columns, -2 for rows.", advanced=True
    )
    band_axis: int | None = BAND_AXIS_OPTION
