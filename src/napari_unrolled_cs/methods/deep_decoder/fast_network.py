"""The fast preset's network: both refinement units, on three levels and with no normalisation.

Every layer is local, so a network that was fitted on crops can be applied in tiles without artefacts.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.methods.deep_decoder.gates import GateMaps, RefinementUnits, apply_gate
from napari_unrolled_cs.methods.networks import use_channels_last
from napari_unrolled_cs.methods.stage import make_convolution

WIDTHS = (16, 32, 32)
STRIDE = 2 ** (len(WIDTHS) - 1)
TILE_OVERLAP = 24
"""In pixels. It exceeds the radius of the receptive field."""


class _PointwiseConvolution(nn.Linear):
    """A 1x1 convolution. On one thread, torch's own leaves channels-last and is far slower."""

    @override
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class FastDecoder(nn.Module):
    """Decodes a coarse code into a gain and an offset per band, gated by a U-Net of the guide.

    Parameters
    ----------
    guide_channels
        The channels of the guide.
    band_count
        The channels of the code.
    units
        The levels that have gates.
    seed
        Of the initial weights.
    """

    def __init__(
        self, guide_channels: int, band_count: int, units: RefinementUnits, seed: int
    ) -> None:
        super().__init__()
        self.units = units
        width_pairs = list(itertools.pairwise(WIDTHS))
        self.encode = nn.ModuleList([make_convolution(guide_channels, WIDTHS[0])])
        self.encode.extend(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in width_pairs)
        self.context = nn.ModuleList(make_convolution(coarse, fine) for fine, coarse in width_pairs)
        self.code = make_convolution(band_count, WIDTHS[-1])
        self.mix = nn.ModuleList(make_convolution(coarse, fine) for fine, coarse in width_pairs)
        self.mix.append(make_convolution(WIDTHS[-1], WIDTHS[-1]))
        self.refine = _make_pointwise_layers()
        self.upsampling_gates = _make_pointwise_layers()
        self.feature_gates = _make_pointwise_layers()
        self.head = _PointwiseConvolution(WIDTHS[0], 2 * band_count)
        generator = torch.Generator().manual_seed(seed)  # other threads share the global one
        for parameter in self.parameters():
            is_random = parameter.ndim > 1 and parameter is not self.head.weight
            std = parameter[0].numel() ** -0.5 if is_random else 0.0
            nn.init.normal_(parameter, 0, std, generator)
        use_channels_last(self)

    def forward(self, guide: Tensor, code: Tensor, gate_maps: GateMaps | None = None) -> Tensor:
        """Return the gains and the offsets, ``(1, 2 · bands, H, W)``.

        Parameters
        ----------
        guide
            ``(1, guide_channels, H, W)``.
        code
            ``(1, bands, H/4, W/4)``.
        gate_maps
            Receives the maps of the gates.
        """
        size = guide.shape[2:]
        encoded = []
        for layer in self.encode:
            guide = layer(guide).relu_()
            encoded.append(guide)
        features = self.code(code)
        decoded = encoded[-1]
        for level in reversed(range(len(WIDTHS))):
            features = self.mix[level](features)
            if level < len(WIDTHS) - 1:
                features = _upsample_features(features)
                decoded = encoded[level] + _upsample_features(self.context[level](decoded))
            if level in self.units.upsampling:
                gate = self.upsampling_gates[level](encoded[level]).sigmoid()
                features = apply_gate(features, gate, f"upsampling gate {level}", gate_maps, size)
            features = self.refine[level](features)
            if level in self.units.feature:
                gate = self.feature_gates[level](decoded).sigmoid()
                features = apply_gate(features, gate, f"feature gate {level}", gate_maps, size)
            features = functional.leaky_relu(features, 0.2)
        return self.head(features)


def _make_pointwise_layers() -> nn.ModuleList:
    return nn.ModuleList(_PointwiseConvolution(width, width) for width in WIDTHS)


def _upsample_features(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2, mode="bilinear")
