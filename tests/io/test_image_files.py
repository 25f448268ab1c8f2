"""Pixel values of PNG, JPEG, TIFF and MATLAB files, as their specifications define them."""

import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

import napari_unrolled_cs as ucs
from napari_unrolled_cs.io import registry

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), "u1")
GREY = RGB[..., 0]


def read_pixels(path):
    return registry.read_file(path)[""]


@pytest.mark.parametrize("sample_count", [1, 2, 3, 4])
def test_png_keeps_16_bits(tmp_path, sample_count):
    samples = np.random.default_rng(0).integers(0, 2**16, (6, 8, sample_count), "u2")
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(samples))
    expected = samples[..., :3] if sample_count > 2 else samples[..., 0]
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), expected, strict=True)


@pytest.mark.parametrize("first_frame", [GREY, RGB])
def test_an_animated_png_is_a_stack(tmp_path, first_frame):
    frames = [first_frame, first_frame // 2, first_frame // 3]
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "a.png", save_all=True, append_images=others)
    np.testing.assert_array_equal(ucs.read(tmp_path / "a.png", psf=1).data, frames)


@pytest.mark.parametrize("mode", ["P", "RGB", "RGBA"])
def test_exif_orientation_mirrors_the_columns(tmp_path, mode):
    image = Image.fromarray(RGB).convert(mode)
    exif = Image.Exif()
    exif[274] = 2
    image.save(tmp_path / "a.png", exif=exif)
    expected = np.asarray(image.convert("RGB"))[:, ::-1]
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), expected)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_becomes_rgb(tmp_path, name):
    Image.new("CMYK", (8, 8), (0, 255, 204, 55)).save(tmp_path / name)
    np.testing.assert_allclose(read_pixels(tmp_path / name)[0, 0], [200, 0, 40], atol=2)


def test_tiff_with_lzw_compression(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.tif", compression="tiff_lzw")
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), GREY)


def test_white_is_zero_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, photometric="miniswhite")
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), 255 - GREY)


def test_a_boolean_array_from_tifffile_keeps_its_values(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY > 99)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), GREY > 99)


def test_another_bilevel_white_is_zero_tiff_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY > 99, photometric="miniswhite", metadata=None)
    with Image.open(tmp_path / "a.tif") as image:
        np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), image)


def test_another_colour_space_is_refused_by_name(tmp_path):
    Image.new("LAB", (8, 8)).save(tmp_path / "a.tif")
    with pytest.raises(ucs.Error, match="CIELAB"):
        read_pixels(tmp_path / "a.tif")


def test_matlab_arrays_have_their_class_and_not_their_storage_type(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"compact": GREY, "counts": GREY, "phase": GREY * 1j})
    content = bytearray(path.read_bytes())
    content[144] = 6  # the class of the first array, which becomes mxDOUBLE_CLASS
    path.write_bytes(content)
    dtypes = {name: array.dtype for name, array in registry.read_file(path).items()}
    assert dtypes == {"compact": "f8", "counts": "u1", "phase": "c16"}


def test_the_only_array_is_data_if_it_is_complex(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"a": np.fft.fft2(GREY)})
    assert ucs.read(tmp_path / "a.mat").kind == "mri"


def test_single_pixel_readings_with_frames_and_channels():
    images = np.random.default_rng(0).random((4, 5, 4, 4))
    readings = images.reshape(4, 5, 16).T
    measurement = ucs.read(readings, axes="mct", matrix=np.eye(16), noise=0)
    np.testing.assert_allclose(ucs.reconstruct(measurement, "linear").image, images, atol=1e-2)
