"""The constant that is subtracted from an image, so that a network sees its usual range."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.operators.linalg import compute_array_product

MAX_RETAINED_PEDESTAL = 0.5
"""Images whose minimum is at most this multiple of their contrast are left unchanged."""
MAX_RETAINED_PEDESTAL_BRIGHT = 2.0
"""The same for mostly bright images, whose thin dark features a linear estimate attenuates."""
MAX_RETAINED_UNDERSHOOT = 0.35
"""The same for a negative minimum, which noise and ringing cause in non-negative scenes."""
DARK_PERCENTILE = 1.0
MAX_SAMPLE_COUNT = 2**16


@dataclass(frozen=True)
class Pedestal:
    """A constant image."""

    value: complex = 0.0
    """In the units of the image. It is a float unless the image is complex."""
    excludes_padding: bool = False
    """Whether the padding beyond the field of view is zero instead, as in a simulated camera."""

    def make_support(self, measurement: Measurement) -> np.ndarray:
        """Return ones where the constant applies, shaped like a padded frame of ``measurement``."""
        padded_frame = np.broadcast_to(np.float32(0), measurement.padded_shape)
        support = np.zeros(measurement.from_operator_layout(padded_frame).shape, np.float32)
        extents = measurement.frame_shape if self.excludes_padding else support.shape
        support[tuple(map(slice, extents))] = 1
        return support

    def measure_support(
        self, measurement: Measurement, operator: LinearOperator, device: torch.device
    ) -> np.ndarray:
        """Return the samples that ``operator`` gives of :meth:`make_support`, on ``device``."""
        support = measurement.to_operator_layout(self.make_support(measurement))
        x = to_tensor(support, device).reshape(measurement.operator_shape)
        return operator.forward(x)[0].cpu().numpy()


def fit_constant_image(samples: np.ndarray, response: np.ndarray) -> tuple[complex, float]:
    """Fit ``samples`` by a multiple of ``response``, the samples of an image of ones.

    Returns
    -------
    value
        The multiple. It is 0 if the operator does not measure a constant image.
    unexplained_fraction
        The fraction of the energy of ``samples`` that remains.
    """
    response = response.astype(np.result_type(response, np.float64))
    samples = samples.astype(np.result_type(samples, np.float64), copy=False)
    response_energy = compute_array_product(response, response).real
    sample_energy = compute_array_product(samples, samples).real
    if not response_energy or not sample_energy:
        return 0.0, 1.0
    value = compute_array_product(response, samples) / response_energy
    return value, 1 - abs(value) ** 2 * response_energy / sample_energy


def to_image_values(measurement: Measurement, x: Tensor) -> np.ndarray:
    """Return the values of ``x``, a batch in the operator's layout, as real or complex numbers."""
    values = x.cpu().double().numpy()
    return values[:, 0] + 1j * values[:, 1] if measurement.is_complex else values


def estimate_dark_level(
    values: np.ndarray, noise_std: float = 0.0, is_solution: bool = False
) -> complex:
    """Return the constant to subtract from an image.

    Parameters
    ----------
    values
        Pixels of an estimate of the image, real or complex.
    noise_std
        The standard deviation of their noise.
    is_solution
        Whether the values are a solver's, in which thin dark features are resolved. The dark level
        is then returned even if it is near zero.

    Returns
    -------
    complex
        Exactly 0 if the dark level is near zero compared with the contrast, and else that level.
        For complex values it has the phase of their mean, and is 0 unless that mean dominates.
    """
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0
    # An odd stride avoids sampling the same columns of every row.
    values = values[:: (values.size // MAX_SAMPLE_COUNT) | 1]
    if np.iscomplexobj(values):
        mean = complex(values.mean())
        if not mean or (abs(mean) <= 3 * values.std() and not is_solution):
            return 0.0
        phase = mean / abs(mean)
        return phase * estimate_dark_level((values / phase).real, noise_std, is_solution)
    minimum, dark_level, median, maximum = np.percentile(values, [0.1, DARK_PERCENTILE, 50, 99.9])
    contrast = maximum - minimum
    skew = max((median - minimum) - (maximum - median), 0)
    max_retained = MAX_RETAINED_PEDESTAL_BRIGHT if skew > 0.1 * contrast else MAX_RETAINED_PEDESTAL
    is_raised = minimum > max_retained * contrast
    is_signed = dark_level + 3 * noise_std < -MAX_RETAINED_UNDERSHOOT * contrast
    if not (is_solution or is_raised or is_signed):
        return 0.0
    # Too low a pedestal costs far less than too high a one, so mostly bright images get a margin.
    max_margin = dark_level - minimum if is_solution else contrast
    return float(dark_level - min(2 * skew, max_margin))
