"""Computed PSFs and bead averaging."""

import numpy as np
import pytest
from scipy import special

import napari_unrolled_cs as ucs
from napari_unrolled_cs import Error, average_beads, compute_psf
from napari_unrolled_cs.modalities.restoration.psf_geometry import measure_fwhm
from napari_unrolled_cs.modalities.restoration.psf_model import MICROSCOPES


def make_gaussian(shape, sigma, offset=0.0):
    coordinates = np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) // 2 - offset
    values = np.exp(-0.5 * np.square(coordinates / sigma).sum(axis=-1))
    return values / values.sum()


@pytest.mark.parametrize("shape", [(90, 90), (25, 90, 90)])
def test_beads_are_aligned_and_aggregates_rejected(shape):
    rng = np.random.default_rng(0)
    sigma = np.array([2.0, 1.3, 1.3])[-len(shape) :]
    offsets = np.array([(0, y, x) for y in (-26, 0, 26) for x in (-26, 0, 26)])[:, -len(shape) :]
    offsets = offsets + rng.uniform(-0.5, 0.5, offsets.shape)
    scene = sum(make_gaussian(shape, sigma, offset) for offset in offsets)
    scene += 3 * make_gaussian(shape, sigma, offsets[0])
    stack = rng.poisson(100 + 4000 * scene / scene.max())
    stack[(12, 32, 32)[-len(shape) :]] = 5000
    result = average_beads(stack)
    assert len(result.positions) == 8
    assert result.rejected_counts["outlier"] == 1
    errors = result.positions[:, None] - np.array(shape) // 2 - offsets
    assert np.abs(errors).max(axis=2).min(axis=1).max() < 0.15
    np.testing.assert_allclose(measure_fwhm(result.psf), 2.355 * sigma, rtol=0.03)


def test_noise_contains_no_beads():
    with pytest.raises(Error, match="No bead"):
        average_beads(np.random.default_rng(0).poisson(100, (64, 64)))


def test_focal_plane_is_airy_pattern():
    psf = compute_psf((0.02, 0.02), 1.2, 500, 1.33, shape=(64, 65))
    argument = 2 * np.pi * 1.2 / 0.5 * 0.02 * np.arange(1, 33)
    expected = (2 * special.j1(argument) / argument) ** 2
    np.testing.assert_allclose(psf[32, 33:] / psf.max(), expected, atol=0.004)


def test_index_mismatch_matches_fourier_propagation():
    options = {"sample_refractive_index": 1.33, "depth": 10}
    psf = compute_psf((0.1, 0.02, 0.02), 1.2, 500, 1.515, shape=(31, 1, 1), **options).ravel()
    lateral_squared = np.add.outer(*[np.linspace(0, 1.2, 120) ** 2] * 2)
    lateral_squared = lateral_squared[lateral_squared < 1.2**2]
    z = np.arange(10, 16, 0.02)[:, None]
    path = 10 * np.sqrt(1.33**2 - lateral_squared) - z * np.sqrt(1.515**2 - lateral_squared)
    intensity = np.abs(np.exp(4j * np.pi * path).sum(axis=1)) ** 2
    expected = intensity[intensity.argmax() + 5 * np.arange(-15, 16)]
    np.testing.assert_allclose(psf / psf.max(), expected / expected.max(), atol=0.02)


def test_closed_pinhole_squares_widefield_psf():
    optics = ((0.1, 0.02, 0.02), 1.2, 500, 1.33)
    expected = compute_psf(*optics, shape=(9, 21, 21)) ** 2
    actual = compute_psf(
        *optics, "confocal", (9, 21, 21), pinhole_diameter=0.05, excitation_wavelength=500
    )
    np.testing.assert_allclose(actual / actual.max(), expected / expected.max(), atol=0.01)


@pytest.mark.parametrize("microscope", MICROSCOPES)
def test_psf_is_centered_and_sections_optically(microscope):
    psf = compute_psf((0.25, 0.1, 0.1), 1.1, 520, 1.33, microscope, (16, 64, 63))
    assert np.unravel_index(psf.argmax(), psf.shape) == (8, 32, 31)
    assert psf.sum() == pytest.approx(1, abs=1e-5)
    assert (psf[0].sum() > 0.8 * psf[8].sum()) == (microscope == "widefield")


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (((0.1, 0.1), 1.4, 0.52, 1.515), "wavelength"),
        (((130, 130), 1.4, 520, 1.515), "spacing"),
        (((0.1, 0.1), 1.4, 520, 1.33), "numerical_aperture"),
        (((0.1, 0.1), 1.2, 520, 1.33, "sted"), "microscope"),
        (((0.1, 0.1), 1.2, 520, 1.33, "confocal", (3, 3, 3)), "shape"),
    ],
)
def test_invalid_optics_are_named(arguments, name):
    with pytest.raises(Error, match=name):
        compute_psf(*arguments)


def test_read_averages_the_beads_of_a_psf_image():
    scene = sum(make_gaussian((64, 64), 1.5, offset) for offset in ((-14, -13.5), (13.3, 14)))
    beads = np.random.default_rng(0).poisson(100 + 1e5 * scene)
    measurement = ucs.read(np.ones((32, 32)), psf=beads, beads=True)
    np.testing.assert_allclose(measure_fwhm(measurement.kernels[0]), 2.355 * 1.5, rtol=0.03)
    assert "mean of 2 beads" in measurement.notes[0]
