"""Estimating the noise of undersampled k-space from its highest frequencies."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_unrolled_cs.operators.linalg import abs_squared

WINDOW_SIZE = 12


def estimate_highpass_variance(y: Tensor, highpass: Tensor, fft_dims: tuple[int, ...]) -> float:
    """Return the lower of two upper bounds on the variance of white noise.

    Parameters
    ----------
    y
        k-space, ``(batch, depth, coils, H, W)``.
    highpass
        A filter that broadcasts with ``y``, and is 0 where nothing is sampled.
    fft_dims
        The axes of the Fourier transform.
    """
    filter_power = float(highpass.square().mean())
    if not filter_power:
        return 0.0
    filtered = highpass * y
    # Where the image is smooth, its finest detail is only noise.
    detail = abs_squared(torch.fft.ifftn(filtered, dim=fft_dims, norm="ortho")).mean(dim=2)
    local_power = functional.avg_pool2d(detail, WINDOW_SIZE, ceil_mode=True).flatten()
    quartile = float(local_power.kthvalue(len(local_power) // 4 + 1).values)
    spatial_bound = quartile / (0.85 * filter_power)
    coil_count = y.shape[2]
    if coil_count <= 2:
        return spatial_bound
    # Most principal components of many coils hold little signal.
    samples = filtered.movedim(2, 0).reshape(coil_count, -1)
    eigenvalues = torch.linalg.eigvalsh((samples @ samples.mH).cpu())
    variances = eigenvalues / (filter_power * samples.shape[1])
    return min(spatial_bound, 1.5 * max(float(variances.median()), 0))
