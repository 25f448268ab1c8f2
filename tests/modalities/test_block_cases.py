"""Reconstruction of block and single-pixel camera measurements."""

import numpy as np
import pytest
import scipy.linalg
import skimage.data
from helpers import compute_psnr, measure_blocks_reference
from scipy import ndimage

import napari_unrolled_cs as ucs


def test_a_vector_and_patterns_reconstruct_without_a_reference(camera_image):
    ground_truth = camera_image[:64, :64]
    patterns = ucs.sensing_matrix("hadamard", block_size=64, ratio=0.25).reshape(-1, 64, 64)
    measurement = ucs.BlockCS((patterns * ground_truth).sum(axis=(1, 2)), patterns)
    result = ucs.reconstruct(measurement)
    assert "psnr" not in result.report
    assert (
        compute_psnr(result.image, ground_truth)
        > compute_psnr(ucs.reconstruct(measurement, "linear").image, ground_truth) + 1
    )


@pytest.mark.parametrize("method", ["ufc-net", "fpc", "linear"])
@pytest.mark.parametrize("order", ["natural", "sequency", "permuted"])
@pytest.mark.parametrize("interleaved", [True, False])
def test_a_full_hadamard_set_in_pairs_with_an_offset_is_exact(order, method, interleaved):
    rng = np.random.default_rng(0)
    signs = scipy.linalg.hadamard(256)
    if order == "sequency":
        signs = np.sign(ucs.sensing_matrix("hadamard", block_size=16, ratio=1))
    elif order == "permuted":
        signs = rng.permutation(signs)
    patterns = np.stack([signs > 0, signs < 0], axis=int(interleaved)).reshape(512, 256)
    ground_truth = rng.random((16, 16))
    result = ucs.reconstruct(ucs.BlockCS(patterns @ ground_truth.ravel() + 37, patterns), method)
    np.testing.assert_allclose(result.image, ground_truth, atol=1e-4)


def test_hadamard_orders():
    natural = ucs.sensing_matrix("hadamard", block_size=8, ratio=1, order="natural")
    np.testing.assert_array_equal(natural * 8, scipy.linalg.hadamard(64))
    patterns = ucs.sensing_matrix("hadamard", block_size=8, ratio=1).reshape(64, 8, 8)
    sequency = np.count_nonzero(np.diff(patterns[:, 0]), 1) + np.count_nonzero(
        np.diff(patterns[..., 0]), 1
    )
    assert (np.diff(sequency) >= 0).all()


def test_a_custom_binary_matrix_selects_the_general_weights(camera_image):
    ground_truth = camera_image[:50, :70]
    matrix = np.random.default_rng(0).integers(0, 2, (64, 256))
    measurement = ucs.BlockCS(
        measure_blocks_reference(ground_truth, matrix), matrix, shape=(50, 70)
    )
    result = ucs.reconstruct(measurement)
    assert result.image.shape == (50, 70)
    assert result.report["weights"] == "ufc-any"
    assert (
        compute_psnr(result.image, ground_truth)
        > compute_psnr(ucs.reconstruct(measurement, "linear").image, ground_truth) + 1.5
    )
    assert np.linalg.norm(result.residual) < 0.01 * np.linalg.norm(measurement.data)
    with pytest.raises(ucs.Error, match="serve only the matrix learned-matrix-v1"):
        ucs.reconstruct(measurement, weights="ufc-learned")


@pytest.mark.parametrize("matrix", ["learned", "gaussian"])
def test_a_ramp_at_four_percent_has_no_seams(matrix):
    ramp = np.add.outer(np.linspace(0.1, 0.5, 128), np.linspace(0, 0.4, 128))
    image = ucs.reconstruct(ucs.simulate(ramp, matrix=matrix, ratio=0.04)).image
    for plane in (image, image.T):
        gradients = np.abs(np.diff(plane)).mean(axis=0)
        assert gradients[31::32].mean() < 1.5 * np.delete(gradients, np.s_[31::32]).mean()


@pytest.mark.parametrize("ratio", [0.01, 0.04, 0.17, 0.5])
def test_the_learned_matrix_supports_every_ratio(camera_image, ratio):
    measurement = ucs.simulate(camera_image, ratio=ratio)
    np.testing.assert_array_equal(
        measurement.matrix, ucs.sensing_matrix(ratio=0.5)[: int(np.ceil(1024 * ratio))]
    )
    report = ucs.reconstruct(measurement).report
    assert report["weights"] == "ufc-learned"
    assert report["notes"] == []
    assert report["psnr"] > ucs.reconstruct(measurement, "linear").report["psnr"] + 0.5


