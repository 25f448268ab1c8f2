"""Leica LIF files, read through the optional package liffile."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from napari_unrolled_cs.core.acquisition import Acquisition, Channel
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.io import microscopy
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.microscopy import parse_positive

DESCRIPTION = "a LIF file"
_SIGNATURE = b"\x70\0\0\0"
_MICROSCOPES_BY_SETTING = {
    "ATLConfocalSettingDefinition": "confocal",
    "ATLCameraSettingDefinition": "widefield",
}


def read_lif(path: Path) -> FileContents:
    """Read the images at ``path``, named by their path in the project. FLIM data are skipped."""
    liffile = microscopy.import_reader("liffile", "lif", path)
    with wrap_read_errors(path, DESCRIPTION):
        with path.open("rb") as stream:
            if stream.read(4) != _SIGNATURE:  # liffile would follow the links of an XML project
                raise ValueError("it lacks the signature")
        with liffile.LifFile(path) as file:
            entries = [entry for entry in enumerate(file.images) if not entry[1].is_flim]
            images = {}
            for index, image in entries:
                name = f"{image.path} {index}" if image.path in images else image.path
                images[name] = _open_image(liffile, path.absolute(), index, image, len(entries) > 1)
        return microscopy.combine_images(images)


def _open_image(liffile: Any, path: Path, index: int, image: Any, is_lazy: bool) -> FileContents:
    stack_ndim = max(image.ndim - 2 - ("S" in image.dims), 0)
    stack_axes = image.dims[:stack_ndim]

    @contextmanager
    def open_reader() -> Iterator[microscopy.FrameReader]:
        with liffile.LifFile(path) as file:
            read_frame = file.images[index].frame
            yield lambda indices: read_frame(**dict(zip(stack_axes, indices, strict=True)))

    stack_shape = image.shape[:stack_ndim]
    frame_shape = image.shape[stack_ndim:]
    pixels = microscopy.open_frame_stack(
        path, DESCRIPTION, stack_shape, frame_shape, image.dtype, open_reader, is_lazy
    )
    # Coordinates are in metres and seconds.
    steps = {
        axis: microscopy.convert_quantity(abs(values[1] - values[0]), "um" if axis == "T" else "m")
        for axis, values in image.coords.items()
        if axis in ("T", "Z", "Y", "X") and len(values) > 1
    }
    channels = (_parse_optics(image.xml_element),) * image.sizes.get("C", 1)
    geometry = microscopy.build_geometry(image.dims, steps)
    return FileContents({"": pixels}, geometry, acquisition=Acquisition(channels))


def _parse_optics(element: Any) -> Channel:
    for tag, microscope in _MICROSCOPES_BY_SETTING.items():
        settings = element.find(f"./Data/Image/Attachment/{tag}")
        if settings is not None:
            return Channel(
                numerical_aperture=parse_positive(settings.get("NumericalAperture")),
                refractive_index=parse_positive(settings.get("RefractionIndex")),
                microscope=microscope,
            )
    return Channel()
