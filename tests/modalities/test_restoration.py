import itertools
import re

import numpy as np
import pytest
import skimage.data
import torch
from helpers import compute_psnr, compute_relative_error
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

import napari_unrolled_cs as ucs
from napari_unrolled_cs.methods.networks import build_network
from napari_unrolled_cs.methods.neumann import series
from napari_unrolled_cs.methods.neumann.network import NeumannNet
from napari_unrolled_cs.modalities.restoration.psf import make_gaussian_psf
from napari_unrolled_cs.operators.physics import build_first_operator
from napari_unrolled_cs.weights.loading import load_weights

CPU = torch.device("cpu")
ASYMMETRIC_PSF = np.array([[0, 1, 2, 0], [1, 6, 4, 1], [0, 3, 9, 2], [0, 0, 1, 3]]) / 33


@given(
    psf_height=st.integers(1, 5),
    psf_width=st.integers(1, 4),
    factor=st.integers(1, 3),
    boundary=st.sampled_from(["unknown", "zero"]),
    has_gaps=st.booleans(),
    is_separable=st.booleans(),
)
def test_operator_matches_direct_convolution(
    psf_height, psf_width, factor, boundary, has_gaps, is_separable
):
    rng = np.random.default_rng(0)
    if is_separable:
        psf = np.outer(rng.random(psf_height), rng.random(psf_width))
    else:
        psf = rng.random((psf_height, psf_width))
    mask = rng.random((7, 6)) < (0.7 if has_gaps else 1)
    measurement = ucs.Degraded(np.ones((7, 6)), psf, factor, mask, boundary=boundary)
    operator, _ = build_first_operator(measurement, CPU)
    x = torch.randn(measurement.operator_shape)
    blurred = signal.convolve2d(x[0, 0], psf / psf.sum())
    top, left = (size // 2 if boundary == "zero" else size - 1 for size in psf.shape)
    blurred = blurred[top : top + 7 * factor, left : left + 6 * factor]
    expected = mask * blurred.reshape(7, factor, 6, factor).mean(axis=(1, 3))
    y = operator.forward(x)
    np.testing.assert_allclose(y[0, 0], expected, atol=1e-5)
    torch.testing.assert_close((operator.adjoint(y) * x).sum(), y.square().sum(), rtol=1e-4, atol=0)
    z = operator.prox_l2(0 * x, y, 0.05)
    gradient = operator.adjoint(operator.forward(z) - y) + 0.05 * z
    tolerance = 1e-4 if operator.has_exact_prox else 0.05
    assert gradient.norm() < tolerance * operator.adjoint(y).norm()


@pytest.mark.parametrize(
    ("variant", "step_size"), [("preconditioned", 0.3), ("plain", 0.9), ("gradient-descent", 0.9)]
)
def test_series_with_linear_regulariser_converges_to_regularised_inverse(variant, step_size):
    torch.manual_seed(0)
    operator, _ = build_first_operator(ucs.Degraded(np.ones((5, 6)), make_gaussian_psf(1, 3)), CPU)
    matrix = operator.forward(torch.eye(56).reshape(56, 1, 7, 8)).flatten(1).T
    root = torch.randn(56, 56)
    penalty = 0.05 * torch.eye(56) + 0.2 * root @ root.T / torch.linalg.matrix_norm(root, 2) ** 2
    regulariser = penalty / step_size if variant == "preconditioned" else step_size * penalty
    y = torch.randn(1, 1, 5, 6)
    partial_sums = series.VARIANTS[variant](
        operator, y, lambda u, _: (regulariser @ u.flatten()).view_as(u), torch.tensor(step_size)
    )
    expected = torch.linalg.solve(matrix.T @ matrix + penalty, matrix.T @ y.flatten())
    errors = [
        compute_relative_error(x.flatten(), expected) for x in itertools.islice(partial_sums, 300)
    ]
    assert errors[5] > 1e-4
    assert errors[-1] < 1e-4


def test_network_output_is_independent_of_other_batch_items(camera_image):
    weights = load_weights("neumann")
    network = build_network(weights, NeumannNet, weights.card.architecture, CPU)
    operator, _ = build_first_operator(ucs.Degraded(np.ones((32, 32)), ASYMMETRIC_PSF), CPU)
    images = np.stack([camera_image[:32, :32], 5 * camera_image[40:72, 60:92] - 1])
    y = torch.tensor(images, dtype=torch.float32)[:, None]
    batched = network(y, operator, torch.tensor([0.01, 0.2]))
    single = network(y[:1], operator, 0.01)
    torch.testing.assert_close(batched[:1], single, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("blur", {"noise": 0.01}),
        ("blur", {"psf": np.eye(9), "noise": 0.005}),
        ("inpaint", {}),
        ("downsample", {}),
    ],
)
def test_every_method_restores_and_default_scores_highest(camera_image, kind, options):
    measurement = ucs.simulate(camera_image, kind, **options).replace_metadata(noise=None)
    scores = {
        method: ucs.reconstruct(measurement, method).report["psnr"]
        for method in (None, "linear", "fpc", "spline-pnp", "twist", "gap-tv")
    }
    upsampled = np.kron(measurement.data, np.ones((measurement.factor,) * 2))
    assert min(scores.values()) > compute_psnr(upsampled, measurement.reference) + 1
    assert scores[None] == max(scores.values())
    assert scores[None] > scores["linear"] + 1


