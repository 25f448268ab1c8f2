"""The transform from an image's pixel indices to world coordinates."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from napari_unrolled_cs.core.errors import Error

Zoom = float | tuple[float, float]
Matrix = tuple[tuple[float, ...], ...]
MICROMETRES_PER_UNIT = {
    name: size
    for size, names in {
        1e-3: "nm nanometer",
        1.0: "um µm micron micrometer",
        1e3: "mm millimeter",
        1e4: "cm centimeter",
        1e6: "m meter",
    }.items()
    for name in names.split()
}
"""The length of each unit, in micrometres."""
TIME_UNITS = ("millisecond", "second", "minute", "hour")
_AXIS_DEFAULTS = {"spacing": 1.0, "origin": 0.0, "units": "pixel", "axis_labels": ""}
MATRIX_FIELDS = {"rotation": 0, "shear": 0, "affine": 1}
"""The matrices of a geometry, each with its count of homogeneous coordinates."""


@dataclass(frozen=True)
class Geometry:
    """The position of an image in world coordinates.

    Each tuple and matrix describes the last axes of the image; omitted axes get defaults.
    As in napari, a pixel lies at ``affine @ (rotation @ shear @ (spacing * index) + origin)``.
    An identity matrix is stored as ``()``.

    Parameters
    ----------
    spacing
        The pixel size along each axis, in ``units``. Finite and non-zero; 1 by default.
    origin
        The position of the centre of the first pixel, before ``affine``; 0 by default.
    units
        The unit of each axis, such as ``"um"``; ``"pixel"`` by default.
    axis_labels
        The name of each axis.
    projection
        A coordinate reference system, passed through unchanged.
    rotation
        ``(n, n)``, about ``origin``.
    shear
        ``(n, n)``, about ``origin``.
    affine
        ``(n + 1, n + 1)``, in homogeneous coordinates.
    """

    spacing: tuple[float, ...] = ()
    origin: tuple[float, ...] = ()
    units: tuple[str, ...] = ()
    axis_labels: tuple[str, ...] = ()
    projection: str | None = None
    rotation: Matrix = ()
    shear: Matrix = ()
    affine: Matrix = ()

    def __post_init__(self) -> None:
        for name, default in _AXIS_DEFAULTS.items():
            object.__setattr__(self, name, tuple(map(type(default), getattr(self, name))))
        if not all(0 < abs(step) < float("inf") for step in self.spacing):
            raise Error(f"The spacing must be finite and not zero, but it is {self.spacing}.")
        for name in MATRIX_FIELDS:
            object.__setattr__(self, name, _validate_matrix(getattr(self, name), name))

    def compute_world_matrix(self, axis_count: int) -> np.ndarray:
        """Return the homogeneous matrix from pixel indices to world coordinates.

        Parameters
        ----------
        axis_count
            The number of trailing axes. The matrix has one more row and column.
        """
        geometry = self.with_ndim(axis_count)
        matrix = np.eye(axis_count + 1)
        matrix[:-1, :-1] = geometry._compute_direction_matrix() * geometry.spacing
        matrix[:-1, -1] = geometry.origin
        return np.asarray(_pad_matrix(geometry.affine, axis_count + 1) @ matrix)

    def prepend_axes(self, source: "Geometry") -> Self:
        """Return this geometry, extended by the leading axes that only ``source`` describes.

        Parameters
        ----------
        source
            A geometry that describes all axes of the image.
        """
        axis_count = len(source.spacing)
        leading_count = axis_count - len(self.spacing)
        if leading_count <= 0:
            return self
        leading = source.with_ndim(axis_count).keep_leading_axes(leading_count)
        trailing = self.with_ndim(len(self.spacing))
        changes: dict[str, Any] = {
            name: getattr(leading, name) + getattr(trailing, name) for name in _AXIS_DEFAULTS
        }
        for _ in self.spacing:
            leading = leading.with_axis(leading_count)
        for name, homogeneous_count in MATRIX_FIELDS.items():
            size = axis_count + homogeneous_count
            leading_matrix = _pad_matrix(getattr(leading, name), size)
            changes[name] = leading_matrix @ _pad_matrix(getattr(trailing, name), size)
        return replace(self, **changes)

    def with_ndim(self, count: int) -> Self:
        """Return the geometry with exactly one entry for each of ``count`` axes."""
        return self._map_axes(lambda values, default: ((default,) * count + values)[-count:])

    def keep_leading_axes(self, count: int) -> Self:
        """Return the first ``count`` axes. The geometry must describe all axes."""
        return self._map_axes(lambda values, _: values[:count])

    def select_axes(self, axes: Sequence[int]) -> Self:
        """Return ``axes``, in that order. The geometry must describe all axes."""
        return self._map_axes(lambda values, _: tuple(values[axis] for axis in axes))

    def without_axis(self, axis: int) -> Self:
        """Return the geometry without ``axis``. It must describe all axes."""
        return self._map_axes(lambda values, _: values[:axis] + values[axis + 1 :])

    def with_axis(self, axis: int) -> Self:
        """Insert a default axis at ``axis``. The geometry must describe all axes."""
        return self._map_axes(lambda values, default: (*values[:axis], default, *values[axis:]))

    def resample(self, zoom: Zoom, shift: tuple[float, float] = (0, 0)) -> Self:
        """Return the geometry of a resampled pixel grid.

        Parameters
        ----------
        zoom
            The side, or the height and width, of a new pixel, in pixels of this geometry.
        shift
            The row and column of the new grid's corner, in pixels of this geometry.
        """
        factors = np.ones(len(self.spacing))
        factors[-2:] = zoom
        offset = (factors - 1) / 2
        offset[-2:] += shift
        origin = self.origin + self._compute_direction_matrix() @ (offset * self.spacing)
        return replace(self, spacing=tuple(factors * self.spacing), origin=tuple(origin))

    def undo_resample(self, zoom: Zoom, shift: tuple[float, float] = (0, 0)) -> Self:
        """Invert :meth:`resample` with the same ``zoom`` and ``shift``."""
        row_zoom, column_zoom = zoom if isinstance(zoom, tuple) else (zoom, zoom)
        return self.resample((1 / row_zoom, 1 / column_zoom)).resample(1, (-shift[0], -shift[1]))

    def _map_axes(self, select: Callable[[tuple[Any, ...], Any], tuple[Any, ...]]) -> Self:
        changes: dict[str, Any] = {
            name: select(getattr(self, name), default) for name, default in _AXIS_DEFAULTS.items()
        }
        for name, homogeneous_count in MATRIX_FIELDS.items():
            if matrix := getattr(self, name):
                axis_count = max(len(matrix) - homogeneous_count, len(self.spacing))
                axes = select(tuple(range(axis_count)), None) + (axis_count,) * homogeneous_count
                padded_matrix = _pad_matrix(matrix, axis_count + homogeneous_count)
                changes[name] = _select_axes(padded_matrix, axes)
        return replace(self, **changes)

    def _compute_direction_matrix(self) -> np.ndarray:
        size = len(self.spacing)
        return np.asarray(_pad_matrix(self.rotation, size) @ _pad_matrix(self.shear, size))


def compute_unit_factors(source_units: Sequence[str], target_units: Sequence[str]) -> np.ndarray:
    """Return the factor of each axis that converts coordinates between units.

    Parameters
    ----------
    source_units, target_units
        A unit name for each axis. Units with no conversion, such as pixels and metres, give 1.
    """
    factors = np.ones(len(source_units))
    for axis, (source, target) in enumerate(zip(source_units, target_units, strict=True)):
        if source != target and "pixel" not in (source, target):
            import pint

            with suppress(pint.PintError):
                factors[axis] = pint.get_application_registry().Quantity(1.0, source).m_as(target)
    return factors


def _validate_matrix(value: Any, name: str) -> Matrix:
    """Return a finite square matrix as nested tuples, and the identity as ``()``."""
    message = f"Geometry's {name} must be a finite square matrix, got {value!r}."
    try:
        matrix = np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise Error(message) from error
    if not matrix.size:
        return ()
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not np.isfinite(matrix).all():
        raise Error(message)
    if np.array_equal(matrix, np.eye(len(matrix))):
        return ()
    return tuple(map(tuple, matrix.tolist()))


def _pad_matrix(matrix: Matrix, size: int) -> np.ndarray:
    """Return the identity of ``size`` rows, with ``matrix`` on its last axes."""
    padded_matrix = np.eye(max(size, len(matrix)))
    if matrix:
        padded_matrix[-len(matrix) :, -len(matrix) :] = matrix
    return padded_matrix[-size:, -size:]


def _select_axes(matrix: np.ndarray, axes: tuple[int | None, ...]) -> np.ndarray:
    """Return the rows and columns at ``axes``, where None inserts an untransformed axis."""
    selected = np.eye(len(axes))
    targets = [index for index, axis in enumerate(axes) if axis is not None]
    sources = [axis for axis in axes if axis is not None]
    selected[np.ix_(targets, targets)] = matrix[np.ix_(sources, sources)]
    # A rotation onto a removed axis leaves a singular matrix, which napari cannot display.
    return selected if np.linalg.det(selected) else np.eye(len(axes))
