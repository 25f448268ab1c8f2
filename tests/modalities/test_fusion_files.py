"""Reading and writing the files of image pairs."""

import h5py
import numpy as np
import pytest
import rasterio
import scipy.io
from helpers import compute_relative_error
from scipy import ndimage
from spectral.io import envi

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main


@pytest.fixture(scope="module")
def scene():
    return 4000 * ucs.sample("snapshot").reference[::7, 20:150, 60:192].astype(float) - 300


def write_geotiff(path, values, pixel_size, east=0.0, south=0.0, nodata=None, crs="EPSG:32632"):
    values = np.reshape(values, (-1, *values.shape[-2:]))
    georeference = {
        "transform": rasterio.Affine(pixel_size, 0, 5e5 + east, 0, -pixel_size, 56e5 - south),
        "crs": crs,
    }
    with rasterio.open(
        path, "w", "GTiff", *values.shape[::-1], dtype=values.dtype, nodata=nodata, **georeference
    ) as file:
        file.write(values)
    return path


def downsample_scene(scene):
    return scene[:, :128, :128].reshape(4, 32, 4, 32, 4).mean(axis=(2, 4))


def test_offset_grids_nodata_and_negatives_survive_into_a_write_geotiff(scene, tmp_path):
    bands = downsample_scene(scene).round().astype(np.int16)
    bands[:, 3:6, 10:12] = -9999
    reference = ndimage.shift(scene, (0, -0.5, -0.5), mode="nearest")[:, :127, :129]
    files = [
        write_geotiff(tmp_path / f"B{number}.TIF", band, 60, nodata=-9999)
        for number, band in zip((2, 3, 9, 10), bands, strict=True)
    ]
    pan = write_geotiff(
        tmp_path / "B8.TIF", reference.mean(axis=0).astype(np.float32), 15, 7.5, 7.5
    )
    output_path = tmp_path / "out" / "fused.tif"
    output_path.parent.mkdir()
    assert (
        main(
            [
                "reconstruct",
                *map(str, files),
                "--guide",
                str(pan),
                "--steps",
                "20",
                "-o",
                str(output_path),
                "--wald",
            ]
        )
        == 0
    )
    with rasterio.open(output_path) as written, rasterio.open(pan) as guide:
        assert written.crs == guide.crs
        assert written.transform == guide.transform
        assert written.shape == (127, 129)
        assert written.nodata == -9999
        fused = written.read(masked=True)
    assert fused.mask[:, 12:23, 40:47].all()
    assert fused.mask.sum() == 4 * 12 * 8
    assert fused.min() < -200
    assert compute_relative_error(fused.filled(0), np.where(fused.mask, 0, reference)) < 0.1
    pair = ucs.read(tmp_path)
    np.testing.assert_array_equal(pair.data, ucs.read(files, guide=pan).data)
    assert pair.grid == (4, 4, -0.5, -0.5)
    result = ucs.reconstruct(pair, "linear")
    reloaded = ucs.read_result(ucs.write(tmp_path / "r.ucs", result))
    np.testing.assert_array_equal(reloaded.residual, result.residual)
    with rasterio.open(ucs.write(tmp_path / "r.hdr", reloaded).with_suffix(".img")) as written:
        assert written.transform == guide.transform
        assert written.crs.to_epsg() == 32632


def test_incompatible_grids_are_rejected(scene, tmp_path):
    bands = write_geotiff(tmp_path / "ms.tif", downsample_scene(scene), 60)
    with pytest.raises(ucs.Error, match=r"do not overlap.*-200 columns"):
        ucs.read(bands, guide=write_geotiff(tmp_path / "far.tif", scene[0], 15, east=3000))
    with pytest.raises(ucs.Error, match="different projections"):
        ucs.read(bands, guide=write_geotiff(tmp_path / "other.tif", scene[0], 15, crs="EPSG:32633"))
    with pytest.raises(ucs.Error, match="different grids"):
        ucs.read([bands, tmp_path / "far.tif"], guide=scene[0])


def test_a_guide_that_covers_part_of_the_data(scene, tmp_path):
    region = scene[:, 40:100, 20:132]
    pair = ucs.read(
        write_geotiff(tmp_path / "ms.tif", downsample_scene(scene), 4),
        guide=write_geotiff(tmp_path / "pan.tif", region.mean(axis=0), 1, 20, 40),
    )
    image = ucs.reconstruct(pair, "linear").image
    assert np.isnan(image[..., 110:]).all()
    assert compute_relative_error(image[..., :108], region[..., :108]) < 0.1


