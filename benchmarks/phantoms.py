"""Fluorescence phantoms drawn from geometric primitives, and the Richardson-Lucy baseline.

The module shares no code with the training data or with the solvers that it scores.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage, signal, spatial

PHANTOM_KINDS = ("nuclei", "membranes", "beads", "filaments")
CAMERA_GAIN = 2.0
CAMERA_OFFSET = 100.0
CAMERA_READ_NOISE = 3.0
BACKGROUND_FRACTION = 0.01


@dataclass(frozen=True)
class Phantom:
    """A simulated acquisition.

    Attributes
    ----------
    data
        Camera counts, float32 with integer values.
    ground_truth
        The object in the field of view, in counts, including the camera offset.
    psf
        The PSF, with unit sum and its centre at ``shape // 2``.
    """

    data: np.ndarray
    ground_truth: np.ndarray
    psf: np.ndarray


def simulate_phantom(
    kind: str,
    shape: Sequence[int],
    psf: np.ndarray,
    peak_photons: float,
    seed: int = 0,
    anisotropy: float = 2.0,
) -> Phantom:
    """Image a scene that exceeds the field of view by the support of the PSF.

    Parameters
    ----------
    kind
        One of `PHANTOM_KINDS`.
    shape
        The field of view, ``(Y, X)`` or ``(Z, Y, X)``.
    psf
        The PSF, with as many axes as `shape`.
    peak_photons
        The expected photon count of the brightest pixel of the blurred image.
    seed
        The seed of the scene and of the noise.
    anisotropy
        The distance between planes, in lateral pixels.
    """
    if kind not in PHANTOM_KINDS:
        raise ValueError(f"kind must be one of {PHANTOM_KINDS}, got {kind!r}.")
    if len(shape) not in (2, 3) or psf.ndim != len(shape):
        raise ValueError(f"shape {shape} and psf {psf.shape} must both have 2 or 3 axes.")
    rng = np.random.default_rng([seed, PHANTOM_KINDS.index(kind)])
    psf = psf / psf.sum()
    scene_shape = tuple(np.add(shape, psf.shape) - 1)
    spacing = np.array([anisotropy, 1.0, 1.0])[-len(shape) :]
    draw_scene = {
        "nuclei": _draw_nuclei,
        "membranes": _draw_membranes,
        "beads": _draw_beads,
        "filaments": _draw_filaments,
    }[kind]
    scene = draw_scene(scene_shape, spacing, rng)
    scene = scene / scene.max() + BACKGROUND_FRACTION * (0.1 if kind == "beads" else 1)
    blurred = signal.fftconvolve(scene, psf, mode="valid")
    scale = peak_photons / blurred.max()
    counts = CAMERA_GAIN * rng.poisson(scale * blurred)
    counts += rng.normal(CAMERA_OFFSET, CAMERA_READ_NOISE, counts.shape)
    ground_truth = CAMERA_GAIN * scale * scene[_get_field_of_view(shape, psf.shape)] + CAMERA_OFFSET
    return Phantom(np.rint(counts).astype(np.float32), ground_truth.astype(np.float32), psf)


def compute_psnr(image: np.ndarray, phantom: Phantom) -> float:
    """Return the PSNR of `image` in dB, relative to the ground truth's peak above the offset."""
    squared_error = np.mean(np.square(image - phantom.ground_truth), dtype=np.float64)
    return 10 * math.log10((phantom.ground_truth.max() - CAMERA_OFFSET) ** 2 / squared_error)


def compute_oracle_baseline(phantom: Phantom, max_iterations: int = 120) -> tuple[np.ndarray, int]:
    """Run unaccelerated Richardson-Lucy, and select the iterate closest to the ground truth.

    The object is also estimated beyond the borders, and the true camera offset is subtracted.

    Returns
    -------
    image
        The best of the first `max_iterations` iterates, including the offset.
    iteration_count
        Its number of iterations.
    """
    data = np.maximum(phantom.data - CAMERA_OFFSET, 0)
    psf_shape = phantom.psf.shape
    grid = [fft.next_fast_len(int(size), real=True) for size in np.add(data.shape, psf_shape) - 1]
    transfer = fft.rfftn(phantom.psf.astype(np.float32), grid)
    valid = tuple(slice(k - 1, k - 1 + n) for n, k in zip(data.shape, psf_shape, strict=True))
    field_of_view = _get_field_of_view(data.shape, psf_shape)

    def apply_adjoint(values: np.ndarray) -> np.ndarray:
        padded = np.zeros(grid, np.float32)
        padded[valid] = values
        return fft.irfftn(fft.rfftn(padded) * transfer.conj(), grid)

    sensitivity = np.maximum(apply_adjoint(np.ones_like(data)), 1e-4)
    estimate = np.full(grid, data.mean(), np.float32)
    best_image = phantom.data
    best_psnr = -math.inf
    best_count = 0
    for iteration_count in range(1, max_iterations + 1):
        blurred = np.maximum(fft.irfftn(fft.rfftn(estimate) * transfer, grid)[valid], 1e-6)
        estimate *= 1 + apply_adjoint(data / blurred - 1) / sensitivity
        np.maximum(estimate, 1e-12, out=estimate)
        image = estimate[field_of_view] + CAMERA_OFFSET
        psnr = compute_psnr(image, phantom)
        if psnr > best_psnr:
            best_image = image
            best_psnr = psnr
            best_count = iteration_count
    return best_image, best_count


