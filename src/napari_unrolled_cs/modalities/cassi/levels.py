"""Estimating the dark level of a snapshot, and the minimum of a signed scene."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_unrolled_cs.modalities.cassi.forward_model import DispersionOperator

PLAUSIBLE_RELATIVE_NOISE = 0.05
DARK_BLOCK_SIZE = 8
DARK_QUANTILE = 0.05


def measure_dark_rms(y: Tensor) -> Tensor:
    """Return the RMS of the darkest blocks of each snapshot in ``y``, as ``(n,)``."""
    block_power = functional.avg_pool2d(y[:, None].square(), DARK_BLOCK_SIZE, ceil_mode=True)
    return block_power.flatten(1).quantile(DARK_QUANTILE, dim=1).sqrt()


def limit_noise_estimate(y: Tensor, noise_std: float) -> float:
    """Limit a noise estimate that may include the mask pattern of narrow spectra.

    Parameters
    ----------
    y
        One snapshot, ``(1, H, detector width)``.
    noise_std
        Above ``PLAUSIBLE_RELATIVE_NOISE`` of the RMS of ``y``, it cannot exceed the RMS of the
        darkest blocks.
    """
    plausible_std = PLAUSIBLE_RELATIVE_NOISE * float(y.square().mean().sqrt())
    return min(noise_std, max(plausible_std, float(measure_dark_rms(y))))


def has_signed_mask(operator: DispersionOperator) -> bool:
    """Return whether ``operator`` is differential, so that any scene gives negative samples."""
    mask = operator.mask if operator.mask.stride(1) else operator.shared_mask
    return bool(mask.min() < -0.25 * mask.max())


def estimate_lower_bound(
    y: Tensor, operator: DispersionOperator, noise_std: float
) -> Tensor | None:
    """Return the approximate minimum of each scene, or None if no scene is signed.

    Parameters
    ----------
    y
        Snapshots, ``(n, H, detector width)``.
    operator
        The forward model ``A``.
    noise_std
        Standard deviation of the noise in ``y``.

    Returns
    -------
    Tensor or None
        ``(n, 1, 1)``, with 0 for a scene that shows no negative values.
    """
    if y.min() >= 0 or has_signed_mask(operator):
        return None
    block_means = functional.avg_pool2d(y, 4, ceil_mode=True)
    # A mean of 16 samples has a quarter of the noise, and one at a corner may have all of it.
    sizes = functional.avg_pool2d(torch.ones_like(y[:1]), 4, ceil_mode=True, divisor_override=1)
    is_negative = block_means < -6 * noise_std / sizes.sqrt()
    block_gain = functional.avg_pool2d(operator.flat_field, 4, ceil_mode=True)
    levels = block_means / block_gain.clamp_min(0.3 * block_gain.amax(dim=(1, 2), keepdim=True))
    lower_bound = torch.where(is_negative, levels, 0).amin(dim=(1, 2), keepdim=True)
    is_signed = lower_bound < -0.02 * levels.abs().amax(dim=(1, 2), keepdim=True)
    return torch.where(is_signed, lower_bound, 0) if is_signed.any() else None
