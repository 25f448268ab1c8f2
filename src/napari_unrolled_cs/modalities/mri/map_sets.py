"""A second set of ESPIRiT maps, for an object that wraps around the field of view.

Where two parts of the object overlap, the coil images span two dimensions and the ESPIRiT
operator has two eigenvalues near 1 (Uecker et al. 2014). All arrays here lie on the coarse grid
of the map estimation, with the coils last.
"""

import math

import torch
from torch import Tensor

MIN_COIL_COUNT = 3
"""With fewer coils, two sets span every coil image and parallel imaging has no effect."""
MIN_EIGENVALUE = 0.9
"""Where the second eigenvalue is below this, the second set is zero."""
MIN_ENERGY_FRACTION = 3e-4
"""The fraction of the low-resolution energy that the second set must explain."""
MIN_NOISE_RATIO = 16.0
"""The factor by which that energy must exceed the mean energy of the remaining dimensions."""
MIN_RESIDUAL_RATIO = 1.5
"""The factor by which the second set must reduce the residual energy in the calibration region."""
MIN_RESIDUAL_FRACTION = 1e-4
"""The fraction of the calibration energy by which it must reduce that residual."""
FIT_ITERATION_COUNT = 12
BLUR_SIGMA = 2.0
"""In grid points: the blur of the operators that orients the two sets within their span."""


