"""The photon transfer curve (noise variance against signal level) of a single image."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_unrolled_cs.operators.linalg import multiply_arrays

BIN_COUNT = 12
MIN_BIN_SIZE = 6
MAX_LEAKAGE = 0.15
"""A bin measures noise if the scene contributes at most this fraction of its variance."""
MODEL_ERROR = 0.04
"""Relative error of a bin's variance that more samples do not reduce."""
MIN_VARIANCE_RATIO = 1.4
MIN_CHI_SQUARED_DECREASE = 25.0
MIN_VARIANCE_INFLATION = 1.6
MODE_GROUP_SIZE = 7
MAX_FIT_ITERATION_COUNT = 12
FIT_TOLERANCE = 1e-3


@dataclass(frozen=True)
class TransferCurve:
    """Noise variance in bins of signal level. Each field has one entry for each bin."""

    level: np.ndarray
    variance: np.ndarray
    relative_error: np.ndarray
    is_reliable: np.ndarray
    """False where scene content contributes, so that `variance` is only an upper bound."""
    patch_count: np.ndarray


def measure_transfer_curve(
    patches: np.ndarray, modes: np.ndarray, power: np.ndarray, overlap: float
) -> TransferCurve:
    """Measure the variance of the weakest modes in the least textured patches of each level.

    Patches are ranked by stronger modes, whose white noise is independent of that in the weakest,
    so the selection does not bias the variance.

    Parameters
    ----------
    patches
        ``(count, pixels)``.
    modes, power
        An orthonormal basis as columns and its prior variances, ascending, the constant last.
    overlap
        The mean number of patches that share a pixel.
    """
    mode_count = len(power) - 1
    weak = slice(0, max(round(0.35 * mode_count), 1))
    middle = slice(weak.stop, max(round(0.65 * mode_count), 2))
    strong = slice(middle.stop, max(round(0.85 * mode_count), middle.stop + 1))
    squares = multiply_arrays(patches, modes[:, : strong.stop]) ** 2
    energy = np.stack([squares[:, band].mean(axis=1) for band in (weak, middle, strong)])
    level = multiply_arrays(patches, (modes[:, weak] ** 2).mean(axis=1))
    prior_decay = power[weak].mean() / power[middle].mean()
    order = np.argsort(level, kind="stable")
    sorted_level = level[order]
    fractions = np.linspace(0, 1, BIN_COUNT + 1)[1:-1]
    edges = np.searchsorted(sorted_level, sorted_level[0] + np.ptp(level) * fractions**2)
    edges = np.union1d(edges, (len(level) * np.array([0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.99])))
    min_size = max(MIN_BIN_SIZE * overlap, 100 / weak.stop)
    starts = [0]
    for edge in edges.astype(int):
        if min(edge - starts[-1], len(level) - edge) >= min_size:
            starts.append(edge)
    rows = []
    for indices in np.split(order, starts[1:]):
        patch_count = len(indices)
        texture = energy[1, indices] + energy[2, indices] * min(prior_decay, 0.5)
        indices = indices[np.argsort(texture, kind="stable")]
        for fraction in (1.0, 0.5, 0.2):
            selected = indices[: int(max(fraction * patch_count, min_size))]
            # Patches with a hot pixel are far outside the chi-squared distribution.
            limit = np.median(energy[0, selected]) * (2.5 + 20 / weak.stop)
            selected = selected[energy[0, selected] <= limit]
            variance, middle_energy, strong_energy = energy[:, selected].mean(axis=1)
            excess = max(middle_energy - variance, 0)
            observed_decay = 2 * excess / max(strong_energy - variance, excess, 1e-300)
            leakage = excess * min(2 * prior_decay, observed_decay, 1)
            if leakage <= 0.2 * MAX_LEAKAGE * variance:
                break
        sample_count = weak.stop * max(len(selected) / overlap, 1)
        error = np.sqrt(2 / sample_count + MODEL_ERROR**2)
        is_reliable = leakage <= MAX_LEAKAGE * variance
        rows.append((level[selected].mean(), max(variance, 1e-30), error, is_reliable, patch_count))
    return TransferCurve(*(np.array(column) for column in zip(*rows, strict=True)))


