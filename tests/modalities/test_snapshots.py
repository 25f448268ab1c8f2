"""Reconstruction of coded snapshots: CASSI and video."""

import json
import re

import numpy as np
import pytest
import skimage.data
import torch
from helpers import compute_psnr, measure_cassi_reference, run_python, shift_mask
from scipy import ndimage
from skimage.metrics import structural_similarity

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core import colour
from napari_unrolled_cs.methods.dpu.network import CompactDPU
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.weights import cards, registry

RNG = np.random.default_rng(0)
BASELINES = ["gap-tv", "twist", "fpc", "linear"]


@pytest.fixture(scope="module")
def large_cube():
    """28 bands of 112x112 pixels: enough patches to estimate the noise, and two strips."""
    return ucs.sample("snapshot").reference[:, 16:128, 64:176]


def make_patch_cube():
    """28 bands of flat patches, each with its own smooth spectrum."""
    rng = np.random.default_rng(1)
    spectra = 0.8 * np.exp(
        -(((np.arange(28)[:, None, None] - rng.uniform(0, 28, (3, 4))) / 12) ** 2)
    )
    return spectra.repeat(16, axis=1).repeat(24, axis=2)


def make_clip(camera_image, frame_count):
    return np.stack([camera_image[10:58, offset : offset + 64] for offset in range(frame_count)])


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("step", [1, 2, -1, 1.5, -1.5])
@pytest.mark.parametrize("shape", [(8, 9, 12), (31, 10, 7)])
def test_any_dispersion_matches_the_reference_loop(shape, step, axis):
    cube = RNG.random(shape)
    mask = RNG.random(shape[1:])
    data = measure_cassi_reference(cube, mask, step, axis)
    simulated = ucs.simulate(cube, "cassi", mask=mask, step=step, axis=axis, band_axis=0)
    np.testing.assert_allclose(simulated.data, data, atol=1e-12)
    result = ucs.reconstruct(ucs.Snapshot(data, mask, step, axis=axis, noise=1), "linear")
    assert result.image.shape == shape
    np.testing.assert_allclose(
        result.residual, data - measure_cassi_reference(result.image, mask, step, axis), atol=1e-4
    )


def test_the_result_is_equivariant_to_transposition_and_flipping(snapshot, cube_result):
    transposed = ucs.Snapshot(
        snapshot.data.T[::-1], snapshot.mask.T[::-1], step=-2, axis=0, noise=0
    )
    np.testing.assert_array_equal(
        ucs.reconstruct(transposed).image, cube_result.image.swapaxes(1, 2)[:, ::-1]
    )


@pytest.mark.parametrize("bands_last", [False, True])
def test_a_shifted_mask_gives_the_same_result(snapshot, cube_result, bands_last):
    shifted = shift_mask(snapshot.mask, 28).astype(float)
    shifted[5, :, :10] = 0.3  # unused margins need not be zero
    shifted = np.moveaxis(shifted, 0, 2) if bands_last else shifted
    result = ucs.reconstruct(ucs.Snapshot(snapshot.data, shifted, noise=0))
    np.testing.assert_array_equal(result.image, cube_result.image)


def test_a_shifted_mask_that_is_no_pure_shift_is_used_as_given(cube):
    masks = RNG.integers(0, 2, cube.shape)
    shifted = np.stack([shift_mask(mask, 28)[band] for band, mask in enumerate(masks)])
    data = measure_cassi_reference(cube, masks, 2)
    result = ucs.reconstruct(ucs.Snapshot(data, shifted))
    np.testing.assert_allclose(
        result.residual, data - measure_cassi_reference(result.image, masks, 2), atol=1e-4
    )
    assert compute_psnr(result.image, cube) > 22


