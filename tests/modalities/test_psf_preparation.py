"""PSFs as users have them: in FFT layout, off centre, with a background, in colour or resampled."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_unrolled_cs as ucs
from napari_unrolled_cs.modalities.restoration.psf import make_gaussian_psf

PSF = make_gaussian_psf(2, 31)
DATA = np.random.default_rng(0).random((32, 32)).astype(np.float32)


def write_calibrated_tiff(path, array, pixel_size, z_step=None):
    metadata = {"unit": "um"} | ({"spacing": z_step, "axes": "ZYX"} if z_step else {})
    resolution = (1 / pixel_size,) * 2
    tifffile.imwrite(path, np.float32(array), imagej=True, resolution=resolution, metadata=metadata)
    return path


@pytest.mark.parametrize(
    ("psf", "note"),
    [
        (np.fft.ifftshift(PSF), "origin at index 0"),
        (np.roll(PSF, (3, -2), (0, 1)), "(3, -2) pixels"),
        (1e5 * PSF + np.random.default_rng(0).normal(100, 3, PSF.shape), "A background of"),
    ],
)
def test_psf_is_corrected_and_reported_unless_kept(psf, note):
    measurement = ucs.Degraded(DATA, psf)
    np.testing.assert_allclose(measurement.kernels[0], PSF, atol=0.01 * PSF.max())
    assert note in measurement.notes[0]
    np.testing.assert_allclose(ucs.read(DATA, psf=psf, keep_psf=True).kernels[0], psf / psf.sum())


@pytest.mark.parametrize(
    "psf",
    [PSF, np.eye(9), np.ones((4, 4)), np.pad([[1.0]], (0, 4)), np.pad(np.ones((1, 5)), (4, 0))],
)
def test_deliberate_kernels_are_only_normalised(psf):
    np.testing.assert_allclose(ucs.Degraded(DATA, psf).kernels[0], psf / psf.sum())


@pytest.mark.parametrize(
    ("options", "expected_sigma"), [({}, 2), ({"factor": 2}, 4), ({"keep_psf": True}, 4)]
)
def test_psf_is_resampled_to_the_pixel_size_of_the_result(tmp_path, options, expected_sigma):
    measurement = ucs.read(
        write_calibrated_tiff(tmp_path / "data.tif", DATA, 0.1),
        psf=write_calibrated_tiff(tmp_path / "psf.tif", make_gaussian_psf(4, 41), 0.05),
        **options,
    )
    stored = ucs.read(ucs.write(tmp_path / "measurement.ucs", measurement))
    expected = make_gaussian_psf(expected_sigma, stored.kernels.shape[-1])
    np.testing.assert_allclose(stored.kernels[0], expected, atol=0.03 * expected.max())
    assert any("resampled" in note for note in stored.notes) == (expected_sigma == 2)


def test_volume_psf_is_resampled_along_z(tmp_path):
    psf = make_gaussian_psf(4, 31).sum(0)[:, None, None] * PSF
    measurement = ucs.read(
        write_calibrated_tiff(tmp_path / "data.tif", np.stack([DATA] * 8), 0.1, z_step=0.4),
        psf=write_calibrated_tiff(tmp_path / "psf.tif", psf, 0.1, z_step=0.2),
    )
    profile = measurement.kernels[0].sum(axis=(1, 2))
    np.testing.assert_allclose(profile, make_gaussian_psf(2, len(profile)).sum(0), atol=0.005)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_grey_psf_stored_as_rgb_is_one_plane(tmp_path, suffix):
    kernel = 255 * np.eye(9, 11, dtype=np.uint8)
    Image.fromarray(kernel).convert("RGB").save(tmp_path / f"psf{suffix}")
    np.testing.assert_array_equal(ucs.read(DATA, psf=tmp_path / f"psf{suffix}").psf, kernel)
