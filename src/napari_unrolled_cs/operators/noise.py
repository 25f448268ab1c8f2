"""Separating white noise from image content when no sample is redundant."""

import math
from statistics import NormalDist

import torch
from torch import Tensor
from torch.nn import functional

GROUP_COUNT = 14
MAX_PATCH_COUNT = 256
SLOPES = (0.5, 0.75, 1.0, 1.3, 1.7)
"""The exponents by which a patch's spectrum may be flatter or steeper than the prior's."""
SHOT_NOISE_PENALTY = 0.5
"""The log likelihood per patch by which shot noise must win: texture grows with brightness too."""


def estimate_noise_floor(coefficients: Tensor, power: Tensor) -> float:
    """Estimate the root mean square of the noise in patches of an image.

    Coefficient ``i`` of a patch is modelled as Gaussian, with variance
    ``contrast · power[i]^slope + noise²``. Each patch has its own contrast and slope, which are
    marginalised. The noise is either uniform or, like shot noise, grows with the patch's
    brightness. The result is the lowest level whose likelihood is near the maximum, because an
    overestimate blurs a clean image.

    Parameters
    ----------
    coefficients
        ``(patches, K)``, uncorrelated under the prior.
    power
        ``(K,)``: their variances under the prior, ascending. The last is that of the mean.
    """
    patches = coefficients[:: math.ceil(len(coefficients) / MAX_PATCH_COUNT)].cpu().double()
    squares = patches[:, :-1].square()
    brightness = patches[:, -1:].abs()
    log_power = power[:-1].cpu().double().log()
    if len(log_power) < 6 or not squares.any() or not brightness.any():
        return 0.0
    shot_weights = 0.03 + 0.97 * brightness / brightness.mean()
    uniform_likelihood, uniform_variance = _fit_noise_variance(squares, log_power)
    shot_likelihood, shot_variance = _fit_noise_variance(squares / shot_weights, log_power)
    shot_likelihood -= 0.5 * len(log_power) * float(shot_weights.log().sum())
    is_shot_noise = shot_likelihood > uniform_likelihood + SHOT_NOISE_PENALTY * len(patches)
    return (shot_variance if is_shot_noise else uniform_variance) ** 0.5


def estimate_quantile_variance(squares: Tensor) -> float:
    """Return the variance of white noise that matches a low quantile of the columns' means.

    Parameters
    ----------
    squares
        ``(rows, columns)``: squared samples.
    """
    row_count, column_count = squares.shape
    quantile = max(0.05, 2 / (column_count + 3))
    variance = 2 / (9 * row_count)  # Wilson and Hilferty's approximation of a chi-square quantile
    expected = max(1 - variance + NormalDist().inv_cdf(quantile) * variance**0.5, 1e-3) ** 3
    return float(squares.mean(dim=0).quantile(quantile)) / expected


def _fit_noise_variance(squares: Tensor, log_power: Tensor) -> tuple[float, float]:
    """Return the maximum log likelihood of uniform noise, and a conservative variance."""
    # Groups are smaller at high power, where the spectrum changes fastest.
    positions = torch.arange(len(log_power), 0, -1, dtype=torch.float64) / len(log_power)
    membership = functional.one_hot((positions.sqrt() * (GROUP_COUNT - 1e-9)).long()).double()
    membership = membership[:, membership.any(dim=0)]
    group_sizes = membership.sum(dim=0)
    group_energy = squares @ membership
    group_log_power = log_power @ membership / group_sizes
    scale = float((group_energy[:, -1] / group_sizes[-1]).mean()) or float(squares.mean())

    relative_log_power = group_log_power - group_log_power[-1]
    spectra = torch.stack([(slope * relative_log_power).exp() for slope in SLOPES])
    contrasts = torch.logspace(-4.5, 1.5, 26, dtype=torch.float64)
    spectra = (contrasts[:, None, None] * spectra).flatten(0, 1)
    noise_variances = torch.logspace(-4, 0.2, 32, dtype=torch.float64)
    variances = noise_variances[:, None, None] + spectra
    deviance = (group_energy / scale).float() @ variances.reciprocal().flatten(0, 1).T.float()
    deviance += (variances.log() @ group_sizes).flatten().float()
    patch_likelihoods = deviance.mul_(-0.5).unflatten(1, (len(noise_variances), -1))
    log_likelihoods = patch_likelihoods.logsumexp(dim=2).sum(dim=0)

    max_likelihood = float(log_likelihoods.max()) - 0.5 * squares.numel() * math.log(scale)
    selected_index = int((log_likelihoods >= log_likelihoods.max() - 2).int().argmax())
    if not selected_index:
        return max_likelihood, 0.0
    # Texture can have a flat spectrum too, but it is absent from some patches or directions.
    weak_squares = squares[:, : max(len(log_power) // 2, 8)]
    return max_likelihood, min(
        float(noise_variances[selected_index] * scale),
        estimate_quantile_variance(squares),
        estimate_quantile_variance(weak_squares.T),
    )
