"""Estimating a pair's blur, shift and spectral response, by regressing its guide on its bands."""

from typing import Any

import numpy as np
from scipy import ndimage, optimize

from napari_unrolled_cs.core.arrays import get_central_slice
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.modalities.fusion import resampling
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair
from napari_unrolled_cs.modalities.fusion.resampling import Downsampling

ESTIMATED_FIELDS = ("downsampling", "correction", "softening", "response")
DOWNSAMPLINGS: tuple[Downsampling, ...] = ("area", "bicubic", 0.5, 0.4, 0.3, 0.22, 0.15, 0.08)
GUIDE_BLUR_SIGMAS = (0.4, 0.5, 0.6, 0.75, 0.9)
MIN_GUIDE_BLUR_SIGMA = 0.55
"""That of a sensor with an MTF gain of 0.3. Low-resolution data cannot resolve a smaller one."""
MAX_CROP_SIZE = 1024
"""The side of the central crop of the guide that is used."""
MAX_COMPONENT_COUNT = 12
MIN_PIXEL_COUNT = 100
MAX_RELATED_ERROR = 0.7
"""Above this relative squared error, the guide is taken to show another scene."""
MAX_ERROR_RATIO = 0.9
"""A shift must reduce the error to this fraction, and a scaling must do so again."""


def register_pair(pair: ImagePair, progress: ProgressCallback) -> dict[str, Any]:
    """Return estimates of those `ESTIMATED_FIELDS` that are None, and the ``estimated`` field.

    Parameters
    ----------
    pair
        Its first frame is used.
    progress
        Called between the fits.
    """
    missing_fields = [name for name in ESTIMATED_FIELDS if getattr(pair, name) is None]
    if not missing_fields or pair.task == "denoising":
        return {}
    regression = _GuideRegression(pair)
    candidates = DOWNSAMPLINGS if pair.downsampling is None else (pair.downsampling,)
    offsets = np.array(pair.correction or (0.0,) * 4)
    downsampling, error = regression.select_downsampling(candidates, offsets)
    progress(1, 3)
    # With few pixels, or a guide of another scene, any fit would be spurious.
    is_related = error < MAX_RELATED_ERROR
    if not is_related:
        downsampling = candidates[0]
    if pair.correction is None and regression.pixel_count >= MIN_PIXEL_COUNT and is_related:
        max_offsets = 0.75 * np.repeat(pair.placement[:2], 2)
        bases = [np.repeat(np.eye(2), 2, axis=0)]  # a shift: equal offsets at both ends of an axis
        if regression.covers_frame:
            bases.append(np.eye(4))  # a shift and a scaling
        for done, basis in enumerate(bases, start=2):
            new_offsets = regression.fit_offsets(downsampling, offsets, basis)
            new_downsampling, new_error = regression.select_downsampling(candidates, new_offsets)
            if np.all(np.abs(new_offsets) < max_offsets) and new_error < MAX_ERROR_RATIO * error:
                downsampling = new_downsampling
                offsets = new_offsets
                error = new_error
            progress(done, 3)
    guide_blur_sigma = 0.0
    # A Gaussian MTF, which is given as a number, would absorb any further blur.
    if is_related and pair.softening is None and isinstance(downsampling, str):
        guide_blur_sigma = regression.estimate_guide_blur(downsampling, offsets)
    estimates = {
        "softening": guide_blur_sigma,
        "downsampling": downsampling,
        "correction": tuple(offsets.tolist()),
        "response": regression.estimate_response(downsampling, offsets),
    }
    changes = {name: estimates[name] for name in missing_fields}
    return changes | {"estimated": (*pair.estimated, *missing_fields)}