def compute_coil_images(calibration: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Compute Hann-windowed coil images of the calibration region.

    Parameters
    ----------
    calibration
        Complex ``(coils, h, w)``, with the zero frequency at ``size // 2``.
    shape
        The height and width of the grid that covers the field of view.

    Returns
    -------
    Tensor
        Complex ``(*shape, coils)``, with the origin at ``size // 2``.
    """
    rows, columns = map(_build_windowed_dft, shape, calibration.shape[1:])
    return (rows @ calibration @ columns.T).permute(1, 2, 0)


def detect_wrapping(operators: Tensor, first_set: Tensor, calibration: Tensor) -> bool:
    """Return whether a second set of maps explains signal that the first set cannot.

    A second eigenvalue near 1 is not sufficient: it also occurs in the background next to an
    object that fits the field of view, and everywhere in a slice of pure noise. Nor is
    low-resolution energy in the second set, which leaks across the border from an object that
    only touches it. So the deciding test fits the calibration data with one set and with two.

    Parameters
    ----------
    operators
        ``(H, W, coils, coils)``: the Hermitian ESPIRiT operator of each pixel.
    first_set
        ``(H, W, coils)``: its leading unit eigenvectors, or zero outside the object.
    calibration
        Complex ``(coils, h, w)``, with the zero frequency at ``size // 2``.
    """
    if len(calibration) < MIN_COIL_COUNT:
        return False
    coil_images = compute_coil_images(calibration, first_set.shape[:2])
    energy = _compute_energy(coil_images)
    min_energy = MIN_ENERGY_FRACTION * energy.sum()
    unexplained = energy - _compute_projected_energy(first_set, coil_images)
    # The squared Frobenius norm bounds the two largest eigenvalues, so most pixels need no
    # eigendecomposition, and most scans need none at all.
    candidates = _compute_energy(operators.flatten(2)) > 2 * MIN_EIGENVALUE**2
    if unexplained[candidates].sum() <= min_energy:
        return False
    eigenvalues, eigenvectors = torch.linalg.eigh(operators[candidates])
    selected = eigenvalues[:, -2] > MIN_EIGENVALUE
    eigenvectors = eigenvectors[selected]
    rows, columns = candidates.nonzero()[selected].unbind(1)
    coefficients = eigenvectors.mH @ coil_images[rows, columns, :, None]
    energies = _compute_energy(coefficients).sum(dim=0)
    if energies[-2] <= max(min_energy, MIN_NOISE_RATIO * energies[:-2].mean()):
        return False
    two_sets = torch.stack([first_set, torch.zeros_like(first_set)])
    two_sets[:, rows, columns] = eigenvectors[..., -2:].permute(2, 0, 1)
    one_set_residual = _compute_residual_fraction(first_set[None], calibration)
    two_set_residual = _compute_residual_fraction(two_sets, calibration)
    return one_set_residual > max(
        MIN_RESIDUAL_RATIO * two_set_residual, two_set_residual + MIN_RESIDUAL_FRACTION
    )


def compute_map_sets(operators: Tensor) -> tuple[Tensor, Tensor]:
    """Compute two orthonormal sets of maps with a smooth phase.

    Parameters
    ----------
    operators
        ``(H, W, coils, coils)``: the Hermitian ESPIRiT operator of each pixel.

    Returns
    -------
    maps : Tensor
        Complex ``(2, H, W, coils)``. Each vector is the projection of a fixed reference vector,
        so it has no arbitrary phase and can be interpolated. It is not normalised.
    eigenvalues : Tensor
        ``(2, H, W)``, the largest first.
    """
    eigenvalues, eigenvectors = torch.linalg.eigh(operators)
    eigenvalues = eigenvalues[..., [-1, -2]].permute(2, 0, 1)
    basis = eigenvectors[..., [-1, -2]]
    # Eigenvectors of nearly equal eigenvalues rotate abruptly from pixel to pixel, which leaves
    # lines in a regularised image. Those of the blurred operators rotate slowly. The penalty
    # removes the rotation before the second set is cropped.
    projected = basis.mH @ _blur_periodic(operators) @ basis
    projected[..., 0, 0] += 600 * (MIN_EIGENVALUE + 0.05 - eigenvalues[1]).clamp_min(0).square()
    basis = basis @ torch.linalg.eigh(projected)[1].flip(-1)
    first_set, second_set = basis.unbind(-1)
    overlapping = second_set[eigenvalues[1] > MIN_EIGENVALUE]
    reference = torch.linalg.eigh(overlapping.T @ overlapping.conj())[1][:, -1]
    first_set = first_set * first_set[..., :1].conj()
    second_set = second_set * (second_set.conj() @ reference)[..., None]
    return torch.stack([first_set, second_set]), eigenvalues


def _compute_residual_fraction(maps: Tensor, calibration: Tensor) -> float:
    """Fit ``calibration`` by CGLS with ``(sets, H, W, coils)`` maps; return the residual energy."""
    maps = maps.permute(0, 3, 1, 2).contiguous()
    conjugate_maps = maps.conj().resolve_conj()
    rows, columns = map(_build_inverse_dft, maps.shape[2:], calibration.shape[1:])
    residual = calibration / calibration.norm()
    direction = maps.new_zeros(len(maps), 1, *maps.shape[2:])
    previous_energy = math.inf
    for _ in range(FIT_ITERATION_COUNT):
        gradient = (conjugate_maps * (rows @ residual @ columns.T)).sum(dim=1, keepdim=True)
        energy = float(_compute_energy(gradient).sum())
        if energy < 1e-12:
            break
        direction = gradient + energy / previous_energy * direction
        change = rows.mH @ (maps * direction).sum(dim=0) @ columns.conj()
        residual = residual - energy / _compute_energy(change).sum() * change
        previous_energy = energy
    return float(_compute_energy(residual).sum())


def _blur_periodic(operators: Tensor) -> Tensor:
    rows, columns = (
        torch.exp(-2 * (math.pi * BLUR_SIGMA * torch.fft.fftfreq(size)).square())
        for size in operators.shape[:2]
    )
    spectrum = torch.fft.fft2(operators, dim=(0, 1)) * torch.outer(rows, columns)[..., None, None]
    blurred: Tensor = torch.fft.ifft2(spectrum, dim=(0, 1))
    return blurred


def _compute_energy(vectors: Tensor) -> Tensor:
    return torch.view_as_real(vectors.resolve_conj()).square().sum(dim=(-2, -1))


def _compute_projected_energy(unit_vectors: Tensor, vectors: Tensor) -> Tensor:
    return _compute_energy((unit_vectors.conj() * vectors).sum(dim=-1, keepdim=True))


def _build_inverse_dft(pixel_count: int, sample_count: int) -> Tensor:
    positions = torch.arange(pixel_count)[:, None] - pixel_count // 2
    frequencies = torch.arange(sample_count) - sample_count // 2
    return torch.exp(2j * math.pi / pixel_count * positions * frequencies) / math.sqrt(pixel_count)


def _build_windowed_dft(pixel_count: int, sample_count: int) -> Tensor:
    window = torch.hann_window(sample_count + 2, periodic=False)[1:-1]
    return _build_inverse_dft(pixel_count, sample_count) * window
