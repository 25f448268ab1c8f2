"""Measuring, on a crop of a frame, how much of each Richardson-Lucy update is amplified noise."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from napari_unrolled_cs.methods.richardson_lucy.iteration import RichardsonLucyIteration
from napari_unrolled_cs.methods.richardson_lucy.photon_data import PhotonData

PERTURBATION_SCALE = 0.1


def select_probe(data: PhotonData, probe_shape: Sequence[int]) -> PhotonData:
    """Return the crop of ``data``, of at most ``probe_shape``, that has the most energy."""
    spans = []
    for size, probe_size in zip(data.signal.shape[2:], probe_shape, strict=True):
        last_start = max(size - probe_size, 0)
        starts = [*range(0, last_start, probe_size // 2), last_start]
        spans.append([slice(start, start + probe_size) for start in starts])
    windows = [(slice(None), slice(None), *window) for window in itertools.product(*spans)]
    norms = torch.stack([torch.linalg.vector_norm(data.signal[window]) for window in windows])
    window = windows[int(norms.argmax())]
    mask = None if data.mask is None else data.mask[window]
    return replace(data, signal=data.signal[window], mask=mask)


def iterate_energy_ratios(
    data: PhotonData,
    initial_estimate: Tensor,
    accelerated: bool = True,
    stride: int = 1,
    tolerance: float = 0.0,
) -> Iterator[float]:
    """Yield the energy of each update over the energy of the noise in it, without end.

    A copy of the samples with a small, known amount of added noise is deconvolved alongside. The
    difference between the two updates is the amplified noise.

    Parameters
    ----------
    data, initial_estimate, accelerated
        As for `RichardsonLucyIteration`. The noise must be white.
    stride
        The number of iterations that count as one update.
    tolerance
        Updates below this fraction of the estimate's norm count as noise.
    """
    signal = data.signal
    signs = torch.randint(2, signal.shape[1:], generator=torch.Generator().manual_seed(0)) * 2 - 1
    noise_std = data.compute_variance(signal).sqrt_()
    pair = replace(
        data,
        signal=torch.cat([signal, signal + PERTURBATION_SCALE * signs.to(signal) * noise_std]),
        mask=None if data.mask is None else torch.cat([data.mask, data.mask]),
    )
    iteration = RichardsonLucyIteration(pair, torch.cat([initial_estimate] * 2), accelerated)
    estimate = iteration.estimate[(slice(None), slice(None), *map(slice, signal.shape[2:]))]
    while True:
        previous_estimate = estimate.clone()
        for _ in range(stride):
            iteration.update_estimate()
        step, perturbed_step = previous_estimate.sub_(estimate).chunk(2)
        noise_energy = perturbed_step.sub_(step).square_().sum() / PERTURBATION_SCALE**2
        min_energy = tolerance**2 * estimate[: len(step)].square().sum() + 1e-30
        yield float(step.square().sum() / noise_energy.clamp_min(min_energy))
