"""Greyscale training images."""

import copy
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import skimage.data
import skimage.io
from scipy import ndimage
from skimage import draw, transform

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.training import augmentation

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"})
MIN_IMAGE_SIZE = 128
"""The minimum height and width of a usable image."""
SKIMAGE_NAMES = (
    "brick",
    "chelsea",
    "coffee",
    "coins",
    "grass",
    "gravel",
    "immunohistochemistry",
    "text",
)
"""Images that scikit-image ships, without those that serve as our sample data."""
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
Zooms = Sequence[tuple[float, bool]]
"""For each resampled copy of an image, its zoom factor and whether it is rotated."""

augment_greyscale = augmentation.compose_transforms(
    (0.1, augmentation.invert_intensity),
    partial(augmentation.apply_gain, bounds=(0.7, 1.2)),
    (0.02, augmentation.subtract_offset),
    (0.06, augmentation.erase_border),
)


class ImageDataset:
    """Images with a range of about 0 to 1. Every ninth file, by path, is for validation only.

    Parameters
    ----------
    directories
        They are searched recursively for greyscale and RGB images.
    extra_data
        Whether to add scikit-image's samples and synthetic images.
    """

    suffixes = IMAGE_SUFFIXES
    """The suffixes of the files that it reads."""
    zooms: Zooms = ((0.5, False), (0.7, False), (0.6, True), (0.85, True), (1.15, True))

    def __init__(self, directories: Sequence[Path], extra_data: bool = True) -> None:
        images = load_images(directories)
        if len(images) < 2:
            raise Error(
                f"Training needs two or more images of at least {MIN_IMAGE_SIZE}x{MIN_IMAGE_SIZE} "
                f"pixels, but {', '.join(map(str, directories))} has {len(images)}."
            )
        self.extra_sources = ["scikit-image samples", "synthetic images"] if extra_data else []
        """The names of the extra data, for the model card."""
        rng = np.random.default_rng(0)
        validation_sources = images[1::9]
        training_sources = [image for index, image in enumerate(images) if index % 9 != 1]
        if extra_data:
            training_sources += [
                getattr(skimage.data, name)().astype(np.float32) for name in SKIMAGE_NAMES
            ]
        self.validation_images = [
            augmentation.normalize_intensity(_to_greyscale(image, LUMA_WEIGHTS))
            for image in validation_sources
        ]
        self.training_images = [
            variant
            for image in training_sources
            for variant in _make_variants(image, self.zooms, rng)
        ]
        self._store_sources(training_sources, validation_sources, rng)
        if extra_data:
            synthetic_count = len(self.training_images) // 10
            self.training_images += [_draw_dead_leaves(rng) for _ in range(synthetic_count)]

    def draw_crops(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return augmented crops, ``(count, 1, size, size)`` float32."""
        return np.stack([self._draw_crop(size, rng) for _ in range(count)])[:, None]

    def get_validation_crops(self, size: int) -> np.ndarray:
        """Return the centre of each validation image, ``(count, 1, size, size)`` float32."""
        crops = [augmentation.crop_centre(image, size) for image in self.validation_images]
        return np.stack(crops)[:, None]

    def get_validation_size(self) -> int:
        """Return the largest crop size, up to 256, that fits every validation image."""
        return min(2 * MIN_IMAGE_SIZE, *(min(image.shape) for image in self.validation_images))

    def get_validation_split(self) -> Self:
        """Return a dataset whose random crops come from the validation images."""
        dataset = copy.copy(self)
        dataset.training_images = self.validation_images
        return dataset

    def _store_sources(
        self,
        training_sources: list[np.ndarray],
        validation_sources: list[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        """Receive the images as they were read, in a subclass that needs their colours."""

    def _draw_crop(self, size: int, rng: np.random.Generator) -> np.ndarray:
        candidates = [
            augmentation.draw_crop(self.training_images, (size, size), rng)
            for _ in range(1 if rng.random() < 0.3 else 2)
        ]
        return augment_greyscale(augmentation.select_max_gradient_crop(candidates), rng)


def list_files(directories: Sequence[Path], suffixes: Collection[str]) -> list[Path]:
    """Return the files with one of ``suffixes`` in and below each of ``directories``, sorted."""
    paths = (path for directory in directories for path in sorted(directory.rglob("*")))
    return [path for path in paths if path.suffix.lower() in suffixes]


def load_images(directories: Sequence[Path]) -> list[np.ndarray]:
    """Read the images in ``directories`` that are large enough, with their colours last."""
    images = map(_load_image, list_files(directories, IMAGE_SUFFIXES))
    return [image for image in images if min(image.shape[:2]) >= MIN_IMAGE_SIZE]


def _load_image(path: Path) -> np.ndarray:
    try:
        image = np.asarray(skimage.io.imread(path), np.float32)
    except (OSError, ValueError) as error:
        raise Error(f"Cannot read the training image {path}: {error}") from error
    if image.ndim != 2 and (image.ndim != 3 or image.shape[2] not in (3, 4)):
        raise Error(f"The training image {path} must be greyscale or RGB, got shape {image.shape}.")
    return image


def _to_greyscale(image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else image[..., :3] @ weights.astype(np.float32)


def _make_variants(image: np.ndarray, zooms: Zooms, rng: np.random.Generator) -> list[np.ndarray]:
    """Return ``image`` at several sizes and angles, each with its own colour weights."""
    variants = [_to_greyscale(image, LUMA_WEIGHTS)]
    for zoom, is_rotated in zooms:
        plane = _to_greyscale(image, rng.dirichlet(3 * LUMA_WEIGHTS))
        if is_rotated:
            angle = rng.uniform(5, 85)
            plane = transform.rotate(plane, angle, order=3, mode="reflect", preserve_range=True)
        plane = ndimage.gaussian_filter(plane, 0.4 * max(1 / zoom**2 - 1, 0) ** 0.5)
        variants.append(ndimage.zoom(plane, zoom, mode="reflect"))
    return [
        augmentation.normalize_intensity(variant)
        for variant in variants
        if min(variant.shape) >= MIN_IMAGE_SIZE
    ]


def _draw_dead_leaves(rng: np.random.Generator, size: int = 640) -> np.ndarray:
    """Draw overlapping ellipses, some striped or outlined: edges that few photographs have."""
    image = np.full((size, size), 0.5, np.float32)
    for radius in np.sort(8 / rng.uniform(0.04, 1, 250))[::-1] * rng.uniform(1, 2):
        row, column = rng.uniform(0, size, 2)
        minor_radius = radius * rng.uniform(0.1, 1)
        angle = rng.uniform(-np.pi, np.pi)
        if rng.random() < 0.3:
            width = rng.uniform(2, 6)
            outline = draw.ellipse(
                row, column, radius + width, minor_radius + width, image.shape, angle
            )
            image[outline] = rng.uniform(0, 0.3)
        rows, columns = draw.ellipse(row, column, radius, minor_radius, image.shape, angle)
        direction = rng.uniform(0, np.pi)
        distance = (rows - row) * np.cos(direction) + (columns - column) * np.sin(direction)
        intensity = rng.uniform(0.1, 0.9) + distance / radius * rng.uniform(0, 0.15)
        if rng.random() < 0.35:
            distance = distance + rng.normal(0, 0.002) * (rows - row) ** 2
            intensity += rng.uniform(0.03, 0.3) * np.sin(distance * np.exp(rng.uniform(-1.7, 0)))
        image[rows, columns] = intensity
    image = ndimage.gaussian_filter(image.clip(0, 1), rng.uniform(0.7, 1.6))[::2, ::2]
    return image + rng.normal(0, rng.uniform(0, 0.008), image.shape).astype(np.float32)
