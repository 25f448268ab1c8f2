"""Building a measurement's operators through its modality's physics module.

A physics module defines ``build_operators(measurement, device, dtype)``. It may also define
``calibrate(measurement, streaming, progress)`` and, where ``build_operators`` precomputes much
that ``forward`` does not need, ``build_forward_operator(measurement)`` in float64 at unit scale.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.operators.base import FrameOperators, LinearOperator
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.operators.noise_model import NoiseModel


class CorrectedFrame(NamedTuple):
    """The samples of one frame, with its defective samples replaced."""

    samples: np.ndarray
    """As ``Measurement.load_frame`` returns them."""
    defect_counts: Mapping[str, int] = {}
    """The number of replaced samples of each kind, for the report. Empty if there are none."""
    upper_bound: np.ndarray | None = None
    """Limits the padded image where the defects leave it undetermined, in the data's units."""


def build_operators(
    measurement: Measurement, device: torch.device, dtype: torch.dtype = torch.float32
) -> tuple[FrameOperators, float]:
    """Return the operators of a measurement's frames, scaled to a norm of the order of 1.

    Parameters
    ----------
    measurement
        Defines the forward model.
    device
        The device of the operators' tensors.
    dtype
        float32 or float64.

    Returns
    -------
    operators
        Maps a frame's index to its operator.
    operator_scale
        The true forward model is this factor times the operator.
    """
    physics = _import_physics(measurement)
    operators, operator_scale = physics.build_operators(measurement, device, dtype)
    shape = measurement.operator_shape
    return lambda index: operators(index).declare_domain(shape, device, dtype), operator_scale


def build_first_operator(
    measurement: Measurement, device: torch.device, dtype: torch.dtype = torch.float32
) -> tuple[LinearOperator, float]:
    """Return the first frame's operator and its scale, with the parameters of `build_operators`."""
    operators, operator_scale = build_operators(measurement, device, dtype)
    return operators((0,) * len(measurement.stack_shape)), operator_scale


def build_forward_map(measurement: Measurement) -> Callable[[np.ndarray], np.ndarray]:
    """Return the first frame's forward model on NumPy arrays, in float64 and at its true scale.

    Parameters
    ----------
    measurement
        Defines the forward model. Its data may be zeros.

    Returns
    -------
    Callable
        Maps a real, padded image in the operator's layout (anything that reshapes to
        ``measurement.operator_shape``) to samples in the layout of ``measurement.load_frame``.
    """
    device = torch.device("cpu")
    physics = _import_physics(measurement)
    if hasattr(physics, "build_forward_operator"):
        operator = physics.build_forward_operator(measurement)
        operator_scale = 1.0
    else:
        operator, operator_scale = build_first_operator(measurement, device, torch.float64)

    def apply_forward(image: np.ndarray) -> np.ndarray:
        x = to_tensor(image, device, dtype=torch.float64).reshape(measurement.operator_shape)
        return operator_scale * operator.forward(x)[0].numpy()

    return apply_forward


def calibrate_measurement(
    measurement: Measurement, streaming: bool, progress: ProgressCallback
) -> dict[str, Any]:
    """Return the fields of a measurement to replace by estimates from its own data.

    Parameters
    ----------
    measurement
        Without its reference.
    streaming
        Whether to skip estimates whose size grows with the number of frames.
    progress
        Called regularly, so that it can cancel the work.
    """
    physics = _import_physics(measurement)
    if not hasattr(physics, "calibrate"):
        return {}
    return physics.calibrate(measurement, streaming, progress)


def estimate_noise_model(
    measurement: Measurement, frame_indices: Sequence[Index]
) -> NoiseModel | None:
    """Return the noise of the channel at ``frame_indices`` of ``measurement``, in its units.

    None unless the physics module has a function of this name. The operator then estimates the
    level of white Gaussian noise.
    """
    estimate = getattr(_import_physics(measurement), "estimate_noise_model", None)
    return estimate(measurement, frame_indices) if estimate else None


def load_corrected_frame(
    measurement: Measurement, noise: NoiseModel, index: Index
) -> CorrectedFrame:
    """Read frame ``index`` of ``measurement``, without the defects that ``noise`` cannot explain.

    The samples are unchanged unless the physics module has a function of this name.
    """
    load = getattr(_import_physics(measurement), "load_corrected_frame", None)
    return (
        load(measurement, noise, index) if load else CorrectedFrame(measurement.load_frame(index))
    )


def select_default_method(measurement: Measurement, noise: Sequence[NoiseModel]) -> str | None:
    """Return the best method for ``measurement`` with the ``noise`` of each of its channels.

    None, which keeps the first by rank, unless the physics module has a function of this name.
    """
    select = getattr(_import_physics(measurement), "select_default_method", None)
    return select(measurement, noise) if select else None


def judge_frame(
    measurement: Measurement,
    noise: NoiseModel,
    operator: LinearOperator,
    x: Tensor,
    y: Tensor,
    verdict: Verdict,
) -> Verdict:
    """Return the verdict on one solved frame, which a physics module's function may revise.

    Parameters
    ----------
    measurement
        The measurement that was solved.
    noise
        Its noise, in the units of ``y``.
    operator
        The frame's forward model.
    x
        Its image, on the CPU.
    y
        Its samples.
    verdict
        What the comparison of the residual with the noise model gave.
    """
    judge = getattr(_import_physics(measurement), "judge_frame", None)
    return judge(measurement, noise, operator, x, y, verdict) if judge else verdict


def judge_batch(
    measurement: Measurement,
    noise: NoiseModel,
    operator: LinearOperator,
    x: Tensor,
    y: Tensor,
    verdicts: list[Verdict],
) -> list[Verdict]:
    """Return ``verdicts`` as a physics module's function of this name revises them.

    It is `judge_frame` for tests that are too costly to run frame by frame. ``operator``, ``x``
    and ``y`` are those of a batch, on one device. The function does not get ``measurement``.
    """
    judge = getattr(_import_physics(measurement), "judge_batch", None)
    return judge(noise, operator, x, y, verdicts) if judge else verdicts


def _import_physics(measurement: Measurement) -> ModuleType:
    return importlib.import_module(get_modality(measurement).physics_module)
