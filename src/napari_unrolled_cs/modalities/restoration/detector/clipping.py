"""Detection of clipped values, and of data that contain no noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MIN_TIE_FRACTION = 0.35


def is_clipped_at_minimum(patches: np.ndarray) -> bool:
    """Return whether ``(count, pixels)`` patches are clipped at 0, and not low photon counts."""
    zero_fraction = (patches == 0).mean(axis=1)
    dark_values = patches[zero_fraction > 0.2]
    dark_values = dark_values[dark_values > 0]
    return bool(dark_values.size and np.median(dark_values) > 2.5 * dark_values.min())


def is_noiseless(planes: np.ndarray) -> bool:
    """Return whether the non-constant parts of `planes` have too many ties to contain noise.

    This holds for rendered text and point sources. It does not for coarsely quantised noise, such
    as low photon counts, where most differences are one or two quantisation steps. `planes` is
    ``(planes, rows, columns)``, NaN where it is invalid.
    """
    height, width = (min(size, 8) for size in planes.shape[1:])
    windows = sliding_window_view(planes, (height, width), axis=(1, 2))[:, ::height, ::width]
    patches = windows.reshape(-1, height, width)
    is_varying = np.fmax.reduce(patches, axis=(1, 2)) > np.fmin.reduce(patches, axis=(1, 2))
    patches = patches[np.flatnonzero(is_varying)[:: is_varying.sum() // 1024 + 1]]
    if not len(patches):
        return True
    steps = np.hstack([np.diff(patches, axis=axis).reshape(len(patches), -1) for axis in (1, 2)])
    steps = np.abs(steps)
    tie_counts = (steps == 0).sum(axis=1)
    pair_counts = (steps >= 0).sum(axis=1)
    if tie_counts.sum() < MIN_TIE_FRACTION * pair_counts.sum():
        return False
    nonzero_steps = steps[steps > 0]
    if not len(nonzero_steps) or nonzero_steps.max() < 1.5 * nonzero_steps.min():
        return True
    quantum = np.nanmin(np.diff(np.unique(patches)))
    is_quantised_noise = np.median(nonzero_steps) < 2.5 * quantum
    # Noise that is clipped in part of the image leaves other patches without ties.
    is_clipped_noise = np.mean(tie_counts < 0.05 * pair_counts) > 0.15
    return not (is_quantised_noise or is_clipped_noise)
