"""OME-XML: the voxel size, time step, channels and optics of the first image."""

from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_unrolled_cs.core.acquisition import Channel
from napari_unrolled_cs.io.microscopy import (
    IMMERSION_INDICES,
    MICROSCOPES_BY_MODE,
    SECONDS_PER_UNIT,
    convert_quantity,
    parse_positive,
)

_MODES_BY_MICROSCOPE = {microscope: mode for mode, microscope in MICROSCOPES_BY_MODE.items()}


def parse_steps(root: ElementTree.Element) -> dict[str, float | None]:
    """Return the spacing of each axis in the document ``root``, in micrometres and seconds."""
    pixels = _get_attributes(root, ".//{*}Pixels")
    steps = {
        axis: convert_quantity(
            pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um")
        )
        for axis in "ZYX"
    }
    time_unit = pixels.get("TimeIncrementUnit", "s")
    return steps | {"T": convert_quantity(pixels.get("TimeIncrement"), time_unit, SECONDS_PER_UNIT)}


def parse_channels(root: ElementTree.Element) -> tuple[Channel, ...]:
    """Return the channels of the first image in the document ``root``, with its objective."""
    image = root.find("{*}Image")
    if image is None:
        return ()
    settings = _get_attributes(image, "{*}ObjectiveSettings")
    objectives = [
        objective.attrib
        for objective in root.iterfind("{*}Instrument/{*}Objective")
        if settings.get("ID") in (None, objective.get("ID"))
    ]
    objective = objectives[0] if len(objectives) == 1 else {}
    nominal_index = IMMERSION_INDICES.get(objective.get("Immersion", "").lower())
    channels = []
    for element in image.iterfind("{*}Pixels/{*}Channel"):
        mode = element.get("AcquisitionMode", "Other")
        channels.append(
            Channel(
                name=element.get("Name") or None,
                wavelength=_parse_wavelength(element, "EmissionWavelength"),
                excitation_wavelength=_parse_wavelength(element, "ExcitationWavelength"),
                numerical_aperture=parse_positive(objective.get("LensNA")),
                refractive_index=parse_positive(settings.get("RefractiveIndex")) or nominal_index,
                microscope=None if mode == "Other" else MICROSCOPES_BY_MODE.get(mode, mode),
            )
        )
    return tuple(channels)


def build_document(
    sizes: Mapping[str, int],
    dtype: np.dtype[Any],
    steps: Mapping[str, float | None],
    channels: Sequence[Channel],
    description: str,
) -> bytes:
    """Return the OME-XML of one image that has a TIFF page for each plane.

    Parameters
    ----------
    sizes
        The length of each axis by its letter, in storage order and ending with ``Y`` and ``X``.
    dtype
        That of the pixels.
    steps
        The known spacings by letter, in micrometres and seconds.
    channels
        One for each index of ``C``. The first gives the objective.
    description
        The text of the image's ``Description``.
    """
    import tifffile

    shape = tuple(sizes.values())
    names = {"T": "TimeIncrement"} | {axis: f"PhysicalSize{axis}" for axis in "ZYX"}
    document = tifffile.OmeXml()
    document.addimage(
        dtype,
        shape,
        (int(np.prod(shape[:-2])), 1, 1, shape[-2], shape[-1], 1),
        axes="".join(sizes),
        Description=description,
        Channel=[_format_channel(channel) for channel in channels],
        **{names[axis]: step for axis, step in steps.items() if step},
    )
    text = document.tostring(declaration=True)
    aperture = channels[0].numerical_aperture
    index = channels[0].refractive_index
    if aperture or index:  # tifffile writes no instrument
        objective = '<Objective ID="Objective:0"' + (
            f' LensNA="{aperture}"/>' if aperture else "/>"
        )
        settings = '<ObjectiveSettings ID="Objective:0"'
        settings += f' RefractiveIndex="{index}"/>' if index else "/>"
        instrument = f'<Instrument ID="Instrument:0">{objective}</Instrument>'
        text = text.replace("<Image ", f"{instrument}<Image ", 1)
        text = text.replace("<Pixels ", f'<InstrumentRef ID="Instrument:0"/>{settings}<Pixels ', 1)
    return text.encode()


def _format_channel(channel: Channel) -> dict[str, Any]:
    attributes = {
        "Name": channel.name,
        "EmissionWavelength": channel.wavelength,
        "EmissionWavelengthUnit": channel.wavelength and "nm",
        "ExcitationWavelength": channel.excitation_wavelength,
        "AcquisitionMode": _MODES_BY_MICROSCOPE.get(channel.microscope or ""),
    }
    return {name: value for name, value in attributes.items() if value}


def _get_attributes(parent: ElementTree.Element, pattern: str) -> dict[str, str]:
    element = parent.find(pattern)
    return {} if element is None else element.attrib


def _parse_wavelength(element: ElementTree.Element, name: str) -> float | None:
    """Return the attribute ``name`` in nm."""
    micrometres = convert_quantity(element.get(name), element.get(f"{name}Unit", "nm"))
    return micrometres and round(1e3 * micrometres, 9)
