"""The standard wavelengths of spectral bands, and the validation of others."""

import numpy as np
from numpy.typing import ArrayLike

from napari_unrolled_cs.core.arrays import as_numeric_array, require_finite
from napari_unrolled_cs.core.errors import Error

STANDARD_WAVELENGTHS = (
    453.5, 457.5, 462.0, 466.0, 471.5, 476.5, 481.5, 487.0, 492.5, 498.0, 504.0, 510.0, 516.0, 522.5,
    529.5, 536.5, 544.0, 551.5, 558.5, 567.5, 575.5, 584.5, 594.5, 604.0, 614.5, 625.0, 636.5, 648.0,
)  # fmt: skip
"""In nm: the 28 bands of the instrument of Meng, Ma and Yuan (ECCV 2020), the usual benchmark."""


def validate_wavelengths(wavelengths: ArrayLike) -> np.ndarray:
    """Return wavelengths as a read-only float64 vector.

    Parameters
    ----------
    wavelengths
        ``(bands,)``, strictly monotonic, in nm from 100 to 100,000.
    """
    values = np.array(
        require_finite(as_numeric_array(wavelengths, "list of wavelengths"), "list of wavelengths"),
        float,
    ).squeeze()
    if values.ndim != 1 or not (np.all(np.diff(values) > 0) or np.all(np.diff(values) < 0)):
        raise Error(
            "The wavelengths must be one list that rises or falls, with a value for each band, "
            f"but they are {np.array2string(values, threshold=8)}."
        )
    if values.min() < 100 or values.max() > 100_000:
        raise Error(
            f"The wavelengths must be in nm, but run from {values.min():g} to {values.max():g}."
        )
    values.flags.writeable = False
    return values
