"""Running the unrolled Richardson-Lucy network on frames and tiles."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.parameters import NetworkParameters
from napari_unrolled_cs.methods.base import (
    InverseProblem,
    Iterate,
    IterateFunction,
    Solver,
    SolverInfo,
)
from napari_unrolled_cs.methods.networks import load_network, resolve_precision
from napari_unrolled_cs.methods.richardson_lucy.photon_data import (
    PhotonData,
    build_photon_data,
    embed_psf,
    gather_image,
)
from napari_unrolled_cs.methods.richardson_lucy.probe import select_probe
from napari_unrolled_cs.methods.unrolled_rl.network import NetworkInput, UnrolledRLNet
from napari_unrolled_cs.methods.unrolled_rl.refinement import (
    INTERMEDIATE_ITERATIONS,
    estimate_final_iteration_count,
    refine_estimate,
)
from napari_unrolled_cs.methods.unrolled_rl.surroundings import Surroundings
from napari_unrolled_cs.modalities.restoration.forward_model import ConvolutionOperator
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.transforms import get_fast_fft_size
from napari_unrolled_cs.weights.loading import load_weights

MARGINS = (8, 12, 12)
"""The unobserved voxels on each side of the samples, along Z, Y and X. Multiples of 4."""
PROBE_SHAPE = (112, 112)
"""The largest crop on which the number of final Richardson-Lucy iterations is decided."""
MAX_PHOTON_COUNT = 1000
"""Above this count in bright pixels, errors of the PSF exceed the photon noise and would turn into
speckle, so the gain is raised to match."""


@dataclass(frozen=True)
class FrameStatistics:
    """The fields of a `NetworkInput` that all tiles of a frame share."""

    gain: float
    mean_signal: float
    noise_ratio: float


class UnrolledRichardsonLucy(Solver):
    """Runs an `UnrolledRLNet` on each channel.

    Parameters
    ----------
    problem
        Of a convolution with two or three spatial axes.
    parameters
        The default weights are those for that number of axes.
    """

    def __init__(self, problem: InverseProblem, parameters: NetworkParameters) -> None:
        ndim = problem.measurement.spatial_ndim
        weights = load_weights(parameters.weights or f"unrolled-rl-{ndim}d")
        card = weights.require_card("unrolled-rl", "degraded", "unrolled-rl")
        dtype = resolve_precision(parameters.precision, problem.device)
        network = load_network(weights, UnrolledRLNet, card.architecture, problem.device, dtype)
        if network.ndim != ndim:
            raise Error(
                f"The weights {weights.file.name} are for {network.ndim} spatial axes, "
                f"but the psf has {ndim}. Omit weights=."
            )
        self._problem = problem
        self._network = network
        self._refines = ndim == 2  # in a volume the iterations would take longer than the stages
        self.info = SolverInfo(
            iteration_count=len(network.stages),
            tile_size=problem.tile_size,
            weights=weights.file,
            network=f"{ndim}-D, {len(network.stages)} stages",
            dtype=dtype,
            supports_batches=False,
        )

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Iterate]:
        data = build_photon_data(y, cast(ConvolutionOperator, operator), noise)
        return self._bind_data(data)(y, operator, noise)

    @override
    def bind_frame(self, y: Tensor, operator: LinearOperator) -> IterateFunction:
        data = build_photon_data(y, cast(ConvolutionOperator, operator), self._problem.noise)
        return self._bind_data(data)

    def _bind_data(self, data: PhotonData) -> IterateFunction:
        statistics = compute_frame_statistics(data)
        final_iteration_count = 0
        if self._refines:
            probe = adapt_data(select_probe(data, PROBE_SHAPE), statistics)
            *_, estimate = self._iterate_stages(probe, statistics)
            final_iteration_count = estimate_final_iteration_count(probe, estimate())
        return functools.partial(self._iterate_tile, statistics, final_iteration_count)

    def _iterate_tile(
        self,
        statistics: FrameStatistics,
        final_iteration_count: int,
        y: Tensor,
        operator: LinearOperator,
        noise: NoiseModel,
    ) -> Iterator[Iterate]:
        convolution = cast(ConvolutionOperator, operator)
        data = build_photon_data(y, convolution, noise)
        assemble_image = gather_image
        if data.kernel.ndim == 3:
            surroundings = Surroundings(data, compute_grid_shape(data), MARGINS)
            data = surroundings.correct_samples()
            assemble_image = surroundings.assemble_image
        data = adapt_data(data, statistics)

        def convert_iterate(get_estimate: Callable[[], Tensor]) -> Tensor:
            return assemble_image(get_estimate(), convolution, noise.offset)

        for count, get_estimate in enumerate(self._iterate_stages(data, statistics), 1):
            if final_iteration_count and count == self.info.iteration_count:
                estimate = refine_estimate(data, get_estimate(), final_iteration_count)
                yield assemble_image(estimate, convolution, noise.offset)
            else:
                yield functools.partial(convert_iterate, get_estimate)

    def _iterate_stages(
        self, data: PhotonData, statistics: FrameStatistics
    ) -> Iterator[Callable[[], Tensor]]:
        """Yield functions that return each stage's estimate, with the first sample at index 0."""
        margins = MARGINS[-data.kernel.ndim :]
        dims = tuple(range(2, data.signal.ndim))

        def align_to_samples(x: Tensor) -> Tensor:
            estimate = x.reshape(*data.signal.shape[:2], *x.shape[2:])
            return estimate.roll([-margin for margin in margins], dims)

        def refine(x: Tensor) -> Tensor:
            estimate = refine_estimate(data, align_to_samples(x), INTERMEDIATE_ITERATIONS)
            return estimate.roll(margins, dims).reshape(x.shape)

        batch = build_network_input(data, statistics)
        dtype = self.info.dtype
        for x in self._network.iterate_solutions(batch, dtype, refine if self._refines else None):
            yield functools.partial(align_to_samples, x)


