"""Training losses and the validation score. Images are ``(batch, ...)``."""

import math
from typing import Literal

from torch import Tensor

from napari_unrolled_cs.operators.linalg import abs_squared

Norm = Literal["l1", "l2"]


def compute_mean_loss(estimate: Tensor, target: Tensor, norm: Norm) -> Tensor:
    """Return the mean absolute or squared error, by ``norm``, between ``estimate`` and ``target``."""
    error = estimate - target
    return error.abs().mean() if norm == "l1" else error.square().mean()


def compute_log_loss(estimate: Tensor, target: Tensor, norm: Norm, eps: float) -> Tensor:
    """Return the batch mean of ``log(e + eps)``.

    Parameters
    ----------
    estimate, target
        Images of equal shape.
    norm
        ``e`` is an item's mean squared error for ``l2``, and its squared mean absolute error for ``l1``.
    eps
        It keeps flat crops, whose error is near 0, from dominating.
    """
    error = (estimate - target).flatten(1)
    item_errors = error.abs().mean(dim=1).square() if norm == "l1" else error.square().mean(dim=1)
    return (item_errors + eps).log().mean()


def compute_mean_psnr(estimate: Tensor, target: Tensor, eps: float = 1e-8) -> float:
    """Return the ``l2`` :func:`compute_log_loss` as a PSNR in dB, for a data range of 1."""
    return -10 * float(compute_log_loss(estimate, target, "l2", eps)) / math.log(10)


def compute_masked_error(residual: Tensor, mask: Tensor, norm: Norm) -> Tensor:
    """Return the positive error ``e`` of :func:`compute_log_loss` over some samples.

    Parameters
    ----------
    residual
        Real or complex.
    mask
        Of the same shape: 1 for the samples that count, and 0 for the others.
    norm
        As for :func:`compute_log_loss`.
    """
    squared_errors = abs_squared(residual) + 1e-12
    sample_count = mask.sum().clamp_min(1)
    if norm == "l1":
        return ((squared_errors.sqrt() * mask).sum() / sample_count).square() + 1e-12
    return (squared_errors * mask).sum() / sample_count + 1e-12
