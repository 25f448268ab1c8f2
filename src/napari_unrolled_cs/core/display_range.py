"""The values that exports and layers of a result show as black and as white."""

import math

import numpy as np

from napari_unrolled_cs.core.arrays import get_central_index, load_magnitude
from napari_unrolled_cs.core.lazy import Array, is_lazy
from napari_unrolled_cs.core.measurement import Measurement

DisplayRange = tuple[float, float]

CLIP_PERCENT = 0.01
"""The percentage of pixels beyond each limit, so that a hot pixel does not set it."""
STANDARD_MAXIMA = (1.0, 255.0)
MAX_SAMPLE_COUNT = 2**18
MAX_LAZY_PLANE_COUNT = 8
MAX_LAZY_PLANE_SHAPE = (1024, 1024)


def compute_display_range(
    image: Array, measurement: Measurement, peak: float | None = None
) -> DisplayRange:
    """Return the lower and the upper display limit of an image.

    They are its extreme percentiles, but 0 replaces a lower limit near it. An image that fits
    0..255 or 0..1 keeps that range, so that a photograph keeps its grey levels.

    Parameters
    ----------
    image
        In the data's units. A complex image counts as its magnitude.
    measurement
        The measurement that it was reconstructed from.
    peak
        The data range of the reference, if there is one.
    """
    values = _sample_values(image)
    if not values.any():
        return 0.0, peak or 1.0
    percentages = [CLIP_PERCENT, 1, 99, 100 - CLIP_PERCENT]
    lower, dark, bright, upper = np.percentile(values, percentages, method="nearest").tolist()
    if lower == upper:  # constant, but for a few pixels
        lower = float(values.min())
        upper = float(values.max())
    if lower == upper:
        lower = min(lower, 0.0)
        upper = max(upper, 0.0)
    if dark < -0.1 * upper or lower < -0.5 * upper:
        return lower, upper
    data = measurement.data
    is_8_bit = data.dtype == np.uint8 and len(data.shape) == len(measurement.image_shape)
    declared_maximum = 255.0 if is_8_bit else peak
    for maximum in STANDARD_MAXIMA:
        fills_range = declared_maximum == maximum or (upper > maximum / 2 and lower < 0.75 * upper)
        if fills_range and bright <= 1.1 * maximum and upper <= 1.5 * maximum:
            return 0.0, maximum
    return lower if lower > 0.3 * upper else 0.0, upper


def _sample_values(image: Array) -> np.ndarray:
    """Return finite values of ``image``: if it is lazy, from the centre of evenly spaced planes."""
    if is_lazy(image):
        stack_shape = image.shape[:-2]
        plane_count = math.prod(stack_shape)
        numbers = np.linspace(0, plane_count - 1, min(plane_count, MAX_LAZY_PLANE_COUNT), dtype=int)
        crop = get_central_index(image.shape[-2:], MAX_LAZY_PLANE_SHAPE)[1:]
        planes = (image[(*np.unravel_index(number, stack_shape), *crop)] for number in numbers)
        return np.concatenate([_sample_values(load_magnitude(plane)) for plane in planes])
    stride = image.size // MAX_SAMPLE_COUNT + 1
    while math.gcd(stride, image.shape[-1]) > 1:  # else some columns are never sampled
        stride += 1
    values = load_magnitude(image.flat[::stride])
    return values[np.isfinite(values)]
