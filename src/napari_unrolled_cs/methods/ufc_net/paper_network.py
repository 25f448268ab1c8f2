"""The published UFC-Net, with the layout of the authors' checkpoints."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.methods.ufc_net.paper_blocks import (
    WIDTH,
    AttentionUnit,
    ChannelAttentionBlock,
    ConvNeXtBlock,
    IterativeBlock,
    get_affine_parameters,
)
from napari_unrolled_cs.methods.unrolled import NetworkFunction, UnrolledNetwork
from napari_unrolled_cs.modalities.block_cs.blocks import from_blocks, to_blocks
from napari_unrolled_cs.operators.base import LinearOperator

BLOCK_SIZE = 32
MAX_MU = 5000


class _PaperStages(UnrolledNetwork[LinearOperator]):
    """The stages, which work on 32x32 blocks. Only the last stage's images are yielded."""

    needs_exact_float32 = True

    def __init__(self, stage_count: int, ratio: float) -> None:
        super().__init__()
        self.stage_count = stage_count
        tau = min(1 + 1.665 * (1 - ratio), 1.999)
        for k in range(1, stage_count + 1):  # miu and beta_1 are in the checkpoints, but unused
            for name, value in (("tau", tau), ("miu", 1.0), ("beta", 2.0), ("lambda", 0.5)):
                self.register_parameter(f"{name}_{k}", nn.Parameter(torch.tensor(value)))
        activation = nn.PReLU()
        indices = range(stage_count)

        def make_shallow_block(in_channels: int, out_channels: int) -> nn.ModuleDict:
            convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
            return nn.ModuleDict({"c1": convolution, "c": ChannelAttentionBlock(activation)})

        self.shallow_feat1 = nn.ModuleList(make_shallow_block(1, WIDTH) for _ in indices)
        self.shallow_feat2 = nn.ModuleList(make_shallow_block(WIDTH, 1) for _ in indices)
        self.block1 = nn.ModuleList(ConvNeXtBlock() for _ in indices)
        self.block2 = nn.ModuleList(ConvNeXtBlock() for _ in indices)
        self.Tunit1 = nn.ModuleList(AttentionUnit(WIDTH) for _ in indices)
        self.Tunit2 = nn.ModuleList(AttentionUnit(WIDTH) for _ in indices)
        self.ITB1 = nn.ModuleList(IterativeBlock(is_last=k == stage_count - 1) for k in indices)
        self.ITB2 = nn.ModuleList(IterativeBlock(is_last=k == stage_count - 1) for k in indices)
        self.pre = nn.Sequential(nn.Conv2d(1, WIDTH, 1), ConvNeXtBlock())
        self.end = nn.Sequential(nn.Conv2d(2 * WIDTH, WIDTH, 1))

    def _run_stages(
        self, x: Tensor, compute_gradient: Callable[[Tensor], Tensor], peak: Tensor
    ) -> Tensor:
        """Iterate on ``(blocks, 1024)``, given the gradient of the data term."""
        # Unlike the paper's μ, its inverse is finite for an image of zeros.
        inverse_mu = 0.9 * peak / self._get_scalar("tau", 0)
        for k in range(self.stage_count):
            descended = x - self._get_scalar("lambda", k) * compute_gradient(x)
            image = descended.reshape(-1, BLOCK_SIZE, BLOCK_SIZE, 1).permute(0, 3, 1, 2)
            if k == 0:
                auxiliary = self.pre(image)
            else:
                beta = self._get_scalar("beta", k)
                inverse_mu = torch.where(beta > MAX_MU * inverse_mu, 1 / MAX_MU, inverse_mu / beta)
            threshold = self._get_scalar("tau", k) * inverse_mu
            update, auxiliary = self._run_stage(k, image, auxiliary, threshold)
            x = descended + update.flatten(1)
        return x

    def _get_scalar(self, name: str, stage_index: int) -> Tensor:
        return self.get_parameter(f"{name}_{stage_index + 1}")

    def _run_stage(
        self, k: int, image: Tensor, auxiliary: Tensor, threshold: Tensor
    ) -> tuple[Tensor, Tensor]:
        head: Any = self.shallow_feat1[k]
        tail: Any = self.shallow_feat2[k]
        analysis: Any = self.ITB1[k]
        synthesis: Any = self.ITB2[k]
        features = self.Tunit1[k](self.block1[k](head.c(functional.leaky_relu_(head.c1(image)))))
        coefficients, analysis_joint = analysis(features, auxiliary)
        coefficients += features
        sparse = coefficients.sign() * (coefficients.abs() - threshold).relu_()
        features, synthesis_joint = synthesis(sparse, auxiliary)
        features = self.block2[k](self.Tunit2[k](features) + features)
        update = tail.c1(functional.leaky_relu_(tail.c(features)))
        if k < self.stage_count - 1:
            weight, bias = get_affine_parameters(self.end[0])
            auxiliary = analysis.compute_auxiliary(analysis_joint, weight[:, :WIDTH])
            auxiliary += synthesis.compute_auxiliary(synthesis_joint, weight[:, WIDTH:])
            auxiliary += bias[:, None, None]
        return update, auxiliary


