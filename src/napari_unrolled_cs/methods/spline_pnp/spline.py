"""Learnable linear-spline activations. Attribute names are the tensor names in the weights files."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

SEGMENT_COUNT = 20
PARAMETER_SCALE = 20.0
"""Slopes and log-spacings are stored divided by this, so that they learn as quickly as kernels."""


class LinearSpline(nn.Module):
    """One spline for each channel, through the origin, whose end segments extrapolate linearly.

    Parameters
    ----------
    channel_count
        The number of splines.
    spacing
        The initial distance between the knots, which are uniform and centred on zero. Each
        channel learns its own.
    """

    def __init__(self, channel_count: int, spacing: float) -> None:
        super().__init__()
        initial_slope = 1 / PARAMETER_SCALE
        self.steepness = nn.Parameter(torch.full((channel_count, SEGMENT_COUNT), initial_slope))
        log_spacing = math.log(spacing) / PARAMETER_SCALE
        self.log_spacing = nn.Parameter(torch.full((channel_count,), log_spacing))

    @property
    def slopes(self) -> Tensor:
        """``(channels, segments)``."""
        return PARAMETER_SCALE * self.steepness

    @property
    def spacing(self) -> Tensor:
        """The distance between the knots, ``(channels,)``."""
        return (PARAMETER_SCALE * self.log_spacing).exp()

    def compute_knot_values(self) -> Tensor:
        """Return the values at the knots, ``(channels, knots)``, in units of the spacing."""
        values = functional.pad(self.slopes.cumsum(dim=1), (1, 0))
        return values - values[:, SEGMENT_COUNT // 2, None]

    def compute_roughness(self) -> Tensor:
        """Return the sum of the absolute second differences, which training penalises."""
        return self.slopes.diff(dim=1).abs().sum()

    @torch.no_grad()
    def clip_slopes(self) -> None:
        """Clip each slope to ±1. Unlike a rescaling, this leaves the other segments unchanged."""
        self.steepness.clamp_(-1 / PARAMETER_SCALE, 1 / PARAMETER_SCALE)

    def tabulate_segments(self) -> Tensor:
        """Return ``(channels, segments, 2)``: intercepts and slopes for :func:`evaluate_splines`."""
        slopes = self.slopes
        knot_indices = torch.arange(SEGMENT_COUNT, device=slopes.device)
        intercepts = self.compute_knot_values()[:, :-1] - slopes * knot_indices
        return torch.stack([intercepts, slopes], dim=2) * self.spacing[:, None, None]


def evaluate_splines(coordinates: Tensor, table: Tensor) -> Tensor:
    """Return the values of each channel's spline.

    Parameters
    ----------
    coordinates
        ``(n, channels, H, W)`` in float32, counted in segments from the first knot.
    table
        From :meth:`LinearSpline.tabulate_segments`.
    """
    channels_last = coordinates.permute(0, 2, 3, 1).contiguous()
    return _SegmentLookup.apply(channels_last, table).permute(0, 3, 1, 2)


class _SegmentLookup(torch.autograd.Function):
    """One lookup and one multiply-add per value. An intercept and its slope load as one int64."""

    @staticmethod
    def forward(context: Any, coordinates: Tensor, table: Tensor) -> Tensor:
        offsets = SEGMENT_COUNT * torch.arange(len(table), device=table.device, dtype=torch.int32)
        # NaN converts to an arbitrary integer, so the second clamp keeps its index in bounds.
        segments = coordinates.clamp(0, SEGMENT_COUNT).int().clamp_(0, SEGMENT_COUNT - 1)
        indices = segments.add_(offsets).view(-1)
        pairs = table.contiguous().view(torch.int64).view(-1).index_select(0, indices)
        intercepts, slopes = pairs.view(torch.float32).view(*coordinates.shape, 2).unbind(-1)
        context.save_for_backward(coordinates, indices, slopes)
        return torch.addcmul(intercepts, slopes, coordinates)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        coordinates, indices, slopes = context.saved_tensors
        gradient = gradients[0].contiguous()
        entry_count = coordinates.shape[-1] * SEGMENT_COUNT
        table_gradients = [
            indices.bincount(weights.view(-1), entry_count)
            for weights in (gradient, gradient * coordinates)
        ]
        return gradient * slopes, torch.stack(table_gradients, dim=1).view(-1, SEGMENT_COUNT, 2)
