"""Fixed-point continuation: data steps, and soft thresholding of wavelet coefficients."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import ptwt
import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.methods.base import InverseProblem, Solver, SolverInfo
from napari_unrolled_cs.methods.classical.parameters import FPCParameters
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel

LEVEL_COUNT = 3
INITIAL_THRESHOLD = 0.03
MIN_THRESHOLD = 0.003
MOMENTUM = 0.7
_WAVELET_TRANSFORMS: dict[int, Any] = {
    2: (ptwt.wavedec2, ptwt.waverec2),
    3: (ptwt.wavedec3, ptwt.waverec3),
}
"""The decomposition and the reconstruction, by the number of spatial axes."""


class FixedPointContinuation(Solver):
    """``x ← prox(Wᵀ shrink(W x, ν))``, with a threshold ``ν`` that decreases geometrically.

    The operator's proximal step replaces the gradient step, which it equals for orthonormal
    rows, so that ill-conditioned matrices converge as quickly. The wavelet grid is shifted at
    every iteration (cycle spinning), which avoids blocking artefacts.

    Parameters
    ----------
    problem
        Its noise level sets the default of the last threshold.
    parameters
        The iteration count, the last threshold and the wavelet.
    """

    def __init__(self, problem: InverseProblem, parameters: FPCParameters) -> None:
        self.info = SolverInfo(iteration_count=parameters.iterations)
        self._wavelet = parameters.wavelet
        last = parameters.threshold or max(
            MIN_THRESHOLD, 0.3 * problem.noise.std / problem.operator.norm
        )
        first = max(INITIAL_THRESHOLD, last)
        self._thresholds = np.geomspace(last, first, parameters.iterations)[::-1].tolist()

    @override
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Tensor]:
        x = operator.compute_lmmse_estimate(y, noise.std)
        extrapolated = x
        rng = np.random.default_rng(0)
        shifts = rng.integers(2**LEVEL_COUNT, size=(len(self._thresholds), x.ndim - 2)).tolist()
        for threshold, shift in zip(self._thresholds, shifts, strict=True):
            damping = (noise.std / (3 * threshold)) ** 2
            previous = x
            x = operator.prox_l2(self._shrink_wavelets(extrapolated, threshold, shift), y, damping)
            extrapolated = torch.lerp(previous, x, 1 + MOMENTUM)
            yield x

    def _shrink_wavelets(self, x: Tensor, threshold: float, shift: list[int]) -> Tensor:
        """Soft-threshold the detail coefficients on a grid with an offset along each axis."""
        decompose, reconstruct = _WAVELET_TRANSFORMS[len(shift)]
        padding = [count for offset in reversed(shift) for count in (offset, 0)]
        shifted = functional.pad(x, padding, "replicate")
        coefficients = list(decompose(shifted, self._wavelet, mode="constant", level=LEVEL_COUNT))
        for level in range(1, LEVEL_COUNT + 1):
            # Coarse levels of natural images are less sparse, so their threshold is lower.
            level_threshold = threshold * 2.0 ** (level - LEVEL_COUNT)
            coefficients[level] = _shrink_subbands(coefficients[level], level_threshold)
        restored: Tensor = reconstruct(tuple(coefficients), self._wavelet)
        spans = zip(shift, x.shape[2:], strict=True)
        region = [slice(offset, offset + size) for offset, size in spans]
        return restored[:, :, *region]


def _shrink_subbands(
    subbands: tuple[Tensor, ...] | dict[str, Tensor], threshold: float
) -> tuple[Tensor, ...] | dict[str, Tensor]:
    if isinstance(subbands, dict):  # three spatial axes
        return {name: functional.softshrink(band, threshold) for name, band in subbands.items()}
    return tuple(functional.softshrink(band, threshold) for band in subbands)
