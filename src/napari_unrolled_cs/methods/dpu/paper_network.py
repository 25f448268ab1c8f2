"""The published DPU, with the layout of the authors' checkpoints."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.methods.dpu.attention import compute_attention_maps
from napari_unrolled_cs.methods.dpu.paper_blocks import (
    BAND_COUNT,
    DegradedPrior,
    Fusion,
    ImagePrior,
    Penalty,
    to_channels_first,
    to_channels_last,
)
from napari_unrolled_cs.methods.unrolled import UnrolledNetwork
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator

DISPERSION_STEP = 2
SNAPSHOT_DIVISOR = 14
"""The authors' normalisation: the number of bands times the mean of a half-open mask."""


class PaperDPU(UnrolledNetwork[SnapshotOperator]):
    """For cubes of 28 bands in 0..1, a dispersion step of 2, and masks in 0..1.

    The samples are the unnormalised sum of the masked, shifted bands, ``(n, H, W + 54)``. The
    iterates are not clipped.

    Parameters
    ----------
    stages
        The number of stages.
    """

    needs_exact_float32 = True

    def __init__(self, stages: int = 5) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2 * BAND_COUNT, BAND_COUNT, 1)
        self.mu = nn.ModuleList(Penalty() for _ in range(stages))
        self.net_stage = nn.ModuleList(
            block() for _ in range(stages) for block in (ImagePrior, DegradedPrior, Fusion)
        )

    @override
    def iterate_solutions(
        self,
        y: Tensor,
        operator: SnapshotOperator,
        noise_std: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> Iterator[Tensor]:
        mask = operator.mask.expand(len(y), -1, -1, -1)
        gram_diagonal = torch.where(operator.gram_diagonal == 0, 1, operator.gram_diagonal)
        coverage = _shift_back(operator.forward(mask.new_ones(()).expand_as(mask)))
        mask = mask.contiguous(memory_format=torch.channels_last)
        mask_features = to_channels_last(torch.cat([mask, coverage / SNAPSHOT_DIVISOR], dim=1))
        mask_features = to_channels_first(functional.layer_norm(mask_features, [2 * BAND_COUNT]))
        x = self.conv(torch.cat([_shift_back(y) / SNAPSHOT_DIVISOR, mask], dim=1))
        z = x
        multiplier = degraded = torch.zeros_like(x)
        for k, penalty in enumerate(self.mu):
            image_prior, degraded_prior, fusion = (self.net_stage[3 * k + j] for j in range(3))
            mu = penalty(x)
            scaled_multiplier = multiplier / mu
            prior_input = x + scaled_multiplier
            previous_z = z
            z = image_prior(prior_input + degraded, x)
            degraded = degraded_prior(
                torch.cat([previous_z - prior_input, x], dim=1), mask_features
            )
            prior_estimate = z - degraded
            v = prior_estimate - scaled_multiplier
            residual = (y - operator.forward(v.contiguous())) / (mu[:, 0] + gram_diagonal)
            x = fusion(torch.addcmul(v, mask, _shift_back(residual)), prior_estimate)
            if k < len(self.mu) - 1:
                multiplier = torch.addcmul(multiplier, mu, x - prior_estimate)
            yield x

    @override
    def compute_attention(
        self, y: Tensor, operator: SnapshotOperator, noise_std: float, dtype: torch.dtype
    ) -> Tensor:
        return compute_attention_maps(
            self,
            lambda network: network(y, operator),
            block_suffix="down1.fa",
            image_size=operator.mask.shape[2:],
            token_size=1,
            size_multiple=32,
        )


def _shift_back(snapshot: Tensor) -> Tensor:
    """Give each band its columns of a snapshot, as a channels-last ``(n, 28, H, W)``."""
    windows = snapshot.unfold(2, DISPERSION_STEP * (BAND_COUNT - 1) + 1, 1)
    return to_channels_first(windows[..., ::DISPERSION_STEP].contiguous())
