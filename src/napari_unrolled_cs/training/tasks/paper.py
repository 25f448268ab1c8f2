"""Training the published networks with their papers' loss and optimiser, without noise."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.dpu.paper_network import DISPERSION_STEP, PaperDPU
from napari_unrolled_cs.methods.ufc_net.paper_network import BLOCK_SIZE, PaperMRINet, PaperUFCNet
from napari_unrolled_cs.modalities.block_cs.blocks import to_blocks
from napari_unrolled_cs.modalities.block_cs.matrices import compute_row_count
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.modalities.mri.operator import CartesianSenseOperator
from napari_unrolled_cs.training.datasets.hyperspectral import (
    TO_STANDARD_BANDS,
    HyperspectralDataset,
)
from napari_unrolled_cs.training.datasets.images import MIN_IMAGE_SIZE, ImageDataset
from napari_unrolled_cs.training.datasets.mri import MRIDataset
from napari_unrolled_cs.training.losses import compute_mean_loss
from napari_unrolled_cs.training.task import Batch, SupervisedTask
from napari_unrolled_cs.training.tasks import cassi, mri
from napari_unrolled_cs.weights.cards import TrainingDomain

DPU_STAGE_WEIGHTS = (1.0, 0.7, 0.5, 0.3)
"""The weights of the last stages' RMSE, starting with the final stage."""


class PaperTask(SupervisedTask):
    """Adam on the mean error, in float32."""

    export_dtype = torch.float32

    @override
    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.network.parameters(), learning_rate)]

    @override
    def reconstruct_batch(self, batch: Batch) -> Tensor:
        return self.network(batch.y, batch.operator)

    @override
    def compute_batch_loss(self, batch: Batch) -> Tensor:
        return compute_mean_loss(self.reconstruct_batch(batch), batch.x, self.norm)


class PaperBlockTask(PaperTask):
    """UFC-Net and its sensing matrix, on single blocks.

    Parameters
    ----------
    dataset, device
        The ground truth, and the training device.
    ratio, stages
        The sampling ratio, and the number of stages.
    batch_size
        In blocks.
    """

    network: PaperUFCNet

    def __init__(
        self,
        dataset: ImageDataset,
        device: torch.device,
        ratio: float,
        stages: int = 10,
        batch_size: int = 64,
    ) -> None:
        architecture = {"rows": compute_row_count(ratio, BLOCK_SIZE), "stages": stages}
        domain = TrainingDomain(
            network="ufc-paper",
            architecture=architecture,
            operator="block-cs",
            ratios=(ratio, ratio),
        )
        super().__init__(PaperUFCNet(**architecture), domain, device)
        self._dataset = dataset
        self._batch_size = batch_size

    @override
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        crops = self._dataset.draw_crops(self._batch_size, BLOCK_SIZE, rng)
        return self._simulate_batch(self.to_tensor(crops))

    @override
    def iterate_validation_batches(self) -> Iterator[Batch]:
        images = self.to_tensor(self._dataset.get_validation_crops(MIN_IMAGE_SIZE))
        return map(self._simulate_batch, to_blocks(images[:, 0], BLOCK_SIZE))

    @override
    def reconstruct_batch(self, batch: Batch) -> Tensor:
        return self.network.solve_blocks(batch.y)[None]

    def _simulate_batch(self, blocks: Tensor) -> Batch:
        """Return a batch whose one item is all of ``blocks``, so that a score is per image."""
        x = blocks.reshape(-1, BLOCK_SIZE**2)
        return Batch(x[None], x @ self.network.Phi.T)


class PaperMRITask(PaperTask):
    """UFC-Net with ``stages`` stages on one real-valued image a step, with a random mask."""

    def __init__(self, dataset: MRIDataset, device: torch.device, stages: int = 6) -> None:
        domain = TrainingDomain(
            network="ufc-paper",
            architecture={"stages": stages},
            operator="mri",
            ratios=mri.RATIO_RANGE,
        )
        super().__init__(PaperMRINet(stages), domain, device)
        self._dataset = dataset

    @override
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        return self._simulate_batch(self._dataset.draw_magnitudes(1, MIN_IMAGE_SIZE, rng), rng)

    @override
    def iterate_validation_batches(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        for image in self._dataset.get_validation_crops(MIN_IMAGE_SIZE):
            yield self._simulate_batch(image, rng)

    def _simulate_batch(self, image: np.ndarray, rng: np.random.Generator) -> Batch:
        x = self.to_tensor(image)[None]
        mask = self.to_tensor(mri.draw_sampling_mask(MIN_IMAGE_SIZE, False, rng))
        operator = CartesianSenseOperator(mask[None, None, None], is_real=True)
        return Batch(x, operator.forward(x), operator)


class PaperDPUTask(PaperTask):
    """DPU on square crops of ``crop_size`` pixels. Unlike in the paper, each has its own mask."""

    network: PaperDPU

    def __init__(
        self,
        dataset: HyperspectralDataset,
        device: torch.device,
        stages: int,
        crop_size: int = MIN_IMAGE_SIZE,
    ) -> None:
        domain = TrainingDomain(
            network="dpu-paper",
            architecture={"stages": stages},
            operator="cassi",
            openness=cassi.OPEN_FRACTION_RANGE,
        )
        super().__init__(PaperDPU(stages), domain, device)
        self._dataset = dataset
        self._crop_shape = (crop_size, crop_size)

    @override
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        return self._simulate_batch(self._dataset.draw_crops(2, self._crop_shape, rng), rng)

    @override
    def iterate_validation_batches(self) -> Iterator[Batch]:
        for cube in self._dataset.validation_cubes:
            yield self._simulate_batch(cube[None], np.random.default_rng(0))

    @override
    def compute_batch_loss(self, batch: Batch) -> Tensor:
        iterates = self.network.iterate_solutions(batch.y, cast(SnapshotOperator, batch.operator))
        exponent = 1 if self.norm == "l1" else 0.5
        terms = [
            weight * compute_mean_loss(iterate, batch.x, self.norm) ** exponent
            for weight, iterate in zip(DPU_STAGE_WEIGHTS, reversed(list(iterates)), strict=False)
        ]
        return torch.stack(terms).sum()

    def _simulate_batch(self, cubes: np.ndarray, rng: np.random.Generator) -> Batch:
        x = cassi.resample_bands(cubes, TO_STANDARD_BANDS, self.device).clamp(0, 1)
        masks = [cassi.draw_mask((1, *x.shape[2:]), rng, rng.random() < 0.6) for _ in cubes]
        operator = SnapshotOperator(self.to_tensor(np.stack(masks)).expand_as(x), DISPERSION_STEP)
        return Batch(x, operator.forward(x), operator)