@pytest.mark.parametrize(
    ("bits", "weights"), [(8, "ufc-learned"), (12, "ufc-learned"), (1, "ufc-any")]
)
def test_readings_of_exported_patterns_reconstruct(camera_image, result, tmp_path, bits, weights):
    patterns = ucs.export_patterns(tmp_path / "patterns.tif", ratio=0.1, bits=bits)
    assert patterns.shape == (206, 32, 32)
    assert patterns.dtype.kind == "u"
    assert patterns.max() == 2**bits - 1
    np.save(
        tmp_path / "readings.npy",
        measure_blocks_reference(camera_image, patterns.reshape(206, -1)) + 500,
    )
    measurement = ucs.read(tmp_path / "readings.npy", matrix=tmp_path / "patterns.tif")
    recovered = ucs.reconstruct(measurement)
    assert recovered.report["weights"] == weights
    assert compute_psnr(recovered.image, camera_image) > result.report["psnr"] - (
        0.1 if bits > 1 else 3
    )


@pytest.mark.parametrize("matrix", ["learned", "gaussian", "hadamard"])
def test_noise_is_estimated_when_not_given(matrix):
    ground_truth = skimage.data.camera()[::2, ::2] / 255
    measurement = ucs.simulate(ground_truth, matrix=matrix, noise=0.03)
    blind_report = ucs.reconstruct(measurement.replace_metadata(noise=None)).report
    assert blind_report["noise"] == pytest.approx(0.03, rel=0.2)
    assert blind_report["psnr"] > ucs.reconstruct(measurement).report["psnr"] - 0.1


@pytest.mark.parametrize("matrix", ["learned", "gaussian"])
def test_noise_estimation_improves_psnr(camera_image, matrix):
    measurement = ucs.simulate(
        camera_image, matrix=matrix, ratio=0.25, noise=0.08
    ).replace_metadata(noise=None)
    assert (
        ucs.reconstruct(measurement).report["psnr"]
        > ucs.reconstruct(measurement, noise=0).report["psnr"] + 0.5
    )


def test_repeated_rows_give_the_noise_directly(camera_image):
    matrix = np.tile(ucs.sensing_matrix("gaussian", block_size=16), (2, 1))
    measurement = ucs.simulate(camera_image, matrix=matrix, noise=0.01).replace_metadata(noise=None)
    assert ucs.reconstruct(measurement, "linear").report["noise"] == pytest.approx(0.01, rel=0.1)


def test_fpc_outperforms_the_linear_estimate(camera_image):
    measurement = ucs.simulate(camera_image, matrix="gaussian", ratio=0.25)
    assert (
        ucs.reconstruct(measurement, "fpc").report["psnr"]
        > ucs.reconstruct(measurement, "linear").report["psnr"] + 1
    )


def test_a_column_major_matrix_is_detected_and_can_be_declared(camera_image):
    matrix = ucs.sensing_matrix("gaussian", block_size=16, ratio=0.25)
    data = measure_blocks_reference(camera_image.T, matrix).swapaxes(0, 1)
    assert (
        "flattened='columns'"
        in ucs.reconstruct(ucs.BlockCS(data, matrix), "linear").report["notes"][0]
    )
    result = ucs.reconstruct(ucs.read(data, matrix=matrix, flattened="columns"))
    assert result.report["notes"] == []
    assert compute_psnr(result.image, camera_image) > 26


def test_a_mismatch_with_the_training_domain_is_reported(camera_image):
    measurement = ucs.simulate(camera_image, matrix="gaussian", block_size=16, ratio=0.8, noise=0.4)
    notes = " ".join(ucs.reconstruct(measurement).report["notes"])
    assert "The ratio is 80" in notes
    assert "The noise is" in notes


@pytest.mark.parametrize("name", ["barbara", "cameraman", "house"])
def test_real_captures_correlate_with_the_displayed_images(dataset_directory, name):
    from skimage.feature import match_template

    directory = dataset_directory / "data/real/block-camera"
    result = ucs.reconstruct(
        ucs.read(directory / f"{name}_y.npy", matrix=directory / "phi_upright.npy")
    )
    assert result.image.shape == (264, 264)
    assert 0.02 < result.report["noise"] / result.report["scale"] < 0.06
    displayed_image = ucs.simulate(dataset_directory / f"data/test/set11/{name}.tif").reference
    assert match_template(result.image, displayed_image[24:-24, 24:-24]).max() > 0.8


def test_a_dense_texture_at_a_low_ratio_is_not_smoothed_as_noise():
    noise = np.random.default_rng(0).normal(size=(192, 192))
    ridges = ndimage.gaussian_filter(noise, 1.8) - ndimage.gaussian_filter(noise, 2.2)
    measurement = ucs.simulate(0.5 + 0.4 * np.tanh(ridges / ridges.std()), ratio=0.04)
    estimated = ucs.reconstruct(measurement.replace_metadata(noise=None))
    assert estimated.report["psnr"] > ucs.reconstruct(measurement).report["psnr"] - 0.3
