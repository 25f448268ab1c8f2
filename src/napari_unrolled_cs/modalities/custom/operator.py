"""The operator of a user's forward and adjoint functions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.modalities.custom.measurement import Linear
from napari_unrolled_cs.modalities.custom.wrapping import wrap_functions
from napari_unrolled_cs.operators.base import NORM_MARGIN, LinearOperator
from napari_unrolled_cs.operators.iterative import estimate_spectral_norm
from napari_unrolled_cs.operators.linalg import TensorMap, apply_with_adjoint_gradient


@dataclass(frozen=True, eq=False)
class CallableOperator(LinearOperator):
    """``y = forward_function(x) / operator_scale``, with real samples ``(batch, 1, M)``."""

    forward_function: TensorMap
    adjoint_function: TensorMap
    """Both functions take one item, without a batch axis."""
    operator_scale: float = 1.0

    @classmethod
    def from_measurement(cls, measurement: Linear, dtype: torch.dtype) -> Self:
        """Wrap and validate the functions of ``measurement`` for ``dtype``, at unit norm."""
        operator = cls(*wrap_functions(measurement, dtype))
        norm = estimate_spectral_norm(
            operator, measurement.operator_shape, torch.device("cpu"), dtype
        )
        if not 0 < norm < math.inf:
            raise Error("The forward function returns only zeros, or values that are not finite.")
        return replace(operator, operator_scale=norm)

    @cached_property
    @override
    def norm(self) -> float:
        return NORM_MARGIN

    @override
    def forward(self, x: Tensor) -> Tensor:
        return apply_with_adjoint_gradient(x, self._apply_forward, self._apply_adjoint)

    @override
    def adjoint(self, y: Tensor) -> Tensor:
        return apply_with_adjoint_gradient(y, self._apply_adjoint, self._apply_forward)

    def _apply_forward(self, x: Tensor) -> Tensor:
        return torch.stack([self.forward_function(item) for item in x]) / self.operator_scale

    def _apply_adjoint(self, y: Tensor) -> Tensor:
        return torch.stack([self.adjoint_function(item) for item in y]) / self.operator_scale
