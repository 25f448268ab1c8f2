"""Small random rigid transforms of images and volumes, for the equivariant bootstrap."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

MAX_ANGLE = 0.1
"""In radians, for images of up to ``FULL_ANGLE_SIZE`` pixels a side."""
FULL_ANGLE_SIZE = 256
MAX_SHIFT = 12
"""In pixels."""


@dataclass(frozen=True, eq=False)
class RigidMotion:
    """A rotation about the centre and a shift of images ``(batch, channels, *spatial)``.

    Parameters
    ----------
    lateral
        The homogeneous 3×3 matrix of the motion in the (x, y) plane, in pixels.
    axial
        That of a volume's further motion in the (x, z) plane. None for two spatial axes.
    """

    lateral: np.ndarray
    axial: np.ndarray | None = None

    @classmethod
    def draw_random(
        cls, spatial_shape: tuple[int, ...], direction: int, rng: np.random.Generator
    ) -> Self:
        """Draw a motion that moves little out of the frame, since that part is not measured.

        Parameters
        ----------
        spatial_shape
            ``(H, W)`` or ``(D, H, W)``.
        direction
            The sign of the rotation, 1 or -1.
        rng
            The source of the angles and shifts.
        """

        def draw_matrix(max_angle: float, plane_shape: tuple[int, ...]) -> np.ndarray:
            angle = max_angle * rng.uniform(0.3, 1) * direction
            x_shift, y_shift = min(MAX_SHIFT, min(plane_shape) / 16) * rng.uniform(-1, 1, 2)
            cosine = np.cos(angle)
            sine = np.sin(angle)
            return np.array([[cosine, -sine, x_shift], [sine, cosine, y_shift], [0, 0, 1]])

        max_angle = MAX_ANGLE * min(FULL_ANGLE_SIZE / max(spatial_shape[-2:]), 1)
        lateral = draw_matrix(max_angle, spatial_shape[-2:])
        if len(spatial_shape) == 2:
            return cls(lateral)
        depth, _, width = spatial_shape
        # The outermost columns move by at most an eighth of the depth.
        return cls(lateral, draw_matrix(min(max_angle, depth / (4 * width)), (depth, width)))

    def apply(self, x: Tensor) -> Tensor:
        """Move ``x``, with bicubic interpolation and reflected borders."""
        x = _warp_planes(x, self.lateral, "bicubic")
        if self.axial is not None:
            x = _warp_planes(x.transpose(2, 3), self.axial, "bicubic").transpose(2, 3)
        return x.contiguous()

    def apply_inverse(self, x: Tensor) -> Tensor:
        """Move ``x`` back, with bilinear interpolation, which keeps values non-negative."""
        if self.axial is not None:
            inverse = np.linalg.inv(self.axial)
            x = _warp_planes(x.transpose(2, 3), inverse, "bilinear").transpose(2, 3)
        return _warp_planes(x, np.linalg.inv(self.lateral), "bilinear")


def _warp_planes(x: Tensor, matrix: np.ndarray, mode: str) -> Tensor:
    """Apply ``matrix`` to the last two axes. ``grid_sample`` has no bicubic mode for volumes."""
    planes = x.flatten(1, -3)
    to_pixels = np.diag([x.shape[-1] / 2, x.shape[-2] / 2, 1])
    affine = torch.from_numpy((np.linalg.inv(to_pixels) @ matrix @ to_pixels)[:2]).to(x)
    grid = functional.affine_grid(
        affine.expand(len(x), 2, 3), list(planes.shape), align_corners=False
    )
    warped = functional.grid_sample(planes, grid, mode, "reflection", align_corners=False)
    return warped.reshape(x.shape)
