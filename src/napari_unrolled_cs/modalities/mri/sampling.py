"""Simulated coil maps, and boolean sampling masks with the zero frequency at ``size // 2``."""

import bisect
from collections.abc import Callable

import numpy as np

from napari_unrolled_cs.core.arrays import get_central_slice

Size = tuple[int, int]


def make_mask(
    family: str, size: Size, ratio: float, calibration: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a boolean sampling mask.

    Parameters
    ----------
    family
        A key of ``MASK_FAMILIES``.
    size
        The height and width of k-space.
    ratio
        The approximate fraction of samples to keep.
    calibration
        The width of the fully sampled centre: columns for line masks, else a square.
    rng
        The source of randomness.
    """
    centre = np.zeros(size, bool)
    has_lines = family in ("cartesian", "equispaced")
    centre[
        slice(None) if has_lines else get_central_slice(size[0], calibration),
        get_central_slice(size[1], calibration),
    ] = 1
    centre[size[0] // 2, size[1] // 2] = True
    return np.ones(size, bool) if ratio >= 1 else MASK_FAMILIES[family](centre, ratio, rng)


def _compute_radii(size: tuple[int, ...]) -> np.ndarray:
    """Return each sample's distance from the centre, which is 1 at the middle of an edge."""
    return np.sqrt(
        sum(np.square(2 * frequencies) for frequencies in np.ix_(*map(_get_frequencies, size)))
    )


def _get_frequencies(size: int) -> np.ndarray:
    return np.fft.fftshift(np.fft.fftfreq(size))


def _make_radial_mask(centre: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Evenly spaced spokes, moved to the nearest samples."""
    rotation = rng.random()
    size = np.array(centre.shape)
    radii = np.arange(-size.max(), size.max() + 1) / (2 * size.max())

    def draw_spokes(count: int) -> np.ndarray:
        angles = np.pi * (np.arange(count) + rotation) / count
        directions = np.stack([np.sin(angles), np.cos(angles)])
        directions /= np.abs(directions).max(axis=0)
        coordinates = np.rint((directions * size[:, None])[..., None] * radii[::2]).astype(int)
        mask = centre.copy()
        mask[*(coordinates + size[:, None, None] // 2) % size[:, None, None]] = True
        return mask

    counts = range(1, 4 * size.max())
    return draw_spokes(
        1 + bisect.bisect(counts, ratio, key=lambda count: draw_spokes(count).mean())
    )


def _make_random_mask(centre: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Add random samples to ``centre``, with a density that decreases with the radius."""
    density = (1 + (_compute_radii(centre.shape) / 0.2) ** 2) ** -rng.uniform(0.9, 1.4)
    order = np.argsort(
        np.where(centre, -1, rng.exponential(size=centre.shape) / density), axis=None
    )
    mask = centre.copy()
    mask.flat[order[: round(ratio * centre.size)]] = True
    return mask


def _make_cartesian_mask(centre: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Whole columns at random."""
    return np.tile(_make_random_mask(centre.max(axis=0), ratio, rng), (len(centre), 1))


def _make_equispaced_mask(centre: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Every n-th column, as in parallel imaging. The central ones come on top of the ratio."""
    columns = centre.max(axis=0)
    acceleration = round(1 / ratio)
    columns[rng.integers(acceleration) :: acceleration] = True
    return np.tile(columns, (len(centre), 1))


def _make_poisson_mask(centre: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Poisson-disc sampling, with an exclusion radius that grows with the frequency."""
    order = rng.permutation(centre.size)
    coordinates = np.transpose(np.unravel_index(order, centre.shape)).tolist()
    # A jitter lets the density fall smoothly, although distances on a grid are few.
    relative_radii = (0.15 + _compute_radii(centre.shape).ravel()[order]) * rng.uniform(
        0.8, 1.2, centre.size
    )

    def sample_discs(slope: float) -> np.ndarray:
        squared_radii = np.square(slope * relative_radii).astype(int)
        max_radius = int(squared_radii.max() ** 0.5)
        offsets = np.arange(-max_radius, max_radius + 1) ** 2
        squared_distances = offsets[:, None] + offsets
        side = 2 * max_radius + 1
        discs = {
            squared_radius: squared_distances <= squared_radius
            for squared_radius in np.unique(squared_radii).tolist()
        }
        excluded = np.pad(np.zeros_like(centre), max_radius)
        mask = centre.copy()
        for (row, column), squared_radius in zip(coordinates, squared_radii.tolist(), strict=True):
            if not excluded[row + max_radius, column + max_radius]:
                mask[row, column] = True
                excluded[row : row + side, column : column + side] |= discs[squared_radius]
        return mask

    slope = ratio**-0.5
    for _ in range(8):
        mask = sample_discs(slope)
        relative_density = mask.mean() / ratio
        if abs(relative_density - 1) < 0.01 or centre.mean() >= ratio:
            break
        slope = min(slope * relative_density**0.6, min(centre.shape) / 4)
    return mask


MASK_FAMILIES: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "radial": _make_radial_mask,
    "random": _make_random_mask,
    "cartesian": _make_cartesian_mask,
    "equispaced": _make_equispaced_mask,
    "poisson": _make_poisson_mask,
}


def infer_mask(kspace: np.ndarray) -> np.ndarray:
    """Return the sampling mask of ``(coils, *grid)`` ``kspace``.

    An isolated zero in an acquired line counts as sampled.
    """
    nonzero = np.asarray(np.any(kspace != 0, axis=0))
    if not nonzero.any():  # an all-zero image
        return ~nonzero
    for axis in range(nonzero.ndim):
        lines = np.broadcast_to(nonzero.any(axis=axis, keepdims=True), nonzero.shape)
        if np.count_nonzero(nonzero) > 0.99 * np.count_nonzero(lines):
            return lines
    return nonzero


def find_calibration_region(mask: np.ndarray, max_size: int) -> list[slice]:
    """Return a fully sampled central box, grown on each side in turn.

    Parameters
    ----------
    mask
        The sampling mask of one frame.
    max_size
        The maximum side of the box, in samples.
    """
    bounds = np.array([[size // 2, size // 2 + 1] for size in mask.shape])
    for _ in range(max_size):
        for axis, side in np.ndindex(bounds.shape):
            candidate = bounds.copy()
            candidate[axis, side] += 2 * side - 1
            start, stop = candidate[axis]
            fits = start >= 0 and stop <= mask.shape[axis] and stop - start <= max_size
            if fits and mask[*(slice(*pair) for pair in candidate)].all():
                bounds = candidate
    return [slice(*pair) for pair in bounds.tolist()]


def is_corner_centred(weights: np.ndarray) -> bool:
    """Return whether ``weights``, magnitudes or sampling densities, peak at the corner."""
    central_slices = [get_central_slice(size, max(size // 16, 3)) for size in weights.shape]
    return bool(
        np.fft.fftshift(weights)[*central_slices].mean() > 2 * weights[*central_slices].mean()
    )


def centre_mask(mask: np.ndarray, ndim: int) -> np.ndarray:
    """Apply ``fftshift`` to the last ``ndim`` axes of ``mask`` if it is corner-centred."""
    density = mask.reshape(-1, *mask.shape[-ndim:]).mean(axis=0)
    return np.fft.fftshift(mask, range(-ndim, 0)) if is_corner_centred(density) else mask


def simulate_coil_maps(
    size: tuple[int, int], coil_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return complex64 ``(coil_count, H, W)`` maps of loop coils, with unit sum of squares.

    Parameters
    ----------
    size
        The height and width of the field of view, which the coils surround.
    coil_count
        The number of coils.
    rng
        The source of the coils' positions, decay and phases.
    """
    y, x = (np.linspace(-1, 1, extent, dtype=np.float32) for extent in size)
    angles = (
        2
        * np.pi
        * (np.arange(coil_count) + rng.uniform(0, coil_count) + rng.normal(0, 0.15, coil_count))
        / coil_count
    )
    centres = rng.uniform(1.1, 1.6, coil_count) * np.exp(1j * angles)
    offsets = x + 1j * y[:, None] - centres.astype(np.complex64)[:, None, None]
    maps = offsets * np.abs(offsets) ** np.float32(-rng.uniform(2, 3.5))
    maps *= np.exp(2j * np.pi * rng.random((coil_count, 1, 1))).astype(np.complex64)
    return maps / np.linalg.norm(maps, axis=0)
