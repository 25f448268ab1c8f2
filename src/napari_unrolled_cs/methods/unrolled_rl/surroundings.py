"""The light that a 3-D PSF carries farther than the margins of the network's periodic grid.

On that grid, defocused light wraps around, and none arrives from beyond the margins. Both errors
are smooth, so they are computed from a deconvolution of binned samples on a grid that holds the
whole PSF, and are subtracted from the samples.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, fft
from torch.nn import functional

from napari_unrolled_cs.methods.richardson_lucy.iteration import MIN_VALUE, RichardsonLucyIteration
from napari_unrolled_cs.methods.richardson_lucy.photon_data import PhotonData, gather_image
from napari_unrolled_cs.modalities.restoration.forward_model import ConvolutionOperator
from napari_unrolled_cs.operators.transforms import get_fast_fft_size

BIN_SHAPE = (2, 4, 4)
"""Divides the network's margins and the sides of its grid."""
ITERATION_COUNT = 30
EXTERIOR_ITERATION_COUNT = 12
MIN_EXTERIOR_VALUE = 1e-5
SPATIAL_DIMS = (2, 3, 4)


class Surroundings:
    """A coarse estimate of the object in and around a volume.

    Parameters
    ----------
    data
        The samples, with their whole kernel.
    grid_shape
        That of the network's periodic grid.
    margins
        The voxels of that grid before the first sample, along each axis.
    """

    def __init__(self, data: PhotonData, grid_shape: Sequence[int], margins: Sequence[int]) -> None:
        self._data = data
        self._grid_shape = grid_shape
        self._margins = margins
        self._binned = binned = _bin_data(data)
        sizes = zip(
            binned.signal.shape[2:], binned.kernel.shape, grid_shape, BIN_SHAPE, strict=True
        )
        shape = [
            get_fast_fft_size(max(size + kernel_size - 1, grid_size // step))
            for size, kernel_size, grid_size, step in sizes
        ]
        mean = binned.signal.mean(SPATIAL_DIMS, keepdim=True).clamp_min(MIN_VALUE)
        self._estimate = _deconvolve(binned, mean.expand(-1, -1, *shape), ITERATION_COUNT)

    def correct_samples(self) -> PhotonData:
        """Return the samples and the kernel as a microscope with the periodic grid would give them."""
        starts = [-margin // step for margin, step in zip(self._margins, BIN_SHAPE, strict=True)]
        shape = [size // step for size, step in zip(self._grid_shape, BIN_SHAPE, strict=True)]
        inner = _read_periodic(self._estimate, starts, shape).roll(starts, SPATIAL_DIMS)
        error = self._predict_samples(self._estimate) - self._predict_samples(inner)
        data = self._data
        error = _upsample(error)[:, :, *map(slice, data.signal.shape[2:])]
        signal = data.signal - (error if data.mask is None else error * data.mask)
        return replace(data, signal=signal, kernel=wrap_kernel(data.kernel, self._grid_shape))

    def assemble_image(
        self, estimate: Tensor, operator: ConvolutionOperator, offset: float
    ) -> Tensor:
        """Return what `gather_image` does, but with the coarse estimate beyond the network's grid.

        Parameters
        ----------
        estimate, operator, offset
            As for `gather_image`.
        """
        starts = [-(size // 2) for size in self._binned.kernel.shape]
        shape = [n - 2 * s for n, s in zip(self._binned.signal.shape[2:], starts, strict=True)]
        extended = _upsample(_read_periodic(self._estimate, starts, shape))
        image_spans = []
        grid_spans = []
        for axis, size in enumerate(operator.image_shape):
            first_sample = (operator.kernel.shape[axis] - 1) // 2 - operator.get_padding(axis)[0]
            start = -starts[axis] * BIN_SHAPE[axis] - first_sample
            image_spans.append(slice(start, start + size))
            grid_start = first_sample - self._margins[axis]
            grid_spans.append(slice(max(grid_start, 0), grid_start + self._grid_shape[axis]))
        image = extended[:, :, *image_spans]
        image[:, :, *grid_spans] = gather_image(estimate, operator, 0.0)[:, :, *grid_spans]
        residual = _bin_samples(self._data.signal - operator.forward(image))
        factors = self._fit_exterior(_bin_samples(extended), starts, residual)
        extended *= functional.interpolate(factors, scale_factor=BIN_SHAPE)
        return image + offset

    def _fit_exterior(self, binned_image: Tensor, starts: list[int], residual: Tensor) -> Tensor:
        """Return the factors outside the field of view that remove the smooth ``residual``.

        The network's margins light both borders of its grid, which in the image they do not.
        ``binned_image`` begins at the indices ``starts``, relative to the first sample.
        """
        binned = self._binned
        assert binned.mask is not None
        shape = binned_image.shape[2:]
        exterior = torch.zeros_like(self._estimate)
        exterior[:, :, *map(slice, shape)] = binned_image + MIN_EXTERIOR_VALUE
        exterior = exterior.roll(starts, SPATIAL_DIMS)
        exterior[:, :, *map(slice, binned.signal.shape[2:])] = 0
        signal = self._predict_samples(exterior) + residual / binned.mask.clamp_min(1e-6)
        fitted = _deconvolve(replace(binned, signal=signal), exterior, EXTERIOR_ITERATION_COUNT)
        return _read_periodic(torch.where(exterior > 0, fitted / exterior, 1), starts, shape)

    def _predict_samples(self, estimate: Tensor) -> Tensor:
        """Return the binned samples of ``estimate``, which is periodic."""
        shape = estimate.shape[2:]
        kernel = wrap_kernel(self._binned.kernel, shape)
        centre = [-(size // 2) for size in kernel.shape]
        spectrum = fft.rfftn(estimate, dim=SPATIAL_DIMS) * fft.rfftn(kernel, shape)
        blurred = fft.irfftn(spectrum, shape).roll(centre, SPATIAL_DIMS)
        return blurred[:, :, *map(slice, self._binned.signal.shape[2:])]


def wrap_kernel(kernel: Tensor, grid_shape: Sequence[int]) -> Tensor:
    """Return the centred ``kernel`` with what exceeds ``grid_shape`` added periodically."""
    for dim, (size, grid_size) in enumerate(zip(kernel.shape, grid_shape, strict=True)):
        if size > grid_size:
            indices = torch.arange(size, device=kernel.device) - size // 2 + grid_size // 2
            wrapped = torch.zeros_like(kernel.narrow(dim, 0, grid_size))
            kernel = wrapped.index_add_(dim, indices % grid_size, kernel)
    return kernel


def _bin_data(data: PhotonData) -> PhotonData:
    """Return the means of blocks of `BIN_SHAPE`, with the kernel that maps such blocks."""
    mask = torch.ones_like(data.signal) if data.mask is None else data.mask
    weights = _bin_samples(mask)
    signal = _bin_samples(data.signal)
    kernel = data.kernel
    for dim, step in enumerate(BIN_SHAPE):
        size = kernel.shape[dim]
        radius = math.ceil(size // 2 / step)
        positions = (torch.arange(size, device=kernel.device) - size // 2) / step
        bins = torch.arange(-radius, radius + 1, device=kernel.device)
        triangles = (1 - (positions[:, None] - bins).abs()).clamp_min(0).to(kernel)
        kernel = (kernel.movedim(dim, -1) @ triangles).movedim(-1, dim)
    return replace(data, signal=signal / weights.clamp_min(1e-6), mask=weights, kernel=kernel)


def _bin_samples(values: Tensor) -> Tensor:
    """Return the means of blocks of `BIN_SHAPE`, with zeros after the last ``values``."""
    sizes = zip(values.shape[:1:-1], BIN_SHAPE[::-1], strict=True)
    padding = [count for size, step in sizes for count in (0, -size % step)]
    return functional.avg_pool3d(functional.pad(values, padding), BIN_SHAPE)


def _deconvolve(data: PhotonData, initial_estimate: Tensor, iteration_count: int) -> Tensor:
    iteration = RichardsonLucyIteration(data, initial_estimate)
    for _ in range(iteration_count):
        iteration.update_estimate()
    return iteration.estimate


def _read_periodic(values: Tensor, starts: Sequence[int], shape: Sequence[int]) -> Tensor:
    for dim, start, size in zip(SPATIAL_DIMS, starts, shape, strict=True):
        indices = torch.arange(start, start + size, device=values.device) % values.shape[dim]
        values = values.index_select(dim, indices)
    return values


def _upsample(values: Tensor) -> Tensor:
    return functional.interpolate(values, scale_factor=BIN_SHAPE, mode="trilinear")
