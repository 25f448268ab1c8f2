"""Theoretical PSFs of fluorescence microscopes, from the scalar Gibson-Lanni model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np
from scipy import special

from napari_unrolled_cs.core.errors import Error

MICROSCOPES = ("widefield", "confocal", "spinning-disk", "light-sheet")
DEFAULT_EXCITATION_RATIO = 0.92
MAX_DEFAULT_RADIUS = 64
MAX_EXTENT_IN_WAVELENGTHS = 2000
RADIAL_SAMPLES_PER_AIRY_RADIUS = 24


@dataclass(frozen=True)
class _Optics:
    """An objective and a sample at one wavelength. Lengths are in micrometres."""

    numerical_aperture: float
    wavelength: float
    immersion_index: float
    sample_index: float
    depth: float

    @property
    def airy_radius(self) -> float:
        return 0.61 * self.wavelength / self.numerical_aperture

    @property
    def axial_fwhm(self) -> float:
        axial_index = math.sqrt(self.immersion_index**2 - self.numerical_aperture**2)
        return 0.886 * self.wavelength / (self.immersion_index - axial_index)

    def compute_intensity(self, z: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Return the (Z, R) intensity, where `z` is the stage position past the coverslip."""
        wavenumber = 2 * math.pi / self.wavelength
        aperture = self.numerical_aperture
        if self.depth > 0:  # Supercritical light is evanescent in the sample.
            aperture = min(aperture, math.hypot(self.sample_index, 2 / (wavenumber * self.depth)))
        max_path = aperture * radii.max() + self.immersion_index * (np.abs(z).max() + self.depth)
        nodes, weights = special.roots_legendre(64 + int(0.5 * wavenumber * max_path))
        max_angle = math.asin(aperture / self.immersion_index)
        angles = (nodes + 1) * max_angle / 2
        lateral = self.immersion_index * np.sin(angles)
        axial = self.immersion_index * np.cos(angles)
        sample_axial = np.sqrt(self.sample_index**2 - lateral**2 + 0j)
        pupil = np.exp(1j * wavenumber * (self.depth * sample_axial - z[:, None] * axial))
        pupil *= max_angle * weights * lateral * axial
        bessel = special.j0(wavenumber * lateral[:, None] * radii)
        return (pupil.real @ bessel) ** 2 + (pupil.imag @ bessel) ** 2

    def find_focus(self) -> float:
        """Return the stage position of the highest on-axis intensity."""
        if self.depth == 0 or self.sample_index == self.immersion_index:
            return self.depth
        paraxial_focus = self.depth * self.immersion_index / self.sample_index
        radius = 3 * abs(paraxial_focus - self.depth) + self.axial_fwhm
        z = paraxial_focus + np.arange(-radius, radius, self.axial_fwhm / 8)
        focus = z[self.compute_intensity(z, np.zeros(1)).argmax()]
        z = focus + np.linspace(-1, 1, 65) * self.axial_fwhm / 8
        return float(z[self.compute_intensity(z, np.zeros(1)).argmax()])


