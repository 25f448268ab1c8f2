"""Global and local linear regressions between the channels of images.

Images are ``(1, channels, h, w)``. ``valid_mask``, ``(1, 1, h, w)``, is 1 at the pixels to use.
"""

import torch
from torch import Tensor
from torch.nn import functional

from napari_unrolled_cs.operators.transforms import apply_gaussian_blur

LOWPASS_GAIN = 0.05
"""The gain of `extract_detail` at zero frequency."""


def extract_detail(image: Tensor) -> Tensor:
    """Return ``image`` after a high-pass filter."""
    return image - (1 - LOWPASS_GAIN) * apply_gaussian_blur(image, 1.0)


def compute_masked_mean(image: Tensor, valid_mask: Tensor) -> Tensor:
    """Return the mean of each channel of ``image`` over ``valid_mask``, ``(1, channels, 1, 1)``."""
    return (image * valid_mask).sum(dim=(2, 3), keepdim=True) / valid_mask.sum().clamp_min(1)


def compute_second_moments(a: Tensor, b: Tensor, valid_mask: Tensor) -> Tensor:
    """Return the mean products of the channels of ``a`` and ``b`` over ``valid_mask``."""
    return (a * valid_mask).flatten(2)[0] @ b.flatten(2)[0].T / valid_mask.sum()


def fit_global_regression(
    targets: Tensor, regressors: Tensor, valid_mask: Tensor, ridge: float
) -> Tensor:
    """Return the ``(K, F)`` matrix that maps F ``regressors`` to K ``targets`` on ``valid_mask``.

    ``ridge`` is relative to the regressors' mean square.
    """
    gram = compute_second_moments(regressors, regressors, valid_mask).cpu().double()
    gram += (ridge * gram.diagonal().mean() + 1e-20) * torch.eye(len(gram))
    cross_moments = compute_second_moments(regressors, targets, valid_mask).cpu().double()
    return torch.linalg.solve(gram, cross_moments).T.to(targets)


def fit_local_regression(
    targets: Tensor,
    regressors: Tensor,
    valid_mask: Tensor,
    *,
    sigma: float,
    stride: int,
    ridge: float,
    is_ridge_relative: bool,
) -> tuple[Tensor, Tensor]:
    """Fit an affine regression in a Gaussian window about every ``stride``-th pixel.

    Parameters
    ----------
    targets, regressors
        With K and F channels.
    valid_mask
        The pixels to use.
    sigma
        The window's standard deviation, in strides.
    stride
        In pixels.
    ridge
        The penalty on the gains.
    is_ridge_relative
        Whether ``ridge`` is relative to the regressors' mean local variance.

    Returns
    -------
    gains
        ``(1, K, F, rows, columns)``.
    offsets
        ``(1, K, rows, columns)``.
    """
    regressor_count = regressors.shape[1]

    def sum_window(image: Tensor) -> Tensor:
        pooled = functional.avg_pool2d(image * valid_mask, stride, ceil_mode=True)
        return apply_gaussian_blur(pooled, sigma)

    weight_sum = sum_window(torch.ones_like(valid_mask)) + 1e-6
    target_mean = sum_window(targets) / weight_sum
    regressor_mean = sum_window(regressors) / weight_sum

    def compute_covariance(image: Tensor, mean: Tensor) -> Tensor:
        products = [sum_window(image * regressor) for regressor in regressors.split(1, dim=1)]
        moments = torch.stack(products, dim=2) / weight_sum[:, None]
        return (moments - mean[:, :, None] * regressor_mean[:, None])[0].permute(2, 3, 0, 1)

    gram = compute_covariance(regressors, regressor_mean)
    cross_covariance = compute_covariance(targets, target_mean)
    ridge_scale = gram.diagonal(0, 2, 3).mean() + 1e-9 if is_ridge_relative else 1
    gram = gram + ridge * ridge_scale * torch.eye(regressor_count, device=gram.device)
    if regressor_count == 1:
        gains = cross_covariance / gram
    else:
        gains = torch.linalg.solve(gram, cross_covariance.mT).mT
    gains = gains.permute(2, 3, 0, 1)[None]
    return gains, target_mean - (gains * regressor_mean[:, None]).sum(dim=2)
