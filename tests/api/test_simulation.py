"""Simulation and its options."""

import numpy as np
import pytest
import skimage.data
from helpers import compute_psnr, measure_blocks_reference

import napari_unrolled_cs as ucs


@pytest.mark.parametrize("matrix", ["learned", "gaussian", "hadamard", "binary"])
def test_simulation_matches_a_plain_loop_with_zero_padding(camera_image, matrix):
    simulated = ucs.simulate(camera_image[:50, :70], "block-cs", matrix=matrix, ratio=0.04)
    assert simulated.matrix.shape == (41, 1024)
    np.testing.assert_allclose(
        simulated.data,
        measure_blocks_reference(camera_image[:50, :70], simulated.matrix),
        atol=1e-12,
    )


def test_a_seeded_simulation_is_reproducible_after_saving(camera_image, tmp_path):
    first, repeated, other = (
        ucs.simulate(camera_image, matrix="gaussian", noise=0.1, seed=seed) for seed in (3, 3, 4)
    )
    reopened = ucs.read(ucs.write(tmp_path / "m.ucs", first))
    for name in ("data", "matrix"):
        np.testing.assert_array_equal(getattr(reopened, name), getattr(repeated, name))
        assert not np.allclose(getattr(other, name), getattr(repeated, name))


def test_gaussian_noise_has_the_requested_std(camera_image, measurement):
    assert np.std(ucs.simulate(camera_image, noise=0.05).data - measurement.data) == pytest.approx(
        0.05, rel=0.1
    )


def test_salt_and_pepper_changes_the_data_but_not_the_reference():
    grey = np.full((64, 64), 100, np.uint8)
    simulated = ucs.simulate(grey, matrix=np.eye(64), salt_and_pepper=0.2)
    values, counts = np.unique(simulated.data, return_counts=True)
    assert values.tolist() == [0, 100, 255]
    np.testing.assert_allclose(counts / grey.size, [0.1, 0.8, 0.1], atol=0.02)
    assert (simulated.reference == 100).all()


def test_a_colour_result_has_channels_first_in_the_input_units():
    rgb = skimage.data.astronaut()[40:104, 180:270]
    result = ucs.reconstruct(ucs.simulate(rgb, ratio=0.25))
    assert result.image.shape == (3, 64, 90)
    assert result.image.dtype == np.float32
    assert result.measurement.colour_axis == 0
    assert compute_psnr(np.moveaxis(result.image, 0, -1) / 255, rgb / 255) > 28


@pytest.mark.parametrize("stack", [(3,), (3, 5)])
def test_stacks_keep_their_axes_and_three_frames_are_not_colour(camera_image, stack):
    gains = np.linspace(0.5, 1, np.prod(stack)).reshape(*stack, 1, 1)
    result = ucs.reconstruct(ucs.simulate(gains * camera_image[:32, :40], ratio=0.25))
    assert result.image.shape == (*stack, 32, 40)
    assert result.measurement.colour_axis is None
    np.testing.assert_allclose(
        result.image.mean((-2, -1)), gains[..., 0, 0] * camera_image[:32, :40].mean(), rtol=0.01
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "sonar"}, "Choose from: block-cs"),
        ({"ratio": 0}, "ratio: Input should be greater than 0"),
        ({"ratio": 0.6}, "512 rows"),
        ({"ration": 0.1}, "'ration' is not one of"),
        ({"matrix": "gausian"}, "learned, gaussian"),
        ({"block_size": 16}, "32×32"),
        ({"matrix": "hadamard", "block_size": 33}, "power of 2"),
        ({"matrix": np.eye(16)[:4], "ratio": 0.5}, "needs 8 rows"),
        ({"image": np.ones(5)}, "rows and columns"),
        ({"image": np.full((4, 4), np.inf)}, "16 NaN or infinite"),
    ],
)
def test_invalid_options_are_reported(camera_image, options, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.simulate(**{"image": camera_image} | options)
