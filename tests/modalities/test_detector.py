"""The noise model and the defects of a camera, in image restoration."""

import functools

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from skimage.data import camera

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.modalities.restoration import channels
from napari_unrolled_cs.operators.noise_model import NoiseModel


@functools.cache
def make_scene(name):
    if name == "photograph":
        return camera()[::2, ::2].astype(float)
    if name == "cell":
        rows, columns = np.indices((128, 128))
        return 2 + 400.0 * (np.hypot((rows - 64) / 2, columns - 96) < 24)
    if name == "spots":
        spots = np.zeros((128, 128))
        spots[tuple(np.random.default_rng(1).integers(0, 128, (2, 25)))] = 1000
        return spots
    page = Image.new("L", (128, 128), 255)
    for line_index in range(10):
        ImageDraw.Draw(page).text((2, 12 * line_index), "Sphinx of black quartz", fill=0)
    return np.asarray(page, float)


def simulate_camera(photons):
    rng = np.random.default_rng(0)
    return (2 * rng.poisson(photons) + rng.normal(100, 3, photons.shape)).round()


def simulate_blur(scene, sigma, noise):
    return np.random.default_rng(0).normal(gaussian_filter(scene, sigma), noise)


def estimate_model(data, psf=None, **arguments):
    return channels.estimate_noise_model(ucs.Degraded(data, psf, **arguments), [()])


def correct_frame(data, psf, **arguments):
    measurement = ucs.Degraded(data, psf, **arguments)
    noise = channels.estimate_noise_model(measurement, [()]) or NoiseModel(2.0)
    return channels.load_corrected_frame(measurement, noise, ())


def compute_rmse(image, expected):
    return np.sqrt(np.mean((image - expected) ** 2))


@pytest.mark.parametrize("name", ["photograph", "spots", "text"])
@pytest.mark.parametrize("offset", [-128, 1e9])
def test_gaussian_noise_has_zero_gain(name, offset):
    assert estimate_model(simulate_blur(make_scene(name), 0, 5) + offset) is None
    model = estimate_model(simulate_blur(make_scene(name), 1.6, 5) + offset, 1.6)
    assert model.gain == 0
    assert model.std == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("name", ["spots", "text"])
@pytest.mark.parametrize("missing_fraction", [0, 0.02, 0.5])
def test_noiseless_scene_has_zero_noise(name, missing_fraction):
    mask = np.random.default_rng(0).random((128, 128)) >= missing_fraction
    assert estimate_model(make_scene(name), mask=mask) == NoiseModel(0)


def test_rounding_errors_of_a_smooth_image_are_noise():
    data = gaussian_filter(np.pad(make_scene("text"), 64, "linear_ramp", end_values=250), 3)
    assert 0.1 < estimate_model(data.round(), 3).std < 1


@pytest.mark.parametrize("psf", [None, 1.5])
@pytest.mark.parametrize(
    "known",
    [{}, {"gain": 2}, {"offset": 100}, {"gain": 2, "noise": 3}, {"offset": 100, "noise": 3}],
)
def test_photon_model_matches_camera(psf, known):
    data = simulate_camera(gaussian_filter(make_scene("cell"), 1.5))
    model = estimate_model(data.astype(np.uint16), psf, **known)
    assert model.compute_variance(np.array([104, 904])) == pytest.approx([17, 1617], rel=0.12)
    assert 98 < model.offset < 104
    actual = {"gain": model.gain, "offset": model.offset, "noise": model.read_std}
    assert known.items() <= actual.items()


def test_noise_alone_or_zero_gain_is_gaussian():
    data = simulate_camera(make_scene("cell"))
    assert estimate_model(data, noise=3) == NoiseModel(3)
    assert estimate_model(data, 1.5, gain=0).gain == 0


@pytest.mark.parametrize("scale", [1e-6, 1e12])
def test_model_is_scale_equivariant(scale):
    data = simulate_camera(gaussian_filter(make_scene("photograph"), 1.5))
    expected = estimate_model(data, 1.5)
    actual = estimate_model(np.float32(data * scale), 1.5).to_solver_units(scale, 0)
    assert vars(actual) == pytest.approx(vars(expected), rel=1e-4)


