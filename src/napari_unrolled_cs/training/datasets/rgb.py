"""RGB training images."""

from functools import partial

import numpy as np
from PIL import Image
from skimage import transform
from typing_extensions import override

from napari_unrolled_cs.training import augmentation
from napari_unrolled_cs.training.datasets.images import ImageDataset, Zooms

RGB_ZOOMS: Zooms = ((1, False), (0.7, True), (0.5, False))
THUMBNAIL_ZOOMS: Zooms = [
    (zoom, is_rotated)
    for zoom in (0.09, 0.13, 0.18, 0.25, 0.35)
    for is_rotated in (False, True, True)
]

augment_rgb = augmentation.compose_transforms(
    (0.25, augmentation.permute_channels),
    augmentation.scale_saturation,
    partial(augmentation.apply_gain, bounds=(0.75, 1.15)),
    (0.1, augmentation.invert_intensity),
)


class RGBDataset(ImageDataset):
    """An image dataset that also has colour crops. Greyscale ones are mixed in threes, as stains are."""

    def draw_rgb_crops(
        self, count: int, size: int, rng: np.random.Generator, use_thumbnails: bool = False
    ) -> np.ndarray:
        """Return augmented crops, ``(count, 3, size, size)``.

        Parameters
        ----------
        count, size, rng
            As for :meth:`draw_crops`.
        use_thumbnails
            Whether to crop strongly downsampled images.
        """
        images = self._thumbnails if use_thumbnails else self._rgb_images
        images = [image for image in images if min(image.shape[1:]) >= size]
        crops = []
        for _ in range(count):
            if not images or rng.random() < 0.08:
                stains = self.draw_crops(3, size, rng)[:, 0] * rng.uniform(0, 1, (3, 1, 1))
                mixing_matrix = 0.7 * np.eye(3) + rng.uniform(0, 0.3, (3, 3))
                crops.append(np.tensordot(mixing_matrix, stains, 1))
            else:
                crop = augmentation.draw_high_contrast_crop(images, (size, size), rng)
                crops.append(augment_rgb(crop, rng))
        return np.stack(crops)

    def get_rgb_validation_crops(self, size: int) -> np.ndarray:
        """Return the centre of each validation image, ``(count, 3, size, size)``."""
        images = self._rgb_validation_images
        return np.stack([augmentation.crop_centre(image, size) for image in images])

    @override
    def _store_sources(
        self,
        training_sources: list[np.ndarray],
        validation_sources: list[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._rgb_validation_images = [
            augmentation.normalize_intensity(_to_rgb(image)) for image in validation_sources
        ]
        photographs = [image[..., :3] for image in training_sources if image.ndim == 3]
        self._rgb_images = _resample_images(photographs, RGB_ZOOMS, rng)
        self._thumbnails = _resample_images(photographs, THUMBNAIL_ZOOMS, rng)


def _to_rgb(image: np.ndarray) -> np.ndarray:
    return np.moveaxis(image[..., :3], 2, 0) if image.ndim == 3 else np.stack([image] * 3)


def _resample_images(
    images: list[np.ndarray], zooms: Zooms, rng: np.random.Generator
) -> list[np.ndarray]:
    return [
        _resample_image(image, zoom, rng.uniform(5, 85) * is_rotated)
        for image in images
        for zoom, is_rotated in zooms
    ]


def _resample_image(image: np.ndarray, zoom: float, angle: float) -> np.ndarray:
    """Rotate ``image`` and resize it to ``(3, H, W)`` with Pillow, whose filter does not alias."""
    size = [max(round(zoom * extent), 1) for extent in image.shape[1::-1]]
    if angle:
        image = transform.rotate(image, angle, order=1, mode="reflect", preserve_range=True)
    planes = [
        Image.fromarray(np.float32(plane)).resize(size, Image.Resampling.BICUBIC)
        for plane in np.moveaxis(image, 2, 0)
    ]
    return augmentation.normalize_intensity(np.stack([np.asarray(plane) for plane in planes]))
