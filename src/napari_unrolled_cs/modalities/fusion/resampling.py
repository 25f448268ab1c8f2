"""Sparse matrices that resample one axis, and related image filters."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Downsampling = str | float
"""``area``, ``bicubic``, or the gain at the coarse image's Nyquist frequency of a Gaussian MTF."""


def make_downsampling_matrix(
    kind: Downsampling, centres: np.ndarray, ratio: float, size: int
) -> "csr_array":
    """Return the sparse ``(len(centres), size)`` downsampling matrix, with edge replication.

    Parameters
    ----------
    kind
        The anti-aliasing kernel.
    centres
        The coarse pixels' centres, in fine pixels from the first fine pixel's centre.
    ratio
        The size of a coarse pixel, in fine pixels.
    size
        The number of fine pixels.
    """
    from scipy import sparse

    sigma = 0.0 if isinstance(kind, str) else ratio * np.sqrt(-2 * np.log(kind)) / np.pi
    kernel_radius = (
        int(np.ceil({"area": ratio / 2, "bicubic": 2 * ratio}.get(str(kind), 3.5 * sigma))) + 1
    )
    columns = np.rint(centres).astype(int)[:, None] + np.arange(-kernel_radius, kernel_radius + 1)
    distances = np.abs(columns - centres[:, None])
    if kind == "area":
        weights = np.clip((ratio + 1) / 2 - distances, 0, 1)
    elif kind == "bicubic":  # Keys's kernel with a = -0.5, as MATLAB and Pillow scale it
        t = np.minimum(distances / ratio, 2)
        weights = np.where(t < 1, (1.5 * t - 2.5) * t**2 + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)
    else:
        weights = np.exp(-0.5 * (distances / max(sigma, 0.2)) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    rows = np.broadcast_to(np.arange(len(centres))[:, None], columns.shape)
    indices = (rows.ravel(), columns.clip(0, size - 1).ravel())
    return sparse.csr_array((weights.ravel(), indices), (len(centres), size))


def make_upsampling_matrix(centres: np.ndarray, size: int) -> "csr_array":
    """Return the sparse ``(size, len(centres))`` matrix of bicubic interpolation.

    Parameters
    ----------
    centres
        The coarse pixels' evenly spaced centres, in fine pixels.
    size
        The number of fine pixels.
    """
    step = centres[1] - centres[0] if len(centres) > 1 else size
    return make_downsampling_matrix(
        "bicubic", (np.arange(size) - centres[0]) / step, 1, len(centres)
    )


def compute_pixel_centres(count: int, ratio: float, offset: float = 0) -> np.ndarray:
    """Return the coarse pixels' centres, in fine pixels from the first fine pixel's centre.

    Parameters
    ----------
    count
        The number of coarse pixels.
    ratio
        The size of a coarse pixel, in fine pixels.
    offset
        The distance between the first edges of the two grids, in fine pixels.
    """
    return offset + (np.arange(count) + 0.5) * ratio - 0.5


def apply_separable(
    row_matrix: "csr_array", column_matrix: "csr_array", image: np.ndarray
) -> np.ndarray:
    """Return ``row_matrix @ plane @ column_matrix.T`` for each plane of ``image``."""
    planes = [
        row_matrix @ plane @ column_matrix.T for plane in image.reshape(-1, *image.shape[-2:])
    ]
    return np.reshape(planes, image.shape[:-2] + planes[0].shape)


def blur_planes(planes: np.ndarray, sigma: float) -> np.ndarray:
    """Blur the last two axes of ``planes`` with a Gaussian of ``sigma`` pixels."""
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(
        planes, sigma, output=np.result_type(planes, np.float32), mode="nearest", axes=(-2, -1)
    )


def fill_nodata(values: np.ndarray) -> np.ndarray:
    """Replace each pixel of ``(bands, H, W)`` ``values`` that has a NaN by the nearest valid one."""
    from scipy.ndimage import distance_transform_edt

    nodata_mask = np.isnan(values).any(axis=0)
    if not nodata_mask.any() or nodata_mask.all():
        return np.nan_to_num(values, posinf=np.inf, neginf=-np.inf) if nodata_mask.any() else values
    rows, columns = distance_transform_edt(nodata_mask, return_distances=False, return_indices=True)
    return values[:, rows, columns]
