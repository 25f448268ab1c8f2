"""The paper's averaged denoiser, in its three variants."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_unrolled_cs.core.method import SplineCurves
from napari_unrolled_cs.methods.spline_pnp import spectral
from napari_unrolled_cs.methods.spline_pnp.spline import (
    SEGMENT_COUNT,
    LinearSpline,
    evaluate_splines,
)
from napari_unrolled_cs.operators.transforms import make_dct_matrix

WIDTH = 32
LOW_PASS_SIGMA = 3.0
"""In pixels. The image's Gaussian blur of this width bypasses the network."""
INITIAL_RELU_BIAS = 2.0
"""Of the first layer of a constrained ReLU network, in units of the noise."""
AVERAGING_WEIGHT = 0.5
"""The paper's β."""


class Denoiser(nn.Module):
    """``D = β N + (1 − β) Id``, where ``N`` is a sequence of 3x3 convolutions and activations.

    ``N`` receives only the high-pass image ``P x``, so the map is ``x − β P (Id − N)(P x)``. That is
    averaged whenever ``D`` is, since ``P`` is symmetric and of norm at most 1. A certified network
    loses one or two percent of gain, which would otherwise attenuate the image at every iteration.

    Parameters
    ----------
    layers
        The number of convolutions.
    splines
        1 if the activations are splines, and 0 for ReLUs.
    constrained
        1 if training keeps ``N`` 1-Lipschitz.
    sigma
        The standard deviation of the noise that it removes, for images in 0..255.
    """

    def __init__(
        self, layers: int = 5, splines: int = 1, constrained: int = 1, sigma: int = 5
    ) -> None:
        super().__init__()
        self.is_constrained = bool(constrained)
        self.noise_std = sigma / 255
        widths = [1, *[WIDTH] * (layers - 1), 1]
        self.convolutions = nn.ModuleList(nn.Conv2d(a, b, 3) for a, b in itertools.pairwise(widths))
        self.splines = nn.ModuleList(
            LinearSpline(WIDTH, self.noise_std / 4) for _ in range(layers - 1 if splines else 0)
        )
        if not self.kernels[0].is_meta:
            self._initialize_near_identity()

    @property
    def kernels(self) -> list[Tensor]:
        """The weights of the convolutions."""
        return [layer.get_parameter("weight") for layer in self.convolutions]

    @property
    def description(self) -> str:
        """The depth and the variant, for the report."""
        constraint = "constrained" if self.is_constrained else "unconstrained"
        activation = "splines" if self.splines else f"ReLUs, {constraint}"
        return f"{len(self.convolutions)} layers with {activation}"

    def forward(self, x: Tensor) -> Tensor:
        """Denoise ``x``, ``(n, 1, H, W)``."""
        return self.make_denoise_function()(x)

    def make_denoise_function(self) -> Callable[[Tensor], Tensor]:
        """Return :meth:`forward` with the splines tabulated, and their spacing fused into the kernels."""
        kernels = self.kernels
        # Biases are stored in units of the noise, so that one learning rate suits every level.
        biases = [self.noise_std * layer.get_parameter("bias") for layer in self.convolutions]
        if self.training and self.is_constrained:
            kernels = [kernel / spectral.compute_training_norm(kernel) for kernel in kernels]
        tables = []
        for k, spline in enumerate(self._list_splines()):
            kernels[k] = kernels[k] / spline.spacing[:, None, None, None]
            biases[k] = biases[k] / spline.spacing + SEGMENT_COUNT // 2
            tables.append(spline.tabulate_segments())
        kernels = [kernel.contiguous(memory_format=torch.channels_last) for kernel in kernels]

        def denoise(x: Tensor) -> Tensor:
            row_blur, column_blur = (
                torch.from_numpy(_make_blur_matrix(size)).to(x, non_blocking=x.is_cuda)
                for size in x.shape[2:]
            )
            high_pass = x - row_blur @ x @ column_blur
            features = high_pass
            for k, kernel in enumerate(kernels[:-1]):
                features = functional.conv2d(features, kernel, biases[k], padding=1)
                features = evaluate_splines(features, tables[k]) if tables else features.relu_()
            noise = high_pass - functional.conv2d(features, kernels[-1], biases[-1], padding=1)
            return x - AVERAGING_WEIGHT * (noise - row_blur @ noise @ column_blur)

        return denoise

    def compute_lipschitz_bound(self) -> float:
        """Return an upper bound on the Lipschitz constant of ``N``, for images of every size."""
        max_slopes = [float(spline.slopes.detach().abs().max()) for spline in self._list_splines()]
        return math.prod([*map(spectral.compute_certified_norm, self.kernels), *max_slopes])

    @torch.no_grad()
    def compute_curves(self) -> SplineCurves:
        """Return each layer's knots and the values at them, both ``(channels, knots)``."""
        knot_indices = torch.arange(SEGMENT_COUNT + 1) - SEGMENT_COUNT // 2
        curves = []
        for spline in self._list_splines():
            knots = spline.spacing[:, None] * knot_indices
            values = spline.spacing[:, None] * spline.compute_knot_values()
            curves.append((knots.numpy(), values.numpy()))
        return curves

    def compute_roughness(self) -> Tensor | float:
        """Return the second-difference penalty of the splines."""
        return sum(spline.compute_roughness() for spline in self._list_splines())

    def normalise_slopes(self) -> None:
        """Clip the slopes of the splines to ±1."""
        for spline in self._list_splines():
            spline.clip_slopes()

    @torch.no_grad()
    def certify_kernels(self) -> None:
        """Scale each kernel of a constrained network so that its certified norm is just below 1."""
        if self.is_constrained:
            for kernel in self.kernels:
                kernel /= spectral.compute_certified_norm(kernel) * (1 + spectral.ROUNDING_MARGIN)

    def _list_splines(self) -> list[LinearSpline]:
        return [module for module in self.splines if isinstance(module, LinearSpline)]

    @torch.no_grad()
    def _initialize_near_identity(self) -> None:
        """Analyse the image in a random tight frame, pass that through, and synthesise it again.

        From random kernels, a 1-Lipschitz network needs many steps just to learn the identity.
        """
        first, *middle, last = self.kernels
        dct_matrix = make_dct_matrix(3).T.float().contiguous()
        detail_frame = torch.linalg.qr(torch.randn(WIDTH - 1, 8)).Q
        frame = torch.block_diag(torch.ones(1, 1), detail_frame) @ torch.kron(
            dct_matrix, dct_matrix
        )
        first.copy_(frame.view_as(first) / 3)
        last.copy_(first.transpose(0, 1).flip(2, 3))
        for kernel in middle:
            nn.init.dirac_(kernel)
        for layer in self.convolutions:
            layer.get_parameter("bias").zero_()
        if self.splines:
            # N must negate small values, and learning that in all layers at once stalls at zero.
            centre = SEGMENT_COUNT // 2
            self._list_splines()[0].steepness[:, centre - 1 : centre + 1] *= -1
        elif self.is_constrained:
            # A ReLU passes only positive values, and the constraint allows no compensating gain.
            bias = self.convolutions[0].get_parameter("bias").fill_(INITIAL_RELU_BIAS)
            self.convolutions[-1].get_parameter("bias").fill_(-(last.sum(dim=(0, 2, 3)) @ bias))


@functools.lru_cache(maxsize=8)
def _make_blur_matrix(size: int) -> np.ndarray:
    """Return the matrix of a Gaussian blur with reflection: symmetric, with eigenvalues in 0..1."""
    dct_matrix = make_dct_matrix(size).numpy()
    response = np.exp(-0.5 * (np.pi * LOW_PASS_SIGMA * np.arange(size) / size) ** 2)
    matrix = (dct_matrix * response) @ dct_matrix.T
    return np.where(np.abs(matrix) > 1e-9, matrix, 0).astype(np.float32)
