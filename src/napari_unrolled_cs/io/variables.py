"""Finding the array that has a role among a file's variables, by the field's conventional names."""

from collections.abc import Mapping
from pathlib import Path

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error, MissingInputError
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.variable_names import get_variable_names
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.registry import read_file

Variables = Mapping[str, Array]
MAX_PARAMETER_SIZE = 4
"""An array with no more elements is a parameter, and neither an image nor data."""


def read_variables(path: Path) -> FileContents:
    """Return the arrays of the file at ``path`` as stored, even if it describes a measurement."""
    return read_file(path, raw=True)


def resolve_variable_name(variables: Variables, name: str, source: object) -> str:
    """Return the key of the variable that a user named.

    Parameters
    ----------
    variables
        The arrays by name.
    name
        Its letter case matters only if two keys differ in nothing else.
    source
        The origin of the arrays, for error messages.
    """
    if name in variables:
        return name
    matches = [key for key in variables if key.lower() == name.lower()]
    if len(matches) != 1:
        raise Error(f"There is no '{name}' in {source}, only {format_variables(variables)}.")
    return matches[0]


def format_variables(variables: Variables) -> str:
    """Return the names and the shapes of ``variables``, for a message."""
    entries = [
        f"{name or 'an array'} ({format_shape(array.shape)})" for name, array in variables.items()
    ]
    return ", ".join(entries) or "no numeric array"


def guess_band_axis(shape: tuple[int, ...]) -> int:
    """Return the band axis of a cube of ``shape``: the shorter of -3 and MATLAB's -1."""
    return -1 if shape[-1] < shape[-3] else -3


def get_role(name: str) -> str | None:
    """Return the role that the variable ``name`` conventionally has, or None."""
    key = _normalize_name(name)
    return next((role for role, names in get_variable_names().items() if key in names), None)


def find_variable(variables: Variables, role: str) -> Array | None:
    """Return the array that has one of a role's names in any letter case, or None.

    Parameters
    ----------
    variables
        The arrays by name.
    role
        A key of ``get_variable_names()``. Any other role is its own only name.

    Raises
    ------
    MissingInputError
        If several arrays match.
    """
    role_names = get_variable_names().get(role, (role,))
    is_image = role in ("reference", "image")
    matches = [
        name
        for name, array in variables.items()
        if _normalize_name(name) in role_names and (not is_image or array.size > MAX_PARAMETER_SIZE)
    ]
    if len(matches) > 1:
        raise MissingInputError(
            f"The {role} could be any of {', '.join(matches)}. {_format_advice(role)}"
        )
    return variables[matches[0]] if matches else None


def require_variable(variables: Variables, role: str, source: object) -> Array:
    """Return the array named for a role, or else the only one that has no known role.

    Parameters
    ----------
    variables, role
        As for :func:`find_variable`.
    source
        The origin of the arrays, for error messages.

    Raises
    ------
    MissingInputError
        If there is no such array, or more than one.
    """
    if (match := find_variable(variables, role)) is not None:
        return match
    candidates = [
        array
        for name, array in variables.items()
        if not get_role(name) and array.size > MAX_PARAMETER_SIZE
    ]
    if len(candidates) == 1:
        return candidates[0]
    if (len(variables) == 1 and role != "data") or "" in variables:
        return next(iter(variables.values()))
    if role == "data" and not candidates:
        raise MissingInputError(
            f"{source} holds no measured data, only {format_variables(variables)}. Simulate a "
            "measurement of an image, or name the data with variable= (--variable)."
        )
    raise MissingInputError(
        f"Cannot tell which is the {role} in {source}, which holds {format_variables(variables)}. "
        + _format_advice(role)
    )


def _normalize_name(name: str) -> str:
    """Return ``name`` in lower case, without the prefix of its struct or group."""
    return name.rpartition(".")[2].lower()


def _format_advice(role: str) -> str:
    if role == "data":
        return "Name it with variable= (--variable)."
    if role in ("image", "coarse"):
        return "Name it after the file, as in file.mat:name."
    return f"Name it with {role}= (--{role.replace('_', '-')}); in another file, as file.mat:name."
