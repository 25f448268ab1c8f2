"""The compact UFC-Net for MRI: the same stages, between data steps in k-space."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from typing_extensions import override

from napari_unrolled_cs.methods.networks import use_channels_last
from napari_unrolled_cs.methods.stage import autocast_layers, pixel_shuffle, pixel_unshuffle
from napari_unrolled_cs.methods.ufc_net.network import make_compact_stages
from napari_unrolled_cs.methods.unrolled import UnrolledNetwork
from napari_unrolled_cs.modalities.mri.forward_model import EPS, sum_over_coils, sum_tensors
from napari_unrolled_cs.modalities.mri.operator import CartesianSenseOperator
from napari_unrolled_cs.operators.base import broadcast_per_sample
from napari_unrolled_cs.operators.linalg import abs_squared

CONDITION_COUNT = 8
PHASE_BANDWIDTH = 0.03
"""Of the smooth phase that is removed from the image, in cycles per pixel."""


class CompactMRINet(UnrolledNetwork[CartesianSenseOperator]):
    """Unrolled fixed-point continuation for any mask, coils, phase and noise level.

    The stages see an image whose smooth phase and coil shading are removed. Each data step weights
    the residual by the local sampling density, and by how far the residual exceeds the noise.

    Parameters
    ----------
    stages
        The number of stages.
    width
        The channels of the fine features.
    """

    def __init__(self, stages: int = 10, width: int = 32) -> None:
        super().__init__()
        self.stages = make_compact_stages(16 + CONDITION_COUNT, 8, stages, width)
        # For each data step: three terms of the logarithm of its size, and two of its damping.
        self.schedule = nn.Linear(CONDITION_COUNT, 5 * stages)
        nn.init.zeros_(self.schedule.weight)
        self.schedule.bias.data = torch.tensor([0, 0.2, 0.2, 0, 0] * stages)
        use_channels_last(self)

    @override
    def iterate_solutions(
        self,
        y: Tensor,
        operator: CartesianSenseOperator,
        noise_std: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> Iterator[Tensor]:
        noise_std = broadcast_per_sample(noise_std, y).expand(len(y), 1, 1, 1, 1)
        shading = operator.sensitivity.sqrt()
        support = shading > 1e-3 * operator.norm
        inverse_shading = support / shading.clamp_min(EPS)
        operator = operator.scale_maps(inverse_shading)
        squared_frequency = operator.squared_frequency
        z = operator.to_complex(operator.compute_initial_estimate(y, noise_std))
        phase = _estimate_smooth_phase(operator, z, squared_frequency)
        inverse_phase = phase.conj().resolve_conj() * support

        sample_weights = operator.mask
        if operator.maps is None:
            sample_weights = sample_weights / operator.coverage.clamp_min(EPS)
        near_sparsity = _compute_sampling_sparsity(operator, 1)
        far_sparsity = _compute_sampling_sparsity(operator, 4)
        log_prior_power = -0.25 * (squared_frequency / 0.1 + 0.01).log()
        conditions = _compute_conditions(operator, noise_std, squared_frequency)
        schedule = self.schedule(conditions).T.reshape(-1, 5, len(y), 1, 1, 1, 1)
        sample_count = operator.mask.sum(dim=(1, 3, 4), keepdim=True).clamp_min(1) * y.shape[2]
        image_factor = 2 * inverse_phase
        correction_factor = 2 / (sample_count / y[0].numel()).sqrt() * inverse_phase

        def to_planes(values: Tensor) -> Tensor:
            values = values.flatten(0, 2)[:, None]
            imaginary = torch.zeros_like(values) if operator.is_real else values.imag
            return pixel_unshuffle(torch.cat([values.real, imaginary], dim=1).to(dtype))

        correction = torch.zeros_like(z)
        slice_conditions = conditions.repeat_interleave(y.shape[1] * operator.set_count, dim=0)
        static_inputs = 0.3 * slice_conditions[..., None, None].to(dtype)
        fine = coarse = 0.0
        for stage, coefficients in zip(self.stages, schedule, strict=True):
            log_step_size, near_weight, far_weight, log_damping, damping_slope = coefficients
            planes = [to_planes(z * image_factor), to_planes(correction * correction_factor)]
            inputs = torch.cat([*planes, static_inputs.expand(-1, -1, *planes[0].shape[2:])], dim=1)
            inputs = inputs.contiguous(memory_format=torch.channels_last)
            with autocast_layers(dtype, stage):
                update, fine, coarse = stage(inputs, fine, coarse)
            update = operator.to_complex(pixel_shuffle(update, *z.shape[3:]).float())
            z = torch.addcmul(z, phase, update, value=0.25)
            residuals = [
                (group, y[:, :, coils] - group.expand_coils_fft(z))
                for coils, group in operator.coil_groups
            ]
            residual_power = sum_tensors(
                sum_over_coils(abs_squared(residual.detach())) for _, residual in residuals
            )
            squared_norm = (operator.mask * residual_power).sum(dim=(1, 2, 3, 4), keepdim=True)
            noise_ratio = noise_std.square() / (squared_norm / sample_count + EPS)
            damping = (log_damping - (1 + damping_slope) * log_prior_power).exp() * noise_ratio
            weights = sample_weights / (1 + damping)
            if stage is not self.stages[-1]:  # the last step preserves noise-free samples
                exponent = log_step_size + near_weight * near_sparsity + far_weight * far_sparsity
                weights = weights * exponent.exp()
            weights = weights + 0j  # converted once, and not for each coil
            correction = sum_tensors(
                group.combine_coils_ifft(weights * residual) for group, residual in residuals
            )
            z = z + correction
            yield operator.to_channels(z * inverse_shading)


def _estimate_smooth_phase(
    operator: CartesianSenseOperator, z: Tensor, squared_frequency: Tensor
) -> Tensor:
    if operator.is_real:
        return z.new_ones(())
    window = (squared_frequency / (-2 * PHASE_BANDWIDTH**2)).clamp_min(-40).exp()
    spectrum = torch.fft.fftn(z, dim=operator.fft_dims) * window
    return (torch.fft.ifftn(spectrum, dim=operator.fft_dims) + EPS).sgn()


def _compute_sampling_sparsity(operator: CartesianSenseOperator, radius: float) -> Tensor:
    """Return minus the logarithm of the sampled fraction of k-space within ``radius`` samples."""
    sampled = (operator.coverage > 0).float()
    log_window = operator.squared_frequency * (-2 * (math.pi * radius) ** 2)
    spectrum = torch.fft.fftn(sampled, dim=operator.fft_dims) * log_window.clamp_min(-40).exp()
    return -torch.fft.ifftn(spectrum, dim=operator.fft_dims).real.clamp(0.03, 1).log()


def _compute_conditions(
    operator: CartesianSenseOperator, noise_std: Tensor, squared_frequency: Tensor
) -> Tensor:
    """Describe the problem in numbers of order one, as ``(n, CONDITION_COUNT)``."""
    sampled = (operator.coverage > 0).float()
    noise_std = noise_std.flatten()
    centre = (squared_frequency < 0.15**2).float().expand_as(sampled)
    mask_variance = sampled.flatten(1).var(dim=1, correction=0) + 1e-6
    coil_count = 1 if operator.maps is None else operator.maps.shape[2]
    conditions = [
        (sampled.flatten(1).mean(dim=1) / 0.25 + 0.02).log(),
        3 * (sampled * centre).flatten(1).sum(dim=1) / centre.flatten(1).sum(dim=1) - 2,
        *(sampled.mean(dim).flatten(1).var(dim=1, correction=0) / mask_variance for dim in (3, 4)),
        torch.full_like(noise_std, operator.is_real),
        torch.full_like(noise_std, 1 - 1 / coil_count),
        (noise_std / 0.01).log1p() - 0.5,
        (10 * noise_std).clamp_max(3),
    ]
    return torch.stack([value.expand_as(noise_std) for value in conditions], dim=1)
