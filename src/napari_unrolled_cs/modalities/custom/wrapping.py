"""Wrapping a user's two functions as maps of real tensors, and validating them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.modalities.custom.measurement import Linear
from napari_unrolled_cs.operators.devices import enable_gradients
from napari_unrolled_cs.operators.linalg import TensorMap

ADJOINT_TOLERANCE = 1e-3


class _UserFunctionError(Error):
    """A user's function raised an exception."""


def wrap_functions(measurement: Linear, dtype: torch.dtype) -> tuple[TensorMap, TensorMap]:
    """Return the forward map and its adjoint, after testing linearity and adjointness.

    Parameters
    ----------
    measurement
        Holds the user's functions.
    dtype
        The dtype of the functions' arguments, if they accept it. Torch does not mix precisions,
        so functions that hold matrices of the other precision get that one.

    Returns
    -------
    forward, adjoint
        Maps between one image ``(C, H, W)`` and real samples ``(1, M)``, which keep the dtype.
    """
    try:
        return _wrap_with_dtype(measurement, dtype)
    except _UserFunctionError:
        if dtype == torch.float64:
            return _wrap_with_dtype(measurement, torch.float32)
        if measurement.data.dtype not in (np.float64, np.complex128):
            raise
    return _wrap_with_dtype(measurement, torch.float64)


def _wrap_with_dtype(measurement: Linear, dtype: torch.dtype) -> tuple[TensorMap, TensorMap]:
    is_complex = measurement.data.dtype.kind == "c"
    image_shape = measurement.frame_shape
    data_shape = measurement.data.shape

    def call_function(name: str, values: Tensor, expected_shape: tuple[int, ...]) -> Tensor:
        function: Callable[[Tensor], Any] = getattr(measurement, name)
        try:
            with enable_gradients():  # an adjoint may use autograd
                argument = values.detach().to(measurement.home, copy=True)
                result = torch.as_tensor(function(argument)).detach()
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise _UserFunctionError(
                f"The {name} function failed on a {format_shape(values.shape)} tensor: {error}"
            ) from error
        if result.numel() != math.prod(expected_shape):
            raise Error(
                f"The {name} function returned shape {format_shape(result.shape)}, "
                f"expected {format_shape(expected_shape)}."
            )
        return result.to(values.device)

    def forward(x: Tensor) -> Tensor:
        y = call_function("forward", x.to(dtype).reshape(image_shape), data_shape)
        if is_complex:
            return torch.view_as_real(y.to(x.dtype.to_complex()).resolve_conj()).reshape(1, -1)
        return y.real.to(x.dtype).reshape(1, -1)

    def adjoint(y: Tensor) -> Tensor:
        values = torch.view_as_complex(y.to(dtype).reshape(-1, 2)) if is_complex else y.to(dtype)
        x = call_function("adjoint", values.reshape(data_shape), image_shape)
        return x.real.to(y.dtype).reshape(-1, *image_shape[-2:])

    _validate_functions(forward, adjoint, image_shape)
    return forward, adjoint


def _validate_functions(forward: TensorMap, adjoint: TensorMap, shape: tuple[int, ...]) -> None:
    generator = torch.Generator().manual_seed(0)
    x, other_x = torch.randn(2, *shape, generator=generator)
    y = forward(x)
    probe = y + y.square().mean().sqrt() * torch.randn(y.shape, generator=generator)
    squared_norm = float(y.double().square().sum())
    nonlinearity = forward(x + other_x) - y - forward(other_x)
    if float(nonlinearity.double().square().sum()) > ADJOINT_TOLERANCE**2 * squared_norm:
        raise Error("The forward function is not linear: it must add no offset, noise or clipping.")
    forward_product = float((y.double() * probe).sum())
    adjoint_product = float((x.double().flatten() * adjoint(probe).flatten()).sum())
    if abs(forward_product - adjoint_product) > ADJOINT_TOLERANCE * squared_norm:
        raise Error(
            "The adjoint is not that of the forward function: for random x and y, "
            f"<Ax, y> is {forward_product:.6g} and <x, Aᵀy> is {adjoint_product:.6g}."
        )
