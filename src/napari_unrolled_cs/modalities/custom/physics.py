"""Building the operator of a user's own functions."""

import torch

from napari_unrolled_cs.modalities.custom.measurement import Linear
from napari_unrolled_cs.modalities.custom.operator import CallableOperator
from napari_unrolled_cs.operators.base import FrameOperators


def build_operators(
    measurement: Linear, device: torch.device, dtype: torch.dtype
) -> tuple[FrameOperators, float]:
    """Return the operator of ``measurement`` and its scale. It works on any ``device``."""
    operator = CallableOperator.from_measurement(measurement, dtype)
    return lambda _: operator, operator.operator_scale
