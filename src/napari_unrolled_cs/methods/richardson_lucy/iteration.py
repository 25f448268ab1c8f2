"""The accelerated Richardson-Lucy update with unknown borders."""

import torch
from torch import Tensor

from napari_unrolled_cs.methods.richardson_lucy.convolution import SlabConvolution
from napari_unrolled_cs.methods.richardson_lucy.photon_data import PhotonData
from napari_unrolled_cs.operators.transforms import get_fast_fft_size

MIN_SENSITIVITY = 0.01
MIN_VALUE = 1e-12
MIN_PREDICTION = 1e-6
MIN_EXTRAPOLATION_FACTOR = 0.25
MOMENTUM_DELAY = 4
MAX_SHIFT_IN_READ_STD = 4.0


def compute_grid_shape(data: PhotonData) -> list[int]:
    """Return the shape of the periodic grid of ``data``: its samples, followed by a margin.

    Laterally, where a PSF decays, opposite borders share a margin of one PSF radius. Axially each
    has its own, since every plane of a widefield PSF has the same flux.
    """
    kernel_shape = data.kernel.shape
    margins = [size - 1 for size in kernel_shape[:-2]] + [size // 2 for size in kernel_shape[-2:]]
    return [
        get_fast_fft_size(max(size + margin, kernel_size))
        for size, margin, kernel_size in zip(
            data.signal.shape[2:], margins, kernel_shape, strict=True
        )
    ]


class RichardsonLucyIteration:
    """The state of ``x <- x (1 + Hᵀ(m (y - Hx) / (Hx + shift)) / Hᵀm)``, with Nesterov momentum.

    ``H`` is the blur and ``m`` the mask. Read noise acts as a background of
    ``shift = read_std**2 / gain`` (Snyder et al. 1993). The margin is estimated with the rest.

    Parameters
    ----------
    data
        The samples ``y``, whose bright values are of the order of 1.
    initial_estimate
        ``(batch, channels, *grid)``, on a periodic grid with the first sample at index 0. Pixels
        that are 0 stay 0.
    accelerated
        Whether to extrapolate with the momentum ``(k - 1) / (k + 4)`` at iteration ``k``.
    """

    def __init__(
        self, data: PhotonData, initial_estimate: Tensor, accelerated: bool = True
    ) -> None:
        self.iteration_count = 0
        self.estimate = initial_estimate.clone(memory_format=torch.contiguous_format)
        """Updated in place."""
        self._estimate = _view_as_volume(self.estimate)
        self._extrapolated = self._estimate.clone()
        self._accelerated = accelerated
        max_shift = MAX_SHIFT_IN_READ_STD * data.read_std
        self._shift = min(data.read_std**2 / max(data.gain, 1e-20), max_shift) + MIN_PREDICTION
        # Negative samples are kept, since clipping them would bias dim regions upwards.
        signal = _view_as_volume(data.signal).clamp_min(-max_shift)
        self._shifted_signal = signal.add_(self._shift)
        self._weights = None if data.mask is None else _view_as_volume(data.mask)
        kernel = data.kernel.reshape(-1, *data.kernel.shape[-2:])
        self._convolution = SlabConvolution(kernel, self._estimate.shape)
        self._data_slabs = self._convolution.split_planes(signal.shape[2])
        self._object_slabs = self._convolution.split_planes(self._estimate.shape[2])
        self._step_size = self._compute_step_size()
        for slab in self._object_slabs:
            self._convolution.write_slab(slab, self._extrapolated[:, :, slab])

    def update_estimate(self) -> None:
        """Run one iteration."""
        convolution = self._convolution
        depth, height, width = self._shifted_signal.shape[2:]
        grid_depth, grid_height = self._estimate.shape[2:4]
        convolution.apply_filter(grid_depth, depth)
        for slab in self._data_slabs:
            ratio = convolution.read_slab(slab, height)[..., :width]
            ratio.clamp_(min=0).add_(self._shift)
            torch.div(self._shifted_signal[:, :, slab], ratio, out=ratio).sub_(1)
            if self._weights is not None:
                ratio.mul_(self._weights[:, :, slab])
            convolution.write_slab(slab, ratio)
        convolution.apply_filter(depth, grid_depth, adjoint=True)

        self.iteration_count += 1
        momentum = 0.0
        if self._accelerated:
            momentum = (self.iteration_count - 1) / (self.iteration_count + MOMENTUM_DELAY)
        for slab in self._object_slabs:
            previous = self._estimate[:, :, slab]
            extrapolated = self._extrapolated[:, :, slab]
            current = convolution.read_slab(slab, grid_height).mul_(self._step_size[:, :, slab])
            torch.addcmul(extrapolated, extrapolated, current, out=current)
            current.clamp_(min=MIN_VALUE)
            torch.lerp(previous, current, 1 + momentum, out=extrapolated)
            previous.copy_(current)
            extrapolated.clamp_(min=current.mul_(MIN_EXTRAPOLATION_FACTOR))
            convolution.write_slab(slab, extrapolated)

    def _compute_step_size(self) -> Tensor:
        """Return ``1 / Hᵀm``, which is bounded, and 0 where the initial estimate is 0."""
        convolution = self._convolution
        signal = self._shifted_signal
        weights = signal.new_ones(()).expand_as(signal) if self._weights is None else self._weights
        for slab in self._data_slabs:
            convolution.write_slab(slab, weights[:, :, slab])
        grid_depth, grid_height = self._estimate.shape[2:4]
        convolution.apply_filter(signal.shape[2], grid_depth, adjoint=True)
        sensitivity = torch.empty_like(self._estimate)
        for slab in self._object_slabs:
            sensitivity[:, :, slab] = convolution.read_slab(slab, grid_height)
        max_sensitivity = sensitivity.amax((2, 3, 4), keepdim=True).clamp_min(1e-3)
        sensitivity.clamp_(min=MIN_SENSITIVITY * max_sensitivity)
        return sensitivity.reciprocal_().mul_(self._estimate > 0)


def _view_as_volume(images: Tensor) -> Tensor:
    return images if images.ndim == 5 else images[:, :, None]
