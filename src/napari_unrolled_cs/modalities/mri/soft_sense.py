"""Cartesian MRI with several sets of coil maps (soft SENSE; Uecker et al. 2014)."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.modalities.mri.operator import CartesianSenseOperator
from napari_unrolled_cs.operators.linalg import abs_squared


class SoftSenseOperator(CartesianSenseOperator):
    """``y = mask · FFT(Σₛ mapsₛ · xₛ)``, with one image ``xₛ`` for each set of maps.

    Maps are ``(batch, depth, coils, sets, H, W)``. Images are ``(batch · depth · sets, parts, H,
    W)``, so a method regularises each set as one more image of its batch, with unchanged weights.
    """

    maps: Tensor

    @property
    @override
    def set_count(self) -> int:
        return self.maps.shape[3]

    @cached_property
    @override
    def sensitivity(self) -> Tensor:
        """Each set's sum of squares over the coils, ``(batch, depth, sets, H, W)``."""
        return abs_squared(self.maps).sum(dim=2)

    @cached_property
    @override
    def norm(self) -> float:
        """Gershgorin's bound from each pixel's Gram matrix. It is exact for orthogonal sets."""
        row_sums = [
            (maps[:, :, :, None] * self._conjugate_maps).sum(dim=2).abs().sum(dim=2).max()
            for maps in self.maps.unbind(3)
        ]
        return float(torch.stack(row_sums).max()) ** 0.5 or 1.0

    @override
    def expand_coils_fft(self, z: Tensor, dims: tuple[int, ...] = ()) -> Tensor:
        coil_images = self.maps[:, :, :, 0] * z[:, :, :1]
        for index in range(1, self.set_count):
            coil_images = coil_images.addcmul(self.maps[:, :, :, index], z[:, :, index, None])
        return torch.fft.fftn(coil_images, dim=dims or self.fft_dims, norm="ortho")

    @override
    def combine_coils_ifft(self, kspace: Tensor, dims: tuple[int, ...] = ()) -> Tensor:
        coil_images = torch.fft.ifftn(kspace, dim=dims or self.fft_dims, norm="ortho")
        z = (coil_images[:, :, :, None] * self._conjugate_maps).sum(dim=2)
        return z.real if self.is_real else z

    @override
    def scale_maps(self, factor: Tensor) -> Self:
        return replace(self, maps=self.maps * factor[:, :, None])

    @override
    def apply_constraints(self, x: Tensor, y: Tensor) -> Tensor:
        """Zero each set where its maps are zero, since a prior extrapolates into those pixels."""
        return self.to_channels(self.to_complex(x) * (self.sensitivity > 0))

    @override
    def compute_backprojection(self, y: Tensor, noise: Tensor | float) -> Tensor:
        set_images = self.to_complex(self.compute_zero_filled(y))
        return abs_squared(set_images).sum(dim=2, keepdim=True).sqrt().flatten(0, 1)
