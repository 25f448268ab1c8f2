"""The masks, band metadata and georeferences of GeoTIFF, JPEG 2000 and ENVI files."""

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.acquisition import Channel
from napari_unrolled_cs.io import registry

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.random.default_rng(0).integers(1, 250, (4, 16, 12), "u1")
GUIDE = BANDS.mean(axis=0).repeat(2, 0).repeat(2, 1)
IS_VALID = np.broadcast_to(np.arange(12) >= 3, (16, 12))
TRANSFORM = rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)
CHANNELS = tuple(
    Channel(name, wavelength, bandwidth=20, is_valid=name != "green")
    for name, wavelength in {"red": 655, "green": 560, "blue": 480, "near infrared": 865}.items()
)


def write_map(path, values=BANDS, mask=None, **profile):
    count, height, width = values.shape
    profile = {"driver": "GTiff", "crs": "EPSG:32633", "transform": TRANSFORM} | profile
    with rasterio.open(
        path, "w", width=width, height=height, count=count, dtype=values.dtype, **profile
    ) as file:
        file.write(values)
        if mask is not None:
            file.write_mask(mask)
    return path


def write_envi(path, text):
    path.with_suffix(".img").write_bytes(BANDS.tobytes())
    header = "ENVI\nsamples = 12\nlines = 16\nbands = 4\ndata type = 1\ninterleave = bsq\n"
    path.write_bytes(f"{header}byte order = 0\n{text}\n".encode("latin-1"))
    return path


@pytest.mark.parametrize("options", [{"psf": 1}, {"guide": GUIDE}])
@pytest.mark.parametrize("marker", ["nodata", "mask", "alpha"])
def test_invalid_pixels_stay_invalid(tmp_path, marker, options):
    values = BANDS[:3] * IS_VALID
    if marker == "alpha":
        values = np.concatenate([values, np.uint8(255) * IS_VALID[None]])
    profile = {"nodata": {"nodata": 0}, "mask": {"mask": IS_VALID}, "alpha": {}}[marker]
    measurement = ucs.read(write_map(tmp_path / "a.tif", values, **profile), **options)
    assert np.isnan(measurement.data).mean() == 0.25
    if "psf" in options:
        with rasterio.open(
            ucs.write(tmp_path / "r.tif", ucs.reconstruct(measurement, "linear"))
        ) as file:
            np.testing.assert_array_equal(file.read_masks() > 0, [IS_VALID] * 3)


def test_a_fourth_band_that_gdal_tags_as_alpha_is_kept(tmp_path):
    np.testing.assert_array_equal(ucs.read(write_map(tmp_path / "a.tif"), psf=1).data, BANDS)


def test_nodata_in_a_mask_is_not_measured(tmp_path):
    path = write_map(tmp_path / "mask.tif", IS_VALID[None].astype("u1"), nodata=0)
    np.testing.assert_array_equal(ucs.read(BANDS[0], kind="degraded", mask=path).mask, IS_VALID)


@pytest.mark.parametrize("output_name", ["r.tif", "r.hdr"])
@pytest.mark.parametrize("input_name", ["a.tif", "a.hdr", "a.ucs"])
def test_bands_and_grid_survive_each_pair_of_formats(tmp_path, input_name, output_name):
    path = write_envi(
        tmp_path / "source.hdr",
        "band names = {red, green, blue, near infrared}\nwavelength units = µm\n"
        "wavelength = {0.655, 0.56, 0.48, 0.865}\nfwhm = {0.02, 0.02, 0.02, 0.02}\nbbl = {1, 0, 1, 1}\n"
        "map info = {UTM, 1, 1, 500000, 4000000, 30, 30, 33, North, WGS-84}",
    )
    for name, factor in ((input_name, 1), (output_name, 2)):
        result = ucs.reconstruct(ucs.read(path, kind="degraded", factor=factor, noise=1), "linear")
        path = ucs.write(tmp_path / name, result)
    raster = registry.read_raster(path)
    assert raster.acquisition.channels == CHANNELS
    assert raster.transform == (15, 0, 5e5, 0, -15, 4e6)
    assert rasterio.CRS.from_wkt(raster.geometry.projection).to_epsg() == 32633
    np.testing.assert_array_equal(raster.values, result.image)


