"""The noise of a measurement."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class NoiseModel:
    """Poisson-Gaussian noise: ``variance = gain * max(signal - offset, 0) + read_std**2``.

    A solver gets it in the units of its samples. Estimators return it in the units of the data.
    """

    std: float
    """The one level that stands for the noise where it is taken as white and Gaussian. With
    photon noise this is the root mean square over the samples, weighted by their signal."""
    gain: float = 0.0
    """Counts for each photon. 0 means Gaussian noise of ``std``."""
    offset: float = 0.0
    """The sample value with no light. No image value lies below it if ``gain`` is positive."""
    read_std: float = 0.0
    """The standard deviation at ``offset``, if ``gain`` is positive."""

    def compute_variance(self, signal: np.ndarray | float) -> np.ndarray:
        """Return the noise variance at each value of the noise-free ``signal``."""
        read_std = self.read_std if self.gain else self.std
        return np.asarray(self.gain * np.maximum(signal - self.offset, 0) + read_std**2)

    def compute_photon_std(self, signal: "Tensor") -> "Tensor":
        """Return the standard deviation at each value of ``signal``, for a positive ``gain``."""
        return (self.gain * (signal - self.offset).clamp_min(0) + self.read_std**2).sqrt()

    def to_solver_units(self, scale: float, pedestal: float) -> "NoiseModel":
        """Return the model of ``(samples - pedestal) / scale``."""
        offset = (self.offset - pedestal) / scale if self.gain else 0.0
        return NoiseModel(self.std / scale, self.gain / scale, offset, self.read_std / scale)
