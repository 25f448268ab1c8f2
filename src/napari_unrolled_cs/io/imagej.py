"""The calibration and the channel names of ImageJ hyperstacks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from napari_unrolled_cs.core.acquisition import Channel
from napari_unrolled_cs.io.microscopy import SECONDS_PER_UNIT, convert_quantity

AXES = "TZC"
"""The only order in which ImageJ stores the leading axes."""
CENTIMETRE_RESOLUTION_UNIT = 3


def parse_steps(metadata: Mapping[str, Any], page: Any) -> dict[str, float | None]:
    """Return the spacing of each axis, in micrometres and seconds.

    Parameters
    ----------
    metadata
        ImageJ's description, or nothing for a plain TIFF. Dots per inch describe only a print.
    page
        The first ``tifffile.TiffPage``.
    """
    default_unit = "cm" if page.resolutionunit == CENTIMETRE_RESOLUTION_UNIT else ""
    unit = str(metadata.get("unit", default_unit))
    x_step, y_step = (resolution and 1 / resolution for resolution in page.resolution)
    time_unit = str(metadata.get("tunit", "s"))
    return {
        "X": convert_quantity(x_step, unit),
        "Y": convert_quantity(y_step, str(metadata.get("yunit", unit))),
        "Z": convert_quantity(metadata.get("spacing"), str(metadata.get("zunit", unit))),
        "T": convert_quantity(metadata.get("finterval"), time_unit, SECONDS_PER_UNIT),
    }


def parse_channels(metadata: Mapping[str, Any]) -> tuple[Channel, ...]:
    """Return channels named by the slice labels in ``metadata``, if each has only one label."""
    labels = np.atleast_1d(metadata.get("Labels", ()))
    channel_count = int(metadata.get("channels", 1))
    if not labels.size or labels.size % channel_count:
        return ()
    labels = labels.reshape(-1, channel_count)
    if np.any(labels != labels[0]):
        return ()
    return tuple(Channel(str(label) or None) for label in labels[0])


def build_metadata(
    plane_count: int, steps: Mapping[str, float | None], channels: Sequence[Channel]
) -> dict[str, Any]:
    """Return the ``metadata`` with which tifffile writes a hyperstack.

    Parameters
    ----------
    plane_count
        The number of planes in all.
    steps
        The known spacings by letter, in micrometres and seconds.
    channels
        One for each index of ``C``.
    """
    metadata: dict[str, Any] = {"axes": f"{AXES}YX"}
    if steps.get("X"):
        metadata["unit"] = "um"
    if steps.get("Z"):
        metadata |= {"spacing": steps["Z"], "zunit": "um"}
    if steps.get("T"):
        metadata["finterval"] = steps["T"]
    if any(channel.name for channel in channels):
        names = [channel.name or "" for channel in channels]
        metadata["Labels"] = names * (plane_count // len(names))
    return metadata
