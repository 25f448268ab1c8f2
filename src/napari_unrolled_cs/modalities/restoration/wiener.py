"""The Wiener filter of a frame with missing samples and unknown surroundings."""

import torch
from torch import Tensor, fft
from torch.nn import functional

from napari_unrolled_cs.modalities.restoration.forward_model import (
    ConvolutionOperator,
    apply_periodic_filter,
)
from napari_unrolled_cs.operators.linalg import solve_conjugate_gradients
from napari_unrolled_cs.operators.priors import compute_power_law
from napari_unrolled_cs.operators.transforms import make_dct_matrix, mix_channels


class WienerFilter:
    """The LMMSE estimator under a power-law prior.

    The prior's contrast is fitted to each image, in luminance and in each opponent colour.

    Parameters
    ----------
    operator
        The forward model. The filter keeps no reference to it, so the operator can cache the
        filter without a reference cycle.
    """

    def __init__(self, operator: ConvolutionOperator) -> None:
        *leading_shape, width = operator.fft_shape
        power = compute_power_law(*map(fft.fftfreq, leading_shape), fft.rfftfreq(width))
        self._dims = tuple(range(2, 2 + power.ndim))
        self._prior_power = (1e-2 * power).to(operator.kernel)
        self._covariance = operator.compute_sample_covariance(self._prior_power).contiguous()

    def estimate_image(
        self,
        operator: ConvolutionOperator,
        y: Tensor,
        noise_variance: Tensor,
        min_variance: float,
        iteration_count: int,
    ) -> Tensor:
        """Return the estimate of ``x``.

        Parameters
        ----------
        operator
            The one that the filter was built for.
        y
            The samples, ``(batch, channels, *spatial)``.
        noise_variance
            One value, or one for each item of the batch, with the axes of ``y``.
        min_variance
            A lower limit on ``noise_variance`` in the filter.
        iteration_count
            Of the conjugate gradients that impute the missing samples.
        """
        valid_mask = torch.ones_like(y) if operator.mask is None else operator.mask.expand_as(y)
        flat_field = operator.forward(y.new_ones(1, 1, *operator.image_shape))
        flat_energy = flat_field.square().sum(dim=self._dims, keepdim=True).clamp_min(1e-9)
        mean = (y * flat_field).sum(dim=self._dims, keepdim=True) / flat_energy
        is_mask_shared = operator.mask is None or operator.mask.shape[1] == 1
        colour_basis = (make_dct_matrix if is_mask_shared else torch.eye)(y.shape[1]).to(y)
        detail = mix_channels(colour_basis.T, operator.apply_mask(y) - mean * flat_field)
        contrast = self._estimate_contrast(detail, valid_mask, noise_variance)
        damping = noise_variance.clamp_min(min_variance) / contrast
        weights = self._solve_weights(detail, valid_mask, damping, iteration_count)
        response = operator.transfer.conj() * self._prior_power
        return mean + mix_channels(colour_basis, operator.filter_samples(weights, response))

    def _estimate_contrast(
        self, detail: Tensor, valid_mask: Tensor, noise_variance: Tensor
    ) -> Tensor:
        """Return each channel's power relative to the prior's, from differences at a lag of 2."""
        pair_mask = valid_mask[..., 2:] * valid_mask[..., :-2]
        pair_count = pair_mask.sum(dim=self._dims, keepdim=True).clamp_min(1)
        squares = (detail[..., 2:] - detail[..., :-2]).square() * pair_mask
        actual = squares.sum(dim=self._dims, keepdim=True) / pair_count - 2 * noise_variance
        covariances = self._covariance.flatten()
        expected = 2 * (covariances[0] - covariances[2])
        return (actual.clamp_min(0.05 * noise_variance) + 1e-7) / expected

    def _solve_weights(
        self, samples: Tensor, valid_mask: Tensor, damping: Tensor, iteration_count: int
    ) -> Tensor:
        """Impute the gaps and the surroundings, and multiply by the inverse covariance.

        At any ``iteration_count``, the estimate is the Wiener filter of a complete, plausible frame.
        """
        shape = self._covariance.shape
        precision = (fft.rfftn(self._covariance).real.clamp_min(1e-5) + damping).reciprocal()
        padding = [
            count
            for axis in range(-1, -len(shape) - 1, -1)
            for count in (0, shape[axis] - samples.shape[axis])
        ]
        samples = functional.pad(samples, padding)
        valid_mask = functional.pad(valid_mask, padding)
        missing_mask = 1 - valid_mask

        # Inverse distance weighting gives the initial values.
        squared_lags = samples.new_zeros(())
        for size in shape:
            lags = fft.fftfreq(size, 1 / size, device=samples.device)
            squared_lags = squared_lags[..., None] + lags.square()
        response = fft.rfftn((squared_lags + 0.5) ** -2).real
        weight_sum = apply_periodic_filter(valid_mask, response, shape).abs() + 1e-4
        weighted_sum = apply_periodic_filter(samples, response, shape)
        samples = samples + missing_mask * weighted_sum / weight_sum

        # Each channel is its own system, since their contrasts differ by orders of magnitude.
        def apply_system(planes: Tensor) -> Tensor:
            filtered = apply_periodic_filter(planes.view_as(samples), precision, shape)
            return (missing_mask * filtered).view(-1, 1, *shape)

        update = solve_conjugate_gradients(apply_system, -apply_system(samples), iteration_count)
        return apply_periodic_filter(samples + update.view_as(samples), precision, shape)
