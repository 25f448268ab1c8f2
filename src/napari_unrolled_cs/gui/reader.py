"""napari's reader contribution. It does not import torch."""

from collections.abc import Callable, Hashable
from pathlib import Path

import napari
from napari.utils.notifications import show_warning

from napari_unrolled_cs.api.assembly import assemble_measurement
from napari_unrolled_cs.api.read import read_content
from napari_unrolled_cs.api.signatures import declares_measurement, detect_evident_kinds
from napari_unrolled_cs.core.errors import Error, MissingInputError
from napari_unrolled_cs.core.files import get_natural_sort_key
from napari_unrolled_cs.core.modality import get_modality, get_read_options_type
from napari_unrolled_cs.gui.layers.attributes import LayerData
from napari_unrolled_cs.gui.layers.content import build_layers
from napari_unrolled_cs.gui.layers.plain import build_plain_layers, build_raster_layer
from napari_unrolled_cs.gui.layers.spectra import label_band_slider
from napari_unrolled_cs.io import registry
from napari_unrolled_cs.io.rasters import TIFF_SUFFIXES, Raster, stack_rasters
from napari_unrolled_cs.io.variables import format_variables


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]]:
    """Return :func:`read_layers` for any ``path``, since its errors explain more than a refusal."""
    if (viewer := napari.current_viewer()) is not None:
        label_band_slider(viewer)
    return read_layers


def read_layers(path: str | list[str], require_signature: bool = True) -> list[LayerData]:
    """Read a measurement or a result, or the arrays of any other file as plain layers.

    Parameters
    ----------
    path
        A file, or several that are opened as a stack.
    require_signature
        Whether arrays are a measurement only if their names and shapes match the signature of a
        modality. If false, the rules of ``read`` apply.
    """
    if isinstance(path, list):
        paths = [Path(name) for name in sorted(path, key=get_natural_sort_key)]
        return _read_files(paths, require_signature)
    return _read_file(Path(path), require_signature)


def _read_file(path: Path, require_signature: bool) -> list[LayerData]:
    if registry.is_native_file(path):
        return build_layers(read_content(path), path.stem)
    if (raster := registry.read_raster(path)) is not None:
        return [build_raster_layer(raster, path.stem)]
    try:
        contents = registry.read_file(path)
        if contents.measurement is not None:
            return build_layers(contents.measurement, path.stem)
    except Error as error:
        return _read_plain_layers(path, error)
    modality_names = detect_evident_kinds(contents)
    try:
        if modality_names or not require_signature:
            measurement = assemble_measurement(contents, get_read_options_type()(), path)
            if get_modality(measurement).name in modality_names or not require_signature:
                return build_layers(measurement, path.stem)
    except MissingInputError:
        pass
    except Error as error:
        if declares_measurement(contents):
            raise
        _warn_of_plain_layers(path, error)
    return build_plain_layers(contents, path) or _read_plain_layers(
        path, Error(f"{path} holds nothing to show: {format_variables(contents)}.")
    )


def _warn_of_plain_layers(path: Path, error: Error) -> None:
    show_warning(
        f"{path.name} is opened as plain layers, since it is not a valid measurement: {error}"
    )


def _read_plain_layers(path: Path, error: Error) -> list[LayerData]:
    """Return a layer for each array that is readable by itself, or raise ``error`` if none is."""
    try:
        arrays, skipped_names = registry.load_readable_arrays(path)
    except Error:
        raise error from None
    if not (layer_data := build_plain_layers(arrays, path)):
        raise error
    if detect_evident_kinds(arrays):
        _warn_of_plain_layers(path, error)
    if skipped_names:
        show_warning(f"These arrays of {path.name} cannot be read: {', '.join(skipped_names)}.")
    return layer_data


def _read_files(paths: list[Path], require_signature: bool) -> list[LayerData]:
    """Read several files. GeoTIFFs on the same grid become the bands of one layer."""
    layer_data = []
    bands_by_grid: dict[Hashable, dict[str, Raster]] = {}
    for path in paths:
        raster = registry.read_raster(path) if path.suffix.lower() in TIFF_SUFFIXES else None
        if raster and raster.transform:
            grid = (raster.transform, raster.values.shape[1:])
            bands_by_grid.setdefault(grid, {})[path.stem] = raster
        else:
            layer_data += _read_file(path, require_signature)
    for bands in bands_by_grid.values():
        layer_data.append(build_raster_layer(stack_rasters(bands), "+".join(bands)))
    return layer_data
