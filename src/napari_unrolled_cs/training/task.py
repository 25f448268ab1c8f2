"""The interface between the trainer and a network, and the supervised training step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from napari_unrolled_cs.methods.neumann.network import NeumannNet
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.devices import get_fastest_dtype
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.training.losses import Norm, compute_log_loss, compute_mean_psnr
from napari_unrolled_cs.training.soap import Soap
from napari_unrolled_cs.weights.cards import TrainingDomain

Export = tuple[dict[str, np.ndarray], TrainingDomain]
"""The tensors of a weights file by name, and what they are trained for."""


class Task(ABC):
    """A network with its loss, validation and optimisers.

    Parameters
    ----------
    network
        It is moved to ``device``.
    domain
        What it is trained for, for the model card.
    device
        The device of the network and the batches.
    """

    export_dtype = torch.float16
    norm: Norm = "l2"
    min_improvement = 0.0
    """The margin in dB by which fine-tuned weights must exceed the score of the initial ones."""

    def __init__(self, network: nn.Module, domain: TrainingDomain, device: torch.device) -> None:
        self.network = network.to(device)
        self.domain = domain
        self.device = device

    @abstractmethod
    def compute_loss(self, rng: np.random.Generator) -> Tensor:
        """Draw a batch with ``rng``, and return its loss."""

    @abstractmethod
    def compute_validation_score(self) -> float:
        """Return the mean PSNR in dB on fixed cases that are excluded from training."""

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return ``array`` as contiguous float32 on the task's device."""
        return torch.as_tensor(array, dtype=torch.float32, device=self.device).contiguous()

    def run_network(
        self,
        y: Tensor,
        operator: LinearOperator | None,
        noise_std: Tensor | float,
        photon_noise: NoiseModel | None = None,
    ) -> Tensor:
        """Return the unrolled network's estimate. The arguments are as in :class:`Batch`."""
        dtype = get_fastest_dtype(self.device)
        if photon_noise is None:
            return self.network(y, operator, noise_std, dtype)
        network = cast(NeumannNet, self.network)
        *_, estimate = network.iterate_solutions(
            y, cast(LinearOperator, operator), noise_std, dtype, photon_noise
        )
        return estimate

    def get_trainable_module(self) -> nn.Module:
        """Return the module that holds all the state that training changes."""
        return self.network

    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        """Return the optimisers of the trainable module, with the peak ``learning_rate``."""
        return [Soap(self.network.parameters(), learning_rate)]

    def export_weights(self) -> dict[str, Export]:
        """Return the files to write, by the suffix to append to the run's name."""
        state = self.network.state_dict()
        arrays = {name: value.to("cpu", self.export_dtype).numpy() for name, value in state.items()}
        return {"": (arrays, self.domain)}


@dataclass(frozen=True)
class Batch:
    """Ground truth and its simulated samples, on the training device."""

    x: Tensor
    y: Tensor
    operator: LinearOperator | None = None
    """None for a network that takes no operator."""
    noise_level_input: Tensor | float = 0.0
    """The noise's standard deviation as the network receives it, with an estimator's errors."""
    photon_noise: NoiseModel | None = None
    """The Poisson-Gaussian model of ``y``, for a network that has a noise map."""

    def crop_to_fov(self, images: Tensor) -> Tensor:
        """Return the part of ``images`` that the loss and the score cover."""
        return images if self.operator is None else self.operator.crop_to_fov(images)


class SupervisedTask(Task):
    """Reconstructs simulated batches and compares them with their ground truth."""

    loss_eps = 1e-4
    score_eps = 1e-8

    @abstractmethod
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        """Return a training batch that depends only on ``rng`` and torch's seed."""

    @abstractmethod
    def iterate_validation_batches(self) -> Iterator[Batch]:
        """Yield the same batches at every call."""

    def reconstruct_batch(self, batch: Batch) -> Tensor:
        """Return the network's estimate of ``batch.x``."""
        return self.run_network(
            batch.y, batch.operator, batch.noise_level_input, batch.photon_noise
        )

    def compute_batch_loss(self, batch: Batch) -> Tensor:
        """Return the loss of ``batch``: by default, :func:`compute_log_loss`."""
        estimate = batch.crop_to_fov(self.reconstruct_batch(batch))
        return compute_log_loss(estimate, batch.crop_to_fov(batch.x), self.norm, self.loss_eps)

    @override
    def compute_loss(self, rng: np.random.Generator) -> Tensor:
        return self.compute_batch_loss(self.draw_batch(rng))

    @override
    def compute_validation_score(self) -> float:
        scores = []
        for batch in self.iterate_validation_batches():
            estimate = batch.crop_to_fov(self.reconstruct_batch(batch))
            scores.append(compute_mean_psnr(estimate, batch.crop_to_fov(batch.x), self.score_eps))
        return float(np.mean(scores))
