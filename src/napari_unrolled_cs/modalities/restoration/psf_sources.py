"""Reading a PSF from a file or a layer, with its colour axis and its pixel size."""

import os
from typing import Any

import numpy as np

from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.io import layers, registry, variables
from napari_unrolled_cs.io.sources import (
    get_source_geometry,
    is_colour,
    resolve_array,
    split_variable_path,
)
from napari_unrolled_cs.modalities.restoration.measurement import CHANNEL_LABELS
from napari_unrolled_cs.modalities.restoration.optics import get_spacing
from napari_unrolled_cs.modalities.restoration.psf import get_psf_ndim, is_psf_list, validate_psf
from napari_unrolled_cs.modalities.restoration.psf_preparation import format_vector, prepare_psf

SPACING_TOLERANCE = 0.01


def load_psf(source: Source) -> float | np.ndarray | list[Any] | None:
    """Return a Gaussian's standard deviation in pixels, or a point spread function.

    Parameters
    ----------
    source
        A number or its text; an array, a layer or a file; a list of these; or None for no blur.
    """
    if source is None or isinstance(source, int | float):
        return source
    if is_psf_list(source):
        return [load_psf(item) for item in source]
    if _is_number_text(source):
        return float(str(source).replace(",", "."))
    psf = np.asarray(resolve_array(source, "psf"))
    has_channels = psf.ndim == 4 and len(psf) > 1
    return psf.squeeze() if psf.ndim > 2 and not has_channels else psf


def load_psf_options(source: Source) -> Arguments:
    """Return the read options ``psf`` and ``psf_pixel_size`` that the metadata of ``source`` imply.

    An RGB image is one PSF if its colours are equal, and otherwise one for each colour.
    """
    geometry, is_rgb = _read_metadata(source)
    options: Arguments = {}
    if is_rgb:
        colours = np.moveaxis(np.asarray(resolve_array(source, "psf"))[..., :3], -1, 0)
        is_grey = (colours == colours[0]).all()
        options["psf"] = colours[0] if is_grey else validate_psf(list(colours))
    if spacing := _get_last_spacing(geometry, 3) or _get_last_spacing(geometry, 2):
        options["psf_pixel_size"] = spacing
    return options


def average_bead_argument(arguments: Arguments) -> str | None:
    """Replace ``psf`` in ``arguments`` by its mean bead if ``beads`` is set, and return a note."""
    if not arguments.pop("beads", None):
        return None
    if not hasattr(arguments.get("psf"), "shape"):
        raise Error("beads needs psf, an image or a stack of beads.")
    from napari_unrolled_cs.modalities.restoration.beads import average_beads

    average = average_beads(np.squeeze(arguments["psf"]))
    arguments["psf"] = average.psf
    rejected_count = sum(average.rejected_counts.values())
    return f"The PSF is the mean of {len(average.positions)} beads; {rejected_count} were rejected."


def resample_psf_argument(arguments: Arguments, geometry: Geometry | None) -> None:
    """Resample a PSF whose pixel size differs from the result's. Unknown steps are taken to match.

    Parameters
    ----------
    arguments
        Those of `Degraded`, and ``psf_pixel_size``, which is removed. They are modified in place.
    geometry
        That of the data's axes, if their source has one.
    """
    pixel_size = arguments.pop("psf_pixel_size", None)
    if not pixel_size or arguments.get("keep_psf") or arguments.get("psf") is None:
        return
    psf = validate_psf(load_psf(arguments["psf"])).astype(np.float64)
    ndim = get_psf_ndim(psf)
    target = _get_result_spacing(arguments, geometry, min(ndim, len(pixel_size)))
    target = target or _get_result_spacing(arguments, geometry, 2)
    if target is None:
        return
    source = tuple(pixel_size[-len(target) :])
    is_equal = np.isclose(source, target, rtol=SPACING_TOLERANCE, atol=0)
    if is_equal.all():
        return
    from napari_unrolled_cs.modalities.restoration.psf_geometry import resample_psf

    prepared = [prepare_psf(item) for item in psf.reshape(-1, *psf.shape[-ndim:])]
    leading = [1.0] * (ndim - len(source))
    steps = [*leading, *np.where(is_equal, source, target)]
    psfs = [resample_psf(item.psf, [*leading, *source], steps) for item in prepared]
    notes = [note for item in prepared for note in item.notes]
    notes.append(
        f"The PSF was resampled from a pixel size of {format_vector(source)} µm to the result's "
        f"{format_vector(target)} µm. keep_psf switches this off."
    )
    arguments["psf"] = psfs if len(psfs) > 1 else psfs[0]
    arguments["psf_notes"] = " ".join(notes)


def _is_number_text(source: Source) -> bool:
    return (
        isinstance(source, str) and source.strip().replace(",", ".").replace(".", "", 1).isdigit()
    )


def _read_metadata(source: Source) -> tuple[Geometry, bool]:
    """Return the geometry of ``source`` without a colour axis, and whether it has such an axis."""
    if layers.is_layer(source):
        return get_source_geometry(source), bool(getattr(source, "rgb", False))
    if not isinstance(source, str | os.PathLike) or _is_number_text(source):
        return Geometry(), False
    path, variable_name = split_variable_path(source)
    if not path.exists() or registry.is_native_file(path):
        return Geometry(), False
    contents = variables.read_variables(path).get_image(variable_name or "")
    geometry = contents.geometry or Geometry()
    is_image = contents.geometry is not None and "" in contents and len(contents[""].shape) == 3
    is_rgb = contents.is_rgb or (is_image and is_colour(contents[""], source))
    return geometry.with_ndim(3).keep_leading_axes(2) if is_rgb else geometry, is_rgb


def _get_last_spacing(geometry: Geometry, ndim: int) -> tuple[float, ...] | None:
    return get_spacing(geometry.with_ndim(ndim), range(ndim))


def _get_result_spacing(
    arguments: Arguments, geometry: Geometry | None, ndim: int
) -> tuple[float, ...] | None:
    """Return the result's steps along its last ``ndim`` axes in micrometres, if they are known."""
    data = arguments["data"]
    if geometry is None and "geometry" in arguments:
        return _get_last_spacing(arguments["geometry"], ndim)
    if geometry is None:
        geometry = get_source_geometry(data)
    else:
        geometry = geometry.with_ndim(len(data.shape))
        channel_axis = arguments.get("channel_axis", -1 if is_colour(data, data) else None)
        axes = [
            axis
            for axis, label in enumerate(geometry.axis_labels)
            if label.lower() not in CHANNEL_LABELS
            and channel_axis not in (axis, axis - len(data.shape))
        ]
        geometry = geometry.select_axes(axes)
    spacing = _get_last_spacing(geometry, ndim)
    return spacing and tuple(step / arguments.get("factor", 1) for step in spacing)
