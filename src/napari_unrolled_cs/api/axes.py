"""Arranging the axes of the data: in the order that their letters imply, and without singletons."""

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.axis_convention import (
    Arguments,
    AxisConvention,
    list_nonsingleton_axes,
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array, as_sliceable

_DETECTOR_ARGUMENTS = ("dark", "flat", "hot_pixels")
"""The arrays of any modality that have some or all of the data's axes."""
_COMPONENT_LETTERS = "cp"
"""The axes of a frame along which an aligned array may be constant: channels and complex parts."""
_LABELLED_LETTERS = "tzc"


def reorder_axes(
    arguments: Arguments, axes: str, convention: AxisConvention
) -> tuple[list[int], list[str]]:
    """Transpose the data and the arrays aligned with them into the measurement's order.

    Parameters
    ----------
    arguments
        The arguments of the measurement, modified in place.
    axes
        A letter for each axis of the data.
    convention
        That of the modality.

    Returns
    -------
    tuple
        For each axis of the transposed data, its original index and its label.
    """
    letters = _parse_letters(axes, arguments["data"].shape, convention.required_letters)
    frame_order = convention.get_frame_letters(arguments)
    trailing_order = frame_order if "z" in frame_order else f"z{frame_order}"
    # Time comes first, and then the other stack axes, for which find returns -1.
    order = sorted(letters, key=lambda letter: -2 if letter == "t" else trailing_order.find(letter))
    frame_letters = [letter for letter in letters if letter in frame_order]
    spatial_letters = [letter for letter in frame_letters if letter not in _COMPONENT_LETTERS]
    aligned = dict.fromkeys(("data", *_DETECTOR_ARGUMENTS), "") | dict(convention.aligned_arguments)
    for name, absent_letters in aligned.items():
        ndim = len(getattr(arguments.get(name), "shape", ()))
        for subset in (letters, frame_letters, spatial_letters):
            array_letters = [letter for letter in subset if letter not in absent_letters]
            if ndim and len(array_letters) == ndim:
                permutation = [
                    array_letters.index(letter) for letter in order if letter in array_letters
                ]
                arguments[name] = as_sliceable(arguments[name]).transpose(permutation)
                break
    convention.set_axis_arguments(arguments, order)
    labels = [letter if letter in _LABELLED_LETTERS else "" for letter in order]
    return [letters.index(letter) for letter in order], labels


def squeeze_singleton_axes(arguments: Arguments, convention: AxisConvention) -> list[int]:
    """Drop the singleton axes that have no meaning, and return the indices of the others.

    Parameters
    ----------
    arguments
        The arguments of the measurement, modified in place.
    convention
        That of the modality.
    """
    ndim = len(arguments["data"].shape)
    axis_indices = {
        name: arguments[name]
        for name in convention.axis_arguments
        if isinstance(arguments.get(name), int)
    }
    retained_axes = list(range(ndim))
    has_valid_indices = all(-ndim <= axis < ndim for axis in axis_indices.values())
    if has_valid_indices and list_nonsingleton_axes(arguments["data"].shape):
        retained_axes = convention.select_significant_axes(arguments)
    if len(retained_axes) < ndim:
        for name, axis in axis_indices.items():
            if axis % ndim in retained_axes:
                arguments[name] = retained_axes.index(axis % ndim)
            else:
                arguments[name] = convention.axis_arguments[name]
    arguments["data"] = _squeeze_other_axes(arguments["data"], retained_axes)
    squeezed_names = {
        *_DETECTOR_ARGUMENTS,
        *convention.aligned_arguments,
        *convention.squeezed_arguments,
    }
    for name in squeezed_names.union(convention.trimmed_arguments):
        array_ndim = len(getattr(arguments.get(name), "shape", ()))
        if array_ndim > 2:
            if name in squeezed_names and array_ndim == ndim:
                arguments[name] = _squeeze_other_axes(arguments[name], retained_axes)
            arguments[name] = _trim_singleton_axes(arguments[name])
    return retained_axes


def _parse_letters(axes: str, shape: tuple[int, ...], required_letters: str) -> list[str]:
    letters = [letter for letter in axes.lower() if letter.isalpha()]
    if (
        len(letters) != len(shape)
        or len(set(letters)) < len(letters)
        or not set(required_letters) <= set(letters)
    ):
        raise Error(
            f"axes={axes!r} does not fit data of {format_shape(shape)}. Give each axis a letter "
            f"of its own, with {' and '.join(required_letters)} among them."
        )
    return letters


def _squeeze_other_axes(array: Array, retained_axes: list[int]) -> Array:
    """Drop the singleton axes that are not in ``retained_axes``."""
    index = tuple(
        slice(None) if axis in retained_axes or size != 1 else 0
        for axis, size in enumerate(array.shape)
    )
    return as_sliceable(array)[index] if 0 in index else array


def _trim_singleton_axes(array: Array) -> Array:
    """Drop the leading and the trailing singleton axes, down to two axes."""
    axes = list(range(len(array.shape)))
    for end in (0, -1):
        while len(axes) > 2 and array.shape[axes[end]] == 1:
            axes.pop(end)
    return _squeeze_other_axes(array, axes)
