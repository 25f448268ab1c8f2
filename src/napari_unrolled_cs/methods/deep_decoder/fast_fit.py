"""Fitting the fast decoder to one frame, on crops, and applying it in tiles."""

import copy
import itertools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.core.tiling import split_range
from napari_unrolled_cs.methods.deep_decoder.crops import (
    crop_image,
    expand_tile,
    pool_columns,
    sample_crop,
)
from napari_unrolled_cs.methods.deep_decoder.fast_network import STRIDE, TILE_OVERLAP, FastDecoder
from napari_unrolled_cs.methods.deep_decoder.fitting import DecoderFit
from napari_unrolled_cs.methods.deep_decoder.gates import GateMaps, RefinementUnits
from napari_unrolled_cs.methods.deep_decoder.optimizer import EagerAdam
from napari_unrolled_cs.methods.stage import autocast_layers
from napari_unrolled_cs.modalities.fusion.subspace import SubspaceFusion
from napari_unrolled_cs.operators.devices import use_thread_count
from napari_unrolled_cs.operators.transforms import apply_gaussian_blur, mix_channels

LEARNING_RATE = 3e-3
WARM_UP_STEPS = 15
CODE_NOISE_STD = 0.05
CODE_BLUR_SIGMA = 0.7
"""In coarse pixels. The decoder learns to restore, from the guide, what this blur removes."""
EDGE_LOSS_WEIGHT = 0.003
MAX_RATIO = 8
"""A finer guide is average-pooled to about this resolution ratio for the decoder."""
MAX_BLEND_WEIGHT = 0.88
"""Of the decoder in the result. The closed-form estimate has the remainder."""
HALF_WEIGHT_PIXEL_COUNT = 600
"""With this many valid coarse pixels, the blend weight is halved."""
MIN_PREVIEW_PROGRESS = 0.25
"""Earlier in a fit, the blend weight is too small to justify running the decoder for a preview."""
VALIDATION_INTERVAL = 50
EARLY_STOPPING_CHECK_COUNT = 3


