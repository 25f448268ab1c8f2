"""Training one Neumann network for image restoration, block compressed sensing and MRI."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.methods.neumann.network import NeumannNet
from napari_unrolled_cs.modalities.restoration.operator import DegradationOperator
from napari_unrolled_cs.modalities.restoration.psf import make_gaussian_psf
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.training.datasets.images import MIN_IMAGE_SIZE
from napari_unrolled_cs.training.datasets.mri import augment_magnitude
from napari_unrolled_cs.training.datasets.rgb import RGBDataset
from napari_unrolled_cs.training.task import Batch, SupervisedTask
from napari_unrolled_cs.training.tasks.block_cs import BlockOperatorPool
from napari_unrolled_cs.training.tasks.degradations import draw_degradation
from napari_unrolled_cs.training.tasks.mri import draw_acquisition, draw_sampling_mask
from napari_unrolled_cs.weights.cards import TrainingDomain

BATCH_PIXELS = 26_000
NOISE_RANGE = (0.002, 0.2)
FAMILY_PROBABILITIES = {
    "blur": 0.4,
    "downsample": 0.19,
    "inpaint": 0.13,
    "noise": 0.07,
    "block-cs": 0.1,
    "mri": 0.11,
}
NOISE_PROBABILITIES = {"blur": 0.95, "noise": 1, "mri": 0.6}
DEFAULT_NOISE_PROBABILITY = 0.4


class NeumannTask(SupervisedTask):
    """Each batch has one operator, and each of its items a noise level.

    Parameters
    ----------
    dataset, device
        The ground truth, and the training device.
    stages, width, variant
        The architecture.
    """

    def __init__(
        self, dataset: RGBDataset, device: torch.device, stages: int, width: int, variant: int = 0
    ) -> None:
        architecture = {"stages": stages, "width": width, "variant": variant}
        domain = TrainingDomain(
            network="neumann", architecture=architecture, operator="any", noise=(0, NOISE_RANGE[1])
        )
        super().__init__(NeumannNet(**architecture), domain, device)
        self._dataset = dataset
        self._operator_pool = BlockOperatorPool(120, device)

    @override
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        family = str(rng.choice(list(FAMILY_PROBABILITIES), p=list(FAMILY_PROBABILITIES.values())))
        operator, x, operator_scale = self._draw_problem(family, rng)
        count = len(x)
        log_min, log_max = np.log(NOISE_RANGE)
        if family == "noise":
            log_min += 1.2
        else:
            log_max -= 1.2
        noise_levels = np.exp(rng.uniform(log_min, log_max, count))
        noise_levels *= rng.random(count) < NOISE_PROBABILITIES.get(
            family, DEFAULT_NOISE_PROBABILITY
        )
        # The noise estimator is imprecise, and fine texture biases it upwards.
        bias_probability = 0 if family == "blur" else 0.6
        bias = rng.exponential(0.003, count) * (rng.random(count) < bias_probability)
        noise_level_input = np.hypot(noise_levels * rng.lognormal(0, 0.1, count), bias)
        noise_std = self.to_tensor(operator_scale * noise_levels)
        y = operator.add_noise(operator.forward(x), noise_std, rng)
        return Batch(x, y, operator, self.to_tensor(operator_scale * noise_level_input))

    @override
    def iterate_validation_batches(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        size = MIN_IMAGE_SIZE
        greyscale = self.to_tensor(self._dataset.get_validation_crops(size))
        rgb = self.to_tensor(self._dataset.get_rgb_validation_crops(size))
        thumbnails = functional.interpolate(rgb, (32, 32), mode="bicubic", antialias=True)
        mask = self.to_tensor(rng.random((1, 1, size, size)) < 0.5)
        impulse = self.to_tensor(np.ones((1, 1)))
        wide_psf = self.to_tensor(make_gaussian_psf(1.6))
        narrow_psf = self.to_tensor(make_gaussian_psf(1, 5))
        cases = [
            (DegradationOperator(wide_psf, 1, (size - 12, size - 12)), greyscale, 0.01),
            (DegradationOperator(narrow_psf, 1, (32, 32), (2, 2, 2, 2)), thumbnails, 0.01),
            (DegradationOperator(impulse, 2, (size // 2, size // 2)), rgb, 0.0),
            (DegradationOperator(impulse, 1, (size, size), mask=mask), greyscale, 0.0),
            (DegradationOperator(impulse, 1, (size, size)), rgb, 0.1),
        ]
        for operator, x, noise_level in cases:
            noise_std = x.new_full((len(x),), noise_level)
            yield Batch(
                x, operator.add_noise(operator.forward(x), noise_std, rng), operator, noise_std
            )

    def _draw_problem(
        self, family: str, rng: np.random.Generator
    ) -> tuple[LinearOperator, Tensor, float]:
        """Return an operator, ground truth, and the operator's gain, which scales the noise."""
        dataset = self._dataset
        if family == "block-cs":
            block_operator = self._operator_pool.draw_operator(rng)
            size = block_operator.block_size * max(1, round(64 / block_operator.block_size))
            x = self.to_tensor(dataset.draw_crops(round(BATCH_PIXELS / size**2), size, rng))
            return block_operator, x, float(block_operator.singular_values.median())
        if family == "mri":
            coil_count = int(rng.choice([0, 1, 4], p=[0.55, 0.3, 0.15]))
            crops = dataset.draw_crops(3, 96, rng)[:, 0]
            magnitudes = np.stack([augment_magnitude(crop, rng) for crop in crops])
            magnitudes /= magnitudes.max()
            masks = [draw_sampling_mask(96, coil_count > 1, rng) for _ in magnitudes]
            return *draw_acquisition(magnitudes, masks, coil_count, rng, self.device), 1.0
        operator = draw_degradation(family, rng, self.device)
        margin = len(operator.kernel) - 1 - sum(operator.padding[:2])
        size = operator.data_shape[0] * operator.factor + margin
        count = round(BATCH_PIXELS / size**2)
        is_thumbnail = size <= 32
        if rng.random() < (0.75 if is_thumbnail else 0.5):
            crops = dataset.draw_rgb_crops(count, size, rng, is_thumbnail)
        else:
            crops = dataset.draw_crops(count, size, rng)
        return operator, self.to_tensor(crops), 1.0
