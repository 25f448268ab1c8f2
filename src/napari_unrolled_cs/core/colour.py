"""True-colour rendering of spectral cubes."""

import numpy as np

from napari_unrolled_cs.core.lazy import Array, load_array

# The CIE 1931 2° observer, in the fit of Wyman, Sloan and Shirley (JCGT 2013): for each of
# X, Y and Z, Gaussian lobes as (amplitude, centre in nm, width below the centre, width above it).
_LOBES = (
    ((1.056, 599.8, 37.9, 31.0), (0.362, 442.0, 16.0, 26.7), (-0.065, 501.1, 20.4, 26.2)),
    ((0.821, 568.8, 46.9, 40.5), (0.286, 530.9, 16.3, 31.1)),
    ((1.217, 437.0, 11.8, 36.0), (0.681, 459.0, 26.0, 13.8)),
)
_SRGB_FROM_XYZ = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.204, 1.057]]
)


LOOKUP_TABLE_SIZE = 2**14
_LINEAR_VALUES = np.linspace(0, 1, LOOKUP_TABLE_SIZE)
_SRGB_LOOKUP_TABLE = np.rint(
    255
    * np.where(
        _LINEAR_VALUES < 0.0031308,
        12.92 * _LINEAR_VALUES,
        1.055 * _LINEAR_VALUES ** (1 / 2.4) - 0.055,
    )
).astype(np.uint8)
"""sRGB's transfer curve, as a table."""


def compute_colour_matching_functions(wavelengths: np.ndarray) -> np.ndarray:
    """Return the CIE 1931 functions, ``(3, bands)``, at ``wavelengths`` in nm."""
    return np.array([sum(_evaluate_lobe(wavelengths, *lobe) for lobe in lobes) for lobes in _LOBES])


def _evaluate_lobe(
    wavelengths: np.ndarray, amplitude: float, centre: float, lower_width: float, upper_width: float
) -> np.ndarray:
    widths = np.where(wavelengths < centre, lower_width, upper_width)
    return np.asarray(amplitude * np.exp(-0.5 * ((wavelengths - centre) / widths) ** 2))


def covers_visible_range(wavelengths: np.ndarray | None) -> bool:
    """Return whether ``wavelengths``, in nm, include a blue, a green and a red band."""
    return wavelengths is not None and bool(
        np.histogram(wavelengths, [410, 480, 570, 680])[0].all()
    )


def render_true_colour(cube: Array, wavelengths: np.ndarray) -> np.ndarray:
    """Render a cube as uint8 sRGB of shape ``(..., H, W, 3)``.

    A flat spectrum is grey, whatever part of the visible range the bands cover, and the
    brightest 0.3% of the pixels saturate.

    Parameters
    ----------
    cube
        ``(..., bands, H, W)``, in any linear unit.
    wavelengths
        ``(bands,)``, in nm.
    """
    weights = _SRGB_FROM_XYZ @ (
        compute_colour_matching_functions(wavelengths) * np.abs(np.gradient(wavelengths))
    )
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    frames = [
        np.tensordot(weights, load_array(cube[index]), 1) for index in np.ndindex(cube.shape[:-3])
    ]
    linear_rgb = np.moveaxis(np.reshape(frames, cube.shape[:-3] + frames[0].shape), -3, -1)
    data_range = np.percentile(linear_rgb[..., ::3, ::3, :].max(axis=-1), 99.7) or 1
    table_indices = (
        (linear_rgb * np.float32((LOOKUP_TABLE_SIZE - 1) / data_range))
        .clip(0, LOOKUP_TABLE_SIZE - 1)
        .astype(np.uint16, order="C")
    )
    return _SRGB_LOOKUP_TABLE[table_indices]
