"""What the readers of microscope formats share: units, optics, axes and lazy frames."""

import importlib
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import MICROMETRES_PER_UNIT, Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.lazy import open_array

FrameReader = Callable[[tuple[int, ...]], np.ndarray]
SECONDS_PER_UNIT = {
    name: size
    for size, names in {
        1e-9: "ns nanosecond",
        1e-6: "us usec microsecond",
        1e-3: "ms msec millisecond",
        1.0: "s sec second",
        60.0: "min minute",
        3600.0: "h hr hour",
    }.items()
    for name in names.split()
}
MICROSCOPES_BY_MODE = {
    "WideField": "widefield",
    "LaserScanningConfocalMicroscopy": "confocal",
    "SpinningDiskConfocal": "spinning-disk",
    "SPIM": "light-sheet",
}
"""The microscope type of each ``AcquisitionMode`` of OME and CZI."""
IMMERSION_INDICES = {"air": 1.0, "dry": 1.0, "water": 1.333, "waterdipping": 1.333, "oil": 1.518}
"""The nominal refractive index of each medium, for files that name only the medium."""


def parse_positive(value: Any) -> float | None:
    """Return ``value`` as a float if it is finite and positive, and otherwise None."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if 0 < number < math.inf else None


def convert_quantity(
    value: Any, unit: str, unit_sizes: Mapping[str, float] = MICROMETRES_PER_UNIT
) -> float | None:
    """Return a positive quantity in the base unit of a table, or None if it is unknown.

    Parameters
    ----------
    value
        A number, its text, or None.
    unit
        Its unit, which may be plural and may spell the micro sign as ImageJ escapes it.
    unit_sizes
        The size of each unit: in micrometres by default, or ``SECONDS_PER_UNIT``.
    """
    for micro_sign in ("\\u00B5", "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"):
        unit = unit.replace(micro_sign, "u")
    if len(unit) > 3:
        unit = unit.lower().removesuffix("s").replace("metre", "meter")
    number = parse_positive(value)
    if number is None or unit not in unit_sizes:
        return None
    return float(f"{number * unit_sizes[unit]:.15g}")  # without the product's rounding error


def build_geometry(axes: Iterable[str], steps: Mapping[str, float | None]) -> Geometry:
    """Return the geometry of an array.

    Parameters
    ----------
    axes
        The upper-case letter of each axis.
    steps
        The known spacings by letter: ``T`` in seconds, and ``Z``, ``Y`` and ``X`` in micrometres.
    """
    axes = list(axes)
    units = {axis: "second" if axis == "T" else "um" for axis in steps if steps[axis]}
    return Geometry(
        spacing=tuple(steps.get(axis) or 1 for axis in axes),
        units=tuple(units.get(axis, "pixel") for axis in axes),
        axis_labels=tuple(axis.lower() if axis in ("T", "Z", "C") else "" for axis in axes),
    ).with_ndim(len(axes))


def import_reader(module_name: str, extra: str, path: Path) -> ModuleType:
    """Import ``module_name``, or raise an error that names the ``extra`` which reads ``path``."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise Error(
            f"Reading {path} needs the package {module_name.partition('.')[0]}. "
            f'Install it with: pip install "napari-unrolled-cs[{extra}]"'
        ) from error


def open_frame_stack(
    path: Path,
    description: str,
    stack_shape: tuple[int, ...],
    frame_shape: tuple[int, ...],
    dtype: np.dtype[Any],
    open_reader: Callable[[], AbstractContextManager[FrameReader]],
    force_lazy: bool = False,
) -> Array:
    """Return an array that a library reads one frame at a time.

    Parameters
    ----------
    path, description, dtype, force_lazy
        As for `open_array`.
    stack_shape, frame_shape
        The leading axes of the array, and the axes of one frame.
    open_reader
        Opens the file, and yields a function that returns the frame at an index of ``stack_shape``.
    """
    stack_ndim = len(stack_shape)

    def read_values(index: tuple[Any, ...]) -> np.ndarray:
        flat_indices = np.arange(math.prod(stack_shape)).reshape(stack_shape)[index[:stack_ndim]]
        frame_index = index[stack_ndim:]
        selected_shape = np.broadcast_to(0, frame_shape)[frame_index].shape
        values = np.empty((*np.shape(flat_indices), *selected_shape), dtype)
        with open_reader() as read_frame:
            for position, flat_index in np.ndenumerate(flat_indices):
                stack_index = tuple(map(int, np.unravel_index(flat_index, stack_shape)))
                values[position] = read_frame(stack_index).reshape(frame_shape)[frame_index]
        return values

    shape = (*stack_shape, *frame_shape)
    return open_array(path, description, shape, dtype, read_values, force_lazy)


def combine_images(images: Mapping[str, FileContents]) -> FileContents:
    """Return the contents of a file that holds ``images``, each with its own metadata, by name."""
    if not images:
        raise ValueError("it holds no image")
    if len(images) == 1:
        return next(iter(images.values()))
    return FileContents({name: image[""] for name, image in images.items()}, images=images)
