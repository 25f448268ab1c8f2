"""Fine-tuning an unrolled network with the operator and the noise of the user's measurement."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from napari_unrolled_cs.core.measurement import Tile
from napari_unrolled_cs.inference.jobs import Frame
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.training.datasets.user_images import UserImageDataset
from napari_unrolled_cs.training.losses import Norm, compute_masked_error
from napari_unrolled_cs.training.task import Batch, SupervisedTask, Task
from napari_unrolled_cs.weights.cards import TrainingDomain

BATCH_PIXELS = 24_000
VALIDATION_BATCH_COUNT = 8
MAX_VALIDATION_TILE_COUNT = 24
SPLIT_COUNT = 12
"""The number of different self-supervised splits of a frame."""


class SupervisedFineTuning(SupervisedTask):
    """The user's images, measured with tiles of their operator and approximately their noise.

    Parameters
    ----------
    network, domain
        As for :class:`Task`.
    frames
        Frames of the measurement. Their samples are not read.
    dataset
        The ground truth.
    """

    norm = "l1"
    # With these, constant crops determine neither the loss nor the score.
    loss_eps = 3e-4
    score_eps = 2e-5

    def __init__(
        self,
        network: nn.Module,
        domain: TrainingDomain,
        frames: list[Frame],
        dataset: UserImageDataset,
    ) -> None:
        super().__init__(network, domain, frames[0].problem.device)
        self._frames = frames
        self._dataset = dataset
        self._measurement = frames[0].problem.measurement
        self._tiles = self._measurement.split_tiles(32 if self._measurement.band_label else 80, 0)
        self._get_operator = functools.lru_cache(64)(self._build_operator)

    @override
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        return self._simulate_batch(self._dataset, rng)

    @override
    def iterate_validation_batches(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        dataset = self._dataset.get_validation_split()
        for _ in range(VALIDATION_BATCH_COUNT):
            yield self._simulate_batch(dataset, rng)

    def _build_operator(self, frame: Frame, tile_index: int) -> LinearOperator:
        return frame.problem.operators(frame.index).crop_to_tile(self._tiles[tile_index])

    def _simulate_batch(self, dataset: UserImageDataset, rng: np.random.Generator) -> Batch:
        measurement = self._measurement
        tile_index = int(rng.integers(len(self._tiles)))
        frame = self._frames[rng.integers(len(self._frames))]
        operator = self._get_operator(frame, tile_index)
        region = self._tiles[tile_index].region
        tile_shape = [span.stop - span.start for span in region]
        shape = (1, 1, *measurement.padded_shape[: -len(region)], *tile_shape)
        slice_count, channel_count, height, width = shape[-4:]
        count = max(1, round(BATCH_PIXELS / (slice_count * height * width)))
        batch_shape = (count * slice_count, channel_count, height, width)
        x = self.to_tensor(dataset.draw_batch(batch_shape, rng, measurement.is_complex))
        if photon_noise := _get_photon_noise(self.domain, frame):
            return self._simulate_photon_noise(x, operator, photon_noise, rng)
        noise_level_input = self.to_tensor(frame.problem.noise.std * rng.lognormal(0, 0.2, count))
        # An estimated noise level may be texture, so some items then have no noise.
        is_noisy = rng.random(count) < (0.5 if measurement.noise is None else 1)
        y = operator.add_noise(
            operator.forward(x), noise_level_input * self.to_tensor(is_noisy), rng
        )
        operator, y = operator.compress_coils(y)
        return Batch(x, y, operator, noise_level_input)

    def _simulate_photon_noise(
        self, x: Tensor, operator: LinearOperator, noise: NoiseModel, rng: np.random.Generator
    ) -> Batch:
        """Return a batch with the Gaussian approximation of ``noise``."""
        y = operator.add_photon_noise(operator.forward(x), noise, rng)
        return Batch(x, y, operator, noise.std, noise)


def _get_photon_noise(domain: TrainingDomain, frame: Frame) -> NoiseModel | None:
    """Return the noise model of ``frame`` if it has photon noise and the network a noise map."""
    noise = frame.problem.noise
    return noise if noise.gain and domain.architecture.get("noise_map") else None


@dataclass(frozen=True)
class _Split:
    """Samples ``y`` of ``operator``, split into the network's input and the target of the loss."""

    operator: LinearOperator
    y: Tensor
    input_operator: LinearOperator
    input_y: Tensor
    target_mask: Tensor
    frame: Frame


class SelfSupervisedFineTuning(Task):
    """Measurement splitting: predicts some samples from the others.

    A tenth of the samples is excluded from training, and the score is the PSNR of their prediction.

    Parameters
    ----------
    network, domain
        As for :class:`Task`.
    frames
        Frames of the measurement, whose samples are normalised as they are at inference.
    """

    min_improvement = 0.15

    def __init__(self, network: nn.Module, domain: TrainingDomain, frames: list[Frame]) -> None:
        super().__init__(network, domain, frames[0].problem.device)
        self._validation_splits = []
        for frame in frames:
            rng = np.random.default_rng([0, *frame.index])
            parts = frame.operator.split_measurement(frame.y, rng, 0.1)
            split = _Split(frame.operator, frame.y, *parts, frame)
            self._validation_splits.append(split)
        measurement = frames[0].problem.measurement
        self._tiles = measurement.split_tiles(48 if measurement.band_label else 160, 0)
        self._get_training_split = functools.lru_cache(SPLIT_COUNT)(self._build_training_split)

    @override
    def compute_loss(self, rng: np.random.Generator) -> Tensor:
        frame_index = int(rng.integers(len(self._validation_splits)))
        tile = self._tiles[rng.integers(len(self._tiles))]
        split = self._get_training_split(frame_index, int(rng.integers(SPLIT_COUNT)))
        return self._compute_error(split, tile, self.norm).log()

    @override
    def compute_validation_score(self) -> float:
        splits = self._validation_splits
        stride = math.ceil(len(self._tiles) * len(splits) / MAX_VALIDATION_TILE_COUNT)
        tiles = self._tiles[::stride]
        errors = [self._compute_error(split, tile, "l2") for split in splits for tile in tiles]
        return -10 * math.log10(float(torch.stack(errors).mean()))

    def _build_training_split(self, frame_index: int, seed: int) -> _Split:
        outer = self._validation_splits[frame_index]
        rng = np.random.default_rng([1, seed])
        parts = outer.input_operator.split_measurement(outer.input_y, rng, 0.12)
        return _Split(outer.input_operator, outer.input_y, *parts, outer.frame)

    def _compute_error(self, split: _Split, tile: Tile, norm: Norm) -> Tensor:
        index = (slice(None), *tile.samples)
        operator, y = split.input_operator.crop_to_tile(tile).compress_coils(split.input_y[index])
        photon_noise = _get_photon_noise(self.domain, split.frame)
        estimate = self.run_network(y, operator, split.frame.problem.noise.std, photon_noise)
        residual = split.operator.crop_to_tile(tile).forward(estimate) - split.y[index]
        return compute_masked_error(residual, split.target_mask.expand(split.y.shape)[index], norm)
