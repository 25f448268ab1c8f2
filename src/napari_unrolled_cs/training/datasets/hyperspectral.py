"""Hyperspectral cubes. Measured ones are scarce, so more are synthesised from photographs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy import special
from torch.nn import functional

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.wavelengths import STANDARD_WAVELENGTHS
from napari_unrolled_cs.io import variables
from napari_unrolled_cs.training import augmentation
from napari_unrolled_cs.training.datasets.images import (
    IMAGE_SUFFIXES,
    MIN_IMAGE_SIZE,
    list_files,
    load_images,
)

CUBE_SUFFIXES = frozenset({".mat", ".npz", ".npy"})
WAVELENGTHS = np.arange(400.0, 701.0, 10.0)
"""The bands of the dataset, in nm. A cube without wavelengths is assumed to span them."""


def make_interpolation_matrix(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the matrix that interpolates spectra from wavelengths ``source`` to ``target``."""
    columns = [np.interp(target, source, impulse) for impulse in np.eye(len(source))]
    return np.stack(columns, axis=1).astype(np.float32)


TO_STANDARD_BANDS = make_interpolation_matrix(WAVELENGTHS, np.array(STANDARD_WAVELENGTHS))


class HyperspectralDataset:
    """Cubes, ``(31, H, W)``, with a range of about 0 to 1. The last fifth of each is for validation.

    Parameters
    ----------
    directories
        They are searched recursively for cubes, with their bands last, and for RGB images.
    extra_data
        It has no effect, because no cubes are bundled.
    """

    suffixes = IMAGE_SUFFIXES | CUBE_SUFFIXES
    """The suffixes of the files that it reads."""

    def __init__(self, directories: Sequence[Path], extra_data: bool = True) -> None:
        paths = list_files(directories, CUBE_SUFFIXES)
        if not paths:
            raise Error(
                f"Training needs cubes in .mat, .npz or .npy files, and {directories[0]} has none."
            )
        self.extra_sources: list[str] = []
        self.validation_cubes = []
        training_parts = []
        for cube in map(_load_cube, paths):
            validation_width = max(cube.shape[1] // 5, 1)
            self.validation_cubes.append(cube[:, -validation_width:].T)
            training_parts.append(cube[:, :-validation_width])
        self.training_cubes = _downsample_images(training_parts, (1, 0.8, 0.62, 0.5, 0.5, 0.4))
        if not self.training_cubes:
            min_width = MIN_IMAGE_SIZE * 5 // 4
            raise Error(f"Training needs a cube of at least {MIN_IMAGE_SIZE}x{min_width} pixels.")
        spectra = np.concatenate(
            [cube[::6, ::6].reshape(-1, len(WAVELENGTHS)) for cube in training_parts]
        )
        spectra = spectra[spectra.max(axis=1) > 0.12]
        self._spectra = spectra / spectra.max(axis=1, keepdims=True)
        images = [image[..., :3] for image in load_images(directories) if image.ndim == 3]
        images = [image / (image.max() or 1) for image in images]
        self._photographs = _downsample_images(images, (1, 0.6))

    def draw_crops(
        self, count: int, shape: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        """Return augmented crops, ``(count, 31, *shape)`` float32."""
        return np.stack([self._draw_crop(shape, rng) for _ in range(count)])

    def _draw_crop(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        if self._photographs and rng.random() < 0.6:
            crop = self._synthesize_cube(augmentation.draw_crop(self._photographs, shape, rng), rng)
        else:
            crop = augmentation.draw_high_contrast_crop(self.training_cubes, shape, rng)
            if rng.random() < 0.3:
                crop = crop[::-1]
        return augmentation.apply_spectral_gain(crop, rng)

    def _synthesize_cube(self, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Assign spectra to a few colours of ``rgb``, and mix them by colour similarity."""
        shape = rgb.shape[1:]
        pixels = np.moveaxis(rgb, 0, 2).reshape(-1, 3) ** np.float32(rng.uniform(1, 2.2))
        brightness = pixels.max(axis=1, keepdims=True)
        hue = pixels / (brightness + np.float32(0.03))
        features = np.concatenate([hue, brightness * np.float32(rng.uniform(0, 0.7))], axis=1)
        endmember_count = int(rng.integers(3, 7))
        centres = features[rng.integers(len(features), size=endmember_count)]
        temperature = np.float32(rng.uniform(0.15, 0.6) * features[::16].var(axis=0).sum() + 0.004)
        logits = (2 * features @ centres.T - (centres**2).sum(axis=1)) / temperature
        abundances = torch.from_numpy(logits).T.contiguous().softmax(dim=0).T.numpy()
        endmembers = np.stack([self._draw_spectrum(rng) for _ in range(endmember_count)])
        endmembers += np.float32(rng.uniform(0, 0.5)) * (endmembers.mean(axis=0) - endmembers)
        cube = (abundances * brightness) @ endmembers
        if rng.random() < 0.3:  # an object on a dark background
            field = augmentation.draw_smooth_field(shape, max(shape) // 32 + 2, rng)
            field = (field + rng.normal(0.2, 0.4)) * rng.uniform(8, 30)
            cube *= np.clip(field, rng.uniform(0.01, 0.15), 1).astype(np.float32).reshape(-1, 1)
        return cube.T.reshape(-1, *shape)

    def _draw_spectrum(self, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < 0.55:
            return self._spectra[rng.integers(len(self._spectra))]
        edge = special.expit((WAVELENGTHS - rng.uniform(460, 640)) / rng.uniform(7, 25))
        peak = np.exp(-0.5 * ((WAVELENGTHS - rng.uniform(420, 620)) / rng.uniform(20, 60)) ** 2)
        spectrum = rng.dirichlet([0.6, 0.6, 0.3]) @ [edge, peak, np.ones(len(WAVELENGTHS))] + 0.03
        return (spectrum / spectrum.max()).astype(np.float32)


def _downsample_images(images: list[np.ndarray], zooms: Sequence[float]) -> list[np.ndarray]:
    """Return each ``(H, W, bands)`` image at the ``zooms`` that leave it usable, bands first."""
    variants = []
    for image in images:
        planes = torch.from_numpy(np.ascontiguousarray(image)).permute(2, 0, 1)[None]
        for zoom in zooms:
            variant = planes
            if zoom != 1:
                variant = functional.interpolate(
                    planes, scale_factor=zoom, mode="bicubic", antialias=True
                )
            if min(variant.shape[2:]) >= MIN_IMAGE_SIZE:
                # With the bands last in memory, transposed crops are as fast as the others.
                variant = variant.clamp_min(0).contiguous(memory_format=torch.channels_last)
                variants.append(variant[0].numpy())
    return variants


def _load_cube(path: Path) -> np.ndarray:
    arrays = variables.read_variables(path)
    cubes = [array for array in arrays.values() if array.ndim == 3]
    if len(cubes) != 1:
        raise Error(
            f"{path} must hold one cube, bands last, got {variables.format_variables(arrays)}."
        )
    wavelengths = variables.find_variable(arrays, "wavelengths")
    if wavelengths is None:
        wavelengths = np.linspace(WAVELENGTHS[0], WAVELENGTHS[-1], cubes[0].shape[2])
    matrix = make_interpolation_matrix(wavelengths.ravel(), WAVELENGTHS)
    cube = cubes[0].astype(np.float32) @ matrix.T
    return cube / np.float32(np.percentile(cube[::4, ::4], 99.9) or 1)
