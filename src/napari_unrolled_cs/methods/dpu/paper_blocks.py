"""The blocks of the published DPU. Attribute names are those of the authors' checkpoints.

Features are ``(n, C, H, W)``, channels-last. Where the paper interleaves two inputs, the weights are
permuted instead.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_unrolled_cs.methods.dpu.attention import WINDOW_SIZE, FocusedAttention

BAND_COUNT = 28
BRANCH_COUNT = 4
CPU_WINDOW_COUNT = 64
"""The attention windows that fit in the processor's cache together."""


def to_channels_last(features: Tensor) -> Tensor:
    """View ``features``, ``(n, C, H, W)``, as ``(n, H, W, C)``."""
    return features.permute(0, 2, 3, 1)


def to_channels_first(tokens: Tensor) -> Tensor:
    """View ``tokens``, ``(n, H, W, C)``, as ``(n, C, H, W)``."""
    return tokens.permute(0, 3, 1, 2)


def compute_spatial_mean(features: Tensor) -> Tensor:
    """Return the mean of each channel of ``features``, as ``(n, C, 1, 1)``."""
    column_means = to_channels_last(features).flatten(2).mean(dim=1)
    return column_means.unflatten(1, (-1, features.shape[1])).mean(dim=1)[..., None, None]


def _make_convolution(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
) -> nn.Conv2d:
    padding = (kernel_size - 1) // 2
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)


