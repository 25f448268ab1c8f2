"""The stage that the compact networks share: dense convolutions, which a CPU runs near its peak.

A stage works at half the image's resolution, with 2x2 pixels unshuffled into channels. It passes
features at that and at a quarter of the resolution to the next stage. Attribute names are the
tensor names in the weights files.
"""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_unrolled_cs.operators.linalg import apply_with_adjoint_gradient

STRIDE = 4
"""Stages need sizes that are multiples of this."""


def make_convolution(
    in_channels: int, out_channels: int, kernel_size: int = 3, *, zero_init: bool = False
) -> nn.Conv2d:
    """Return a convolution that preserves the image size, with a zero bias.

    Parameters
    ----------
    in_channels, out_channels, kernel_size
        As for ``torch.nn.Conv2d``. The kernel size is odd.
    zero_init
        Whether the kernel also starts at zero.
    """
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    nn.init.zeros_(layer.get_parameter("bias"))
    if zero_init:
        nn.init.zeros_(layer.weight)
    return layer


def pixel_unshuffle(image: Tensor) -> Tensor:
    """Move each 2x2 cell into channels.

    Parameters
    ----------
    image
        ``(n, C, H, W)``. Its borders are replicated up to a multiple of ``STRIDE``.

    Returns
    -------
    Tensor
        ``(n, 4C, H/2, W/2)``, channels-last.
    """
    height, width = image.shape[2:]
    if height % STRIDE or width % STRIDE:
        image = functional.pad(image, (0, -width % STRIDE, 0, -height % STRIDE), "replicate")
    return apply_with_adjoint_gradient(image, _unshuffle_pairs, _shuffle_pairs)


def pixel_shuffle(features: Tensor, height: int, width: int) -> Tensor:
    """Invert :func:`pixel_unshuffle`.

    Parameters
    ----------
    features
        ``(n, 4C, H/2, W/2)``.
    height, width
        The size of the image before padding.
    """
    image = apply_with_adjoint_gradient(features, _shuffle_pairs, _unshuffle_pairs)
    return image[..., :height, :width]


# Gradients go through the same two functions, so that every tensor keeps its memory layout.
# Both move two neighbouring pixels as one wider integer, which is several times as fast.
_PAIR_DTYPES = {2: torch.int32, 4: torch.int64}


def _unshuffle_pairs(image: Tensor) -> Tensor:
    pairs = image.contiguous().view(_PAIR_DTYPES[image.element_size()]).unflatten(2, (-1, 2))
    planes = pairs.transpose(2, 3).flatten(1, 2).contiguous(memory_format=torch.channels_last)
    pixels = planes.permute(0, 2, 3, 1).reshape(-1).view(image.dtype)
    return pixels.view(len(image), *planes.shape[2:], -1).permute(0, 3, 1, 2)


def _shuffle_pairs(features: Tensor) -> Tensor:
    batch_size, _, row_count, column_count = features.shape
    pairs = features.permute(0, 2, 3, 1).reshape(-1).view(_PAIR_DTYPES[features.element_size()])
    planes = pairs.view(batch_size, row_count, column_count, -1, 2).permute(0, 3, 1, 4, 2)
    pixels = planes.reshape(-1).view(features.dtype)
    return pixels.view(batch_size, -1, 2 * row_count, 2 * column_count)


def autocast_layers(dtype: torch.dtype, layers: nn.Module) -> AbstractContextManager[object]:
    """Return a context in which layers compute in a given type.

    Parameters
    ----------
    dtype
        The type of the computation.
    layers
        In training, their parameters stay in float32. For inference they are in ``dtype`` already.
    """
    weight = next(layers.parameters())
    return nullcontext() if weight.dtype == dtype else torch.autocast(weight.device.type, dtype)


class CoarseAttention(nn.Module):
    """Residual attention on features that are pooled 2x2.

    Parameters
    ----------
    channel_count
        Of the features.
    """

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channel_count)
        self.project = make_convolution(channel_count, channel_count, 1, zero_init=True)

    def apply_attention(self, tokens: Tensor) -> Tensor:
        """Map normalised ``tokens``, ``(n, H, W, C)``, to a tensor that may be padded at the ends."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        """Return ``features``, ``(n, C, H, W)``, plus the upsampled output of the attention."""
        tokens = functional.avg_pool2d(features, 2, ceil_mode=True).permute(0, 2, 3, 1)
        attended = self.apply_attention(self.norm(tokens))[:, : tokens.shape[1], : tokens.shape[2]]
        update = functional.interpolate(self.project(attended.permute(0, 3, 1, 2)), scale_factor=2)
        return features + update[..., : features.shape[2], : features.shape[3]]


class Stage(nn.Module):
    """The learned part of one iteration.

    Parameters
    ----------
    input_layer
        Maps the inputs to features. Its output channels set the width of the stage.
    out_channels
        Of the update.
    activation
        The nonlinearity that makes the features sparse.
    attention
        Acts on the coarse features, which have twice the width.
    """

    def __init__(
        self, input_layer: nn.Conv2d, out_channels: int, activation: nn.Module, attention: nn.Module
    ) -> None:
        super().__init__()
        width = input_layer.out_channels
        self.lift = input_layer
        self.analyse = make_convolution(width, width)
        self.sparsify = activation
        self.down = nn.Conv2d(width, 2 * width, 2, stride=2)
        self.iterate = make_convolution(2 * width, 2 * width)
        self.attend = attention
        self.up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.merge = make_convolution(width, width)
        self.lower = make_convolution(width, out_channels, 1, zero_init=True)

    def forward(
        self, inputs: Tensor, fine: Tensor | float, coarse: Tensor | float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the unshuffled update, and the fine and coarse features for the next stage.

        Parameters
        ----------
        inputs
            ``(n, C, H/2, W/2)``.
        fine, coarse
            The features of the previous stage, or 0 in the first.
        """
        embedded = self.lift(inputs).add_(fine)
        sparse = self.sparsify(self.analyse(embedded.relu()))
        context = self.down(sparse).add_(coarse)
        context = self.attend(self.iterate(context.relu()).add_(context))
        features = self.merge(self.up(context).add_(sparse).relu_()).add_(embedded)
        return self.lower(features), features, context
