"""Conversion of a PSF as users have it to a centred kernel without a background."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

MIN_CENTER_OFFSET = 0.75


class PreparedPsf(NamedTuple):
    """A corrected PSF, and one sentence for each correction."""

    psf: np.ndarray
    notes: list[str]


def prepare_psf(psf: np.ndarray) -> PreparedPsf:
    """Correct the origin, the background and the centre of a PSF, keeping its shape.

    Motion blurs, shifts, box blurs, lensless PSFs and centred computed PSFs are not changed.

    Parameters
    ----------
    psf
        ``(Y, X)`` or ``(Z, Y, X)`` in float64, with a positive sum.
    """
    # SciPy is imported only here, so that opening a file does not load it.
    from scipy import ndimage

    from napari_unrolled_cs.modalities.restoration import psf_background, psf_geometry

    notes = []
    if psf_geometry.has_corner_origin(psf):
        psf = np.fft.fftshift(psf)
        notes.append("The PSF had its origin at index 0 (FFT layout), and was centred.")
    if background := psf_background.detect_background(psf):
        spot = psf_background.subtract_background(psf, background)
        if spot.sum() > 0:
            psf = spot
            notes.append(
                f"A background of {background.level:.4g} with a noise standard deviation of "
                f"{background.noise_std:.3g} was removed from the PSF."
            )
    origin = np.array(psf.shape) // 2
    center = None if psf[*origin] == psf.max() else psf_geometry.find_spot_center(psf)
    if center is not None:
        offset = np.where(np.abs(center - origin) > MIN_CENTER_OFFSET, np.rint(center - origin), 0)
        if offset.any():
            psf = ndimage.shift(psf, -offset, order=0)
            notes.append(
                f"The PSF's peak was {format_vector(offset)} pixels from shape // 2, and was centred."
            )
    return PreparedPsf(psf, [f"{note} keep_psf switches this off." for note in notes])


def format_vector(values: Iterable[float]) -> str:
    """Return ``values`` in parentheses, with four significant digits."""
    return "(" + ", ".join(f"{value:.4g}" for value in values) + ")"
