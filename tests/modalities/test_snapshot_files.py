"""Reading and writing the files of coded snapshots."""

import hashlib
from pathlib import Path

import imageio.v3
import numpy as np
import pytest
import scipy.io
import spectral.io.envi
import tifffile
from helpers import shift_mask

import napari_unrolled_cs as ucs
from napari_unrolled_cs.api import samples
from napari_unrolled_cs.cli.main import main

UNEVEN_WAVELENGTHS = [451.25, 470.0, 503.5, 560.0, 641.125]


@pytest.fixture(scope="module")
def five_band_result(cube):
    measurement = ucs.simulate(
        cube[::6], "cassi", wavelengths=UNEVEN_WAVELENGTHS, step=-1.5, axis=0
    )
    return ucs.reconstruct(
        measurement.replace_metadata(geometry=ucs.Geometry((2, 3), units=("um", "um"))), "linear"
    )


@pytest.mark.parametrize("suffix", [".ucs", ".mat"])
def test_uneven_wavelengths_survive_saving_reading_and_reconstructing(
    five_band_result, tmp_path, suffix
):
    measurement = ucs.read(ucs.write(tmp_path / f"m{suffix}", five_band_result.measurement))
    assert measurement.step == -1.5
    assert measurement.axis == 0
    assert measurement.wavelengths.tolist() == UNEVEN_WAVELENGTHS
    result = ucs.read_result(ucs.write(tmp_path / "r.ucs", ucs.reconstruct(measurement, "linear")))
    assert result.wavelengths.tolist() == UNEVEN_WAVELENGTHS
    assert result.report["psnr"] == five_band_result.report["psnr"]


def test_a_file_of_format_version_1_is_read_completely():
    result = ucs.read_result(Path(__file__).parents[1] / "fixtures" / "cassi-v1.ucs")
    assert result.image.shape == (3, 6, 8)
    assert result.wavelengths.tolist() == [450, 540, 610]
    assert np.linalg.norm(result.residual) / np.linalg.norm(
        result.measurement.data
    ) == pytest.approx(result.report["misfit"], rel=1e-2)


@pytest.mark.parametrize("name", ["r.ome.tif", "r.tif"])
def test_ome_tiff_has_the_wavelengths(five_band_result, tmp_path, name):
    path = ucs.write(tmp_path / name, five_band_result)
    pixels = tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]["Image"]["Pixels"]
    assert [channel["EmissionWavelength"] for channel in pixels["Channel"]] == UNEVEN_WAVELENGTHS
    assert pixels["PhysicalSizeY"] == 2
    assert pixels["PhysicalSizeX"] == 3
    np.testing.assert_array_equal(tifffile.imread(path), five_band_result.image)


def test_envi_matlab_and_png(five_band_result, tmp_path):
    bands_last = np.moveaxis(five_band_result.image, 0, 2)
    envi = spectral.io.envi.open(str(ucs.write(tmp_path / "r.hdr", five_band_result)))
    np.testing.assert_array_equal(envi.open_memmap(), bands_last)
    assert envi.bands.centers == UNEVEN_WAVELENGTHS
    assert envi.bands.band_unit == "Nanometers"
    matlab = scipy.io.loadmat(ucs.write(tmp_path / "r.mat", five_band_result))
    np.testing.assert_array_equal(matlab["image"], bands_last)
    assert matlab["wavelengths"].ravel().tolist() == UNEVEN_WAVELENGTHS
    assert imageio.v3.imread(ucs.write(tmp_path / "r.png", five_band_result)).shape == (48, 80, 3)


def test_envi_does_not_replace_a_file_that_was_not_named(five_band_result, tmp_path):
    (tmp_path / "r.img").write_text("a disk image")
    with pytest.raises(ucs.Error, match="something else"):
        ucs.write(tmp_path / "r.hdr", five_band_result)
    assert (tmp_path / "r.img").read_text() == "a disk image"


@pytest.mark.parametrize(
    "layout",
    [
        lambda y, mask: {"meas_real": y, "mask": mask},
        lambda y, mask: {"Meas": y, "mask_3d_shift": np.moveaxis(shift_mask(mask, 28), 0, 2)},
        lambda y, mask: {"y": y, "mask": np.dstack([mask] * 28), "img": np.zeros((48, 80, 28))},
        lambda y, mask: {"simulation_test": np.stack([y, y]), "mask": mask},
        lambda y, mask: {"meas": np.dstack([y, y]), "mask": mask},
    ],
    ids=["real", "shifted", "by band", "stack first", "stack last"],
)
def test_published_layouts_give_the_same_result(snapshot, tmp_path, layout):
    scipy.io.savemat(tmp_path / "m.mat", layout(snapshot.data, snapshot.mask))
    measurement = ucs.read(tmp_path / "m.mat", noise=0)
    assert measurement.step == 2
    assert measurement.reference is None
    # A stack runs on other threads than one frame does, and so rounds differently.
    expected = ucs.Snapshot(
        np.broadcast_to(snapshot.data, measurement.data.shape), snapshot.mask, noise=0
    )
    np.testing.assert_allclose(
        *(ucs.reconstruct(item, "linear").image for item in (measurement, expected)), atol=1e-5
    )