def adapt_data(data: PhotonData, statistics: FrameStatistics) -> PhotonData:
    """Return ``data`` with the gain of ``statistics``, and a kernel that fits the network's grid."""
    kernel = data.kernel
    for dim, grid_size in enumerate(compute_grid_shape(data)):
        if kernel.shape[dim] > grid_size:
            kernel = kernel.narrow(dim, kernel.shape[dim] // 2 - grid_size // 2, grid_size)
    return replace(data, kernel=kernel / kernel.sum().clamp_min(1e-30), gain=statistics.gain)


def compute_grid_shape(data: PhotonData) -> list[int]:
    """Return the shape of the periodic grid that holds ``data`` and `MARGINS`."""
    sizes = zip(data.signal.shape[2:], MARGINS[-data.kernel.ndim :], strict=True)
    return [get_fast_fft_size(size + 2 * margin) for size, margin in sizes]


def compute_frame_statistics(data: PhotonData) -> FrameStatistics:
    """Return the statistics of the measured samples of ``data``."""
    signal = data.signal
    sample_count = signal.numel() if data.mask is None else max(float(data.mask.sum()), 1)

    def compute_power_mean(order: int) -> float:
        return float(torch.linalg.vector_norm(signal, order)) / sample_count ** (1 / order)

    gain = max(data.gain, compute_power_mean(4) / MAX_PHOTON_COUNT)
    variance = gain * max(float(signal.sum()) / sample_count, 0) + data.read_std**2
    noise_ratio = math.sqrt(variance) / max(compute_power_mean(2), 1e-15)
    return FrameStatistics(gain, compute_power_mean(1), min(max(noise_ratio, 2e-3), 2))


def build_network_input(data: PhotonData, statistics: FrameStatistics) -> NetworkInput:
    """Pad ``data`` by `MARGINS` or more, with its channels as batch items and ``statistics``."""
    signal = data.signal.flatten(0, 1)[:, None]
    padding: list[int] = []
    sizes = zip(
        signal.shape[2:], compute_grid_shape(data), MARGINS[-data.kernel.ndim :], strict=True
    )
    for size, grid_size, margin in sizes:
        padding = [margin, grid_size - size - margin, *padding]
    mask = torch.ones_like(signal[:1])
    if data.mask is not None:
        mask = data.mask.flatten(0, 1)[:, None]
        signal = fill_gaps(signal, mask)
    y = functional.pad(signal, padding, "replicate")
    return NetworkInput(
        y=y,
        mask=functional.pad(mask, padding),
        psf=embed_psf(data.kernel, y.shape[2:])[None, None],
        gain=statistics.gain,
        read_std=data.read_std,
        mean_signal=statistics.mean_signal,
        noise_ratio=y.new_full((1,), statistics.noise_ratio),
    )


def fill_gaps(signal: Tensor, mask: Tensor) -> Tensor:
    """Interpolate ``signal``, which is 0 where ``mask`` is, from a pyramid of its block means."""
    if max(signal.shape[2:]) == 1:
        return signal
    is_volume = signal.ndim == 5
    pool = functional.adaptive_avg_pool3d if is_volume else functional.adaptive_avg_pool2d
    coarse_shape: Any = [(size + 1) // 2 for size in signal.shape[2:]]
    weights = pool(mask, coarse_shape)
    means = pool(signal, coarse_shape) / weights.clamp_min(1e-6)
    coarse = fill_gaps(means, weights.sign())
    mode = "trilinear" if is_volume else "bilinear"
    return signal + (1 - mask) * functional.interpolate(coarse, signal.shape[2:], mode=mode)
