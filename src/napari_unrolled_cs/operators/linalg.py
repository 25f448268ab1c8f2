"""Linear algebra on batches, for operators that have no closed-form inverse."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

TensorMap = Callable[[Tensor], Tensor]

MAX_UNCHECKED_ITERATIONS = 32
"""On a GPU, a solve of at most this many iterations runs them all, without host synchronisation."""


def broadcast_per_sample(value: Tensor | float, like: Tensor) -> Tensor:
    """Shape ``value``, a number or one for each item of a batch, to broadcast with ``like``."""
    dtype = like.real.dtype
    if isinstance(value, int | float):  # a fill needs no transfer from the host
        return like.new_full([1] * like.ndim, value, dtype=dtype)
    tensor = torch.as_tensor(value, dtype=dtype, device=like.device)
    return tensor.reshape(-1, *[1] * (like.ndim - 1))


def compute_inner_product(a: Tensor, b: Tensor) -> Tensor:
    """Return ``Re ⟨a, b⟩`` for each item of a batch, shaped to broadcast with the item."""
    products = (a.conj() * b).real if a.is_complex() else a * b
    return products.sum(dim=tuple(range(1, a.ndim)), keepdim=True)


def compute_array_product(a: np.ndarray, b: np.ndarray) -> complex:
    """Return ``np.vdot(a, b)`` without BLAS, whose threads then spin and slow torch's down."""
    return np.einsum("i,i", a.ravel().conj(), b.ravel()).item()


def multiply_arrays(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return ``a @ b`` in float64, computed on torch's threads and not on those of NumPy's BLAS."""
    return (torch.tensor(a, dtype=torch.float64) @ torch.tensor(b, dtype=torch.float64)).numpy()


def abs_squared(z: Tensor) -> Tensor:
    """Return ``|z|²`` elementwise, several times as fast as through ``abs``."""
    return torch.addcmul(z.real.square(), z.imag, z.imag) if z.is_complex() else z.square()


def safe_divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide elementwise, with ``denominator`` clamped to the root of the smallest normal float."""
    return numerator / denominator.clamp_min(torch.finfo(denominator.dtype).tiny ** 0.5)


def solve_conjugate_gradients(
    apply_system: TensorMap,
    b: Tensor,
    iteration_count: int,
    precondition: TensorMap = lambda residual: residual,
    tolerance: float = 0.0,
) -> Tensor:
    """Solve ``M x = b`` for each item of a batch, starting from zero.

    Parameters
    ----------
    apply_system
        Multiplies by ``M``, which is positive semi-definite.
    b
        ``(batch, ...)``, real or complex.
    iteration_count
        The largest number of iterations.
    precondition
        Multiplies by an approximation of ``M⁻¹``.
    tolerance
        An item stops changing once its preconditioned residual norm has fallen by this factor.
        So its result depends neither on the other items nor on when the loop ends.
    """
    can_exit_early = b.device.type == "cpu" or iteration_count > MAX_UNCHECKED_ITERATIONS
    x = torch.zeros_like(b)
    residual = b
    direction = precondition(b)
    rho = compute_inner_product(residual, direction)
    converged_rho = tolerance**2 * rho
    is_converged = None
    for iteration in range(iteration_count):
        mapped_direction = apply_system(direction)
        step_size = safe_divide(rho, compute_inner_product(direction, mapped_direction))
        if is_converged is not None:
            step_size = step_size.masked_fill(is_converged, 0)
        x = torch.addcmul(x, step_size, direction)
        if iteration == iteration_count - 1:
            break
        residual = torch.addcmul(residual, step_size, mapped_direction, value=-1)
        preconditioned_residual = precondition(residual)
        previous_rho = rho
        rho = compute_inner_product(residual, preconditioned_residual)
        if tolerance:
            is_converged = rho <= converged_rho
            if can_exit_early and bool(is_converged.all()):
                break
        momentum = safe_divide(rho, previous_rho)
        direction = torch.addcmul(preconditioned_residual, momentum, direction)
    return x


@functools.lru_cache(maxsize=16)
def compute_banded_svd(
    taps: tuple[float, ...], row_count: int, stride: int, padding: tuple[int, int]
) -> tuple[np.ndarray, ...]:
    """Return ``U``, ``S`` and ``Vᵀ`` of a strided 1-D correlation, in float64.

    The cache holds NumPy arrays, so that no tensor outlives a run.

    Parameters
    ----------
    taps
        The nonzero entries of each row.
    row_count
        The number of outputs.
    stride
        The offset between consecutive rows.
    padding
        The numbers of leading and trailing columns to drop, because they multiply zeros.
    """
    column_count = (row_count - 1) * stride + len(taps)
    matrix = torch.zeros(row_count, column_count, dtype=torch.float64)
    band = matrix.as_strided((row_count, len(taps)), (column_count + stride, 1))
    band.copy_(matrix.new_tensor(taps))
    matrix = matrix[:, padding[0] : column_count - padding[1]]
    return tuple(part.numpy().copy("K") for part in torch.linalg.svd(matrix, full_matrices=False))


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, forward: TensorMap, adjoint: TensorMap) -> Tensor:
        context.adjoint = adjoint
        return forward(x)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.adjoint(gradients[0]), None, None


def apply_with_adjoint_gradient(x: Tensor, forward: TensorMap, adjoint: TensorMap) -> Tensor:
    """Return ``forward(x)`` with ``adjoint`` as its backward pass, which is cheaper than tracing."""
    return _LinearFunction.apply(x, forward, adjoint) if x.requires_grad else forward(x)
