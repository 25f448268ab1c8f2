"""Detection of single pixels that no blurred scene can produce, such as hot and dead pixels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from napari_unrolled_cs.modalities.restoration.detector.patches import (
    cache_by_psf,
    compute_blur_covariance,
)
from napari_unrolled_cs.operators.noise_model import NoiseModel

WINDOW_SHAPE = (5, 5)
CENTER_INDEX = 12
ADJACENT_INDICES = [6, 7, 8, 11, 13, 16, 17, 18]
MIN_Z_SCORE = 6.0
MIN_SHARPNESS = 0.6
"""An outlier's prediction error is at least this multiple of the spread of its neighbours."""
MAX_SHARPNESS = 30.0
"""A PSF with sharper point sources than this cannot rule out any pixel."""
MIN_CONTRAST_FRACTION = 0.2
"""Fine structure causes prediction errors up to this fraction of the surrounding contrast."""
MAX_PASS_COUNT = 4
MAD_TO_STD = 1.48


def replace_outliers(
    values: np.ndarray, psf: np.ndarray, noise_model: NoiseModel, candidate_mask: np.ndarray
) -> np.ndarray:
    """Replace outliers in place by a prediction from their neighbours, and return their mask.

    A pixel is an outlier if its prediction error exceeds both the noise and the error at a point
    source imaged by ``psf**2``, which allows for a `psf` that is 40% too wide.

    Parameters
    ----------
    values
        A finite floating-point image or volume. Volumes are tested plane by plane.
    psf
        The blur kernel, with as many axes as `values`.
    noise_model
        The noise model of `values`.
    candidate_mask
        Boolean, shaped like `values`; false where a pixel must not be replaced.
    """
    outlier_mask = np.zeros(values.shape, bool)
    weights, sharpness = _design_error_filter(psf, WINDOW_SHAPE)
    if sharpness > MAX_SHARPNESS:
        return outlier_mask
    for index in np.ndindex(values.shape[:-2]):
        plane = values[index]
        rows, columns = _find_candidates(plane, weights, noise_model)
        if not len(rows):
            continue
        min_error = 1e-3 * float(np.ptp(np.percentile(plane[::4, ::4], [1, 99])))
        is_pending = candidate_mask[index][rows, columns]
        for _ in range(MAX_PASS_COUNT):
            rows = rows[is_pending]
            columns = columns[is_pending]
            if not len(rows):
                break
            error, median, spread = _measure_windows(_gather_windows(plane, rows, columns), weights)
            # Mirroring turns the flank of a source outside the frame into a peak.
            is_border = np.isin(rows, (0, plane.shape[0] - 1))
            is_border |= np.isin(columns, (0, plane.shape[1] - 1))
            threshold = np.hypot(
                _compute_noise_threshold(median, weights, noise_model),
                sharpness * spread * np.where(is_border, 5, 1),
            )
            is_outlier = error > np.maximum(threshold, min_error)
            if is_outlier.any():
                context = _gather_windows(plane, rows[is_outlier], columns[is_outlier], radius=5)
                contrast = np.ptp(np.percentile(context, [10, 90], axis=1), axis=0)
                is_outlier[is_outlier] = error[is_outlier] > MIN_CONTRAST_FRACTION * contrast
            plane[rows[is_outlier], columns[is_outlier]] = median[is_outlier]
            outlier_mask[index][rows[is_outlier], columns[is_outlier]] = True
            is_pending = ~is_outlier & is_outlier.any()
        if outlier_mask[index].any():
            rows, columns = np.nonzero(outlier_mask[index])
            plane[rows, columns] -= _gather_windows(plane, rows, columns) @ weights.ravel()
    return outlier_mask


@cache_by_psf
def _design_error_filter(psf: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
    """Return the zero-sum filter that gives a pixel's prediction error, and the PSF's sharpness."""
    psf = psf[np.unravel_index(psf.argmax(), psf.shape)[:-2]] / psf.max()
    covariance = compute_blur_covariance(psf, shape)
    precision = np.linalg.inv(covariance + 1e-2 * np.eye(len(covariance)) + 1e6)
    weights = precision[CENTER_INDEX] / precision[CENTER_INDEX, CENTER_INDEX]
    weights = (weights - weights.mean()).reshape(shape)
    return weights, _compute_point_sharpness(psf, weights)


def _gather_windows(
    plane: np.ndarray, rows: np.ndarray, columns: np.ndarray, radius: int = 2
) -> np.ndarray:
    """Return the flattened windows around the given pixels, mirrored at the borders."""
    side = 2 * radius + 1
    windows = sliding_window_view(np.pad(plane, radius, mode="reflect"), (side, side))
    return windows[rows, columns].reshape(len(rows), side**2).astype(np.float64)


def _measure_windows(windows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the error of each window's centre, and the median and spread of its neighbours.

    The error is the smaller of the deviations from the linear prediction and from the median, so
    that a pixel beside an outlier is not one itself. The spread tolerates two other outliers.
    """
    median = np.median(windows[:, ADJACENT_INDICES], axis=1)
    deviations = windows - median[:, None]
    error = np.minimum(np.abs(deviations @ weights.ravel()), np.abs(deviations[:, CENTER_INDEX]))
    spread = np.sort(np.abs(np.delete(deviations, CENTER_INDEX, axis=1)), axis=1)[:, -3]
    return error, median, spread


def _compute_point_sharpness(psf: np.ndarray, weights: np.ndarray) -> float:
    """Return an upper bound of error over spread in the image of a point source."""
    sharpness = MIN_SHARPNESS
    for point_image in (psf, psf**2):
        point_image = np.pad(point_image, 2)
        rows, columns = np.nonzero(point_image > 0.02)
        windows = _gather_windows(point_image, rows, columns)
        error, _, spread = _measure_windows(windows, weights)
        sharpness = max(sharpness, 1.5 * float((error / spread.clip(1e-9)).max()))
    return sharpness


def _compute_noise_threshold(
    signal: np.ndarray, weights: np.ndarray, noise_model: NoiseModel
) -> np.ndarray:
    """Return the largest prediction error that noise explains at each value of `signal`."""
    # The gain term covers the long tail of the Poisson distribution at low counts.
    deviation = np.sqrt(noise_model.compute_variance(signal)) + noise_model.gain
    return MIN_Z_SCORE * np.linalg.norm(weights) * deviation


def _find_candidates(
    plane: np.ndarray, weights: np.ndarray, noise_model: NoiseModel
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns at which noise does not explain the prediction error."""
    error = np.abs(ndimage.correlate(plane, weights, mode="mirror"))
    min_threshold = max(
        float(_compute_noise_threshold(np.asarray(noise_model.offset), weights, noise_model)),
        MIN_Z_SCORE * MAD_TO_STD * float(np.median(error[::4, ::4])),  # if the model is too low
    )
    rows, columns = np.nonzero(error > min_threshold)
    error = error[rows, columns]
    is_large = error > _compute_noise_threshold(plane[rows, columns] - error, weights, noise_model)
    return rows[is_large], columns[is_large]