def fit_variance(
    curve: TransferCurve, design: np.ndarray, known_variance: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray, float]:
    """Fit ``variance = design @ parameters + known_variance`` robustly.

    Scene content only adds variance, so bins above the fit are down-weighted, and unreliable bins
    count only where they are below it.

    Returns
    -------
    parameters, covariance, cost
        The cost is a chi-squared statistic with bounded terms for bins above the fit.
    """
    weights = np.where(curve.is_reliable, 1.0, 1e-3)
    expected = curve.variance
    for _ in range(MAX_FIT_ITERATION_COUNT):
        previous_expected = expected
        row_scale = np.sqrt(weights) / (expected * curve.relative_error)
        column_norm = np.linalg.norm(design * row_scale[:, None], axis=0).clip(1e-300)
        inverse = np.linalg.pinv(design * row_scale[:, None] / column_norm) / column_norm[:, None]
        parameters = inverse @ ((curve.variance - known_variance) * row_scale)
        expected = np.maximum(design @ parameters + known_variance, 0.2 * curve.variance.min())
        score = np.log(curve.variance / expected) / curve.relative_error
        weights = np.where(curve.is_reliable, 1.0, 1e-3) / (1 + (score / 3) ** 2)
        weights[score < 0] = 1
        if np.abs(expected / previous_expected - 1).max() < FIT_TOLERANCE:
            break
    terms = np.where(score < 0, score**2, curve.is_reliable * 9 * np.log1p((score / 3) ** 2))
    return parameters, inverse @ inverse.T, float(terms.sum())


def has_photon_noise(curve: TransferCurve, min_coverage: float = 0.0) -> bool:
    """Return whether a rising line explains the variance, and a constant does not.

    The reliable bins must contain at least the fraction `min_coverage` of the patches.
    """
    coverage = np.average(curve.is_reliable, weights=curve.patch_count)
    if curve.is_reliable.sum() < 2 or coverage < min_coverage:
        return False
    if curve.variance[curve.is_reliable].max() < MIN_VARIANCE_RATIO * curve.variance.min():
        return False
    design = np.stack([curve.level, np.ones_like(curve.level)], axis=1)
    parameters, _, line_cost = fit_variance(curve, design)
    constant_cost = fit_variance(curve, design[:, 1:])[2]
    expected = (design @ parameters)[curve.is_reliable]
    return bool(
        parameters[0] > 0
        and expected.max() > MIN_VARIANCE_RATIO * expected.min()
        and constant_cost > 3 * line_cost + MIN_CHI_SQUARED_DECREASE
    )


def estimate_variance_inflation(normalized_coefficients: np.ndarray, power: np.ndarray) -> float:
    """Return the noise power near the cutoff of a blur, over that in its weakest modes.

    Deconvolution amplifies the noise near the cutoff, where spatially correlated noise is
    strongest. Power that a too wide PSF cannot explain counts as noise too.

    Parameters
    ----------
    normalized_coefficients
        ``(patches, modes)`` in the basis of the blur, divided by the white-noise estimate.
    power
        ``(modes,)``, the power that the blur passes, ascending.
    """
    if len(normalized_coefficients) < 32:
        return 1.0
    texture = (normalized_coefficients[:, -5:] ** 2).sum(axis=1)
    sample = normalized_coefficients[np.argsort(texture)[: max(len(texture) // 3, 32)]]
    observed = np.median(sample**2, axis=0) / 0.455  # The median of chi-squared with one degree.
    is_reference = power >= 0.02 * power[-1]
    # A flat scene spectrum, as of point sources, bounds what the blur passes to weaker modes.
    scene_power = np.mean((observed / power)[is_reference][:6]) * power
    if (~is_reference).sum() < MODE_GROUP_SIZE:
        return 1.0
    # Medians over groups of modes ignore the few modes that an oriented scene excites.
    groups = sliding_window_view(np.flatnonzero(~is_reference), MODE_GROUP_SIZE)
    group_observed = np.median(observed[groups], axis=1)
    group_scene = np.median(scene_power[groups], axis=1)
    is_noise = group_observed > 4 * group_scene
    inflation = float(np.max(group_observed - group_scene, where=is_noise, initial=1))
    return inflation if inflation > MIN_VARIANCE_INFLATION + 8 / len(sample) ** 0.5 else 1.0
