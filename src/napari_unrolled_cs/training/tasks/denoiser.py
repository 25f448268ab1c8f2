"""Training the plug-and-play denoisers, each for one noise level."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.spline_pnp.network import Denoiser
from napari_unrolled_cs.training.datasets.images import MIN_IMAGE_SIZE, ImageDataset
from napari_unrolled_cs.training.losses import compute_mean_loss
from napari_unrolled_cs.training.task import Batch, Export, SupervisedTask
from napari_unrolled_cs.weights.cards import TrainingDomain

VARIANTS = {"spline": (1, 1), "relu": (0, 1), "relu-free": (0, 0)}
"""The paper's DS-L, ReLU-L and ReLU-U: whether each has splines, and whether it is constrained."""
BATCH_SIZE = 8
CROP_SIZE = 40
ROUGHNESS_WEIGHT = 1e-5


class DenoiserTask(SupervisedTask):
    """The error on crops with Gaussian noise, plus the roughness of the splines.

    Parameters
    ----------
    network, domain, device
        As for :class:`Task`.
    draw_crops
        Takes a count, a size and a generator, and returns ``(count, 1, size, size)`` crops.
    validation_crops
        ``(count, 1, H, W)``.
    """

    network: Denoiser
    export_dtype = torch.float32

    def __init__(
        self,
        network: Denoiser,
        domain: TrainingDomain,
        device: torch.device,
        draw_crops: Callable[[int, int, np.random.Generator], np.ndarray],
        validation_crops: np.ndarray,
    ) -> None:
        super().__init__(network, domain, device)
        self._draw_crops = draw_crops
        self._validation_crops = validation_crops

    @override
    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        # SOAP spreads each update over all singular values, which spectral normalisation reverts.
        adam = torch.optim.Adam(self.network.parameters(), learning_rate, (0.9, 0.99))
        adam.register_step_post_hook(lambda *_: self.network.normalise_slopes())
        return [adam]

    @override
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        return self._simulate_batch(self._draw_crops(BATCH_SIZE, CROP_SIZE, rng), rng)

    @override
    def iterate_validation_batches(self) -> Iterator[Batch]:
        yield self._simulate_batch(self._validation_crops, np.random.default_rng(0))

    @override
    def reconstruct_batch(self, batch: Batch) -> Tensor:
        network = self.network if self.network.training else self._copy_certified_network()
        return network(batch.y)

    @override
    def compute_batch_loss(self, batch: Batch) -> Tensor:
        noise_std = self.network.noise_std
        estimate = self.reconstruct_batch(batch)
        error = compute_mean_loss(estimate / noise_std, batch.x / noise_std, self.norm)
        return error + ROUGHNESS_WEIGHT * self.network.compute_roughness()

    @override
    def export_weights(self) -> dict[str, Export]:
        state = self._copy_certified_network().state_dict()
        return {"": ({name: value.cpu().numpy() for name, value in state.items()}, self.domain)}

    def _simulate_batch(self, crops: np.ndarray, rng: np.random.Generator) -> Batch:
        x = self.to_tensor(crops)
        return Batch(x, x + self.network.noise_std * self.to_tensor(rng.standard_normal(x.shape)))

    def _copy_certified_network(self) -> Denoiser:
        network = copy.deepcopy(self.network).eval()
        network.certify_kernels()
        return network


def build_denoiser_task(
    dataset: ImageDataset, device: torch.device, variant: str, sigma: int, stages: int
) -> DenoiserTask:
    """Return the task of a new denoiser.

    Parameters
    ----------
    dataset, device
        The ground truth, and the training device.
    variant
        A key of ``VARIANTS``.
    sigma
        The standard deviation of the noise, for images in 0..255.
    stages
        The number of layers.
    """
    splines, constrained = VARIANTS[variant]
    architecture = {
        "layers": stages,
        "splines": splines,
        "constrained": constrained,
        "sigma": sigma,
    }
    network = Denoiser(**architecture)
    domain = TrainingDomain(
        network="denoiser",
        architecture=architecture,
        operator="any",
        noise=(network.noise_std, network.noise_std),
    )
    validation_crops = dataset.get_validation_crops(MIN_IMAGE_SIZE)
    return DenoiserTask(network, domain, device, dataset.draw_crops, validation_crops)
