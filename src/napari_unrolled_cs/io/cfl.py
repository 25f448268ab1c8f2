"""BART's arrays: sizes in a ``.hdr``, and complex values in column-major order in a ``.cfl``."""

import math
from pathlib import Path

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import (
    get_companion_path,
    get_temporary_path,
    replace_file_set,
    wrap_read_errors,
)
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array, is_lazy, load_array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io.cfl_axes import (
    AXIS_COUNT,
    COIL_AXIS,
    ENCODED_AXES,
    ENCODED_AXIS_LABELS,
    MAP_SET_AXIS,
    READOUT_AXIS,
    STACK_AXIS_LABELS,
    expand_axes,
    find_bart_axes,
    list_array_axes,
    list_encoded_axes,
    list_stack_axes,
)
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.file_sets import FileSet
from napari_unrolled_cs.io.lazy import are_arrays_equal, open_raw_array

DESCRIPTION = "BART values"
DTYPE = np.dtype("<c8")
MIN_SPOKE_PEAK_FRACTION = 0.4
"""Of the maximum. Three quarters of non-Cartesian readouts exceed it, and few Cartesian lines."""
MAX_TAIL_FRACTION = 0.1
"""Of the maximum: the median magnitude along a readout that has a distinct echo."""


def is_bart_file(path: Path) -> bool:
    """Return whether ``path`` is a ``.cfl`` file, or the header of one."""
    suffix = path.suffix.lower()
    return suffix == ".cfl" or (suffix == ".hdr" and get_companion_path(path, ".cfl").exists())


def find_input_set(path: Path) -> FileSet:
    """Return ``path`` and the other file of its pair."""
    other_suffix = ".hdr" if path.suffix.lower() == ".cfl" else ".cfl"
    return FileSet((path, get_companion_path(path, other_suffix)))


def find_output_set(path: Path) -> FileSet:
    """Return ``path`` and its header, or raise an error if an unrelated file has that name."""
    header_path = get_companion_path(path, ".hdr")
    if header_path.exists() and not path.exists() and not get_temporary_path(path).exists():
        raise Error(
            f"Cannot write {path}: its header would replace {header_path}, which is something else."
        )
    return FileSet((path, header_path))


def read_cfl(path: Path) -> FileContents:
    """Read k-space as ``(..., coils, partitions, readout, phase)``, without singleton axes.

    Parameters
    ----------
    path
        Either file of the pair.
    """
    sizes = _read_sizes(get_companion_path(path, ".hdr"))
    encoded_axes = list_encoded_axes(sizes)
    ndim = len(encoded_axes)
    if ndim < 2:
        raise Error(
            f"{path} is {format_shape(tuple(sizes[:4]))}, and k-space needs two axes of frequency."
        )
    stack_axes = list_stack_axes(sizes)
    data = _read_values(path, sizes)
    if sizes[READOUT_AXIS] == 1 and _is_non_cartesian(data[(0,) * len(stack_axes)]):
        raise Error(
            f"{path} is {format_shape(tuple(sizes[:4]))}, and its readouts all cross the centre of "
            "k-space, as in a non-Cartesian scan. Only Cartesian k-space can be read. If it is "
            "Cartesian, name its axes with axes= (--axes), such as cyx."
        )
    labels = [STACK_AXIS_LABELS[axis] for axis in stack_axes]
    if encoded_axes != list(ENCODED_AXES[-ndim:]):
        labels += [ENCODED_AXIS_LABELS[axis] for axis in encoded_axes]
    elif labels:
        labels += [""] * ndim
    arguments = {
        "data": data,
        "coil_axis": -ndim - 1 if sizes[COIL_AXIS] > 1 else None,
        "ndim": ndim,
        "geometry": Geometry(axis_labels=tuple(labels)),
    }
    return FileContents(kind="mri", arguments=arguments)