@pytest.mark.parametrize("size", [(45, 70), (1, 1), (3, 200)])
def test_any_image_size_is_preserved(size):
    result = ucs.reconstruct(ucs.Snapshot(RNG.random((size[0], size[1] + 54)), RNG.random(size)))
    assert result.image.shape == (28, *size)
    assert result.report["method"] == "dpu"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {},
            "64×64 mask does not fit a 96×150 snapshot.*gives a 64×118 snapshot.*needs a 96×96 mask",
        ),
        ({"data": np.ones((64, 91))}, "would fit step=1"),
        ({"data": np.ones((118, 64))}, "would fit step=2 and axis=-2"),
        ({"data": np.ones((64, 70)), "step": 0.5}, "Give the wavelengths"),
        ({"step": 0}, "each frame needs its own mask"),
        ({"step": np.nan}, "number of pixels"),
        ({"axis": 2}, "axis of dispersion"),
        ({"data": np.ones(5)}, "rows and columns"),
        ({"data": np.ones((64, 118)), "mask": np.zeros((64, 64))}, "no light"),
        ({"mask": np.ones((3, 96, 146)), "wavelengths": [500, 600]}, "2 wavelengths for 3 bands"),
        ({"wavelengths": [0.45, 0.65]}, "in nm"),
        ({"wavelengths": [500, 450, 600]}, "rises or falls"),
    ],
)
def test_invalid_arguments_raise_specific_errors(arguments, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.Snapshot(**{"data": np.ones((96, 150)), "mask": np.ones((64, 64))} | arguments)


def test_the_default_outperforms_every_baseline(snapshot, cube_result):
    scores = {method: ucs.reconstruct(snapshot, method).report["psnr"] for method in BASELINES}
    assert cube_result.report["weights"] == "dpu-cassi"
    assert "compact" in cube_result.report["network"]
    assert cube_result.report["psnr"] > max(scores.values()) + 1
    assert min(scores.values()) > 17  # the published baselines have no spectral prior


@pytest.mark.parametrize("method", ["gap-tv", "twist"])
def test_total_variation_improves_on_the_linear_estimate_of_flat_patches(method):
    measurement = ucs.simulate(make_patch_cube(), "cassi")
    assert (
        ucs.reconstruct(measurement, method).report["psnr"]
        > ucs.reconstruct(measurement, "linear").report["psnr"] + 1
    )


def test_scores_are_by_band_and_only_with_a_reference(snapshot, cube_result, cube):
    report = cube_result.report
    image = cube_result.image
    np.testing.assert_allclose(report["band_psnr"], list(map(compute_psnr, image, cube)), atol=1e-3)
    assert report["psnr"] == pytest.approx(np.mean(report["band_psnr"]))
    similarity = structural_similarity(image[3].clip(0, 1), cube[3], data_range=1)
    assert report["band_ssim"][3] == pytest.approx(similarity, abs=1e-4)
    norms = np.linalg.norm(image, axis=0) * np.linalg.norm(cube, axis=0)
    cosines = ((image * cube).sum(axis=0) / norms.clip(1e-20))[cube.any(axis=0)]
    assert report["spectral_angle"] == pytest.approx(
        np.degrees(np.arccos(cosines)).mean(), abs=0.01
    )
    blind_report = ucs.reconstruct(snapshot.replace_metadata(reference=None), "linear").report
    assert "misfit" in blind_report
    assert not blind_report.keys() & {"psnr", "ssim", "spectral_angle"}


def test_standard_wavelengths_are_assumed_and_reported(dataset_directory, snapshot, cube_result):
    assert snapshot.wavelengths_assumed
    standard = np.loadtxt(dataset_directory / "data/operators/cassi/wavelengths_nm.txt")
    np.testing.assert_array_equal(cube_result.wavelengths, standard)
    assert "standard 28 are assumed" in str(cube_result.report)


def test_strips_agree_with_the_whole_frame(large_cube):
    measurement = ucs.simulate(large_cube, "cassi")
    untiled = ucs.reconstruct(measurement, tile=256)
    tiled = ucs.reconstruct(measurement, tile=64)
    assert 0 < np.sqrt(np.mean((untiled.image - tiled.image) ** 2)) < 0.02
    assert tiled.report["psnr"] == pytest.approx(untiled.report["psnr"], abs=0.3)


@pytest.mark.parametrize("factor", [1e-6, 1e12])
@pytest.mark.parametrize(("method", "options"), [("dpu", {"precision": "float32"}), ("linear", {})])
def test_scaling_the_data_scales_the_result(snapshot, factor, method, options):
    unscaled, scaled = (
        ucs.reconstruct(ucs.Snapshot(snapshot.data * scale, snapshot.mask), method, **options)
        for scale in (1, factor)
    )
    np.testing.assert_allclose(scaled.image / factor, unscaled.image, atol=1e-4)


@pytest.mark.parametrize(
    ("bands", "options", "method"),
    [
        (slice(None), {"step": 1}, "dpu"),
        (slice(None, None, 2), {"step": 2.5}, "dpu"),
        (slice(None, None, 4), {}, "adaptive-basis"),
        (slice(None), {"wavelengths": "900:1700"}, "adaptive-basis"),
    ],
)
def test_other_forward_models_select_matching_weights_or_a_fallback(bands, options, method):
    measurement = ucs.simulate(make_patch_cube()[bands], "cassi", **options)
    report = ucs.reconstruct(measurement).report
    assert report["method"] == method
    assert ("No built-in weights apply" in str(report)) == (method != "dpu")
    assert report["psnr"] > ucs.reconstruct(measurement, "linear").report["psnr"]


@pytest.mark.parametrize("frame_count", [8, 10, 14])
def test_video_of_any_length_outperforms_gap_tv(camera_image, frame_count):
    measurement = ucs.simulate(make_clip(camera_image, frame_count), "cassi", step=0)
    np.testing.assert_allclose(
        measurement.data, (measurement.mask * measurement.reference).sum(axis=0)
    )
    result = ucs.reconstruct(measurement)
    assert result.report["weights"] == "dpu-video"
    assert result.wavelengths is None
    assert result.report["psnr"] > ucs.reconstruct(measurement, "gap-tv").report["psnr"] + 0.5


def test_a_clip_shorter_than_the_training_range_uses_the_network(camera_image):
    report = ucs.reconstruct(ucs.simulate(make_clip(camera_image, 4), "cassi", step=0)).report
    assert report["method"] == "dpu"
    assert report["psnr"] > 22
    assert "This has 4 frames, and the weights were trained on 8 to 20" in str(report)


def test_weights_for_another_operator_are_rejected(snapshot):
    for weights in ("dpu-video", "ufc-any"):
        with pytest.raises(ucs.Error, match="not DPU's for cassi"):
            ucs.reconstruct(snapshot, weights=weights)
    with pytest.raises(ucs.Error, match=r"8 bands or more, got 4. Omit weights="):
        ucs.reconstruct(ucs.simulate(make_patch_cube()[::7], "cassi"), weights="dpu-cassi")
    with pytest.raises(ucs.Error, match="does not take cassi"):
        ucs.reconstruct(snapshot, "ufc-net")


def test_a_mask_unlike_those_of_training_is_used_and_reported(cube, tmp_path):
    arrays, card = cards.load_weights_file(registry.locate_weights("dpu-cassi").path)
    cards.save_weights_file(
        path := tmp_path / "half.safetensors",
        arrays,
        card.model_copy(update={"openness": (0.5, 0.5)}),
    )
    mask = (RNG.random(cube.shape[1:]) < 0.35) * RNG.uniform(0.7, 1, cube.shape[1:])
    result = ucs.reconstruct(ucs.simulate(cube, "cassi", mask=mask), weights=path)
    assert result.report["misfit"] < 0.05
    assert all(
        text in str(result.report) for text in ("% open", "trained on 50%", "gap-tv", "fine-tune")
    )


def test_noise_is_estimated_when_not_given(large_cube):
    measurement = ucs.simulate(large_cube, "cassi", noise=0.2)
    assert ucs.reconstruct(measurement.replace_metadata(noise=None)).report[
        "noise"
    ] == pytest.approx(0.2, rel=0.2)


def test_attention_maps_of_the_compact_network(cube_result, result):
    maps = ucs.attention_maps(cube_result)
    assert maps.shape == (3, 48, 80)
    assert maps.min() >= 0
    assert maps.std() > 0
    with pytest.raises(ucs.Error, match="Only a result of DPU"):
        ucs.attention_maps(result)


def test_the_compact_network_makes_no_tensor_on_the_cpu(monkeypatch):
    network = CompactDPU(2).to("meta")
    operator = SnapshotOperator(torch.empty(8, 12, device="meta").expand(1, 28, 8, 12), 2)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: self)
    y = torch.empty(1, 8, 66, device="meta")
    coefficients = network(y, operator, 0.1)
    assert coefficients.is_meta
    assert operator.compute_lmmse_estimate(y).is_meta


