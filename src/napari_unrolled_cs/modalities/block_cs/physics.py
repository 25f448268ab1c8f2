"""Building the operator of a block compressed sensing measurement."""

import functools
from dataclasses import fields

import numpy as np
import torch

from napari_unrolled_cs.modalities.block_cs.defects import load_corrected_frame
from napari_unrolled_cs.modalities.block_cs.measurement import BlockCS
from napari_unrolled_cs.modalities.block_cs.operator import BlockMatrixOperator, BlockOperator
from napari_unrolled_cs.operators.base import FrameOperators

__all__ = ["build_forward_operator", "build_operators", "load_corrected_frame"]


def build_operators(
    measurement: BlockCS, device: torch.device, dtype: torch.dtype
) -> tuple[FrameOperators, float]:
    """Return the operator that all frames share, on ``device`` in ``dtype``, and its scale."""
    matrix = measurement.sensing_matrix
    operator_scale = float(np.abs(matrix).max())
    factors = _factor_matrix((matrix / operator_scale).tobytes(), len(matrix), dtype)
    operator = BlockOperator(*map(torch.from_numpy, factors)).to(device, dtype)
    return lambda _: operator, operator_scale


def build_forward_operator(measurement: BlockCS) -> BlockMatrixOperator:
    """Return the float64 operator of ``measurement`` without factoring its matrix."""
    return BlockMatrixOperator(torch.tensor(measurement.sensing_matrix, dtype=torch.float64))


@functools.lru_cache(maxsize=2)
def _factor_matrix(matrix_bytes: bytes, row_count: int, dtype: torch.dtype) -> list[np.ndarray]:
    """Factor a matrix once for all its measurements. NumPy arrays hold no device memory."""
    matrix = torch.tensor(np.frombuffer(matrix_bytes).reshape(row_count, -1))
    operator = BlockOperator.from_matrix(matrix).to("cpu", dtype)
    return [getattr(operator, field.name).numpy().copy("K") for field in fields(operator)]
