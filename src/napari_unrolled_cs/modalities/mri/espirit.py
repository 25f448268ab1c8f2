"""Coil sensitivities from the centre of k-space (ESPIRiT; Uecker et al. 2014)."""

import math

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import MissingInputError
from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.core.progress import ProgressCallback, ignore_progress
from napari_unrolled_cs.modalities.mri import fft, map_sets
from napari_unrolled_cs.modalities.mri.coil_mixing import MAX_COIL_COUNT, compute_whitening_matrix
from napari_unrolled_cs.modalities.mri.forward_model import EPS
from napari_unrolled_cs.modalities.mri.measurement import KSpace
from napari_unrolled_cs.modalities.mri.sampling import find_calibration_region
from napari_unrolled_cs.modalities.mri.set_images import pad_map_sets
from napari_unrolled_cs.operators.linalg import abs_squared

MIN_CALIBRATION_SIZE = 6
MAX_CALIBRATION_SIZE = 24
KERNEL_SIZE = 6
SINGULAR_VALUE_THRESHOLD = 0.02
"""Singular values below this fraction of the largest belong to the noise."""
EIGENVALUE_THRESHOLD = 0.8
"""Where the largest eigenvalue is below this, there is no object and the maps are zero."""
MAX_GRID_SIZE = 64
"""Maps are smooth, so they are computed at this many points per side and interpolated."""


def estimate_frame_maps(
    kspace: KSpace,
    index: Index,
    set_count: int | None,
    progress: ProgressCallback = ignore_progress,
) -> np.ndarray:
    """Return one frame's ``(sets, coils, *grid)`` maps, whose sum of squares is 1 on the object.

    They are computed on the CPU, so that they are the same for every device.

    Parameters
    ----------
    kspace
        The measurement.
    index
        The frame's position in the stack.
    set_count
        1, 2, or None for a second set only if a slice wraps.
    progress
        Called after each slice.
    """
    layout = kspace.layout
    samples, mask = kspace.load_calibration_frame(index)
    if not kspace.centered:
        samples = fft.centre_kspace(samples, layout.axes)
        mask = np.fft.fftshift(mask)
    if not samples.any():
        return np.zeros((set_count or 1, *samples.shape), np.complex64)
    is_volume = kspace.ndim == 3
    region = list(find_calibration_region(mask, MAX_CALIBRATION_SIZE))
    if kspace.real:  # an off-centre region would give the phase reference a linear ramp
        region = list(map(_center_span, region, mask.shape))
    region_shape = mask[*region].shape
    in_plane_shape = np.delete(region_shape, layout.slice_axis) if is_volume else region_shape
    if min(in_plane_shape) < MIN_CALIBRATION_SIZE:
        raise MissingInputError(
            "There is no calibration region from which to estimate the coil maps: "
            f"{format_shape(region_shape)} samples are complete at the centre of k-space, and "
            f"{MIN_CALIBRATION_SIZE} per side are needed. Give coil_maps= (--coil-maps), or a "
            "calibration scan with calibration= (--calibration)."
        )
    if is_volume:
        region[layout.slice_axis] = slice(None)
    in_plane_axes = tuple(axis for axis in layout.axes if axis != layout.slice_axis)
    calibration = samples[:, *region] * mask[*region].all(axis=in_plane_axes, keepdims=True)
    shape = kspace.grid
    if is_volume:
        calibration = fft.compute_fft(calibration, (layout.slice_axis,), True, inverse=True)
        shape = tuple(np.delete(shape, layout.slice_axis))
    slices = layout.to_slice_major(calibration / np.abs(calibration).max())
    covariance = kspace.noise_covariance
    whitening_matrix = None if covariance is None else compute_whitening_matrix(covariance)
    maps = []
    for slice_calibration in slices:
        tensor = torch.tensor(slice_calibration, dtype=torch.complex64)
        maps.append(
            estimate_coil_maps(tensor, shape, whitening_matrix, kspace.real, set_count).numpy()
        )
        progress(len(maps), len(slices))
    max_set_count = max(map(len, maps))
    sets = np.stack([pad_map_sets(each, max_set_count) for each in maps], axis=1)
    return np.stack([layout.from_slice_major(each) for each in sets])


def estimate_coil_maps(
    calibration: Tensor,
    shape: Index,
    whitening_matrix: Tensor | None = None,
    is_real: bool = False,
    set_count: int | None = None,
) -> Tensor:
    """Return the ``(sets, coils, H, W)`` maps of one slice.

    Parameters
    ----------
    calibration
        The fully sampled centre of k-space, complex ``(coils, h, w)``.
    shape
        ``(H, W)``.
    whitening_matrix
        ``(coils, coils)``, or None if the noise is white.
    is_real
        Whether the maps absorb the image's phase. Otherwise the image gets the phase of the
        first virtual coil.
    set_count
        1, 2, or None for a second set only if the object wraps.
    """
    if whitening_matrix is None:
        whitening_matrix = torch.eye(len(calibration), dtype=calibration.dtype)
    whitened = whitening_matrix @ calibration.flatten(1)
    components = torch.linalg.eigh(whitened @ whitened.mH)[1].flip(1)[:, :MAX_COIL_COUNT]
    components[:, 0] *= components[components[:, 0].abs().argmax(), 0].sgn().conj()
    virtual_coils = (components.mH @ whitened).unflatten(1, calibration.shape[1:])
    grid_shape = [min(size, MAX_GRID_SIZE) for size in shape]
    vectors, eigenvalues = _compute_eigenvector_sets(virtual_coils, grid_shape, set_count)
    vectors = vectors @ torch.linalg.solve(whitening_matrix, components).T
    row_matrix, column_matrix = map(_make_interpolation_matrix, shape, grid_shape)
    parts = torch.view_as_real(vectors).flatten(3).permute(0, 3, 1, 2)
    maps = torch.complex(*(row_matrix @ parts @ column_matrix.T).unflatten(1, (-1, 2)).unbind(2))
    eigenvalues = row_matrix @ eigenvalues @ column_matrix.T
    maps[0] *= (eigenvalues[0] > EIGENVALUE_THRESHOLD) * _compute_inverse_norm(maps[0])
    if len(maps) == 2:
        # Interpolation and undoing the noise whitening do not preserve orthogonality.
        maps[1] -= maps[0] * (maps[0].conj() * maps[1]).sum(dim=0)
        maps[1] *= (eigenvalues[1] > map_sets.MIN_EIGENVALUE) * _compute_inverse_norm(maps[1])
    if is_real:
        coil_images = map_sets.compute_coil_images(calibration, shape).permute(2, 0, 1)
        maps *= (maps.conj() * coil_images).sum(dim=1, keepdim=True).sgn()
    return maps


