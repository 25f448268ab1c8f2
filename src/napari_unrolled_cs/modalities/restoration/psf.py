"""Construction and validation of point spread functions."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_unrolled_cs.core.arrays import (
    as_numeric_array,
    format_shape,
    require_finite,
    to_float64,
)
from napari_unrolled_cs.core.errors import Error

MAX_GAUSSIAN_SIGMA = 64


def make_gaussian_psf(sigma: float, size: int | None = None) -> np.ndarray:
    """Return a square Gaussian PSF with unit sum, centred at ``size // 2``.

    Parameters
    ----------
    sigma
        The standard deviation, in pixels.
    size
        The side, in pixels. By default the radius is 3.5 standard deviations.
    """
    size = size or 2 * math.ceil(3.5 * sigma) + 1
    profile = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return np.outer(profile, profile) / profile.sum() ** 2


def get_psf_ndim(psf: np.ndarray | None) -> int:
    """Return the number of spatial axes of ``psf``, a result of `validate_psf`, or 2 for None."""
    if psf is None or (psf.ndim == 4 and psf.shape[1] == 1):
        return 2
    return min(psf.ndim, 3)


def is_psf_list(psf: object) -> bool:
    """Return whether ``psf`` lists one PSF for each channel, and not the rows of one PSF."""
    return isinstance(psf, list | tuple) and any(np.ndim(item) != 1 for item in psf[:1])


def validate_psf(psf: Any) -> np.ndarray:
    """Return a PSF as a new array with a positive sum.

    Parameters
    ----------
    psf
        ``(H, W)``, ``(Z, H, W)``, or the standard deviation of a Gaussian in pixels. A list of
        these, one for each channel, becomes ``(channels, Z, H, W)``, with ``Z = 1`` for 2-D PSFs.
    """
    if not (is_psf_list(psf) or len(getattr(psf, "shape", ())) == 4):
        return _validate_single_psf(psf)
    psfs = [_validate_single_psf(item) for item in psf]
    if len({item.ndim for item in psfs}) != 1:
        shapes = ", ".join(format_shape(item.shape) for item in psfs)
        raise Error(f"The PSFs of all channels need the same number of axes, got {shapes}.")
    shape = np.max([item.shape for item in psfs], axis=0)
    stack = np.zeros((len(psfs), *shape), np.result_type(*psfs))
    for target, item in zip(stack, psfs, strict=True):
        starts = shape // 2 - np.array(item.shape) // 2
        target[*map(slice, starts, starts + item.shape)] = item
    return stack if stack.ndim == 4 else stack[:, None]


def _validate_single_psf(psf: ArrayLike) -> np.ndarray:
    if isinstance(psf, Real):
        if not 0 < float(psf) <= MAX_GAUSSIAN_SIGMA:
            raise Error(
                f"A Gaussian PSF needs a standard deviation above 0 and up to "
                f"{MAX_GAUSSIAN_SIGMA} pixels, not {psf!r}."
            )
        return make_gaussian_psf(float(psf))
    values = require_finite(as_numeric_array(psf, "PSF"), "PSF").copy()
    if values.ndim not in (2, 3):
        raise Error(f"The PSF must have 2 or 3 axes, but it is {format_shape(values.shape)}.")
    if not to_float64(values).sum() > 1e-3 * np.abs(to_float64(values)).sum():
        raise Error(f"The PSF must have a positive sum, but its sum is {values.sum():.4g}.")
    return values
