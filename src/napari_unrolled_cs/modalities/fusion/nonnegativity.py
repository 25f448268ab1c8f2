"""Non-negative fusion results for non-negative data."""

from collections.abc import Callable

import torch
from torch import Tensor

ITERATION_COUNT = 3
MAX_RATIO = 2.0
"""Bounds one step's correction, since a kernel with negative lobes can give a flux near 0."""


def enforce_nonnegativity(
    x: Tensor,
    y: Tensor,
    downsample: Callable[[Tensor], Tensor],
    adjoint: Callable[[Tensor], Tensor],
    iteration_count: int = ITERATION_COUNT,
) -> Tensor:
    """Remove the negative values of each band whose data have none.

    Clipping alone adds flux next to bright edges. The clipped band is therefore rescaled by
    Richardson-Lucy steps, to downsample to what the unclipped band did. Signed bands, and pixels
    far from any negative value, keep their values.

    Parameters
    ----------
    x
        The fused image, ``(batch, bands, H, W)``. It is not modified.
    y
        The data, ``(batch, bands, h, w)``.
    downsample
        The forward operator, which acts on each band separately.
    adjoint
        Its adjoint.
    iteration_count
        The number of multiplicative flux corrections. With 0, values are only clipped.

    Returns
    -------
    Tensor
        ``x`` itself if no band needs a correction, otherwise a corrected copy.
    """
    violations = (y.amin(dim=(2, 3)) >= 0).cpu() & (x.amin(dim=(2, 3)) < 0).cpu()
    if not violations.any():
        return x
    result = x.clone()
    weights = adjoint(torch.ones_like(y[:1, :1]))
    weights.clamp_min_(0.1 * weights.max())
    for item, band in violations.nonzero().tolist():
        plane = result[item, band][None, None].to(y.device)
        target = downsample(plane).clamp_min(0)
        plane.clamp_min_(0)
        for _ in range(iteration_count):
            flux = downsample(plane)
            ratio = torch.where(flux > 0, target / flux, 1).clamp_max(MAX_RATIO)
            plane *= adjoint(ratio - 1).div_(weights).add_(1).clamp_(0, MAX_RATIO)
        result[item, band] = plane[0, 0]
    return result