class _GuideRegression:
    """The regression of the downsampled guide's detail on the detail of the bands.

    ``offsets`` displace the first and the last row, then column, in pixels of the guide.
    """

    def __init__(self, pair: ImagePair) -> None:
        index = (0,) * len(pair.stack_shape)
        valid_mask = pair.load_frame_mask(index)
        self._ratios = pair.placement[:2]
        spans = [
            get_central_slice(size, max(int(MAX_CROP_SIZE / ratio), 32))
            for size, ratio in zip(valid_mask.shape, self._ratios, strict=True)
        ]
        self._valid_mask = valid_mask[*spans]
        self.covers_frame = self._valid_mask.shape == valid_mask.shape
        self._centres = []
        guide_spans = []
        for axis, span in enumerate(spans):
            centres = pair.compute_nominal_centres(axis)[pair.window[axis]][span]
            margin = 4 * self._ratios[axis]
            start = max(int(centres[0] - margin), 0)
            guide_spans.append(slice(start, int(centres[-1] + margin)))
            self._centres.append(centres - start)
        self._guide = pair.load_guide_frame(index)[:, *guide_spans].astype(np.float64)
        if min(valid_mask.shape) > 8:  # the model fails at the borders of the frame and of gaps
            self._valid_mask = ndimage.binary_erosion(self._valid_mask)
        self.pixel_count = int(self._valid_mask.sum())
        bands = self._extract_detail(pair.load_frame(index)[:, *spans])
        self._band_norms = np.sqrt(np.square(bands).sum(axis=1, keepdims=True)) + 1e-300
        u, s, v = np.linalg.svd(bands / self._band_norms, full_matrices=False)
        rank = int(np.sum(s > 1e-5 * s[:1]))
        rank = min(rank, MAX_COMPONENT_COUNT, max(self.pixel_count // 8, 1))
        self._basis = v[:rank]
        self._unmixing_matrix = (u[:, :rank] / s[:rank]).T

    def select_downsampling(
        self, candidates: tuple[Downsampling, ...], offsets: np.ndarray
    ) -> tuple[Downsampling, float]:
        """Return the best of ``candidates``, and its relative squared error."""
        errors = {name: self._compute_error(name, offsets, self._guide) for name in candidates}
        return min(errors.items(), key=lambda item: item[1])

    def fit_offsets(
        self, downsampling: Downsampling, offsets: np.ndarray, basis: np.ndarray
    ) -> np.ndarray:
        """Refine ``offsets`` along the columns of ``basis``."""
        solution = optimize.least_squares(
            lambda x: self._compute_residual(downsampling, offsets + basis @ x, self._guide),
            np.zeros(basis.shape[1]),
            xtol=1e-2,
            ftol=1e-3,
            max_nfev=8,
        )
        return (offsets + basis @ solution.x).round(2)

    def estimate_guide_blur(self, downsampling: Downsampling, offsets: np.ndarray) -> float:
        """Return the sigma of the guide's blur that fits best, or 0 if none beats no blur."""
        errors = {0.0: 0.97 * self._compute_error(downsampling, offsets, self._guide)}
        for sigma in GUIDE_BLUR_SIGMAS:
            blurred_guide = resampling.blur_planes(self._guide, sigma)
            errors[sigma] = self._compute_error(downsampling, offsets, blurred_guide)
        best_sigma = min(errors, key=errors.__getitem__)
        return max(best_sigma, MIN_GUIDE_BLUR_SIGMA) if best_sigma else 0.0

    def estimate_response(self, downsampling: Downsampling, offsets: np.ndarray) -> np.ndarray:
        """Return the spectral response, ``(guide channels, bands)``."""
        detail = self._downsample_detail(downsampling, offsets, self._guide)
        return detail @ self._basis.T @ self._unmixing_matrix / self._band_norms.T

    def _compute_residual(
        self, downsampling: Downsampling, offsets: np.ndarray, guide: np.ndarray
    ) -> np.ndarray:
        detail = self._downsample_detail(downsampling, offsets, guide)
        residual = detail - detail @ self._basis.T @ self._basis
        return (residual / (np.linalg.norm(detail) or 1)).ravel()

    def _compute_error(
        self, downsampling: Downsampling, offsets: np.ndarray, guide: np.ndarray
    ) -> float:
        return float(np.square(self._compute_residual(downsampling, offsets, guide)).sum()) + 1e-9

    def _downsample_detail(
        self, downsampling: Downsampling, offsets: np.ndarray, guide: np.ndarray
    ) -> np.ndarray:
        matrices = []
        for axis, (first_offset, last_offset) in enumerate(offsets.reshape(2, 2)):
            centres = self._centres[axis]
            centres = centres + np.linspace(first_offset, last_offset, len(centres))
            matrices.append(
                resampling.make_downsampling_matrix(
                    downsampling, centres, self._ratios[axis], guide.shape[1 + axis]
                )
            )
        return self._extract_detail(resampling.apply_separable(matrices[0], matrices[1], guide))

    def _extract_detail(self, planes: np.ndarray) -> np.ndarray:
        detail = planes - ndimage.uniform_filter(planes, (1, 5, 5), mode="nearest")
        return detail[:, self._valid_mask]
