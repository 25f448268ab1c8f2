"""Detection and replacement of spikes in k-space, which put stripes across the image."""

import numpy as np

from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.modalities.mri.measurement import KSpace
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.physics import CorrectedFrame

MIN_POWER_RATIO = 100
"""Of a spike to the sample at the negated frequency, and to the mean of its neighbours."""
MIN_NEIGHBOUR_COUNT = 4
WINDOW_RADIUS = 2
MIN_ENERGY_FRACTION = 1e-7
"""Weaker samples are harmless, and may be rounding errors."""
MAX_ENERGY_FRACTION = 0.9
"""A stronger sample may be the mean of a uniform object with a linear phase."""


def load_corrected_frame(kspace: KSpace, noise: NoiseModel, index: Index) -> CorrectedFrame:
    """Read one frame, and replace its spikes by zero or, for a real image, by Hermitian symmetry.

    The spectrum of an object is smooth unless the object is periodic, and its peaks then come in
    pairs at opposite frequencies. A spike is a sample that contradicts both. For a real image,
    it is an isolated violation of Hermitian symmetry.

    Parameters
    ----------
    kspace
        Nothing is replaced with ``keep_defects``, or in a volume that is undersampled in depth.
    noise
        Unused: the neighbours of a sample include the noise.
    index
        The frame's position in the stack.
    """
    samples = kspace.load_frame(index)
    if kspace.keep_defects or kspace.layout.encoded_depth:
        return CorrectedFrame(samples)
    power = np.einsum("dchw,dchw->dhw", samples.real, samples.real)
    power += np.einsum("dchw,dchw->dhw", samples.imag, samples.imag)
    mirrored_power = _mirror_frequencies(power)
    is_paired = (power > 0) & (mirrored_power > 0)
    is_hermitian = kspace.real and kspace.coils == 1 and kspace.coil_maps is None
    if is_hermitian and is_paired.any():
        asymmetry = samples[:, 0] - _mirror_frequencies(samples[:, 0]).conj()
        excess = is_paired * (asymmetry.real**2 + asymmetry.imag**2)
        threshold = MIN_POWER_RATIO * np.median(excess[is_paired][::7])
        is_candidate = (excess > threshold) & (power > mirrored_power)
    else:
        excess = power
        is_candidate = is_paired & (power > MIN_POWER_RATIO * mirrored_power)
    depths, rows, columns = _select_spikes(is_candidate, excess, power.sum(axis=(1, 2)))
    if not len(depths):
        return CorrectedFrame(samples)
    corrected = samples.copy()
    corrected[depths, :, rows, columns] = is_hermitian * samples[depths, :, -rows, -columns].conj()
    return CorrectedFrame(corrected, {"saturated": 0, "outliers": len(depths)})


def _mirror_frequencies(values: np.ndarray) -> np.ndarray:
    return np.roll(values[:, ::-1, ::-1], 1, axis=(1, 2))


def _select_spikes(is_candidate: np.ndarray, excess: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return the ``(3, count)`` indices of the candidates that far exceed their neighbours.

    Parameters
    ----------
    is_candidate
        ``(depth, H, W)``.
    excess
        The power that symmetry does not explain, of the same shape. It is 0 where unknown.
    energy
        Of each slice, ``(depth,)``.
    """
    indices = np.array(np.unravel_index(np.flatnonzero(is_candidate), excess.shape))
    depths, rows, columns = indices[..., None, None]
    offsets = np.arange(-WINDOW_RADIUS, WINDOW_RADIUS + 1)
    _, height, width = excess.shape
    windows = excess[depths, (rows + offsets[:, None]) % height, (columns + offsets) % width]
    windows[:, WINDOW_RADIUS, WINDOW_RADIUS] = 0
    neighbour_counts = np.count_nonzero(windows, axis=(1, 2))
    peaks = excess[*indices]
    fractions = peaks / energy[indices[0]]
    is_spike = neighbour_counts * peaks > MIN_POWER_RATIO * windows.sum(axis=(1, 2))
    is_spike &= neighbour_counts >= MIN_NEIGHBOUR_COUNT
    is_spike &= (fractions > MIN_ENERGY_FRACTION) & (fractions < MAX_ENERGY_FRACTION)
    return indices[:, is_spike]