@pytest.mark.parametrize("row_count", [1, 2, 4, 7])
def test_noise_is_estimated_from_few_rows(row_count):
    data = simulate_blur(make_scene("photograph"), 1.6, 2)[100 : 100 + row_count]
    assert estimate_model(data, 1.6).std == pytest.approx(2, rel=0.2)


def test_correlated_noise_is_measured_near_the_cutoff():
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), 0.7)
    data = gaussian_filter(make_scene("photograph"), 2) + 2 * noise / noise.std()
    assert 1.8 < estimate_model(data, 2).std < 4


def test_clipping_is_not_photon_noise():
    data = simulate_blur(1.5 * make_scene("photograph"), 0, 20).clip(0, 255)
    assert estimate_model(data) is None


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (2, 2), (5, 1), (6, 7), (40, 2)])
@pytest.mark.parametrize("known", [{}, {"gain": 2}, {"offset": 0, "noise": 1}])
@pytest.mark.parametrize("missing_fraction", [0, 0.7, 1])
def test_degenerate_data_give_finite_samples(shape, known, missing_fraction):
    rng = np.random.default_rng(0)
    data = np.where(rng.random(shape) < missing_fraction, np.nan, rng.normal(50, 3, shape))
    assert np.isfinite(list(vars(estimate_model(data, 1.5, **known)).values())).all()
    assert np.isfinite(correct_frame(data, 1.5, **known).samples).all()


@pytest.mark.parametrize(("name", "value"), [("gain", -1), ("gain", "2"), ("offset", np.nan)])
def test_invalid_detector_parameter_is_rejected(name, value):
    with pytest.raises(ucs.Error, match=f"The {name} must be"):
        ucs.Degraded(np.ones((8, 8)), **{name: value})


@pytest.mark.parametrize("name", ["photograph", "spots", "text"])
@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize(("sigma", "assumed_sigma"), [(0.6, 0.6), (1.5, 1.5), (1.2, 1.6)])
def test_scene_has_no_outliers(name, noise, sigma, assumed_sigma):
    frame = correct_frame(simulate_blur(make_scene(name), sigma, noise), assumed_sigma)
    assert not frame.defect_counts.get("outliers")


@pytest.mark.parametrize("value", [-500, 65535])
def test_outliers_are_replaced_unless_defects_are_kept(value):
    expected = gaussian_filter(make_scene("photograph"), 1.6)
    is_defective = np.random.default_rng(1).random(expected.shape) < 0.002
    data = np.where(is_defective, value, simulate_blur(expected, 0, 2))
    frame = correct_frame(data, 1.6)
    assert frame.defect_counts == {"saturated": 0, "outliers": is_defective.sum()}
    assert np.std((frame.samples[0] - expected)[is_defective]) < 2.5
    assert np.array_equal(correct_frame(data, 1.6, keep_defects=True).samples[0], data)


def test_saturated_peaks_are_lower_bounds():
    expected = gaussian_filter(8 * make_scene("spots"), 1.8)
    data = np.minimum(simulate_blur(expected, 0, 1), 255)
    frame = correct_frame(data, 1.5)
    assert frame.defect_counts["saturated"] == np.count_nonzero(data == 255)
    assert np.array_equal(frame.samples[0][data < 255], data[data < 255])
    assert np.std(frame.samples - expected) < 0.3 * np.std(data - expected)
    assert np.isinf(frame.upper_bound).all()


def test_white_paper_keeps_its_level():
    expected = np.pad(make_scene("text")[:48, :48], 24, constant_values=255)
    data = gaussian_filter(expected, 1.5).round()
    image = ucs.reconstruct(ucs.Degraded(data, 1.5)).image
    assert image[:12] == pytest.approx(255, abs=3)
    assert compute_rmse(image, expected) < 0.8 * compute_rmse(data, expected)


def test_defects_of_a_stack_are_corrected_and_counted():
    expected = np.stack([2 * make_scene("photograph")[32:96, 80:144]] * 2)
    data = np.minimum(simulate_blur(expected, (0, 1.6, 1.6), 1), 400)
    saturated_count = np.count_nonzero(data == 400)
    data[:, 50, 10] = 60000
    result = ucs.reconstruct(ucs.Degraded(data, 1.6))
    assert result.report["defects"] == {"saturated": saturated_count, "outliers": 2}
    assert "2 outliers" in str(result.report)
    assert result.report["scale"] < 600
    assert compute_rmse(result.image, expected) < compute_rmse(data.clip(0, 400), expected)


