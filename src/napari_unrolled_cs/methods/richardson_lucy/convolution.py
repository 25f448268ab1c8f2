"""FFT convolution in cache-sized slabs, for iterations that update their arrays in place."""

from collections.abc import Sequence

import torch
from torch import Tensor, fft

CPU_SLAB_ELEMENT_COUNT = 2**17


class SlabConvolution:
    """Circular convolution of ``(batch, channels, Z, Y, X)`` arrays with one PSF.

    The caller writes slabs of planes, applies the filter, and reads slabs back. Planes that are
    zero or unused are never transformed, and no temporary array exceeds a slab.

    Parameters
    ----------
    psf
        ``(Z, Y, X)``, centred at ``shape // 2`` and no larger than the grid.
    shape
        ``(batch, channels, Z, Y, X)`` of the grid.
    """

    def __init__(self, psf: Tensor, shape: Sequence[int]) -> None:
        psf = psf[None]
        self._shape = tuple(shape)
        depth, height, width = shape[2:]
        self._spectrum = psf.new_empty((*shape[:-1], width // 2 + 1), dtype=psf.dtype.to_complex())
        self._row_slabs = self._split_axis(height, depth * width)
        rows, columns = (
            (torch.arange(size, device=psf.device) - size // 2) % grid_size
            for size, grid_size in zip(psf.shape[2:], (height, width), strict=True)
        )
        plane_spectra = self._spectrum.new_zeros(len(psf), *self._spectrum.shape[2:])
        plane = psf.new_zeros(len(psf), height, width)
        for index in range(psf.shape[1]):
            plane[:, rows[:, None], columns] = psf[:, index]
            plane_spectra[:, index - psf.shape[1] // 2] = fft.rfft2(plane)
        plane_spectra /= depth * height * width
        self._transfer = [fft.fft(plane_spectra[:, :, slab], dim=1) for slab in self._row_slabs]
        self._adjoint_transfer = self._transfer
        is_odd = all(size % 2 for size in psf.shape[1:])
        if not (is_odd and torch.equal(psf, psf.flip(1, 2, 3))):
            self._adjoint_transfer = [slab.conj().resolve_conj() for slab in self._transfer]

    def split_planes(self, plane_count: int) -> list[slice]:
        """Return slabs that cover the first ``plane_count`` planes."""
        return self._split_axis(plane_count, self._shape[3] * self._shape[4])

    def write_slab(self, slab: slice, planes: Tensor) -> None:
        """Store input ``planes``, zero-padded after their last row and column."""
        spectrum = fft.rfft2(planes, self._shape[-2:])
        if spectrum.shape == self._spectrum.shape:
            self._spectrum = spectrum
        else:
            self._spectrum[:, :, slab] = spectrum

    def apply_filter(self, input_count: int, output_count: int, adjoint: bool = False) -> None:
        """Convolve the first ``input_count`` planes, and keep the first ``output_count`` planes."""
        depth = self._shape[2]
        transfers = self._adjoint_transfer if adjoint else self._transfer
        for slab, transfer in zip(self._row_slabs, transfers, strict=True):
            rows = self._spectrum[:, :, :, slab]
            if depth == 1:
                rows.mul_(transfer)
                continue
            product = fft.fft(rows[:, :, :input_count], depth, dim=2).mul_(transfer)
            rows[:, :, :output_count] = fft.ifft(product, dim=2, norm="forward")[
                :, :, :output_count
            ]

    def read_slab(self, slab: slice, row_count: int) -> Tensor:
        """Return the first ``row_count`` rows of output planes, in a new array."""
        rows = fft.ifft(self._spectrum[:, :, slab], dim=3, norm="forward")[:, :, :, :row_count]
        return fft.irfft(rows, self._shape[4], norm="forward")

    def _split_axis(self, size: int, element_count: int) -> list[slice]:
        step = size
        if self._spectrum.device.type == "cpu" and self._shape[2] > 1:
            budget = CPU_SLAB_ELEMENT_COUNT * torch.get_num_threads()
            step = max(budget // (element_count * self._shape[0] * self._shape[1]), 1)
        return [slice(start, min(start + step, size)) for start in range(0, size, step)]
