"""An unrolled network for non-blind 2-D or 3-D deconvolution under Poisson-Gaussian noise.

The model is ``y = gain * Poisson((psf * x) / gain) + N(0, read_std²)``. ``x`` lies on a periodic
grid that exceeds the data by an unobserved margin. No convolution has a bias, so scaling ``y``,
``gain`` and ``read_std`` scales ``x`` alike.
"""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, fft, nn
from torch.nn import functional

CONDITION_COUNT = 5


@dataclass(frozen=True)
class NetworkInput:
    """A batch on a periodic grid whose sides are multiples of 4."""

    y: Tensor
    """``(batch, 1, *grid)`` without the offset. Where ``mask`` is 0 it is an initial guess."""
    mask: Tensor
    """``(1 or batch, 1, *grid)``: 1 where a sample is measured."""
    psf: Tensor
    """``(1 or batch, 1, *grid)`` with unit sum, and its centre at index 0."""
    gain: Tensor | float
    read_std: Tensor | float
    mean_signal: Tensor | float
    """The mean magnitude of the samples. Like the two above, it broadcasts with ``y``."""
    noise_ratio: Tensor
    """``(1 or batch,)``: the RMS noise over the RMS of the samples, from 0.002 to 2."""


class UnrolledRLStage(nn.Module):
    """A two-level U-Net with ``width`` channels at half resolution, in ``ndim`` dimensions."""

    def __init__(self, width: int, ndim: int) -> None:
        super().__init__()
        convolution = functools.partial(nn.Conv3d if ndim == 3 else nn.Conv2d, bias=False)
        transposed_convolution = nn.ConvTranspose3d if ndim == 3 else nn.ConvTranspose2d
        self.lift = convolution(3 * 2**ndim + 8, width, 1)
        self.encode = convolution(width, width, 3, padding=1)
        self.down = convolution(width, 2 * width, 2, stride=2)
        self.bottleneck = convolution(2 * width, 2 * width, 3, padding=1)
        self.up = transposed_convolution(2 * width, width, 2, stride=2, bias=False)
        self.decode = convolution(width, width, 3, padding=1)
        self.project = convolution(width, 2**ndim, 1)
        nn.init.zeros_(self.project.weight)

    def forward(
        self, inputs: Tensor, channel_gain: Tensor, fine: Tensor | float, coarse: Tensor | float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the update, and the ``fine`` and ``coarse`` features for the next stage."""
        lifted = self.lift(inputs) * channel_gain + fine
        encoded = self.encode(lifted.relu()).relu_()
        downsampled = self.down(encoded).add_(coarse)
        next_coarse = self.bottleneck(downsampled.relu()).add_(downsampled)
        next_fine = self.decode(self.up(next_coarse).add_(encoded).relu_()).add_(lifted)
        return self.project(next_fine), next_fine, next_coarse


class UnrolledRLNet(nn.Module):
    """Stages that each take a Wiener step and a Richardson-Lucy step, and add a learned update.

    Parameters
    ----------
    stages
        The number of stages.
    width
        The number of feature channels.
    ndim
        The number of spatial axes: 2 or 3.
    adaptive_notch
        1 if the update keeps the frequencies near Nyquist that the PSF transmits, or else 0.
    """

    def __init__(
        self, stages: int = 8, width: int = 32, ndim: int = 2, adaptive_notch: int = 1
    ) -> None:
        super().__init__()
        self.ndim = ndim
        self.adaptive_notch = adaptive_notch
        self.stages = nn.ModuleList(UnrolledRLStage(width, ndim) for _ in range(stages))
        self.schedule = nn.Linear(CONDITION_COUNT, 3 * stages, bias=False)
        self.modulation = nn.Linear(CONDITION_COUNT, width * stages, bias=False)
        nn.init.zeros_(self.schedule.weight)
        nn.init.zeros_(self.modulation.weight)

    def forward(self, batch: NetworkInput, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return the last iterate of :meth:`iterate_solutions` for ``batch`` and ``dtype``."""
        return deque(self.iterate_solutions(batch, dtype), maxlen=1).pop()

    def iterate_solutions(
        self,
        batch: NetworkInput,
        dtype: torch.dtype = torch.float32,
        refine: Callable[[Tensor], Tensor] | None = None,
    ) -> Iterator[Tensor]:
        """Yield ``x`` on the grid after each stage. It may have small negative values.

        Parameters
        ----------
        batch
            The samples, their PSF and their noise.
        dtype
            The type in which the stages compute. The data steps use float32.
        refine
            Replaces ``x`` after half of the stages.
        """
        grid_shape = batch.y.shape[2:]
        dims = tuple(range(2, batch.y.ndim))
        singletons = [1] * self.ndim
        pool = functional.avg_pool3d if self.ndim == 3 else functional.avg_pool2d
        memory_format = torch.channels_last_3d if self.ndim == 3 else torch.channels_last
        otf = fft.rfftn(batch.psf, dim=dims)
        otf_power = otf.real.square() + otf.imag.square()
        otf_adjoint = otf.conj().resolve_conj()

        def apply_filter(values: Tensor, response: Tensor) -> Tensor:
            return fft.irfftn(fft.rfftn(values, dim=dims).mul_(response), grid_shape, dim=dims)

        conditions = compute_conditions(batch.psf, batch.noise_ratio)
        item_count = len(conditions)
        schedule = 3 * self.schedule(conditions).T.reshape(-1, 3, item_count, 1, *singletons)
        modulation = self.modulation(conditions).view(item_count, len(self.stages), -1, *singletons)
        channel_gains = modulation.exp().to(dtype)
        log_damping = math.log(0.015) + conditions[:, 0] + 0.7 * conditions[:, 1]
        log_damping = log_damping.view(-1, 1, *singletons)
        min_denominator = 1e-3 * batch.mean_signal + 1e-30
        notch = compute_notch_filter(grid_shape, otf.device)
        if self.adaptive_notch:
            notch = notch + (1 - notch) * otf_power
        x = apply_filter(batch.y, otf_adjoint)
        fine: Tensor | float = 0.0
        coarse: Tensor | float = 0.0
        for index, stage in enumerate(self.stages):
            if refine is not None and index == len(self.stages) // 2:
                x = refine(x)
            damping, wiener_rate, rl_rate = schedule[index]
            prediction = apply_filter(x, otf)
            residual = batch.mask * (batch.y - prediction)
            level = prediction.detach().clamp_min(0)
            noise_std = (batch.gain * level + batch.read_std**2).sqrt()
            wiener_response = otf_adjoint * (otf_power + (log_damping + damping).exp()).reciprocal()
            wiener_step = apply_filter(residual, wiener_response)
            ratio = (residual / (level + noise_std + min_denominator)).clamp(-2, 2)
            rl_step = x.relu() * apply_filter(ratio, otf_adjoint)
            maps = [level, 4 * noise_std, 4 * noise_std * batch.mask, level * batch.mask]
            smooth = pool(torch.cat(maps, 1), 2).to(dtype)
            steps = [x.to(dtype), 2 * wiener_step.to(dtype), 8 * rl_step.to(dtype)]
            inputs = torch.cat([unshuffle_voxels(torch.cat(steps, 1)), smooth, -smooth], 1)
            inputs = inputs.contiguous(memory_format=memory_format)
            with torch.autocast(x.device.type, dtype) if dtype != x.dtype else nullcontext():
                update, fine, coarse = stage(inputs, channel_gains[:, index], fine, coarse)
            x = x + (0.5 + wiener_rate) * wiener_step + (0.3 + rl_rate) * rl_step
            x = x + apply_filter(shuffle_voxels(update).to(x.dtype), notch)
            yield x


def compute_conditions(psf: Tensor, noise_ratio: Tensor) -> Tensor:
    """Return ``(batch, 5)`` descriptors of the ``psf`` and ``noise_ratio`` of a `NetworkInput`."""
    energy = psf.square().flatten(1).sum(1)
    slopes = [
        (psf - psf.roll(1, dim)).square().flatten(1).sum(1) / energy for dim in range(2, psf.ndim)
    ]
    typical_energy = 3e-3 if psf.ndim == 5 else 3e-2
    terms = [noise_ratio / 0.1, energy / typical_energy, slopes[0] / 0.4, sum(slopes[-2:]) / 0.4]
    logarithms = [term.clamp_min(1e-6).log() for term in torch.broadcast_tensors(*terms)]
    return torch.stack([*logarithms, torch.ones_like(logarithms[0])], 1)


def compute_notch_filter(grid_shape: torch.Size, device: torch.device) -> Tensor:
    """Return a response on ``device`` that is 0 at each Nyquist frequency of ``grid_shape``.

    It removes the checkerboard that :func:`shuffle_voxels` leaves.
    """
    frequencies = [fft.fftfreq(size, device=device) for size in grid_shape[:-1]]
    frequencies.append(fft.rfftfreq(grid_shape[-1], device=device))
    responses = [1 - (math.pi * frequency).sin() ** 4 for frequency in frequencies]
    return functools.reduce(torch.mul, torch.meshgrid(responses, indexing="ij"))


def unshuffle_voxels(x: Tensor) -> Tensor:
    """Map ``x`` from ``(batch, C, *sides)`` to channels-last ``(batch, C * 2**ndim, *sides / 2)``."""
    ndim = x.ndim - 2
    halves = [side // 2 for side in x.shape[2:]]
    cells = x.reshape(*x.shape[:2], *(size for half in halves for size in (half, 2)))
    cells = cells.permute(0, *range(2, 2 * ndim + 2, 2), 1, *range(3, 2 * ndim + 2, 2))
    return cells.reshape(len(x), *halves, -1).movedim(-1, 1)


def shuffle_voxels(x: Tensor) -> Tensor:
    """Invert :func:`unshuffle_voxels` for an ``x`` of ``2**ndim`` channels."""
    ndim = x.ndim - 2
    halves = x.shape[2:]
    cells = x.movedim(1, -1).reshape(len(x), *halves, *[2] * ndim)
    cells = cells.permute(0, *(dim for axis in range(1, ndim + 1) for dim in (axis, axis + ndim)))
    return cells.reshape(len(x), 1, *(2 * half for half in halves))
