"""The checkpoint of a training recipe, keyed on everything that determines its weights."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import wrap_read_errors, write_atomically

FILE_KIND = "a checkpoint of this recipe"


@dataclass(frozen=True)
class Checkpoint:
    """The saved state of one training run.

    Parameters
    ----------
    weights_path
        The file to which the run exports. The checkpoint lies beside it.
    key
        The hash of the data and the training options, by name. Only a run with an equal key resumes.
    """

    weights_path: Path
    key: dict[str, Any]

    @property
    def path(self) -> Path:
        """The checkpoint file."""
        return self.weights_path.with_suffix(".checkpoint")

    def validate(self) -> None:
        """Raise an error if the output directory holds the weights or the state of another run."""
        if not self.path.exists():
            if self.weights_path.exists():
                raise Error(
                    f"{self.weights_path} exists, with no checkpoint to resume. Give another output directory."
                )
            return
        with wrap_read_errors(self.path, FILE_KIND):
            state = torch.load(self.path, "cpu", weights_only=True)
            stored_key = state.get("key")
            step_count = state["progress"]["steps"]
            is_finished = state["progress"]["share"] >= 1
        advice = "Give another output directory"
        if self.weights_path.exists():
            advice += f", with start='{self.weights_path}' (--start) to train those weights further"
        if stored_key is None and is_finished:
            raise Error(
                f"{self.path} is of a finished run that does not record its data. {advice}."
            )
        differences = [
            "other data" if name == "data" else f"{name}={value!r}, not {self.key.get(name)!r}"
            for name, value in (stored_key or {"steps": step_count}).items()
            if value != self.key.get(name)
        ]
        if differences:
            raise Error(f"{self.path} is of a run with {'; '.join(differences)}. {advice}.")
        if stored_key is None:
            warnings.warn(
                f"{self.path} does not record its data and options. It resumes with those given now.",
                stacklevel=5,
            )

    def save(
        self, module: nn.Module, optimizers: Sequence[Optimizer], progress: dict[str, Any]
    ) -> None:
        """Atomically write the key, `progress` and the state of `module` and `optimizers`."""
        state = {
            "key": self.key,
            "trained": module.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in optimizers],
            "progress": progress,
        }
        # torch.save reports a failed file write as a RuntimeError without the cause.
        buffer = io.BytesIO()
        torch.save(state, buffer)
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())

    def restore(self, module: nn.Module, optimizers: Sequence[Optimizer]) -> dict[str, Any]:
        """Load the saved state into `module` and `optimizers`, and return the saved progress."""
        with wrap_read_errors(self.path, FILE_KIND):
            state = torch.load(self.path, next(module.parameters()).device, weights_only=True)
            module.load_state_dict(state["trained"])
            for optimizer, optimizer_state in zip(optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(optimizer_state)
            return dict(state["progress"])
