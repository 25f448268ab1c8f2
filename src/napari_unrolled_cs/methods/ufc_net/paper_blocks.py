"""The blocks of the published UFC-Net, for batches of 32x32 image blocks.

Attribute names are those of the authors' checkpoints. Features are ``(n, C, H, W)``, channels-last,
and every ``forward`` preserves their shape unless it says otherwise.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

WIDTH = 32
HEAD_COUNT = 4
DROPOUT = 0.1


def to_tokens(features: Tensor) -> Tensor:
    """View ``features``, ``(n, C, H, W)``, as ``(n, H·W, C)``."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def from_tokens(tokens: Tensor, like: Tensor) -> Tensor:
    """View ``tokens``, ``(n, H·W, C)``, as features with the height and width of ``like``."""
    return tokens.unflatten(1, like.shape[2:]).permute(0, 3, 1, 2)


def get_affine_parameters(layer: nn.Module) -> tuple[Tensor, Tensor]:
    """Return the matrix and the bias of ``layer``, a 1x1 convolution or a linear layer."""
    return layer.get_parameter("weight").flatten(1), layer.get_parameter("bias")


def _make_separable_convolution(width: int) -> list[nn.Module]:
    return [nn.Conv2d(width, width, 3, padding=1, groups=width), nn.Conv2d(width, width, 1)]


class PixelNorm(nn.LayerNorm):
    """Layer normalisation of each pixel over its ``width`` channels."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-6)

    @override
    def forward(self, features: Tensor) -> Tensor:
        return from_tokens(super().forward(to_tokens(features)), features)


class ChannelAttentionBlock(nn.Module):
    """CAB: a residual pair of convolutions around ``activation``, gated by its spatial mean."""

    def __init__(self, activation: nn.PReLU) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
            activation,
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
        )
        squeeze = nn.Conv2d(WIDTH, WIDTH // 4, 1, bias=False)
        excite = nn.Conv2d(WIDTH // 4, WIDTH, 1, bias=False)
        self.CA = nn.ModuleDict(
            {"conv_du": nn.Sequential(squeeze, nn.ReLU(), excite, nn.Sigmoid())}
        )

    @override
    def forward(self, features: Tensor) -> Tensor:
        update = self.body(features)
        gate = self.CA["conv_du"](to_tokens(update).mean(dim=1)[..., None, None])
        return torch.addcmul(features, update, gate)


class ConvNeXtBlock(nn.Module):
    """CNX: a ConvNeXt V2 block. Its global response normalisation is fused into the last layer."""

    def __init__(self) -> None:
        super().__init__()
        self.dwconv = nn.Conv2d(WIDTH, WIDTH, 7, padding=3, groups=WIDTH)
        self.norm = PixelNorm(WIDTH)
        self.pwconv1 = nn.Linear(WIDTH, 4 * WIDTH)
        self.grn = nn.ParameterDict(
            {name: torch.zeros(1, 1, 1, 4 * WIDTH) for name in ("gamma", "beta")}
        )
        self.pwconv2 = nn.Linear(4 * WIDTH, WIDTH)

    @override
    def forward(self, features: Tensor) -> Tensor:
        weight, bias = get_affine_parameters(self.pwconv1)
        hidden = functional.conv2d(self.norm(self.dwconv(features)), weight[..., None, None], bias)
        hidden = to_tokens(functional.gelu(hidden))
        response = (hidden * hidden).sum(dim=1).clamp_min(1e-30).sqrt()
        mean_response = response.mean(dim=1, keepdim=True) + 1e-6
        gain = 1 + self.grn["gamma"].flatten() * response / mean_response
        bias = self.pwconv2(self.grn["beta"].flatten())
        update = torch.baddbmm(bias, hidden, gain[..., None] * self.pwconv2.weight.T)
        return features + from_tokens(update, features)


class Attention(nn.Module):
    """Multi-head attention over ``width`` channels.

    The pointwise layers of Q, K and V act on small matrices instead of on every pixel.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.q = nn.Sequential(*_make_separable_convolution(width))
        self.k = nn.Sequential(*_make_separable_convolution(width))
        self.v = nn.Sequential(*_make_separable_convolution(width))
        self.proj = nn.Sequential(*_make_separable_convolution(width))

    @override
    def forward(self, features: Tensor) -> Tensor:
        q, k, v = (to_tokens(branch[0](features)) for branch in (self.q, self.k, self.v))
        q_weight, q_bias = get_affine_parameters(self.q[1])
        k_weight, k_bias = get_affine_parameters(self.k[1])
        v_weight, v_bias = get_affine_parameters(self.v[1])
        n, pixel_count, width = q.shape
        q_sum = q.sum(dim=1) @ q_weight.T
        k_sum = k.sum(dim=1) @ k_weight.T + pixel_count * k_bias
        logits = q_weight @ (q.mT @ k) @ k_weight.T
        logits = logits + q_sum[..., None] * k_bias + q_bias[:, None] * k_sum[:, None]
        head_width = width // HEAD_COUNT
        logits = logits.reshape(n, HEAD_COUNT, head_width, HEAD_COUNT, head_width)
        head_logits = logits.diagonal(dim1=1, dim2=3).movedim(3, 1) / math.sqrt(head_width)
        attention = functional.dropout(head_logits.softmax(dim=3), DROPOUT, self.training)
        weight = (attention @ v_weight.reshape(HEAD_COUNT, head_width, width)).flatten(1, 2)
        bias = (attention @ v_bias.reshape(HEAD_COUNT, head_width, 1)).reshape(n, 1, width)
        return self.proj(from_tokens(torch.baddbmm(bias, v, weight.mT), features))


class AttentionUnit(nn.Module):
    """T, the paper's MARB: residual attention and feed-forward parts on ``width`` channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layernorm1 = PixelNorm(width)
        self.layernorm2 = PixelNorm(width)
        self.attention = Attention(width)
        self.ff = nn.Sequential(
            *_make_separable_convolution(width), nn.GELU(), *_make_separable_convolution(width)
        )

    @override
    def forward(self, features: Tensor) -> Tensor:
        update = self.attention(self.layernorm1(features))
        features = functional.dropout(update, DROPOUT, self.training).add_(features)
        update = self.ff(self.layernorm2(features))
        return functional.dropout(update, DROPOUT, self.training).add_(features)


class IterativeBlock(nn.Module):
    """I, the paper's AIRB: joint attention on the features and the auxiliary features.

    Parameters
    ----------
    is_last
        Whether it belongs to the last stage, which has no auxiliary output.
    """

    def __init__(self, is_last: bool) -> None:
        super().__init__()
        self.dc = nn.Sequential(ConvNeXtBlock())
        self.tunit = AttentionUnit(2 * WIDTH)
        self.dc3 = nn.Sequential(nn.Conv2d(2 * WIDTH, WIDTH, 1))
        if not is_last:
            self.dc2 = nn.Sequential(nn.Conv2d(2 * WIDTH, WIDTH, 1))

    def forward(self, features: Tensor, auxiliary: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new ``features``, and their joint representation with ``auxiliary``."""
        joint = self.tunit(torch.cat([self.dc(features), auxiliary], dim=1))
        return self.dc3(joint), joint

    def compute_auxiliary(self, joint: Tensor, matrix: Tensor) -> Tensor:
        """Return ``matrix`` times the auxiliary output of ``joint``, in one convolution."""
        weight, bias = get_affine_parameters(self.dc2[0])
        return functional.conv2d(joint, (matrix @ weight)[..., None, None], matrix @ bias)
