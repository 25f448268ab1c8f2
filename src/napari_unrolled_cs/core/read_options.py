"""The read options that several modalities share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from napari_unrolled_cs.core.options import Options, declare_option


def _split_size(value: object) -> object:
    """Split a typed size into its numbers: 50x70, 50 × 70, (50, 70) or 50 70."""
    if not isinstance(value, str):
        return value
    return value.lower().translate(str.maketrans("x×,()[]", " " * 7)).split()


def _split_numbers(value: object) -> object:
    return (value,) if isinstance(value, int | float) else _split_size(value)


def _split_names(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


Size = Annotated[tuple[int, ...], BeforeValidator(_split_size)]
Numbers = Annotated[tuple[PositiveFloat, ...], BeforeValidator(_split_numbers)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]
Source = Any
"""An array, a layer, a file, ``file:variable``, or the name of a variable beside the data."""
SOURCE_KEYWORDS = ("learned", "auto")
"""The values of array options that are not paths."""


class ReadOptions(Options):
    """The read options of every modality."""

    kind: str | None = declare_option(
        None,
        "The modality; degraded is an image to restore. Detected from the file when absent.",
        advanced=True,
    )
    variable: str | None = declare_option(None, "The name of the data in a file of several arrays.")
    ignore: Names | None = declare_option(
        None,
        "Arrays of the file that are not what their names suggest, such as label,step.",
        advanced=True,
    )
    axes: str | None = declare_option(
        None,
        "A letter for each axis of the data, such as yxct: y rows, x columns, c coils, channels or "
        "bands, m a block's readings, p real and imaginary parts. t, z and all others make a stack.",
        advanced=True,
    )
    noise: float | None = declare_option(
        None, "Standard deviation of the noise, in the data's units.", shared=True, ge=0
    )
    reference: Source = declare_option(
        None, "The ground truth, for scores only.", advanced=True, file=True
    )

    def get_value(self, name: str) -> Source:
        """Return the value of an option, or None if this model does not declare it.

        Parameters
        ----------
        name
            An option of any modality.
        """
        return getattr(self, name, None)

    def has_value(self, *names: str) -> bool:
        """Return whether at least one of the options is not None.

        Parameters
        ----------
        *names
            Options of any modality.
        """
        return any(self.get_value(name) is not None for name in names)


class CameraReadOptions(ReadOptions):
    """The options that preprocess a detector's raw frames."""

    dark: Source = declare_option(
        None, "The signal with no light: a level, a frame or a stack.", advanced=True, file=True
    )
    flat: Source = declare_option(
        None,
        "The signal in uniform light, with no mask: a frame or a stack.",
        advanced=True,
        file=True,
    )
    average: Annotated[int, Field(ge=1)] | Literal["all"] | None = declare_option(
        None,
        "How many consecutive frames to average into one, or all.",
        advanced=True,
        placeholder="none",
    )
    hot_pixels: Source = declare_option(
        None,
        "Pixels to exclude: a map, or auto for the outliers of the dark frame.",
        advanced=True,
        file=True,
        choices=("auto",),
    )
    saturation: float | None = declare_option(
        None, "Raw values at or above this one are excluded.", advanced=True, placeholder="none"
    )


SHAPE_OPTION = declare_option(
    None, "The size to which the image is cropped, such as 50x70.", advanced=True
)
CHANNEL_AXIS_OPTION = declare_option(
    None, "The axis of the data that holds channels.", advanced=True
)
KEEP_DEFECTS_OPTION = declare_option(
    None, "Use saturated samples and outliers as they are, uncorrected.", advanced=True
)
MASK_OPTION = declare_option(
    None,
    "A snapshot's coded aperture: 2-D, one for each band, or shifted already. "
    "For k-space or an image, where it was measured.",
    file=True,
)
WAVELENGTHS_OPTION = declare_option(
    None,
    "In nm: a list, a range of even steps such as 400:700, or a file with one on each line.",
    advanced=True,
    file=True,
)
