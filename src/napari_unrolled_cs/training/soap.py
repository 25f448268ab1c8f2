"""SOAP: Adam in the eigenbasis of the gradients' covariance (Vyas et al. 2024).

Tensors of one shape are stacked and updated together. An unrolled network
repeats a few small shapes many times, so a loop over tensors would cost as much
as the backward pass.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

BETAS = (0.95, 0.99)
EIGENVECTOR_INTERVAL = 40
"""Steps between two updates of the eigenvectors."""


class Soap(torch.optim.Optimizer):
    """SOAP with one covariance for each of the outputs, the inputs and the kernel.

    Parameters
    ----------
    parameters
        The tensors to optimise.
    lr
        The learning rate.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        groups: dict[torch.Size, list[Tensor]] = {}
        for parameter in parameters:
            groups.setdefault(parameter.shape, []).append(parameter)
        super().__init__([{"params": group} for group in groups.values()], {"lr": lr})

    @override
    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = group["params"]
            gradient = torch.stack(
                [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
            )
            shape = gradient.shape
            gradient = gradient.flatten(3).squeeze(3) if gradient.ndim > 3 else gradient
            update = _compute_update(gradient.contiguous(), self.state[parameters[0]]).reshape(
                shape
            )
            for parameter, parameter_update in zip(parameters, update, strict=True):
                parameter.sub_(parameter_update, alpha=group["lr"])


def _compute_update(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    if not state:
        sizes = gradient.shape[1:] if gradient.ndim > 2 else ()
        identities = [
            torch.eye(n, device=gradient.device).repeat(len(gradient), 1, 1) for n in sizes
        ]
        state.update(count=0, bases=identities, covariances=[1e-30 * eye for eye in identities])
        state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    count = state["count"] = state["count"] + 1
    if count % 2 or count < EIGENVECTOR_INTERVAL:
        for axis, covariance in enumerate(state["covariances"], start=1):
            unfolded = gradient.transpose(1, axis).flatten(2)
            covariance.baddbmm_(unfolded, unfolded.mT, beta=BETAS[1], alpha=1 - BETAS[1])
    if count % EIGENVECTOR_INTERVAL == 0 or count in (2, 10):
        mean = _rotate_axes(state["mean"], [basis.mT for basis in state["bases"]])
        # Eigenvalues come sorted, so the second moments keep their indices.
        state["bases"] = [_compute_eigenvectors(covariance) for covariance in state["covariances"]]
        state["mean"] = _rotate_axes(mean, state["bases"])
    rotated = _rotate_axes(gradient, state["bases"])
    state["mean"].lerp_(rotated, 1 - BETAS[0])
    state["square"].lerp_(rotated.square(), 1 - BETAS[1])
    bias_correction = (1 - BETAS[1] ** count) ** 0.5 / (1 - BETAS[0] ** count)
    direction = (
        (state["mean"] / state["square"].sqrt().add_(1e-10)).mul_(bias_correction).clamp_(-2, 2)
    )
    return _rotate_axes(direction, [basis.mT for basis in state["bases"]])


def _compute_eigenvectors(covariance: Tensor) -> Tensor:
    vectors: Tensor = torch.linalg.eigh(covariance.cpu().double())[1]
    return vectors.float().to(covariance.device)


def _rotate_axes(stack: Tensor, bases: list[Tensor]) -> Tensor:
    """Multiply each axis but the first by its basis; every product cycles the axes by one."""
    shape = stack.shape
    for basis in bases:
        stack = stack.reshape(len(stack), basis.shape[1], -1).mT @ basis
    return stack.reshape(shape)
