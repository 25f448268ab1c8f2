"""Training the compact UFC-Net across sensing matrices, sampling ratios and noise levels."""

import functools
import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from typing_extensions import override

from napari_unrolled_cs.methods.ufc_net.network import CompactUFCNet
from napari_unrolled_cs.modalities.block_cs import matrices
from napari_unrolled_cs.modalities.block_cs.operator import BlockOperator
from napari_unrolled_cs.training.augmentation import draw_log_uniform
from napari_unrolled_cs.training.datasets.images import ImageDataset
from napari_unrolled_cs.training.task import Batch, SupervisedTask
from napari_unrolled_cs.weights import registry
from napari_unrolled_cs.weights.cards import TrainingDomain

BATCH_PIXELS = 33_000
RATIO_RANGE = (0.01, 0.5)
NOISE_RANGE = (0.004, 0.12)
"""The standard deviation in noisy items, relative to the data range, for rows of unit norm."""
MATRIX_POOL_SIZE = 240
MATRIX_PROBABILITIES = {
    "gaussian": 0.42,
    "unnormalised": 0.06,
    "binary": 0.15,
    "sequency": 0.14,
    "random": 0.1,
    "variable-density": 0.05,
    "dct": 0.05,
    "pixels": 0.03,
}
# The lowest ratios leave a network little to learn, so they are drawn less often.
_RATIO_PROBABILITIES = np.interp(np.arange(40), [0, 16, 32, 39], [0.4, 1, 1, 0.5])
_RATIO_PROBABILITIES /= _RATIO_PROBABILITIES.sum()


class BlockTask(SupervisedTask):
    """Each batch has one matrix, and each of its items a noise level.

    Parameters
    ----------
    dataset, device
        The ground truth, and the training device.
    stages, width
        The architecture.
    """

    noise_probability = 0.3
    matrix_name: str | None = None
    """The registry name of the only matrix, if there is only one."""

    def __init__(
        self, dataset: ImageDataset, device: torch.device, stages: int, width: int
    ) -> None:
        domain = TrainingDomain(
            network="ufc-compact",
            architecture={"stages": stages, "width": width},
            operator="block-cs",
            matrix=self.matrix_name,
            ratios=RATIO_RANGE,
            noise=(0, NOISE_RANGE[1]),
        )
        super().__init__(CompactUFCNet(stages, width), domain, device)
        self._dataset = dataset

    @abstractmethod
    def draw_operator(self, rng: np.random.Generator) -> BlockOperator:
        """Return the operator of a training batch."""

    @abstractmethod
    def list_validation_cases(self) -> list[tuple[BlockOperator, float]]:
        """Return operators, each with a noise level."""

    @override
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        operator = self.draw_operator(rng)
        block_size = operator.block_size
        size = block_size * max(1, round(rng.choice([64, 96], p=[0.7, 0.3]) / block_size - 0.01))
        count = round(BATCH_PIXELS / size**2)
        x = self.to_tensor(self._dataset.draw_crops(count, size, rng))
        y = operator.forward(x)
        noise_levels = draw_log_uniform(NOISE_RANGE, count, rng)
        noise_levels *= rng.random(count) < self.noise_probability
        noise_std = self.to_tensor(noise_levels) * operator.singular_values.median()
        # The noise estimator is imprecise, and fine texture biases it upwards.
        weakest_modes = operator.modes[:, : math.ceil(len(operator.mode_variances) / 4)]
        texture_std = (y.detach() @ weakest_modes).square().mean(3).flatten(1).amin(1).sqrt()
        bias_factors = rng.random(count) ** 2 * (rng.random(count) < 0.6)
        noise_level_input = torch.hypot(
            noise_std * self.to_tensor(rng.lognormal(0, 0.15, count)),
            texture_std * self.to_tensor(bias_factors),
        )
        y = y + noise_std.reshape(-1, 1, 1, 1) * self.to_tensor(rng.standard_normal(y.shape))
        return Batch(x, y, operator, noise_level_input)

    @override
    def iterate_validation_batches(self) -> Iterator[Batch]:
        size = self._dataset.get_validation_size()
        for operator, noise_level in self.list_validation_cases():
            x = self.to_tensor(
                self._dataset.get_validation_crops(size - size % operator.block_size)
            )
            y = operator.forward(x)
            noise_std = noise_level * operator.singular_values.median()
            y += noise_std * self.to_tensor(np.random.default_rng(0).standard_normal(y.shape))
            yield Batch(x, y, operator, noise_std)


