"""The truncated Neumann series, and the two networks that the paper compares it with.

With a linear regulariser ``R``, the sums converge to ``(AᴴA + R)⁻¹ Aᴴ y``. Each function yields the
image after every term. It takes the operator ``A``, the samples ``y``, a ``regulariser`` that it
calls with the current term and the sum so far, and one scalar.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from napari_unrolled_cs.operators.base import LinearOperator

Regulariser = Callable[[Tensor, Tensor], Tensor]
Variant = Callable[[LinearOperator, Tensor, Regulariser, Tensor], Iterator[Tensor]]


def iterate_preconditioned_series(
    operator: LinearOperator, y: Tensor, regulariser: Regulariser, damping: Tensor
) -> Iterator[Tensor]:
    """Sum ``u₀ = T Aᴴy`` and ``uⱼ₊₁ = λT(uⱼ − R(uⱼ)/λ)``, where ``T = (AᴴA + λ)⁻¹``.

    Parameters
    ----------
    operator, y
        ``A`` and the samples.
    regulariser
        Returns ``R/λ``, which stays of order one as λ vanishes.
    damping
        λ, for each item of the batch.
    """
    zero_measurement = torch.zeros_like(y)
    term = operator.prox_l2(operator.adjoint(zero_measurement), y, damping)
    total = term
    while True:
        term = operator.prox_l2(term - regulariser(term, total), zero_measurement, damping)
        total = total + term
        yield total


def iterate_plain_series(
    operator: LinearOperator, y: Tensor, regulariser: Regulariser, step_size: Tensor
) -> Iterator[Tensor]:
    """Sum ``u₀ = ηAᴴy`` and ``uⱼ₊₁ = uⱼ − ηAᴴAuⱼ − ηR(uⱼ)``.

    Parameters
    ----------
    operator, y, regulariser, step_size
        ``A``, the samples, ``ηR`` and η.
    """
    term = step_size * operator.adjoint(y)
    total = term
    while True:
        gradient = operator.adjoint(operator.forward(term))
        term = term - step_size * gradient - regulariser(term, total)
        total = total + term
        yield total


def iterate_gradient_descent(
    operator: LinearOperator, y: Tensor, regulariser: Regulariser, step_size: Tensor
) -> Iterator[Tensor]:
    """Iterate ``x ← x − ηAᴴ(Ax − y) − ηR(x)``: the regulariser receives the image, not a term.

    Parameters
    ----------
    operator, y, regulariser, step_size
        ``A``, the samples, ``ηR`` and η.
    """
    x = step_size * operator.adjoint(y)
    while True:
        x = x - step_size * operator.adjoint(operator.forward(x) - y) - regulariser(x, x)
        yield x


def iterate_residual_network(
    operator: LinearOperator, y: Tensor, regulariser: Regulariser, step_size: Tensor
) -> Iterator[Tensor]:
    """Iterate ``x ← x − R(x)`` from ``ηAᴴy``, with no further use of the operator.

    Parameters
    ----------
    operator, y, regulariser, step_size
        ``A``, the samples, ``R`` and η.
    """
    x = step_size * operator.adjoint(y)
    while True:
        x = x - regulariser(x, x)
        yield x


VARIANTS: dict[str, Variant] = {
    "preconditioned": iterate_preconditioned_series,
    "plain": iterate_plain_series,
    "gradient-descent": iterate_gradient_descent,
    "residual": iterate_residual_network,
}
