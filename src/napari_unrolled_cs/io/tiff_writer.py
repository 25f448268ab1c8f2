"""Writing results as TIFF, OME-TIFF or GeoTIFF, each with the recipe and the report."""

import html
import json
import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from napari_unrolled_cs.core.geometry import MICROMETRES_PER_UNIT
from napari_unrolled_cs.core.lazy import load_array
from napari_unrolled_cs.core.result import Reconstruction, Report
from napari_unrolled_cs.io import imagej, ome_xml
from napari_unrolled_cs.io.file_sets import replace_raster
from napari_unrolled_cs.io.georeferencing import compute_georeference
from napari_unrolled_cs.io.geotiff_writer import write_geotiff
from napari_unrolled_cs.io.microscopy import SECONDS_PER_UNIT, convert_quantity
from napari_unrolled_cs.io.ngff import NgffAxisMap, list_channels
from napari_unrolled_cs.io.tiff import open_tiff


def write_tiff(path: Path, result: Reconstruction) -> None:
    """Write an image as floats, in the kind of TIFF that keeps its metadata.

    Parameters
    ----------
    path
        The file. A name that ends in ``.ome.tif`` always gives OME-TIFF.
    result
        An image on a map gives GeoTIFF. Otherwise wavelengths give OME-TIFF,
        and named depth or channel axes or a time step give an ImageJ hyperstack.
    """
    is_ome_name = path.stem.lower().endswith(".ome")
    with replace_raster(path) as temporary_path:
        if not is_ome_name and (georeference := compute_georeference(result)):
            write_geotiff(temporary_path, result, georeference)
        elif is_ome_name or result.wavelengths is not None:
            _write_ome_tiff(temporary_path, result)
        elif not _is_hyperstack(result):
            _write_plain_tiff(temporary_path, result)
        elif result.image.dtype == np.float32:
            _write_hyperstack(temporary_path, result)
        else:  # ImageJ has no float64
            _write_ome_tiff(temporary_path, result)


def write_tiff_stack(path: Path, stack: np.ndarray) -> None:
    """Write the ``(pages, H, W)`` array ``stack`` to ``path`` as grey pages, not atomically."""
    import tifffile

    tifffile.imwrite(path, stack, photometric="minisblack")


def is_incomplete(path: Path) -> bool:
    """Return whether the report that :func:`write_tiff` left at ``path`` is a partial result's."""
    with open_tiff(path) as file:
        if gdal_metadata := file.pages.first.tags.valueof("GDAL_METADATA"):
            text = ElementTree.fromstring(gdal_metadata).findtext("Item[@name='report']", "{}")
            return Report(json.loads(html.unescape(text))).is_partial
        description = file.pages.first.description
        if file.is_ome:
            description = ElementTree.fromstring(description).findtext(".//{*}Description", "{}")
        elif file.is_imagej:
            description = file.imagej_metadata["Info"]
        return Report(json.loads(description)["report"]).is_partial


def _serialize_description(result: Reconstruction) -> str:
    return json.dumps({"recipe": result.recipe, "report": result.report})


def _write_plain_tiff(path: Path, result: Reconstruction) -> None:
    import tifffile

    image = load_array(result.image)
    geometry = result.geometry.with_ndim(image.ndim)
    micrometres_per_unit = MICROMETRES_PER_UNIT.get(geometry.units[-1])
    units_per_centimetre = 1e4 / micrometres_per_unit if micrometres_per_unit else 1
    y_step, x_step = geometry.spacing[-2:]
    colour_axis = result.measurement.colour_axis
    tifffile.imwrite(
        path,
        image if colour_axis is None else np.moveaxis(image, colour_axis, -1),
        photometric="minisblack" if colour_axis is None else "rgb",
        resolution=(units_per_centimetre / abs(x_step), units_per_centimetre / abs(y_step)),
        resolutionunit="centimeter" if micrometres_per_unit else "none",
        metadata=json.loads(_serialize_description(result)),
    )


def _is_hyperstack(result: Reconstruction) -> bool:
    """Return whether a plain TIFF would lose the meaning of the leading axes of ``result``."""
    measurement = result.measurement
    if measurement.is_complex or measurement.colour_axis is not None:
        return False
    geometry = result.geometry.with_ndim(len(measurement.image_shape))
    has_named_axis = any(label.lower() in ("z", "c") for label in geometry.axis_labels[:-2])
    has_step = any(unit != "pixel" for unit in geometry.units[:-2])
    return has_named_axis or has_step or measurement.spatial_ndim == 3


def _assign_axes(result: Reconstruction) -> dict[str, list[int]]:
    """Return the image axes in each of ``T``, ``Z`` and ``C``, in the image's order."""
    image_axes = NgffAxisMap.from_measurement(result.measurement).image_axes
    return {
        name.upper(): image_axes.get(name, [])
        for name in sorted("tzc", key=lambda name: image_axes.get(name, []))
    }


def _compute_sizes(result: Reconstruction, image_axes: dict[str, list[int]]) -> dict[str, int]:
    shape = result.image.shape
    all_axes = image_axes | {"Y": [-2], "X": [-1]}
    return {name: math.prod(shape[axis] for axis in axes) for name, axes in all_axes.items()}


def _compute_steps(
    result: Reconstruction, image_axes: dict[str, list[int]]
) -> dict[str, float | None]:
    """Return the spacing of each stored axis that has one, in micrometres and seconds."""
    geometry = result.geometry.with_ndim(len(result.image.shape))
    return {
        name: convert_quantity(
            abs(geometry.spacing[axes[0]]),
            geometry.units[axes[0]],
            SECONDS_PER_UNIT if name == "T" else MICROMETRES_PER_UNIT,
        )
        for name, axes in (image_axes | {"Y": [-2], "X": [-1]}).items()
        if len(axes) == 1 and name != "C"
    }


def _iterate_planes(
    result: Reconstruction, image_axes: dict[str, list[int]]
) -> Iterator[np.ndarray]:
    """Yield the planes in storage order, so that a lazy image is never loaded whole."""
    order = [axis for axes in image_axes.values() for axis in axes]
    image = np.moveaxis(result.image, order, list(range(len(order))))
    for index in np.ndindex(image.shape[:-2]):
        yield load_array(image[index])


def _write_ome_tiff(path: Path, result: Reconstruction) -> None:
    import tifffile

    image_axes = _assign_axes(result)
    sizes = _compute_sizes(result, image_axes)
    document = ome_xml.build_document(
        sizes,
        result.image.dtype,
        _compute_steps(result, image_axes),
        list_channels(result.measurement, sizes["C"]),
        _serialize_description(result),
    )
    tifffile.imwrite(
        path,
        _iterate_planes(result, image_axes),
        shape=tuple(sizes.values()),
        dtype=result.image.dtype,
        photometric="minisblack",
        description=document,
        metadata=None,
    )


def _write_hyperstack(path: Path, result: Reconstruction) -> None:
    import tifffile

    assigned_axes = _assign_axes(result)
    image_axes = {name: assigned_axes[name] for name in imagej.AXES}
    sizes = _compute_sizes(result, image_axes)
    steps = _compute_steps(result, image_axes)
    channels = list_channels(result.measurement, sizes["C"])
    metadata = imagej.build_metadata(math.prod(result.image.shape[:-2]), steps, channels)
    tifffile.imwrite(
        path,
        _iterate_planes(result, image_axes),
        shape=tuple(sizes.values()),
        dtype=result.image.dtype,
        imagej=True,
        resolution=(1 / (steps["X"] or 1), 1 / (steps["Y"] or 1)),
        metadata=metadata | {"Info": _serialize_description(result)},
    )
