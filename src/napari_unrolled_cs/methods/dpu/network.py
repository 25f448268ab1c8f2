"""The compact DPU: the paper's dual-prior unfolding, in blocks that a CPU runs quickly.

It works on the coefficients of a few spectra, so it serves any number of bands. The mask enters
only through the data steps and the conditioning, so none of its weights is tied to one.
"""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.methods.base import Iterate, evaluate_iterate
from napari_unrolled_cs.methods.dpu.attention import (
    WINDOW_SIZE,
    FocusedAttention,
    compute_attention_maps,
)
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
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.modalities.cassi.prior import CubePrior, compute_error_covariance
from napari_unrolled_cs.operators.base import broadcast_per_sample
from napari_unrolled_cs.operators.linalg import safe_divide

COMPONENT_COUNT = 8
UNSHUFFLED_CHANNELS = 4 * COMPONENT_COUNT
CONDITION_COUNT = 4
INITIAL_STEP_COUNT = 8
"""Conjugate gradient steps towards the linear estimate that the network starts from."""
MIN_TRAINED_FRAME_COUNT = 8
MAX_TRAINED_FRAME_COUNT = 20
"""Other frame counts are conditioned as the nearest trained one, which gains 1 dB at 64."""


class CoarseFocusedAttention(CoarseAttention):
    """Focused attention over windows that span 64x64 pixels of the image.

    Parameters
    ----------
    channel_count
        Of the features.
    is_shifted
        Whether the windows are shifted by half their size.
    """

    def __init__(self, channel_count: int, is_shifted: bool) -> None:
        super().__init__(channel_count)
        self.fa = FocusedAttention(channel_count, 16, is_shifted)

    @override
    def apply_attention(self, tokens: Tensor) -> Tensor:
        padding = (0, 0, 0, -tokens.shape[2] % WINDOW_SIZE, 0, -tokens.shape[1] % WINDOW_SIZE)
        return self.fa(functional.pad(tokens, padding))


class DegradedPrior(nn.Module):
    """The paper's DPB, with ``width`` hidden channels: predicts the error of the image prior."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = make_convolution(2 * UNSHUFFLED_CHANNELS, width, 1)
        self.gate = make_convolution(4 + CONDITION_COUNT, width, 1)
        self.outer = make_convolution(width, UNSHUFFLED_CHANNELS, 1, zero_init=True)

    def forward(self, inputs: Tensor, conditions: Tensor) -> Tensor:
        """Return the prediction from ``inputs``, gated by ``conditions``, which include the mask."""
        return self.outer(self.inner(inputs).relu_() * self.gate(conditions).sigmoid_())


class CompactDPU(UnrolledNetwork[SnapshotOperator]):
    """Unrolled ADMM with an image prior, a degraded prior, a data step and a fusion.

    Parameters
    ----------
    stages
        The number of stages.
    width
        The channels of the fine features.
    bands
        The length of the stored spectra, which are resampled to an operator's bands.
    """

    spectra: Tensor
    power: Tensor
    covariance_kernel: Tensor

    def __init__(self, stages: int = 8, width: int = 32, bands: int = 28) -> None:
        super().__init__()
        self.register_buffer("spectra", torch.zeros(bands, COMPONENT_COUNT))
        self.register_buffer("power", torch.ones(COMPONENT_COUNT))
        with torch.device("cpu"):  # a constant, which no state dictionary fills on the meta device
            self.register_buffer("covariance_kernel", _make_covariance_kernel(), persistent=False)
        self.stages = nn.ModuleList(_make_stage(k, width) for k in range(stages))
        # For each stage: the size of the data step, the fusion weight, and the multiplier's step.
        self.schedule = nn.Linear(CONDITION_COUNT, 3 * stages)
        nn.init.zeros_(self.schedule.weight)
        nn.init.zeros_(self.schedule.bias)
        use_channels_last(self)

    @override
    def iterate_solutions(
        self,
        y: Tensor,
        operator: SnapshotOperator,
        noise_std: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> Iterator[Tensor]:
        return map(evaluate_iterate, self.iterate_lazily(y, operator, noise_std, dtype))

    @override
    def iterate_lazily(
        self, y: Tensor, operator: SnapshotOperator, noise_std: Tensor | float, dtype: torch.dtype
    ) -> Iterator[Iterate]:
        prior = CubePrior(operator, self._resample_spectra(operator), self.power, noise_std)
        height, width = operator.mask.shape[2:]

        def compute_cube(coefficients: Tensor) -> Tensor:
            return prior.to_cube(pixel_shuffle(coefficients, height, width))

        noise_std = broadcast_per_sample(noise_std, y).expand(len(y), 1, 1)
        centred_mask, conditions = _compute_conditions(operator, noise_std)
        mask_planes = pixel_unshuffle(centred_mask.expand(len(y), -1, -1, -1))
        condition_planes = conditions[..., None, None].expand(-1, -1, *mask_planes.shape[2:])
        static_inputs = torch.cat([mask_planes, condition_planes], dim=1)
        static_inputs = static_inputs.to(dtype, memory_format=torch.channels_last)
        schedule = self.schedule(conditions).T.reshape(-1, 3, len(y), 1, 1, 1)
        with torch.no_grad():
            x = pixel_unshuffle(prior.compute_posterior_mean(y, INITIAL_STEP_COUNT))
        # The multiplier and the degraded prior only add corrections, so ``dtype`` suffices for
        # them. They, the updates and the steps are in quarters of the unit of x.
        multiplier = degraded = scaled_gradient = prior_error = torch.zeros_like(x, dtype=dtype)
        fine = coarse = 0.0
        covariance_kernel = self.covariance_kernel.to(dtype)
        for k, stage in enumerate(self.stages):
            log_gain, fusion_weight, multiplier_step = schedule[k]
            previous_degraded = degraded
            with autocast_layers(dtype, stage):
                rounded = x.to(dtype)
                prior_input = rounded.add(multiplier + degraded, alpha=0.25)
                inputs = torch.cat([prior_input, scaled_gradient, static_inputs], dim=1)
                update, fine, coarse = stage.get_submodule("image")(inputs, fine, coarse)
                inputs = torch.cat([prior_error - multiplier, rounded], dim=1)
                degraded = stage.get_submodule("degraded")(inputs, static_inputs)
            # With z = x + multiplier + previous_degraded + update, v is z − degraded − multiplier.
            v = x.add(update + previous_degraded - degraded, alpha=0.25)
            gradient, numerator, noise_term = prior.backproject(pixel_shuffle(v, height, width), y)
            gradient = pixel_unshuffle(gradient.to(dtype))
            direction = functional.conv2d(gradient, covariance_kernel, padding=1)
            with torch.no_grad():
                curvature = (gradient * direction).sum((1, 2, 3), True, dtype=y.dtype)
                step_size = safe_divide(numerator, curvature + noise_term)
            step = direction * (4 * step_size * log_gain.exp()).to(dtype)
            x = v.add(torch.addcmul(step, multiplier, fusion_weight.to(dtype)), alpha=0.25)
            if k < len(self.stages) - 1:
                primal_residual = step - multiplier  # between the data step and z − degraded
                dual_step = (0.3 + multiplier_step).to(dtype)
                multiplier = torch.addcmul(multiplier, primal_residual, dual_step)
                prior_error = degraded - primal_residual
                scaled_gradient = gradient * (0.08 * step_size).to(dtype)
            yield functools.partial(compute_cube, x)

    @override
    def compute_attention(
        self, y: Tensor, operator: SnapshotOperator, noise_std: float, dtype: torch.dtype
    ) -> Tensor:
        return compute_attention_maps(
            self,
            lambda network: network(y, operator, noise_std, dtype),
            block_suffix="attend.fa",
            image_size=operator.mask.shape[2:],
            token_size=8,
            size_multiple=64,
        )

    def _resample_spectra(self, operator: SnapshotOperator) -> Tensor:
        """Return orthogonal spectra on the operator's bands, each with a mean square of 1."""
        if operator.band_count < COMPONENT_COUNT:
            # Too few bands for orthogonal spectra: each band is the mean over its interval.
            size = COMPONENT_COUNT * operator.band_count
            fine = functional.interpolate(
                self.spectra.T[None], size, mode="linear", align_corners=True
            )
            return functional.avg_pool1d(fine, COMPONENT_COUNT)[0].T
        spectra = functional.interpolate(
            self.spectra.T[None], operator.band_count, mode="linear", align_corners=True
        )[0].T
        basis, triangle = torch.linalg.qr(spectra.cpu() if spectra.is_mps else spectra)
        return (basis * triangle.diagonal().sign() * operator.band_count**0.5).to(spectra.device)


