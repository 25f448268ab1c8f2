"""The CASSI operator on the coefficients of a few basis spectra."""

import math

import torch
from torch import Tensor, fft

from napari_unrolled_cs.modalities.cassi.forward_model import DispersionOperator
from napari_unrolled_cs.operators.transforms import get_fast_fft_size, mix_channels


class SpectralSubspaceOperator:
    """Maps coefficients ``(batch, K, H, W)`` to snapshots, and back.

    When all bands share one mask, dispersing a spectrum is a convolution along the rows, and the
    cube is never built.

    Parameters
    ----------
    operator
        The operator on cubes.
    spectra
        The basis, ``(bands, K)``.
    """

    def __init__(self, operator: DispersionOperator, spectra: Tensor) -> None:
        self._operator = operator
        self._spectra = spectra.contiguous()
        self._mask = operator.shared_mask[:, None] if operator.has_one_mask else None
        self.fft_size = get_fast_fft_size(operator.detector_width)
        taps = torch.tensor(operator.taps, dtype=spectra.dtype).to(spectra.device)
        bands, offsets, weights = taps.T
        frequencies = fft.rfftfreq(self.fft_size, dtype=taps.dtype, device=taps.device)
        angles = 2 * math.pi * offsets[:, None] * frequencies
        kernels = (spectra[bands.long()] * weights[:, None]).T
        self.transfer = torch.complex(kernels @ angles.cos(), -kernels @ angles.sin())[:, None]
        """The Fourier transform of each dispersed spectrum, ``(K, 1, fft_size // 2 + 1)``."""
        self._conjugate_transfer = self.transfer.conj().resolve_conj()

    def to_cube(self, coefficients: Tensor) -> Tensor:
        """Return the cube ``(batch, bands, H, W)`` of ``coefficients``."""
        return mix_channels(self._spectra, coefficients)

    def forward(self, coefficients: Tensor) -> Tensor:
        """Return the snapshots of ``coefficients``."""
        if self._mask is None:
            return self._operator.forward(self.to_cube(coefficients))
        row_spectra = fft.rfft(coefficients * self._mask, self.fft_size)
        return self._to_detector(row_spectra.mul_(self.transfer).sum(dim=1))

    def adjoint(self, y: Tensor) -> Tensor:
        """Apply the adjoint of `forward` to the snapshots ``y``."""
        if self._mask is None:
            return mix_channels(self._spectra.T, self._operator.adjoint(y))
        row_spectra = fft.rfft(y, self.fft_size)[:, None] * self._conjugate_transfer
        return fft.irfft(row_spectra, self.fft_size)[..., : self._mask.shape[3]] * self._mask

    def compute_responses(self) -> Tensor:
        """Return the snapshot of each spectrum as a uniform scene, ``(K, H, detector width)``."""
        if self._mask is None:
            image_shape = self._operator.mask.shape[2:]
            uniform_cubes = self._spectra.T[..., None, None].expand(-1, -1, *image_shape)
            return self._operator.forward(uniform_cubes)
        return self._to_detector(fft.rfft(self._mask[0], self.fft_size) * self.transfer)

    def _to_detector(self, row_spectra: Tensor) -> Tensor:
        return fft.irfft(row_spectra, self.fft_size)[..., : self._operator.detector_width]
