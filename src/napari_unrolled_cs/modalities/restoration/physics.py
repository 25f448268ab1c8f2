"""Building the operators of an image restoration measurement."""

from dataclasses import replace

import numpy as np
import torch

from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.modalities.restoration.channels import (
    calibrate,
    estimate_noise_model,
    load_corrected_frame,
)
from napari_unrolled_cs.modalities.restoration.default_method import select_default_method
from napari_unrolled_cs.modalities.restoration.measurement import Degraded
from napari_unrolled_cs.modalities.restoration.operator import DegradationOperator
from napari_unrolled_cs.operators.base import FrameOperators, LinearOperator
from napari_unrolled_cs.operators.devices import to_tensor

__all__ = [
    "build_operators",
    "calibrate",
    "estimate_noise_model",
    "load_corrected_frame",
    "select_default_method",
]


def build_operators(
    measurement: Degraded, device: torch.device, dtype: torch.dtype
) -> tuple[FrameOperators, float]:
    """Return the operators of ``measurement``, on ``device`` in ``dtype``, and a scale of 1."""
    ndim = measurement.spatial_ndim
    padding = (0, 0) * ndim
    if measurement.boundary == "zero":
        padding = sum(reversed(measurement.kernel_radii), ())
    data_shape = tuple(size // measurement.factor for size in measurement.frame_shape[-ndim:])
    operators = [
        DegradationOperator(kernel, measurement.factor, data_shape, padding)
        for kernel in to_tensor(measurement.kernels, device, dtype=dtype)[0]
    ]

    def build_frame_operator(index: Index) -> LinearOperator:
        operator = operators[measurement.get_kernel_index(index)]
        mask = measurement.load_frame_mask(index)
        if mask.all():
            return operator
        if np.all(mask == mask[:1]):
            mask = mask[:1]
        return replace(operator, mask=to_tensor(mask, device, dtype=dtype))

    return build_frame_operator, 1.0