def _make_stage(index: int, width: int) -> nn.ModuleDict:
    image_prior = Stage(
        make_convolution(2 * UNSHUFFLED_CHANNELS + 4 + CONDITION_COUNT, width, 1),
        UNSHUFFLED_CHANNELS,
        nn.ReLU(inplace=True),
        CoarseFocusedAttention(2 * width, index % 2 == 0) if index % 3 == 1 else nn.Identity(),
    )
    return nn.ModuleDict({"image": image_prior, "degraded": DegradedPrior(width // 2)})


def _make_covariance_kernel() -> Tensor:
    """Return the covariance of the errors as a 3x3 convolution of unshuffled coefficients."""
    phase = torch.arange(2.0)
    cell = torch.arange(-2.0, 3, 2)
    offset = phase[:, None] - phase[:, None, None] + cell  # by output phase, input phase and cell
    row_offset = offset[:, None, :, None, :, None]
    column_offset = offset[None, :, None, :, None, :]
    support = (row_offset.abs() < 3) & (column_offset.abs() < 3)  # common to all phases
    kernel = compute_error_covariance(torch.hypot(row_offset, column_offset)) * support
    return torch.kron(torch.eye(COMPONENT_COUNT)[..., None, None], kernel.reshape(4, 4, 3, 3))


def _compute_conditions(operator: SnapshotOperator, noise_std: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mask less its mean, ``(n, 1, H, W)``, and four numbers that describe the problem."""
    mask = operator.shared_mask[:, None] * operator.band_count
    open_fraction = mask.mean(dim=(1, 2, 3))
    first_mask = operator.mask[:, 0] * operator.band_count
    contrast = open_fraction
    if first_mask.shape[2] > 1:
        contrast = first_mask.diff(dim=2).abs().mean(dim=(1, 2))
    frame_count = min(max(operator.band_count, MIN_TRAINED_FRAME_COUNT), MAX_TRAINED_FRAME_COUNT)
    relative_extent = frame_count / 8  # frames of a video, or else the total shift
    if operator.step:
        relative_extent = (operator.detector_width - mask.shape[3]) / 54
    scalars = [
        (noise_std.flatten() / 0.002).log1p(),
        4 * open_fraction - 2,
        4 * contrast - 1,
        torch.full_like(open_fraction, relative_extent - 1),
    ]
    conditions = 0.5 * torch.stack(torch.broadcast_tensors(*scalars), dim=1)
    return mask - open_fraction[:, None, None, None], conditions
