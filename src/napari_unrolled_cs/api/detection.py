"""Selecting the data among a file's arrays, and detecting their modality."""

from collections import Counter
from collections.abc import Collection

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.detection import DetectionInput, Variable
from napari_unrolled_cs.core.errors import UnknownModalityError
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.modality import (
    Modality,
    get_array_option_names,
    get_readable_modalities,
)
from napari_unrolled_cs.core.read_options import ReadOptions
from napari_unrolled_cs.io import variables
from napari_unrolled_cs.io.variables import Variables


def detect_modality(
    contents: DetectionInput,
    options: ReadOptions,
    source: object,
    acquisition: Acquisition | None = None,
) -> Modality:
    """Return the modality that ``kind`` names, or else the one of the highest unique priority.

    Parameters
    ----------
    contents
        The data and the other arrays of the source.
    options
        The read options of all modalities.
    source
        The name of the data's origin, for the error message.
    acquisition
        What their file states, from which the error gets its ``implied_options``.

    Raises
    ------
    UnknownModalityError
        If no modality has a positive priority of its own.
    """
    modalities = get_readable_modalities()
    if options.kind:
        return modalities[options.kind]
    priorities = {name: modality.detect(contents, options) for name, modality in modalities.items()}
    counts = Counter(priorities.values())
    candidates = [
        name for name, priority in priorities.items() if priority and counts[priority] == 1
    ]
    if candidates:
        return modalities[max(candidates, key=priorities.__getitem__)]
    usage_hints = filter(None, (modality.read_hooks.usage_hint for modality in modalities.values()))
    error = UnknownModalityError(
        f"Cannot tell what measured the data in {source} "
        f"({format_shape(contents.data.array.shape)}). {' '.join(usage_hints)}"
    )
    implied_options = (
        modality.read_hooks.get_implied_options(acquisition or Acquisition())
        for modality in modalities.values()
    )
    error.implied_options = next(filter(None, implied_options), {})
    raise error


def build_detection_input(data_name: str, data: Array, other_arrays: Variables) -> DetectionInput:
    """Label the arrays of a source with their roles.

    Parameters
    ----------
    data_name
        The name of the data in the source. Empty if they have none.
    data
        The measured samples.
    other_arrays
        The unassigned arrays, by name.
    """
    return DetectionInput(
        _make_variable(data_name, data),
        {name: _make_variable(name, array) for name, array in other_arrays.items()},
    )


def find_named_variables(arrays: Variables, options: ReadOptions, source: object) -> dict[str, str]:
    """Return the variable name of each option that refers to an array of the file itself.

    Parameters
    ----------
    arrays
        The file's arrays by name.
    options
        The read options of all modalities.
    source
        The name of the file, for error messages.
    """
    names = {}
    for option_name in get_array_option_names():
        value = options.get_value(option_name)
        if isinstance(value, dict):  # from a recipe, so it must never be taken for a path
            value = str(value.get("variable"))
        elif not (isinstance(value, str) and value and value.lower() in map(str.lower, arrays)):
            continue
        names[option_name] = variables.resolve_variable_name(arrays, value, source)
    return names


def find_data_name(arrays: Variables, options: ReadOptions, source: object) -> str:
    """Return the name of the array that holds the data.

    Parameters
    ----------
    arrays
        The file's arrays by name.
    options
        The read options of all modalities.
    source
        The name of the file, for error messages.
    """
    if options.variable is not None:
        return variables.resolve_variable_name(arrays, options.variable, source)
    assigned_names = find_named_variables(arrays, options, source).values()
    candidates = get_unassigned_variables(arrays, options, assigned_names)
    for modality in get_readable_modalities().values():
        if (data := modality.read_hooks.find_data(candidates, options)) is not None:
            break
    else:
        data = variables.require_variable(candidates, "data", source)
    return next(name for name, array in candidates.items() if array is data)


def get_unassigned_variables(
    arrays: Variables, options: ReadOptions, assigned_names: Collection[str] = ()
) -> dict[str, Array]:
    """Return the arrays that are neither assigned nor ignored.

    Parameters
    ----------
    arrays
        The file's arrays by name.
    options
        Gives ``ignore``.
    assigned_names
        The names of the arrays that have a role already.
    """
    ignored_names = [name.lower() for name in options.ignore or ()]
    return {
        name: array
        for name, array in arrays.items()
        if name not in assigned_names and name.lower() not in ignored_names
    }


def _make_variable(name: str, array: Array) -> Variable:
    return Variable(name.rpartition(".")[2].lower(), array, variables.get_role(name))
