"""Training UFC-Net for MRI across sampling masks, phases, coils and noise levels."""

import functools
import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.ufc_net.mri_network import CompactMRINet
from napari_unrolled_cs.modalities.mri import sampling
from napari_unrolled_cs.modalities.mri.operator import CartesianSenseOperator
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.training.augmentation import add_phase, draw_log_uniform
from napari_unrolled_cs.training.datasets.images import MIN_IMAGE_SIZE
from napari_unrolled_cs.training.datasets.mri import MRIDataset
from napari_unrolled_cs.training.task import Batch, SupervisedTask
from napari_unrolled_cs.weights.cards import TrainingDomain

RATIO_RANGE = (0.06, 1.0)
NOISE_RANGE = (0.003, 0.12)
MASK_POOL_SIZE = 160
"""Masks are cached by family and size, because Poisson-disc sampling is too slow for every step."""
VALIDATION_CASES: list[tuple[str, float, int, float]] = [
    ("radial", 0.1, 0, 0.0),
    ("cartesian", 0.3, 0, 0.02),
    ("random", 0.2, 1, 0.02),
    ("equispaced", 0.25, 8, 0.01),
]
"""The mask family, sampling ratio, coil count and noise level."""


class MRITask(SupervisedTask):
    """Each batch has one coil count. Each of its items has its own mask, phase and noise level.

    Parameters
    ----------
    dataset, device
        The ground truth, and the training device.
    stages, width
        The architecture.
    """

    loss_eps = 5e-5

    def __init__(self, dataset: MRIDataset, device: torch.device, stages: int, width: int) -> None:
        domain = TrainingDomain(
            network="ufc-compact",
            architecture={"stages": stages, "width": width},
            operator="mri",
            ratios=RATIO_RANGE,
            noise=(0, NOISE_RANGE[1]),
        )
        super().__init__(CompactMRINet(stages, width), domain, device)
        self._dataset = dataset

    @override
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        coil_count = int(rng.choice([0, 1, 2, 4, 6, 8], p=[0.45, 0.2, 0.02, 0.11, 0.11, 0.11]))
        size = MIN_IMAGE_SIZE if rng.random() < 0.5 else 96
        count = 2 if size == MIN_IMAGE_SIZE else 3
        masks = [draw_sampling_mask(size, coil_count > 1, rng) for _ in range(count)]
        magnitudes = self._dataset.draw_magnitudes(count, size, rng)
        operator, x = draw_acquisition(magnitudes, masks, coil_count, rng, self.device)
        # As at inference, the scale is that of the zero-filled image of the brightest slice.
        zero_filled = operator.compute_backprojection(operator.forward(x), 0)
        intensity_scales = zero_filled.flatten(1).quantile(0.999, dim=1).clamp_min(0.02)
        gains = rng.uniform(0.75, 1.1, count)
        gains *= np.where(rng.random(count) < 0.15, rng.uniform(0.2, 1, count), 1)
        x = x * (self.to_tensor(gains) / intensity_scales).reshape(-1, 1, 1, 1)
        is_noisy = rng.random(count) < (0.75 if coil_count else 0.3)
        noise_levels = draw_log_uniform(NOISE_RANGE, count, rng) * is_noisy
        y = operator.add_noise(operator.forward(x), self.to_tensor(noise_levels), rng)
        # The noise estimator is imprecise, and fine detail biases it upwards.
        bias = rng.exponential(0.006, count) * (rng.random(count) < (0.6 if coil_count else 0.15))
        noise_level_input = np.hypot(noise_levels * rng.lognormal(0, 0.15, count), bias)
        return Batch(x, y, operator, self.to_tensor(noise_level_input))

    @override
    def iterate_validation_batches(self) -> Iterator[Batch]:
        size = self._dataset.get_validation_size()
        magnitudes = self._dataset.get_validation_crops(size)[:, 0]
        magnitudes = magnitudes[:: math.ceil(len(magnitudes) / 8)]
        for family, ratio, coil_count, noise_std in VALIDATION_CASES:
            rng = np.random.default_rng(0)
            calibration_size = 0 if family == "radial" else size // 10
            mask = sampling.make_mask(family, (size, size), ratio, calibration_size, rng)
            masks = [np.fft.ifftshift(mask)]
            operator, x = draw_acquisition(magnitudes, masks, coil_count, rng, self.device)
            yield Batch(
                x, operator.add_noise(operator.forward(x), noise_std, rng), operator, noise_std
            )


