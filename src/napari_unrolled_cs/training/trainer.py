"""The training loop: schedule, checkpoints, validation and export."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.training.checkpoint import Checkpoint
from napari_unrolled_cs.training.task import Task

WARM_UP_STEP_COUNT = 100
CHECKPOINT_SECONDS = 30
VALIDATION_INTERVAL = 2000
"""In steps."""
VALIDATION_COUNT = 10
"""The number of evenly spaced validations of a run that has no checkpoint."""
_STORED_KEYS = {"best_score": "best", "validation_step": "scored_at", "fraction": "share"}
"""The fields of :class:`TrainingProgress` that have another name in a checkpoint."""


@dataclass(frozen=True)
class TrainingProgress:
    """The state of a training run."""

    step: int = 0
    """The number of completed steps."""
    steps: int = 0
    """The step limit, or 0 if there is none."""
    seconds: float = 0.0
    """The elapsed training time."""
    loss: float = 0.0
    """A running mean."""
    score: float | None = None
    """The latest validation PSNR in dB."""
    best_score: float | None = None
    """The validation PSNR of the best weights."""
    validation_step: int = 0
    """The step of ``score``."""
    fraction: float = 0.0
    """The completed fraction of the run."""


TrainingCallback = Callable[[TrainingProgress], object]


@dataclass(frozen=True)
class TrainingSchedule:
    """The limits of a run, which ends at the first that it reaches, and its learning rate."""

    step_count: int | None
    time_limit: float | None
    """In seconds."""
    learning_rate: float
    """The peak."""
    seed: int

    def compute_fraction(self, state: TrainingProgress) -> float:
        """Return the completed fraction of the run at ``state``, from 0 to 1."""
        step_fraction = state.step / (self.step_count or math.inf)
        time_fraction = state.seconds / (self.time_limit or math.inf)
        return min(max(step_fraction, time_fraction), 1)

    def compute_rate_factor(self, state: TrainingProgress) -> float:
        """Return the factor at ``state``: a warm-up, 1, and a linear decay over the last two thirds."""
        warm_up_step_count = WARM_UP_STEP_COUNT / (4 if self.time_limit else 1)
        decay = 1.5 * (1 - self.compute_fraction(state))
        return min((state.step + 1) / warm_up_step_count, 1.0, decay)


class Trainer:
    """Optimises a task.

    A batch depends only on the seed and the step, so a resumed run equals an uninterrupted one.

    Parameters
    ----------
    task, schedule
        What to train, and for how long.
    checkpoint
        Where to save the state. If the file exists, the run resumes from it.
    export
        Called whenever a validation finds the best weights so far.
    requires_improvement
        Whether weights are exported only if they exceed the score of the initial weights.
    """

    def __init__(
        self,
        task: Task,
        schedule: TrainingSchedule,
        checkpoint: Checkpoint | None = None,
        export: TrainingCallback = lambda state: None,
        requires_improvement: bool = False,
    ) -> None:
        self._task = task
        self._schedule = schedule
        self._checkpoint = checkpoint
        self._export = export
        self._requires_improvement = requires_improvement
        self._module = task.get_trainable_module()
        self._optimizers = task.create_optimizers(schedule.learning_rate)
        self._state = TrainingProgress()
        self._min_score = -math.inf
        self._checkpoint_time = 0.0

    def fit(self, progress: TrainingCallback = lambda state: None) -> TrainingProgress:
        """Train to the end of the schedule, and return the final state.

        Parameters
        ----------
        progress
            Called after each step, and after validating the initial weights. It cancels by raising.
            A run without a checkpoint is then validated once more, to keep its best weights.
        """
        if self._requires_improvement:
            score = self._validate()
            self._state = replace(self._state, best_score=score)
            self._min_score = score + self._task.min_improvement
            progress(self._state)
        if self._checkpoint and self._checkpoint.path.exists():
            self._resume(self._checkpoint)
        self._checkpoint_time = time.monotonic()
        start_time = self._checkpoint_time - self._state.seconds
        while (previous_fraction := self._schedule.compute_fraction(self._state)) < 1:
            self._take_step(start_time)
            is_validation_due = self._is_validation_due(previous_fraction)
            if is_validation_due:
                self._validate_and_export()
            elif time.monotonic() - self._checkpoint_time > CHECKPOINT_SECONDS:
                self._save_checkpoint()
            try:
                progress(self._state)
            except BaseException:
                if not self._checkpoint and not is_validation_due:
                    self._validate_and_export()
                raise
        return self._state

    def _take_step(self, start_time: float) -> None:
        schedule = self._schedule
        state = self._state
        self._module.train().zero_grad()
        torch.manual_seed(schedule.seed + state.step)
        loss = self._task.compute_loss(np.random.default_rng([schedule.seed, state.step]))
        loss.backward()
        gradient_norm = torch.nn.utils.clip_grad_norm_(self._module.parameters(), 1.0, foreach=True)
        if not gradient_norm.isfinite():
            advice = f"Give a lower rate than {schedule.learning_rate:g}"
            if self._checkpoint and self._checkpoint.path.exists():
                advice += " and another output directory"
            raise Error(f"Training diverged at step {state.step + 1}. {advice}.")
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * schedule.compute_rate_factor(state)
            optimizer.step()
        window_size = min(state.step + 1, 20 if schedule.time_limit else 200)
        state = replace(
            state,
            step=state.step + 1,
            steps=schedule.step_count or 0,
            loss=state.loss + (loss.item() - state.loss) / window_size,
            seconds=time.monotonic() - start_time,
        )
        self._state = replace(state, fraction=schedule.compute_fraction(state))

    def _is_validation_due(self, previous_fraction: float) -> bool:
        fraction = self._state.fraction
        if fraction >= 1 or self._state.step % VALIDATION_INTERVAL == 0:
            return True
        if self._checkpoint:
            return False
        return int(VALIDATION_COUNT * fraction) > int(VALIDATION_COUNT * previous_fraction)

    def _validate(self) -> float:
        self._module.eval()
        with torch.no_grad():
            score = self._task.compute_validation_score()
        self._state = replace(self._state, score=score, validation_step=self._state.step)
        return score

    def _validate_and_export(self) -> None:
        """Save the checkpoint first, so that a failed write never leaves weights without one."""
        score = self._validate()
        best_score = self._state.best_score
        is_best = best_score is None or score > max(best_score, self._min_score)
        if is_best:
            self._state = replace(self._state, best_score=score)
        self._save_checkpoint()
        if is_best:
            self._export(self._state)

    def _save_checkpoint(self) -> None:
        if self._checkpoint:
            fields = asdict(self._state)
            stored_state = {_STORED_KEYS.get(name, name): value for name, value in fields.items()}
            self._checkpoint.save(self._module, self._optimizers, stored_state)
        self._checkpoint_time = time.monotonic()

    def _resume(self, checkpoint: Checkpoint) -> None:
        """Load ``checkpoint``, and repeat an export that was due at its step."""
        stored_state = checkpoint.restore(self._module, self._optimizers)
        fields: dict[str, Any] = {
            name: stored_state[_STORED_KEYS.get(name, name)] for name in asdict(self._state)
        }
        self._state = state = TrainingProgress(**fields)
        if state.validation_step == state.step and state.best_score == state.score:
            self._export(state)
        elif not checkpoint.weights_path.exists():
            self._state = replace(state, best_score=None)
            if self._schedule.compute_fraction(state) >= 1:
                self._validate_and_export()
