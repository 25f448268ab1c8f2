"""Deconvolution of volumes: the forward model, channels, tiles, files and optics."""

import dask.array
import numpy as np
import pytest
import tifffile
import torch
from distributed import Client
from scipy import ndimage, signal

import napari_unrolled_cs as ucs
from napari_unrolled_cs.api.read import read_for_method
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.modalities.restoration import forward_model
from napari_unrolled_cs.operators.physics import build_first_operator

SPACING = (0.3, 0.15, 0.15)
OPTICS = {"numerical_aperture": 1.2, "refractive_index": 1.33, "microscope": "confocal"}


def make_psf(wavelength=520, microscope="confocal", shape=(5, 7, 7)):
    return ucs.compute_psf(SPACING, 1.2, wavelength, 1.33, microscope, shape)


def simulate_volume(psf, shape=(8, 20, 24), seed=0):
    """Return camera counts and their ground truth, cropped from a larger scene."""
    rng = np.random.default_rng(seed)
    points = rng.random(np.add(shape, psf.shape) - 1) > 0.997
    scene = 2 + 2e4 * ndimage.gaussian_filter(points.astype(float), (0.7, 1.2, 1.2))
    data = 100 + 2 * rng.poisson(signal.fftconvolve(scene, psf, "valid"))
    starts = np.array(psf.shape) // 2
    return data.astype(np.uint16), 100 + 2 * scene[*map(slice, starts, starts + shape)]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture(scope="module")
def two_channels():
    """A lazy ``(T, Z, C, Y, X)`` measurement with one PSF for each channel."""
    psfs = [make_psf(450, shape=(3, 5, 5)), make_psf(700)]
    frames = [[simulate_volume(psf, seed=seed)[0] for psf in psfs] for seed in range(2)]
    data = dask.array.from_array(np.swapaxes(frames, 1, 2))
    return ucs.Degraded(data, psfs, channel_axis=2, gain=2, offset=100, noise=0)


def write_ome_tiff(path, pixels=(), channel=()):
    data = np.stack([simulate_volume(make_psf(), seed=seed)[0] for seed in range(2)], axis=1)
    metadata = {"axes": "ZCYX", "Channel": dict(channel), **dict(pixels)}
    tifffile.imwrite(path, data, metadata=metadata, photometric="minisblack")
    return path


@pytest.mark.parametrize(("boundary", "mode"), [("unknown", "valid"), ("zero", "same")])
@pytest.mark.parametrize("block_size", [5, 384])
def test_operator_matches_scipy_and_its_adjoint(boundary, mode, block_size, monkeypatch):
    monkeypatch.setattr(forward_model, "MAX_BLOCK_SIZE", block_size)
    rng = np.random.default_rng(0)
    psf = rng.random((3, 5, 7))
    measurement = ucs.Degraded(np.zeros((6, 9, 8)), psf, boundary=boundary, keep_psf=True)
    operator, _ = build_first_operator(measurement, torch.device("cpu"), torch.float64)
    x = torch.from_numpy(rng.random(measurement.operator_shape))
    y = operator.forward(x)
    np.testing.assert_allclose(y[0, 0], signal.convolve(x[0, 0], psf / psf.sum(), mode))
    assert float((x * operator.adjoint(y)).sum()) == pytest.approx(float(y.square().sum()))


@pytest.mark.parametrize("method", [None, "richardson-lucy", "linear"])
def test_widefield_volume_is_sharpened_and_explains_its_data(method):
    psf = make_psf(microscope="widefield", shape=(25, 33, 33))
    data, ground_truth = simulate_volume(psf, (16, 24, 24))
    result = ucs.reconstruct(ucs.Degraded(data, psf, gain=2, offset=100, noise=0), method)
    assert result.report["method"] == (method or "unrolled-rl")
    assert compute_rms(result.image - ground_truth) < 0.9 * compute_rms(data - ground_truth)
    assert compute_rms(result.residual) < 1.4 * np.sqrt(2 * (data.mean() - 100))


def test_constant_volume_stays_constant():
    result = ucs.reconstruct(ucs.Degraded(np.full((7, 19, 21), 100), make_psf()))
    np.testing.assert_allclose(result.image, 100, rtol=1e-5)


def test_tiles_leave_no_seam():
    psf = make_psf(microscope="widefield", shape=(9, 17, 17))
    data, ground_truth = simulate_volume(psf, (8, 16, 160))
    measurement = ucs.Degraded(data, psf, gain=2, offset=100, noise=0)
    assert len(measurement.split_tiles(80, 32)) == 2
    whole = ucs.reconstruct(measurement).image
    difference = ucs.reconstruct(measurement, tile=80).image - whole
    assert compute_rms(difference[..., 76:84]) < 0.1 * compute_rms(whole - ground_truth)


