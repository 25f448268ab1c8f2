"""The interface of a linear operator, with generic defaults for all but the map and its adjoint."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.core.measurement import Index, Tile
from napari_unrolled_cs.operators import iterative
from napari_unrolled_cs.operators.linalg import TensorMap, abs_squared, broadcast_per_sample
from napari_unrolled_cs.operators.noise_model import NoiseModel

__all__ = ["FrameOperators", "LinearOperator", "MaskedOperator", "broadcast_per_sample"]

NORM_MARGIN = 1.05
"""Power iteration approaches the norm from below, so its result is multiplied by this."""
LMMSE_ITERATIONS = 80
INITIAL_ITERATIONS = 30
BACKPROJECTION_ITERATIONS = 15
BACKPROJECTION_NOISE = 0.05
MIN_REDUNDANCY = 0.02
"""The fraction of white noise outside the operator's range from which the noise can be measured."""
CANDIDATE_NOISE_LEVELS = (0.0, 0.004, 0.008, 0.016, 0.032, 0.064, 0.128)


class LinearOperator(ABC):
    """An immutable linear map ``y = A x``, with a norm of the order of 1.

    A subclass must define `forward` and `adjoint`. It overrides another method only where it has
    a faster or more exact form than the iterative default.

    Images ``x`` are real, ``(batch, channels, *spatial)`` with two or three spatial axes, and have
    a data range of 1. Samples ``y`` are real or complex, with the batch first. Items of a batch do
    not influence one another. ``noise`` is the standard deviation of the samples' noise. Like
    ``damping``, it is a number or a tensor of shape ``(batch,)``.
    """

    _domain: tuple[Index, torch.device, torch.dtype] | None = None

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Return ``A x``."""

    @abstractmethod
    def adjoint(self, y: Tensor) -> Tensor:
        """Return ``Aᴴ y``."""

    def declare_domain(self, shape: Index, device: torch.device, dtype: torch.dtype) -> Self:
        """Record the ``shape``, ``device`` and ``dtype`` of ``x``, and return this operator.

        Only the default `norm` needs them. `operators.physics.build_operators` calls this.
        """
        self.__dict__["_domain"] = (shape, device, dtype)
        return self

    @cached_property
    def norm(self) -> float:
        """An upper bound on the largest singular value, by default from power iteration."""
        if self._domain is None:
            raise ValueError(f"{type(self).__name__}.norm needs a call of declare_domain() first.")
        return NORM_MARGIN * iterative.estimate_spectral_norm(self, *self._domain)

    @property
    def has_exact_prox(self) -> bool:
        """Whether `prox_l2` is a closed form, and not a truncated iteration."""
        return False

    @property
    def is_identity(self) -> bool:
        """Whether ``A x = x``."""
        return False

    def prox_l2(self, x: Tensor, y: Tensor, damping: Tensor | float = 0.0) -> Tensor:
        """Return the ``z`` that minimises ``|A z - y|² + damping |z - x|²``.

        Parameters
        ----------
        x
            The current images.
        y
            The samples.
        damping
            The variance of the noise over that of the error of ``x``. At 0, ``x`` is projected
            onto the images that are consistent with ``y``.
        """
        return iterative.solve_prox_l2(self, x, y, damping)

    def compute_lmmse_estimate(self, y: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        """Return the posterior mean of ``x`` under a Gaussian prior, given ``y`` and ``noise``."""
        return iterative.solve_lmmse(self, y, noise, LMMSE_ITERATIONS)

    def estimate_model_error(self, x: Tensor, y: Tensor, noise: float) -> Tensor | None:
        """Return ``(batch,)`` levels to replace ``noise`` if the LMMSE estimate ``x`` misses ``y``."""
        return None

    def compute_initial_estimate(self, y: Tensor, noise: Tensor) -> Tensor:
        """Return the LMMSE estimate from ``y`` and ``noise``, truncated if it is iterative."""
        if type(self).compute_lmmse_estimate is not LinearOperator.compute_lmmse_estimate:
            return self.compute_lmmse_estimate(y, noise)
        return iterative.solve_lmmse(self, y, noise, INITIAL_ITERATIONS)

    def compute_backprojection(self, y: Tensor, noise: Tensor | float) -> Tensor:
        """Return a cheap image that shows the intensity scale, for ``y`` and ``noise`` in any unit."""
        return iterative.solve_lmmse(self, y, BACKPROJECTION_NOISE, BACKPROJECTION_ITERATIONS)

    def compute_squared_norms(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``|y - A x|²`` and ``|y|²``, each of shape ``(batch,)``."""
        residual = y - self.forward(x)
        return abs_squared(residual).flatten(1).sum(dim=1), abs_squared(y).flatten(1).sum(dim=1)

    def estimate_noise(self, y: Tensor) -> float:
        """Return the standard deviation of the noise in ``y``, a batch of one, in its own units.

        If the samples are redundant, the default compares their component outside the operator's
        range with that of white noise. Otherwise it cross-validates the LMMSE estimate.
        """
        probe = self.add_noise(torch.zeros_like(y), 1.0, np.random.default_rng(0))
        residuals = torch.cat([y - self.forward(self.compute_lmmse_estimate(y)), probe])
        zero_image = torch.zeros_like(self.adjoint(residuals))
        for _ in range(4):
            residuals = residuals - self.forward(self.prox_l2(zero_image, residuals))
        sample_power, probe_power = abs_squared(residuals).flatten(1).mean(dim=1).tolist()
        if probe_power > MIN_REDUNDANCY:
            return math.sqrt(sample_power / probe_power)
        scale = float(self.compute_backprojection(y, 1.0).abs().max()) or 1.0
        return scale * self._cross_validate_noise(y / scale)

    def add_noise(self, y: Tensor, noise: Tensor | float, rng: np.random.Generator) -> Tensor:
        """Return ``y`` plus white Gaussian noise of standard deviation ``noise``, from ``rng``."""
        parts = rng.standard_normal((*y.shape, 1 + y.is_complex()), np.float32)
        normal = torch.from_numpy(parts).to(y.device)
        normal = torch.view_as_complex(normal) / 2**0.5 if y.is_complex() else normal[..., 0]
        return y + broadcast_per_sample(noise, y) * self.apply_mask(normal)

    def add_photon_noise(self, y: Tensor, noise: NoiseModel, rng: np.random.Generator) -> Tensor:
        """Return ``y`` plus the Gaussian approximation of ``noise``, drawn from ``rng``."""
        return y + noise.compute_photon_std(y) * self.add_noise(torch.zeros_like(y), 1.0, rng)

    def apply_mask(self, y: Tensor) -> Tensor:
        """Return ``y`` with zeros at the samples that are not measured."""
        return y

    def apply_sample_mask(self, mask: Tensor) -> "LinearOperator":
        """Return the operator that measures only the samples at which ``mask`` is true.

        ``mask`` has the axes of ``y``, with a size of 1 along those that share it.
        """
        return MaskedOperator(self, mask)

    def split_measurement(
        self, y: Tensor, rng: np.random.Generator, fraction: float
    ) -> tuple["LinearOperator", Tensor, Tensor]:
        """Split the samples at random into a training set and a validation set.

        Parameters
        ----------
        y
            The samples. With more than three axes, the second is taken for channels, which
            share the split.
        rng
            Draws the split.
        fraction
            The expected fraction of the samples in the validation set.

        Returns
        -------
        train_operator
            Measures the training set only.
        train_samples
            Its samples.
        validation_mask
            1 in the validation set and 0 elsewhere. It broadcasts with ``y``.
        """
        shared_ndim = 2 if y.ndim > 3 else 1
        shape = (1,) * shared_ndim + y.shape[shared_ndim:]
        train_mask = torch.from_numpy(rng.random(shape) >= fraction).to(y.device)
        validation_mask = self.apply_mask(torch.ones_like(y.real) * ~train_mask)
        return self.apply_sample_mask(train_mask), y * train_mask, validation_mask

    def concatenate(self, others: Sequence["LinearOperator"]) -> "LinearOperator | None":
        """Return the operator of a batch of this operator's item followed by those of ``others``.

        Returns None unless one operator gives each item the result that it would get alone.
        """
        return self if all(other is self for other in others) else None

    def apply_constraints(self, x: Tensor, y: Tensor) -> Tensor:
        """Return ``x`` with the constraints that ``y`` implies for the result of every method."""
        return x

    def prepare_tiling(self, y: Tensor, tiles: Sequence[Tile]) -> tuple["LinearOperator", Tensor]:
        """Return the operator and the ``y`` from which to crop ``tiles``, so that they agree."""
        return self, y

    def crop_to_tile(self, tile: Tile) -> Self:
        """Return the operator of ``tile``. By default it is the frame's."""
        return self

    def crop_to_fov(self, x: Tensor) -> Tensor:
        """Return ``x`` without the padding outside the field of view."""
        return x

    def compress_coils(self, y: Tensor) -> tuple["LinearOperator", Tensor]:
        """Return a nearly equivalent operator and ``y`` with fewer channels or whiter noise."""
        return self, y

    def transform_guide(self, transform: TensorMap) -> "LinearOperator":
        """Return the operator with the geometric ``transform`` applied to any guide image."""
        return self

    def list_warnings(self, estimate: Tensor) -> list[str]:
        """Return warnings for the report, given ``estimate`` from `compute_backprojection`."""
        return []

    def _set_norm(self, norm: float) -> Self:
        """Fill the cache of a new operator's `norm`, which saves a host synchronisation."""
        self.__dict__["norm"] = norm
        return self

    def _cross_validate_noise(self, y: Tensor) -> float:
        """Return the lowest noise level whose validation error is within 2% of the minimum."""
        train_operator, train_samples, validation_mask = self.split_measurement(
            y, np.random.default_rng(0), 0.1
        )
        levels = torch.tensor(CANDIDATE_NOISE_LEVELS, device=y.device)
        estimates = train_operator.compute_lmmse_estimate(
            train_samples.expand(len(levels), *train_samples.shape[1:]), levels
        )
        errors = (abs_squared(self.forward(estimates) - y) * validation_mask).flatten(1).sum(dim=1)
        return float(levels[(errors <= 1.02 * errors.min()).int().argmax()])


@dataclass(frozen=True, eq=False)
class MaskedOperator(LinearOperator):
    """``y = mask · A x``: the default result of `LinearOperator.apply_sample_mask`."""

    operator: LinearOperator
    mask: Tensor
    """Boolean, or zeros and ones, with the axes of ``y``."""

    @override
    def forward(self, x: Tensor) -> Tensor:
        return self.mask * self.operator.forward(x)

    @override
    def adjoint(self, y: Tensor) -> Tensor:
        return self.operator.adjoint(self.mask * y)

    @cached_property
    @override
    def norm(self) -> float:
        return self.operator.norm

    @override
    def apply_mask(self, y: Tensor) -> Tensor:
        return self.mask * self.operator.apply_mask(y)

    @override
    def crop_to_tile(self, tile: Tile) -> Self:
        slices = [
            span if size > 1 else slice(None)
            for span, size in zip(tile.samples, self.mask.shape[1:], strict=False)
        ]
        return type(self)(self.operator.crop_to_tile(tile), self.mask[:, *slices])

    @override
    def crop_to_fov(self, x: Tensor) -> Tensor:
        return self.operator.crop_to_fov(x)


FrameOperators = Callable[[Index], LinearOperator]
"""Maps the index of a frame in the stack to its operator."""
