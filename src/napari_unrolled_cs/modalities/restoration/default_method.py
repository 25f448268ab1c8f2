"""The default method of a degraded image, once its noise is known."""

from collections.abc import Sequence

from napari_unrolled_cs.modalities.restoration.measurement import Degraded
from napari_unrolled_cs.operators.noise_model import NoiseModel

CORE_RADIUS = 12
MIN_CORE_FLUX = 0.9
"""The fraction of the PSF within `CORE_RADIUS` pixels. ``unrolled-rl`` knows no wider blur."""


def select_default_method(measurement: Degraded, noise: Sequence[NoiseModel]) -> str | None:
    """Return ``unrolled-rl`` to deconvolve ``measurement`` if each channel has photon ``noise``."""
    if measurement.spatial_ndim == 3:  # the network always estimates what lies beyond the borders
        return None if measurement.boundary == "unknown" else "richardson-lucy"
    is_deconvolution = measurement.psf is not None and measurement.factor == 1
    if not (is_deconvolution and all(model.gain > 0 for model in noise)):
        return None
    if measurement.boundary != "unknown" or measurement.frame_shape[: -measurement.spatial_ndim]:
        return None
    kernels = measurement.kernels
    core = [
        slice(max(size // 2 - CORE_RADIUS, 0), size // 2 + CORE_RADIUS + 1)
        for size in kernels.shape[-2:]
    ]
    is_compact = kernels[..., core[0], core[1]].clip(0).sum() >= MIN_CORE_FLUX * abs(kernels).sum()
    return "unrolled-rl" if is_compact else None
