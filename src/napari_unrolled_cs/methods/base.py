"""The interface between the session and a solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.weights.registry import WeightsFile

Iterate = Tensor | Callable[[], Tensor]
"""A batch of images or, where computing it costs time, a function that computes it on demand."""
IterateFunction = Callable[[Tensor, LinearOperator, NoiseModel], Iterator[Iterate]]
"""The signature of :meth:`Solver.iterate_solutions`."""
VOLUME_TILE_SIZE = 192


@dataclass(frozen=True)
class InverseProblem:
    """All that a solver may know before it runs. Images are divided by their intensity scale."""

    measurement: Measurement
    """Without its reference."""
    operators: Callable[[Index], LinearOperator]
    """Returns the operator of the frame at an index."""
    operator_scale: float
    """The factor by which the physical forward model exceeds ``operator``."""
    noise: NoiseModel
    device: torch.device
    streaming: bool = False
    """Whether nothing may be stored that grows with the number of frames."""

    @property
    def operator(self) -> LinearOperator:
        """The operator of the first frame."""
        return self.operators((0,) * len(self.measurement.stack_shape))

    @property
    def tile_size(self) -> int:
        """The default side of a tile, which is smaller for a volume than for an image."""
        return SolverInfo.tile_size if self.measurement.spatial_ndim == 2 else VOLUME_TILE_SIZE


@dataclass(frozen=True)
class SolverInfo:
    """What the session needs to know of a solver."""

    iteration_count: int
    """The largest number of iterates of one batch."""
    tile_size: int = 512
    """The default side of a tile, in pixels."""
    overlap: int = 32
    """The pixels beyond its core that a tile needs to avoid boundary artefacts."""
    weights: WeightsFile | None = None
    network: str | None = None
    """Which network runs, and how it differs from the paper's."""
    dtype: torch.dtype = torch.float32
    """The type in which the convolutions compute."""
    warnings: tuple[str, ...] = ()
    fallback_method: str | None = None
    """The method that runs, if it is not the one that was requested."""
    tiles_internally: bool = False
    """Whether the solver applies the tile size itself, although it receives whole frames."""
    supports_batches: bool = True
    """Whether frames and tiles may be solved together, because they do not influence each other."""

    @property
    def precision(self) -> str:
        """The name of ``dtype``."""
        return str(self.dtype).removeprefix("torch.")


class Solver(ABC):
    """A method, set up for one problem. Several threads may solve batches with it at once."""

    info: SolverInfo

    @abstractmethod
    def iterate_solutions(
        self, y: Tensor, operator: LinearOperator, noise: NoiseModel
    ) -> Iterator[Iterate]:
        """Yield the iterates of a batch.

        Parameters
        ----------
        y
            The scaled samples, with the batch first.
        operator
            The forward model of the batch.
        noise
            The noise of ``y``.

        Yields
        ------
        Iterate
            ``(batch, channels, *spatial)`` in float32, at most ``info.iteration_count`` times.
        """

    def bind_frame(self, y: Tensor, operator: LinearOperator) -> IterateFunction:
        """Return the function that solves the tiles of one frame.

        A solver whose function depends on the frame sets ``info.supports_batches`` to False.

        Parameters
        ----------
        y
            All samples of the frame.
        operator
            The forward model of the whole frame.
        """
        return self.iterate_solutions

    def get_statistics(self) -> dict[str, object]:
        """Return the report entries of the batches that are solved."""
        return {}

    def get_maps(self) -> dict[str, np.ndarray]:
        """Return ``(frames, h, w)`` maps that cover the image, by name, once all are solved."""
        return {}

    def compute_attention(self, y: Tensor, operator: LinearOperator, noise: NoiseModel) -> Tensor:
        """Solve one whole frame, and return its attention maps, ``(blocks, H, W)``.

        Parameters
        ----------
        y, operator, noise
            As for :meth:`iterate_solutions`.
        """
        raise Error("Only a result of DPU has attention maps.")


def evaluate_iterate(iterate: Iterate) -> Tensor:
    """Return the images of ``iterate``, computing them if it is lazy."""
    return iterate() if callable(iterate) else iterate
