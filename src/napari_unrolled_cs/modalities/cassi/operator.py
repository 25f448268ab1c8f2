"""The CASSI operator with its data step, its LMMSE estimate and its noise estimate."""

import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import override

from napari_unrolled_cs.modalities.cassi.forward_model import DispersionOperator
from napari_unrolled_cs.modalities.cassi.patches import SnapshotPatches
from napari_unrolled_cs.modalities.cassi.prior import CubePrior, make_smooth_spectra
from napari_unrolled_cs.modalities.cassi.subspace import SpectralSubspaceOperator
from napari_unrolled_cs.operators.linalg import broadcast_per_sample, solve_conjugate_gradients

PROX_ITERATIONS = 200
LMMSE_ITERATIONS = 40
LMMSE_COMPONENT_COUNT = 10
PATCH_COMPONENT_COUNT = 7
NOISE_PATCH_COUNT = 96
MAX_LMMSE_RESIDUAL = 0.3


class SnapshotOperator(DispersionOperator):
    """A `DispersionOperator` with the estimates that exploit its structure."""

    @property
    @override
    def has_exact_prox(self) -> bool:
        return self.step % 1 == 0

    @property
    def noise_lag(self) -> int:
        """The distance of the samples from whose differences the noise is estimated, or 0.

        Samples one step apart hold nearly the same pixels in neighbouring bands, so their
        difference cancels most of the scene's texture. It cancels the errors of the mask too,
        which must count as noise if the mask is known to be inexact.
        """
        return 0 if self.is_mask_inexact else round(self.step)

    @override
    def prox_l2(self, x: Tensor, y: Tensor, damping: Tensor | float = 0.0) -> Tensor:
        damping = broadcast_per_sample(damping, y)
        # Samples that receive almost no light would amplify their noise, so they are excluded.
        diagonal = self.gram_diagonal
        is_illuminated = diagonal > 1e-6 * diagonal.amax(dim=(1, 2), keepdim=True)
        inverse_diagonal = torch.where(is_illuminated, 1 / (diagonal + damping), 0)
        residual = y - self.forward(x)
        if self.has_exact_prox:
            return x + self.adjoint(residual * inverse_diagonal)
        dual = solve_conjugate_gradients(
            lambda u: self.forward(self.adjoint(u)) + damping * u,
            residual,
            PROX_ITERATIONS,
            precondition=inverse_diagonal.mul,
            tolerance=1e-3 if y.dtype == torch.float32 else 1e-12,
        )
        return x + self.adjoint(dual)

    @override
    def compute_lmmse_estimate(self, y: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        prior = CubePrior(self, *self._make_spectra(LMMSE_COMPONENT_COUNT, y), noise)
        return prior.to_cube(prior.compute_posterior_mean(y, LMMSE_ITERATIONS))

    @override
    def estimate_model_error(self, x: Tensor, y: Tensor, noise: float) -> Tensor | None:
        """Count spectral lines as noise: without that, conjugate gradients diverge on them."""
        data_rms = y.square().mean(dim=(1, 2)).sqrt()
        residual_rms = (y - self.forward(x)).square().mean(dim=(1, 2)).sqrt()
        is_consistent = residual_rms <= (MAX_LMMSE_RESIDUAL * data_rms).clamp_min(3 * noise)
        if is_consistent.all():
            return None
        return torch.where(is_consistent, noise, residual_rms.fmin(data_rms))

    @override
    def compute_backprojection(self, y: Tensor, noise: Tensor | float) -> Tensor:
        """Return the local mean of the bands, times 1.5 for spectra, whose peaks exceed it."""
        flat_field = functional.avg_pool2d(self.flat_field[:, None], 4, ceil_mode=True)
        flat_field = flat_field.clamp_min(0.3 * flat_field.amax(dim=(2, 3), keepdim=True))
        local_mean = functional.avg_pool2d(y[:, None], 4, ceil_mode=True)
        return local_mean / flat_field.clamp_min(1e-30) * (1.5 if self.step else 1)

    @override
    def estimate_noise(self, y: Tensor) -> float:
        """Return the standard deviation of the residual of a locally smooth scene."""
        noise_std = self.extract_patches(y, NOISE_PATCH_COUNT, self.noise_lag).estimate_noise()
        if self.step:
            return noise_std
        # Video has no such difference, but samples that every mask blocks are pure noise.
        dark_samples = y[0][self.gram_diagonal[0] == 0]
        if len(dark_samples) < 8:
            return noise_std
        return min(noise_std, float(dark_samples.square().mean().sqrt()))

    def extract_patches(
        self, y: Tensor, max_count: int, lag: int = 0, spectra: Tensor | None = None
    ) -> SnapshotPatches:
        """Return patches of ``y[0]``, with ``max_count`` and ``lag`` as in `SnapshotPatches`.

        ``spectra``, ``(bands, K)``, replaces the basis of smooth spectra.
        """
        if spectra is None:
            spectra, _ = self._make_spectra(PATCH_COMPONENT_COUNT, y)
        responses = SpectralSubspaceOperator(self, spectra).compute_responses()
        return SnapshotPatches(y[0], responses, max_count, lag)

    def _make_spectra(self, max_count: int, like: Tensor) -> tuple[Tensor, Tensor]:
        spectra, power = make_smooth_spectra(self.band_count, max_count, video=not self.step)
        return spectra.to(like.dtype).to(like.device), power.to(like.dtype).to(like.device)
