"""The conversion of a selection in the viewer to an index into an image."""

import math
from dataclasses import dataclass

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry, compute_unit_factors
from napari_unrolled_cs.core.measurement import Measurement


@dataclass(frozen=True, eq=False)
class ViewerSelection:
    """The slider positions and an optional rectangle, in world coordinates."""

    point: np.ndarray
    """``(ndim,)``."""
    corners: np.ndarray | None
    """``(count, ndim)``."""
    units: tuple[str, ...]
    """The unit of each axis of ``point`` and ``corners``."""

    def compute_index(
        self, measurement: Measurement, axis_order: tuple[int, ...] = ()
    ) -> tuple[int | slice, ...]:
        """Return the index of the selection into an array of ``measurement.image_shape``.

        A rectangle on a volume extends through the axis that is perpendicular to it.

        Parameters
        ----------
        measurement
            Its geometry is that of the displayed image.
        axis_order
            The axis of the image for each displayed axis, if their order differs.
        """
        shape = measurement.image_shape
        axes = [axis for axis in axis_order or range(len(shape)) if axis != measurement.colour_axis]
        displayed_axes = axes[-len(self.point) :]
        geometry = measurement.geometry.with_ndim(len(shape)).select_axes(displayed_axes)
        index: list[int | slice] = [slice(None)] * len(shape)
        (position,) = self._convert_to_indices(self.point[None], geometry)
        for axis, coordinate in zip(displayed_axes[:-2], position, strict=False):
            index[axis] = int(np.clip(round(coordinate), 0, shape[axis] - 1))
        if self.corners is not None:
            corners = self._convert_to_indices(self.corners, geometry)
            for axis in range(len(shape) - measurement.spatial_ndim, len(shape)):
                column = displayed_axes.index(axis) if axis in displayed_axes else None
                if column is None or not np.ptp(corners[:, column]):
                    index[axis] = slice(None)
                    continue
                start = max(math.ceil(corners[:, column].min()), 0)
                stop = min(math.floor(corners[:, column].max()) + 1, shape[axis])
                if start >= stop:
                    raise Error("The drawn rectangle lies outside the image.")
                index[axis] = slice(start, stop)
        return tuple(index)

    def _convert_to_indices(self, points: np.ndarray, geometry: Geometry) -> np.ndarray:
        """Return the fractional pixel indices of world ``points``, of shape ``(count, axes)``."""
        axis_count = len(geometry.spacing)
        factors = compute_unit_factors(self.units[-axis_count:], geometry.units)
        inverse = np.linalg.inv(geometry.compute_world_matrix(axis_count))
        indices = (points[:, -axis_count:] * factors) @ inverse[:-1, :-1].T + inverse[:-1, -1]
        return np.asarray(indices.round(6))