def test_the_observer_is_the_cie_table():
    # In a process of its own, because importing colour-science fakes an absent matplotlib.
    printed = run_python("""
        import colour
        print(colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"].values.T.tolist())
    """)
    np.testing.assert_allclose(
        colour.compute_colour_matching_functions(np.arange(360, 831)),
        json.loads(printed),
        atol=0.025,
    )


def test_true_colour_of_flat_and_narrow_spectra():
    wavelengths = np.linspace(450, 650, 21)
    cube = np.stack([np.full(21, 0.2), *np.eye(21)[[1, 8, 17]]], axis=1)[:, None].repeat(3, axis=2)
    grey, *pure = colour.render_true_colour(cube, wavelengths)[0, ::3].astype(int)
    assert np.ptp(grey) <= 1
    assert [pixel.argmax() for pixel in pure] == [2, 1, 0]
    assert not colour.covers_visible_range(np.linspace(900, 1700, 9))


@pytest.mark.parametrize(
    ("scene", "rows", "red_region"),
    [
        (1, slice(0, 660), np.s_[250:265, 215:235]),
        (2, slice(338, 402), np.s_[12:52, 110:150]),
        (3, slice(333, 397), np.s_[7:57, 150:220]),
    ],
)
def test_real_snapshots_pass_the_check_in_true_colour(dataset_directory, scene, rows, red_region):
    directory = dataset_directory / "data/real/cassi"
    capture = ucs.read(directory / f"scene{scene}.mat", mask=directory / "mask.mat")
    result = ucs.reconstruct(ucs.Snapshot(capture.data[rows], capture.mask[rows]))
    assert result.image.shape == (28, rows.stop - rows.start, 660)
    assert result.report["misfit"] < 0.15
    assert result.report["method"] == "dpu"
    assert result.report["residual_check"]["passed"]
    rgb = colour.render_true_colour(result.image, result.wavelengths)
    red, green, blue = rgb[red_region].mean(axis=(0, 1))
    assert red > 1.3 * green > 0 or red > 2 * blue  # a red star, a red fruit, a red brick


