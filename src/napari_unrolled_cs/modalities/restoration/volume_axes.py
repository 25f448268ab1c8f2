"""The channel axis, the spatial axes and the voxel size of microscope data that are being read."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.arrays import format_shape, validate_axis
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.io.sources import is_colour
from napari_unrolled_cs.modalities.restoration import optics
from napari_unrolled_cs.modalities.restoration.measurement import CHANNEL_LABELS
from napari_unrolled_cs.modalities.restoration.psf import get_psf_ndim, is_psf_list


def resolve_microscope_arguments(
    arguments: Arguments, geometry: Geometry | None
) -> Geometry | None:
    """Replace the options that describe a microscope by the arguments of `Degraded`.

    Parameters
    ----------
    arguments
        Those of the measurement and the read options, modified in place.
    geometry
        That of the data's axes, if their source has one.

    Returns
    -------
    Geometry or None
        ``geometry``, with the voxel size that the options provide.
    """
    options = {name: arguments.pop(name) for name in optics.OPTICS_OPTIONS if name in arguments}
    voxel_size = arguments.pop("voxel_size", None)
    psf = arguments.get("psf")
    is_computed = bool(options) or (isinstance(psf, str) and psf == "auto")
    psf_ndim = get_psf_ndim(np.squeeze(arguments["psf"])) if hasattr(psf, "shape") else 2
    has_psf_axes = psf_ndim == 3 or is_psf_list(psf)
    if not hasattr(arguments["data"], "shape") or not (is_computed or voxel_size or has_psf_axes):
        return geometry
    shape = tuple(arguments["data"].shape)
    stored_geometry = arguments.get("geometry")
    axis_geometry = (geometry or stored_geometry or Geometry()).with_ndim(len(shape))
    labels = [label.lower() for label in axis_geometry.axis_labels]
    channel_axis = _find_channel_axis(arguments, labels, len(options.get("wavelength", ())))
    skipped_axis = channel_axis
    if stored_geometry and channel_axis is not None:  # it describes the image, not the data
        skipped_axis = len(shape) - 1 - get_psf_ndim(psf if hasattr(psf, "shape") else None)
    axes = [axis for axis in range(len(shape)) if axis != skipped_axis]
    if "z" in labels and len(axes) > 3 and labels[axes[-3]] != "z":
        raise Error(
            f"The axes of the data are {', '.join(labels)}, but a volume needs z before y and x. "
            "Give their letters as axes (--axes), which reorders them."
        )
    if voxel_size:
        if len(voxel_size) > len(axes):
            raise Error(
                f"voxel_size has {len(voxel_size)} values, but the data are {format_shape(shape)}."
            )
        axes = axes[-len(voxel_size) :]
        axis_geometry = _set_voxel_size(axis_geometry, axes, voxel_size)
        if stored_geometry:
            arguments["geometry"] = axis_geometry
        else:
            geometry = axis_geometry
    elif len(axes) > 2:
        has_depth = labels[axes[-3]] not in ("t", "time") and shape[axes[-3]] > 1
        axes = axes[-3 if has_depth else -2 :]
    if is_computed:
        spacing = optics.get_spacing(axis_geometry, axes)
        if spacing and not stored_geometry:
            spacing = tuple(step / arguments.get("factor", 1) for step in spacing)
        channel_count = 1 if channel_axis is None else shape[channel_axis]
        acquisition = arguments.get("acquisition", Acquisition())
        arguments |= optics.compute_channel_psfs(options, acquisition, channel_count, spacing)
    return geometry


def _find_channel_axis(
    arguments: Arguments, labels: list[str], wavelength_count: int
) -> int | None:
    """Return the axis of the data's channels, and record it in ``arguments``."""
    data = arguments["data"]
    if "channel_axis" not in arguments:
        candidates = [axis for axis, label in enumerate(labels) if label in CHANNEL_LABELS]
        if not candidates and is_colour(data, data):
            return len(labels) - 1  # the loader records it, and drops an alpha channel
        if not candidates and wavelength_count > 1:
            candidates = [a for a, size in enumerate(data.shape[:-2]) if size == wavelength_count]
        if len(candidates) == 1:
            arguments["channel_axis"] = candidates[0]
    return validate_axis(arguments.get("channel_axis"), data.shape, "channel_axis")


def _set_voxel_size(geometry: Geometry, axes: list[int], voxel_size: tuple[float, ...]) -> Geometry:
    """Return ``geometry`` with ``voxel_size`` in micrometres along ``axes``."""
    spacing = list(geometry.spacing)
    origin = list(geometry.origin)
    units = list(geometry.units)
    labels = list(geometry.axis_labels)
    for axis, step, label in zip(axes, voxel_size, "zyx"[-len(axes) :], strict=True):
        origin[axis] *= step / abs(spacing[axis])
        spacing[axis] = step
        units[axis] = "um"
        labels[axis] = label
    return replace(
        geometry,
        spacing=tuple(spacing),
        origin=tuple(origin),
        units=tuple(units),
        axis_labels=tuple(labels),
    )