def _convolve_interleaved(a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
    """Convolve the channels a₀, b₀, a₁, … without interleaving them."""
    permuted = torch.cat([weight[:, 0::2], weight[:, 1::2]], dim=1)
    return functional.conv2d(torch.cat([a, b], dim=1), permuted, padding=weight.shape[2] // 2)


def _make_skip_weights() -> nn.Parameter:
    weights = torch.zeros(BAND_COUNT, 2, 1, 1)
    weights[:, 0] = 1
    return nn.Parameter(weights)


def _add_skip_connections(features: Tensor, a: Tensor, b: Tensor, weights: Tensor) -> Tensor:
    return torch.addcmul(features, a, weights[:, 0]).addcmul_(b, weights[:, 1])


def _pad_reflect(features: Tensor) -> Tensor:
    """Reflect up to whole windows at the coarsest level, however small the image is."""
    for axis in (2, 3):
        size = features.shape[axis]
        if padding := -size % (4 * WINDOW_SIZE):
            period = 2 * size - 2
            indices = torch.arange(size + padding, device=features.device) % max(period, 1)
            indices = torch.minimum(indices, period - indices)
            features = to_channels_first(to_channels_last(features).index_select(axis - 1, indices))
    return features


class MultiPatternMLP(nn.Module):
    """Four branches, each of which scales the ``width`` channels, mixes them and scales them again."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = BRANCH_COUNT * width
        self.pwconv1 = nn.Sequential(nn.Conv2d(width, hidden, 1, groups=width, bias=False))
        self.groupconv = nn.Sequential(
            nn.Conv2d(hidden, hidden, 1, groups=BRANCH_COUNT, bias=False)
        )
        self.pwconv2 = nn.Conv2d(hidden, width, 1, groups=width, bias=False)

    def forward(self, tokens: Tensor, total: Tensor) -> Tensor:
        """Add the branches of ``tokens``, ``(…, C)``, to ``total``."""
        in_scales = self.pwconv1.get_parameter("0.weight").reshape(-1, BRANCH_COUNT).T.contiguous()
        out_scales = self.pwconv2.weight.flatten(1).T.contiguous()
        matrices = self.groupconv.get_parameter("0.weight").flatten(1).chunk(BRANCH_COUNT)
        for j, matrix in enumerate(matrices):
            mixed = functional.linear(functional.gelu(tokens * in_scales[j]), matrix)
            total = torch.addcmul(total, functional.gelu(mixed), out_scales[j])
        return total


class AttentionBlock(nn.Module):
    """FAB: a position embedding, focused attention and the multi-pattern MLP, each residual.

    Parameters
    ----------
    width
        The channels of the features.
    is_shifted
        Whether the windows are shifted by half their size.
    """

    def __init__(self, width: int, is_shifted: bool = False) -> None:
        super().__init__()
        self.pos_emb = nn.Conv2d(width, width, 5, padding=2, groups=width, bias=False)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.fa = FocusedAttention(width, BAND_COUNT, is_shifted)
        self.mpmlp = MultiPatternMLP(width)

    def forward(self, features: Tensor) -> Tensor:
        """Transform ``features``. All but the embedding is local to a window, so it runs in chunks."""
        tokens = to_channels_last(self.pos_emb(features).add_(features))
        windows = self.fa.to_windows(tokens)
        outputs = []
        for chunk in windows.split(CPU_WINDOW_COUNT if features.is_cpu else len(windows)):
            attended = self.fa.attend_windows(self.norm1(chunk)).add_(chunk)
            outputs.append(self.mpmlp(self.norm2(attended), attended))
        return to_channels_first(self.fa.from_windows(torch.cat(outputs), tokens.shape))


class ImagePrior(nn.Module):
    """IPB: a U-Net of attention blocks."""

    def __init__(self) -> None:
        super().__init__()
        width = BAND_COUNT
        self.shuffle_conv = _make_skip_weights()
        self.conv_in = _make_convolution(2 * width, width, 3)
        self.conv_out = _make_convolution(width, width, 3)
        self.down1 = AttentionBlock(width)
        self.down2 = AttentionBlock(2 * width)
        self.downsample1 = _make_convolution(width, 2 * width, 4, 2)
        self.downsample2 = _make_convolution(2 * width, 4 * width, 4, 2)
        self.bottleneck_local = AttentionBlock(2 * width)
        self.bottleneck_swin = AttentionBlock(2 * width, is_shifted=True)
        self.upsample1 = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.upsample2 = nn.ConvTranspose2d(4 * width, 2 * width, 2, 2)
        self.fusion1 = _make_convolution(2 * width, width)
        self.fusion2 = _make_convolution(4 * width, 2 * width)
        self.up1 = AttentionBlock(width, is_shifted=True)
        self.up2 = AttentionBlock(2 * width, is_shifted=True)

    def forward(self, v: Tensor, x: Tensor) -> Tensor:
        """Denoise the cube ``v``, given the current iterate ``x``."""
        embedded = _convolve_interleaved(_pad_reflect(v), _pad_reflect(x), self.conv_in.weight)
        fine = self.down1(embedded)
        coarse = self.down2(self.downsample1(fine))
        local, shifted = self.downsample2(coarse).chunk(2, dim=1)
        local = self.bottleneck_local(local.contiguous(memory_format=torch.channels_last))
        features = torch.cat([local, self.bottleneck_swin(shifted + local)], dim=1)
        features = self.fusion2(torch.cat([self.upsample2(features), coarse], dim=1))
        features = self.up2(features.add_(coarse))
        features = self.fusion1(torch.cat([self.upsample1(features), fine], dim=1))
        features = self.up1(features.add_(fine))
        update = self.conv_out(features)[..., : v.shape[2], : v.shape[3]]
        return _add_skip_connections(update, v, x, self.shuffle_conv)


class DegradedPrior(nn.Module):
    """DPB: predicts the image prior's residual, gated by the mask."""

    def __init__(self) -> None:
        super().__init__()
        self.norm_n = nn.LayerNorm(2 * BAND_COUNT)
        self.norm_mask = nn.LayerNorm(2 * BAND_COUNT)
        self.fusion = nn.Sequential(_make_convolution(2 * BAND_COUNT, BAND_COUNT), nn.GELU())
        self.weight = nn.Sequential(_make_convolution(2 * BAND_COUNT, BAND_COUNT), nn.Sigmoid())
        self.out = nn.Sequential(_make_convolution(BAND_COUNT, BAND_COUNT))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and not layer.weight.is_meta:
                nn.init.normal_(layer.weight, std=0.02)

    def forward(self, features: Tensor, mask_features: Tensor) -> Tensor:
        """Predict from ``features``. ``mask_features`` is normalised once, for all stages."""
        weight = self.weight.get_parameter("0.weight")
        bias = weight.flatten(1) @ self.norm_mask.bias
        gate = functional.conv2d(mask_features, weight * self.norm_mask.weight[:, None, None], bias)
        normalised = to_channels_first(self.norm_n(to_channels_last(features)))
        return self.out(self.fusion(normalised) * gate.sigmoid_())


class Fusion(nn.Module):
    """FB: merges the data step with the priors' estimate."""

    def __init__(self) -> None:
        super().__init__()
        self.shuffle_conv = _make_skip_weights()
        self.out = nn.Sequential()
        for in_channels in (2 * BAND_COUNT, BAND_COUNT):
            self.out.append(nn.Conv2d(in_channels, BAND_COUNT, 1))
            self.out.append(nn.InstanceNorm2d(BAND_COUNT, affine=True))
            self.out.append(nn.Identity())  # the index of the activation in the checkpoints
        for parameter in self.out.parameters():
            if not parameter.is_meta:
                nn.init.normal_(parameter, std=0.01)

    def forward(self, projected: Tensor, prior_estimate: Tensor) -> Tensor:
        """Merge the cubes ``projected`` and ``prior_estimate``."""
        # The normalisations cancel the biases of the convolutions.
        weight = self.out.get_parameter("0.weight")
        features = self._apply_norm(_convolve_interleaved(projected, prior_estimate, weight), 1)
        weight = self.out.get_parameter("3.weight")
        features = self._apply_norm(functional.conv2d(features, weight), 4)
        return _add_skip_connections(features, projected, prior_estimate, self.shuffle_conv)

    def _apply_norm(self, features: Tensor, layer_index: int) -> Tensor:
        """Apply the instance norm and the activation. Torch's own norm leaves channels-last."""
        scale = self.out.get_parameter(f"{layer_index}.weight")[:, None, None]
        bias = self.out.get_parameter(f"{layer_index}.bias")[:, None, None]
        centred = features - compute_spatial_mean(features)
        gain = scale * (compute_spatial_mean(centred * centred) + 1e-5).rsqrt()
        return functional.leaky_relu_(torch.addcmul(bias, centred, gain), 0.1)


class Penalty(nn.Module):
    """Mu: predicts a stage's penalty μ from the whole image."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Sequential(nn.Conv2d(BAND_COUNT, 32, 1), nn.ReLU(inplace=True))
        hidden = [layer for _ in range(2) for layer in (nn.Conv2d(32, 32, 1), nn.ReLU())]
        self.mlp = nn.Sequential(*hidden, nn.Conv2d(32, 1, 1), nn.Softplus())

    def forward(self, x: Tensor) -> Tensor:
        """Return μ, ``(n, 1, 1, 1)``, for the cubes ``x``."""
        return self.mlp(compute_spatial_mean(self.conv(x))) + 1e-6
