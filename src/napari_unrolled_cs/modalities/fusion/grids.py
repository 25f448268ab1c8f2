"""The position of a pair's data on the pixel grid of its guide, from their world coordinates."""

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry, compute_unit_factors
from napari_unrolled_cs.modalities.fusion.measurement import Grid, compute_grid_from_geometry

MAX_RELATIVE_SKEW = 1e-5
"""The largest rotation or shear between two grids that counts as rounding error."""


def has_relative_position(data: Geometry, guide: Geometry) -> bool:
    """Return whether the geometries position the two images relative to each other.

    Parameters
    ----------
    data, guide
        The geometries. With default spacing and origin and the same transform, they do not,
        and the two images are taken to cover the same extent.
    """
    planes = (data.with_ndim(2), guide.with_ndim(2))
    if any(plane.spacing != (1, 1) or plane.origin != (0, 0) for plane in planes):
        return True
    return not np.allclose(_compute_relative_matrix(data, guide), np.eye(3))


def compute_grid(data: Geometry, guide: Geometry) -> Grid:
    """Return the size of a data pixel and the data's corner, in pixels of the guide.

    Parameters
    ----------
    data, guide
        The geometries, whose last two axes must be parallel in the world.
    """
    matrix = _compute_relative_matrix(data, guide)
    ratios = np.diag(matrix)[:2]
    if max(abs(matrix[0, 1]), abs(matrix[1, 0])) > MAX_RELATIVE_SKEW * np.abs(ratios).max():
        raise Error(
            "The data are rotated or sheared relative to the guide. Give both layers the same "
            "rotate, shear and affine, or resample one onto the axes of the other."
        )
    return compute_grid_from_geometry(Geometry(tuple(ratios), tuple(matrix[:2, 2])), Geometry())


def compute_corner_aligned_grid(data: Geometry, guide: Geometry) -> Grid | None:
    """Return the grid of two images that share their first corner, or None if it is unknown.

    Parameters
    ----------
    data, guide
        The geometries, of which only the pixel sizes count. Equal sizes are no evidence, since
        they are often a default print resolution.
    """
    data = data.with_ndim(2)
    guide = guide.with_ndim(2)
    if "pixel" in (*data.units, *guide.units):
        return None
    ratios = compute_unit_factors(data.units, guide.units) * data.spacing / guide.spacing
    row_ratio, column_ratio = ratios.round(9).tolist()
    return None if np.allclose(ratios, 1) else (row_ratio, column_ratio, 0, 0)


def _compute_relative_matrix(data: Geometry, guide: Geometry) -> np.ndarray:
    """Return the homogeneous matrix from the data's row and column indices to the guide's."""
    factors = compute_unit_factors(data.with_ndim(2).units, guide.with_ndim(2).units)
    data_matrix = np.diag([*factors, 1]) @ data.compute_world_matrix(2)
    return np.linalg.solve(guide.compute_world_matrix(2), data_matrix)
