from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import compute_psnr, compute_relative_error
from scipy import ndimage
from skimage import transform

import napari_unrolled_cs as ucs
from napari_unrolled_cs.methods.deep_decoder.gates import RefinementUnits
from napari_unrolled_cs.methods.deep_decoder.paper_fit import PaperFit
from napari_unrolled_cs.methods.deep_decoder.paper_network import SCHEDULES, PaperDecoder
from napari_unrolled_cs.modalities.fusion import resampling
from napari_unrolled_cs.operators.physics import build_first_operator

SHORT_FIT = {"steps": 12}
ALL_UNITS = RefinementUnits(range(6), range(6))


@pytest.fixture(scope="module")
def scene():
    """Seven bands of 128x128 pixels."""
    return ucs.sample("snapshot").reference[::4, 20:148, 60:188].astype(float)


@pytest.fixture(scope="module")
def pair(scene):
    return ucs.ImagePair(bin_pixels(scene, 4), scene[1:6].mean(axis=0), reference=scene)


def bin_pixels(cube, factor):
    return cube.reshape(len(cube), -1, factor, cube.shape[2] // factor, factor).mean(axis=(2, 4))


def test_decoder_beats_closed_form_which_beats_bicubic(pair, scene):
    result = ucs.reconstruct(pair, steps=150)
    linear_error = compute_relative_error(ucs.reconstruct(pair, "linear").image, scene)
    bicubic = transform.resize(pair.data, scene.shape, order=3, mode="edge")
    assert result.report["method"] == "guided-deep-decoder"
    assert compute_relative_error(result.image, scene) < linear_error
    assert linear_error < 0.5 * compute_relative_error(bicubic, scene)
    band_means = scene.mean(axis=(1, 2))
    np.testing.assert_allclose(result.image.mean(axis=(1, 2)), band_means, rtol=1e-3)
    band_errors = np.mean((result.image - scene) ** 2, axis=(1, 2))
    assert result.report["rmse"] == pytest.approx(band_errors.mean() ** 0.5, rel=1e-3)
    expected_ergas = 25 * (band_errors / band_means**2).mean() ** 0.5
    assert result.report["ergas"] == pytest.approx(expected_ergas, rel=1e-3)
    assert {"psnr", "ssim", "spectral_angle"} <= result.report.keys()
    assert len(result.gates) == 6
    for gate in result.gates.values():
        assert gate.shape == (128, 128)
        assert 0 < gate.min() < gate.max() <= 1


def test_report_without_reference_scores_both_inputs(pair):
    result = ucs.reconstruct(pair.replace_metadata(reference=None), "linear")
    assert result.report["misfit"] < 1e-3
    assert result.report["guide_misfit"] < 0.01
    assert 0.8 < result.report["qnr"] < 1
    assert "psnr" not in result.report
    assert np.abs(result.residual).max() < 0.01
    assert 0 < ucs.wald_scores(result)["rmse"] < pair.data.std() / 3


def test_fit_is_reproducible_and_scale_equivariant(pair):
    image, repeated_image, other_seed_image = (
        ucs.reconstruct(pair, seed=seed, **SHORT_FIT).image for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(image, repeated_image)
    assert not np.array_equal(image, other_seed_image)
    scaled_pair = ucs.ImagePair(1e9 * pair.data, 1e-5 * pair.guide)
    scaled_image = ucs.reconstruct(scaled_pair, seed=1, **SHORT_FIT).image
    assert compute_relative_error(scaled_image / 1e9, image) < 1e-3


def test_tiled_result_matches_untiled(pair):
    untiled, tiled = (ucs.reconstruct(pair, tile=size, **SHORT_FIT).image for size in (512, 33))
    assert np.abs(untiled - tiled).max() < 1e-5


def test_time_limit_ends_fit(pair):
    assert ucs.reconstruct(pair, seconds=0.05, steps=10**6).report["steps"] < 10**4


def test_cancelled_fit_is_as_good_as_closed_form(pair, scene):
    session = ucs.start(pair)
    steps = session.steps()
    next(done for done, _ in steps if done == 5)
    steps.close()
    linear_error = compute_relative_error(ucs.reconstruct(pair, "linear").image, scene)
    assert compute_relative_error(session.result().image, scene) < 1.01 * linear_error


@pytest.mark.parametrize("downsampling", ["area", "bicubic", 0.3])
def test_registration_estimates_blur_shift_and_response(scene, downsampling):
    row_matrix, column_matrix = (
        resampling.make_downsampling_matrix(
            downsampling, resampling.compute_pixel_centres(32, 4, shift), 4, 128
        )
        for shift in (0.8, -0.5)
    )
    response = np.array([[0, 1, 3, 3, 2, 1, 0]]) / 10
    data = resampling.apply_separable(row_matrix, column_matrix, scene)
    guide = np.tensordot(response, scene, 1)
    calibrated = ucs.reconstruct(ucs.ImagePair(data, guide), "linear").measurement
    assert calibrated.downsampling == downsampling
    np.testing.assert_allclose(calibrated.correction, [0.8, 0.8, -0.5, -0.5], atol=0.06)
    predicted_guide = np.tensordot(calibrated.response, scene, 1)
    assert compute_relative_error(predicted_guide, calibrated.guide) < 0.01


def test_bicubic_downsampling_uses_keys_kernel():
    centres = resampling.compute_pixel_centres(10, 4)
    row = resampling.make_downsampling_matrix("bicubic", centres, 4, 40).toarray()[5]
    t = np.abs(np.arange(16) - 7.5) / 4
    kernel = np.where(t <= 1, 1.5 * t**3 - 2.5 * t**2 + 1, -0.5 * t**3 + 2.5 * t**2 - 4 * t + 2)
    np.testing.assert_allclose(row, np.pad(kernel / kernel.sum(), (14, 10)), atol=1e-12)


def test_172_bands_with_9_guide_channels_beat_bicubic(scene):
    cube = ndimage.zoom(scene[:, :64, :64], (172 / 7, 1, 1), order=1)
    cube *= np.linspace(1, 30, 172)[:, None, None]
    guide = np.stack([bands.mean(axis=0) for bands in np.array_split(cube, 9)])
    data = bin_pixels(cube, 4)
    result = ucs.reconstruct(ucs.ImagePair(data, guide), **SHORT_FIT)
    bicubic_error = compute_relative_error(transform.resize(data, cube.shape, order=3), cube)
    assert compute_relative_error(result.image, cube) < 0.1 * bicubic_error


def test_denoising_stops_early_and_keeps_features_absent_from_guide(scene):
    clean = scene[:3, :56, :56] ** 0.5
    guide = np.roll(clean, 1, axis=0) ** 0.5
    clean[:, 40:46, 40:46] += 1
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    result = ucs.reconstruct(ucs.ImagePair(noisy, guide), steps=20_000)
    assert result.report["steps"] < 5000
    assert result.report["noise"] == pytest.approx(0.1, rel=0.15)
    assert compute_relative_error(result.image, clean) < compute_relative_error(noisy, clean) / 3
    assert (result.image - clean)[:, 41:45, 41:45].mean() > -0.2


@pytest.mark.parametrize(
    ("task", "channel_count", "band_count", "parameter_count"),
    [
        ("hyperspectral", 3, 31, 245_151),
        ("pansharpening", 1, 8, 479_496 - 64),
        ("denoising", 3, 3, 121_187),
    ],
)
def test_paper_network_has_published_parameter_count(
    task, channel_count, band_count, parameter_count
):
    network = PaperDecoder(channel_count, band_count, SCHEDULES[task], ALL_UNITS)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameter_count
    output = network(torch.rand(1, channel_count, 35, 41), torch.rand(1, band_count, 2, 2))
    output.square().sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize(("factor", "response"), [(4, "pan"), (4, "rgb"), (1, "rgb")])
def test_paper_preset_fits_each_task(scene, factor, response):
    pair = ucs.simulate(scene[:, 40:76, 40:76], "pair", factor=factor, response=response)
    initial, fitted = (
        ucs.reconstruct(pair, "guided-deep-decoder", preset="paper", steps=steps)
        for steps in (1, 18)
    )
    initial_psnr = compute_psnr(initial.image, pair.reference)
    assert compute_psnr(fitted.image, pair.reference) > initial_psnr + 4
    assert len(fitted.gates) == 11


def test_paper_preset_rolls_back_after_loss_spike(scene):
    pair = ucs.simulate(scene[:3, :33, :33], "pair", factor=1)
    operator, _ = build_first_operator(pair, torch.device("cpu"))
    fit = PaperFit(operator, torch.tensor(pair.data).float()[None], "denoising", ALL_UNITS, 0)
    fit._step_count = 955
    for _ in range(45):
        fit.take_step(0)
    fit.network.head.bias.data += 50
    fit.take_step(0)
    assert fit.network.head.bias.abs().max() < 1


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_refinement_units_are_selected_by_level(pair, preset):
    result = ucs.reconstruct(
        pair, preset=preset, steps=1, upsampling_units=False, feature_units=[0, 2]
    )
    assert list(result.gates) == ["feature gate 0", "feature gate 2"]


def test_stack_of_pairs_is_fused_frame_by_frame(pair, scene):
    data = np.stack([pair.data, pair.data[..., ::-1]])
    guide = np.stack([pair.guide, pair.guide[:, ::-1]])[:, None]
    result = ucs.reconstruct(ucs.ImagePair(data, guide), **SHORT_FIT)
    assert compute_relative_error(result.image, np.stack([scene, scene[..., ::-1]])) < 0.08
    assert result.gates["feature gate 0"].shape == (2, 128, 128)


def test_general_method_accepts_pair(pair, scene):
    cropped_pair = ucs.ImagePair(pair.data[:, :12, :12], pair.guide[..., :48, :48])
    image = ucs.reconstruct(cropped_pair, "spline-pnp", iterations=2).image
    assert compute_relative_error(image, scene[:, :48, :48]) < 0.2


def test_unrelated_guide_is_ignored_and_reported(pair, scene):
    guide = np.random.default_rng(0).random((128, 128))
    result = ucs.reconstruct(ucs.ImagePair(pair.data, guide), **SHORT_FIT)
    bicubic_error = compute_relative_error(transform.resize(pair.data, scene.shape, order=3), scene)
    assert compute_relative_error(result.image, scene) < bicubic_error
    assert "hardly fits" in str(result.report)


def test_constant_data_give_constant_image(pair):
    constant_pair = ucs.ImagePair(np.full((2, 8, 8), 5), np.ones((32, 32)))
    assert np.ptp(ucs.reconstruct(constant_pair, **SHORT_FIT).image) < 1e-3
    zero_pair = ucs.ImagePair(0 * pair.data, pair.guide)
    assert not ucs.reconstruct(zero_pair, **SHORT_FIT).image.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"guide": np.ones((8, 8))}, "Swap"),
        ({"guide": np.ones((128, 128, 3))}, "cannot be one scene"),
        ({"grid": (4, 4, 500, -20)}, "do not overlap.*500 rows and -20 columns"),
        ({"response": np.ones((2, 5))}, "1×7"),
        ({"downsampling": 3}, "MTF gain"),
    ],
)
def test_invalid_pair_raises(pair, changes, message):
    with pytest.raises(ucs.Error, match=message):
        replace(pair, reference=None, **changes)
