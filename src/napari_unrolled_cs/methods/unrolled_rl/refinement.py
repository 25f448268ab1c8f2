"""Richardson-Lucy iterations on the network's estimate, for peaks that its stages leave too low."""

import itertools

import torch
from torch import Tensor, fft
from torch.nn import functional

from napari_unrolled_cs.methods.richardson_lucy.iteration import MIN_VALUE, RichardsonLucyIteration
from napari_unrolled_cs.methods.richardson_lucy.photon_data import PhotonData, embed_psf
from napari_unrolled_cs.methods.richardson_lucy.probe import iterate_energy_ratios
from napari_unrolled_cs.modalities.restoration.forward_model import apply_periodic_filter

INTERMEDIATE_ITERATIONS = 16
"""After half of the stages. The other half removes the noise that these amplify."""
MIN_FINAL_ITERATIONS = 1
MAX_FINAL_ITERATIONS = 48
STRIDE = 4
WARM_UP_UPDATE_COUNT = 5
"""The energy ratio rises with the momentum, so a low one within these updates is not final."""
MIN_ENERGY_RATIO = 1.15
PEAK_RATIO_EXPONENT = 0.3
MIN_RELATIVE_VALUE = 0.01
WINDOW_SIZE = 33
MAX_SAMPLE_MISFIT = 100.0
MIN_LOCAL_ENERGY = 1e-6
SPARSITY_RANGE = (1.15, 1.3)
"""The ratios of local energy between which the weight of the iterations rises from 0 to 1."""
MISFIT_RANGE = (1.4, 2.0)
"""The local ratios of squared residual to noise variance between which it falls from 1 to 0."""


def refine_estimate(data: PhotonData, estimate: Tensor, iteration_count: int) -> Tensor:
    """Return ``estimate``, on a periodic grid, after ``iteration_count`` iterations on ``data``.

    Extended objects keep their values, and so do regions whose data the PSF cannot explain: there
    the iterations turn errors of the PSF into texture.
    """
    iteration = RichardsonLucyIteration(data, _make_positive(estimate, data))
    for _ in range(min(iteration_count, INTERMEDIATE_ITERATIONS)):
        iteration.update_estimate()
    # Measured early, since further iterations also fit the errors of the PSF.
    misfit = compute_local_misfit(data, iteration.estimate)
    while iteration.iteration_count < iteration_count:
        iteration.update_estimate()
    weight = _apply_ramp(compute_sparsity(estimate, data.kernel), SPARSITY_RANGE)
    weight *= 1 - _apply_ramp(misfit, MISFIT_RANGE)
    return estimate.lerp(iteration.estimate, weight)


def compute_sparsity(estimate: Tensor, kernel: Tensor) -> Tensor:
    """Return the local energy of a 2-D ``estimate`` over that after a blur with ``kernel``.

    It is near 1 around extended objects, and higher around spots and lines.
    """
    energy = _compute_local_mean(estimate.square())
    blurred_energy = _compute_local_mean(_apply_blur(estimate, kernel).square())
    return energy / (blurred_energy.clamp_min(0) + MIN_LOCAL_ENERGY)


def compute_local_misfit(data: PhotonData, estimate: Tensor) -> Tensor:
    """Return the local mean of squared residual over noise variance, on the grid of ``estimate``."""
    height, width = data.signal.shape[2:]
    prediction = _apply_blur(estimate, data.kernel)[..., :height, :width]
    variance = data.compute_variance(prediction) + MIN_VALUE
    misfit = (data.signal - prediction).square_().div_(variance).clamp_(max=MAX_SAMPLE_MISFIT)
    if data.mask is not None:
        misfit *= data.mask
    padding = (0, estimate.shape[3] - width, 0, estimate.shape[2] - height)
    return _compute_local_mean(functional.pad(misfit, padding))


def estimate_final_iteration_count(data: PhotonData, estimate: Tensor) -> int:
    """Return for how many iterations from ``estimate`` the updates exceed the noise of ``data``."""
    ratios = iterate_energy_ratios(data, _make_positive(estimate, data), stride=STRIDE)
    iteration_count = MIN_FINAL_ITERATIONS
    peak_ratio = 0.0
    for update_count, ratio in enumerate(
        itertools.islice(ratios, MAX_FINAL_ITERATIONS // STRIDE), 1
    ):
        peak_ratio = max(peak_ratio, ratio)
        if ratio > max(MIN_ENERGY_RATIO, peak_ratio**PEAK_RATIO_EXPONENT):
            iteration_count = STRIDE * update_count
        elif update_count >= WARM_UP_UPDATE_COUNT:
            break
    return iteration_count


def _apply_blur(values: Tensor, psf: Tensor) -> Tensor:
    grid_shape = values.shape[2:]
    return apply_periodic_filter(values, fft.rfft2(embed_psf(psf, grid_shape)), grid_shape)


def _compute_local_mean(values: Tensor) -> Tensor:
    profile = torch.hann_window(WINDOW_SIZE, periodic=False, device=values.device)
    return _apply_blur(values, profile.outer(profile))


def _apply_ramp(values: Tensor, value_range: tuple[float, float]) -> Tensor:
    """Map ``value_range`` linearly to 0..1, and clamp the rest."""
    return ((values - value_range[0]) / (value_range[1] - value_range[0])).clamp_(0, 1)


def _make_positive(estimate: Tensor, data: PhotonData) -> Tensor:
    """Raise the lowest values, since a multiplicative update cannot move a 0."""
    min_value = MIN_RELATIVE_VALUE * data.signal.abs().mean() + MIN_VALUE
    return estimate.clamp_min(min_value)