def test_each_channel_has_its_own_psf(two_channels):
    result = ucs.reconstruct(two_channels, "richardson-lucy", iterations=3)
    assert result.image.shape == (2, 2, 8, 20, 24)
    assert result.residual.shape == two_channels.data.shape
    single = ucs.Degraded(two_channels.data[1, :, 1], make_psf(700), gain=2, offset=100, noise=0)
    expected = ucs.reconstruct(single, "richardson-lucy", iterations=3).image
    np.testing.assert_allclose(result.image[1, 1], expected, rtol=1e-3)
    assert result.report["psf_fwhm"][0][0] < result.report["psf_fwhm"][1][0]


@pytest.mark.parametrize("name", ["result.ucs", "result.ome.zarr"])
def test_stored_volume_keeps_its_image_and_residual(two_channels, tmp_path, name):
    expected = ucs.reconstruct(two_channels, "linear")
    if name.endswith(".zarr"):
        ucs.reconstruct(two_channels, "linear", out=tmp_path / name)
    else:
        ucs.write(tmp_path / name, expected)
    actual = ucs.read_result(tmp_path / name)
    np.testing.assert_allclose(actual.image, expected.image, atol=0.05)
    np.testing.assert_allclose(actual.residual, expected.residual, atol=0.05)


def test_cluster_gives_the_local_result(two_channels):
    expected = ucs.reconstruct(two_channels, "linear")
    with Client(
        n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None
    ) as client:
        actual = ucs.reconstruct(two_channels, "linear", client=client)
    np.testing.assert_allclose(actual.image, expected.image, atol=0.05)


def test_uncertainty_has_the_size_of_the_error():
    data, ground_truth = simulate_volume(make_psf())
    result = ucs.reconstruct(ucs.Degraded(data, make_psf(), gain=2, offset=100, noise=0))
    uncertainty = ucs.uncertainty(result, runs=2)
    assert uncertainty.shape == data.shape
    assert 0.3 < compute_rms(uncertainty) / compute_rms(result.image - ground_truth) < 3


@pytest.mark.parametrize("build", [ucs.Degraded, ucs.read])
def test_list_of_planar_psfs_keeps_the_frames_planar(build):
    measurement = build(np.ones((3, 16, 16)), psf=[1.0, 1.5, 2.0])
    assert measurement.frame_shape == (16, 16)
    assert measurement.kernels.shape == (3, 15, 15)


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((16, 16), {"psf": np.ones((3, 3, 3))}, "Z, Y and X"),
        ((8, 16, 16), {"psf": np.ones((3, 3, 3)), "factor": 2}, "factor=1"),
        ((3, 8, 16, 16), {"psf": [np.ones((3, 3, 3))] * 2}, "lists 2 PSFs"),
        ((2, 8, 16, 16), {"psf": [np.ones((3, 3, 3)), 1.0]}, "same number of axes"),
    ],
)
def test_psf_that_does_not_fit_is_refused(shape, arguments, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.Degraded(np.ones(shape), **arguments)


def test_only_the_missing_optics_are_requested(tmp_path):
    pixels = {"PhysicalSizeZ": 0.3, "PhysicalSizeY": 0.15, "PhysicalSizeX": 0.15}
    path = write_ome_tiff(tmp_path / "a.ome.tif", pixels, {"EmissionWavelength": [450, 600]})
    with pytest.raises(ucs.Error, match="does not state") as raised:
        ucs.read(path, numerical_aperture=1.2)
    assert "--refractive-index" in str(raised.value)
    assert str(raised.value).count("(--") == 1
    measurement = ucs.read(path, **OPTICS)
    assert measurement.image_shape == (2, 8, 20, 24)
    expected = make_psf(600, shape=measurement.kernels.shape[1:])
    np.testing.assert_allclose(measurement.kernels[1], expected, atol=1e-6)


def test_flags_compute_the_psf_and_the_output_states_the_optics(tmp_path):
    path = write_ome_tiff(tmp_path / "a.ome.tif")
    output_path = tmp_path / "result.ome.tif"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTICS.items()]
    flags += ["--wavelength=450,600", "--voxel-size=0.3,0.15,0.15", "--method=linear"]
    assert not main(["reconstruct", str(path), *flags, "-o", str(output_path)])
    measurement = ucs.read(output_path)
    assert measurement.spatial_ndim == 3
    assert measurement.geometry.spacing[-3:] == pytest.approx(SPACING)
    assert len(measurement.kernels) == 2
    assert read_for_method("spline-pnp", output_path).psf is None


def test_recipe_computes_the_psf_of_other_data():
    data = simulate_volume(make_psf())[0]
    measurement = ucs.read(data, wavelength=520, voxel_size=SPACING, **OPTICS)
    result = ucs.reconstruct(measurement, "linear")
    assert "µm" in result.report["psf"]
    np.testing.assert_array_equal(ucs.read(data[1:], recipe=result).psf, measurement.psf)
    assert ucs.read(data, wavelength=520, voxel_size=SPACING[1:], **OPTICS).stack_shape == (8,)
