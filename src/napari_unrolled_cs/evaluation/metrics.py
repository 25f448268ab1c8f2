"""Image quality metrics."""

import math
from typing import Any

import numpy as np

from napari_unrolled_cs.core.arrays import get_data_range, load_magnitude, require_finite
from napari_unrolled_cs.core.lazy import Array, load_array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.tiling import split_range

SSIM_WINDOW_SIZE = 7
STRIP_ROW_COUNT = 256
"""A plane is scored in strips of this height, which bounds the memory."""


def compute_image_scores(image: Array, measurement: Measurement) -> dict[str, Any]:
    """Return the reference metrics, if there is a reference, and the modality's own metrics.

    Parameters
    ----------
    image
        The complete reconstruction, of shape ``measurement.image_shape``, in the data's units.
    measurement
        The measurement that it was reconstructed from.
    """
    scores = {} if measurement.reference is None else compute_reference_scores(image, measurement)
    if compute_modality_scores := get_modality(measurement).compute_scores:
        scores |= compute_modality_scores(image, measurement)
    return scores


def compute_reference_scores(image: Array, measurement: Measurement) -> dict[str, Any]:
    """Return the metrics of an image against ``measurement.reference``.

    ``PSNR = 10 log10(peak² / MSE)`` and SSIM are means over all 2-D planes: frames, bands and
    the slices of a volume. If the reference has no negative values, the image is first clipped
    to ``[0, peak]``. Complex values are scored by their magnitudes.

    Parameters
    ----------
    image
        The reconstruction, of shape ``measurement.image_shape``, in the data's units.
    measurement
        A measurement with a reference.

    Returns
    -------
    dict
        ``peak``, ``psnr`` in dB and ``ssim``. An image with bands also gets ``band_psnr`` and
        ``band_ssim``, and a spectral cube ``spectral_angle`` in degrees. A metric that is not
        finite is omitted.
    """
    reference: Array = measurement.reference
    plane_indices = list(np.ndindex(image.shape[:-2]))
    value_ranges = [
        _compute_value_range(load_magnitude(require_finite(reference[index], "reference", index)))
        for index in plane_indices
    ]
    is_nonnegative = bool(np.min(value_ranges) >= 0)
    peak = get_data_range(reference.dtype, float(np.abs(value_ranges).max()))
    plane_scores = [
        _compute_psnr_and_ssim(
            load_magnitude(image[index]), load_magnitude(reference[index]), peak, is_nonnegative
        )
        for index in plane_indices
    ]
    scores: dict[str, Any] = {"peak": peak}
    for name, values in zip(("psnr", "ssim"), np.transpose(plane_scores), strict=True):
        if not np.isfinite(values).all():
            continue
        scores[name] = float(values.mean())
        if measurement.band_label:
            frame_count = math.prod(measurement.stack_shape)
            band_values = values.reshape(frame_count, measurement.frame_shape[0], -1)
            scores[f"band_{name}"] = band_values.mean(axis=(0, 2)).tolist()
    if measurement.band_label == "band":
        angles = [
            _compute_spectral_angle(image[index], reference[index], peak)
            for index in np.ndindex(measurement.stack_shape)
        ]
        scores["spectral_angle"] = float(np.mean(angles))
    return scores


def _compute_value_range(plane: np.ndarray) -> tuple[float, float]:
    return float(plane.min()), float(plane.max())


def _normalize_to_peak(values: np.ndarray, peak: float) -> np.ndarray:
    return (values / np.float64(peak)).astype(np.float32)


def _compute_spectral_angle(image: Array, reference: Array, peak: float) -> float:
    """Return the mean angle in degrees between spectra, where the reference is not zero."""

    def sum_band_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("c...,c...->...", first, second, dtype=np.float64)

    image = _normalize_to_peak(load_array(image), peak)
    reference = _normalize_to_peak(load_array(reference), peak)
    image_energy = sum_band_products(image, image)
    reference_energy = sum_band_products(reference, reference)
    valid_mask = (reference_energy > 0) & np.isfinite(image_energy)
    norm_products = np.sqrt(np.maximum(image_energy * reference_energy, 1e-300)[valid_mask])
    cosines = sum_band_products(image, reference)[valid_mask] / norm_products
    return float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean()) if cosines.size else 0.0


def _compute_psnr_and_ssim(
    image: np.ndarray, reference: np.ndarray, peak: float, clip: bool
) -> tuple[float, float]:
    """Score one plane. SSIM is NaN if the plane is smaller than ``SSIM_WINDOW_SIZE``."""
    from skimage.metrics import structural_similarity

    squared_error = 0.0
    strip_ssims = []
    strip_weights = []
    for padded, core in split_range(len(reference), STRIP_ROW_COUNT, SSIM_WINDOW_SIZE // 2):
        image_strip = _normalize_to_peak(image[padded], peak)
        reference_strip = _normalize_to_peak(reference[padded], peak)
        if clip:
            image_strip = image_strip.clip(0, 1)
        rows = slice(core.start - padded.start, core.stop - padded.start)
        squared_error += float(np.square(image_strip[rows] - reference_strip[rows]).sum())
        if min(image_strip.shape) >= SSIM_WINDOW_SIZE:
            strip_ssims.append(structural_similarity(image_strip, reference_strip, data_range=1))
            strip_weights.append(len(image_strip) - SSIM_WINDOW_SIZE + 1)
        else:
            strip_ssims.append(math.nan)
            strip_weights.append(1)
    psnr = -10 * math.log10(max(squared_error / reference.size, 1e-16))
    return psnr, float(np.average(strip_ssims, weights=strip_weights))
