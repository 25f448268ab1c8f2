"""DPU's focused attention. Attribute names are those of the authors' checkpoints."""

import copy
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional

WINDOW_SIZE = 8
TOKEN_COUNT = WINDOW_SIZE**2


class Focus(nn.Module):
    """Scales queries and keys by their principal components, and masks low logits.

    Parameters
    ----------
    width
        The channels of the queries and keys.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pc_proj_q = nn.Linear(width, 1, bias=False)
        self.pc_proj_k = nn.Linear(width, 1, bias=False)
        self.bias_pc_proj_q = nn.Parameter(torch.ones(1))
        self.bias_pc_proj_k = nn.Parameter(torch.ones(1))
        self.mlp1 = nn.Sequential(nn.Linear(TOKEN_COUNT, 1, bias=False))
        self.mlp2 = nn.Sequential(
            nn.Linear(TOKEN_COUNT, TOKEN_COUNT, bias=False),
            nn.LeakyReLU(0.1),
            nn.Linear(TOKEN_COUNT, 1, bias=False),
        )

    def forward(self, q: Tensor, k: Tensor) -> Tensor:
        """Return the attention, ``(windows, 64, 64)``, of ``q`` and ``k``, ``(windows, 64, width)``."""
        with torch.no_grad():  # the threshold is used only in a comparison
            weighted = k * self.mlp1.get_parameter("0.weight").T
            off_diagonal = (q * (weighted.sum(dim=1, keepdim=True) - weighted)).sum(dim=2)
            threshold = self.mlp2(off_diagonal)[..., None]
        q = q * (self.pc_proj_q(q) + self.bias_pc_proj_q)
        k = k * (self.pc_proj_k(k) + self.bias_pc_proj_k)
        logits = q @ k.mT
        return logits.softmax(dim=2) * logits.detach().gt_(threshold)


class FocusedAttention(nn.Module):
    """Attention within windows of 8x8 tokens.

    Parameters
    ----------
    width
        The channels of the tokens.
    key_width
        The channels of the queries and keys.
    is_shifted
        Whether the windows are shifted cyclically by half their size.
    """

    def __init__(self, width: int, key_width: int, is_shifted: bool) -> None:
        super().__init__()
        self.shift = WINDOW_SIZE // 2 if is_shifted else 0
        self.to_qk = nn.Linear(width, 2 * key_width, bias=False)
        self.to_v = nn.Linear(width, width, bias=False)
        self.to_out = nn.Linear(width, width)
        self.cal_atten = Focus(key_width)
        for layer in self.modules():
            if isinstance(layer, nn.Linear) and not layer.weight.is_meta:
                nn.init.normal_(layer.weight, std=0.02)
        nn.init.zeros_(self.to_out.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map ``tokens``, ``(n, H, W, C)`` with sides that are multiples of 8, to the same shape."""
        return self.from_windows(self.attend_windows(self.to_windows(tokens)), tokens.shape)

    def attend_windows(self, windows: Tensor) -> Tensor:
        """Apply the attention within ``windows``, ``(windows, 64, C)``."""
        attention = self.cal_atten(*self.to_qk(windows).chunk(2, dim=2))
        fused_weight = self.to_out.weight @ self.to_v.weight
        return functional.linear(attention @ windows, fused_weight, self.to_out.bias)

    def to_windows(self, tokens: Tensor) -> Tensor:
        """Partition ``tokens``, ``(n, H, W, C)``, into ``(windows, 64, C)``."""
        if self.shift:
            tokens = tokens.roll((-self.shift, -self.shift), (1, 2))
        width, channel_count = tokens.shape[2:]
        cells = tokens.reshape(-1, WINDOW_SIZE, width // WINDOW_SIZE, WINDOW_SIZE, channel_count)
        return cells.transpose(1, 2).reshape(-1, TOKEN_COUNT, channel_count)

    def from_windows(self, windows: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Merge ``windows`` into tokens whose first three axes are those of ``shape``."""
        column_count = shape[2] // WINDOW_SIZE
        cells = windows.reshape(-1, column_count, WINDOW_SIZE, WINDOW_SIZE, windows.shape[2])
        tokens = cells.transpose(1, 2).reshape(*shape[:3], -1)
        return tokens.roll((self.shift, self.shift), (1, 2)) if self.shift else tokens


def compute_attention_maps(
    network: nn.Module,
    run_network: Callable[[nn.Module], object],
    block_suffix: str,
    image_size: tuple[int, ...],
    token_size: int,
    size_multiple: int,
) -> Tensor:
    """Run a network on one frame, and return the attention that each pixel gets from its window.

    Parameters
    ----------
    network
        It is copied, because other threads may use it while the hooks record.
    run_network
        Runs that copy on the frame.
    block_suffix
        The end of the module names of the :class:`FocusedAttention` blocks to record.
    image_size
        ``(H, W)``.
    token_size
        The side of one of those blocks' tokens, in pixels.
    size_multiple
        The network pads the image to a multiple of this.

    Returns
    -------
    Tensor
        ``(blocks, H, W)``. Uniform attention gives 1, less what the threshold masks.
    """
    network = copy.deepcopy(network)
    blocks = [
        block
        for name, block in network.named_modules()
        if isinstance(block, FocusedAttention) and name.endswith(block_suffix)
    ]
    received: dict[nn.Module, list[Tensor]] = {block.cal_atten: [] for block in blocks}

    def record_attention(focus: nn.Module, _: object, attention: Tensor) -> None:
        received[focus].append(attention.float().sum(dim=1)[..., None])

    with ExitStack() as hooks:  # they form a reference cycle, which would delay freeing the copy
        for focus in received:
            hooks.enter_context(focus.register_forward_hook(record_attention))
        run_network(network)
    grid_shape = (1, *((side + -side % size_multiple) // token_size for side in image_size))
    maps = [
        block.from_windows(torch.cat(received[block.cal_atten]), grid_shape) for block in blocks
    ]
    upsampled = functional.interpolate(torch.cat(maps)[None, ..., 0], scale_factor=token_size)
    return upsampled[0, :, : image_size[0], : image_size[1]]