class FastFit(DecoderFit):
    """Fits on random crops at random offsets from the strides, so the network cannot memorise.

    Parameters
    ----------
    fusion
        The frame in its spectral subspace, with the closed-form estimate.
    units
        The levels that have gates.
    seed
        Of the initial weights, the crops and the noise on the code.
    tile_size
        The side of the tiles in which the decoder is applied.
    dtype
        The type of the optimiser steps. The image is computed in float32.
    """

    def __init__(
        self,
        fusion: SubspaceFusion,
        units: RefinementUnits,
        seed: int,
        tile_size: int,
        dtype: torch.dtype,
    ) -> None:
        operator = fusion.operator
        self._fusion = fusion
        self._tile_size = tile_size
        self._dtype = dtype
        self._rng = np.random.default_rng(seed)
        self._pool_size = max(1, int(operator.ratio / MAX_RATIO))
        self._train_mask = fusion.valid_mask
        if operator.is_denoising:
            self._train_mask = fusion.valid_mask - fusion.validation_mask
        self._closed_form = fusion.compute_closed_form()

        guide_detail = fusion.guide - self._upsample_smoothly(fusion.coarse_guide)
        inputs = [fusion.guide, guide_detail, self._upsample_smoothly(fusion.data), operator.guide]
        self._channel_counts = [image.shape[1] for image in inputs]
        self._inputs = torch.cat([self._pool_image(image) for image in inputs], dim=1)
        self._row_matrix = pool_columns(operator.row_resampler.matrix, self._pool_size)
        self._column_matrix = pool_columns(operator.column_resampler.matrix, self._pool_size)
        self._network = FastDecoder(fusion.guide.shape[1], fusion.data.shape[1], units, seed)
        self._network.to(self._inputs.device)
        self._optimizer = EagerAdam(self._network.parameters(), betas=(0.9, 0.99), fused=True)

        self._edge_weight = 0.0
        if not operator.is_denoising:
            # The better the bands explain the guide, the larger the weight of its edges.
            relative_weight = min(max(0.05 / (fusion.unexplained_fraction + 1e-4), 0.2), 10)
            guide_variance = float(operator.guide.var(dim=(2, 3)).mean())
            self._edge_weight = EDGE_LOSS_WEIGHT * relative_weight / (guide_variance + 1e-12)
        pixel_count = float(self._train_mask.sum().clamp_min(1))
        self._final_blend_weight = (
            fusion.guide_weight
            * (1 if operator.is_denoising else fusion.residual_weight)
            * MAX_BLEND_WEIGHT
            / (1 + (HALF_WEIGHT_PIXEL_COUNT / pixel_count) ** 2)
        )
        self._blend_weight = 0.0
        self._step_count = 0
        self._best_error = math.inf
        self._best_step = 0
        self._best_state: dict[str, Tensor] = {}

    @override
    def take_step(self, progress: float) -> bool:
        self._step_count += 1
        self._update_weights(progress)
        if not self._fusion.operator.is_denoising:
            if progress > MIN_PREVIEW_PROGRESS:
                self._blend_weight = self._final_blend_weight * progress**2
            return True
        if self._step_count % VALIDATION_INTERVAL:
            return True
        self._validate_network()
        return self._step_count - self._best_step < EARLY_STOPPING_CHECK_COUNT * VALIDATION_INTERVAL

    @override
    @torch.no_grad()
    def select_checkpoint(self) -> None:
        """In denoising, select the weights and the blend with the lowest validation error."""
        fusion = self._fusion
        if not fusion.operator.is_denoising:
            return
        self._validate_network()
        self._network.load_state_dict(self._best_state)
        decoded = self._decode_tiles(1)
        filtered = fusion.apply_guided_filter(fusion.best_window, self._train_mask)
        self._blend_weight = min(
            np.linspace(0, 1, 6).tolist(),
            key=lambda weight: fusion.compute_validation_error(filtered.lerp(decoded, weight)),
        )

    @override
    @torch.no_grad()
    def compute_image(self, shift_count: int = 1, gate_maps: GateMaps | None = None) -> Tensor:
        coefficients = self._closed_form
        if self._blend_weight or gate_maps is not None:
            update = self._decode_tiles(shift_count, gate_maps) - self._pool_image(coefficients)
            if self._pool_size > 1:
                update = functional.interpolate(
                    update, scale_factor=self._pool_size, mode="bicubic"
                )
            update = update[..., : coefficients.shape[2], : coefficients.shape[3]]
            coefficients = coefficients.add(update, alpha=self._blend_weight)
        return self._fusion.compute_image(coefficients)

    def _pool_image(self, image: Tensor) -> Tensor:
        return functional.avg_pool2d(image, self._pool_size, ceil_mode=True)

    def _upsample_smoothly(self, coarse: Tensor) -> Tensor:
        operator = self._fusion.operator
        if not operator.is_denoising:
            return operator.upsample_bicubic(apply_gaussian_blur(coarse, CODE_BLUR_SIGMA))
        weights = self._train_mask + 1e-3  # the code must not contain the validation pixels
        sigma = min(self._fusion.best_window, 12)
        blurred = apply_gaussian_blur(coarse * weights, sigma) / apply_gaussian_blur(weights, sigma)
        return operator.upsample_bicubic(blurred)

    @use_thread_count(1)  # a crop is so small that more threads are slower
    def _update_weights(self, progress: float) -> None:
        rows = sample_crop(self._row_matrix, self._rng)
        columns = sample_crop(self._column_matrix, self._rng)
        inputs = crop_image(self._inputs, rows.indices, columns.indices)
        x = self._decode_crop(inputs, is_training=True)
        coarse_region = (..., rows.coarse_slice, columns.coarse_slice)
        mask = self._train_mask[coarse_region]
        row_matrix = torch.from_numpy(rows.matrix).to(x)
        column_matrix = torch.from_numpy(columns.matrix).to(x)
        residual = row_matrix @ x @ column_matrix.T - self._fusion.data[coarse_region]
        loss = (residual.square() * mask).sum() / mask.sum().clamp_min(1)
        if self._edge_weight:
            guide = inputs[:, -self._channel_counts[-1] :]
            guide_residual = mix_channels(self._fusion.response[0], x) - guide
            edge_loss = sum(guide_residual.diff(dim=dim).square().mean() for dim in (2, 3))
            loss = loss + self._edge_weight * edge_loss
        schedule = min(self._step_count / WARM_UP_STEPS, 1, 2 * (1 - progress))
        self._optimizer.param_groups[0]["lr"] = LEARNING_RATE * schedule
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

    @torch.no_grad()
    def _validate_network(self) -> None:
        """Store the weights if their validation error is the lowest so far."""
        error = self._fusion.compute_validation_error(self._decode_tiles(1))
        if not self._best_state or error < self._best_error:
            self._best_error = error
            self._best_step = self._step_count
            self._best_state = copy.deepcopy(self._network.state_dict())

    def _decode_crop(
        self, inputs: Tensor, is_training: bool = False, gate_maps: GateMaps | None = None
    ) -> Tensor:
        """Add the guide's detail to the smooth data, with global gains that the decoder corrects."""
        guide, detail, smooth, _ = inputs.split(self._channel_counts, dim=1)
        code = functional.avg_pool2d(smooth, STRIDE)
        if is_training:
            code = code + torch.from_numpy(self._rng.normal(0, CODE_NOISE_STD, code.shape)).to(code)
        with autocast_layers(self._dtype if is_training else inputs.dtype, self._network):
            output = self._network(guide, code, gate_maps)
        output = output.to(inputs.dtype, memory_format=torch.contiguous_format)
        gains, offsets = output.chunk(2, dim=1)
        baseline = smooth + mix_channels(self._fusion.gains, detail)
        return torch.addcmul(baseline + offsets, gains, detail[:, :1])

    def _decode_tiles(self, shift_count: int, gate_maps: GateMaps | None = None) -> Tensor:
        height, width = self._inputs.shape[2:]
        total = self._inputs.new_zeros(1, self._fusion.data.shape[1], height, width)
        row_spans = split_range(height, self._tile_size, TILE_OVERLAP)
        column_spans = split_range(width, self._tile_size, TILE_OVERLAP)
        tiles = itertools.product(range(shift_count), row_spans, column_spans)
        for shift, (_, row_core), (_, column_core) in tiles:
            rows, inner_rows = expand_tile(row_core, height, shift)
            columns, inner_columns = expand_tile(column_core, width, 3 * shift)
            tile_maps: GateMaps | None = None if gate_maps is None or shift else {}
            decoded = self._decode_crop(
                crop_image(self._inputs, rows, columns), gate_maps=tile_maps
            )
            total[..., row_core, column_core] += decoded[..., inner_rows, inner_columns]
            if gate_maps is not None and tile_maps:
                for name, tile_map in tile_maps.items():
                    gate_map = gate_maps.setdefault(name, total.new_empty(height, width))
                    gate_map[row_core, column_core] = tile_map[inner_rows, inner_columns]
        return total / shift_count