def _get_field_of_view(shape: Sequence[int], psf_shape: Sequence[int]) -> tuple[slice, ...]:
    starts = [(size - 1) // 2 for size in psf_shape]
    return tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))


def _sample_points(extent: np.ndarray, distance: float, rng: np.random.Generator) -> np.ndarray:
    """Return (N, ndim) points that are at least `distance` apart, by rejection sampling."""
    candidate_count = math.ceil(3 * np.prod(extent / distance + 1))
    candidates = rng.uniform(-distance / 2, extent + distance / 2, (candidate_count, len(extent)))
    neighbors = spatial.KDTree(candidates).query_ball_point(candidates, distance)
    accepted = np.zeros(candidate_count, bool)
    for index, indices in enumerate(neighbors):
        accepted[index] = not accepted[indices].any()
    return candidates[accepted]


def _get_coordinates(shape: tuple[int, ...], spacing: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.indices(shape), 0, -1) * spacing


def _sample_texture(
    shape: tuple[int, ...], sigma: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    texture = ndimage.gaussian_filter(rng.standard_normal(shape), sigma, mode="wrap")
    return texture / texture.std()


def _draw_nuclei(
    shape: tuple[int, ...], spacing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw rotated ellipsoids with chromatin texture and one dark nucleolus each."""
    coordinates = _get_coordinates(shape, spacing)
    scene = np.zeros(shape)
    for center in _sample_points(shape * spacing, 32, rng):
        box = tuple(
            slice(max(int((position - 20) / step), 0), int((position + 20) / step) + 1)
            for position, step in zip(center, spacing, strict=True)
        )
        rotation = np.linalg.qr(rng.standard_normal((len(shape), len(shape))))[0]
        local = (coordinates[box] - center) @ rotation / rng.uniform(9, 16, len(shape))
        body = np.clip(12 * (1 - np.linalg.norm(local, axis=-1)), 0, 1)
        nucleolus_distance = np.linalg.norm(local - rng.uniform(-0.4, 0.4, len(shape)), axis=-1)
        body *= 1 - 0.7 * np.clip(12 * (0.28 - nucleolus_distance), 0, 1)
        scene[box] += rng.uniform(0.4, 1) * body
    return scene * np.exp(0.25 * _sample_texture(shape, 1.5 / spacing, rng))


def _draw_membranes(
    shape: tuple[int, ...], spacing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the boundaries of warped Voronoi cells, with a dim cytoplasm."""
    coordinates = _get_coordinates(shape, spacing)
    for axis in range(len(shape)):
        coordinates[..., axis] += 1.2 * _sample_texture(shape, 7 / spacing, rng)
    centers = _sample_points(shape * spacing, 24, rng)
    distances, indices = spatial.KDTree(centers).query(coordinates, k=2)
    brightness = rng.uniform(0.4, 1, len(centers) + 1)[indices]
    boundary = np.exp(-0.5 * (np.diff(distances)[..., 0] / 1.6) ** 2)
    return boundary * brightness.mean(axis=-1) + 0.05 * brightness[..., 0]


def _draw_beads(
    shape: tuple[int, ...], spacing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw sub-resolution beads at uniformly random subpixel positions."""
    count = max(math.prod(shape) // (400 if len(shape) == 2 else 2500), 4)
    points = rng.uniform(0, shape, (count, len(shape)))
    return _rasterize_points(points, rng.uniform(0.3, 1, count), shape, spacing)


def _draw_filaments(
    shape: tuple[int, ...], spacing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw worm-like chains of 100 pixels in steps of a quarter pixel."""
    count = max(math.prod(shape) // (800 if len(shape) == 2 else 6000), 4)
    tangents = rng.normal(0, 1, (count, 1, len(shape)))
    tangents = tangents + rng.normal(0, 0.04, (count, 400, len(shape))).cumsum(axis=1)
    tangents /= np.linalg.norm(tangents, axis=-1, keepdims=True)
    paths = 0.25 * tangents.cumsum(axis=1) / spacing
    paths += rng.uniform(0, shape, (count, 1, len(shape))) - paths[:, 200:201]
    weights = np.repeat(rng.uniform(0.3, 1, count), 400)
    return _rasterize_points(paths.reshape(-1, len(shape)), weights, shape, spacing)


def _rasterize_points(
    points: np.ndarray, weights: np.ndarray, shape: tuple[int, ...], spacing: np.ndarray
) -> np.ndarray:
    """Add a Gaussian with a standard deviation of 0.7 lateral pixels at every point."""
    scene = np.zeros(shape)
    sigma = np.maximum(0.7 / spacing, 0.5)
    for offset in np.ndindex((5,) * len(shape)):
        indices = np.rint(points).astype(int) + offset - 2
        inside = ((indices >= 0) & (indices < shape)).all(axis=1)
        values = weights * np.exp(-0.5 * np.square((indices - points) / sigma).sum(axis=1))
        np.add.at(scene, tuple(indices[inside].T), values[inside])
    return scene
