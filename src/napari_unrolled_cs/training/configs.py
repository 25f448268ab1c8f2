"""The training configuration of each recipe."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from napari_unrolled_cs.methods.neumann import series
from napari_unrolled_cs.training.datasets.hyperspectral import HyperspectralDataset
from napari_unrolled_cs.training.datasets.images import ImageDataset
from napari_unrolled_cs.training.datasets.mri import MRIDataset
from napari_unrolled_cs.training.datasets.rgb import RGBDataset
from napari_unrolled_cs.training.task import Task
from napari_unrolled_cs.training.tasks.block_cs import AnyMatrixTask, LearnedMatrixTask
from napari_unrolled_cs.training.tasks.cassi import SpectralTask, VideoTask
from napari_unrolled_cs.training.tasks.denoiser import VARIANTS, build_denoiser_task
from napari_unrolled_cs.training.tasks.matrix import MatrixTask
from napari_unrolled_cs.training.tasks.mri import MRITask
from napari_unrolled_cs.training.tasks.neumann import NeumannTask
from napari_unrolled_cs.training.tasks.paper import PaperBlockTask, PaperDPUTask, PaperMRITask


@dataclass(frozen=True)
class TrainingConfig:
    """How to train one weights file."""

    build_task: Callable[..., Task]
    """Takes the dataset and the device, and optionally ``stages``."""
    step_count: int
    learning_rate: float
    dataset_type: type[ImageDataset] | type[HyperspectralDataset] = ImageDataset


CONFIGS = {
    "learned-matrix": TrainingConfig(partial(MatrixTask, stages=10, width=32), 7000, 1e-3),
    "ufc-learned": TrainingConfig(partial(LearnedMatrixTask, stages=13, width=32), 9000, 6e-4),
    "ufc-any": TrainingConfig(partial(AnyMatrixTask, stages=13, width=32), 32_000, 1.2e-3),
    "ufc-mri": TrainingConfig(partial(MRITask, stages=13, width=32), 20_000, 1.2e-3, MRIDataset),
    "dpu-cassi": TrainingConfig(
        partial(SpectralTask, stages=8, width=32), 26_000, 1.2e-3, HyperspectralDataset
    ),
    "dpu-video": TrainingConfig(partial(VideoTask, stages=6, width=32), 8000, 1.5e-3),
    **{
        f"{variant}-{sigma}": TrainingConfig(
            partial(build_denoiser_task, variant=variant, sigma=sigma, stages=5), 2000, 2e-3
        )
        for variant in VARIANTS
        for sigma in (5, 10, 20, 40)
    },
    **{
        f"neumann-{name}" if index else "neumann": TrainingConfig(
            partial(NeumannTask, stages=8, width=48, variant=index), 28_000, 1.2e-3, RGBDataset
        )
        for index, name in enumerate(series.VARIANTS)
    },
    "ufc-paper-mri": TrainingConfig(PaperMRITask, 200_000, 5e-5, MRIDataset),
    **{
        # The paper's 300 epochs of 2,500 batches.
        f"dpu-paper-{stages}": TrainingConfig(
            partial(PaperDPUTask, stages=stages), 750_000, 4e-4, HyperspectralDataset
        )
        for stages in (5, 9)
    },
    **{
        # The paper's 100 epochs of 240,000 blocks, at the learning rate of the authors' code.
        f"ufc-paper-{percent}": TrainingConfig(
            partial(PaperBlockTask, ratio=percent / 100), 375_000, 2e-4
        )
        for percent in (1, 4, 10, 25)
    },
}
"""By the name of the recipe."""