def read_array(path: Path) -> FileContents:
    """Read the array at ``path`` with the axes of :func:`read_cfl`, without declaring it k-space."""
    return FileContents({"": _read_values(path, _read_sizes(get_companion_path(path, ".hdr")))})


def align_pattern(
    path: Path, pattern: Array, shape: tuple[int, ...], ndim: int, geometry: Geometry
) -> Array:
    """Arrange a sampling pattern so that it broadcasts with k-space as it does in BART.

    Parameters
    ----------
    path
        The pattern's file.
    pattern
        Its array, from :func:`read_array`. It is returned unchanged if its BART dimensions do
        not match, as when a ``(1, Y, Z)`` pattern is given for an ``(X, Y)`` slice.
    shape
        The shape of the k-space, without its coil axis.
    ndim
        The number of its encoded axes.
    geometry
        Its geometry, whose labels name BART's dimensions.
    """
    sizes = _read_sizes(get_companion_path(path, ".hdr"))
    kspace_axes = find_bart_axes(geometry.with_ndim(len(shape)).axis_labels, ndim)
    kspace_sizes = dict(zip(kspace_axes[::-1], shape[::-1], strict=False))
    pattern_axes = list_array_axes(sizes)
    if any(sizes[axis] != kspace_sizes.get(axis) for axis in pattern_axes if axis != COIL_AXIS):
        return pattern
    values = expand_axes(
        load_array(pattern).reshape([sizes[axis] for axis in pattern_axes]), pattern_axes
    )
    values = np.moveaxis(
        np.asarray(values.any(axis=COIL_AXIS, keepdims=True)), kspace_axes, range(len(kspace_axes))
    )
    aligned_shape = values.shape[: len(kspace_axes)]
    # Without stack axes of its own, the pattern also fits the other files of a recipe.
    return values.reshape(aligned_shape if list_stack_axes(sizes) else aligned_shape[-ndim:])


def broadcast_maps(
    path: Path, maps: Array, shape: tuple[int, ...], ndim: int, geometry: Geometry
) -> Array:
    """Repeat coil maps along the stack axes that they lack, such as time for maps per slice.

    Parameters
    ----------
    path
        The file of the maps.
    maps
        ``([sets,] *stack, coils, *grid)``. It is returned unchanged if its stack axes are not
        some of those of the k-space.
    shape, ndim, geometry
        As in :func:`align_pattern`.
    """
    sizes = _read_sizes(get_companion_path(path, ".hdr"))
    map_axes = [axis for axis in list_stack_axes(sizes) if axis != MAP_SET_AXIS]
    stack_shape = shape[:-ndim]
    kspace_axes = find_bart_axes(geometry.with_ndim(len(shape)).axis_labels, ndim)[:-ndim]
    shared_axes = [
        axis
        for axis, size in zip(kspace_axes, stack_shape, strict=False)
        if axis in map_axes and sizes[axis] == size
    ]
    if sizes[COIL_AXIS] == 1 or shared_axes != map_axes or len(map_axes) in (0, len(stack_shape)):
        return maps
    set_shape = maps.shape[: -len(map_axes) - ndim - 1]
    frame_shape = maps.shape[-ndim - 1 :]
    singleton_shape = tuple(sizes[axis] if axis in map_axes else 1 for axis in kspace_axes)
    return np.broadcast_to(
        maps.reshape(set_shape + singleton_shape + frame_shape),
        set_shape + stack_shape + frame_shape,
    )


def find_map_set_axis(path: Path) -> int | None:
    """Return the axis of the array at ``path`` that counts sets of coil maps, if it has one."""
    stack_axes = list_stack_axes(_read_sizes(get_companion_path(path, ".hdr")))
    return stack_axes.index(MAP_SET_AXIS) if MAP_SET_AXIS in stack_axes else None