def test_even_psf_preserves_flux_and_position_at_border():
    scene = np.full((84, 100), 200.0)
    scene[30:50, :16] = 30_000
    scene[60, 70] = 30_000
    psf = ndimage.zoom(ASYMMETRIC_PSF, 2, order=1)
    counts = ndimage.convolve(scene, psf / psf.sum())[10:-10, 10:-10].round().astype(np.uint16)
    reference = scene[10:-10, 10:-10]
    result = ucs.reconstruct(ucs.Degraded(counts, 1000 * psf))
    assert result.image.dtype == np.float32
    assert result.image.sum() == pytest.approx(reference.sum(), rel=0.03)
    assert np.unravel_index(result.image[:, 30:].argmax(), (64, 50)) == (50, 30)
    assert np.abs(result.image[:40, -6:] - 200).max() < 150
    input_error = compute_relative_error(counts, reference)
    assert compute_relative_error(result.image, reference) < 0.5 * input_error
    assert "divided by its sum" in str(result.report)


@pytest.mark.parametrize("shape", [(3, 5, 32, 40), (3, 32, 40)])
def test_leading_axis_of_three_frames_is_not_colour(camera_image, shape):
    gains = np.array([1, 0.5, 0.2]).reshape(-1, *[1] * (len(shape) - 1))
    stack = gains * np.broadcast_to(camera_image[:32, :40], shape)
    result = ucs.reconstruct(ucs.Degraded(stack, 1.0, noise=0.01), scale=1)
    assert result.image.shape == shape
    assert result.measurement.colour_axis is None
    single = ucs.reconstruct(ucs.Degraded(stack[1], 1.0, noise=0.01), scale=1)
    np.testing.assert_allclose(result.image[1], single.image, atol=1e-2)


def test_nan_is_inpainted_in_each_frame(camera_image):
    stack = np.stack([camera_image, camera_image])
    stack[0, 20:24] = np.nan
    stack[1, :, 50:53] = np.nan
    image = ucs.reconstruct(ucs.Degraded(stack, noise=0)).image
    np.testing.assert_allclose(image[~np.isnan(stack)], stack[~np.isnan(stack)], atol=1e-5)
    assert compute_psnr(image, camera_image) > 32


@pytest.mark.parametrize("boundary", ["unknown", "zero"])
def test_tiled_result_matches_untiled(boundary):
    rgb_image = skimage.data.astronaut()[:140:2, 150:330:2]
    measurement = ucs.Degraded(
        rgb_image, make_gaussian_psf(1, 6), 2, channel_axis=-1, boundary=boundary, noise=3
    )
    untiled, tiled = (
        ucs.reconstruct(measurement, tile=size, precision="float32") for size in (512, 64)
    )
    assert untiled.image.shape == (3, 140, 180)
    assert compute_relative_error(tiled.image, untiled.image) < 0.01
    relative_residual = np.linalg.norm(untiled.residual) / np.linalg.norm(rgb_image)
    assert relative_residual == pytest.approx(untiled.report["misfit"], rel=1e-2)


@pytest.mark.parametrize("suffix", [".ucs", ".mat"])
@pytest.mark.parametrize(
    ("kind", "options"), [("blur", {"boundary": "zero"}), ("inpaint", {}), ("downsample", {})]
)
def test_simulated_measurement_round_trips(kind, options, suffix, tmp_path):
    original = ucs.simulate(skimage.data.astronaut()[:40, :48], kind, noise=2, **options)
    loaded = ucs.read(ucs.write(tmp_path / f"measurement{suffix}", original))
    expected = ucs.reconstruct(original, "linear").image
    np.testing.assert_array_equal(ucs.reconstruct(loaded, "linear").image, expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("kind", ["blur", "inpaint", "pair"])
def test_gpu_result_matches_cpu(kind):
    measurement = ucs.simulate(skimage.data.astronaut()[:96, 150:278], kind)
    actual = ucs.reconstruct(measurement, device="cuda").image
    expected = ucs.reconstruct(measurement, device="cpu").image
    assert compute_relative_error(actual, expected) < 0.02


def test_correlated_noise_is_reported_and_removed_at_provided_level():
    clean = skimage.data.camera()[:256, 128:384] / 255
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=clean.shape), 0.9)
    noisy = clean + 0.06 * noise / noise.std()
    assert not ucs.reconstruct(ucs.Degraded(clean)).report["notes"]
    (warning,) = ucs.reconstruct(ucs.Degraded(noisy)).report["notes"]
    noise_std = int(re.search(r"grain, of about (\d+)%", warning)[1]) / 100 * noisy.max()
    denoised = ucs.reconstruct(ucs.Degraded(noisy), noise=noise_std).image
    assert compute_relative_error(denoised, clean) < 0.75 * compute_relative_error(noisy, clean)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"psf": np.ones((3, 3, 3))}, "one plane"),
        ({"psf": np.zeros((3, 3))}, "positive sum"),
        ({"factor": 1.5}, "whole number"),
        ({"mask": np.ones((5, 5))}, "5×5 mask"),
        ({"boundary": "wrap"}, "'unknown' or 'zero'"),
    ],
)
def test_invalid_argument_raises(camera_image, arguments, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.Degraded(camera_image, **arguments)
