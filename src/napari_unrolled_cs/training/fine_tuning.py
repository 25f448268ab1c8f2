"""The run that fits a learned method to one measurement, with or without ground-truth images."""

import datetime
import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import torch
from torch import nn
from typing_extensions import override

from napari_unrolled_cs.core.errors import Error, OutputLockedError
from napari_unrolled_cs.core.files import lock_output
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.core.training_options import TrainingOptions
from napari_unrolled_cs.inference.jobs import Frame
from napari_unrolled_cs.inference.session import ReconstructionSession
from napari_unrolled_cs.methods.dpu.network import CompactDPU
from napari_unrolled_cs.methods.neumann.network import NeumannNet
from napari_unrolled_cs.methods.spline_pnp.network import Denoiser
from napari_unrolled_cs.methods.ufc_net.mri_network import CompactMRINet
from napari_unrolled_cs.methods.ufc_net.network import CompactUFCNet
from napari_unrolled_cs.training.datasets.images import MIN_IMAGE_SIZE
from napari_unrolled_cs.training.datasets.user_images import UserImageDataset
from napari_unrolled_cs.training.run import TrainingRun, TrainingSetup
from napari_unrolled_cs.training.stage_transfer import transfer_stages
from napari_unrolled_cs.training.task import Task
from napari_unrolled_cs.training.tasks import instrument
from napari_unrolled_cs.training.tasks.denoiser import DenoiserTask
from napari_unrolled_cs.weights.cards import TrainingDomain
from napari_unrolled_cs.weights.loading import Weights, load_weights

FROM_SCRATCH_LEARNING_RATE = 1.2e-3
SUPERVISED_LEARNING_RATE = 5e-4
SELF_SUPERVISED_LEARNING_RATE = 1e-4
MAX_FRAME_COUNT = 16
NETWORK_TYPES: dict[tuple[str, str], type[nn.Module]] = {
    ("ufc-compact", "block-cs"): CompactUFCNet,
    ("ufc-compact", "mri"): CompactMRINet,
    ("dpu-compact", "cassi"): CompactDPU,
    ("dpu-compact", "video"): CompactDPU,
    ("neumann", "any"): NeumannNet,
    ("denoiser", "any"): Denoiser,
}
"""The networks that can be fine-tuned, by the ``network`` and ``operator`` of their model card."""