def compute_psf(
    spacing: Sequence[float],
    numerical_aperture: float,
    wavelength: float,
    refractive_index: float,
    microscope: str = "widefield",
    shape: Sequence[int] | None = None,
    *,
    sample_refractive_index: float | None = None,
    depth: float = 0.0,
    excitation_wavelength: float | None = None,
    pinhole_diameter: float = 1.0,
    pinhole_pitch: float = 5.0,
    sheet_thickness: float = 2.0,
) -> np.ndarray:
    """Compute the PSF of a fluorescence microscope, integrated over the area of each pixel.

    Parameters
    ----------
    spacing
        ``(y, x)`` or ``(z, y, x)`` in micrometres. ``z`` is the step of the stage.
    numerical_aperture
        The numerical aperture of the detection objective.
    wavelength
        The emission wavelength in nm.
    refractive_index
        The refractive index of the immersion medium.
    microscope
        "widefield", "confocal", "spinning-disk" or "light-sheet".
    shape
        The shape of the result. By default it follows the optics, up to 129 along each axis.
    sample_refractive_index
        The refractive index of the sample; by default that of the immersion medium.
    depth
        The distance of the emitter from the coverslip in micrometres. With an index mismatch it
        causes spherical aberration. The plane index increases away from the coverslip; flip the
        first axis for a stack that was acquired in the other direction.
    excitation_wavelength
        In nm, for "confocal" and "spinning-disk"; by default 0.92 times `wavelength`.
    pinhole_diameter
        In Airy units of the emission, for "confocal" and "spinning-disk".
    pinhole_pitch
        The distance between the pinholes of a spinning disk, in pinhole diameters.
    sheet_thickness
        The FWHM of a Gaussian light sheet in micrometres.

    Returns
    -------
    numpy.ndarray
        float32 with unit sum. The best focus is at ``shape // 2``.

    References
    ----------
    Gibson and Lanni, J. Opt. Soc. Am. A 9, 154 (1992).
    """
    if microscope not in MICROSCOPES:
        raise Error(f"microscope must be one of {', '.join(MICROSCOPES)}, got {microscope!r}.")
    if np.shape(spacing) not in ((2,), (3,)):
        raise Error(f"spacing must be (y, x) or (z, y, x) in micrometres, got {spacing!r}.")
    for step in spacing:
        _require_range("spacing", step, 0.001, 100, " micrometres")
    _require_range("wavelength", wavelength, 100, 3000, " nm")
    if sample_refractive_index is None:
        sample_refractive_index = refractive_index
    if excitation_wavelength is None:
        excitation_wavelength = DEFAULT_EXCITATION_RATIO * wavelength
    _require_range("excitation_wavelength", excitation_wavelength, 90, 3000, " nm")
    _require_range("refractive_index", refractive_index, 1, 2.5)
    _require_range("sample_refractive_index", sample_refractive_index, 1, 2.5)
    _require_range("numerical_aperture", numerical_aperture, 0.01, 2)
    _require_range("depth", depth, 0, 1000, " micrometres")
    _require_range("pinhole_diameter", pinhole_diameter, 0.05, 20, " Airy units")
    _require_range("pinhole_pitch", pinhole_pitch, 1, 100, " pinhole diameters")
    _require_range("sheet_thickness", sheet_thickness, 0.1, 1000, " micrometres")
    if numerical_aperture >= refractive_index:
        raise Error(
            f"numerical_aperture={numerical_aperture} must be below the immersion medium's "
            f"refractive_index={refractive_index} (air 1.0, water 1.33, oil 1.515)."
        )
    emission = _Optics(
        numerical_aperture, wavelength / 1000, refractive_index, sample_refractive_index, depth
    )
    if shape is None:
        shape = _compute_default_shape(emission, spacing, microscope, sheet_thickness)
    if np.shape(shape) != np.shape(spacing) or not all(
        isinstance(size, Integral) and size > 0 for size in shape
    ):
        raise Error(f"shape must be {len(spacing)} positive integers, as spacing, got {shape!r}.")

    z: np.ndarray = np.zeros(1)
    if len(shape) == 3:
        z = (np.arange(shape[0]) - shape[0] // 2) * spacing[0]
    pinhole_radius = pinhole_diameter * emission.airy_radius
    max_radius = math.hypot(*((np.array(shape[-2:]) // 2 + 1) * spacing[-2:])) + pinhole_radius
    if max(max_radius, np.abs(z).max()) > MAX_EXTENT_IN_WAVELENGTHS * emission.wavelength:
        raise Error(
            f"shape={tuple(shape)} at spacing={tuple(spacing)} exceeds a radius of "
            f"{MAX_EXTENT_IN_WAVELENGTHS} wavelengths. Check that spacing is in micrometres."
        )
    radial_step = emission.airy_radius / RADIAL_SAMPLES_PER_AIRY_RADIUS
    radii = np.arange(0, max_radius + radial_step, radial_step)
    stage_positions = z + emission.find_focus()
    profiles = emission.compute_intensity(stage_positions, radii)
    if microscope == "light-sheet":
        profiles *= np.exp(-4 * math.log(2) * (z[:, None] / sheet_thickness) ** 2)
    elif microscope != "widefield":
        excitation = replace(emission, wavelength=excitation_wavelength / 1000)
        illumination = excitation.compute_intensity(stage_positions, radii)
        if microscope == "confocal":
            profiles = illumination * _convolve_disk(profiles, radii, pinhole_radius)
        else:
            profiles *= _convolve_pinhole_array(
                illumination, radii, pinhole_radius, pinhole_pitch, excitation
            )
    psf = _integrate_pixels(profiles, radii, shape[-2:], spacing[-2:]).reshape(shape)
    return (psf / psf.sum()).astype(np.float32)


def _require_range(name: str, value: float, minimum: float, maximum: float, unit: str = "") -> None:
    if not isinstance(value, Real) or not minimum <= value <= maximum:
        raise Error(f"{name} must be from {minimum} to {maximum}{unit}, got {value!r}.")


def _compute_default_shape(
    optics: _Optics, spacing: Sequence[float], microscope: str, sheet_thickness: float
) -> tuple[int, ...]:
    aberration_length = optics.depth * abs(optics.immersion_index / optics.sample_index - 1)
    fwhm_count = {"widefield": 20, "confocal": 3}.get(microscope, 8)
    axial_radius = fwhm_count * optics.axial_fwhm + aberration_length
    if microscope == "light-sheet":
        axial_radius = min(axial_radius, 1.5 * sheet_thickness)
    lateral_radius = (4 if microscope == "confocal" else 8) * optics.airy_radius
    if len(spacing) == 3 and microscope != "confocal":
        angle = math.asin(optics.numerical_aperture / optics.immersion_index)
        lateral_radius = max(lateral_radius, axial_radius * min(math.tan(angle), 1.25))
    radii = np.array([axial_radius, lateral_radius, lateral_radius])[-len(spacing) :] / spacing
    return tuple(2 * min(math.ceil(radius), MAX_DEFAULT_RADIUS) + 1 for radius in radii)


def _convolve_disk(profiles: np.ndarray, radii: np.ndarray, disk_radius: float) -> np.ndarray:
    """Convolve (Z, R) radial profiles with a disk, from the arc of each ring that it covers."""
    result = np.empty_like(profiles)
    step = radii[1]
    for index, distance in enumerate(np.maximum(radii, 1e-6 * step)):
        start, stop = np.searchsorted(
            radii, [distance - disk_radius - step, distance + disk_radius + step]
        )
        rings = radii[start:stop, None] + step * np.linspace(-0.48, 0.48, 25)
        rings = np.maximum(rings, 1e-6 * step)
        cosine = (rings**2 + distance**2 - disk_radius**2) / (2 * rings * distance)
        areas = 2 * step * (rings * np.arccos(np.clip(cosine, -1, 1))).mean(axis=1)
        result[:, index] = profiles[:, start:stop] @ areas
    return result


def _convolve_pinhole_array(
    profiles: np.ndarray, radii: np.ndarray, pinhole_radius: float, pitch: float, optics: _Optics
) -> np.ndarray:
    """Convolve with one pinhole, and with the mean transmission of the disk outside its cell."""
    cell_radius = 1.05 * pitch * pinhole_radius  # The disk with the area of a hexagonal cell.
    # Parseval's theorem gives the flux of a plane, which is independent of the defocus.
    peak = replace(optics, depth=0.0).compute_intensity(np.zeros(1), np.zeros(1)).item()
    flux = peak * optics.wavelength**2 / (math.pi * optics.numerical_aperture**2)
    crosstalk = np.maximum(flux - _convolve_disk(profiles, radii, cell_radius), 0)
    transmission = (pinhole_radius / cell_radius) ** 2
    return _convolve_disk(profiles, radii, pinhole_radius) + transmission * crosstalk


def _integrate_pixels(
    profiles: np.ndarray, radii: np.ndarray, shape: Sequence[int], spacing: Sequence[float]
) -> np.ndarray:
    """Integrate (Z, R) radial profiles over the pixels of one quadrant, and mirror it."""
    counts = [min(math.ceil(step / (3 * radii[1])), 65) for step in spacing]
    y, x = (
        (np.arange(size // 2 + 1)[:, None] + (np.arange(count) + 0.5) / count - 0.5) * step
        for size, count, step in zip(shape, counts, spacing, strict=True)
    )
    distances = np.hypot(y[:, None, :, None], x[None, :, None, :])
    quadrant = np.stack([np.interp(distances, radii, row).mean(axis=(2, 3)) for row in profiles])
    rows, columns = (np.abs(np.arange(size) - size // 2) for size in shape)
    return quadrant[:, rows[:, None], columns]
