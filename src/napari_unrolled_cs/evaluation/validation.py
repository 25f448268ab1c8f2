"""Hold-out validation, which scores a method without a reference image."""

import math

import numpy as np
from torch import Tensor

from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.inference.jobs import Frame
from napari_unrolled_cs.inference.pipeline import SessionHooks
from napari_unrolled_cs.inference.session import ReconstructionSession
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import abs_squared

VALIDATION_FRACTION = 0.1


def compute_validation_error(
    session: ReconstructionSession, progress: ProgressCallback | None = None, seed: int = 0
) -> float:
    """Reconstruct without ``VALIDATION_FRACTION`` of the samples, and predict those.

    Parameters
    ----------
    session
        A session that has not started.
    progress
        Called at each step, and may cancel.
    seed
        Seed of the split into training and validation samples.

    Returns
    -------
    float
        ``|M (A x - y)| / |M y|`` over all frames, where ``M`` selects the validation samples.
    """
    pending_frames: dict[Index, tuple[LinearOperator, Tensor, Tensor]] = {}
    residual_energy = 0.0
    sample_energy = 0.0

    def remove_validation_samples(
        index: Index, operator: LinearOperator, y: Tensor
    ) -> tuple[LinearOperator, Tensor]:
        train_operator, train_y, validation_mask = operator.split_measurement(
            y, np.random.default_rng([seed, *index]), VALIDATION_FRACTION
        )
        pending_frames[index] = (operator, y, validation_mask)
        return train_operator, train_y

    def accumulate_error(frame: Frame) -> None:
        nonlocal residual_energy, sample_energy
        operator, y, validation_mask = pending_frames.pop(frame.index)
        residual = operator.forward(frame.x.to(y.device)) - y
        residual_energy += float((abs_squared(residual) * validation_mask).sum())
        sample_energy += float((abs_squared(y) * validation_mask).sum())

    hooks = SessionHooks(
        transform_problem=remove_validation_samples, on_frame_solved=accumulate_error
    )
    session.set_hooks(hooks).run(progress)
    return math.sqrt(residual_energy / sample_energy) if sample_energy else 0.0