def write_cfl(path: Path, content: Measurement | Reconstruction) -> None:
    """Write a ``.cfl`` file and its header.

    Parameters
    ----------
    path
        The ``.cfl`` file.
    content
        An MRI image, or k-space, which is stored centred and with zeros at unmeasured samples.
    """
    array = _to_bart_array(path, content)
    with replace_file_set(find_output_set(path).members) as (data_path, header_path):
        header_path.write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n", "ascii")
        data_path.write_bytes(array.tobytes("F"))


def is_preserved_by(path: Path, measurement: Measurement) -> bool:
    """Return whether writing ``measurement`` would reproduce the values at ``path``."""
    with wrap_read_errors(path, DESCRIPTION):
        stored_values = np.fromfile(path, DTYPE)
    return are_arrays_equal(stored_values, _to_bart_array(path, measurement).ravel("F"))


def _read_values(path: Path, sizes: list[int]) -> Array:
    output_axes = list_array_axes(sizes)
    stored_axes = sorted(output_axes, reverse=True)
    data_path = get_companion_path(path, ".cfl")
    with wrap_read_errors(data_path, DESCRIPTION):
        expected_bytes = math.prod(sizes) * DTYPE.itemsize
        actual_bytes = data_path.stat().st_size
        if expected_bytes != actual_bytes:
            raise ValueError(
                f"its header asks for {expected_bytes} bytes, and it has {actual_bytes}"
            )
        stored_shape = tuple(sizes[axis] for axis in stored_axes)
        data = open_raw_array(data_path, DESCRIPTION, stored_shape, DTYPE)
    data = data.transpose([stored_axes.index(axis) for axis in output_axes])
    return data if is_lazy(data) else np.ascontiguousarray(data)


def _is_non_cartesian(frame: Array) -> bool:
    """Return whether most columns of ``([coils,] samples, readouts)`` contain the k-space centre.

    BART stores non-Cartesian samples and a Cartesian phase-encoding plane with the same shape.
    """
    magnitude = np.abs(load_array(frame)).reshape(-1, *frame.shape[-2:]).max(axis=0)
    peak = magnitude.max()
    has_echo = np.median(magnitude.max(axis=1)) < MAX_TAIL_FRACTION * peak
    lower_quartile = np.quantile(magnitude.max(axis=0), 0.25, method="lower")
    return bool(has_echo and lower_quartile > MIN_SPOKE_PEAK_FRACTION * peak)


def _read_sizes(header_path: Path) -> list[int]:
    with wrap_read_errors(header_path, "a BART header"):
        text = header_path.read_text("utf-8-sig", "replace")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        if "# Dimensions" not in lines[:-1]:
            raise ValueError("it has no '# Dimensions'")
        sizes = [int(size) for size in lines[lines.index("# Dimensions") + 1].split()]
        if min(sizes) < 1 or max(sizes[AXIS_COUNT:], default=1) > 1:
            raise ValueError(f"it needs up to {AXIS_COUNT} sizes of 1 or more")
    return (sizes + [1] * AXIS_COUNT)[:AXIS_COUNT]


def _to_bart_array(path: Path, content: Measurement | Reconstruction) -> np.ndarray:
    """Return ``content`` with BART's 16 axes. ``path`` is only named in errors."""
    measurement = content.measurement if isinstance(content, Reconstruction) else content
    load_kspace = get_modality(measurement).file_hooks.load_centered_kspace
    if load_kspace is None:
        raise Error(f"Cannot write {path}: only MRI data go in a .cfl file.")
    stack_ndim = len(measurement.stack_shape)
    labels = measurement.geometry.with_ndim(len(measurement.image_shape)).axis_labels
    bart_axes = find_bart_axes(labels, len(measurement.frame_shape))
    if len(bart_axes) < len(labels):
        raise Error(f"Cannot write {path}: it takes at most three stack axes, got {stack_ndim}.")
    if isinstance(content, Reconstruction):
        values = np.expand_dims(load_array(content.image), stack_ndim)
    else:
        values = load_kspace(measurement)
    bart_axes.insert(stack_ndim, COIL_AXIS)
    return expand_axes(values, bart_axes).astype(DTYPE)
