"""Video clips, synthesised from still images."""

import numpy as np
import torch
from torch.nn import functional

from napari_unrolled_cs.training.augmentation import draw_smooth_field
from napari_unrolled_cs.training.datasets.images import MIN_IMAGE_SIZE, ImageDataset


def draw_clip(
    dataset: ImageDataset, frame_count: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a background and two objects, each with its own affine motion.

    Parameters
    ----------
    dataset
        The source of the three textures.
    frame_count, size
        The clip is ``(frame_count, size, size)`` float32.
    rng
        The source of randomness.
    """
    textures = torch.from_numpy(dataset.draw_crops(3, MIN_IMAGE_SIZE, rng).clip(0))
    fields = np.stack([draw_smooth_field(textures.shape[2:], 6, rng) for _ in textures])
    alphas = torch.from_numpy(np.clip(12 * (fields - rng.uniform(0.2, 1)), 0, 1)).float()
    speed = rng.exponential([0.4 * (rng.random() < 0.6), 1.3, 1.3])[:, None, None] * 8 / frame_count
    velocity = speed * rng.normal(0, [0.003, 0.003, 1.5 / MIN_IMAGE_SIZE], (3, 2, 3))
    time = np.arange(frame_count)[:, None, None, None] - frame_count / 2
    displacement = velocity * time * (1 + rng.normal(0, 0.3) * time / frame_count)
    affines = torch.from_numpy(np.eye(2, 3) * size / MIN_IMAGE_SIZE + displacement).float()
    grid = functional.affine_grid(affines.flatten(0, 1), [3 * frame_count, 2, size, size], False)
    grid = grid.reshape(frame_count, 3, size, size, 2).transpose(0, 1).flatten(1, 2)
    layers = torch.cat([textures, alphas[:, None]], dim=1)
    layers = functional.grid_sample(layers, grid, "bilinear", "reflection", align_corners=False)
    clip = layers[0, 0]
    for texture, alpha in layers[1:]:
        clip = torch.lerp(clip, texture, alpha)
    return clip.reshape(frame_count, size, size).numpy()
