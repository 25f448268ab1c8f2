"""The meaning of BART's 16 dimensions, and their order in the arrays that are read."""

import numpy as np

AXIS_COUNT = 16
READOUT_AXIS = 0
PHASE_AXIS = 1
PARTITION_AXIS = 2
COIL_AXIS = 3
MAP_SET_AXIS = 4
SLICE_AXIS = 13
ENCODED_AXES = (PARTITION_AXIS, READOUT_AXIS, PHASE_AXIS)
ENCODED_AXIS_LABELS = {READOUT_AXIS: "readout", PHASE_AXIS: "phase", PARTITION_AXIS: "partition"}
STACK_AXIS_LABELS = {
    MAP_SET_AXIS: "map",
    5: "echo",
    6: "coefficient",
    7: "coefficient2",
    8: "iteration",
    9: "shift",
    10: "t",
    11: "t2",
    12: "level",
    SLICE_AXIS: "slice",
    14: "average",
    15: "batch",
}
STACK_AXES_BY_LABEL = {label: axis for axis, label in STACK_AXIS_LABELS.items()} | {
    "contrast": 5,
    "repetition": 10,
}
DEFAULT_STACK_AXES = (5, 10, SLICE_AXIS)
"""For a stack whose labels do not name BART's axes."""


def list_encoded_axes(sizes: list[int]) -> list[int]:
    """Return the frequency dimensions whose ``sizes`` exceed 1, in array order."""
    axes = [axis for axis in ENCODED_AXES if sizes[axis] > 1]
    return axes if sizes[READOUT_AXIS] > 1 else axes[::-1]


def list_array_axes(sizes: list[int]) -> list[int]:
    """Return the BART dimension of each axis of the array that is read."""
    coil_axes = [COIL_AXIS] if sizes[COIL_AXIS] > 1 else []
    return [*list_stack_axes(sizes), *coil_axes, *list_encoded_axes(sizes)]


def find_bart_axes(labels: tuple[str, ...], ndim: int) -> list[int]:
    """Return the BART dimension of each label. It omits leading stack axes that get none."""
    stack_labels = labels[:-ndim]
    stack_axes = [
        STACK_AXES_BY_LABEL[label] for label in stack_labels if label in STACK_AXES_BY_LABEL
    ]
    if len(set(stack_axes)) < len(stack_labels):
        stack_axes = list(DEFAULT_STACK_AXES[-len(stack_labels) :])
    encoded_axes = [
        axis
        for label in labels[-ndim:]
        for axis, name in ENCODED_AXIS_LABELS.items()
        if name == label
    ]
    return [
        *stack_axes,
        *(encoded_axes if len(set(encoded_axes)) == ndim else ENCODED_AXES[-ndim:]),
    ]


def expand_axes(values: np.ndarray, bart_axes: list[int]) -> np.ndarray:
    """Return ``values`` with 16 axes, of which its own are ``bart_axes``."""
    padded_values = values.reshape(values.shape + (1,) * (AXIS_COUNT - values.ndim))
    return np.moveaxis(padded_values, range(values.ndim), bart_axes)


def list_stack_axes(sizes: list[int]) -> list[int]:
    """Return the dimensions after the coils whose ``sizes`` exceed 1, with slices last."""
    return sorted(
        (axis for axis in range(COIL_AXIS + 1, AXIS_COUNT) if sizes[axis] > 1),
        key=lambda axis: (axis == SLICE_AXIS, -axis),
    )
