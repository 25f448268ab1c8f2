"""Metrics of a fused image: against a reference, and against the data and the guide."""

import math

import numpy as np

from napari_unrolled_cs.core.arrays import get_central_slice
from napari_unrolled_cs.core.lazy import Array, load_array
from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.modalities.fusion import resampling
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair

QNR_BLOCK_SIZE = 32
"""The side, in pixels of the guide, of the blocks over which the quality index is averaged."""
MAX_QNR_SIZE = 1024
MAX_QNR_BAND_COUNT = 32
REGRESSION_PIXEL_COUNT = 2**13


def compute_pair_scores(image: Array, pair: ImagePair) -> dict[str, float]:
    """Return the mean over the frames of each fusion metric that applies and is finite.

    Parameters
    ----------
    image
        The fused image, of shape ``pair.image_shape``, in the data's units.
    pair
        The pair that it was fused from.

    Returns
    -------
    dict
        With a reference, ``rmse`` and ``ergas = 100 / ratio * sqrt(mean(MSE_b / mean_b²))`` over
        the bands ``b``. With a finer guide, ``guide_misfit``. For pansharpening,
        ``qnr = (1 - spectral_distortion) (1 - spatial_distortion)`` and those two distortions.
    """
    frame_scores = [
        _compute_frame_scores(load_array(image[index]), pair, index)
        for index in np.ndindex(pair.stack_shape)
    ]
    means = {
        name: float(np.mean([scores.get(name, np.nan) for scores in frame_scores]))
        for name in frame_scores[0]
    }
    return {name: value for name, value in means.items() if np.isfinite(value)}


def _compute_frame_scores(image: np.ndarray, pair: ImagePair, index: Index) -> dict[str, float]:
    image = image.reshape(-1, *image.shape[-2:])
    if np.isnan(image).all():
        return {}
    scores = {}
    ratio = float(np.mean(pair.placement[:2]))
    if pair.reference is not None:
        reference = load_array(pair.reference[index]).reshape(image.shape)
        band_mse = np.array(
            [
                np.nanmean(np.square(band - reference_band, dtype=float))
                for band, reference_band in zip(image, reference, strict=True)
            ]
        )
        scores["rmse"] = band_mse.mean() ** 0.5
        if (band_means := reference.mean(axis=(1, 2), dtype=float)).all():
            scores["ergas"] = 100 / ratio * np.mean(band_mse / band_means**2) ** 0.5
    if pair.task == "denoising":
        return scores
    guide = pair.load_guide_frame(index)
    scores["guide_misfit"] = _compute_guide_residual(guide, image)
    if pair.task == "pansharpening":
        scores |= _compute_qnr(image, guide, pair, index, ratio)
    return scores


def _compute_qnr(
    image: np.ndarray, guide: np.ndarray, pair: ImagePair, index: Index, ratio: float
) -> dict[str, float]:
    """Compare the quality indices among the bands and the guide at the two resolutions."""
    bands = slice(None, None, math.ceil(len(image) / MAX_QNR_BAND_COUNT))
    coarse_guide = resampling.apply_separable(
        pair.make_downsampling_matrix(0), pair.make_downsampling_matrix(1), guide
    )
    coarse_planes = np.concatenate([pair.load_frame(index)[bands], coarse_guide])
    coarse_planes[:, ~pair.load_frame_mask(index)] = np.nan
    coarse_quality = _compute_quality_indices(
        _crop_centre(coarse_planes, round(MAX_QNR_SIZE / ratio)),
        max(round(QNR_BLOCK_SIZE / ratio), 4),
    )
    fine_planes = np.concatenate(
        [_crop_centre(image[bands], MAX_QNR_SIZE), _crop_centre(guide, MAX_QNR_SIZE)]
    )
    differences = np.abs(_compute_quality_indices(fine_planes, QNR_BLOCK_SIZE) - coarse_quality)
    band_count = len(differences) - 1
    spectral_distortion = differences[:-1, :-1].sum() / max(band_count * (band_count - 1), 1)
    spatial_distortion = differences[-1, :-1].mean()
    return {
        "qnr": (1 - spectral_distortion) * (1 - spatial_distortion),
        "spectral_distortion": spectral_distortion,
        "spatial_distortion": spatial_distortion,
    }


def _crop_centre(planes: np.ndarray, size: int) -> np.ndarray:
    _, height, width = planes.shape
    return planes[:, get_central_slice(height, size), get_central_slice(width, size)]


def _compute_guide_residual(guide: np.ndarray, image: np.ndarray) -> float:
    """Return the relative residual of a linear regression of the centred guide on the bands."""
    stride = max(1, round((image[0].size / REGRESSION_PIXEL_COUNT) ** 0.5))

    def sample_pixels(planes: np.ndarray) -> np.ndarray:
        return planes[:, ::stride, ::stride].reshape(len(planes), -1).T.astype(float)

    regressors = sample_pixels(image)
    valid_mask = ~np.isnan(regressors).any(axis=1)
    if valid_mask.sum() < 2:
        return np.nan
    regressors = regressors[valid_mask]
    regressors -= regressors.mean(axis=0)
    targets = sample_pixels(guide)[valid_mask]
    targets -= targets.mean(axis=0)
    coefficients = np.linalg.lstsq(regressors.T @ regressors, regressors.T @ targets)[0]
    residual = targets - regressors @ coefficients
    return float(np.linalg.norm(residual) / (np.linalg.norm(targets) or 1))


def _compute_quality_indices(planes: np.ndarray, block_size: int) -> np.ndarray:
    """Return Wang and Bovik's index between every two planes, averaged over complete blocks."""
    plane_count, height, width = planes.shape
    block_size = min(block_size, height, width)
    row_count = height // block_size
    column_count = width // block_size
    blocks = planes[:, : row_count * block_size, : column_count * block_size].reshape(
        plane_count, row_count, block_size, column_count, block_size
    )
    blocks = blocks.transpose(1, 3, 0, 2, 4).reshape(-1, plane_count, block_size**2).astype(float)
    blocks = blocks[~np.isnan(blocks).any(axis=(1, 2))]
    if not len(blocks):
        return np.full((plane_count, plane_count), np.nan)
    means = blocks.mean(axis=2, keepdims=True)
    blocks -= means
    covariances = blocks @ blocks.mT
    variances = covariances.diagonal(0, 1, 2)[..., None]
    numerator = 4 * covariances * means * means.mT
    denominator = (variances + variances.mT) * (means**2 + means.mT**2)
    indices = np.divide(numerator, denominator, np.ones_like(denominator), where=denominator > 0)
    return indices.mean(axis=0)