def test_published_layouts_give_the_same_pair(scene, tmp_path):
    reference = scene[:, :128, :96]
    data = downsample_scene(scene)[..., :24]
    pan = reference.mean(axis=0)
    bands_last = [np.moveaxis(cube, 0, 2) for cube in (data, reference)]
    scipy.io.savemat(
        tmp_path / "toolbox.mat",
        {
            "I_MS_LR": bands_last[0],
            "I_MS": bands_last[1] * 0,
            "I_PAN": pan,
            "I_GT": bands_last[1],
            "ratio": 4,
        },
    )
    scipy.io.savemat(
        tmp_path / "gdd.mat",
        {"HSI": bands_last[0], "MSI": pan, "GT": bands_last[1], "R": np.ones((1, 4))},
    )
    with h5py.File(tmp_path / "one.h5", "w") as file:
        file.update(ms=data[None], lms=0 * reference[None], pan=pan[None, None], gt=reference[None])
    ucs.write(tmp_path / "ours.mat", ucs.ImagePair(data, pan, reference=reference))
    for name in ("toolbox.mat", "gdd.mat", "one.h5", "ours.mat"):
        pair = ucs.read(tmp_path / name)
        for actual, expected in (
            (pair.data, data),
            (pair.guide.squeeze(), pan),
            (pair.reference, reference),
        ):
            np.testing.assert_array_equal(actual, expected, name)
    with h5py.File(tmp_path / "many.h5", "w") as file:
        file.update(ms=np.stack([data] * 3), pan=np.stack([pan[None]] * 3))
    assert ucs.read(tmp_path / "many.h5").image_shape == (3, 4, 128, 96)


@pytest.mark.parametrize("interleave", ["bil", "bip"])
def test_an_envi_cube_keeps_its_wavelengths(scene, tmp_path, interleave):
    metadata = {"wavelength": [0.45, 0.55, 0.6, 0.8], "wavelength units": "Micrometers"}
    data = downsample_scene(scene).astype(np.float32)
    envi.save_image(
        str(tmp_path / "c.hdr"),
        np.moveaxis(data, 0, 2),
        metadata=metadata,
        interleave=interleave,
        byteorder=1,
    )
    pair = ucs.read(tmp_path / "c.hdr", guide=scene[1, :128, :128])
    np.testing.assert_array_equal(pair.data, data)
    written = envi.open(str(ucs.write(tmp_path / "r.hdr", ucs.reconstruct(pair, "linear"))))
    assert written.shape == (128, 128, 4)
    assert written.bands.centers == [450, 550, 600, 800]
    (tmp_path / "c.img").write_bytes(bytes(100))
    with pytest.raises(ucs.Error, match="has 100"):
        ucs.read(tmp_path / "c.hdr", guide=scene[1])


@pytest.mark.parametrize(
    "text",
    [
        "nm,R,G\n450,0,0.5\n550,0.25,1\n600,1,0\n800,0.5,0\n",
        "\ufeffMy camera\r\nnm;R;G;\r\n\r\n450;0;0,5;\r\n550;0,25;1;\r\n600;1;0;\r\n800;0,5;0;\r\n;;;\r\n",
        "0 0.25 1 0.5\n0.5 1 0 0\n",
        '0,"0,5"\n"0,25",1\n1,0\n"0,5",0\n',
    ],
)
def test_response_text_formats(scene, tmp_path, text):
    (tmp_path / "r.csv").write_text(text, "utf-8")
    pair = ucs.read(
        downsample_scene(scene), guide=scene[:2, :128, :128], response=tmp_path / "r.csv"
    )
    np.testing.assert_array_equal(pair.response, [[0, 0.25, 1, 0.5], [0.5, 1, 0, 0]])


def test_a_bad_first_row_is_not_taken_for_a_header(scene, tmp_path):
    (tmp_path / "r.csv").write_text("nm,R\n450,NaN\n550,1\n600,1\n800,0\n")
    with pytest.raises(ucs.Error, match="Line 2"):
        ucs.read(downsample_scene(scene), guide=scene[0, :128, :128], response=tmp_path / "r.csv")


@pytest.mark.parametrize(
    ("name", "guide", "shape"),
    [
        ("geotiff_utm49/ms.tif", "geotiff_utm49/pan.tif", (4, 800, 800)),
        ("landsat8", None, (4, 82, 82)),
        ("paris_data_hs_pan.mat", None, (128, 216, 174)),
        ("pots_noflash.jpg", "pots_flash.jpg", (3, 706, 774)),
    ],
)
def test_real_pairs_from_the_command_line(dataset_directory, name, guide, shape, tmp_path):
    directory = dataset_directory / "data/real/fusion"
    arguments = [str(directory / name), *(["--guide", str(directory / guide)] if guide else [])]
    assert main(["info", *arguments]) == 0
    assert main(["reconstruct", *arguments, "--steps", "5", "-o", str(tmp_path / "r.ucs")]) == 0
    result = ucs.read_result(tmp_path / "r.ucs")
    assert result.image.shape == shape
    np.testing.assert_allclose(
        result.image.mean(axis=(1, 2)), result.measurement.data.mean(axis=(1, 2)), rtol=0.01
    )


def test_a_real_envi_header_that_names_no_byte_order(dataset_directory):
    pair = ucs.simulate(
        dataset_directory / "data/real/envi/corn-kernel-hyperspectral.hdr", "pair", factor=2
    )
    assert pair.data.shape == (580, 15, 21)
    assert pair.wavelengths[0] == 366.551
