"""Zeiss CZI files, read through the optional package pylibCZIrw."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition, Channel
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.io import microscopy
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.microscopy import parse_positive

DESCRIPTION = "a CZI file"
_DTYPES = {
    "Gray8": "u1",
    "Gray16": "u2",
    "Gray32Float": "f4",
    "Bgr24": "u1",
    "Bgr48": "u2",
    "Bgr96Float": "f4",
}


def read_czi(path: Path) -> FileContents:
    """Read the scenes at ``path``, named ``scene 1`` and so on. Mosaic tiles are composited."""
    czi = microscopy.import_reader("pylibCZIrw.czi", "czi", path)
    path = path.absolute()
    with wrap_read_errors(path, DESCRIPTION), czi.open_czi(str(path)) as file:
        pixel_types = set(file.pixel_types.values())
        if len(pixel_types) != 1 or not pixel_types <= _DTYPES.keys():
            raise ValueError(f"its pixel types {sorted(pixel_types)} are not supported")
        rectangles = file.scenes_bounding_rectangle_no_pyramid or {
            None: file.total_bounding_rectangle_no_pyramid
        }
        return microscopy.combine_images(
            {
                f"scene {(scene or 0) + 1}": _open_scene(
                    czi, path, file, scene, rectangle, len(rectangles) > 1
                )
                for scene, rectangle in rectangles.items()
            }
        )


def _open_scene(
    czi: Any, path: Path, file: Any, scene: int | None, rectangle: Any, is_lazy: bool
) -> FileContents:
    sizes = {axis: stop - start for axis, (start, stop) in file.total_bounding_box.items()}
    other_axes = [axis for axis in sizes if axis not in "TCZYX"]
    stack_axes = [axis for axis in (*other_axes, *"TCZ") if sizes[axis] > 1]
    pixel_type = file.pixel_types[0]
    is_rgb = pixel_type.startswith("Bgr")

    @contextmanager
    def open_reader() -> Iterator[microscopy.FrameReader]:
        with czi.open_czi(str(path)) as reader:

            def read_frame(index: tuple[int, ...]) -> np.ndarray:
                plane = dict(zip(stack_axes, index, strict=True))
                return reader.read(rectangle, plane, scene)[..., ::-1]

            yield read_frame

    pixels = microscopy.open_frame_stack(
        path,
        DESCRIPTION,
        tuple(sizes[axis] for axis in stack_axes),
        (rectangle.h, rectangle.w, *[3] * is_rgb),
        np.dtype(_DTYPES[pixel_type]),
        open_reader,
        is_lazy,
    )
    root = ElementTree.fromstring(file.raw_metadata or "<ImageDocument/>")
    geometry = microscopy.build_geometry([*stack_axes, *"YX", *"S" * is_rgb], _parse_steps(root))
    return FileContents({"": pixels}, geometry, acquisition=Acquisition(_parse_channels(root)))


def _parse_steps(root: ElementTree.Element) -> dict[str, float | None]:
    steps = {
        axis: microscopy.convert_quantity(
            root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value"), "m"
        )
        for axis in "ZYX"
    }
    increment = root.findtext(
        "Metadata/Information/Image/Dimensions/T/Positions/Interval/Increment"
    )
    return steps | {"T": parse_positive(increment)}


def _parse_channels(root: ElementTree.Element) -> tuple[Channel, ...]:
    objectives = root.findall("Metadata/Information/Instrument/Objectives/Objective")
    objective = objectives[0] if len(objectives) == 1 else ElementTree.Element("Objective")
    refractive_index = (
        parse_positive(
            root.findtext("Metadata/Information/Image/ObjectiveSettings/RefractiveIndex")
        )
        or parse_positive(objective.findtext("ImmersionRefractiveIndex"))
        or microscopy.IMMERSION_INDICES.get(objective.findtext("Immersion", "").lower())
    )
    channels = []
    for element in root.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel"):
        mode = element.findtext("AcquisitionMode", "")
        channels.append(
            Channel(
                name=element.get("Name") or None,
                wavelength=parse_positive(element.findtext("EmissionWavelength")),
                excitation_wavelength=parse_positive(element.findtext("ExcitationWavelength")),
                numerical_aperture=parse_positive(objective.findtext("LensNA")),
                refractive_index=refractive_index,
                microscope=microscopy.MICROSCOPES_BY_MODE.get(mode, mode or None),
            )
        )
    return tuple(channels)
