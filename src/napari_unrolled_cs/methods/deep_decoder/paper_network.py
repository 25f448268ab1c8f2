"""The published guided deep decoder, and its hyperparameters for each task."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_unrolled_cs.methods.deep_decoder.gates import GateMaps, RefinementUnits, apply_gate

LEVEL_COUNT = 6
NEGATIVE_SLOPE = 0.2


@dataclass(frozen=True)
class Schedule:
    """The paper's hyperparameters for one task."""

    step_count: int
    code_noise_std: float
    rollback_threshold: float
    """The increase of the loss at which the weights are rolled back."""
    width: int = 64
    shares_blocks: bool = False
    """Whether all levels also share the guide decoder's block and the upsampling gate."""


SCHEDULES = {
    "hyperspectral": Schedule(20_001, 0.03, 1e-5, shares_blocks=True),
    "pansharpening": Schedule(8001, 0.01, 0.1),
    "denoising": Schedule(1001, 0.01, 0.01, width=32),
}


class PaperDecoder(nn.Module):
    """Six levels, between which most weights are shared.

    Parameters
    ----------
    guide_channels
        The channels of the guide.
    band_count
        The channels of the code and of the output.
    schedule
        Sets the width and the sharing of blocks.
    units
        The levels that have gates.
    """

    def __init__(
        self, guide_channels: int, band_count: int, schedule: Schedule, units: RefinementUnits
    ) -> None:
        super().__init__()
        self.units = units
        width = schedule.width
        self.first = _make_block(guide_channels, width, 3)
        self.down = nn.Sequential(_make_block(width, width, 3, 2), _make_block(width, width, 3))
        self.deepest = _make_block(width, width, 3)
        self.skip = _make_block(width, width, 1)
        self.merge = nn.ModuleList(
            _make_block(2 * width, width, 3) for _ in range(1 if schedule.shares_blocks else 4)
        )
        self.upsampling_gates = nn.ModuleList(
            _make_gate(width) for _ in range(1 if schedule.shares_blocks else 5)
        )
        self.code = _make_block(band_count, width, 1)
        self.mix = _make_block(width, width, 3)
        self.refine = _make_block(width, width, 1)[:2]
        self.feature_gate = _make_gate(width)
        self.head = nn.Conv2d(width, band_count, 1)

    def forward(self, guide: Tensor, code: Tensor, gate_maps: GateMaps | None = None) -> Tensor:
        """Return the image, ``(1, bands, H, W)``.

        Parameters
        ----------
        guide
            ``(1, guide_channels, H, W)``.
        code
            ``(1, bands, H/32, W/32)``, rounded up.
        gate_maps
            Receives the maps of the gates.
        """
        size = guide.shape[2:]
        encoded = [self.first(guide)]
        for _ in range(LEVEL_COUNT - 1):
            encoded.append(self.down(encoded[-1]))
        features = self.code(code)
        decoded = encoded[-1]
        for level in reversed(range(LEVEL_COUNT)):
            if level < LEVEL_COUNT - 1:
                guide_features = encoded[level]
                if level == LEVEL_COUNT - 2:
                    decoded = self.deepest(_resize_like(decoded, guide_features))
                else:
                    merged = torch.cat([self.skip(encoded[level + 1]), decoded], dim=1)
                    merge = self.merge[level % len(self.merge)]
                    decoded = merge(_resize_like(merged, guide_features))
                features = _resize_like(features, guide_features)
                features = functional.group_norm(features, features.shape[1])
                if level in self.units.upsampling:
                    gate = self.upsampling_gates[level % len(self.upsampling_gates)](guide_features)
                    name = f"upsampling gate {level}"
                    features = apply_gate(features, gate, name, gate_maps, size)
                features = self.mix(features)
            features = self.refine(features)
            if level in self.units.feature:
                gate = self.feature_gate(decoded)
                features = apply_gate(features, gate, f"feature gate {level}", gate_maps, size)
            features = functional.leaky_relu(features, NEGATIVE_SLOPE)
        return self.head(features)


def _make_block(in_channels: int, width: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    """Use instance normalisation, which the paper's batch normalisation of one image equals."""
    convolution = nn.Conv2d(
        in_channels,
        width,
        kernel_size,
        stride,
        padding=kernel_size // 2,
        padding_mode="reflect" if kernel_size > 1 else "zeros",
    )
    return nn.Sequential(convolution, nn.GroupNorm(width, width), nn.LeakyReLU(NEGATIVE_SLOPE))


def _make_gate(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(width, width, 1), nn.LeakyReLU(NEGATIVE_SLOPE), nn.Sigmoid())


def _resize_like(features: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(features, like.shape[2:], mode="bilinear")
