"""The learned activations of a denoiser, for plots. Torch is imported only on use."""

import os

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.method import SplineCurves


def learned_splines(weights: str | os.PathLike[str] = "spline-5") -> SplineCurves:
    """Return the learned spline activations of a plug-and-play denoiser.

    Parameters
    ----------
    weights
        A built-in name, or the path of a denoiser's weights.

    Returns
    -------
    list of tuple
        For each layer, the knots and the values at them, both ``(channels, knots)``.
    """
    from napari_unrolled_cs.methods.spline_pnp.solver import load_denoiser
    from napari_unrolled_cs.operators.devices import select_device
    from napari_unrolled_cs.weights.loading import load_weights

    denoiser = load_denoiser(load_weights(os.fspath(weights)), select_device("cpu"))
    curves = denoiser.compute_curves()
    if not curves:
        raise Error(f"The weights {weights} have ReLUs, and no splines.")
    return curves
