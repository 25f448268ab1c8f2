"""The interface of an unrolled network, and the one solver that runs them all."""

import functools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar, cast

import torch
from torch import Tensor, nn
from typing_extensions import override

from napari_unrolled_cs.methods.base import (
    Iterate,
    IterateFunction,
    Solver,
    SolverInfo,
    evaluate_iterate,
)
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.devices import exact_float32
from napari_unrolled_cs.operators.noise_model import NoiseModel

Operator = TypeVar("Operator", bound=LinearOperator)
NetworkFunction = Callable[[Tensor, Operator, float, torch.dtype], Iterator[Iterate]]
"""The signature of :meth:`UnrolledNetwork.iterate_lazily`."""


class UnrolledNetwork(nn.Module, ABC, Generic[Operator]):
    """A fixed number of iterations with learned parts. No pass synchronises with the host."""

    needs_exact_float32: ClassVar[bool] = False
    """Whether inference disables TF32, to reproduce the authors' results."""

    @abstractmethod
    def iterate_solutions(
        self,
        y: Tensor,
        operator: Operator,
        noise_std: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> Iterator[Tensor]:
        """Yield the images after each stage.

        Parameters
        ----------
        y
            The samples, with the batch first.
        operator
            The forward model of the batch.
        noise_std
            The standard deviation of the noise in ``y``: a number, or one for each item.
        dtype
            The type in which a compact network's stages compute. The data steps use that of ``y``.

        Yields
        ------
        Tensor
            ``(batch, channels, H, W)``.
        """

    def iterate_lazily(
        self, y: Tensor, operator: Operator, noise_std: Tensor | float, dtype: torch.dtype
    ) -> Iterator[Iterate]:
        """Yield the same images, deferring those that the next stage does not need.

        Parameters
        ----------
        y, operator, noise_std, dtype
            As for :meth:`iterate_solutions`.
        """
        return self.iterate_solutions(y, operator, noise_std, dtype)

    def forward(
        self,
        y: Tensor,
        operator: Operator,
        noise_std: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Return the images after the last stage, ``(batch, channels, H, W)``.

        Parameters
        ----------
        y, operator, noise_std, dtype
            As for :meth:`iterate_solutions`.
        """
        iterates = self.iterate_lazily(y, operator, noise_std, dtype)
        return evaluate_iterate(deque(iterates, maxlen=1).pop())

    def bind_frame(self, y: Tensor) -> NetworkFunction[Operator]:
        """Return :meth:`iterate_lazily` for the tiles of the frame whose samples are ``y``."""
        return self.iterate_lazily

    def compute_attention(
        self, y: Tensor, operator: Operator, noise_std: float, dtype: torch.dtype
    ) -> Tensor | None:
        """Return the attention maps of one frame, ``(blocks, H, W)``, if the network has any.

        Parameters
        ----------
        y, operator, noise_std, dtype
            As for :meth:`iterate_solutions`.
        """
        return None


@dataclass(eq=False)
class UnrolledSolver(Solver, Generic[Operator]):
    """Runs an unrolled network. Each method supplies its network, weights and warnings."""

    network: UnrolledNetwork[Operator]
    info: SolverInfo
    sample_scale: float = 1.0
    """Multiplies the samples, for a network that expects the physical forward model's."""
    convert_operator: Callable[[Operator], Operator] | None = None
    """Returns the operator that the scaled samples belong to."""
    value_range: tuple[float, float] | None = None
    """The images are clipped to it."""
    headroom: float = 1.0
    """The network sees the samples divided by it, and its images are multiplied by it."""
    linear_weight: float = 0.0
    """The weight of the operator's LMMSE estimate in each image."""

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Iterate]:
        return self._run_network(self.network.iterate_lazily, y, operator, noise)

    @override
    def bind_frame(self, y: Tensor, operator: LinearOperator) -> IterateFunction:
        return functools.partial(self._run_network, self.network.bind_frame(self._scale_samples(y)))

    @override
    def compute_attention(self, y: Tensor, operator: LinearOperator, noise: NoiseModel) -> Tensor:
        with exact_float32(y.device) if self.network.needs_exact_float32 else nullcontext():
            maps = self.network.compute_attention(*self._build_arguments(y, operator, noise))
        return super().compute_attention(y, operator, noise) if maps is None else maps

    def _run_network(
        self,
        network_function: NetworkFunction[Operator],
        y: Tensor,
        operator: LinearOperator,
        noise: NoiseModel,
    ) -> Iterator[Iterate]:
        iterates = iter(network_function(*self._build_arguments(y, operator, noise)))
        linear = operator.compute_lmmse_estimate(y, noise.std) if self.linear_weight else None
        while True:
            # The TF32 flag is global, so it is restored before each yield.
            with exact_float32(y.device) if self.network.needs_exact_float32 else nullcontext():
                iterate = next(iterates, None)
            if iterate is None:
                return
            if self.headroom != 1:
                iterate = functools.partial(_scale_iterate, iterate, self.headroom)
            if linear is not None:
                iterate = functools.partial(_blend_iterate, iterate, linear, self.linear_weight)
            if self.value_range is not None:
                iterate = functools.partial(_clip_iterate, iterate, *self.value_range)
            yield iterate

    def _build_arguments(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> tuple[Tensor, Operator, float, torch.dtype]:
        network_operator = cast(Operator, operator)
        if self.convert_operator is not None:
            network_operator = self.convert_operator(network_operator)
        noise_std = self.sample_scale / self.headroom * noise.std
        return self._scale_samples(y), network_operator, noise_std, self.info.dtype

    def _scale_samples(self, y: Tensor) -> Tensor:
        factor = self.sample_scale / self.headroom
        return y if factor == 1 else factor * y


def _scale_iterate(iterate: Iterate, factor: float) -> Tensor:
    return factor * evaluate_iterate(iterate)


def _blend_iterate(iterate: Iterate, other: Tensor, weight: float) -> Tensor:
    return evaluate_iterate(iterate).lerp(other, weight)


def _clip_iterate(iterate: Iterate, min_value: float, max_value: float) -> Tensor:
    if callable(iterate):  # its result is a new tensor
        return iterate().clamp_(min_value, max_value)
    return iterate.clamp(min_value, max_value)


def describe_compact_network(stage_count: int) -> str:
    """Return the report's description of a compact network with ``stage_count`` stages."""
    return f"compact, {stage_count} stages (the paper's algorithm in lighter blocks)"


def describe_paper_network(stage_count: int) -> str:
    """Return the report's description of a paper network with ``stage_count`` stages."""
    return f"paper size, {stage_count} stages"
