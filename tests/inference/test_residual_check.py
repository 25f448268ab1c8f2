"""Every result is compared with its data."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_centred_fft, make_coil_maps

import napari_unrolled_cs as ucs
from napari_unrolled_cs.methods.ufc_net.network import CompactUFCNet


@pytest.fixture(scope="module")
def wrong_maps_kspace(complex_phantom):
    maps = make_coil_maps(complex_phantom.shape)
    return ucs.KSpace(compute_centred_fft(maps * complex_phantom), None, 0, maps[::-1].conj())


@pytest.fixture
def broken_network(monkeypatch):
    iterate_solutions = CompactUFCNet.iterate_solutions

    def iterate_dimmed(*arguments):
        return (0.9 * x for x in iterate_solutions(*arguments))

    monkeypatch.setattr(CompactUFCNet, "iterate_solutions", iterate_dimmed)


def test_a_good_result_passes(result):
    assert result.report["residual_check"]["passed"]
    assert result.report["notes"] == []


def test_a_gross_misfit_is_an_error_that_names_the_causes(wrong_maps_kspace):
    with pytest.raises(ucs.Error, match=r"coil maps.*residual_check='report'"):
        ucs.reconstruct(wrong_maps_kspace)


@pytest.mark.parametrize("options", [{"residual_check": "report"}, {"method": "ufc-net"}])
def test_the_image_is_returned_on_request_with_the_failed_check(wrong_maps_kspace, options):
    report = ucs.reconstruct(wrong_maps_kspace, **options).report
    assert report["method"] == "ufc-net"
    assert not report["residual_check"]["passed"]
    assert "does not explain" in report["notes"][-1]


def test_only_the_first_frame_decides_on_an_error(wrong_maps_kspace, complex_phantom):
    fitting_frame = compute_centred_fft(wrong_maps_kspace.coil_maps * complex_phantom)
    stack = replace(
        wrong_maps_kspace, data=np.stack([fitting_frame, wrong_maps_kspace.data]), coil_axis=1
    )
    assert ucs.reconstruct(stack, noise=0.001).report["residual_check"]["failed_frames"] == 1


@pytest.mark.usefixtures("broken_network")
def test_a_default_method_that_fails_gives_way_and_its_recipe_does_too(measurement):
    result = ucs.reconstruct(measurement)
    assert result.report["method"] == "linear"
    assert result.report["residual_check"]["passed"]
    assert "ufc-net did not explain" in result.report["notes"][-1]
    expected_image = ucs.reconstruct(measurement, "linear").image
    np.testing.assert_allclose(result.image, expected_image, atol=1e-5)
    repeated = ucs.reconstruct(measurement, recipe=result.recipe)
    np.testing.assert_array_equal(repeated.image, result.image)


def test_a_region_is_not_checked(measurement):
    assert ucs.reconstruct(measurement, part=np.s_[:32, :32]).report["method"] == "ufc-net"


@pytest.mark.parametrize("coil_count", [1, 4])
def test_mask_that_includes_unmeasured_samples_is_a_gross_misfit(complex_phantom, coil_count):
    kspace = ucs.simulate(complex_phantom, "mri", mask="cartesian", ratio=0.3, coils=coil_count)
    wrong_kspace = replace(kspace, mask=np.ones(kspace.grid))
    with pytest.raises(ucs.Error, match="the mask"):
        ucs.reconstruct(wrong_kspace)
    assert "exactly zero" in str(ucs.reconstruct(wrong_kspace, "linear").report)


def test_zero_padding_and_spectral_zeros_do_not_contradict_a_mask(complex_phantom):
    partial_fourier = compute_centred_fft(complex_phantom)
    partial_fourier[:, 32:] = 0
    square = compute_centred_fft(np.pad(np.ones((16, 16)), 24))
    for data in (partial_fourier, square, np.zeros((8, 8), complex)):
        assert not ucs.KSpace(data, np.ones(data.shape)).has_unmeasured_samples


def test_guide_of_another_scene_fails_the_check(camera_image):
    pair = ucs.simulate(np.stack([camera_image, camera_image**2]), "pair", factor=4, response="pan")
    assert ucs.reconstruct(pair, steps=2).report["residual_check"]["passed"]
    report = ucs.reconstruct(replace(pair, guide=pair.guide[..., ::-1, :]), steps=2).report
    assert not report["residual_check"]["passed"]
    assert "not aligned" in report["notes"][-1]
