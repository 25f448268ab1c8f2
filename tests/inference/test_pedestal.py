"""A constant added to the scene is added to the result."""

import numpy as np
import pytest

import napari_unrolled_cs as ucs
from napari_unrolled_cs.inference.pedestal import estimate_dark_level

SIMULATIONS = {
    "blur": {"psf": 1.2, "noise": 0.01},
    "inpaint": {},
    "downsample": {},
    "block-cs": {"ratio": 0.25, "matrix": "gaussian"},
    "mri": {"ratio": 0.3, "noise": 0.005},
}


def compute_error(scene, kind, offset, **options):
    measurement = ucs.simulate(scene + offset, kind, **SIMULATIONS[kind] | options)
    result = ucs.reconstruct(measurement.replace_metadata(noise=None, reference=None))
    return 10 * np.log10(np.mean(np.abs(result.image - offset - scene) ** 2))


@pytest.mark.parametrize("offset", [100, -100])
@pytest.mark.parametrize("kind", SIMULATIONS)
def test_an_offset_of_a_hundred_times_the_contrast_costs_little(camera_image, kind, offset):
    plain_error = compute_error(camera_image, kind, 0)
    assert compute_error(camera_image, kind, offset) < plain_error + 0.3


def test_the_zero_padding_of_partial_blocks_gets_no_pedestal(camera_image):
    scene = camera_image[:85, :110]
    assert compute_error(scene, "block-cs", 100) < compute_error(scene, "block-cs", 0) + 0.5


def test_a_complex_image_has_a_complex_pedestal(camera_image):
    phase = 0.6 + 0.8j
    plain_error = compute_error(phase * camera_image, "mri", 0)
    assert compute_error(phase * camera_image, "mri", 100 * phase) < plain_error + 0.5


def test_the_report_and_the_diagnostics_are_in_the_units_of_the_data(camera_image):
    measurement = ucs.simulate(camera_image + 100, "blur", psf=1.2, noise=0.01)
    result = ucs.reconstruct(measurement)
    expected_misfit = np.linalg.norm(result.residual) / np.linalg.norm(measurement.data)
    assert result.report["misfit"] == pytest.approx(expected_misfit, rel=0.01)
    assert result.report["channels"][0]["pedestal"] == pytest.approx(100, abs=0.2)
    assert result.report["scale"] == pytest.approx(101, abs=0.3)
    np.testing.assert_allclose(ucs.iterates(result)[-1], result.image, atol=1e-3)
    assert ucs.uncertainty(result, runs=1).mean() < 0.05
    assert np.abs(ucs.added_detail(result)).mean() < 0.05


def test_an_ordinary_image_has_no_pedestal(camera_image):
    assert estimate_dark_level(camera_image) == 0