class LearnedMatrixTask(BlockTask):
    """The network for the leading rows of the frozen learned matrix."""

    noise_probability = 0.2
    matrix_name = registry.LEARNED_MATRIX

    def __init__(
        self, dataset: ImageDataset, device: torch.device, stages: int, width: int
    ) -> None:
        super().__init__(dataset, device, stages, width)
        self._operators: dict[int, BlockOperator] = {}

    def get_operator(self, row_count: int) -> BlockOperator:
        """Return the operator of the leading ``row_count`` rows."""
        if row_count not in self._operators:
            matrix = registry.load_learned_matrix()[:row_count]
            self._operators[row_count] = _build_operator(matrix, self.device)
        return self._operators[row_count]

    @override
    def draw_operator(self, rng: np.random.Generator) -> BlockOperator:
        ratio = rng.choice(np.geomspace(*RATIO_RANGE, 40), p=_RATIO_PROBABILITIES)
        return self.get_operator(matrices.compute_row_count(ratio, 32))

    @override
    def list_validation_cases(self) -> list[tuple[BlockOperator, float]]:
        cases = [(0.01, 0.0), (0.04, 0.0), (0.1, 0.0), (0.25, 0.0), (0.1, 0.02)]
        return [
            (self.get_operator(matrices.compute_row_count(ratio, 32)), noise_level)
            for ratio, noise_level in cases
        ]


class AnyMatrixTask(BlockTask):
    """The network for users' matrices."""

    def __init__(
        self, dataset: ImageDataset, device: torch.device, stages: int, width: int
    ) -> None:
        super().__init__(dataset, device, stages, width)
        self._operator_pool = BlockOperatorPool(MATRIX_POOL_SIZE, device)

    @override
    def draw_operator(self, rng: np.random.Generator) -> BlockOperator:
        return self._operator_pool.draw_operator(rng)

    @override
    def list_validation_cases(self) -> list[tuple[BlockOperator, float]]:
        rng = np.random.default_rng(2)
        gaussian = _build_operator(matrices.make_gaussian_matrix(109, 33, rng), self.device)
        other_matrices = [
            matrices.make_binary_matrix(64, 16, rng),
            matrices.make_hadamard_matrix(64, 16, rng),
            matrices.make_hadamard_matrix(64, 16, rng, "random"),
        ]
        other_cases = [(_build_operator(matrix, self.device), 0.0) for matrix in other_matrices]
        return [(gaussian, 0.0), (gaussian, 0.02), *other_cases]


class BlockOperatorPool:
    """``size`` fixed matrices of many families, each factorised on ``device`` at its first use."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._size = size
        self._get_operator = functools.cache(
            lambda index: _build_operator(_draw_matrix(np.random.default_rng([1, index])), device)
        )

    def draw_operator(self, rng: np.random.Generator) -> BlockOperator:
        """Return the operator of a random matrix of the pool."""
        return self._get_operator(int(rng.integers(self._size)))


def _build_operator(matrix: np.ndarray, device: torch.device) -> BlockOperator:
    return BlockOperator.from_matrix(torch.tensor(matrix)).to(device)


def _draw_matrix(rng: np.random.Generator) -> np.ndarray:
    family = rng.choice(list(MATRIX_PROBABILITIES), p=list(MATRIX_PROBABILITIES.values()))
    if family in ("sequency", "random", "variable-density"):
        block_size = int(rng.choice([8, 16, 32, 64], p=[0.1, 0.4, 0.35, 0.15]))
    else:
        block_size = int(rng.choice([8, 16, 24, 32, 33, 48], p=[0.04, 0.2, 0.04, 0.5, 0.2, 0.02]))
    max_ratio = RATIO_RANGE[1] if block_size < 48 else 0.26
    ratio = np.clip(rng.lognormal(math.log(0.13), 0.85), RATIO_RANGE[0], max_ratio)
    row_count = max(4, matrices.compute_row_count(ratio, block_size))
    pixel_count = block_size**2
    match family:
        case "gaussian":
            return matrices.make_gaussian_matrix(row_count, block_size, rng)
        case "unnormalised":
            return rng.standard_normal((row_count, pixel_count))
        case "binary":
            return matrices.make_binary_matrix(row_count, block_size, rng)
        case "sequency" | "random":
            return matrices.make_hadamard_matrix(row_count, block_size, rng, family)
        case "variable-density":  # random Hadamard rows, mostly of low sequency
            order = np.argsort(np.arange(pixel_count) * rng.lognormal(0, 1.2, pixel_count))
            return matrices.make_hadamard_matrix(pixel_count, block_size, rng)[order[:row_count]]
        case "dct":
            indices = np.arange(block_size)
            dct_matrix = np.cos(np.pi * np.outer(indices, indices + 0.5) / block_size)
            order = np.argsort(np.hypot(*np.indices(dct_matrix.shape)), None)
            rows, columns = np.divmod(order[:row_count], block_size)
            patterns = dct_matrix[rows, :, None] * dct_matrix[columns, None]
            return np.asarray(patterns).reshape(row_count, -1)
        case _:
            return np.eye(pixel_count)[rng.permutation(pixel_count)[:row_count]]