class FineTuningRun(TrainingRun):
    """One run that starts from the weights that a method selects for a measurement.

    Parameters
    ----------
    method, measurement
        A method that supports fine-tuning, and a measurement that it accepts.
    load_dataset
        Returns the ground-truth images. None selects self-supervised training.
    output_directory, options
        As for :class:`TrainingRun`.
    """

    def __init__(
        self,
        method: Method,
        measurement: Measurement,
        load_dataset: Callable[[], UserImageDataset] | None,
        output_directory: Path,
        options: TrainingOptions,
    ) -> None:
        name = f"{method.name}-{datetime.datetime.now():%Y-%m-%d-%H%M%S}"
        super().__init__(name, output_directory, options)
        self._method = method
        self._measurement = measurement
        self._load_dataset = load_dataset

    @override
    def _lock_weights(self, stack: ExitStack) -> None:
        """Lock a file name that neither a finished nor a concurrent run uses."""
        while True:
            with suppress(OutputLockedError):
                stack.enter_context(lock_output(self.weights_path))
                if not self.weights_path.exists():
                    return
            self.weights_path = self.weights_path.with_stem(self.weights_path.stem + "+")

    @override
    def _build_setup(self, progress: ProgressCallback | None) -> TrainingSetup:
        options = self.options
        dataset = self._load_dataset() if self._load_dataset else None
        weights, frames = self._prepare_measurement(progress)
        card = weights.card
        if card is None or (card.network, card.operator) not in NETWORK_TYPES:
            raise Error(
                f"{weights.file.name} cannot be fine-tuned. "
                "Train a paper-size network with its recipe."
            )
        domain = TrainingDomain.model_validate(card.model_dump())
        network, domain = _build_network(weights, domain, options)
        task: Task
        if isinstance(network, Denoiser):
            task = self._build_denoiser_task(network, domain, frames[0].problem.device, dataset)
            learning_rate = FROM_SCRATCH_LEARNING_RATE
        elif dataset is None:
            task = instrument.SelfSupervisedFineTuning(network, domain, frames)
            learning_rate = SELF_SUPERVISED_LEARNING_RATE
        else:
            task = instrument.SupervisedFineTuning(network, domain, frames, dataset)
            learning_rate = SUPERVISED_LEARNING_RATE
        if options.loss != "auto":
            task.norm = options.loss
        data_sources = [dataset.name if dataset else "the measurement alone"]
        if options.from_nothing:
            return TrainingSetup(task, data_sources, FROM_SCRATCH_LEARNING_RATE)
        baseline_path = weights.file.path if domain.architecture == card.architecture else None
        return TrainingSetup(
            task, data_sources, learning_rate, parent_card=card, baseline_path=baseline_path
        )

    def _prepare_measurement(
        self, progress: ProgressCallback | None
    ) -> tuple[Weights, list[Frame]]:
        """Return the initial weights, and evenly spaced frames as a solver receives them."""
        method = self._method
        weights_name = self.options.start
        # Some methods fall back to an untrained method unless their weights are named.
        if not weights_name and method.select_default_weights is not None:
            weights_name = method.select_default_weights(self._measurement)
        parameters = method.parameters.parse_options(
            method.name, {"weights": weights_name, "device": self.options.device}
        )
        session = ReconstructionSession(self._measurement, method, parameters)
        weights_file = next(iter(session.prepare(progress).values())).info.weights
        if weights_file is None:
            raise Error(
                f"{method.name} uses no weights for this measurement. Name some with start=."
            )
        indices = list(np.ndindex(session.measurement.stack_shape))
        indices = indices[:: math.ceil(len(indices) / MAX_FRAME_COUNT)]
        frames = [Frame(session.get_channel(index), index) for index in indices]
        return load_weights(weights_file.name), frames

    def _build_denoiser_task(
        self,
        network: Denoiser,
        domain: TrainingDomain,
        device: torch.device,
        dataset: UserImageDataset | None,
    ) -> DenoiserTask:
        if dataset is None:
            raise Error(
                f"{self._method.name} trains a denoiser on clean images, "
                "so it cannot adapt without some. Give data."
            )

        def draw_crops(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
            return dataset.draw_batch((count, 1, size, size), rng)

        shape = (instrument.VALIDATION_BATCH_COUNT, 1, MIN_IMAGE_SIZE, MIN_IMAGE_SIZE)
        validation_crops = dataset.get_validation_split().draw_batch(
            shape, np.random.default_rng(0)
        )
        return DenoiserTask(network, domain, device, draw_crops, validation_crops)


def _build_network(
    weights: Weights, domain: TrainingDomain, options: TrainingOptions
) -> tuple[nn.Module, TrainingDomain]:
    """Return a trainable network, initialised from ``weights`` as far as they fit, and its domain."""
    is_unrolled = "stages" in domain.architecture
    architecture = dict(domain.architecture)
    if options.stages:
        architecture["stages" if is_unrolled else "layers"] = options.stages
    network = NETWORK_TYPES[domain.network, domain.operator](**architecture)
    if is_unrolled and not options.from_nothing:
        transfer_stages(network, weights.arrays, domain.architecture["stages"])
    else:
        copies_parameters = not options.from_nothing and architecture == domain.architecture
        tensors = network.state_dict() if copies_parameters else dict(network.named_buffers())
        state = {
            name: torch.tensor(weights.arrays[name])
            for name, tensor in tensors.items()
            if name in weights.arrays and tensor.shape == weights.arrays[name].shape
        }
        network.load_state_dict(state, strict=False)
    return network, domain.model_copy(update={"architecture": architecture})
