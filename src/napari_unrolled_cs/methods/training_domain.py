"""Warnings for a problem that lies outside the range that its weights were trained on."""

from napari_unrolled_cs.weights.cards import ModelCard

MAX_NOISE_FRACTION = 0.8
"""Of the largest noise level in training. Networks saw few examples above it."""
MIN_BLEND_HEADROOM = 4


def check_noise_range(card: ModelCard | None, noise_std: float) -> list[str]:
    """Return a warning if the noise is well above the range in training.

    Parameters
    ----------
    card
        None for a PyTorch checkpoint, which is taken to be trained without noise.
    noise_std
        As a fraction of the intensity scale.
    """
    max_noise_std = card.noise[1] if card else 0.0
    if noise_std <= max(1.25 * max_noise_std, 0.02):
        return []
    return [
        f"The noise is {noise_std:.0%} of the intensity scale, "
        f"and these weights were trained up to {max_noise_std:.0%}."
    ]


def compute_noise_headroom(card: ModelCard, noise_std: float) -> float:
    """Return the divisor of the samples that brings their noise into the range in training.

    Networks were trained on images of low contrast too, and amplify noise beyond that range.

    Parameters
    ----------
    card
        Of the weights.
    noise_std
        As a fraction of the intensity scale.
    """
    max_noise_std = MAX_NOISE_FRACTION * card.noise[1]
    return max(noise_std / max_noise_std, 1.0) if max_noise_std else 1.0


def compute_linear_weight(headroom: float) -> float:
    """Return the weight of the linear estimate in a network's image, from 0 to 0.5.

    Far above the noise in training, the two have errors of equal size that partly cancel.

    Parameters
    ----------
    headroom
        From `compute_noise_headroom`.
    """
    return min(max(headroom / MIN_BLEND_HEADROOM - 1, 0), 1) / 2


def check_ratio_range(card: ModelCard, ratio: float) -> list[str]:
    """Return a warning if the sampling ratio is outside the range in training.

    Parameters
    ----------
    card
        The model card of the weights.
    ratio
        Samples per pixel.
    """
    if not card.ratios or 0.9 * card.ratios[0] <= ratio <= 1.1 * card.ratios[1]:
        return []
    min_ratio, max_ratio = card.ratios
    return [
        f"The ratio is {ratio:.1%}, "
        f"and these weights were trained from {min_ratio:.0%} to {max_ratio:.0%}."
    ]
