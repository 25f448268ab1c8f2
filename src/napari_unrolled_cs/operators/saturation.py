"""Detection of the level at which a detector clips."""

import numpy as np

MIN_SATURATED_COUNT = 4
MIN_HISTOGRAM_PEAK_RATIO = 3


def detect_saturation_level(data: np.ndarray) -> float | None:
    """Return the maximum of `data` if its histogram has a peak there, else None. Ignores NaN."""
    maximum = np.fmax.reduce(data, axis=None)
    count = np.count_nonzero(data == maximum)
    if count < MIN_SATURATED_COUNT:
        return None
    lower_values = data[data < maximum]
    if not lower_values.size:
        return None
    next_count = np.count_nonzero(lower_values == lower_values.max())
    return float(maximum) if count > MIN_HISTOGRAM_PEAK_RATIO * next_count else None
