"""The detector offsets of a coded snapshot's bands."""

import math

from napari_unrolled_cs.core.lazy import Array


def compute_total_shift(band_count: int, step: float) -> int:
    """Return ``⌈|step| · (band_count − 1)⌉``, the snapshot's excess length in pixels."""
    return math.ceil(round(abs(step) * (band_count - 1), 6))


def compute_taps(band_count: int, step: float) -> list[tuple[int, int, float]]:
    """Return the ``(band, offset, weight)`` taps. A band at a fractional offset has two.

    Parameters
    ----------
    band_count
        The number of bands.
    step
        The shift between adjacent bands, in pixels. It is 0 or more.
    """
    taps = []
    for band in range(band_count):
        offset, fraction = divmod(round(band * step, 6), 1)
        taps.append((band, int(offset), 1 - fraction))
        if fraction > 0:
            taps.append((band, int(offset) + 1, fraction))
    return taps


def unshift_masks(masks: Array, step: float) -> list[Array]:
    """Crop each band's mask to the image's columns, at whole-pixel offsets.

    Parameters
    ----------
    masks
        ``(..., bands, H, snapshot width)``, in detector coordinates.
    step
        The shift between adjacent bands, in pixels. It is 0 or more.
    """
    band_count = masks.shape[-3]
    width = masks.shape[-1] - compute_total_shift(band_count, step)
    return [masks[..., band, :, int(band * step) :][..., :width] for band in range(band_count)]
