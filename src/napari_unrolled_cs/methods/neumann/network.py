"""A Neumann network for any operator, with a regulariser that a CPU runs quickly."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.methods.networks import use_channels_last
from napari_unrolled_cs.methods.neumann.series import VARIANTS
from napari_unrolled_cs.methods.stage import (
    Stage,
    autocast_layers,
    make_convolution,
    pixel_shuffle,
    pixel_unshuffle,
)
from napari_unrolled_cs.methods.unrolled import UnrolledNetwork
from napari_unrolled_cs.operators.base import LinearOperator, broadcast_per_sample
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.transforms import make_dct_matrix, mix_channels

MAX_GROUP_SIZE = 3
"""The channels that the regulariser processes jointly: 1 for grey, 2 for complex, 3 for RGB."""
CONDITION_COUNT = 12
INITIAL_ERROR_STD = 0.04
"""The assumed error of the linear estimate, as a fraction of the intensity scale."""
PROBE_SIZE = 64
"""The period, in pixels, of the white noise that probes the operator."""
PHOTON_NOISE_FACTOR = 0.75
"""Scales the data step's noise level under a noise map. At 1, bright regions set a level that
erases dim point sources; this value costs ordinary scenes less than 0.1 dB."""
NOISE_PLANES = slice(11, 13)
"""The condition planes that encode the noise level."""


class NeumannNet(UnrolledNetwork[LinearOperator]):
    """Sums the Neumann series for the error of the linear estimate.

    That is the regularised inverse whose penalty is centred on the linear estimate. Block ``j``
    of the regulariser receives term ``j``, the sum so far, and the features of block ``j − 1``.
    Nothing is normalised over a batch, so its items are independent.

    Parameters
    ----------
    stages
        The number of blocks.
    width
        The channels of the fine features.
    variant
        The index of the iteration in ``series.VARIANTS``.
    noise_map
        1 if the weights were trained with noise planes that follow the local photon noise.
    """

    probe: Tensor
    channel_gains: Tensor

    def __init__(
        self, stages: int = 6, width: int = 48, variant: int = 0, noise_map: int = 0
    ) -> None:
        super().__init__()
        self.has_noise_map = bool(noise_map)
        self.variant = list(VARIANTS)[variant]
        in_channels = 8 * MAX_GROUP_SIZE + 4 + CONDITION_COUNT
        self.stages = nn.ModuleList(
            Stage(
                make_convolution(in_channels, width), 4 * MAX_GROUP_SIZE, nn.ReLU(), nn.Identity()
            )
            for _ in range(stages)
        )
        self.log_rate = nn.Parameter(torch.zeros(()))
        """A fifth of the logarithm of the factor on the paper's λ, or on its η."""
        with torch.device("cpu"):  # constants, which no state dictionary fills on the meta device
            self.register_buffer("probe", _make_white_noise(), persistent=False)
            # Chrominance has a smaller amplitude than luminance.
            self.register_buffer("channel_gains", torch.tensor([1.0, 2, 2]), persistent=False)
            for size in range(1, MAX_GROUP_SIZE + 1):
                dct_matrix = make_dct_matrix(size).float() / math.sqrt(size)
                self.register_buffer(f"dct_matrix_{size}", dct_matrix, persistent=False)
        use_channels_last(self)

    @override
    def iterate_solutions(
        self,
        y: Tensor,
        operator: LinearOperator,
        noise_std: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
        photon_noise: NoiseModel | None = None,
    ) -> Iterator[Tensor]:
        noise_std = broadcast_per_sample(noise_std, y).flatten().expand(len(y))
        if self.has_noise_map and photon_noise is not None and photon_noise.gain:
            noise_std = PHOTON_NOISE_FACTOR * noise_std
        else:
            photon_noise = None
        learned_factor = (5 * self.log_rate).exp()
        damping = learned_factor * (noise_std / INITIAL_ERROR_STD).square()
        with torch.no_grad():
            initial = operator.compute_initial_estimate(y, noise_std)
            conditions = self._compute_condition_planes(y, operator, initial, noise_std, damping)
            if photon_noise is not None:
                relative_noise = _compute_noise_map(initial, photon_noise) / operator.norm
                conditions[:, NOISE_PLANES] = 0.3 * torch.cat(_encode_noise(relative_noise), dim=1)
        channel_count, height, width = initial.shape[1:]
        group_size = channel_count if channel_count <= MAX_GROUP_SIZE else 1
        dct_matrix = self.get_buffer(f"dct_matrix_{group_size}")
        conditions = conditions.to(dtype).repeat_interleave(channel_count // group_size, dim=0)

        def to_planes(image: Tensor) -> Tensor:
            components = mix_channels(dct_matrix.T, image.reshape(-1, group_size, height, width))
            components = components * self.channel_gains[:group_size, None, None]
            components = functional.pad(components, (0, 0, 0, 0, 0, MAX_GROUP_SIZE - group_size))
            return pixel_unshuffle(components.to(dtype))

        stages = iter(self.stages)
        fine = coarse = 0.0

        def apply_regulariser(term: Tensor, total: Tensor) -> Tensor:
            nonlocal fine, coarse
            stage = next(stages)
            inputs = [to_planes(2 * (initial + total) - 1), to_planes(6 * term), conditions]
            with autocast_layers(dtype, stage):
                update, fine, coarse = stage(torch.cat(inputs, dim=1), fine, coarse)
            update = pixel_shuffle(update, height, width)[:, :group_size].float()
            update = mix_channels(dct_matrix * (0.15 * group_size), update).view_as(term)
            # An untrained block cancels its term, so that the series equals its first term.
            return update + term if self.variant in ("preconditioned", "plain") else update

        scalar = damping if self.variant == "preconditioned" else learned_factor / operator.norm**2
        residual = y - operator.forward(initial)
        sums = VARIANTS[self.variant](operator, residual, apply_regulariser, scalar)
        for total in itertools.islice(sums, len(self.stages)):
            yield initial + total

    def _compute_condition_planes(
        self, y: Tensor, operator: LinearOperator, like: Tensor, noise_std: Tensor, damping: Tensor
    ) -> Tensor:
        """Return unshuffled planes that describe the operator's null space and the noise level.

        They are the responses of the proximal step to a constant image and to white noise, so
        every operator has them.
        """
        zero_measurement = torch.zeros_like(y)
        image_count, channel_count, height, width = like.shape
        constant_response = operator.prox_l2(torch.ones_like(like), zero_measurement, damping)
        period = self.probe[torch.arange(channel_count, device=like.device) % MAX_GROUP_SIZE]
        repeats = (math.ceil(height / PROBE_SIZE), math.ceil(width / PROBE_SIZE))
        probe = period.repeat(image_count, 1, *repeats)[..., :height, :width]
        probe_response = operator.prox_l2(probe, zero_measurement, damping)
        lags = ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0))
        correlations = [
            (probe_response * probe.roll(lag, (2, 3))).mean(dim=(1, 2, 3)) for lag in lags
        ]
        relative_noise = (noise_std / operator.norm).repeat_interleave(image_count // len(y))
        scalars = [
            3 * correlations[0] - 1.5,
            (1.02 - correlations[0]).clamp_min(0.01).log() + 1,
            *(8 * correlation for correlation in correlations[1:]),
            *_encode_noise(relative_noise),
            *(torch.full_like(relative_noise, channel_count == size) for size in (2, 3)),
            torch.ones_like(relative_noise),
        ]
        response_planes = pixel_unshuffle(constant_response.mean(dim=1, keepdim=True))
        scalar_planes = 0.3 * torch.stack(scalars, dim=1)[..., None, None]
        planes = [response_planes, scalar_planes.expand(-1, -1, *response_planes.shape[2:])]
        return torch.cat(planes, dim=1).contiguous(memory_format=torch.channels_last)


def _encode_noise(relative_noise: Tensor) -> list[Tensor]:
    """Return a logarithmic and a linear encoding of a noise standard deviation."""
    return [(relative_noise / 0.005).log1p() - 1, (10 * relative_noise).clamp_max(3)]


def _compute_noise_map(image: Tensor, noise: NoiseModel) -> Tensor:
    """Return the standard deviation of ``noise`` at the local mean of ``image``, at half size."""
    level = pixel_unshuffle(image.mean(dim=1, keepdim=True)).mean(dim=1, keepdim=True)
    level = functional.avg_pool2d(level, 3, 1, 1, count_include_pad=False)
    return noise.compute_photon_std(level)


def _make_white_noise() -> Tensor:
    """Return periodic noise whose power spectrum is exactly flat."""
    noise = np.random.default_rng(0).normal(size=(MAX_GROUP_SIZE, PROBE_SIZE, PROBE_SIZE))
    spectrum = np.fft.rfft2(noise)
    return torch.from_numpy(np.fft.irfft2(spectrum / np.abs(spectrum), norm="ortho")).float()