def draw_acquisition(
    magnitudes: np.ndarray,
    masks: list[np.ndarray],
    coil_count: int,
    rng: np.random.Generator,
    device: torch.device,
) -> tuple[CartesianSenseOperator, Tensor]:
    """Return an operator with random coil maps, and its ground truth with a random phase.

    Parameters
    ----------
    magnitudes
        ``(batch, H, W)``.
    masks
        One ``(H, W)`` mask, or one for each item, with the zero frequency first.
    coil_count
        0 means one coil and a real-valued image.
    rng, device
        The source of randomness, and the device of the results.
    """
    coil_maps = None
    if coil_count > 1:
        maps = np.stack(
            [sampling.simulate_coil_maps(plane.shape, coil_count, rng) for plane in magnitudes]
        )
        if rng.random() < 0.5:  # estimated maps are zero from some distance beyond the object
            dilation_size = int(rng.integers(9, 31))
            support = magnitudes > 0.12 * magnitudes.max()
            support = ndimage.maximum_filter(support, (1, dilation_size, dilation_size))
            maps = maps * support[:, None]
            magnitudes = magnitudes * support
        coil_maps = torch.from_numpy(maps).to(device)[:, None]
    mask = to_tensor(np.stack(masks), device)[0, :, None, None]
    operator = CartesianSenseOperator(mask, coil_maps, not coil_count)
    images = np.stack([add_phase(plane, rng) for plane in magnitudes]) if coil_count else magnitudes
    return operator, operator.to_channels(torch.from_numpy(images).to(device)[:, None, None])


def draw_sampling_mask(size: int, is_multicoil: bool, rng: np.random.Generator) -> np.ndarray:
    """Return a boolean mask of a random family, with the zero frequency first.

    Parameters
    ----------
    size
        Its height and width.
    is_multicoil
        Whether it needs a calibration region, and favours the families of parallel imaging.
    rng
        The source of randomness.
    """
    probabilities = (
        [0.05, 0.1, 0.25, 0.35, 0.25] if is_multicoil else [0.42, 0.18, 0.24, 0.04, 0.12]
    )
    family = str(rng.choice(list(sampling.MASK_FAMILIES), p=probabilities))
    index = int(rng.integers(MASK_POOL_SIZE // (4 if family == "poisson" else 1)))
    mask = _get_pooled_mask(family, size, is_multicoil, index).copy()
    if rng.random() < 0.05:
        mask[:] = True
    if rng.random() < 0.1:  # partial Fourier
        view = mask if rng.random() < 0.3 else mask.T
        view[: int(size * rng.uniform(0.1, 0.4))] = False
    if rng.random() < 0.1:  # zero-filled edges, or unsampled corners
        frequencies = np.abs(np.linspace(-1, 1, size))
        radii = np.hypot(frequencies[:, None] * (rng.random() < 0.6), frequencies)
        mask &= radii < rng.uniform(0.6, 1.05)
    return np.fft.ifftshift(mask.T if rng.random() < 0.5 else mask)


@functools.cache
def _get_pooled_mask(family: str, size: int, is_multicoil: bool, index: int) -> np.ndarray:
    rng = np.random.default_rng([size, index])
    has_lines = family in ("cartesian", "equispaced")
    ratio = rng.lognormal(math.log(0.26 if has_lines else 0.14), 0.45)
    ratio = float(np.clip(ratio, RATIO_RANGE[0], 0.6))
    calibration_size = int(size * rng.uniform(0.04, min(0.14, ratio / 1.5)))
    if not (has_lines or is_multicoil or family == "poisson"):
        calibration_size = 0
    return sampling.make_mask(family, (size, size), ratio, calibration_size, rng)