def test_defects_of_a_volume_are_corrected():
    impulse = np.pad(np.ones((1, 1, 1)), 5)
    psf = gaussian_filter(impulse, 1.5)
    expected = gaussian_filter(np.pad(30000 * impulse, ((3, 3), (14, 14), (14, 14))), 1.5)
    data = np.minimum(simulate_blur(expected, 0, 1), 255)
    data[2, 5, 5] = 4000
    frame = correct_frame(data, psf)
    assert frame.defect_counts == {"saturated": np.count_nonzero(data == 255), "outliers": 1}
    assert 1.5 * 255 < frame.samples.max() < 1.1 * expected.max()


@pytest.mark.parametrize("psf", [None, 1.5])
def test_noise_map_smooths_bright_regions_and_keeps_dim_spots(psf):
    photons = make_scene("cell").copy()
    photons[12::24, 12:60:24] += 300
    data = simulate_camera(gaussian_filter(photons, 1.5))
    result = ucs.reconstruct(ucs.Degraded(data, psf), "neumann")
    interior = np.s_[44:84, 86:106]
    assert result.report["weights"] == "neumann-photon"
    assert result.image[interior].std() < data[interior].std() / 4
    assert result.image.min() >= np.float32(result.report["offset"])
    spots = result.image[:120, :48]
    assert 0.5 < np.sum(spots - np.median(spots)) / (10 * 600) < 1.3


@pytest.mark.parametrize("channel_count", [2, 3])
@pytest.mark.parametrize("is_labelled_file", [False, True])
def test_dim_channel_is_restored_as_if_alone(tmp_path, channel_count, is_labelled_file):
    scene = gaussian_filter(make_scene("photograph")[32:96, 80:144], 2) / 255
    data = simulate_camera(np.stack([20 * scene, 3000 * scene.T, 300 * scene][:channel_count]))
    measurement = ucs.Degraded(data, channel_axis=0)
    if is_labelled_file:
        tifffile.imwrite(tmp_path / "channels.ome.tif", data, metadata={"axes": "CYX"})
        measurement = ucs.read(tmp_path / "channels.ome.tif", kind="degraded")
    result = ucs.reconstruct(measurement, "linear")
    assert len(result.report["channels"]) == channel_count
    expected = ucs.reconstruct(ucs.Degraded(data[0]), "linear").image
    assert compute_rmse(result.image[0], expected) < 0.1


def test_colours_with_equal_noise_are_restored_together():
    data = simulate_blur(np.stack([make_scene("photograph")] * 3), 0, 5)
    assert channels.calibrate(ucs.Degraded(data, channel_axis=0), False, print) == {}


@pytest.mark.parametrize("suffix", [".ucs", ".mat"])
def test_detector_fields_round_trip(tmp_path, suffix):
    fields = {"gain": 2.0, "offset": 100.0, "keep_defects": True, "separate_channels": False}
    ucs.write(tmp_path / f"data{suffix}", ucs.Degraded(np.eye(8), 1.5, **fields))
    assert fields.items() <= ucs.read(tmp_path / f"data{suffix}").get_stored_fields().items()
    assert not fields.keys() & ucs.Degraded(np.eye(8)).get_stored_fields().keys()


def test_flags_set_the_noise_model(tmp_path):
    np.save(tmp_path / "data.npy", simulate_camera(make_scene("cell")[:48, 80:]))
    flags = ["--psf", "1.5", "--gain", "2", "--offset", "100", "--noise", "3", "--keep-defects"]
    paths = [str(tmp_path / "data.npy"), "-o", str(tmp_path / "result.ucs")]
    assert main(["reconstruct", *paths, "--method", "linear", *flags]) == 0
    result = ucs.read_result(tmp_path / "result.ucs")
    assert [result.report[key] for key in ("gain", "offset", "noise")] == [2, 100, 3]
    assert result.measurement.keep_defects
