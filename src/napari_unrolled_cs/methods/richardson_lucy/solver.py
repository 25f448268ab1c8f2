"""The Richardson-Lucy solver and its stopping rule."""

import functools
from collections.abc import Iterator
from typing import cast

from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.base import (
    InverseProblem,
    Iterate,
    IterateFunction,
    Solver,
    SolverInfo,
)
from napari_unrolled_cs.methods.richardson_lucy import RichardsonLucyParameters
from napari_unrolled_cs.methods.richardson_lucy.iteration import (
    MIN_VALUE,
    RichardsonLucyIteration,
    compute_grid_shape,
)
from napari_unrolled_cs.methods.richardson_lucy.photon_data import (
    PhotonData,
    build_photon_data,
    compute_image_indices,
    gather_image,
)
from napari_unrolled_cs.methods.richardson_lucy.probe import iterate_energy_ratios, select_probe
from napari_unrolled_cs.modalities.restoration.forward_model import ConvolutionOperator
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel

MAX_ITERATIONS = 80
MIN_STEP_ENERGY_RATIO = 2.2
STEP_TOLERANCE = 0.006
"""Smaller updates of bright data follow the errors of the PSF, and would build up texture."""
PROBE_SHAPES = {2: (192, 192), 3: (32, 64, 64)}
"""The largest crop on which the stopping rule runs, by the number of spatial axes."""


class RichardsonLucy(Solver):
    """Richardson-Lucy deconvolution, with one iteration count for all tiles of a frame.

    Parameters
    ----------
    problem
        Of a convolution with two or three spatial axes.
    parameters
        Without ``iterations``, :func:`estimate_iteration_count` decides for each frame.
    """

    def __init__(self, problem: InverseProblem, parameters: RichardsonLucyParameters) -> None:
        self._problem = problem
        self._iterations = parameters.iterations
        self._accelerated = parameters.update == "accelerated"
        self._max_iteration_count = 0
        self.info = SolverInfo(
            parameters.iterations or MAX_ITERATIONS, problem.tile_size, supports_batches=False
        )

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Iterate]:
        data = build_photon_data(y, cast(ConvolutionOperator, operator), noise)
        return self._bind_data(data)(y, operator, noise)

    @override
    def bind_frame(self, y: Tensor, operator: LinearOperator) -> IterateFunction:
        return self._bind_data(
            build_photon_data(y, cast(ConvolutionOperator, operator), self._problem.noise)
        )

    @override
    def get_statistics(self) -> dict[str, object]:
        return {"iterations": self._max_iteration_count} if self._max_iteration_count else {}

    def _bind_data(self, data: PhotonData) -> IterateFunction:
        mean = max(float(data.signal.clamp_min(0).mean()), MIN_VALUE)
        iteration_count = self._iterations or estimate_iteration_count(
            select_probe(data, PROBE_SHAPES[data.kernel.ndim]), mean, self._accelerated
        )
        self._max_iteration_count = max(self._max_iteration_count, iteration_count)
        return functools.partial(self._iterate_tile, iteration_count, mean)

    def _iterate_tile(
        self,
        iteration_count: int,
        initial_value: float,
        y: Tensor,
        operator: LinearOperator,
        noise: NoiseModel,
    ) -> Iterator[Iterate]:
        convolution = cast(ConvolutionOperator, operator)
        data = build_photon_data(y, convolution, noise)
        grid_shape = compute_grid_shape(data)
        estimate = y.new_full((*y.shape[:2], *grid_shape), initial_value)
        for axis, indices in enumerate(compute_image_indices(convolution, grid_shape)):
            if any(convolution.get_padding(axis)):
                support = y.new_zeros(grid_shape[axis]).index_fill_(0, indices, 1)
                estimate.movedim(2 + axis, -1).mul_(support)
        iteration = RichardsonLucyIteration(data, estimate, self._accelerated)
        del estimate
        for _ in range(iteration_count):
            iteration.update_estimate()
            yield functools.partial(gather_image, iteration.estimate, convolution, noise.offset)


def estimate_iteration_count(data: PhotonData, initial_value: float, accelerated: bool) -> int:
    """Return the iteration count, up to `MAX_ITERATIONS`, of the least mean squared error.

    That is where amplified noise makes up about half of the energy of an update.

    Parameters
    ----------
    data
        The samples, with white noise.
    initial_value
        The constant from which the iteration starts.
    accelerated
        As for `RichardsonLucyIteration`.
    """
    grid_shape = (*data.signal.shape[:2], *compute_grid_shape(data))
    initial_estimate = data.signal.new_full(grid_shape, initial_value)
    ratios = iterate_energy_ratios(data, initial_estimate, accelerated, tolerance=STEP_TOLERANCE)
    return next(
        count
        for count, ratio in enumerate(ratios, 1)
        if ratio <= MIN_STEP_ENERGY_RATIO or count == MAX_ITERATIONS
    )
