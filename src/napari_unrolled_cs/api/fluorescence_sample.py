"""A simulated widefield z-stack of cells, with a nuclear and a cytoskeletal channel."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.api.read import read
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import get_modality

SHAPE = (24, 112, 112)
VOXEL_SIZE = (0.3, 0.1, 0.1)
"""In micrometres."""
WAVELENGTHS = {"nucleus": 461, "filaments": 525}
"""The emission wavelength of each channel, in nm."""
NUCLEUS_RADII = (1.7, 2.3, 3.0)
"""In micrometres."""
PEAK_PHOTON_COUNT = 1000
CAMERA_OFFSET = 100
READ_NOISE = 2


def simulate_fluorescence() -> Measurement:
    """Return the ``(channels, Z, Y, X)`` stack, with Poisson and read noise."""
    from scipy.signal import fftconvolve

    generator = np.random.default_rng(0)
    template = read(
        np.zeros((len(WAVELENGTHS), *SHAPE), np.uint16),
        numerical_aperture=1.3,
        wavelength=tuple(WAVELENGTHS.values()),
        refractive_index=1.515,
        voxel_size=VOXEL_SIZE,
    )
    get_psfs = get_modality(template).interface_hooks.get_psfs
    psfs = get_psfs(template) if get_psfs else None
    assert psfs is not None
    scene = np.stack([_draw_nucleus(generator), _draw_filaments(generator)])
    photons = np.stack([fftconvolve(*pair, "same") for pair in zip(scene, psfs, strict=True)])
    exposure = PEAK_PHOTON_COUNT / photons.max(axis=(1, 2, 3), keepdims=True)
    counts = generator.poisson(exposure * photons.clip(0)) + generator.normal(
        CAMERA_OFFSET, READ_NOISE, photons.shape
    )
    channels = zip(template.acquisition.channels, WAVELENGTHS, strict=True)
    return replace(
        template,
        data=counts.round().astype(np.uint16),
        reference=(exposure * scene + CAMERA_OFFSET).astype(np.float32),
        geometry=replace(template.geometry, axis_labels=("c", "z", "y", "x")),
        acquisition=replace(
            template.acquisition,
            channels=tuple(replace(channel, name=name) for channel, name in channels),
        ),
    )


def _draw_nucleus(generator: np.random.Generator) -> np.ndarray:
    """Return an ellipsoid with a bright envelope and bright foci."""
    positions = (np.moveaxis(np.indices(SHAPE), 0, -1) - np.divide(SHAPE, 2)) * VOXEL_SIZE
    radius = np.linalg.norm(positions / NUCLEUS_RADII, axis=-1)
    volume = 0.25 * (radius < 1) + np.exp(-(((radius - 1) / 0.05) ** 2))
    for centre in generator.uniform(-0.55, 0.55, (24, 3)) * NUCLEUS_RADII * (0.5, 1, 1):
        volume += 2 * np.exp(-np.sum((positions - centre) ** 2, axis=-1) / 0.22**2)
    return np.asarray(volume)


def _draw_filaments(generator: np.random.Generator) -> np.ndarray:
    """Return smooth random curves outside the nucleus."""
    from scipy.ndimage import gaussian_filter

    size = np.multiply(SHAPE, VOXEL_SIZE)
    angles = generator.uniform(0, 2 * np.pi, (40, 1))
    angles = angles + generator.normal(0, 0.025, (40, 500)).cumsum(axis=1)
    slopes = np.broadcast_to(generator.normal(0, 0.06, (40, 1)), angles.shape)
    paths = 0.02 * np.stack([slopes, np.sin(angles), np.cos(angles)], axis=-1).cumsum(axis=1)
    centres = generator.uniform(-0.45, 0.45, (40, 1, 3)) * size * (0.4, 1, 1)
    points = (centres + paths - paths.mean(axis=1, keepdims=True)).reshape(-1, 3)
    points = points[np.linalg.norm(points / NUCLEUS_RADII, axis=-1) > 1.1]
    volume, _ = np.histogramdd(points, SHAPE, [(-side / 2, side / 2) for side in size])
    return np.asarray(gaussian_filter(volume, (0.5, 0.7, 0.7)))
