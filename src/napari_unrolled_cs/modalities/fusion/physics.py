"""Building and calibrating the operators of an image pair."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.modalities.fusion.forward_model import AxisResampler
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair
from napari_unrolled_cs.modalities.fusion.operator import PairOperator
from napari_unrolled_cs.operators.base import FrameOperators, LinearOperator
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.operators.noise_model import NoiseModel


def build_operators(
    pair: ImagePair, device: torch.device, dtype: torch.dtype
) -> tuple[FrameOperators, float]:
    """Return the operators of ``pair``, on ``device`` in ``dtype``, and a scale of 1."""
    row_resampler, column_resampler = (
        AxisResampler(
            pair.make_downsampling_matrix(axis), pair.compute_centres(axis), device, dtype
        )
        for axis in (0, 1)
    )
    response = None
    if pair.response is not None:
        response = to_tensor(pair.response, device, np.abs(pair.response).max() or 1, dtype)[0]

    def build_frame_operator(index: Index) -> LinearOperator:
        guide = pair.load_guide_frame(index)
        peak = max(float(guide.max()), -float(guide.min())) or 1.0
        return PairOperator(
            row_resampler=row_resampler,
            column_resampler=column_resampler,
            guide=to_tensor(guide, device, peak, dtype),
            valid_mask=to_tensor(pair.load_frame_mask(index)[None], device, dtype=dtype),
            response=response,
            is_denoising=pair.task == "denoising",
        )

    return build_frame_operator, 1.0


def judge_frame(
    pair: ImagePair,
    noise: NoiseModel,
    operator: PairOperator,
    x: Tensor,
    y: Tensor,
    verdict: Verdict,
) -> Verdict:
    """Fail a frame whose guide does not fit, since a fused image always fits its data.

    The parameters are those of `operators.physics.judge_frame`.
    """
    return verdict if operator.is_guide_consistent(y) else max(verdict, Verdict.FAILED)


def calibrate(pair: ImagePair, streaming: bool, progress: ProgressCallback) -> dict[str, Any]:
    """Register the first frame of ``pair``, as `calibrate_measurement` describes."""
    # Imported here because scipy.optimize is slow to load, and simulation does not need it.
    from napari_unrolled_cs.modalities.fusion.registration import register_pair

    return register_pair(pair, progress)