@pytest.mark.parametrize(("step", "axis"), [(2, -1), (-2, -2)])
def test_a_misaligned_mask_is_registered(tmp_path, step, axis):
    cube = ucs.sample("snapshot").reference
    mask = ndimage.gaussian_filter(
        RNG.integers(0, 2, (128, 128)).repeat(2, 0).repeat(2, 1).astype(float),
        0.5,
    )
    drifted = ndimage.shift(mask, (0.4, -0.3), order=1, mode="nearest")
    data = ucs.simulate(cube, "cassi", mask=drifted, step=step, axis=axis, noise=0.01).data
    aligned, unaligned, exact = (
        ucs.reconstruct(
            ucs.Snapshot(
                data, provided_mask, step, axis=axis, align_mask=align_mask, reference=cube
            )
        )
        for provided_mask, align_mask in ((mask, True), (mask, False), (drifted, True))
    )
    assert unaligned.measurement.mask_kernel is None
    assert exact.measurement.mask_kernel is None
    assert aligned.report["psnr"] > max(unaligned.report["psnr"] + 3, exact.report["psnr"] - 1.5)
    shifts = re.search(r"moved by (\S+) rows and (\S+) columns", str(aligned.report)).groups()
    np.testing.assert_allclose(np.array(shifts, float), (0.4, -0.3), atol=0.15)
    reopened = ucs.read_result(ucs.write(tmp_path / "r.ucs", aligned))
    np.testing.assert_array_equal(reopened.measurement.mask, mask)
    assert np.linalg.norm(reopened.residual) / np.linalg.norm(data) == pytest.approx(
        aligned.report["misfit"], rel=0.01
    )


@pytest.mark.parametrize("texture", ["brick", "grass", "text"])
def test_texture_does_not_trigger_mask_alignment(texture):
    scene = getattr(skimage.data, texture)()[:128, :200].T / 255
    mask = ndimage.gaussian_filter(RNG.integers(0, 2, scene.shape).astype(float), 0.7)
    session = ucs.start(
        ucs.Snapshot(measure_cassi_reference(np.stack([scene] * 28), mask, 2), mask), "linear"
    )
    assert any(done for done, _ in session.steps())
    assert session.measurement.mask_kernel is None


def test_a_mask_in_counts_with_a_hot_pixel_gives_the_same_cube(snapshot, cube_result, cube):
    mask = 900 * snapshot.mask.astype(np.uint16)
    mask[7, 9] = 2000
    report = ucs.reconstruct(ucs.simulate(cube, "cassi", mask=mask)).report
    assert report["psnr"] == pytest.approx(cube_result.report["psnr"], abs=0.5)
    assert len(report["notes"]) == 1


def test_noise_estimation_is_robust_to_texture(snapshot, cube_result):
    blind_report = ucs.reconstruct(snapshot.replace_metadata(noise=None)).report
    assert blind_report["psnr"] > cube_result.report["psnr"] - 0.5


@pytest.mark.parametrize("noise", [0, 0.05])
def test_video_noise_is_estimated_where_all_masks_are_zero(noise):
    clip = np.stack(
        [skimage.data.grass()[:128, offset : offset + 128] / 255 for offset in range(8)]
    )
    measurement = ucs.simulate(clip, "cassi", step=0, noise=noise).replace_metadata(noise=None)
    assert ucs.reconstruct(measurement, "linear").report["noise"] == pytest.approx(noise, rel=0.25)
