"""A training run: its device, its output files and its model card."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from napari_unrolled_cs.core.errors import Error, wrap_memory_errors
from napari_unrolled_cs.core.files import replace_file_set
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.core.training_options import TrainingOptions
from napari_unrolled_cs.operators.devices import select_device, use_thread_count
from napari_unrolled_cs.operators.gpu_lock import reserve_device
from napari_unrolled_cs.training.checkpoint import Checkpoint
from napari_unrolled_cs.training.task import Task
from napari_unrolled_cs.training.trainer import (
    Trainer,
    TrainingCallback,
    TrainingProgress,
    TrainingSchedule,
)
from napari_unrolled_cs.weights import cards, registry

DEFAULT_TIME_LIMIT = 120
"""In seconds, for a run without a step limit."""


@dataclass(frozen=True)
class TrainingSetup:
    """A task, with the defaults and the provenance of its run."""

    task: Task
    data_sources: list[str]
    learning_rate: float
    step_count: int | None = None
    parent_card: cards.ModelCard | None = None
    """The model card of the initial weights."""
    baseline_path: Path | None = None
    """The initial weights, if only better ones are to be written."""
    checkpoint: Checkpoint | None = None


class TrainingRun(ABC):
    """One run that writes weights and their model card.

    Parameters
    ----------
    name
        The stem of the files.
    output_directory
        It is created when the run starts.
    options
        The user's options.
    """

    def __init__(self, name: str, output_directory: Path, options: TrainingOptions) -> None:
        self.options = options
        self.weights_path = output_directory / (name + registry.SUFFIX)
        """The file that the run writes."""
        self.best_path: Path | None = None
        """The best weights so far: ``weights_path``, or the initial weights."""

    def run(
        self,
        progress: TrainingCallback | None = None,
        setup_progress: ProgressCallback | None = None,
    ) -> Path:
        """Train, and return the path of the best weights.

        Parameters
        ----------
        progress
            As for :meth:`Trainer.fit`. It is also called while another job holds the GPU.
        setup_progress
            Called while a measurement is calibrated, which it can cancel.
        """
        options = self.options
        progress = progress or (lambda state: None)
        with (
            use_thread_count(options.threads),
            wrap_memory_errors("Train on fewer images, or on another device."),
            ExitStack() as stack,
        ):
            for _ in reserve_device(select_device(options.device), stack):
                progress(TrainingProgress())
            torch.manual_seed(options.seed)
            setup = self._build_setup(setup_progress)
            directory = self.weights_path.parent
            try:
                directory.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise Error(f"Cannot make {directory}: {error.strerror}.") from error
            self._lock_weights(stack)
            if setup.checkpoint:
                setup.checkpoint.validate()
            self.best_path = setup.baseline_path
            step_count = options.steps or setup.step_count
            schedule = TrainingSchedule(
                step_count,
                options.seconds or (None if step_count else DEFAULT_TIME_LIMIT),
                options.rate or setup.learning_rate,
                options.seed,
            )
            export = partial(self._write_weights, setup)
            requires_improvement = setup.baseline_path is not None
            Trainer(setup.task, schedule, setup.checkpoint, export, requires_improvement).fit(
                progress
            )
        self.best_path = self.best_path or self.weights_path
        return self.best_path

    def describe_outcome(self) -> str:
        """Return a sentence on what the run has written."""
        if self.best_path is None:
            return "Stopped before any weights were written."
        if self.best_path == self.weights_path:
            return f"Wrote {self.weights_path}"
        return "Nothing was written: no new weights were better on the validation data."

    @abstractmethod
    def _build_setup(self, progress: ProgressCallback | None) -> TrainingSetup:
        """Load the data, and build the task."""

    @abstractmethod
    def _lock_weights(self, stack: ExitStack) -> None:
        """Lock ``weights_path`` until ``stack`` closes."""

    def _write_weights(self, setup: TrainingSetup, state: TrainingProgress) -> None:
        name = self.weights_path.stem
        parent = setup.parent_card
        data_sources = setup.data_sources + (parent.data.split(", ") if parent else [])
        for name_suffix, (arrays, domain) in setup.task.export_weights().items():
            card = cards.ModelCard(
                **domain.model_dump(),
                recipe=name,
                data=", ".join(dict.fromkeys(data_sources)),
                licence=self.options.licence,
                steps=state.step + (parent.steps if parent else 0),
                minutes=round(state.seconds / 60 + (parent.minutes if parent else 0), 1),
                score=round(state.best_score or 0, 3),
            )
            path = self.weights_path.with_stem(name + name_suffix)
            with replace_file_set([path, path.with_suffix(".json")]) as (weights_path, card_path):
                weights_path.write_bytes(cards.serialize_weights(arrays, card))
                card_path.write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")
        self.best_path = self.weights_path
