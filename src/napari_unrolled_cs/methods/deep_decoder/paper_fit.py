"""Fitting the published decoder to one frame, with the paper's loss and schedule."""

import copy
import math
from collections import deque

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.methods.deep_decoder.fitting import DecoderFit
from napari_unrolled_cs.methods.deep_decoder.gates import GateMaps, RefinementUnits
from napari_unrolled_cs.methods.deep_decoder.optimizer import EagerAdam
from napari_unrolled_cs.methods.deep_decoder.paper_network import SCHEDULES, PaperDecoder
from napari_unrolled_cs.methods.networks import use_channels_last
from napari_unrolled_cs.modalities.fusion.operator import PairOperator
from napari_unrolled_cs.operators.transforms import mix_channels

LEARNING_RATE = 0.01
MIN_GUIDE_SIZE = 33
HISTORY_START_STEP = 900
ROLLBACK_START_STEP = 1000
ROLLBACK_COOLDOWN_STEPS = 150


class PaperFit(DecoderFit):
    """Adam at a constant learning rate, with a rollback after a spike of the loss.

    Parameters
    ----------
    operator
        The degradation, and the guide.
    y
        The coarse or noisy image, ``(1, bands, h, w)``.
    task
        A key of ``SCHEDULES``.
    units
        The levels that have gates.
    seed
        Of the initial weights and of the code.
    """

    def __init__(
        self, operator: PairOperator, y: Tensor, task: str, units: RefinementUnits, seed: int
    ) -> None:
        guide_channels, *size = operator.guide.shape[1:]
        if min(size) < MIN_GUIDE_SIZE:
            raise Error(
                f"preset='paper' needs a guide of at least {MIN_GUIDE_SIZE} pixels a side, "
                f"got {min(size)}. Use preset='fast'."
            )
        self._operator = operator
        self._y = y
        self._task = task
        self._schedule = SCHEDULES[task]
        self._rng = np.random.default_rng(seed)
        band_count = y.shape[1]
        self.network = PaperDecoder(guide_channels, band_count, self._schedule, units)
        self._initialize_network()
        code_shape = (1, band_count, *(math.ceil(side / 32) for side in size))
        self._mean_code = self._to_tensor(self._rng.uniform(0, 0.1, code_shape))
        self._code = self._mean_code
        self._response = self._to_tensor(np.diag(self._rng.normal(size=band_count)))
        self._response.requires_grad_(task == "pansharpening")
        if task == "hyperspectral":
            self._response = _calibrate_response(operator, y)
        self._optimizer = EagerAdam([*self.network.parameters(), self._response], LEARNING_RATE)
        self._losses: deque[float] = deque(maxlen=40)
        self._states: deque[dict[str, Tensor]] = deque(maxlen=10)
        self._step_count = 0
        self._cooldown_steps = 0

    @override
    def take_step(self, progress: float) -> bool:
        self._step_count += 1
        code_noise = self._rng.normal(0, self._schedule.code_noise_std, self._code.shape)
        self._code = self._mean_code + self._to_tensor(code_noise)
        loss = self._compute_loss(self.network(self._operator.guide, self._code))
        self._optimizer.zero_grad()
        loss.backward()
        if self._step_count > ROLLBACK_START_STEP and self._is_spike(loss.item()):
            self.network.load_state_dict(self._states[0])
            self._cooldown_steps = ROLLBACK_COOLDOWN_STEPS
        elif self._cooldown_steps:
            self._cooldown_steps -= 1
        elif self._step_count > HISTORY_START_STEP:
            self._losses.append(loss.item())
            self._states.append(copy.deepcopy(self.network.state_dict()))
        self._optimizer.step()
        return True

    @override
    @torch.no_grad()
    def compute_image(self, shift_count: int = 1, gate_maps: GateMaps | None = None) -> Tensor:
        return self.network(self._operator.guide, self._code, gate_maps)

    def _initialize_network(self) -> None:
        """Apply torch's default initialisation, with random numbers from the seed alone."""
        for layer in self.network.modules():
            if isinstance(layer, nn.Conv2d):
                bound = layer.weight[0].numel() ** -0.5
                for parameter in layer.parameters():
                    values = self._rng.uniform(-1, 1, parameter.shape)
                    parameter.data = self._to_tensor(values) * bound
        use_channels_last(self.network.to(self._y.device))

    def _is_spike(self, loss: float) -> bool:
        return bool(loss > np.mean(list(self._losses)[:20]) + self._schedule.rollback_threshold)

    def _compute_loss(self, x: Tensor) -> Tensor:
        operator = self._operator
        residual = operator.forward(x.contiguous()) - self._y
        data_loss = (residual.square() * operator.valid_mask).mean()
        if self._task == "denoising":
            return data_loss
        guide_residual = mix_channels(self._response, x) - operator.guide
        if self._task == "hyperspectral":
            return 0.1 * data_loss + guide_residual.square().mean()
        edge_loss = sum(guide_residual.diff(dim=dim).square().sum() for dim in (2, 3))
        return 10 * data_loss + edge_loss / x.numel()

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._y)


def _calibrate_response(operator: PairOperator, y: Tensor) -> Tensor:
    """Return the spectral response in the guide's units, by a least-squares gain per channel."""
    assert operator.response is not None
    predicted = mix_channels(operator.response, y)
    actual = operator.forward(operator.guide)
    energy = predicted.square().sum(dim=(0, 2, 3)).clamp_min(1e-20)
    gains = (predicted * actual).sum(dim=(0, 2, 3)) / energy
    return operator.response * gains[:, None]
