"""The user's images for fine-tuning, cropped to the shape that their operator takes."""

import copy
from functools import partial
from typing import Self

import numpy as np
from scipy import ndimage

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.training import augmentation

MIN_IMAGE_SIZE = 16

_apply_gain = partial(augmentation.apply_gain, bounds=(0.85, 1.15))
augment_user_image = augmentation.compose_transforms(
    (0.3, partial(augmentation.apply_blur, sigma_bounds=(0.4, 1))),
    # The illumination of the next acquisition may be weaker, and less uniform.
    (0.6, partial(augmentation.apply_shading, max_log_std=0.5, max_log_attenuation=1.3)),
    _apply_gain,
)


class UserImageDataset:
    """Images of which every sixth is for validation, or the last fifth of a single one.

    Parameters
    ----------
    images
        Each ``(channels, H, W)``, in any units. Constant and very small ones are skipped.
    name
        Their origin, for the model card and for errors.
    """

    def __init__(self, images: list[np.ndarray], name: str) -> None:
        images = [
            augmentation.normalize_intensity(np.nan_to_num(image.astype(np.float32)))
            for image in images
            if min(image.shape[1:]) >= MIN_IMAGE_SIZE and image.min() != image.max()
        ]
        if not images:
            raise Error(
                f"{name} holds no image of at least {MIN_IMAGE_SIZE}×{MIN_IMAGE_SIZE} pixels "
                "that is not constant."
            )
        if len(images) == 1:
            images = np.split(images[0], [4 * images[0].shape[1] // 5], axis=1)
        self.name = name
        self._images = [image for index, image in enumerate(images) if index % 6 != 1]
        self._validation_images = images[1::6]
        self._is_training = True

    def get_validation_split(self) -> Self:
        """Return a dataset of the validation images, whose crops are only flipped and scaled."""
        dataset = copy.copy(self)
        dataset._images = self._validation_images
        dataset._is_training = False
        return dataset

    def draw_batch(
        self, shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool = False
    ) -> np.ndarray:
        """Return random crops in float32.

        Parameters
        ----------
        shape
            ``(batch, channels, H, W)``.
        rng
            The source of randomness.
        is_complex
            Whether to add a synthetic phase, and return real and imaginary parts as two channels.
        """
        count, channel_count, height, width = shape
        if is_complex:
            channel_count = 1
        crops = []
        for _ in range(count):
            candidates = [
                self._draw_crop(channel_count, (height, width), rng)
                for _ in range(2 if self._is_training else 1)
            ]
            crops.append(augmentation.select_max_gradient_crop(candidates))
        if not is_complex:
            return np.stack(crops)
        values = np.stack([augmentation.add_phase(crop[0], rng) for crop in crops])
        return np.stack([values.real, values.imag], axis=1)

    def _draw_crop(
        self, channel_count: int, shape: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        rotation_probability = 0.6 if self._is_training else 0.0
        crop = augmentation.draw_crop(self._images, shape, rng, 0.25, rotation_probability)
        if channel_count == 1 and len(crop) > 1:
            crop = crop[rng.integers(len(crop))][None]
        elif len(crop) != channel_count:
            if channel_count > 3 >= len(crop):
                raise Error(
                    f"The measurement has {channel_count} bands, "
                    f"but a crop of {self.name} is {format_shape(crop.shape)}."
                )
            crop = ndimage.zoom(crop, (channel_count / len(crop), 1, 1), order=1, mode="nearest")
        return augment_user_image(crop, rng) if self._is_training else _apply_gain(crop, rng)
