"""The contributions of image restoration to layers and widgets."""

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition, Channel
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.interface_hooks import InterfaceHooks
from napari_unrolled_cs.modalities.restoration import optics
from napari_unrolled_cs.modalities.restoration.measurement import CHANNEL_LABELS, Degraded

OPTICS_LABELS = {
    "numerical_aperture": "the numerical aperture",
    "wavelength": "the emission wavelength in nm",
    "refractive_index": "the refractive index of the immersion medium",
    "voxel_size": "the voxel size in µm",
    "microscope": None,
}


def find_missing_optics(acquisition: Acquisition, geometry: Geometry) -> dict[str, str | None]:
    """Return the options that the PSF needs, and that neither argument provides.

    Parameters
    ----------
    acquisition
        What the data's file states.
    geometry
        That of all axes of the data.
    """
    channels = acquisition.channels or (Channel(),)
    names = [
        name
        for name in optics.CHANNEL_OPTIONS
        if any(getattr(channel, name) is None for channel in channels)
    ]
    spatial_axes = [
        axis
        for axis, label in enumerate(geometry.axis_labels)
        if label.lower() not in (*CHANNEL_LABELS, "t", "time")
    ]
    if optics.get_spacing(geometry, spatial_axes[-3:]) is None:
        names.append("voxel_size")
    return {name: label for name, label in OPTICS_LABELS.items() if name in names}


def get_data_axes(measurement: Degraded) -> list[int]:
    """Return the axis of ``measurement.data`` that each axis of the image corresponds to."""
    axes = list(range(len(measurement.data.shape)))
    if measurement.channel_axis is not None:
        channel_axis = axes.pop(measurement.channel_axis)
        axes.insert(len(axes) - measurement.spatial_ndim, channel_axis)
    return axes


def get_psfs(measurement: Degraded) -> np.ndarray | None:
    """Return the PSFs of ``measurement`` with unit sum, or None if it has no blur."""
    return None if measurement.psf is None else measurement.kernels


def describe_psfs(measurement: Degraded) -> str:
    """Return the shape and the widths of the PSFs of ``measurement``."""
    return str(optics.describe_kernels(measurement.kernels, measurement.geometry)["psf"])


INTERFACE_HOOKS = InterfaceHooks(
    data_overlays_image=True,
    defining_options=("psf", "factor", "missing", "numerical_aperture"),
    get_data_axes=get_data_axes,
    get_psfs=get_psfs,
    describe_psfs=describe_psfs,
    find_missing_optics=find_missing_optics,
    channel_options=("wavelength",),
)
