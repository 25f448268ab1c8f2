"""Comparing the residual of a solved frame with its noise model."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import abs_squared

MAX_NOISE_RATIO = 1.4
"""Good results of real captures reach 1.0, or have a negligible excess."""
MAX_EXCESS = 0.05
GROSS_EXCESS = 0.35
"""Wrong coil maps or matrices give 0.4 to 0.9, and usable images up to 0.2."""
MIN_FALLBACK_IMPROVEMENT = 1 / 3
"""The fraction by which a fallback must lower the excess to replace the default's image."""


class FrameResidual(NamedTuple):
    """The residual ``r = y - A x`` of one frame, in the solver's units."""

    squared_norm: float
    sample_squared_norm: float
    """Of the samples before the pedestal was subtracted."""
    excess: float
    """``sqrt((|r|² - m σ²) / C)`` for ``m`` samples, where ``C`` is the energy that no constant
    image explains, so that an offset cannot hide a misfit."""
    verdict: Verdict
    defect_counts: Mapping[str, int] = {}
    """The number of samples of each kind that were replaced in ``y``."""


def measure_residuals(
    operator: LinearOperator, x: Tensor, y: Tensor, noise_std: float
) -> list[FrameResidual]:
    """Check each item of a batch against white noise.

    Parameters
    ----------
    operator
        The forward model of the batch.
    x
        The images.
    y
        The samples.
    noise_std
        The standard deviation of one sample.
    """
    residual_norms, sample_norms = operator.compute_squared_norms(x, y)
    sample_counts = abs_squared(operator.apply_mask(torch.ones_like(y))).flatten(1).sum(dim=1)
    noise_energies = sample_counts * noise_std**2
    contrast_energies = sample_norms
    if (residual_norms > MAX_NOISE_RATIO**2 * noise_energies + 1e-5 * sample_norms).any():
        contrast_energies = _compute_contrast_energies(operator, x, y)
    rows = torch.stack([residual_norms, sample_norms, noise_energies, contrast_energies], dim=1)
    return [_judge_residual(*row) for row in rows.tolist()]


def _compute_contrast_energies(operator: LinearOperator, x: Tensor, y: Tensor) -> Tensor:
    response = operator.forward(torch.ones_like(x)).flatten(1)
    samples = y.flatten(1)
    response_energy = abs_squared(response).sum(dim=1, keepdim=True).clamp_min(1e-30)
    constant = (response.conj() * samples).sum(dim=1, keepdim=True) / response_energy
    # A flat scene has no contrast, and its rounding errors are no misfit.
    return abs_squared(samples - constant * response).sum(dim=1) + 0.02 * abs_squared(samples).sum(
        1
    )


def _judge_residual(
    squared_norm: float, sample_squared_norm: float, noise_energy: float, contrast_energy: float
) -> FrameResidual:
    excess = 0.0
    if contrast_energy:
        excess = math.sqrt(max(squared_norm - noise_energy, 0) / contrast_energy)
    verdict = Verdict.PASSED
    if squared_norm > MAX_NOISE_RATIO**2 * noise_energy and excess > MAX_EXCESS:
        verdict = Verdict.GROSS if excess > GROSS_EXCESS else Verdict.FAILED
    return FrameResidual(squared_norm, sample_squared_norm, excess, verdict)
