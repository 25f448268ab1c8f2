"""The conversions between k-space and the files of MRI tools."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_unrolled_cs.core.file_hooks import FileHooks
from napari_unrolled_cs.modalities.mri import fft
from napari_unrolled_cs.modalities.mri.measurement import KSpace


def _create_measurement(arguments: dict[str, Any]) -> KSpace:
    """Build k-space. ``centered=None`` means that the file does not say, so the data decide."""
    if arguments.get("centered", True) is not None:
        return KSpace(**arguments)
    arguments = {**arguments, "centered": True}
    kspace = KSpace(**arguments)
    return kspace if kspace.looks_centered else replace(kspace, centered=False)


def _load_centered_kspace(kspace: KSpace) -> np.ndarray:
    frames = [kspace.load_coil_frame(index) for index in np.ndindex(kspace.stack_shape)]
    values = np.reshape(frames, kspace.stack_shape + frames[0].shape)
    return values if kspace.centered else fft.centre_kspace(values, kspace.layout.axes)


FILE_HOOKS = FileHooks(
    create_measurement=_create_measurement,
    load_centered_kspace=_load_centered_kspace,
    has_volume_frames=True,
)
