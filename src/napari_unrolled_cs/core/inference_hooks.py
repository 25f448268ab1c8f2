"""What the session needs to know of a modality, beyond its operator."""

from dataclasses import dataclass
from enum import IntEnum


class Verdict(IntEnum):
    """How well a frame's image explains its data. Larger is worse."""

    PASSED = 0
    FAILED = 1
    UNEXPLAINED = 2
    """Failed, with a cause that the fallback method would hide and not correct."""
    GROSS = 3


@dataclass(frozen=True)
class InferenceHooks:
    """How a modality's data are normalised, and how its results are checked against them."""

    removes_pedestal: bool = False
    """Whether a large constant is subtracted from the image before a solver, and added after it."""
    max_pedestal_residual: float | None = None
    """If set, a pedestal is removed only if a constant image leaves less of the data's energy."""
    fallback_method: str | None = "linear"
    """The method that takes over a frame that the default method does not explain."""
    volume_fallback_method: str | None = None
    """Replaces ``fallback_method`` for images with three spatial axes."""
    fallback_fits_any_data: bool = False
    """Whether the fallback has a small residual with a wrong forward model too. A gross misfit is
    then decided by the default method alone."""
    misfit_causes: str = "the forward model is not that of these data"
    """The likely causes of a gross misfit, as the end of a sentence."""

    def get_fallback_method(self, spatial_ndim: int) -> str | None:
        """Return the name of the fallback for images with ``spatial_ndim`` spatial axes."""
        volume_method = self.volume_fallback_method if spatial_ndim == 3 else None
        return volume_method or self.fallback_method
