"""Estimating the standard deviation of the noise in images ``y``, ``(batch, C, H, W)``."""

import math

import torch
from torch import Tensor, fft
from torch.nn import functional

from napari_unrolled_cs.operators.noise import estimate_noise_floor
from napari_unrolled_cs.operators.transforms import make_dct_matrix

PATCH_SIZE = 8
MAX_PATCH_COUNT = 4096
MIN_BLOCK_COUNT = 100
BLOCK_VARIANCE_DECILE = 0.52
"""The first decile of the variance of 16 samples of unit noise, 0.57, less a sampling margin."""
GRAIN_BINNING = 3
MIN_GRAIN_FRACTION = 0.015
"""The grain of most clean photographs is below this fraction of their peak."""
MAX_STOPBAND_GAIN = 0.03
"""Frequencies with less relative signal than this are taken to hold only noise."""
MAX_STOPBAND_SIZE = 1024


def estimate_noise_in_patches(y: Tensor) -> float:
    """Fit a noise floor to the DCT spectra of small patches of ``y``."""
    if min(y.shape[2:]) < PATCH_SIZE:
        return 0.0
    if min(y.shape[2:]) > 4 * PATCH_SIZE:
        y = y[..., 3:, 3:]  # off the block grid on which JPEG quantises detail
    patches = y.unfold(2, PATCH_SIZE, PATCH_SIZE).unfold(3, PATCH_SIZE, PATCH_SIZE)
    patches = patches.reshape(-1, PATCH_SIZE, PATCH_SIZE)
    patches = patches[:: len(patches) // MAX_PATCH_COUNT + 1]
    patches = patches[patches.flatten(1).diff().any(dim=1)]  # padding and clipping have no noise
    if not len(patches):
        return 0.0
    dct_matrix = make_dct_matrix(PATCH_SIZE).to(y)
    squares = torch.arange(PATCH_SIZE, device=y.device).square()
    power, order = ((squares[:, None] + squares + 0.1) ** -1.5).flatten().sort()
    coefficients = (dct_matrix.T @ patches @ dct_matrix).flatten(1)
    return estimate_noise_floor(coefficients[:, order], power)


def compute_noise_bound(y: Tensor) -> float:
    """Return an upper bound of the noise, from the quietest 4×4 blocks in the brighter half of ``y``.

    Dense text fills every larger patch. Dark blocks are excluded, since they have less shot noise.
    """
    if min(y.shape[2:]) < 4:
        return math.inf
    step = 4 * math.ceil(math.sqrt(y.numel() / (16 * MAX_PATCH_COUNT)))
    blocks = y.unfold(2, 4, step).unfold(3, 4, step).reshape(-1, 16)
    means = blocks.mean(dim=1)
    blocks = blocks[(means >= means.median()) & (blocks.amax(dim=1) < blocks.max())]
    variances = blocks.var(dim=1) if len(blocks) else means[:0]
    variances = variances[variances > 0]
    if len(variances) < MIN_BLOCK_COUNT:
        return math.inf
    return math.sqrt(float(variances.quantile(0.1)) / BLOCK_VARIANCE_DECILE)


def estimate_grain(y: Tensor) -> float:
    """Return the level of correlated noise in ``y`` as a fraction of its peak, or 0 if it is low.

    Such noise is white only after binning. Demosaicing and JPEG cause it, but textures such as
    sand and grass have the same spectrum.
    """
    if min(y.shape[2:]) < GRAIN_BINNING * 8 * PATCH_SIZE:
        return 0.0
    grain = GRAIN_BINNING * estimate_noise_in_patches(functional.avg_pool2d(y, GRAIN_BINNING))
    peak = float(y.abs().max())
    threshold = max(2 * estimate_noise_in_patches(y), MIN_GRAIN_FRACTION * peak)
    return grain / peak if grain > threshold else 0.0


def estimate_noise_in_stopband(y: Tensor, kernel: Tensor) -> float | None:
    """Measure ``y`` in the stopband of the 2-D blur ``kernel``, or return None if it has none."""
    y = y[..., :MAX_STOPBAND_SIZE, :MAX_STOPBAND_SIZE]
    height, width = y.shape[2:]
    if height < kernel.shape[0] or width < kernel.shape[1]:
        return None
    gains = fft.rfft2(kernel, (height, width)).abs()
    radius = torch.hypot(fft.fftfreq(height)[:, None], fft.rfftfreq(width)).to(y)
    # The amplitude of a blurred natural image, relative to a sharp one at the Nyquist frequency.
    signal = gains / (radius + 0.01) ** 1.5 * 0.5**1.5
    stopband = signal <= signal.flatten().kthvalue(signal.numel() // 5 + 1).values
    if signal[stopband].max() > MAX_STOPBAND_GAIN or stopband.sum() < 30:
        return None
    row_window = torch.hann_window(height + 2, False, device=y.device)[1:-1]
    column_window = torch.hann_window(width + 2, False, device=y.device)[1:-1]
    window = row_window[:, None] * column_window
    spectrum = fft.rfft2((y - y.mean(dim=(2, 3), keepdim=True)) * window)[..., stopband]
    return math.sqrt(float(spectrum.abs().square().median() / window.square().sum()) / math.log(2))


def estimate_noise_with_mask(y: Tensor, mask: Tensor) -> float:
    """Measure the diagonal Haar detail of ``y`` where it is lowest and ``mask`` is 1 throughout."""
    if min(y.shape[2:]) < 2:
        return 0.0
    complete_mask = -functional.max_pool2d(-mask.expand_as(y), 2, 1)
    squared_detail = y.diff(dim=2).diff(dim=3).square() * complete_mask / 4
    window_size = math.ceil(math.sqrt(32 / max(float(complete_mask.mean()), 1e-4)))
    energy = functional.avg_pool2d(squared_detail, window_size, ceil_mode=True)
    density = functional.avg_pool2d(complete_mask, window_size, ceil_mode=True)
    variances = (energy / density)[(density > 0.5 * complete_mask.mean()) & (energy > 0)]
    if not len(variances):
        return 0.0
    return math.sqrt(float(variances.kthvalue(len(variances) // 6 + 1).values) / 0.7)
