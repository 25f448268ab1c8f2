"""The compact UFC-Net: the paper's algorithm, in blocks that a CPU runs quickly.

Every stage takes a data step, soft-thresholds features with a threshold that decreases from
stage to stage, and passes auxiliary features on. It works on the whole image, across block
borders, and none of its weights is tied to a matrix.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.methods.networks import use_channels_last
from napari_unrolled_cs.methods.stage import (
    CoarseAttention,
    Stage,
    autocast_layers,
    make_convolution,
    pixel_shuffle,
    pixel_unshuffle,
)
from napari_unrolled_cs.methods.unrolled import UnrolledNetwork
from napari_unrolled_cs.modalities.block_cs.blocks import from_blocks
from napari_unrolled_cs.modalities.block_cs.operator import BlockOperator
from napari_unrolled_cs.operators.base import broadcast_per_sample

FIRST_THRESHOLD = 0.04
LAST_THRESHOLD = 0.01
CONDITION_COUNT = 4
HEAD_COUNT = 4
WINDOW_SIZE = 4
"""In tokens, each of which covers 8x8 pixels."""


class ChannelAttention(CoarseAttention):
    """The paper's multi-head attention over channels, with one matrix for each 32x32 window.

    Parameters
    ----------
    channel_count
        Of the features.
    """

    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count)
        self.qkv = nn.Linear(channel_count, 3 * channel_count)

    @override
    def apply_attention(self, tokens: Tensor) -> Tensor:
        n, height, width, channel_count = tokens.shape
        padding = (0, 0, 0, -width % WINDOW_SIZE, 0, -height % WINDOW_SIZE)
        tokens = functional.pad(self.qkv(tokens), padding)
        row_count = tokens.shape[1] // WINDOW_SIZE
        column_count = tokens.shape[2] // WINDOW_SIZE
        windows = tokens.reshape(
            n * row_count, WINDOW_SIZE, column_count, WINDOW_SIZE, 3, HEAD_COUNT, -1
        ).permute(4, 0, 2, 5, 1, 3, 6)
        q, k, v = windows.reshape(3, -1, WINDOW_SIZE**2, channel_count // HEAD_COUNT)
        attended = v @ (q.mT @ k / WINDOW_SIZE).softmax(dim=-1).mT
        attended = attended.reshape(
            n * row_count, column_count, HEAD_COUNT, WINDOW_SIZE, WINDOW_SIZE, -1
        ).permute(0, 3, 1, 4, 2, 5)
        return attended.reshape(*tokens.shape[:3], channel_count)


def make_compact_stages(
    in_channels: int, out_channels: int, stage_count: int, width: int
) -> nn.ModuleList:
    """Return stages whose thresholds decrease geometrically. Every third has attention.

    Parameters
    ----------
    in_channels, out_channels
        Of each stage's unshuffled input and update.
    stage_count
        The number of stages.
    width
        The channels of the fine features.
    """
    decay = (LAST_THRESHOLD / FIRST_THRESHOLD) ** (1 / max(stage_count - 1, 1))
    return nn.ModuleList(
        Stage(
            make_convolution(in_channels, width),
            out_channels,
            nn.Softshrink(FIRST_THRESHOLD * decay**k),
            ChannelAttention(2 * width) if k % 3 == 1 else nn.Identity(),
        )
        for k in range(stage_count)
    )


class CompactUFCNet(UnrolledNetwork[BlockOperator]):
    """Unrolled fixed-point continuation for any block matrix and noise level.

    Parameters
    ----------
    stages
        The number of stages.
    width
        The channels of the fine features.
    """

    def __init__(self, stages: int = 8, width: int = 32) -> None:
        super().__init__()
        self.stages = make_compact_stages(12 + CONDITION_COUNT, 4, stages, width)
        # The logarithms of each data step's size and of the factor on its damping.
        self.schedule = nn.Linear(CONDITION_COUNT, 2 * stages)
        nn.init.zeros_(self.schedule.weight)
        nn.init.zeros_(self.schedule.bias)
        use_channels_last(self)

    @override
    def iterate_solutions(
        self,
        y: Tensor,
        operator: BlockOperator,
        noise_std: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> Iterator[Tensor]:
        noise_std = broadcast_per_sample(noise_std, y).expand(len(y), 1, 1, 1)
        noise_variance = noise_std.square()
        conditions = _compute_conditions(operator, noise_std)
        schedule = self.schedule(conditions.flatten(1)).exp()
        step_sizes, damping_factors = schedule.T.reshape(2, -1, len(y), 1, 1, 1)
        x = operator.compute_lmmse_estimate(y, noise_std)
        height, width = x.shape[2:]
        std_blocks = 10 * operator.posterior_std.expand(*y.shape[:3], -1)
        std_planes = pixel_unshuffle(from_blocks(std_blocks)[:, None])
        condition_planes = 0.3 * conditions.expand(-1, -1, *std_planes.shape[2:])
        static_inputs = torch.cat([std_planes, condition_planes], dim=1)
        static_inputs = static_inputs.to(dtype, memory_format=torch.channels_last)
        coordinates = y @ operator.whitening_matrix
        correction_scale = 4 / math.sqrt(operator.ratio)
        residual = operator.compute_residual(x, coordinates)
        correction = operator.compute_correction(residual, noise_variance * 1e3)
        fine = coarse = 0.0
        for k, stage in enumerate(self.stages):
            inputs = [
                pixel_unshuffle(2 * x - 1).to(dtype),
                pixel_unshuffle(correction_scale * correction).to(dtype),
                static_inputs,
            ]
            with autocast_layers(dtype, stage):
                update, fine, coarse = stage(torch.cat(inputs, dim=1), fine, coarse)
            x = x.add(pixel_shuffle(update, height, width), alpha=0.25)
            # A block's own residual estimates its error, which sets the damping of its data step.
            residual = operator.compute_residual(x, coordinates)
            error_variance = residual.detach().square().mean(dim=3, keepdim=True) + 1e-12
            damping = damping_factors[k] * (noise_variance / error_variance)
            correction = operator.compute_correction(residual, damping)
            x = x + (correction if k == len(self.stages) - 1 else step_sizes[k] * correction)
            yield x


def _compute_conditions(operator: BlockOperator, noise_std: Tensor) -> Tensor:
    """Describe the problem in four numbers of order one, as ``(n, 4, 1, 1)``."""
    relative_noise = noise_std / operator.singular_values.median()
    conditions = [
        torch.full_like(noise_std, math.log(operator.ratio / 0.1)),
        (operator.posterior_std.mean().detach() / 0.05 + 0.1).log().expand_as(noise_std),
        (relative_noise / 0.005).log1p(),
        (10 * relative_noise).clamp_max(3),
    ]
    return torch.cat(conditions, dim=1)
