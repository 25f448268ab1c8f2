"""Cartesian MRI: coil sensitivities, an orthonormal Fourier transform, and a sampling mask."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.core.measurement import Tile
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import (
    abs_squared,
)

EPS = 1e-12
MAX_GROUP_BYTES = 2**23


@dataclass(frozen=True, eq=False)
class FourierEncodingOperator(LinearOperator):
    """``y = mask · FFT(maps · x)``, with the zero frequency first and no shifts.

    Samples are complex ``(batch, depth, coils, H, W)``. Images are ``(batch · depth, parts, H, W)``,
    with the real and the imaginary part, or the real one alone. So general methods see a volume
    as a batch of slices, and never a complex number.
    """

    mask: Tensor
    """Zeros and ones that broadcast with the samples. Its depth is theirs."""
    maps: Tensor | None = None
    """The coil sensitivities, or None for one uniform coil."""
    is_real: bool = False
    encoded_depth: bool = False
    """Whether the transform runs along the depth too. If not, the slices are independent."""
    whitening_matrix: Tensor | None = None
    """Mixes the coils so that their noise is white."""

    @property
    def fft_dims(self) -> tuple[int, ...]:
        """The axes of the transform."""
        return (1, 3, 4) if self.encoded_depth else (3, 4)

    @property
    def set_count(self) -> int:
        """The number of sets of coil maps, each of which has its own image."""
        return 1

    @cached_property
    def sensitivity(self) -> Tensor:
        """The maps' sum of squares, shaped like one coil's samples."""
        if self.maps is None:
            return self.mask.new_ones(1, 1, 1, 1, 1)
        return abs_squared(self.maps).sum(dim=2, keepdim=True)

    @cached_property
    def coverage(self) -> Tensor:
        """The spectrum of ``AᴴA`` for a uniform coil, with a real image's Hermitian symmetry."""
        return (self.mask + self.mirror_frequencies(self.mask)) / 2 if self.is_real else self.mask

    @cached_property
    @override
    def norm(self) -> float:
        return 1.0 if self.maps is None else float(self._squared_norms.max()) ** 0.5

    @cached_property
    def coil_groups(self) -> list[tuple[slice, Self]]:
        """Ranges of coils with their operators. On a CPU, page faults make large arrays slow."""
        maps = self.maps
        if maps is None or maps.device.type != "cpu" or maps.nbytes <= MAX_GROUP_BYTES:
            return [(slice(None), replace(self))]
        group_size = max(maps.shape[2] * MAX_GROUP_BYTES // maps.nbytes, 1)
        groups = [slice(start, start + group_size) for start in range(0, maps.shape[2], group_size)]
        return [(coils, replace(self, maps=maps[:, :, coils])) for coils in groups]

    @cached_property
    def squared_frequency(self) -> Tensor:
        """The squared distance of each frequency from zero, in cycles per pixel."""
        return torch.stack(torch.broadcast_tensors(*self.get_frequencies())).square().sum(dim=0)

    def get_frequencies(self) -> list[Tensor]:
        """Return each axis's frequencies in cycles per pixel, shaped to broadcast with ``y``."""
        return [
            torch.fft.fftfreq(self.mask.shape[dim], device=self.mask.device).reshape(
                -1, *[1] * (4 - dim)
            )
            for dim in self.fft_dims
        ]

    def to_complex(self, x: Tensor) -> Tensor:
        """Merge the channels of ``x``, as ``(batch, depth, sets, H, W)``."""
        z = x[:, 0] if self.is_real else torch.complex(x[:, 0], x[:, 1])
        return z.reshape(-1, self.mask.shape[1], self.set_count, *x.shape[2:])

    def to_channels(self, z: Tensor) -> Tensor:
        """Invert `to_complex`."""
        z = z.flatten(0, 2)[:, None]
        return z.real if self.is_real else torch.cat([z.real, z.imag], dim=1)

    def expand_coils_fft(self, z: Tensor, dims: tuple[int, ...] = ()) -> Tensor:
        """Return ``FFT(maps · z)`` along ``dims``, which are `fft_dims` by default."""
        coil_images = z if self.maps is None else z * self.maps
        return torch.fft.fftn(coil_images, dim=dims or self.fft_dims, norm="ortho")

    def combine_coils_ifft(self, kspace: Tensor, dims: tuple[int, ...] = ()) -> Tensor:
        """Apply the adjoint of `expand_coils_fft` along ``dims`` to ``kspace``."""
        z = torch.fft.ifftn(kspace, dim=dims or self.fft_dims, norm="ortho")
        if self.maps is not None:
            z = sum_over_coils(z * self._conjugate_maps)
        return z.real if self.is_real else z

    def scale_maps(self, factor: Tensor) -> Self:
        """Return the operator with its maps multiplied by ``factor``, shaped like `sensitivity`."""
        return self if self.maps is None else replace(self, maps=self.maps * factor)

    def mirror_frequencies(self, kspace: Tensor) -> Tensor:
        """Return ``kspace`` at the negated frequencies."""
        return kspace.flip(self.fft_dims).roll([1] * len(self.fft_dims), self.fft_dims)

    @override
    def forward(self, x: Tensor) -> Tensor:
        return self.mask * self.expand_coils_fft(self.to_complex(x))

    @override
    def adjoint(self, y: Tensor) -> Tensor:
        z = sum_tensors(
            group.combine_coils_ifft(self._complex_mask * y[:, :, coils])
            for coils, group in self.coil_groups
        )
        return self.to_channels(z)

    @override
    def compute_squared_norms(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        group_norms = [
            LinearOperator.compute_squared_norms(group, x, y[:, :, coils])
            for coils, group in self.coil_groups
        ]
        residual_norms, sample_norms = zip(*group_norms, strict=True)
        return sum_tensors(residual_norms), sum_tensors(sample_norms)

    @override
    def apply_mask(self, y: Tensor) -> Tensor:
        return self.mask * y

    @override
    def apply_sample_mask(self, mask: Tensor) -> Self:
        return replace(self, mask=self.mask * mask.to(self.mask))

    @override
    def crop_to_tile(self, tile: Tile) -> Self:
        slices = tile.samples[0]
        maps = None if self.maps is None else self.maps[:, slices]
        return replace(self, mask=self.mask[:, slices], maps=maps)

    @override
    def concatenate(self, others: Sequence[LinearOperator]) -> LinearOperator | None:
        if all(other is self for other in others):
            return self
        if not all(map(self._can_share_batch, others)):
            return None
        operators = cast(list[Self], [self, *others])
        maps = [operator.maps for operator in operators if operator.maps is not None]
        mask = torch.cat([operator.mask for operator in operators])
        norm = max(operator.norm for operator in operators)
        return replace(self, mask=mask, maps=torch.cat(maps) if maps else None)._set_norm(norm)

    def _can_share_batch(self, other: LinearOperator) -> bool:
        """Compare the structure, and `norm`, from which solvers derive their step sizes."""
        return (
            isinstance(other, FourierEncodingOperator)
            and other.mask.shape == self.mask.shape
            and getattr(other.maps, "shape", None) == getattr(self.maps, "shape", None)
            and other.is_real == self.is_real
            and other.encoded_depth == self.encoded_depth
            and other.whitening_matrix is self.whitening_matrix
            and math.isclose(other.norm, self.norm, rel_tol=1e-5)
        )

    @cached_property
    def _squared_norms(self) -> Tensor:
        """Each item's peak `sensitivity`, or 1 if its maps are zero."""
        peak = self.sensitivity.detach().amax(dim=(1, 2, 3, 4), keepdim=True)
        return torch.where(peak > 0, peak, 1)

    @cached_property
    def _complex_mask(self) -> Tensor:
        """The mask, converted once and not in each product."""
        return self.mask + 0j

    @cached_property
    def _conjugate_maps(self) -> Tensor:
        assert self.maps is not None
        return self.maps.conj().resolve_conj()


def sum_tensors(terms: Iterable[Tensor]) -> Tensor:
    """Add ``terms``, with no copy if there is only one."""
    return functools.reduce(torch.add, terms)


def sum_over_coils(values: Tensor) -> Tensor:
    """Sum ``values`` over the coil axis, which is kept, with no copy for one coil."""
    return values if values.shape[2] == 1 else values.sum(dim=2, keepdim=True)
