"""Reading and writing each format, against its own library and against released files."""

import errno
import os
from pathlib import Path

import h5py
import imageio.v3
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
from helpers import simulate_full_disk

import napari_unrolled_cs as ucs
from napari_unrolled_cs.io.registry import list_writable_suffixes

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
GEOMETRY = ucs.Geometry((0.5, 0.25), (10, -3), ("micrometer",) * 2, ("y", "<x> & é"), "EPSG:32649")


@pytest.fixture(scope="module")
def rgb_result(camera_image):
    rgb = np.stack([camera_image, camera_image**2, 1 - camera_image], axis=-1)[:20, :70]
    measurement = ucs.simulate(rgb, matrix="gaussian", noise=0.01).replace_metadata(
        geometry=GEOMETRY
    )
    return ucs.reconstruct(measurement, "linear")


@pytest.mark.parametrize("suffix", [".ucs", ".mat", ".UCS"])
def test_a_measurement_round_trips(rgb_result, tmp_path, suffix):
    expected = rgb_result.measurement
    actual = ucs.read(ucs.write(tmp_path / f"scène 1{suffix}", expected))
    for name in ("data", "matrix", "shape", "channel_axis", "noise", "reference"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


def test_a_result_round_trips(rgb_result, tmp_path):
    actual = ucs.read_result(ucs.write(tmp_path / "r.ucs", rgb_result))
    np.testing.assert_array_equal(actual.image, rgb_result.image)
    np.testing.assert_array_equal(actual.residual, rgb_result.residual)
    assert actual.report == rgb_result.report
    assert actual.recipe == rgb_result.recipe
    assert actual.geometry == GEOMETRY


def test_a_file_of_format_version_1_opens():
    result = ucs.read_result(FIXTURE_DIRECTORY / "block-cs-v1.ucs")
    measurement = result.measurement
    assert measurement.data.shape == (3, 2, 2, 16)
    assert measurement.matrix.shape == (16, 64)
    assert measurement.noise == 0.01
    assert result.image.shape == (3, 10, 12)
    assert measurement.reference.shape == (3, 10, 12)
    assert result.geometry.spacing == (0.5, 0.25)
    assert np.linalg.norm(result.residual) / np.linalg.norm(measurement.data) == pytest.approx(
        result.report["misfit"], rel=1e-3
    )
    assert ucs.reconstruct(measurement, recipe=result.recipe).image.shape == result.image.shape


def test_other_programs_read_our_results(rgb_result, tmp_path):
    pixels = np.moveaxis(rgb_result.image, 0, -1)
    with tifffile.TiffFile(ucs.write(tmp_path / "r.tif", rgb_result)) as file:
        np.testing.assert_array_equal(file.asarray(), pixels)
        assert file.pages[0].get_resolution(tifffile.RESUNIT.MICROMETER) == pytest.approx((4, 2))
        assert file.shaped_metadata[0]["recipe"] == rgb_result.recipe
    np.testing.assert_array_equal(
        np.load(ucs.write(tmp_path / "r.npy", rgb_result)), rgb_result.image
    )
    np.testing.assert_array_equal(
        scipy.io.loadmat(ucs.write(tmp_path / "r.mat", rgb_result))["image"], pixels
    )
    png = imageio.v3.imread(ucs.write(tmp_path / "r.png", rgb_result))
    np.testing.assert_allclose(png / 255, pixels.clip(0, 1), atol=0.002)


def test_three_frames_are_written_as_pages_not_colours(camera_image, tmp_path):
    result = ucs.reconstruct(ucs.simulate(np.stack([camera_image] * 3)), "linear")
    with tifffile.TiffFile(ucs.write(tmp_path / "r.tif", result)) as file:
        assert len(file.pages) == 3
    with pytest.raises(ucs.Error, match="one image"):
        ucs.write(tmp_path / "r.png", result)


@pytest.mark.parametrize("suffix", sorted(set(list_writable_suffixes()) - {".zarr"}))
def test_a_write_that_fails_midway_leaves_the_old_file(result, tmp_path, suffix):
    path = tmp_path / f"r{suffix}"
    path.write_text("old")
    if suffix == ".cfl":
        result = ucs.reconstruct(ucs.simulate(result.image, "mri"), "linear")
    with (
        simulate_full_disk(),
        pytest.raises(ucs.Error, match=f"Cannot write.*({os.strerror(errno.EFBIG)}|written)"),
    ):
        ucs.write(path, result)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]


@pytest.mark.parametrize(
    ("name", "message"), [("no/r.ucs", "does not exist"), ("r.tif", "goes in .ucs, .mat")]
)
def test_an_impossible_target_is_refused(measurement, tmp_path, name, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.write(tmp_path / name, measurement)


@pytest.mark.parametrize("suffix", [".ucs", ".mat", ".npy", ".npz", ".tif"])
@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "does not exist"), (b"", "is empty"), (b"words " * 50, "Cannot read")],
)
def test_missing_empty_and_foreign_files(tmp_path, suffix, content, message):
    path = tmp_path / f"m{suffix}"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ucs.Error, match=message):
        ucs.read(path, matrix="learned")


