"""Random crops, and the transforms from which each dataset composes its augmentation.

Images are ``(..., H, W)``. All randomness comes from the generator that is passed, so a batch
depends only on the seed and the step.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

Transform = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""Returns a random variation of an image, and does not modify its input."""


def compose_transforms(*transforms: Transform | tuple[float, Transform]) -> Transform:
    """Return the transform that applies several in order.

    Parameters
    ----------
    *transforms
        Each is a transform that always applies, or a probability and a transform.
    """

    def apply_transforms(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for transform in transforms:
            if not isinstance(transform, tuple):
                image = transform(image, rng)
            elif rng.random() < transform[0]:
                image = transform[1](image, rng)
        return image.astype(np.float32, copy=False)

    return apply_transforms


def draw_crop(
    images: Sequence[np.ndarray],
    shape: tuple[int, int],
    rng: np.random.Generator,
    transpose_probability: float = 0.5,
    rotation_probability: float = 0.0,
) -> np.ndarray:
    """Return a randomly flipped crop of a random image, which may be a view.

    Parameters
    ----------
    images
        Each ``(..., H, W)``. One that is smaller than ``shape`` is padded symmetrically.
    shape
        The height and the width of the crop.
    rng
        The source of randomness.
    transpose_probability
        The probability of swapping the spatial axes.
    rotation_probability
        The probability of a random angle and zoom, for a ``(channels, H, W)`` image of up to three
        channels. Interpolating more channels is too slow.
    """
    height, width = shape
    image = images[int(rng.integers(len(images)))]
    row_stride, column_stride = rng.choice([-1, 1], 2)
    if rng.random() < transpose_probability:
        image = image.mT
    image = image[..., ::row_stride, ::column_stride]
    if height > image.shape[-2] or width > image.shape[-1]:
        deficits = np.maximum(np.subtract(shape, image.shape[-2:]), 0)
        padding = [(deficit // 2, deficit - deficit // 2) for deficit in deficits]
        image = np.pad(image, [(0, 0)] * (image.ndim - 2) + padding, "symmetric")
    top = rng.integers(image.shape[-2] - height + 1)
    left = rng.integers(image.shape[-1] - width + 1)
    if rotation_probability and len(image) <= 3 and rng.random() < rotation_probability:
        return _draw_rotated_crop(image, (top + height / 2, left + width / 2), shape, rng)
    return image[..., top : top + height, left : left + width]


def draw_high_contrast_crop(
    images: Sequence[np.ndarray], shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Return the one of two results of :func:`draw_crop` with the larger standard deviation."""
    crops = [draw_crop(images, shape, rng) for _ in range(2)]
    return max(crops, key=lambda crop: crop[..., ::4, ::4].std())


def select_max_gradient_crop(crops: Sequence[np.ndarray]) -> np.ndarray:
    """Return the one of ``crops`` with the largest total variation. Flat ones train little."""

    def estimate_variation(crop: np.ndarray) -> float:
        return float(sum(np.abs(np.diff(view[..., ::4, :])).sum() for view in (crop, crop.mT)))

    return max(crops, key=estimate_variation)


def crop_centre(image: np.ndarray, size: int) -> np.ndarray:
    """Return the central ``size`` by ``size`` pixels of ``image``."""
    top = (image.shape[-2] - size) // 2
    left = (image.shape[-1] - size) // 2
    return image[..., top : top + size, left : left + size]


def normalize_intensity(image: np.ndarray) -> np.ndarray:
    """Divide ``image`` by the 99.9th percentile of its magnitude."""
    return image / np.float32(np.percentile(np.abs(image[..., ::2, ::2]), 99.9) or 1)


def draw_log_uniform(
    bounds: tuple[float, float], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return ``count`` values between ``bounds`` whose logarithm is uniformly distributed."""
    return np.exp(rng.uniform(np.log(bounds[0]), np.log(bounds[1]), count))


def draw_smooth_field(
    shape: Sequence[int], frequency_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a Gaussian random field of about unit variance.

    Parameters
    ----------
    shape
        Its height and width.
    frequency_count
        The number of DCT frequencies along the longer side.
    rng
        The source of randomness.
    """
    basis = np.cos(np.pi * np.outer(np.linspace(0, 1, max(shape)), np.arange(frequency_count)))
    coefficients = rng.normal(0, 1.6 / frequency_count, (frequency_count, frequency_count))
    return basis[: shape[0]] @ coefficients @ basis[: shape[1]].T


def invert_intensity(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return ``1 - image``."""
    return 1 - image


def apply_gain(
    image: np.ndarray, rng: np.random.Generator, bounds: tuple[float, float]
) -> np.ndarray:
    """Multiply ``image`` by a factor between ``bounds``."""
    return image * rng.uniform(*bounds)


def subtract_offset(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Subtract up to 1 from ``image``, which gives signed data."""
    return image - rng.uniform(0, 1)


def erase_border(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Zero the last rows or columns of a square ``image``, as padding to whole blocks does."""
    image = image.copy()
    view = image if rng.random() < 0.5 else image.mT
    view[..., -rng.integers(1, image.shape[-1] // 2) :, :] = 0
    return image


def apply_blur(
    image: np.ndarray, rng: np.random.Generator, sigma_bounds: tuple[float, float]
) -> np.ndarray:
    """Blur ``image`` with a Gaussian whose sigma, in pixels, is between ``sigma_bounds``."""
    return ndimage.gaussian_filter(image, rng.uniform(*sigma_bounds), axes=(-2, -1))


def apply_shading(
    image: np.ndarray, rng: np.random.Generator, max_log_std: float, max_log_attenuation: float = 0
) -> np.ndarray:
    """Multiply ``image`` by a smooth illumination field.

    Parameters
    ----------
    image, rng
        As for every transform.
    max_log_std
        The largest standard deviation of the field's logarithm.
    max_log_attenuation
        The largest constant that is subtracted from that logarithm. If there is one, the
        logarithm is also limited to 0.2.
    """
    log_gain = draw_smooth_field(image.shape[-2:], 3, rng) * rng.uniform(0, max_log_std)
    if max_log_attenuation:
        log_gain = np.minimum(log_gain - rng.uniform(0, max_log_attenuation), 0.2)
    return image * np.exp(log_gain)


def permute_channels(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Permute the first axis of ``image``."""
    return image[rng.permutation(len(image))]


def scale_saturation(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scale the difference between ``image``, ``(channels, H, W)``, and its channel mean."""
    luminance = image.mean(axis=0)
    return luminance + (image - luminance) * rng.uniform(0.5, 1.3)


def apply_spectral_gain(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Multiply ``image``, ``(bands, H, W)``, by a smooth illuminant spectrum."""
    basis = np.cos(np.outer([1, 2, 3], np.linspace(0, np.pi, len(image))))
    spectrum = np.exp(rng.normal(0, [0.35, 0.25, 0.12]) @ basis)
    gain = draw_log_uniform((0.45, 1.4), 1, rng) / spectrum.max() ** 0.7
    return image * (gain * spectrum).astype(np.float32)[:, None, None]


def remap_intensity(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a non-monotonic tone curve to ``image``, as another MRI weighting does to tissues."""
    return np.interp(image, [0, 0.08, 0.25, 0.5, 0.75, 1.1], [0, 0.04, *rng.uniform(0.1, 1, 4)])


def apply_gamma(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a power law that is linear near 0 to a non-negative ``image``."""
    knee = rng.uniform(0.05, 0.4)
    return image * ((image + knee) / (1 + knee)) ** rng.uniform(-0.6, 0.2)


def apply_support(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fade a square ``image`` to 0 outside a superellipse within the field of view."""
    size = image.shape[-1]
    y, x = np.abs(np.linspace(-1, 1, size) / rng.uniform(0.8, 1, (2, 1)))
    order = rng.uniform(2, 5)
    edge_distance = 1 - (y[:, None] ** order + x**order) ** (1 / order)
    return image * np.clip(edge_distance * size / rng.uniform(3, 12), 0, 1)


def add_phase(magnitude: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return ``magnitude``, ``(H, W)``, as complex64 with a smooth, often tissue-dependent phase."""
    shape = magnitude.shape
    phase = rng.uniform(0, 7) + draw_smooth_field(shape, 4, rng) * rng.exponential(1.2)
    phase += rng.normal(0, 0.03) * np.arange(shape[1])
    if rng.random() < 0.6:
        phase += draw_smooth_field(shape, int(rng.integers(8, 40)), rng) * rng.exponential(0.12)
    if rng.random() < 0.5:  # fat and flow
        relative_magnitude = magnitude / (magnitude.max() or 1)
        tissue_phase = np.interp(relative_magnitude, np.linspace(0, 1, 5), rng.normal(size=5))
        phase += tissue_phase * draw_smooth_field(shape, 5, rng) * rng.exponential(0.35)
    return (magnitude * np.exp(1j * phase * (rng.random() < 0.9))).astype(np.complex64)


def _draw_rotated_crop(
    image: np.ndarray, centre: tuple[float, float], shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = rng.uniform(0.65, 1.15) * rotation
    radius = max(shape)
    start = np.maximum(np.subtract(centre, radius), 0).astype(int)
    region = image[:, start[0] : start[0] + 2 * radius, start[1] : start[1] + 2 * radius]
    offset = centre - start - matrix @ shape / 2
    return np.stack(
        [ndimage.affine_transform(plane, matrix, offset, shape, mode="reflect") for plane in region]
    )
