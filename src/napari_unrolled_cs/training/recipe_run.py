"""The resumable run of a named training configuration."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from typing_extensions import override

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.file_hashes import hash_files
from napari_unrolled_cs.core.files import lock_output
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.core.training_options import TrainingOptions
from napari_unrolled_cs.operators.devices import select_device
from napari_unrolled_cs.training.checkpoint import Checkpoint
from napari_unrolled_cs.training.configs import CONFIGS
from napari_unrolled_cs.training.datasets.images import list_files
from napari_unrolled_cs.training.run import TrainingRun, TrainingSetup
from napari_unrolled_cs.training.stage_transfer import transfer_stages
from napari_unrolled_cs.training.task import Task
from napari_unrolled_cs.weights import cards, registry


class RecipeRun(TrainingRun):
    """One run of a recipe. Running it again with the same output directory resumes it.

    Parameters
    ----------
    recipe
        A key of ``CONFIGS``.
    data_directories
        The directories of the recipe's dataset.
    output_directory, options
        As for :class:`TrainingRun`.
    """

    def __init__(
        self,
        recipe: str,
        data_directories: list[Path],
        output_directory: Path,
        options: TrainingOptions,
    ) -> None:
        if recipe not in CONFIGS:
            raise Error(f"There is no recipe '{recipe}'. Choose from: {', '.join(CONFIGS)}.")
        super().__init__(recipe, output_directory, options)
        self._config = CONFIGS[recipe]
        self._data_directories = data_directories

    @override
    def _lock_weights(self, stack: ExitStack) -> None:
        stack.enter_context(lock_output(self.weights_path))

    @override
    def _build_setup(self, progress: ProgressCallback | None) -> TrainingSetup:
        options = self.options
        config = self._config
        checkpoint = Checkpoint(self.weights_path, self._compute_key())
        dataset = config.dataset_type(self._data_directories, options.extras)
        overrides = {"stages": options.stages} if options.stages else {}
        task = config.build_task(dataset, select_device(options.device), **overrides)
        task.norm = checkpoint.key["loss"]
        directory_names = [directory.resolve().name for directory in self._data_directories]
        return TrainingSetup(
            task,
            directory_names + dataset.extra_sources,
            config.learning_rate,
            config.step_count,
            parent_card=_load_initial_weights(task, options.start) if options.start else None,
            checkpoint=checkpoint,
        )

    def _compute_key(self) -> dict[str, Any]:
        """Return what determines the weights. The device and the thread count may change on resuming."""
        options = self.options
        config = self._config
        key = options.model_dump(exclude={"device", "threads", "from_nothing"})
        key["data"] = hash_files(list_files(self._data_directories, config.dataset_type.suffixes))
        key["steps"] = options.steps or config.step_count
        key["rate"] = options.rate or config.learning_rate
        key["loss"] = "l1" if options.loss == "l1" else "l2"
        if options.start and options.start not in registry.list_weights_names():
            key["start"] = f"sha256:{registry.locate_weights(options.start).sha256}"
        return key


def _load_initial_weights(task: Task, name: str) -> cards.ModelCard:
    """Load the weights ``name``, which may have another stage count, and return their card."""
    arrays, card = cards.load_weights_file(registry.locate_weights(name).path)
    domain = task.domain
    architecture = dict(card.architecture)
    if "stages" in domain.architecture:
        architecture["stages"] = domain.architecture["stages"]
    is_same_network = card.network == domain.network and card.operator == domain.operator
    if not is_same_network or architecture != domain.architecture:
        raise Error(
            f"start={name!r} holds {card.network} {card.architecture} for {card.operator}, "
            f"but this recipe trains {domain.network} {domain.architecture} for {domain.operator}."
        )
    if card.architecture == domain.architecture:
        task.network.load_state_dict(
            {key: torch.from_numpy(array) for key, array in arrays.items()}
        )
    else:
        transfer_stages(task.network, arrays, card.architecture["stages"])
    return card
