"""Building a measurement from a source's arrays and the read options."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import get_args

import numpy as np

from napari_unrolled_cs.api import axes, detection, preprocessing
from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array, is_lazy, load_array
from napari_unrolled_cs.core.measurement import Measurement, track_sources
from napari_unrolled_cs.core.modality import (
    Modality,
    get_array_option_names,
    get_modality,
    get_scene_option_names,
)
from napari_unrolled_cs.core.provenance import record_sources
from napari_unrolled_cs.core.read_options import SOURCE_KEYWORDS, ReadOptions, Size, Source
from napari_unrolled_cs.core.variable_names import get_variable_names
from napari_unrolled_cs.io import layers, text, variables
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.sources import resolve_array
from napari_unrolled_cs.io.variables import Variables
from napari_unrolled_cs.io.wavelengths import resolve_wavelengths

_SELECTION_OPTIONS = ("kind", "variable", "ignore")
"""The options that select the modality and the arrays, and are no arguments of a measurement."""
_CORRECTION_OPTIONS = ("dark", "flat")
_NUMERIC_OPTION_DTYPES = {bool: bool, int: int, float: float, Size: int}


@track_sources
def assemble_measurement(
    arrays: Variables, options: ReadOptions, source: object, geometry: Geometry | None = None
) -> Measurement:
    """Detect the modality of a source's arrays, and build their measurement.

    Parameters
    ----------
    arrays
        The arrays by name.
    options
        The read options of all modalities. They override the source's variables.
    source
        The file's ``Path``, or a description of another source.
    geometry
        The geometry of the data's axes as stored. By default that of ``arrays``.
    """
    record_sources(getattr(arrays, "source_files", ()))
    variable_names = detection.find_named_variables(arrays, options, source)
    data_name = detection.find_data_name(arrays, options, source)
    options = options.model_copy(
        update={option: arrays[name] for option, name in variable_names.items()}
    )
    data = arrays[data_name]
    other_arrays = detection.get_unassigned_variables(
        arrays, options, [data_name, *variable_names.values()]
    )
    contents = detection.build_detection_input(data_name, data, other_arrays)
    image = arrays.get_image(data_name) if isinstance(arrays, FileContents) else FileContents()
    modality = detection.detect_modality(contents, options, source, image.acquisition)
    arguments = modality.read_hooks.get_implied_arguments(contents)
    arguments |= _read_stored_arguments(modality, other_arrays, options, source)
    geometry = geometry or image.geometry
    has_layout = options.axes is not None or options.has_value("channel_axis")
    if image.raster and geometry and geometry.axis_labels[-1] == "c" and not has_layout:
        data = np.moveaxis(data, -1, 0)  # the bands of a map are channels, and not columns
        geometry = geometry.select_axes([2, 0, 1])
    if image.acquisition != Acquisition():
        arguments["acquisition"] = image.acquisition
    # write records the shape, since MATLAB files lose their singleton axes.
    stored_shape = variables.find_variable(other_arrays, "data_shape")
    is_foreign_file = isinstance(source, Path)
    if (
        stored_shape is not None
        and np.prod(stored_shape) == data.size
        and np.min(stored_shape) >= 1
    ):
        data = data.reshape(stored_shape.astype(int).ravel())
        is_foreign_file = False
    return build_measurement(
        modality,
        {"data": data, **arguments},
        options,
        source,
        variable_names=variable_names,
        is_foreign_file=is_foreign_file,
        geometry=geometry,
    )


@track_sources
def build_measurement(
    modality: Modality,
    arguments: Arguments,
    options: ReadOptions,
    source: object,
    *,
    variable_names: Mapping[str, str] | None = None,
    is_foreign_file: bool = False,
    geometry: Geometry | None = None,
) -> Measurement:
    """Build and preprocess a measurement, which records the options for its recipe.

    Parameters
    ----------
    modality
        A readable modality.
    arguments
        The arguments that the source provides, ``data`` among them.
    options
        The read options. They override ``arguments``.
    source
        The name of the data's origin, for error messages.
    variable_names
        For each option that was taken from the file itself, the name of its variable.
    is_foreign_file
        Whether another program wrote the arrays. They then lose their singleton axes.
    geometry
        The geometry of the axes of ``arguments["data"]``.
    """
    assert modality.build_measurement is not None
    values = _resolve_options(options, modality, arguments)
    arguments = dict(arguments)
    recorded_options = _record_options(arguments.pop("reading", {}), values, variable_names or {})
    arguments |= {name: value for name, value in values.items() if name not in _SELECTION_OPTIONS}
    convention = modality.axis_convention
    if letters := arguments.pop("axes", None):
        arguments["data"] = resolve_array(arguments["data"], "data")
        permutation, labels = axes.reorder_axes(arguments, letters, convention)
        geometry = (geometry or Geometry()).with_ndim(len(permutation)).select_axes(permutation)
        geometry = replace(geometry, axis_labels=tuple(labels), projection=None)
        if "acquisition" in arguments and permutation[-2:] != sorted(permutation[-2:]):
            arguments["acquisition"] = replace(arguments["acquisition"], georeference=None)
        # A convention may insert singleton axes before the last one.
        while len(geometry.spacing) < len(getattr(arguments["data"], "shape", ())):
            geometry = geometry.with_axis(len(geometry.spacing) - 1)
    elif is_foreign_file:
        ndim = len(arguments["data"].shape)
        retained_axes = axes.squeeze_singleton_axes(arguments, convention)
        geometry = geometry and geometry.with_ndim(ndim).select_axes(retained_axes)
        if str(source).lower().endswith(".mat"):
            convention.mark_matlab_layout(arguments)
    preprocessing_options = {
        name: arguments.pop(name)
        for name in preprocessing.PREPROCESSING_OPTIONS
        if name in arguments
    }
    metadata: Arguments = {"reading": recorded_options}
    if "average" in preprocessing_options and "reference" in values:
        metadata["reference"] = arguments.pop("reference")  # it matches the averaged frames
    geometry = modality.read_hooks.resolve_arguments(arguments, geometry)
    data_shape = tuple(getattr(arguments["data"], "shape", ()))
    measurement = modality.build_measurement(arguments, source)
    if geometry is not None:
        measurement = _apply_geometry(measurement, geometry, data_shape)
    for name in _CORRECTION_OPTIONS:
        # A recipe carries the master frame instead of the stack, unless the axes were transposed.
        is_array = hasattr(recorded_options.get(name), "shape")
        if not letters and name in preprocessing_options and is_array:
            frame = preprocessing.compute_master_frame(
                preprocessing_options[name], name, measurement
            )
            recorded_options[name] = frame
            preprocessing_options[name] = frame
    if preprocessing_options:
        measurement = preprocessing.preprocess_frames(measurement, **preprocessing_options)
    return measurement.replace_metadata(**metadata)


@track_sources
def apply_read_options(measurement: Measurement, options: ReadOptions) -> Measurement:
    """Rebuild a measurement with further read options.

    Parameters
    ----------
    measurement
        It is returned unchanged if no option is set.
    options
        They override the measurement's arguments. ``kind`` and ``axes`` cannot be changed.
    """
    if not options.model_fields_set:
        return measurement
    modality = get_modality(measurement)
    if options.kind not in (None, modality.name):
        raise Error(f"This is a {modality.name} measurement, not {options.kind}.")
    if options.axes is not None or modality.build_measurement is None:
        raise Error("This measurement knows its axes, and cannot be given others.")
    record_sources(measurement.source_files)
    arguments = measurement.get_init_arguments()
    updated = build_measurement(modality, arguments, options, "the measurement")
    return modality.read_hooks.finalize_update(measurement, updated)


def is_literal(value: str) -> bool:
    """Return whether the text of an array option is a keyword or numbers, and not a path.

    Parameters
    ----------
    value
        The option's value.
    """
    return value in SOURCE_KEYWORDS or text.is_numeric_text(value)


def _read_stored_arguments(
    modality: Modality, arrays: Variables, options: ReadOptions, source: object
) -> Arguments:
    """Return the arguments that a file has variables for, and that no option overrides."""
    declarations = modality.read_options.model_fields
    names = {*declarations, *(field.name for field in fields(modality.measurement_type))}
    arguments = {}
    for name in sorted((names - {"data"}) & get_variable_names().keys()):
        array = None if options.has_value(name) else variables.find_variable(arrays, name)
        if array is not None:
            annotation = declarations[name].annotation if name in declarations else None
            arguments[name] = _convert_variable(array, annotation, name, source)
    return arguments


def _convert_variable(array: Array, annotation: object, name: str, source: object) -> Source:
    """Return a variable as Python numbers if its option is declared as such, or else unchanged."""
    option_types = (annotation, *get_args(annotation))
    option_type = next((key for key in _NUMERIC_OPTION_DTYPES if key in option_types), None)
    if option_type is None:
        return array
    values = load_array(array).squeeze()
    max_ndim = 1 if option_type is Size else 0
    if values.dtype.kind == "c" or values.ndim > max_ndim or not np.isfinite(values).all():
        raise Error(
            f"The {name} in {source} is not a plain number. Give it, or leave it out with "
            "ignore= (--ignore)."
        )
    return values.astype(_NUMERIC_OPTION_DTYPES[option_type]).tolist()


def _resolve_options(options: ReadOptions, modality: Modality, arguments: Arguments) -> Arguments:
    """Return the options that are set, with their arrays loaded. All must apply to ``modality``."""
    names = [name for name in sorted(options.model_fields_set) if options.has_value(name)]
    if invalid_names := [name for name in names if name not in modality.read_options.model_fields]:
        raise Error(
            f"{', '.join(invalid_names)} does not apply to the data of a {modality.title.lower()}."
        )
    values = {name: options.get_value(name) for name in names}
    values = modality.read_hooks.prepare_options(values, arguments)
    for name in sorted(get_array_option_names() & values.keys()):
        if name not in modality.read_hooks.scene_options:
            values[name] = _resolve_array_option(name, values[name])
    return values


def _resolve_array_option(name: str, value: Source) -> Source:
    """Read an option's file or layer once, into an array that the caller cannot modify."""
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and is_literal(value) and name != "reference":
        return value
    array = resolve_wavelengths(value, 0) if name == "wavelengths" else resolve_array(value, name)
    assert array is not None
    if name == "mask" and layers.is_labels(value):  # the labels mark the missing pixels
        return load_array(array) == 0
    if name == "reference" or is_lazy(array):
        return array
    return array.copy() if array.ndim else array.item()


def _record_options(
    previous_options: Arguments, values: Arguments, variable_names: Mapping[str, str]
) -> Arguments:
    """Return the options with which a recipe reads other files."""
    for name in _CORRECTION_OPTIONS:
        if name in values and name in previous_options:
            raise Error(f"These data have had their {name} correction already.")
    scene_names = get_scene_option_names()
    return {
        **previous_options,
        **{name: value for name, value in values.items() if name not in scene_names},
        **{option: {"variable": name} for option, name in variable_names.items()},
    }


def _apply_geometry(
    measurement: Measurement, data_geometry: Geometry, data_shape: tuple[int, ...]
) -> Measurement:
    """Give the image the geometry that follows from that of the data's axes."""
    ndim = len(data_shape) or 2
    data_geometry = data_geometry.with_ndim(ndim)
    if data_geometry == Geometry().with_ndim(ndim):
        return measurement
    convention = get_modality(measurement).axis_convention
    geometry = convention.compute_image_geometry(measurement, data_geometry, data_shape)
    return measurement if geometry is None else measurement.replace_metadata(geometry=geometry)
