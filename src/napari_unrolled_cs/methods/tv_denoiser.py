"""Total-variation denoising, which the untrained methods share."""

import torch
from torch import Tensor

from napari_unrolled_cs.operators.transforms import mix_channels


class ChannelTVDenoiser:
    """Isotropic total variation on each channel, by projected dual gradients (Chambolle 2004).

    The dual field is kept between calls, so a few steps per call suffice.

    Parameters
    ----------
    like
        Gives the shape ``(n, channels, *spatial)``, the type and the device of the images.
    step_count
        The dual steps in each call.
    """

    def __init__(self, like: Tensor, step_count: int) -> None:
        self._duals = {axis: torch.zeros_like(like) for axis in range(2, like.ndim)}
        self._step_size = 0.48 / len(self._duals)  # stable below 1 / (2 · spatial axes)
        self._step_count = step_count

    def denoise_image(self, image: Tensor, weights: Tensor) -> Tensor:
        """Approximate ``argmin |x − image|² / 2 + weights · TV(x)``. ``weights`` broadcasts."""
        for _ in range(self._step_count):
            x = self._compute_primal(image, weights).mul_(self._step_size / weights)
            for axis, dual in self._duals.items():
                dual.narrow(axis, 0, x.shape[axis] - 1).add_(x.diff(dim=axis))
            self._project_duals()
        return self._compute_primal(image, weights)

    def change_basis(self, matrix: Tensor) -> None:
        """Transform the dual field by ``matrix``, which maps the old channels to the new."""
        self._duals = {axis: mix_channels(matrix, dual) for axis, dual in self._duals.items()}

    def _project_duals(self) -> None:
        """Project each pixel's dual vector onto the unit ball."""
        first, *others = self._duals.values()
        squared_norm = first.square()
        for dual in others:
            squared_norm.addcmul_(dual, dual)
        factor = squared_norm.clamp_min_(1).rsqrt_()
        for dual in self._duals.values():
            dual *= factor

    def _compute_primal(self, image: Tensor, weights: Tensor) -> Tensor:
        first, *others = self._duals.values()
        divergence = sum(others, first)
        for axis, dual in self._duals.items():
            length = dual.shape[axis] - 1
            divergence.narrow(axis, 1, length).sub_(dual.narrow(axis, 0, length))
        return torch.addcmul(image, divergence, weights)
