"""The parameters of the guided deep decoder."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, StringConstraints

from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.parameters import PrecisionParameters


def parse_levels(text: str) -> list[int]:
    """Return the levels that ``text`` lists: ``all``, ``none`` or digits such as ``0,1``."""
    if text == "all":
        return list(range(6))
    return [int(character) for character in text if character.isdigit()]


def _format_levels(value: object) -> str:
    """Convert a boolean or a list of levels to the text that forms and flags give."""
    if isinstance(value, bool):
        return "all" if value else "none"
    if isinstance(value, list | tuple | range):
        return ",".join(map(str, value)) or "none"
    return str(value)


Levels = Annotated[
    str,
    StringConstraints(pattern=r"^(all|none|[0-5]([, ]+[0-5])*)$"),
    BeforeValidator(_format_levels),
]


class DecoderParameters(PrecisionParameters):
    """The parameters of the guided deep decoder."""

    preset: Literal["fast", "paper"] = declare_option(
        "fast", "paper is the published network and schedule: hours on a CPU."
    )
    seconds: float | None = declare_option(
        None, "A time limit for the fit. It ends by itself when absent.", gt=0
    )
    steps: int | None = declare_option(
        None,
        "Maximum number of steps. Follows the preset and the size when absent.",
        advanced=True,
        ge=1,
    )
    upsampling_units: Levels = declare_option(
        "all",
        "The levels with an upsampling refinement unit: all, none, or such as 0,1. 0 is the finest.",
        advanced=True,
    )
    feature_units: Levels = declare_option(
        "all", "The levels with a feature refinement unit, likewise.", advanced=True
    )
    seed: int = declare_option(0, "Seed of the network and of its crops.", advanced=True, ge=0)
