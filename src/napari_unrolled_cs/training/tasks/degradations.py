"""Random operators for image restoration."""

import math

import numpy as np
import torch
from scipy import ndimage

from napari_unrolled_cs.modalities.restoration.operator import DegradationOperator
from napari_unrolled_cs.modalities.restoration.psf import make_gaussian_psf
from napari_unrolled_cs.training.augmentation import draw_smooth_field

_BLUR_PROBABILITIES = {"downsample": 0.25, "inpaint": 0.08}


def draw_degradation(
    family: str, rng: np.random.Generator, device: torch.device
) -> DegradationOperator:
    """Return a random operator with square data.

    Parameters
    ----------
    family
        ``blur``, ``downsample``, ``inpaint`` or ``noise``. The second and third sometimes also blur.
    rng, device
        The source of randomness, and the device of the operator.
    """
    factor = int(rng.choice([2, 3, 4], p=[0.45, 0.15, 0.4])) if family == "downsample" else 1
    is_blurred = family == "blur" or rng.random() < _BLUR_PROBABILITIES.get(family, 0)
    is_thumbnail = family == "blur" and rng.random() < 0.3
    if is_thumbnail:
        psf = make_gaussian_psf(rng.uniform(0.7, 1.4), int(rng.choice([5, 7])))
        size = 32
    else:
        psf = _draw_psf(rng) if is_blurred else np.ones((1, 1))
        size = 72 // factor if factor > 1 else int(rng.choice([56, 64]))
    has_zero_boundary = rng.random() < (0.7 if is_thumbnail else 0.1)
    padding = len(psf) // 2 if has_zero_boundary else 0
    mask = None
    if family == "inpaint":
        mask = torch.tensor(_draw_mask(size, rng), dtype=torch.float32, device=device)[None, None]
    kernel = torch.tensor(psf, dtype=torch.float32, device=device)
    return DegradationOperator(
        kernel, factor, (size, size), (padding, padding, padding, padding), mask
    )


def _draw_psf(rng: np.random.Generator) -> np.ndarray:
    """Return a Gaussian, an elliptical Moffat function, a defocus disc or a motion blur."""
    sigma = float(np.clip(rng.lognormal(math.log(1.5), 0.4), 0.5, 3.2))
    selector = rng.random()
    if selector < 0.7:
        return make_gaussian_psf(sigma)
    size = 2 * math.ceil(3 * sigma) + 3
    y, x = np.indices((size, size)) - size // 2
    if selector < 0.8:
        coordinates = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
        radii = np.hypot(coordinates.real, coordinates.imag * rng.uniform(1, 2))
        psf = (1 + radii**2 / (3 * sigma**2)) ** -2.5
    elif selector < 0.88:
        psf = np.clip(2 * sigma + 0.5 - np.hypot(y, x), 0, 1)
    else:
        directions = rng.uniform(0, 7) + np.cumsum(rng.normal(0, rng.uniform(0, 0.25), 200))
        trajectory = np.cumsum(np.exp(1j * directions))
        trajectory -= trajectory.mean()
        trajectory *= (size / 2 - 1) / np.abs(trajectory).max()
        bounds = [(-size / 2, size / 2)] * 2
        counts = np.histogram2d(trajectory.imag, trajectory.real, size, bounds)[0]
        psf = ndimage.gaussian_filter(counts, 0.5)
    return psf / psf.sum()


def _draw_mask(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a mask that is False at random pixels, columns, curves or regions."""
    selector = rng.random()
    if selector < 0.6:
        return rng.random((size, size)) < rng.uniform(0.15, 0.85)
    if selector < 0.7:
        return np.tile(rng.random(size) < rng.uniform(0.5, 0.9), (size, 1))
    field = draw_smooth_field((size, size), int(rng.integers(4, 12)), rng)
    if selector < 0.88:
        return np.abs(field) > rng.uniform(0.05, 0.3)
    return field < np.quantile(field, 0.88)
