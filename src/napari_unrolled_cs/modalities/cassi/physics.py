"""Building and calibrating the operators of a CASSI measurement."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.modalities.cassi.dispersion import unshift_masks
from napari_unrolled_cs.modalities.cassi.measurement import Snapshot
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.modalities.cassi.residual_check import judge_snapshots
from napari_unrolled_cs.operators.base import FrameOperators, LinearOperator
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.operators.noise_model import NoiseModel

CALIBRATION_PATCH_COUNT = 48


def build_operators(
    measurement: Snapshot, device: torch.device, dtype: torch.dtype
) -> tuple[FrameOperators, float]:
    """Return the operators of ``measurement``, on ``device`` in ``dtype``, and their scale.

    They are scaled so that a cube of ones gives 1 through an open mask, for any number of bands.
    """
    mask = measurement.operator_mask
    step = abs(measurement.step)
    width = measurement.padded_shape[2]
    if measurement.is_shifted and step % 1 == 0:
        mask = np.stack(unshift_masks(mask, step))
    if mask.shape[2] == width and np.all(mask[1:] == mask[:1]):
        mask = mask[:1]
    # A percentile ignores the hot pixels of a measured mask.
    magnitudes = np.abs(mask.flat[:: mask.size // 2**14 | 1].astype(np.float64))
    open_level = float(np.percentile(magnitudes, 99.5) or np.abs(mask).max() or 1)
    operator_scale = measurement.bands * open_level
    masks = to_tensor(mask, device, np.float64(operator_scale), dtype)
    masks = masks.expand(1, measurement.bands, -1, -1)
    if masks.shape[3] == width:
        operator = SnapshotOperator(masks, step)
    else:
        operator = SnapshotOperator.from_detector_masks(masks, step)
    operator = replace(operator, is_mask_inexact=measurement.mask_kernel is not None)

    def build_frame_operator(index: Index) -> LinearOperator:
        valid_mask = measurement.load_frame_mask(index)
        if valid_mask is None:
            return operator
        return operator.apply_sample_mask(to_tensor(valid_mask, device, dtype=dtype))

    return build_frame_operator, operator_scale


def calibrate(measurement: Snapshot, streaming: bool, progress: ProgressCallback) -> dict[str, Any]:
    """Estimate ``mask_kernel`` from the first frame, as `calibrate_measurement` describes."""
    progress(0, 1)
    # Without dispersion, a blurred mask is too easily confused with the texture of the scene.
    if not (measurement.align_mask and measurement.step) or measurement.mask_kernel is not None:
        return {}
    index = (0,) * len(measurement.stack_shape)
    samples = measurement.load_frame(index)
    y = torch.tensor(samples / (np.abs(samples).max() or 1), dtype=torch.float32)
    operators, _ = build_operators(measurement, y.device, y.dtype)
    operator = cast(SnapshotOperator, operators(index))
    kernel = operator.extract_patches(y[None], CALIBRATION_PATCH_COUNT).estimate_mask_kernel()
    if kernel is None:
        return {}
    return {"mask_kernel": measurement.from_operator_layout(kernel.numpy().round(4))}


def judge_batch(
    noise: NoiseModel, operator: SnapshotOperator, x: Tensor, y: Tensor, verdicts: list[Verdict]
) -> list[Verdict]:
    """Test for a wrong mask and for narrow spectra, as `operators.physics.judge_batch` describes."""
    return judge_snapshots(operator, x, y, noise.std, verdicts)
