"""The k-space of an ISMRMRD file from which one set of coil maps per slice is estimated."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.arrays import get_central_index
from napari_unrolled_cs.io.mrd_header import Encoding
from napari_unrolled_cs.io.mrd_readouts import Counters, assemble_kspace, get_counter, get_samples

TIME_COUNTERS = ("repetition", "phase")
"""Their images have the same contrast, so their lines can be averaged."""
REGION_SIZE = 24
MIN_REGION_SIZE = 6
"""The largest and the smallest side of the central region that ESPIRiT uses."""
PHASE_FACTORS = (1, 1j, -1, -1j)


def assemble_calibration(
    records: np.ndarray, counters: Counters, encoding: Encoding, ndim: int
) -> np.ndarray:
    """Return ``([slices,] coils, *grid)``, which all other stack axes share.

    Shared maps preserve the phase differences between echoes and between flow encodings.

    Parameters
    ----------
    records
        The calibration readouts, or else those of the images.
    counters
        The stack axes of the images.
    encoding
        The matrix size and the centre lines of ``records``.
    ndim
        The number of encoded axes: 2 or 3.
    """
    slice_counters = {name: values for name, values in counters.items() if name == "slice"}
    calibration = assemble_kspace(records, slice_counters, encoding, ndim)
    pooled_names = {*TIME_COUNTERS} - {encoding.diffusion_counter} | {"slice"}
    contrast_counters = {
        name: np.unique(get_counter(records["head"], name))
        for name in counters
        if name not in pooled_names
    }
    if all(len(values) == 1 for values in contrast_counters.values()):
        return calibration
    frame_shape = calibration.shape[-ndim - 1 :]
    slices = calibration.reshape(-1, *frame_shape)
    contrasts = assemble_kspace(records, contrast_counters | slice_counters, encoding, ndim)
    contrasts = contrasts.reshape(-1, *slices.shape)
    for index in range(len(slices)):
        if (combined := _combine_contrasts(contrasts[:, index])) is not None:
            slices[index] = combined
    return slices.reshape(calibration.shape)


def recenter_encoding(records: np.ndarray, encoding: Encoding) -> Encoding:
    """Return ``encoding`` with the centre lines of the separate calibration scan ``records``.

    Its lines are numbered either like those of the image, or from 0. The strongest one decides.
    """
    peak_index = np.argmax([np.abs(get_samples(record)).max() for record in records])

    def find_center(step: int, size: int, center: int | None) -> int | None:
        counter = get_counter(records["head"], f"kspace_encode_step_{step}")
        if counter.min() > 0 or counter.max() == 0:
            return center
        candidates = (center or size // 2, int(counter.max() + 1) // 2)
        return min(candidates, key=lambda candidate: abs(candidate - counter[peak_index]))

    centers = (
        find_center(2, encoding.encoded_shape[0], encoding.center_indices[0]),
        find_center(1, encoding.encoded_shape[2], encoding.center_indices[1]),
    )
    return replace(encoding, center_indices=centers)


def _combine_contrasts(contrasts: np.ndarray) -> np.ndarray | None:
    """Sum ``(contrasts, coils, *grid)`` with the phase factors that cancel the least tissue.

    Any linear combination has the same coil maps, but a plain mean cancels opposed-phase fat.
    Returns None if no contrast has a complete centre of its own.
    """
    grid = contrasts.shape[2:]
    region = get_central_index(grid, tuple(min(size, REGION_SIZE) for size in grid))
    core = get_central_index(grid, tuple(min(size, MIN_REGION_SIZE) for size in grid))
    masks = np.asarray(contrasts.any(axis=1))
    densest_mask = max(masks, key=lambda mask: (mask[core].all(), mask[region].sum()))
    if not densest_mask[core].all():
        return None
    indices = [
        index for index, mask in enumerate(masks) if (mask[region] == densest_mask[region]).all()
    ]
    images = np.fft.ifftn(contrasts[region][indices].astype(complex), axes=range(-len(grid), 0))
    eps = 1e-3 * np.square(np.abs(images)).sum(axis=1).max()
    combined = np.zeros_like(contrasts[0])
    combined_image = np.zeros_like(images[0])
    for index, image in zip(indices, images, strict=True):
        candidates = combined_image + np.multiply.outer(PHASE_FACTORS, image)
        log_energies = np.log(np.square(np.abs(candidates)).sum(axis=1) + eps)
        best_index = int(log_energies.reshape(len(candidates), -1).sum(axis=1).argmax())
        combined_image = candidates[best_index]
        combined += PHASE_FACTORS[best_index] * contrasts[index]
    return np.asarray(combined * masks[indices].all(axis=0) / len(indices))
