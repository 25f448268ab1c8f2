"""Building and calibrating the operators of a Cartesian MRI measurement."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.modalities.mri import espirit
from napari_unrolled_cs.modalities.mri.coil_mixing import compute_whitening_matrix
from napari_unrolled_cs.modalities.mri.measurement import KSpace
from napari_unrolled_cs.modalities.mri.operator import CartesianSenseOperator
from napari_unrolled_cs.modalities.mri.set_images import pad_map_sets
from napari_unrolled_cs.modalities.mri.soft_sense import SoftSenseOperator
from napari_unrolled_cs.modalities.mri.spikes import load_corrected_frame
from napari_unrolled_cs.operators.base import FrameOperators, LinearOperator
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.operators.noise_model import NoiseModel

__all__ = ["build_operators", "calibrate", "judge_frame", "load_corrected_frame"]

WRAP_CHECK_FRAME_COUNT = 8
"""The number of evenly spaced frames of a streamed stack that are checked for wrapping."""


def build_operators(
    kspace: KSpace, device: torch.device, dtype: torch.dtype
) -> tuple[FrameOperators, float]:
    """Return the operators of ``kspace``, on ``device`` in ``dtype``, and their scale.

    The scale is the largest root sum of squares of the first frame's coil maps, if provided.
    """
    first_index = (0,) * len(kspace.stack_shape)
    provided_maps = None if kspace.maps_estimated else kspace.load_frame_maps(first_index)
    operator_scale = 1.0
    if provided_maps is not None:
        operator_scale = float(np.linalg.norm(provided_maps, axis=1).max()) or 1.0
    whitening_matrix = None
    if kspace.noise_covariance is not None:
        whitening_matrix = compute_whitening_matrix(kspace.noise_covariance, dtype).to(device)

    def build_frame_operator(index: Index) -> CartesianSenseOperator:
        maps = kspace.load_frame_maps(index)
        if maps is None and kspace.coils > 1:
            set_count = None if kspace.wrapping_detected else kspace.set_count
            sets = espirit.estimate_frame_maps(kspace, index, set_count)
            maps = kspace.arrange_map_sets(pad_map_sets(sets, kspace.set_count))
        scaled_maps = None
        if maps is not None:
            maps = maps.astype(np.result_type(maps, 1j), copy=False)
            scaled_maps = to_tensor(maps, device, operator_scale, dtype)
        operator_type = CartesianSenseOperator if kspace.set_count == 1 else SoftSenseOperator
        return operator_type(
            mask=to_tensor(kspace.load_frame_mask(index), device, dtype=dtype),
            maps=scaled_maps,
            is_real=kspace.real,
            encoded_depth=kspace.layout.encoded_depth,
            whitening_matrix=whitening_matrix,
        )

    return build_frame_operator, operator_scale


def calibrate(kspace: KSpace, streaming: bool, progress: ProgressCallback) -> dict[str, Any]:
    """Estimate absent ``coil_maps`` with ESPIRiT, as `calibrate_measurement` describes."""
    if kspace.coils == 1 or kspace.coil_maps is not None:
        return {}
    if streaming and kspace.stack_shape:
        is_wrapped = kspace.map_sets is None and _detect_wrapping(kspace, progress)
        return {"wrapping_detected": True} if is_wrapped else {}
    frame_count = math.prod(kspace.stack_shape)
    maps = np.zeros((1, frame_count, kspace.coils, *kspace.grid), np.complex64)

    def report_slice(done: int, total: int) -> None:
        progress(frame_number * total + done, frame_count * total)

    for frame_number, index in enumerate(np.ndindex(kspace.stack_shape)):
        frame_maps = espirit.estimate_frame_maps(kspace, index, kspace.map_sets, report_slice)
        maps = pad_map_sets(maps, len(frame_maps))
        maps[: len(frame_maps), frame_number] = frame_maps
    sets = [kspace.with_coil_axis(each) for each in maps]
    return {
        "coil_maps": np.stack(sets) if len(sets) > 1 else sets[0],
        "maps_estimated": True,
        "wrapping_detected": len(sets) > 1 and kspace.map_sets is None,
    }


def judge_frame(
    kspace: KSpace,
    noise: NoiseModel,
    operator: LinearOperator,
    x: Tensor,
    y: Tensor,
    verdict: Verdict,
) -> Verdict:
    """Return a gross misfit if the data contradict the mask, which an aliased image would fit.

    The parameters are those of `operators.physics.judge_frame`.
    """
    return Verdict.GROSS if kspace.has_unmeasured_samples else verdict


def _detect_wrapping(kspace: KSpace, progress: ProgressCallback) -> bool:
    indices = list(np.ndindex(kspace.stack_shape))
    stride = math.ceil(len(indices) / WRAP_CHECK_FRAME_COUNT)
    return any(
        len(espirit.estimate_frame_maps(kspace, index, None, lambda *_: progress(0, 0))) > 1
        for index in indices[stride // 2 :: stride]
    )
