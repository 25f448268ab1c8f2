"""The spline denoisers, their Lipschitz bounds and the plug-and-play solver."""

import numpy as np
import pytest
import skimage.data
import torch
from helpers import compute_psnr, compute_relative_error
from PIL import Image
from torch.nn import functional

import napari_unrolled_cs as ucs
from napari_unrolled_cs.methods.spline_pnp import spectral, spline
from napari_unrolled_cs.methods.spline_pnp.network import Denoiser
from napari_unrolled_cs.methods.spline_pnp.solver import load_denoiser
from napari_unrolled_cs.weights.loading import load_weights

BUILT_IN_WEIGHTS = ["spline-5", "spline-10", "spline-20", "spline-40"]


def add_noise(image, std):
    return image + np.random.default_rng(0).normal(0, std, image.shape)


def test_spline_interpolates_its_knots_and_has_exact_gradients():
    torch.manual_seed(0)
    activation = spline.LinearSpline(3, 0.5)
    activation.steepness.data.normal_(0, 2 / spline.PARAMETER_SCALE)
    activation.clip_slopes()
    assert float(activation.slopes.detach().abs().max()) == pytest.approx(1)
    coordinates = (30 * torch.rand(2, 3, 4, 5) - 5).requires_grad_()
    actual = spline.evaluate_splines(coordinates, activation.tabulate_segments())
    segment = coordinates.detach().floor().clamp(0, spline.SEGMENT_COUNT - 1).long()
    values = activation.compute_knot_values() * activation.spacing[:, None]
    channel = torch.arange(3)[:, None, None]
    expected = torch.lerp(
        values[channel, segment], values[channel, segment + 1], coordinates - segment
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    inputs = [coordinates, *activation.parameters()]
    actual_gradients = torch.autograd.grad(actual.sin().sum(), inputs)
    expected_gradients = torch.autograd.grad(expected.sin().sum(), inputs)
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("shape", [(4, 4), (4, 1), (1, 4)])
def test_layers_bound_is_above_its_norm_and_close_to_it(shape):
    torch.manual_seed(1)
    kernel = torch.randn(*shape, 3, 3)
    response = torch.fft.fft2(kernel.double(), (331, 331)).permute(2, 3, 0, 1)
    norm = float(torch.linalg.matrix_norm(response, 2).max())
    assert norm <= spectral.compute_certified_norm(kernel) < 1.003 * norm
    images = torch.eye(shape[1] * 12 * 13).reshape(-1, shape[1], 12, 13)
    assert (
        torch.linalg.matrix_norm(functional.conv2d(images, kernel, padding=1).flatten(1), 2) <= norm
    )


@pytest.mark.parametrize("name", BUILT_IN_WEIGHTS)
def test_gradient_ascent_does_not_exceed_the_bound(name, camera_image):
    """``2 D − Id`` is the network that must be 1-Lipschitz. The ascent must also come close."""
    network = load_denoiser(load_weights(name), torch.device("cpu"))
    assert network.compute_lipschitz_bound() <= 1
    torch.manual_seed(0)
    x = torch.tensor(camera_image[None, None, :33, 40:70], dtype=torch.float32).requires_grad_()
    direction = torch.randn_like(x, requires_grad=True)
    optimizer = torch.optim.Adam([x, direction], 0.05, maximize=True)
    denoise = network.make_denoise_function()
    max_gain = 0.0
    for _ in range(80):
        perturbation = 0.3 * direction / direction.norm()
        gain = (2 * (denoise(x + perturbation) - denoise(x)) - perturbation).norm() / 0.3
        optimizer.zero_grad()
        gain.backward()
        optimizer.step()
        max_gain = max(max_gain, gain.item())
    assert 0.95 < max_gain <= 1 + 1e-4


@pytest.mark.parametrize("layers", [3, 5, 7, 9])
def test_relu_networks_have_the_papers_sizes(layers):
    sizes = {3: 9_857, 5: 28_353, 7: 46_849, 9: 65_345}
    assert (
        sum(parameter.numel() for parameter in Denoiser(layers, splines=0).parameters())
        == sizes[layers]
    )


def test_residual_decreases_at_every_iteration_until_it_stops(camera_image):
    measurement = ucs.simulate(camera_image[:48, 32:80], "mri", noise=0.02)
    report = ucs.reconstruct(measurement, "spline-pnp", tolerance=3e-6, iterations=400).report
    certificate = report["certificate"]
    assert certificate["holds"]
    assert certificate["settled"]
    assert 5 < len(certificate["residuals"]) < 400
    assert np.all(np.diff(certificate["residuals"]) < 1e-8)
    assert "converges" in str(report)


def test_convergence_is_not_claimed_for_a_large_step_size(camera_image):
    report = ucs.reconstruct(
        ucs.simulate(camera_image[:48, 32:80], "mri"), "spline-pnp", step=2, iterations=2
    ).report
    assert not report["certificate"]["holds"]
    assert "converges" not in str(report)


@pytest.mark.parametrize(
    ("variant", "holds"), [("spline", True), ("relu", True), ("relu-free", False)]
)
def test_each_variant_trains_and_is_certified_from_its_weights(
    variant, holds, camera_image, tmp_path
):
    for k in range(2):
        Image.fromarray(skimage.data.brick()[128 * k :][:128, :128]).save(tmp_path / f"{k}.png")
    weights = ucs.train(
        f"{variant}-20", tmp_path, tmp_path / "run", steps=30, stages=3, extras=False
    )
    report = ucs.reconstruct(
        ucs.Degraded(add_noise(camera_image, 0.1)), "spline-pnp", weights=weights
    ).report
    assert report["certificate"]["holds"] == holds
    assert (report["certificate"]["lipschitz_bound"] <= 1) == holds
    assert "3 layers" in report["network"]


def test_pnp_improves_on_linear_for_blocks_and_snapshots(camera_image, cube):
    for measurement in (
        ucs.simulate(camera_image[:64, :64], matrix="binary", block_size=16, ratio=0.25),
        ucs.simulate(cube[::4, :32, :40], "cassi"),
        ucs.simulate(cube[::4, :32, :40], "cassi", step=1.5),
    ):
        report = ucs.reconstruct(measurement, "spline-pnp").report
        linear_report = ucs.reconstruct(measurement, "linear").report
        assert report["certificate"]["holds"]
        assert report["psnr"] > linear_report["psnr"]


@pytest.mark.parametrize("sigma", [10, 20, 40])
def test_weights_are_selected_by_the_noise_level(camera_image, sigma):
    data = add_noise(camera_image, sigma / 255)
    result = ucs.reconstruct(ucs.Degraded(1000 * data), "spline-pnp", scale=1000)
    assert result.report["weights"] == f"spline-{sigma}"
    assert result.report["noise"] == pytest.approx(1000 * sigma / 255, rel=0.15)
    assert compute_psnr(result.image / 1000, camera_image) > compute_psnr(data, camera_image) + 3


def test_colours_and_stacks_keep_their_axes_and_tiling_changes_nothing():
    clean = skimage.data.astronaut()[:96, 150:270] / 255
    stack = ucs.Degraded(add_noise(np.stack([clean, clean]), 0.08), channel_axis=-1)
    untiled = ucs.reconstruct(stack, "spline-pnp", tile=512)
    tiled = ucs.reconstruct(stack, "spline-pnp", tile=32)
    assert untiled.image.shape == (2, 3, 96, 120)
    assert untiled.residual.shape == stack.data.shape
    assert compute_relative_error(tiled.image, untiled.image) < 1e-4
    assert compute_psnr(np.moveaxis(untiled.image, 1, -1), clean) > 27


def test_splines_are_returned_as_curves():
    curves = ucs.learned_splines("spline-10")
    slopes = np.array([np.diff(values) / np.diff(knots) for knots, values in curves])
    assert slopes.shape == (4, 32, spline.SEGMENT_COUNT)
    assert -1.001 < slopes.min() < -0.5
    assert 0.5 < slopes.max() < 1.001
