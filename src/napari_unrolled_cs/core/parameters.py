"""The parameters of the methods, each with its bounds and help."""

from typing import Literal

from napari_unrolled_cs.core.options import (
    DEVICE_HELP,
    DeviceName,
    NameOrPath,
    Options,
    declare_option,
)


class Parameters(Options):
    """The parameters of the session, which every method has."""

    noise: float | None = declare_option(
        None, "Standard deviation of the noise, in the data's units. Estimated when absent.", ge=0
    )
    scale: float | None = declare_option(
        None,
        "The intensity scale: the image value that counts as white. Estimated when absent.",
        advanced=True,
        gt=0,
    )
    residual_check: Literal["auto", "enforce", "report"] = declare_option(
        "auto",
        "If the image does not explain the data, enforce continues with a method that assumes less, "
        "or stops with an error, and report only says so. auto enforces unless you name the method.",
        advanced=True,
    )
    device: DeviceName = declare_option("auto", DEVICE_HELP, advanced=True)
    tile: int | None = declare_option(
        None, "Side of a tile, in pixels. Smaller tiles need less memory.", advanced=True, ge=32
    )


class PrecisionParameters(Parameters):
    """The parameters of a method whose convolutions can run in reduced precision."""

    precision: Literal["auto", "float32", "bfloat16"] = declare_option(
        "auto",
        "auto is bfloat16 where the hardware has it. Paper networks use float32.",
        advanced=True,
    )


class NetworkParameters(PrecisionParameters):
    """The parameters of a trained network."""

    weights: NameOrPath | None = declare_option(
        None,
        "A built-in name, or the path of your own weights or of the authors' checkpoint. "
        "Selected to fit the measurement when absent.",
        advanced=True,
        file=True,
    )
