"""Non-negative fusion, and inpainting without seams between tiles."""

import numpy as np
import pytest
import torch

import napari_unrolled_cs as ucs
from napari_unrolled_cs.modalities.restoration.gap_filling import fill_shared_gaps

TILES = [(slice(0, 64), slice(0, 80)), (slice(0, 64), slice(48, 128))]


def create_fusion_scene():
    """Return three bands of bright squares on black, their block means, and a guide."""
    cells = np.random.default_rng(0).random((3, 16, 16)) > 0.9
    expected = np.kron(cells, np.ones((3, 3)))
    return expected, expected.reshape(3, 12, 4, 12, 4).mean(axis=(2, 4)), expected.mean(axis=0)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("guided-deep-decoder", {"steps": 5}),
        ("linear", {}),
        ("gap-tv", {"iterations": 3}),
        ("fpc", {"iterations": 3}),
    ],
)
def test_fusion_is_nonnegative_and_keeps_flux(method, options):
    expected, data, guide = create_fusion_scene()
    image = ucs.reconstruct(ucs.ImagePair(data, guide), method, **options).image
    assert image.min() >= 0
    assert image.sum() == pytest.approx(expected.sum(), rel=0.05)


def test_fusion_keeps_signed_band():
    _, data, guide = create_fusion_scene()
    data[0] -= 0.5
    image = ucs.reconstruct(ucs.ImagePair(data, guide), "linear").image
    assert image[0].mean() == pytest.approx(data[0].mean(), abs=0.01)
    assert image[1:].min() >= 0


def test_guided_denoising_is_nonnegative():
    expected, _, guide = create_fusion_scene()
    data = np.random.default_rng(1).poisson(10 * expected).astype(float)
    assert ucs.reconstruct(ucs.ImagePair(data, guide), "linear").image.min() >= 0


def test_shared_gap_is_filled_with_linear_ramp():
    expected = torch.linspace(0, 1, 128).expand(1, 1, 64, 128)
    mask = torch.ones(1, 1, 64, 128)
    mask[..., 32:96] = 0
    y, filled_mask = fill_shared_gaps(expected * mask, mask, TILES)
    assert filled_mask[..., 40:88].all()
    assert not filled_mask[..., 32:40].any()
    torch.testing.assert_close(y, expected * filled_mask, atol=0.02, rtol=0)


@pytest.mark.parametrize("columns", [slice(4, 44), slice(58, 70)], ids=["one tile", "narrow"])
def test_other_gaps_are_unchanged(columns):
    mask = torch.ones(1, 1, 64, 128)
    mask[..., columns] = 0
    assert fill_shared_gaps(mask, mask, TILES)[1] is mask


@pytest.mark.parametrize("method", ["neumann", "linear", "gap-tv"])
@pytest.mark.parametrize("gap", [slice(100, 156), slice(20, 236)], ids=["large", "whole tiles"])
def test_inpainting_has_no_seam(method, gap):
    data = np.tile(np.linspace(50, 250, 256), (32, 1))
    data[:, gap] = np.nan
    result = ucs.reconstruct(ucs.Degraded(data), method, tile=64)
    assert np.abs(np.diff(result.image, axis=1)).mean(axis=0).max() < 4
    assert not result.residual[:, gap].any()