def _compute_eigenvector_sets(
    calibration: Tensor, grid_shape: list[int], set_count: int | None
) -> tuple[Tensor, Tensor]:
    """Return ``(sets, *grid, coils)`` vectors of smooth phase, and their eigenvalues."""
    projections = _build_projections(calibration, grid_shape)
    vectors, eigenvalues = _find_leading_eigenpairs(projections)
    if set_count is None:
        first_set = vectors * (eigenvalues > EIGENVALUE_THRESHOLD)[..., None]
        set_count = 2 if map_sets.detect_wrapping(projections, first_set, calibration) else 1
    if set_count == 2:
        return map_sets.compute_map_sets(projections)
    # Referencing the phase to the first virtual coil makes the vectors smooth enough to interpolate.
    return (vectors * vectors[..., :1].conj())[None], eigenvalues[None]


def _center_span(span: slice, size: int) -> slice:
    """Shrink ``span`` until the zero frequency, ``size // 2``, lies at half its length."""
    center = size // 2
    radius = max(min(center - span.start, span.stop - center), 0)
    return slice(center - radius, min(center + radius + 1, span.stop))


def _compute_inverse_norm(maps: Tensor) -> Tensor:
    return abs_squared(maps).sum(dim=0).clamp_min(EPS**2).rsqrt()


def _build_projections(calibration: Tensor, grid_shape: list[int]) -> Tensor:
    """Return the projection onto the signal subspace at each point, ``(*grid, coils, coils)``."""
    coil_count = len(calibration)
    height, width = (min(KERNEL_SIZE, size // 2) for size in calibration.shape[1:])
    patches = calibration.unfold(1, height, 1).unfold(2, width, 1)
    patches = patches.permute(0, 3, 4, 1, 2).flatten(3).flatten(0, 2)
    eigenvalues, eigenvectors = torch.linalg.eigh(patches @ patches.mH)
    threshold = SINGULAR_VALUE_THRESHOLD**2 * eigenvalues[-1]
    rank = min(patches.shape)
    if coil_count > 3 and rank > 150:
        # In noisy data the threshold rises to the Marchenko-Pastur edge of the noise.
        edge_factor = 1.2 * (1 + math.sqrt(rank / max(patches.shape))) ** 2
        noise_edge = edge_factor * eigenvalues[-rank:].median()
        threshold = noise_edge.clamp(threshold, 0.01 * eigenvalues[-1])
    signal = eigenvectors[:, eigenvalues > threshold]
    projection = (signal @ signal.mH).view(coil_count, height, width, coil_count, height, width)
    row_dft, column_dft = (
        _make_fourier_matrix(size, torch.arange(count)[:, None] - torch.arange(count))
        for size, count in zip(grid_shape, (height, width), strict=True)
    )
    row_transformed = torch.einsum("yac,iabjcd->yijbd", row_dft, projection)
    return torch.einsum("xbd,yijbd->yxij", column_dft, row_transformed) / (height * width)


def _find_leading_eigenpairs(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the leading eigenvectors and eigenvalues, by repeated squaring."""
    powers = matrices.contiguous()
    for _ in range(6):
        powers = powers / (powers.diagonal(0, -2, -1).real.sum(dim=-1) + EPS)[..., None, None]
        powers = powers @ powers
    column = powers.diagonal(0, -2, -1).real.argmax(dim=-1)
    vectors = powers.take_along_dim(column[..., None, None], dim=-1)[..., 0]
    vectors = vectors * abs_squared(vectors).sum(dim=-1, keepdim=True).clamp_min(EPS).rsqrt()
    return vectors, abs_squared((matrices @ vectors[..., None])[..., 0]).sum(dim=-1).sqrt()


def _make_fourier_matrix(size: int, frequencies: Tensor) -> Tensor:
    """Return the centred inverse DFT kernel, ``(size, *frequencies.shape)``."""
    coordinates = (torch.arange(size) - size // 2).reshape(-1, *[1] * frequencies.ndim)
    return torch.exp(2j * math.pi / size * coordinates * frequencies)


def _make_interpolation_matrix(size: int, grid_size: int) -> Tensor:
    """Return the periodic linear interpolation between two grids that share their centre."""
    coordinates = (torch.arange(size)[:, None] - size // 2) * grid_size / size
    offsets = coordinates - (torch.arange(grid_size) - grid_size // 2)
    return (1 - ((offsets + grid_size / 2) % grid_size - grid_size / 2).abs()).clamp_min(0)