class PaperUFCNet(_PaperStages):
    """Solves each block alone, for its own matrix ``Phi``. It ignores the operator that it receives.

    Parameters
    ----------
    rows
        The number of rows of ``Phi``.
    stages
        The number of stages.
    """

    def __init__(self, rows: int, stages: int = 10) -> None:
        super().__init__(stages, rows / BLOCK_SIZE**2)
        self.Phi = nn.Parameter(torch.empty(rows, BLOCK_SIZE**2))
        if not self.Phi.is_meta:
            nn.init.xavier_normal_(self.Phi)

    @override
    def iterate_solutions(
        self,
        y: Tensor,
        operator: LinearOperator,
        noise_std: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
        peak: Tensor | None = None,
    ) -> Iterator[Tensor]:
        blocks = torch.stack([self.solve_blocks(item.flatten(0, 1), peak) for item in y])
        yield from_blocks(blocks.unflatten(1, y.shape[1:3]))[:, None]

    @override
    def bind_frame(self, y: Tensor) -> NetworkFunction[LinearOperator]:
        return functools.partial(self.iterate_solutions, peak=self.compute_peak(y.flatten(0, 2)))

    def compute_peak(self, y: Tensor) -> Tensor:
        """Return ``max |Φᵀy|`` over all blocks of ``y``, ``(blocks, M)``. It sets the thresholds."""
        return torch.stack([(chunk @ self.Phi).abs().max() for chunk in y.split(1024)]).max()

    def solve_blocks(self, y: Tensor, peak: Tensor | None = None) -> Tensor:
        """Return the flattened blocks, ``(blocks, 1024)``.

        Parameters
        ----------
        y
            Their samples, ``(blocks, M)``.
        peak
            :meth:`compute_peak` of the whole image, if ``y`` holds only some of its blocks.
        """
        return self._run_stages(
            y @ self.Phi,
            lambda x: (x @ self.Phi.T - y) @ self.Phi,
            self.compute_peak(y) if peak is None else peak,
        )


class PaperMRINet(_PaperStages):
    """Takes its gradient steps on a whole real image, and runs its ``stages`` on blocks."""

    def __init__(self, stages: int = 6) -> None:
        super().__init__(stages, 0)

    @override
    def iterate_solutions(
        self,
        y: Tensor,
        operator: LinearOperator,
        noise_std: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> Iterator[Tensor]:
        initial_image = operator.adjoint(y) / operator.norm**2
        height, width = initial_image.shape[2:]

        def split_image(image: Tensor) -> Tensor:
            padding = (0, -width % BLOCK_SIZE, 0, -height % BLOCK_SIZE)
            return to_blocks(functional.pad(image[:, 0], padding), BLOCK_SIZE)

        def join_blocks(x: Tensor) -> Tensor:
            return from_blocks(x.view_as(blocks))[:, None, :height, :width]

        def compute_gradient(x: Tensor) -> Tensor:
            gradient = operator.adjoint(operator.forward(join_blocks(x)) - y)
            return split_image(gradient).flatten(0, 2) / operator.norm**2

        blocks = split_image(initial_image)
        x = blocks.flatten(0, 2)
        item_peaks = initial_image.reshape(len(y), -1).abs().amax(dim=1, keepdim=True)
        block_peaks = item_peaks.expand(-1, len(x) // len(y)).reshape(-1, 1, 1, 1)
        yield join_blocks(self._run_stages(x, compute_gradient, block_peaks))
