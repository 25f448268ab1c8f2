"""Patch sampling and patch bases for noise estimation."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

T = TypeVar("T")
PATCH_PIXEL_COUNT = 64
MAX_OVERLAP_PIXEL_COUNT = 192**2
"""Larger inputs have enough patches without overlap."""
MIN_COMPLETE_FRACTION = 0.1
STRIP_HEIGHT = 64


def cache_by_psf(
    function: Callable[[np.ndarray, tuple[int, ...]], T],
) -> Callable[[np.ndarray, tuple[int, ...]], T]:
    """Cache the latest results of ``function(psf, shape)``, which callers must not modify."""

    @functools.lru_cache(maxsize=4)
    def call_with_bytes(content: bytes, psf_shape: tuple[int, ...], shape: tuple[int, ...]) -> T:
        return function(np.frombuffer(content).reshape(psf_shape), shape)

    @functools.wraps(function)
    def call_cached(psf: np.ndarray, shape: tuple[int, ...]) -> T:
        return call_with_bytes(np.asarray(psf, np.float64).tobytes(), psf.shape, shape)

    return call_cached


def select_planes(planes: np.ndarray, max_pixel_count: int) -> np.ndarray:
    """Return about `max_pixel_count` pixels of `planes`, as evenly spaced planes or strips."""
    plane_count, row_count, column_count = planes.shape
    plane_step = -(-plane_count // max(max_pixel_count // (row_count * column_count), 4))
    planes = planes[min(plane_step // 2, plane_count - 1) :: plane_step]
    strip_step = -(-planes.size // max_pixel_count)
    if strip_step <= 2 or row_count < STRIP_HEIGHT:
        return planes
    strip_count = max(row_count // (STRIP_HEIGHT * strip_step), 1)
    starts = np.linspace(0, row_count - STRIP_HEIGHT, 2 * strip_count + 1).astype(int)[1::2]
    return np.concatenate([planes[:, row : row + STRIP_HEIGHT] for row in starts])


def extract_patches(planes: np.ndarray, allow_small: bool) -> tuple[np.ndarray, float]:
    """Extract the largest patches of which enough contain no NaN.

    Parameters
    ----------
    planes
        ``(planes, rows, columns)``.
    allow_small
        Whether to use smaller patches if too few of the full size are complete.

    Returns
    -------
    patches
        ``(count, height, width)``, of about 64, 16 or 4 pixels. The count may be 0.
    overlap
        The mean number of patches that share a pixel, at least 1.
    """
    _, row_count, column_count = planes.shape
    for pixel_count in (PATCH_PIXEL_COUNT, 16, 4) if allow_small else (PATCH_PIXEL_COUNT,):
        side = int(pixel_count**0.5)
        height = min(row_count, max(side, pixel_count // column_count))
        width = min(column_count, max(side, pixel_count // height))
        windows = sliding_window_view(planes, (height, width), axis=(1, 2))
        density = 2 if planes.size <= MAX_OVERLAP_PIXEL_COUNT else 1
        row_step = max(height // density, 1)
        column_step = max(width // density, 1)
        # Starting at index 3 avoids the block grid on which JPEG removes detail.
        start = 3 if min(row_count, column_count) > 32 else 0
        patches = windows[:, start::row_step, start::column_step].reshape(-1, height, width)
        is_complete = ~np.isnan(patches.sum(axis=(1, 2)))
        if is_complete.sum() >= min(max(MIN_COMPLETE_FRACTION * len(patches), 1), 256):
            break
    else:
        is_complete &= allow_small
    overlap = min(len(patches) * height * width / planes.size, density**2)
    return patches[is_complete], max(overlap, 1.0)


def compute_dct_basis(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the DCT modes of a patch as columns, and their power-law variances, ascending."""
    height, width = shape
    modes = np.kron(*(fft.dct(np.eye(size), axis=0, norm="ortho") for size in shape)).T
    squared_frequency = (8 * np.arange(height)[:, None] / height) ** 2
    squared_frequency = squared_frequency + (8 * np.arange(width) / width) ** 2
    power = (squared_frequency.ravel() + 0.1) ** -1.5
    order = np.argsort(power, kind="stable")
    return modes[:, order], power[order]


def compute_blur_covariance(psf: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the covariance of a patch of white noise blurred by a 2-D or 3-D `psf`.

    The result is ``(pixels, pixels)`` with a unit diagonal, for a patch in one plane.
    """
    psf = np.asarray(psf, np.float64).reshape(-1, *np.atleast_2d(psf).shape[-2:])
    energy = np.square(psf).sum(axis=(1, 2))
    psf = psf[np.argsort(energy)[-8:]] / np.sqrt(energy.max())
    grid = [fft.next_fast_len(a + b, True) for a, b in zip(psf.shape[1:], shape, strict=True)]
    autocorrelation = fft.irfft2((np.abs(fft.rfft2(psf, grid)) ** 2).sum(axis=0), grid)
    rows, columns = np.indices(shape).reshape(2, -1)
    return autocorrelation[rows[:, None] - rows, columns[:, None] - columns] / autocorrelation[0, 0]


def compute_blurred_dct_basis(
    psf: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `compute_dct_basis` for a scene that is blurred by `psf`."""
    modes, power = compute_dct_basis(shape)
    power = power * (modes * (compute_blur_covariance(psf, shape) @ modes)).sum(axis=0).clip(1e-12)
    order = np.append(np.argsort(power[:-1], kind="stable"), len(power) - 1)
    return modes[:, order], power[order]


@cache_by_psf
def compute_blur_basis(psf: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return zero-mean patch modes as columns, and the power that `psf` passes, ascending.

    The last mode is the constant one, as in `compute_dct_basis`.
    """
    modes, _ = compute_dct_basis(shape)
    covariance = compute_blur_covariance(psf, shape)
    power, rotation = np.linalg.eigh(modes[:, :-1].T @ covariance @ modes[:, :-1])
    modes[:, :-1] = modes[:, :-1] @ rotation
    return modes, np.append(power.clip(1e-12), len(covariance))
