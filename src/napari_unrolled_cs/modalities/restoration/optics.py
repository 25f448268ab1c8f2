"""The PSF of each channel, from the read options and the optics that a file states."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition, Channel
from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import MICROMETRES_PER_UNIT, Geometry

CHANNEL_OPTIONS = ("numerical_aperture", "wavelength", "refractive_index", "microscope")
"""The read options that override the fields of `Channel` with the same names."""
SAMPLE_OPTIONS = ("sample_refractive_index", "depth")
OPTICS_OPTIONS = (*CHANNEL_OPTIONS, *SAMPLE_OPTIONS)
REQUIRED_VALUES = {
    "numerical_aperture": "of the objective",
    "wavelength": "emission, in nm",
    "refractive_index": "of the immersion medium: air 1.0, water 1.33, oil 1.515",
    "voxel_size": "z,y,x in micrometres, or y,x to deconvolve plane by plane",
}


def get_spacing(geometry: Geometry, axes: Sequence[int]) -> tuple[float, ...] | None:
    """Return the steps of ``geometry`` along ``axes`` in micrometres, or None if one is no length."""
    if any(geometry.units[axis] not in MICROMETRES_PER_UNIT for axis in axes):
        return None
    return tuple(
        abs(geometry.spacing[axis]) * MICROMETRES_PER_UNIT[geometry.units[axis]] for axis in axes
    )


def compute_channel_psfs(
    options: Arguments,
    acquisition: Acquisition,
    channel_count: int,
    spacing: Sequence[float] | None,
) -> Arguments:
    """Return the arguments ``psf`` and ``acquisition``, which records the optics that were used.

    Parameters
    ----------
    options
        The values of those `OPTICS_OPTIONS` that are set. They override the file's.
    acquisition
        What the file states.
    channel_count
        The length of the data's channel axis, or 1.
    spacing
        The voxel size in micrometres, if it is known.
    """
    from napari_unrolled_cs.modalities.restoration.psf_model import compute_psf  # imports SciPy

    wavelengths = options.get("wavelength", ())
    if len(wavelengths) not in (0, 1, channel_count):
        raise Error(
            f"wavelength has {len(wavelengths)} values, but the data's channel count is "
            f"{channel_count}. Check channel_axis (--channel-axis) or axes (--axes)."
        )
    channels = []
    for index, channel in enumerate(acquisition.get_channels(channel_count)):
        overrides = {name: options[name] for name in CHANNEL_OPTIONS if name in options}
        if wavelengths:
            overrides["wavelength"] = wavelengths[index % len(wavelengths)]
        overrides.setdefault("microscope", channel.microscope or "widefield")
        channels.append(replace(channel, **overrides))
    _require_values(channels, spacing)
    sample = {name: options[name] for name in SAMPLE_OPTIONS if name in options}
    assert spacing is not None
    psfs = [
        compute_psf(
            spacing,
            **sample,
            **{
                name: getattr(channel, name) for name in (*CHANNEL_OPTIONS, "excitation_wavelength")
            },
        )
        for channel in channels
    ]
    return {
        "psf": psfs if channel_count > 1 else psfs[0],
        "acquisition": replace(acquisition, channels=tuple(channels)),
    }


def describe_kernels(kernels: np.ndarray, geometry: Geometry) -> dict[str, Any]:
    """Return the report's ``psf`` and ``psf_fwhm``, the widths of each PSF along each axis.

    Parameters
    ----------
    kernels
        ``(channels, *spatial)``.
    geometry
        That of the image. The widths are in micrometres if it has lengths, and else in pixels.
    """
    from napari_unrolled_cs.modalities.restoration.psf_geometry import measure_fwhm  # imports SciPy

    ndim = kernels.ndim - 1
    spacing = get_spacing(geometry.with_ndim(ndim), range(ndim))
    widths = [list(measure_fwhm(kernel, spacing)) for kernel in kernels]
    texts = ["×".join(f"{width:.3g}" for width in channel) for channel in widths]
    unit = "µm" if spacing else "pixels"
    description = f"{format_shape(kernels.shape[1:])}, FWHM {', '.join(texts)} {unit}"
    return {"psf": description, "psf_fwhm": widths}


def _require_values(channels: Sequence[Channel], spacing: Sequence[float] | None) -> None:
    """Raise one error that lists every value that neither the file nor an option provides."""
    missing_names = [
        name for name in CHANNEL_OPTIONS if any(getattr(each, name) is None for each in channels)
    ]
    if spacing is None:
        missing_names.append("voxel_size")
    if missing_names:
        descriptions = [
            f"{name} (--{name.replace('_', '-')}; {REQUIRED_VALUES[name]})"
            for name in missing_names
        ]
        raise Error(
            f"Computing the PSF needs what the file does not state: {', '.join(descriptions)}."
        )
