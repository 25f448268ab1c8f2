"""Exports take their display range from the result."""

import imageio.v3
import numpy as np
import pytest
import zarr
from scipy import ndimage

import napari_unrolled_cs as ucs


def reconstruct_unchanged(image):
    return ucs.reconstruct(ucs.Degraded(image, noise=0), "linear")


def export_png(result, directory):
    return imageio.v3.imread(ucs.write(directory / "result.png", result))


@pytest.mark.parametrize(
    ("offset", "contrast"), [(30_000, 500), (-40, 100), (-900, 100), (0, 1e7), (0, 1e-6)]
)
def test_png_and_window_span_the_result(camera_image, tmp_path, offset, contrast):
    scene = (camera_image - camera_image.min()) / np.ptp(camera_image)
    result = reconstruct_unchanged(offset + contrast * scene)
    np.testing.assert_allclose(export_png(result, tmp_path), 255 * scene, atol=8)
    store = zarr.open_group(ucs.write(tmp_path / "result.ome.zarr", result))
    window = store.attrs["ome"]["omero"]["channels"][0]["window"]
    assert (window["start"], window["end"]) == pytest.approx(result.display_range, rel=1e-5)


@pytest.mark.parametrize(
    ("offset", "contrast", "dtype"),
    [(0, 255, np.uint8), (0, 60, np.uint8), (200, 40, np.uint8), (0, 200, float)],
)
def test_photograph_keeps_its_grey_levels(camera_image, tmp_path, offset, contrast, dtype):
    pixels = np.rint(offset + contrast * camera_image).astype(dtype)
    np.testing.assert_array_equal(export_png(reconstruct_unchanged(pixels), tmp_path), pixels)


def test_object_that_is_brighter_than_its_data_is_not_clipped(camera_image, tmp_path):
    scene = np.pad(1000 * camera_image[::6, ::8], 24)
    psf = (np.random.default_rng(0).random((31, 31)) > 0.95).astype(float)
    psf /= psf.sum()
    measurement = ucs.Degraded(ndimage.convolve(scene, psf, mode="constant"), psf=psf)
    pixels = export_png(ucs.reconstruct(measurement, "linear"), tmp_path)
    assert pixels.max() == 255
    assert (pixels[scene > 0] == 255).mean() < 0.05


def test_hot_pixel_does_not_set_the_range(camera_image):
    image = 1000 * camera_image
    image[5, 5] = 1e6
    assert reconstruct_unchanged(image).display_range[1] <= 1000