@pytest.mark.parametrize(("reference_frame_count", "has_score"), [(16, True), (8, False)])
def test_video_files(camera_image, tmp_path, reference_frame_count, has_score):
    frames = np.stack([255 * camera_image[:40, t : t + 50] for t in range(16)], axis=2).astype(
        np.uint8
    )
    mask = np.random.default_rng(0).integers(0, 2, (40, 50, 8), np.uint8)
    meas = (frames.reshape(40, 50, 2, 8).astype(np.uint16) * mask[:, :, None]).sum(axis=3)
    scipy.io.savemat(
        tmp_path / "v.mat",
        {"meas": meas, "mask": mask, "orig": frames[..., :reference_frame_count]},
    )
    result = ucs.reconstruct(ucs.read(tmp_path / "v.mat"), "linear")
    assert result.image.shape == (2, 8, 40, 50)
    assert (result.report.get("psnr", 0) > 22) == has_score


def test_an_ambiguous_step_must_be_specified():
    data = np.ones((8, 40))
    mask = np.ones((8, 10))
    with pytest.raises(ucs.Error, match=r"31 bands at step 1 or 16 bands at step 2.*--step"):
        ucs.read(data, mask=mask)
    assert ucs.read(data, mask=mask, step=1, wavelengths="400:700").wavelengths[1] == 410
    assert ucs.read(data, mask=mask, wavelengths=np.arange(400, 701, 10)).step == 1
    assert ucs.read(data, mask=shift_mask(mask, 31, step=1)).step == 1
    assert ucs.read(np.ones((62, 10)), mask=mask).axis == -2
    with pytest.raises(ucs.Error, match="shape does not apply"):
        ucs.read(data, mask=mask, shape=(3, 3))


@pytest.mark.parametrize(
    "text",
    [
        "450.5\n500\n610\n",
        "\ufeffWavelength (nm)\r\n450,5\r\n500\r\n\r\n610\r\n",
        'Run 7\n"450,5"\n"500"\n"610"',
        "450.5, 500, 610",
        "450,5;500;610",
        "4.505e+02 5.0e+02 6.1e+02",
    ],
)
def test_wavelength_text_formats(tmp_path, text):
    (tmp_path / "nm.csv").write_text(text, encoding="utf-8", newline="")
    measurement = ucs.read(np.ones((4, 8)), mask=np.ones((4, 4)), wavelengths=tmp_path / "nm.csv")
    assert measurement.wavelengths.tolist() == [450.5, 500, 610]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,450.5\n2,500.0\n3,610.0", "Line 1"),
        ("1,450\n2,500\n3,610", "thousands separator"),
        ("1.45\n2.5\n3.61", "in nm"),
        ("450 nm\n500 nm", "without units"),
    ],
)
def test_ambiguous_wavelengths_are_rejected(tmp_path, text, message):
    (tmp_path / "nm.csv").write_text(text)
    with pytest.raises(ucs.Error, match=message):
        ucs.read(np.ones((4, 8)), mask=np.ones((4, 4)), wavelengths=tmp_path / "nm.csv")


def test_the_command_line_takes_a_mask_from_another_file(
    snapshot, cube_result, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    scipy.io.savemat("scene.mat", {"meas_real": snapshot.data})
    scipy.io.savemat("mask.mat", {"mask": snapshot.mask})
    assert main(["reconstruct", "scene.mat", "-o", "cube.ucs"]) == 1
    assert "without its mask" in capsys.readouterr().err
    assert (
        main(["reconstruct", "scene.mat", "--mask", "mask.mat", "--noise", "0", "-o", "cube.ucs"])
        == 0
    )
    np.testing.assert_array_equal(ucs.read_result("cube.ucs").image, cube_result.image)


def test_a_cube_file_is_simulated_with_its_wavelengths(cube, tmp_path):
    np.savez(
        tmp_path / "c.npz", cube=np.moveaxis(cube[::6], 0, 2), wavelengths_nm=UNEVEN_WAVELENGTHS
    )
    assert (
        main(
            ["simulate", str(tmp_path / "c.npz"), "--kind", "cassi", "-o", str(tmp_path / "m.ucs")]
        )
        == 0
    )
    measurement = ucs.read(tmp_path / "m.ucs")
    assert measurement.image_shape == (5, 48, 80)
    assert measurement.wavelengths.tolist() == UNEVEN_WAVELENGTHS


def test_the_hashes_of_the_real_samples(dataset_directory):
    for name, expected in samples._SHA256.items():
        file = "kspace/cartesian_ksp.npy" if name == "brain" else f"cassi/{name}.mat"
        assert (
            hashlib.sha256((dataset_directory / "data/real" / file).read_bytes()).hexdigest()
            == expected
        )