def test_a_truncated_newer_or_linking_ucs_file_is_refused(measurement, tmp_path):
    path = ucs.write(tmp_path / "m.ucs", measurement)
    (tmp_path / "cut.ucs").write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ucs.Error, match="truncated"):
        ucs.read(tmp_path / "cut.ucs")
    with pytest.raises(ucs.Error, match="no result"):
        ucs.read_result(path)
    with h5py.File(path, "r+") as file:
        del file["measurement/data"]
        file["measurement/data"] = h5py.ExternalLink(
            ucs.write(tmp_path / "o.ucs", measurement), "measurement/data"
        )
    with pytest.raises(ucs.Error, match="is a link"):
        ucs.read(path)
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 99
    with pytest.raises(ucs.Error, match="written by a newer"):
        ucs.read(path)


def save_v73(path, **arrays):
    """Write as MATLAB's -v7.3 does: HDF5 behind a header, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize(
    "write_file",
    [
        lambda path, y, phi: scipy.io.savemat(path, {"y": y, "phi": phi}),
        lambda path, y, phi: scipy.io.savemat(
            path, {"Y": y, "Phi": scipy.sparse.csc_array(phi), "note": "hi"}
        ),
        lambda path, y, phi: scipy.io.savemat(path, {"run": {"shot7": y, "A": phi, "gain": 2.0}}),
        lambda path, y, phi: save_v73(path, y=y, Phi=phi),
    ],
    ids=["plain", "sparse", "struct", "v7.3"],
)
def test_matlab_files_as_users_save_them(measurement, tmp_path, write_file):
    write_file(tmp_path / "m.mat", measurement.data, measurement.matrix.astype(float))
    actual = ucs.read(tmp_path / "m.mat")
    np.testing.assert_array_equal(actual.data, measurement.data)
    np.testing.assert_array_equal(actual.matrix, measurement.matrix)


def test_missing_and_ambiguous_variables_name_their_option(measurement, tmp_path):
    path = tmp_path / "m.mat"
    scipy.io.savemat(path, {"dark": 0 * measurement.data, "light": measurement.data})
    with pytest.raises(ucs.Error, match=r"dark \(3×4×103\), light.*variable="):
        ucs.read(path)
    with pytest.raises(ucs.Error, match="--matrix"):
        ucs.read(path, variable="light")
    actual = ucs.read(path, variable="light", matrix="learned", shape="90x100", noise=0.5)
    np.testing.assert_array_equal(actual.matrix, measurement.matrix)
    assert actual.shape == (90, 100)
    assert actual.noise == 0.5


def test_spas_pairs_by_spectral_channels(tmp_path):
    cube = np.random.default_rng(0).random((5, 8, 8))
    signs = 8 * ucs.sensing_matrix("hadamard", block_size=8, ratio=1)
    halves = np.stack([signs > 0, signs < 0], axis=1).reshape(128, 64)
    np.savez(tmp_path / "a_spectraldata.npz", spectral_data=halves @ cube.reshape(5, 64).T + 9)
    measurement = ucs.read(tmp_path / "a_spectraldata.npz", matrix=signs)
    np.testing.assert_allclose(ucs.reconstruct(measurement, "linear").image, cube, atol=1e-4)


def test_a_published_gaussian_matrix_file(dataset_directory, camera_image):
    measurement = ucs.simulate(
        camera_image,
        matrix=dataset_directory / "data/operators/gaussian-33/phi_0_10_1089.mat",
        ratio=0.1,
    )
    assert measurement.data.shape == (3, 4, 109)


def test_a_palette_tiff_is_read_as_its_greys(tmp_path):
    palette = np.tile(257 * np.arange(255, -1, -1, dtype=np.uint16), (3, 1))
    tifffile.imwrite(tmp_path / "p.tif", np.full((8, 8), 5, np.uint8), colormap=palette)
    assert (ucs.simulate(tmp_path / "p.tif").reference == 250).all()


@pytest.mark.parametrize(
    ("kind", "shape"), [("mri", (3, 12, 12)), ("pair", (2, 12, 16)), ("degraded", (3, 12, 16))]
)
def test_the_other_kinds_of_format_version_1_open(kind, shape):
    result = ucs.read_result(FIXTURE_DIRECTORY / f"{kind}-v1.ucs")
    assert result.measurement.kind == kind
    assert result.image.shape == shape
    relative_residual = np.linalg.norm(result.residual) / np.linalg.norm(result.measurement.data)
    assert relative_residual == pytest.approx(result.report["misfit"], abs=0.02)


@pytest.mark.parametrize("name", ["cassi-v2.ucs", "cassi-v1.ome.zarr"])
def test_a_preprocessed_result_of_a_released_version_opens(name):
    result = ucs.read_result(FIXTURE_DIRECTORY / name)
    snapshot = result.measurement
    assert snapshot.reading.keys() == {"mask", "step", "dark", "average", "saturation"}
    assert (snapshot.reading["dark"] == 100).all()
    assert np.argwhere(~snapshot.measured).tolist() == [[2, 3]]
    assert result.image.shape == (4, 8, 10)
    assert result.recipe["method"] == "linear"
    relative_residual = np.linalg.norm(result.residual) / np.linalg.norm(
        snapshot.data * snapshot.measured
    )
    assert relative_residual == pytest.approx(result.report["misfit"], abs=1e-5)
