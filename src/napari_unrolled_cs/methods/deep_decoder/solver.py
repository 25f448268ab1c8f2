"""Fitting either preset of the guided deep decoder to each frame."""

import functools
import math
import time
from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.base import (
    InverseProblem,
    Iterate,
    IterateFunction,
    Solver,
    SolverInfo,
)
from napari_unrolled_cs.methods.deep_decoder.fast_fit import FastFit
from napari_unrolled_cs.methods.deep_decoder.fitting import DecoderFit
from napari_unrolled_cs.methods.deep_decoder.gates import GateMaps, RefinementUnits
from napari_unrolled_cs.methods.deep_decoder.paper_fit import PaperFit
from napari_unrolled_cs.methods.deep_decoder.paper_network import SCHEDULES
from napari_unrolled_cs.methods.deep_decoder.parameters import DecoderParameters, parse_levels
from napari_unrolled_cs.methods.networks import resolve_precision
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair
from napari_unrolled_cs.modalities.fusion.operator import PairOperator
from napari_unrolled_cs.modalities.fusion.subspace import SubspaceFusion
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.devices import enable_gradients
from napari_unrolled_cs.operators.noise_model import NoiseModel

DEFAULT_STEP_COUNT = 400
"""Of the fast preset, for up to ``REFERENCE_PIXEL_COUNT``. Larger images get up to three times this."""
REFERENCE_PIXEL_COUNT = 2**13
MAX_GATE_MAP_SIZE = 1024
MAX_SHIFT_AVERAGED_VALUES = 2**24
"""Larger results are decoded at one offset of the strides instead of four."""


class GuidedDeepDecoder(Solver):
    """Fits a new network to each pair, with no training beforehand.

    Parameters
    ----------
    problem
        Of an image pair.
    parameters
        The preset, the limits on steps and time, and the refinement units.
    """

    def __init__(self, problem: InverseProblem, parameters: DecoderParameters) -> None:
        pair = cast(ImagePair, problem.measurement)
        self._parameters = parameters
        self._task = pair.task
        self._frame_count = math.prod(pair.stack_shape)
        self._is_streaming = problem.streaming
        if parameters.preset == "paper":
            default_step_count = SCHEDULES[pair.task].step_count
            description = "the paper's, with its schedule"
            dtype = torch.float32
        else:
            relative_size = math.prod(pair.data.shape[-2:]) / REFERENCE_PIXEL_COUNT
            default_step_count = round(DEFAULT_STEP_COUNT * np.clip(relative_size**0.25, 1, 3))
            description = "fast: three levels, fitted on crops and blended with the closed form"
            dtype = resolve_precision(parameters.precision, problem.device)
        self._step_limit = parameters.steps or default_step_count
        self.info = SolverInfo(
            iteration_count=self._step_limit + 1,
            network=description,
            dtype=dtype,
            tiles_internally=True,
            supports_batches=False,  # each frame has its own network
        )
        self._max_step_count = 0
        self._frame_maps: list[dict[str, np.ndarray]] = []

    @override
    def bind_frame(self, y: Tensor, operator: LinearOperator) -> IterateFunction:
        if self._is_streaming:
            return self.iterate_solutions
        self._frame_maps.append({})
        return functools.partial(self.iterate_solutions, frame_maps=self._frame_maps[-1])

    @override
    def iterate_solutions(
        self,
        y: Tensor,
        operator: LinearOperator,
        noise: NoiseModel,
        frame_maps: dict[str, np.ndarray] | None = None,
    ) -> Iterator[Iterate]:
        operator = cast(PairOperator, operator)
        time_limit = (self._parameters.seconds or math.inf) / self._frame_count
        with enable_gradients():
            fit = self._create_fit(y.clone(), operator, noise)  # autograd rejects inference tensors
        step_count = 0
        start_time = time.monotonic()
        should_continue = True
        while should_continue:
            time_fraction = (time.monotonic() - start_time) / time_limit
            progress = max(step_count / self._step_limit, time_fraction)
            if progress >= 1:
                break
            step_count += 1
            with enable_gradients():
                should_continue = fit.take_step(progress)
            yield fit.compute_image
        fit.select_checkpoint()
        self._max_step_count = max(self._max_step_count, step_count)
        shift_count = 4 if y.numel() * operator.ratio**2 < MAX_SHIFT_AVERAGED_VALUES else 1
        gate_maps: GateMaps = {}
        image = fit.compute_image(shift_count, None if frame_maps is None else gate_maps)
        if frame_maps is not None:
            frame_maps.update({name: _subsample_map(gate) for name, gate in gate_maps.items()})
        yield image

    @override
    def get_statistics(self) -> dict[str, object]:
        return {"steps": self._max_step_count}

    @override
    def get_maps(self) -> dict[str, np.ndarray]:
        if len(self._frame_maps) != self._frame_count:
            return {}
        names = sorted(self._frame_maps[0])
        return {name: np.stack([maps[name] for maps in self._frame_maps]) for name in names}

    def _create_fit(self, y: Tensor, operator: PairOperator, noise: NoiseModel) -> DecoderFit:
        parameters = self._parameters
        units = RefinementUnits(
            parse_levels(parameters.upsampling_units), parse_levels(parameters.feature_units)
        )
        if parameters.preset == "paper":
            return PaperFit(operator, y, self._task, units, parameters.seed)
        fusion = SubspaceFusion(operator, y, noise.std)
        tile_size = parameters.tile or self.info.tile_size
        return FastFit(fusion, units, parameters.seed, tile_size, self.info.dtype)


def _subsample_map(gate_map: Tensor) -> np.ndarray:
    stride = math.ceil(max(gate_map.shape) / MAX_GATE_MAP_SIZE)
    return gate_map[::stride, ::stride].half().cpu().numpy()