def test_control_points_and_rpcs_follow_the_finer_grid(tmp_path):
    basis = np.eye(20).tolist()
    rpcs = RPC(0, 100, 45, 0.01, basis[0], basis[2], 8, 8, 10, 0.01, basis[0], basis[1], 6, 6)
    points = [GroundControlPoint(4, 6, 10, 45), GroundControlPoint(16, 12, 11, 44)]
    path = write_map(tmp_path / "a.tif", BANDS[:1], transform=None, gcps=points, rpcs=rpcs)
    result = ucs.reconstruct(ucs.read(path, factor=2), "linear")
    with rasterio.open(ucs.write(tmp_path / "r.tif", result)) as file:
        assert [(point.row, point.col) for point in file.gcps[0]] == [(8, 12), (32, 24)]
        with rasterio.transform.RPCTransformer(file.rpcs) as transformer:
            actual = transformer.rowcol(10.004, 45.002, op=float)
    with rasterio.transform.RPCTransformer(rpcs) as transformer:
        np.testing.assert_allclose(
            actual, 2 * np.array(transformer.rowcol(10.004, 45.002, op=float))
        )
    with pytest.raises(ucs.Error, match="control points"):
        ucs.write(tmp_path / "r.hdr", result)


def test_a_rotated_grid_is_restored_but_not_fused(tmp_path):
    transform = rasterio.Affine(30, 2, 5e5, 2, -30, 4e6)
    path = write_map(tmp_path / "a.tif", BANDS[:1], transform=transform)
    result = ucs.reconstruct(ucs.read(path, psf=1), "linear")
    with rasterio.open(ucs.write(tmp_path / "r.tif", result)) as file:
        assert file.transform == transform
    with pytest.raises(ucs.Error, match="rotated"):
        ucs.read(path, guide=GUIDE)


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("a.tif", {"profile": "BASELINE", "tfw": "YES"}),
        ("a.jp2", {"driver": "JP2OpenJPEG", "quality": 100, "reversible": "YES"}),
    ],
)
def test_world_files_and_jpeg_2000_give_a_grid(tmp_path, name, profile):
    raster = registry.read_raster(write_map(tmp_path / name, BANDS[:1], **profile))
    assert raster.transform == TRANSFORM[:6]
    np.testing.assert_array_equal(raster.values, BANDS[:1])


def test_band_files_in_two_projections_are_refused(tmp_path):
    paths = [write_map(tmp_path / f"{code}.tif", crs=f"EPSG:{code}") for code in (32633, 32634)]
    with pytest.raises(ucs.Error, match="different projections"):
        ucs.read(paths, guide=GUIDE)


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("Wavenumber", [1e4, 8e3, 5e3, 4e3]), ("Angstroms", [100, 125, 200, 250]), ("Index", None)],
)
def test_envi_wavelength_units(tmp_path, unit, expected):
    text = f"wavelength units = {unit}\nwavelength = {{1000, 1250, 2000, 2500}}"
    pair = ucs.read(write_envi(tmp_path / "a.hdr", text), guide=GUIDE)
    np.testing.assert_array_equal(pair.wavelengths, expected)


def test_envi_reflectance_scale_factor(tmp_path):
    path = write_envi(tmp_path / "a.hdr", "reflectance scale factor = 250")
    np.testing.assert_allclose(ucs.read(path, psf=1).data, BANDS / 250, rtol=1e-6)


def test_ome_tiff_pixel_sizes_align_a_pair(tmp_path):
    for name, values, size in (("data", BANDS, 0.4), ("guide", GUIDE[None, :20, :20], 0.2)):
        metadata = {"axes": "CYX", "PhysicalSizeX": size, "PhysicalSizeY": size}
        path = tmp_path / f"{name}.ome.tif"
        tifffile.imwrite(path, values, photometric="minisblack", metadata=metadata)
    pair = ucs.read(tmp_path / "data.ome.tif", guide=tmp_path / "guide.ome.tif")
    assert pair.grid == (2, 2, 0, 0)
    assert pair.geometry.spacing[-2:] == (0.2, 0.2)
