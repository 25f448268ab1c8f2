"""MRI magnitude images."""

from functools import partial

import numpy as np

from napari_unrolled_cs.training import augmentation
from napari_unrolled_cs.training.datasets.images import ImageDataset

augment_magnitude = augmentation.compose_transforms(
    lambda image, rng: image.clip(0),
    (0.5, partial(augmentation.apply_blur, sigma_bounds=(0.3, 0.8))),
    (0.2, augmentation.remap_intensity),
    augmentation.apply_gamma,
    partial(augmentation.apply_shading, max_log_std=0.3),
    (0.6, augmentation.apply_support),
)


class MRIDataset(ImageDataset):
    """Magnitude images. Scanners often interpolate theirs, so these are also upsampled."""

    zooms = ((0.65, True), (0.8, False), (1.0, True), (1.2, True), (1.4, False))

    def draw_magnitudes(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return crops with varied contrast and support, ``(count, size, size)`` float32."""
        images = [image for image in self.training_images if min(image.shape) >= size]
        crops = (
            augmentation.draw_high_contrast_crop(images, (size, size), rng) for _ in range(count)
        )
        return np.stack([augment_magnitude(crop, rng) for crop in crops])
