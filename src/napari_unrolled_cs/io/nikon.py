"""Nikon ND2 files, read through the optional package nd2."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition, Channel
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.io import microscopy
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.microscopy import parse_positive

DESCRIPTION = "an ND2 file"
_FRAME_AXES = ("C", "Y", "X")
_MICROSCOPES_BY_FLAG = {
    **{flag: flag for flag in ("multiphoton", "TIRF", "SIM", "iSIM", "sora", "brightfield")},
    "spinningDiskConfocal": "spinning-disk",
    "laserScanConfocal": "confocal",
    "camera": "widefield",
}
"""The first of these modality flags that a channel has gives its microscope type."""


def read_nd2(path: Path) -> FileContents:
    """Read the image at ``path``. Stage positions are a stack axis."""
    nd2 = microscopy.import_reader("nd2", "nd2", path)
    absolute_path = path.absolute()

    @contextmanager
    def open_reader() -> Iterator[microscopy.FrameReader]:
        with nd2.ND2File(absolute_path) as file:
            # A frame is a view of the file's memory map, and so must not outlive it.
            yield lambda index: file.read_frame(np.ravel_multi_index(index, stack_shape)).copy()

    with wrap_read_errors(path, DESCRIPTION), nd2.ND2File(absolute_path) as file:
        if file.is_rgb:
            raise ValueError("its RGB pixels are not supported; export it as TIFF")
        sizes = dict(file.sizes)
        stack_shape = tuple(size for axis, size in sizes.items() if axis not in _FRAME_AXES)
        frame_shape = tuple(size for axis, size in sizes.items() if axis in _FRAME_AXES)
        pixels = microscopy.open_frame_stack(
            path, DESCRIPTION, stack_shape, frame_shape, file.dtype, open_reader
        )
        channels = getattr(file.metadata, "channels", None) or []
        return FileContents(
            {"": pixels},
            microscopy.build_geometry(sizes, _parse_steps(channels, file.experiment)),
            acquisition=Acquisition(tuple(map(_parse_channel, channels))),
        )


def _parse_steps(channels: list[Any], loops: list[Any]) -> dict[str, float | None]:
    steps: dict[str, float | None] = {}
    if channels:
        volume = channels[0].volume
        entries = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        steps = {axis: parse_positive(step) for axis, step, is_known in entries if is_known}
    for loop in loops:
        if loop.type in ("TimeLoop", "NETimeLoop"):
            phases = getattr(loop.parameters, "periods", [loop.parameters])
            if len(periods := {phase.periodMs for phase in phases}) == 1:
                # With no delay between frames, only the measured period is known.
                measured_period = getattr(phases[0].periodDiff, "avg", 0)
                steps["T"] = parse_positive((periods.pop() or measured_period) / 1e3)
    return steps


def _parse_channel(entry: Any) -> Channel:
    flags = entry.microscope.modalityFlags
    microscopes = [name for flag, name in _MICROSCOPES_BY_FLAG.items() if flag in flags]
    other_confocal_flags = [flag for flag in flags if "Confocal" in flag]
    if other_confocal_flags and microscopes in ([], ["widefield"]):
        microscopes = other_confocal_flags
    return Channel(
        name=entry.channel.name or None,
        wavelength=parse_positive(entry.channel.emissionLambdaNm),
        excitation_wavelength=parse_positive(entry.channel.excitationLambdaNm),
        numerical_aperture=parse_positive(entry.microscope.objectiveNumericalAperture),
        refractive_index=parse_positive(entry.microscope.immersionRefractiveIndex),
        microscope=next(iter(microscopes), None),
    )
