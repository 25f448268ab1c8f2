"""Running the compact DPU on non-negative and on signed scenes."""

import functools
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.base import Iterate, IterateFunction, evaluate_iterate
from napari_unrolled_cs.methods.unrolled import UnrolledSolver
from napari_unrolled_cs.modalities.cassi.levels import estimate_lower_bound
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel


class CompactDPUSolver(UnrolledSolver[SnapshotOperator]):
    """Clips non-negative scenes at zero, and maps signed ones to the network's range of 0..1."""

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Iterate]:
        operator = cast(SnapshotOperator, operator)
        lower_bound = estimate_lower_bound(y, operator, noise.std)
        if lower_bound is None:
            return super().iterate_solutions(y, operator, noise)
        data_range = 1 - lower_bound
        y = (y - lower_bound * operator.flat_field) / data_range
        noise_std = noise.std / data_range.flatten()
        iterates = self.network.iterate_lazily(y, operator, noise_std, self.info.dtype)
        return (functools.partial(_restore_range, x, lower_bound[..., None]) for x in iterates)

    @override
    def bind_frame(self, y: Tensor, operator: LinearOperator) -> IterateFunction:
        return self.iterate_solutions


def _restore_range(iterate: Iterate, lower_bound: Tensor) -> Tensor:
    cube = torch.addcmul(lower_bound, evaluate_iterate(iterate), 1 - lower_bound)
    return torch.where(lower_bound < 0, cube, cube.clamp_min(0))
