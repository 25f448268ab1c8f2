"""The residual of a result, in the layout of its data."""

import numpy as np
import torch

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.result import PaddedImage
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.operators.physics import build_operators


def compute_residual(measurement: Measurement, padded_image: PaddedImage) -> np.ndarray:
    """Return ``y − A x``, shaped like the data.

    Parameters
    ----------
    measurement
        Gives ``y`` and ``A``.
    padded_image
        ``x``, in the data's units.
    """
    device = torch.device("cpu")
    operators, operator_scale = build_operators(measurement, device)
    residuals = []
    for index in np.ndindex(measurement.stack_shape):
        x = to_tensor(measurement.to_operator_layout(padded_image[index]), device)
        predicted = operators(index).forward(x.reshape(measurement.operator_shape))[0].numpy()
        residuals.append(measurement.load_frame(index) - np.float64(operator_scale) * predicted)
    stack = np.reshape(residuals, measurement.stack_shape + residuals[0].shape)
    return measurement.to_input_layout(stack)
