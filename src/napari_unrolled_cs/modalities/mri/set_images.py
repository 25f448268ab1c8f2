"""Combining the images of several sets of coil maps, without losing the individual images."""

import numpy as np


def combine_set_images(images: np.ndarray) -> np.ndarray:
    """Combine the images of all sets into one.

    Parameters
    ----------
    images
        Real or complex ``(sets, ...)``.

    Returns
    -------
    numpy.ndarray
        The root sum of squares over the sets, with the phase of the first set. For orthonormal
        maps, its magnitude equals the root sum of squares of the coil images.
    """
    magnitudes = np.abs(images)
    phase = np.ones_like(images[0])
    np.divide(images[0], magnitudes[0], out=phase, where=magnitudes[0] > 1e-30)
    return np.asarray(phase * np.hypot.reduce(magnitudes, axis=0))


def pack_set_images(images: np.ndarray) -> np.ndarray:
    """Concatenate the combined image and the images of all sets along the rows.

    The first set is stored as its difference from the combined image, so an array that is zero
    beyond the combined image unpacks to that image in the first set.

    Parameters
    ----------
    images
        Floating-point ``(sets, ..., H, W)``.

    Returns
    -------
    numpy.ndarray
        ``(..., (sets + 1) * H, W)``, with the combined image in the first ``H`` rows.
    """
    combined = combine_set_images(images)
    return np.concatenate([combined, images[0] - combined, *images[1:]], axis=-2)


def unpack_set_images(packed: np.ndarray, set_count: int) -> np.ndarray:
    """Invert :func:`pack_set_images`, and return ``packed`` as ``(set_count, ..., H, W)``."""
    combined, difference, *others = np.split(packed, set_count + 1, axis=-2)
    return np.stack([combined + difference, *others])


def pad_map_sets(maps: np.ndarray, set_count: int) -> np.ndarray:
    """Append sets of zeros to the first axis of ``maps``, until it has at least ``set_count``."""
    if len(maps) >= set_count:
        return maps
    return np.pad(maps, [(0, set_count - len(maps))] + [(0, 0)] * (maps.ndim - 1))
