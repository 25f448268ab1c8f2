"""Estimating noise and mask misalignment from the patches of a snapshot where the scene is smooth.

There the snapshot is a linear combination of the *responses*: the snapshots of K uniform scenes.
The residual of that regression is noise, or a mask that has moved since its calibration.
"""

import math

import torch
from torch import Tensor

from napari_unrolled_cs.operators.noise import estimate_quantile_variance

PATCH_SIZE = 12
MIN_PATCH_COUNT = 16
GAUSS_NEWTON_ITERATIONS = 6
MIN_VARIANCE_REDUCTION = 0.2
"""The fraction of the median patch's residual variance that a mask kernel must remove."""
MAX_KERNEL_L1_NORM = 2.0
"""A shift or a blur has a norm of 1. A far larger kernel imitates narrow spectra instead."""


class SnapshotPatches:
    """The bright patches of a snapshot, with those of the responses.

    Parameters
    ----------
    y
        The snapshot, ``(H, W)``.
    responses
        ``(K, H, W)``.
    max_count
        The largest number of patches.
    lag
        If not 0, both are replaced by the differences of samples that many columns apart.
    """

    def __init__(self, y: Tensor, responses: Tensor, max_count: int, lag: int = 0) -> None:
        side = PATCH_SIZE + 2  # with a margin for shifts of the mask
        planes = torch.cat([y[None], responses]).cpu()
        grid = planes.new_zeros(len(planes), 0, 0, side, side + lag)
        if y.shape[0] >= side and y.shape[1] >= side + lag:
            grid = planes.unfold(1, side, PATCH_SIZE).unfold(2, side + lag, PATCH_SIZE)
        # Dark patches would underestimate shot noise, and clipped ones any noise.
        brightness = grid[0].abs().mean(dim=(2, 3))
        threshold = 0.25 * brightness.quantile(0.98) if brightness.numel() else 0.0
        bright_indices = (brightness > threshold).nonzero()
        rows, columns = bright_indices[:: max(1, math.ceil(len(bright_indices) / max_count))].T
        patches = grid[:, rows, columns].transpose(0, 1).double()
        flat_field = patches[:, 1:2, 1:-1, 1 : PATCH_SIZE + 1]
        if lag:
            patches = (patches[..., lag:] - patches[..., :-lag]) / math.sqrt(2)
        self._samples = patches[:, 0, 1:-1, 1:-1].flatten(1)[..., None]
        self._responses = patches[:, 1:]
        ramp = torch.linspace(-1, 1, PATCH_SIZE, dtype=torch.float64).expand(PATCH_SIZE, -1)
        self._affine_basis = torch.stack([torch.ones_like(ramp), ramp, ramp.T])[:, None]
        # Dispersion blurs a scene's texture along the rows, so each row gets its own brightness.
        row_indicators = torch.eye(PATCH_SIZE, dtype=torch.float64)[2:, :, None]
        self._row_regressors = (flat_field * row_indicators).flatten(2)

    def estimate_noise(self) -> float:
        """Return the noise's standard deviation, from the patches that affine bands fit best."""
        if not len(self._samples):
            return 0.0
        design = self._build_design_matrix(self._responses[..., 1:-1, 1:-1])
        degrees_of_freedom = PATCH_SIZE**2 - design.shape[1]
        residual, _ = _solve_least_squares(design, self._samples)
        variances = residual.square().sum(dim=(1, 2)) / degrees_of_freedom
        return math.sqrt(estimate_quantile_variance(variances.expand(degrees_of_freedom, -1)))

    def estimate_mask_kernel(self) -> Tensor | None:
        """Return the 3x3 kernel to correlate the mask with, or None if none fits clearly better.

        Shifting or blurring the mask does the same to the responses. The kernel is fitted by
        Gauss-Newton iterations, with each patch's coefficients projected out.
        """
        if len(self._samples) < MIN_PATCH_COUNT:
            return None
        windows = self._responses.unfold(2, PATCH_SIZE, 1).unfold(3, PATCH_SIZE, 1)
        kernel = torch.eye(9, dtype=torch.float64)[4]
        variance_history = []
        min_variance = 1e-4 * self._samples.square().sum(dim=1, keepdim=True)  # errors of 1%
        for iteration in range(GAUSS_NEWTON_ITERATIONS):
            responses = torch.einsum("pkabij,ab->pkij", windows, kernel.view(3, 3))
            design = self._build_design_matrix(responses)
            residual, coefficients = _solve_least_squares(design, self._samples)
            variance = residual.square().sum(dim=1, keepdim=True) + min_variance
            variance_history.append(variance)
            affine_weights = coefficients[:, : 3 * windows.shape[1]].view(len(design), 3, -1, 1, 1)
            scene = (affine_weights * self._affine_basis).sum(dim=1)
            shifted = (windows * scene[:, :, None, None]).sum(dim=1).flatten(3).flatten(1, 2).mT
            jacobian, _ = _solve_least_squares(design, shifted - shifted[..., 4:5])
            hessian = (jacobian.mT @ jacobian / variance).mean(dim=0)
            gradient = (jacobian.mT @ residual / variance).mean(dim=0)
            hessian.diagonal().add_(1e-3 * hessian.trace() + 1e-300)
            update = torch.linalg.solve(hessian, gradient)[:, 0]
            if iteration == 0 and update @ gradient[:, 0] < MIN_VARIANCE_REDUCTION / 4:
                return None
            kernel = kernel + update
            kernel[4] -= update.sum()
        if kernel.abs().sum() > MAX_KERNEL_L1_NORM:
            return None
        variance_ratio = (variance_history[-1] / variance_history[0]).median()
        return kernel.view(3, 3) if variance_ratio < 1 - MIN_VARIANCE_REDUCTION else None

    def _build_design_matrix(self, responses: Tensor) -> Tensor:
        regressors = (responses[:, None] * self._affine_basis).flatten(1, 2).flatten(2)
        return torch.cat([regressors, self._row_regressors], dim=1)


def _solve_least_squares(design: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the residuals and the coefficients of each patch's regression."""
    gram = design @ design.mT
    gram.diagonal(dim1=1, dim2=2).add_(1e-9 * gram.max() + 1e-300)
    coefficients = torch.linalg.solve(gram, design @ targets)
    return targets - design.mT @ coefficients, coefficients
