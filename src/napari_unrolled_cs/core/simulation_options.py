"""The simulation options that several modalities share."""

from napari_unrolled_cs.core.options import Options, declare_option


class SimulationOptions(Options):
    """The options of every simulation."""

    noise: float = declare_option(
        0.0, "Standard deviation of Gaussian noise on the measurement, in its units.", ge=0
    )
    salt_and_pepper: float = declare_option(
        0.0,
        "Fraction of the image's pixels set to black or white before measuring.",
        advanced=True,
        ge=0,
        le=1,
    )
    seed: int = declare_option(
        0, "Seed of the noise and of a random mask or matrix.", advanced=True, ge=0
    )


class ImageSimulationOptions(SimulationOptions):
    """The options of a simulation that measures each channel separately."""

    channel_axis: int | None = declare_option(
        None,
        "The image's axis of colours. A last axis of 3 or 4 is one when absent.",
        advanced=True,
    )


BAND_AXIS_OPTION = declare_option(
    None, "The cube's axis of bands. The shorter of -3 and -1 when absent.", advanced=True
)
