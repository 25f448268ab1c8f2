"""The papers' experiments, repeated at our size. Every network is trained here for the same few steps."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

import napari_unrolled_cs as ucs
from benchmarks.block_cs import load_set11
from benchmarks.timing import Row
from napari_unrolled_cs.inference.allocator import configure_allocator
from napari_unrolled_cs.methods.neumann.network import NeumannNet
from napari_unrolled_cs.methods.neumann.series import VARIANTS
from napari_unrolled_cs.modalities.restoration.operator import DegradationOperator
from napari_unrolled_cs.modalities.restoration.psf import make_gaussian_psf
from napari_unrolled_cs.operators.devices import use_thread_count
from napari_unrolled_cs.training.datasets.hyperspectral import HyperspectralDataset
from napari_unrolled_cs.training.datasets.images import ImageDataset
from napari_unrolled_cs.training.losses import Norm
from napari_unrolled_cs.training.task import Batch, SupervisedTask, Task
from napari_unrolled_cs.training.tasks.block_cs import LearnedMatrixTask
from napari_unrolled_cs.training.tasks.cassi import SpectralTask
from napari_unrolled_cs.training.trainer import Trainer, TrainingSchedule
from napari_unrolled_cs.weights.cards import TrainingDomain

CPU = torch.device("cpu")
STEP_COUNT = 800
LEARNING_RATE = 1.5e-3


def train_and_validate(make_task: Callable[[], Task], seed: int = 0) -> float:
    """Return the last validation score, on one thread."""
    configure_allocator()
    with use_thread_count(1):
        torch.manual_seed(seed)
        schedule = TrainingSchedule(STEP_COUNT, None, LEARNING_RATE, seed)
        return Trainer(make_task(), schedule).fit().score


def list_photograph_directories(data_directory: Path) -> list[Path]:
    return [data_directory / "train/photos-gb82", data_directory / "train/photos-clic"]


def benchmark_noise(data_directory: Path) -> Iterator[Row]:
    """The built-in weights on Set11 at 10%. No method receives the noise level."""
    images = load_set11(data_directory)
    for name, levels in (("noise", (0, 0.01, 0.03, 0.1)), ("salt_and_pepper", (0.01, 0.05))):
        for level in levels:
            measurements = [
                ucs.simulate(x, **{name: level}).replace_metadata(noise=None) for x in images
            ]
            for method in ("ufc-net", "linear"):
                scores = [ucs.reconstruct(each, method).report["psnr"] for each in measurements]
                yield Row(f"{name} {level}, `{method}`, dB", np.mean(scores))


def benchmark_ufc_net(data_directory: Path) -> Iterator[Row]:
    images = ImageDataset(list_photograph_directories(data_directory), extras=False)

    def make_task(
        stages: int = 6, norm: Norm = "l2", attention: bool = True, iterative: bool = True
    ) -> Task:
        task = LearnedMatrixTask(images, CPU, stages, 32)
        task.norm = norm
        for stage in task.network.stages:
            if not attention and not isinstance(stage.attend, nn.Identity):
                stage.attend = _PlainBlock(64)
            if not iterative:  # no shrinkage, and no features from the stage before
                stage.sparsify = nn.ReLU()
                stage.register_forward_pre_hook(lambda _, inputs: (inputs[0], 0.0, 0.0))
        return task

    yield Row("6 stages, dB", train_and_validate(make_task))
    yield Row("… with another seed", train_and_validate(make_task, seed=1))
    for name, changes in {
        "3 stages": {"stages": 3},
        "9 stages": {"stages": 9},
        "Absolute errors": {"norm": "l1"},
        "A convolution in place of attention": {"attention": False},
        "Plain stages in place of iterative ones": {"iterative": False},
    }.items():
        yield Row(f"{name}, dB", train_and_validate(lambda c=changes: make_task(**c)))


def benchmark_dpu(data_directory: Path) -> Iterator[Row]:
    cubes = HyperspectralDataset(
        [*list_photograph_directories(data_directory), data_directory / "train/cave"], False
    )

    def make_task(degraded: bool = True, attention: bool = True) -> Task:
        task = SpectralTask(cubes, CPU, 5, 32)
        for stage in task.network.stages:
            if not degraded:
                stage["degraded"].register_forward_hook(lambda _, __, output: 0 * output)
            if not attention:
                stage["image"].attend = nn.Identity()
        return task

    yield Row("5 stages, dB", train_and_validate(make_task))
    yield Row("… with another seed", train_and_validate(make_task, seed=1))
    yield Row("No degraded prior, dB", train_and_validate(lambda: make_task(degraded=False)))
    yield Row("No focused attention, dB", train_and_validate(lambda: make_task(attention=False)))
    yield Row("Neither, dB", train_and_validate(lambda: make_task(False, False)))


def benchmark_neumann(data_directory: Path) -> Iterator[Row]:
    images = ImageDataset(list_photograph_directories(data_directory), extras=False)
    rng = np.random.default_rng(0)
    patches = images.draw_crops(4096, 32, rng)
    validation_patches = images.get_validation_split().draw_crops(256, 32, rng)
    for index, variant in enumerate(VARIANTS):
        for count in (16, 256, 4096):
            score = train_and_validate(
                lambda n=index, c=count: _DeblurringTask(n, patches[:c], validation_patches)
            )
            yield Row(f"`{variant}`, {count} patches, dB", score)


class _PlainBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.Conv2d(width, width, 1)

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        return u + self.layer(u.relu())


class _DeblurringTask(SupervisedTask):
    """The paper's blur and noise, on a fixed set of 32x32 patches."""

    def __init__(self, variant: int, patches: np.ndarray, validation_patches: np.ndarray) -> None:
        domain = TrainingDomain(network="neumann", operator="any")
        super().__init__(NeumannNet(6, 32, variant), domain, CPU)
        self._patches = self.to_tensor(patches)
        self._validation_patches = self.to_tensor(validation_patches)
        psf = self.to_tensor(make_gaussian_psf(1, 5))
        self._operator = DegradationOperator(psf, 1, (32, 32), (2, 2, 2, 2))

    def draw_batch(self, rng: np.random.Generator) -> Batch:
        return self._simulate_batch(self._patches[rng.integers(len(self._patches), size=16)], rng)

    def iterate_validation_batches(self) -> Iterator[Batch]:
        yield self._simulate_batch(self._validation_patches, np.random.default_rng(0))

    def _simulate_batch(self, x: torch.Tensor, rng: np.random.Generator) -> Batch:
        y = self._operator.add_noise(self._operator.forward(x), 0.01, rng)
        return Batch(x, y, self._operator, 0.01)
