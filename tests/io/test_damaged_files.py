"""Truncated, inconsistent and unsafe files, and failed writes, file_name give one error."""

import json
import os
import struct
import zipfile
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import tifffile
import zarr
from helpers import compute_centred_fft, save_arrays, simulate_full_disk
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_unrolled_cs as ucs

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
DATA = np.random.default_rng(0).random((5, 24, 20), "f4")


def read_summary_or_error(path, **options):
    try:
        measurement = ucs.read(path, **options)
        measurement.load_frame((0,) * len(measurement.stack_shape))
    except ucs.Error as error:
        return str(error)
    return repr(measurement)


@pytest.mark.parametrize(
    "name",
    ["a.npy", "a.npz", "a.h5", "a.mat", "v73.mat", "a.tif", "pages.tif", "ij.tif", "a.ome.tif"],
)
@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.75])
def test_a_truncated_file_is_refused(tmp_path, name, fraction):
    path = tmp_path / name
    options = {"pages.tif": {"metadata": None, "compression": "zlib"}, "ij.tif": {"imagej": True}}
    if name in options:
        tifffile.imwrite(path, DATA, **options[name])
    else:
        save_arrays(path, data=DATA)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ucs.Error, match=f"Cannot read .*{name}"):
        ucs.read(path, psf=1)


def test_a_truncated_chunk_is_refused(tmp_path):
    save_arrays(tmp_path / "a.zarr", data=DATA)
    (tmp_path / "a.zarr/data/c/0/0/0").write_bytes(b"\x28\xb5")
    with pytest.raises(ucs.Error, match=r"Cannot read .*a\.zarr"):
        ucs.reconstruct(ucs.read(tmp_path / "a.zarr", psf=1), "linear")


def write_oversized_headers(directory):
    """Write and return files of a few bytes whose headers declare terabytes."""
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (1000000, 1000000), }\n"
    (directory / "a.npy").write_bytes(
        b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header
    )
    with zipfile.ZipFile(directory / "a.npz", "w") as archive:
        archive.write(directory / "a.npy", "data.npy")
    for name in ("a.h5", "v73.mat"):
        with h5py.File(save_arrays(directory / name, other=np.ones(1)), "a") as file:
            file.create_dataset("data", (10**6, 1000, 1000), "f8", chunks=(1, 8, 8))
    (directory / "a.hdr").write_text("# Dimensions\n1000000 1000000 1 8\n")
    (directory / "a.cfl").write_bytes(bytes(64))
    (directory / "e.hdr").write_text(
        "ENVI\nsamples = 1000000\nlines = 1000000\nbands = 9\ndata type = 4\n"
    )
    (directory / "e.img").write_bytes(bytes(64))
    for name, compression in (("a.tif", None), ("zip.tif", "zlib")):
        tifffile.imwrite(directory / name, DATA[0], metadata=None, compression=compression)
        with tifffile.TiffFile(directory / name, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages.first.tags[tag].overwrite(10**6)
    zarr.create_array(
        directory / "wide.zarr", shape=(3, 10**6, 10**6), chunks=(1, 8, 8), dtype="f4"
    )
    zarr.create_array(directory / "long.zarr", shape=(10**12, 8, 8), chunks=(1, 8, 8), dtype="f4")
    zarr.create_array(
        directory / "chunk.zarr", shape=(3, 8, 8), chunks=(1, 10**6, 10**6), dtype="f4"
    )
    space = "<matrixSize><x>{0}</x><y>{0}</y><z>1</z></matrixSize>"
    xml = f"<a><encoding><encodedSpace>{space.format(8)}</encodedSpace><reconSpace>{space.format(10**6)}</reconSpace></encoding></a>"  # fmt: skip # noqa: E501
    save_arrays(directory / "mri.h5", kspace=np.ones((2, 8, 8), "c8"), ismrmrd_header=xml)
    return [path for path in directory.iterdir() if path.suffix != ".img"]


def test_a_header_that_declares_too_much_data_is_refused_before_allocation(tmp_path):
    for path in write_oversized_headers(tmp_path):
        with pytest.raises(ucs.Error, match=r"asks for \d+|claims .* values|needs .* GiB|planes"):
            ucs.read(path)


def test_a_result_larger_than_memory_advises_a_store():
    measurement = ucs.Degraded(np.broadcast_to(np.float32(1), (10**6, 1000, 1000)))
    with pytest.raises(ucs.Error, match=r"needs 3,725.3 GiB.*\.ome\.zarr"):
        ucs.start(measurement)


class PicklePayload:
    """Creates a directory when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_file_runs_code(tmp_path):
    payload = np.array([PicklePayload(tmp_path / "unpickled")])
    np.save(tmp_path / "a.npy", payload)
    np.savez(tmp_path / "a.npz", data=payload)
    zarr.create_array(
        tmp_path / "a.zarr", shape=(4, 4), dtype="f4", zarr_format=2, compressors=None
    )
    attributes = json.loads((tmp_path / "a.zarr/.zarray").read_text()) | {
        "compressor": {"id": "pickle"}
    }
    (tmp_path / "a.zarr/.zarray").write_text(json.dumps(attributes))
    (tmp_path / "a.zarr/0.0").write_bytes(numcodecs.Pickle().encode(payload))
    for name in ("a.npy", "a.npz", "a.zarr"):
        with pytest.raises(ucs.Error, match=r"pickle|no numeric array"):
            ucs.read(tmp_path / name, psf=1)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("name", ["a.h5", "v73.mat"])
@pytest.mark.parametrize("link_type", ["link", "soft", "storage", "virtual"])
def test_no_hdf5_file_reads_another(tmp_path, name, link_type):
    external_path = save_arrays(tmp_path / "secret.h5", data=DATA)
    with h5py.File(save_arrays(tmp_path / name, other=np.ones(1)), "a") as file:
        if link_type == "storage":
            file.create_dataset("data", (8, 8), "u1", external=[(str(external_path), 0, 64)])
        elif link_type == "virtual":
            layout = h5py.VirtualLayout(DATA.shape, "f4")
            layout[:] = h5py.VirtualSource(external_path, "data", DATA.shape)
            file.create_virtual_dataset("data", layout)
        else:
            file["far" if link_type == "soft" else "data"] = h5py.ExternalLink(
                external_path, "/data"
            )
            file.update({"data": h5py.SoftLink("/far")} if link_type == "soft" else {})
    with pytest.raises(ucs.Error, match=r"link to something else|no 'data'"):
        ucs.read(tmp_path / name, variable="data", psf=1)


def test_no_ome_file_reads_another(tmp_path):
    tifffile.imwrite(tmp_path / "secret.tif", DATA[0])
    xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        '<Image><Pixels DimensionOrder="XYZCT" Type="float" '
        'SizeX="20" SizeY="24" SizeZ="1" SizeC="1" SizeT="1">'
        '<TiffData><UUID FileName="secret.tif">urn:uuid:1</UUID></TiffData></Pixels></Image></OME>'
    )
    tifffile.imwrite(tmp_path / "a.ome.tif", DATA[1], description=xml, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as file:
        assert file.series[0][0].parent.filename == "secret.tif"
    np.testing.assert_array_equal(ucs.read(tmp_path / "a.ome.tif", psf=1).data, DATA[1])
    save_arrays(tmp_path / "secret.zarr", data=DATA)
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group.attrs["ome"] = {"multiscales": [{"datasets": [{"path": "../secret.zarr/data"}]}]}
    with pytest.raises(ucs.Error, match="Cannot read"):
        ucs.read(tmp_path / "a.zarr", psf=1)


@pytest.mark.parametrize("option", ["psf", "guide", "wavelengths"])
@pytest.mark.parametrize(
    "encode_path", [str, lambda path: [str(path)], lambda path: {"variable": str(path)}]
)
def test_no_recipe_reads_another_file(tmp_path, option, encode_path):
    external_path = save_arrays(tmp_path / "secret.npy", data=DATA[0])
    ucs.write(tmp_path / "r.ucs", ucs.reconstruct(ucs.Degraded(DATA[0]), "linear"))
    with h5py.File(tmp_path / "r.ucs", "a") as file:
        file["reading"].attrs[option] = json.dumps(encode_path(external_path))
    with pytest.raises(ucs.Error, match=r"names a file|There is no"):
        ucs.read(save_arrays(tmp_path / "a.npy", data=DATA[0]), recipe=tmp_path / "r.ucs")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_located_and_nothing_is_written(
    tmp_path, measurement, value
):
    data = np.stack([measurement.data] * 3)
    data[2, 1, 0, 5] = value
    with pytest.raises(ucs.Error, match=r"\(2, 1, 0, 5\)"):
        ucs.reconstruct(ucs.BlockCS(data, measurement.matrix), out=tmp_path / "r.ome.zarr")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_old_store(tmp_path, measurement, result):
    path = ucs.write(tmp_path / "r.ome.zarr", result)
    for write in (
        lambda: ucs.write(path, result),
        lambda: ucs.reconstruct(measurement, "linear", out=path),
    ):
        with simulate_full_disk(), pytest.raises(ucs.Error, match="Cannot write"):
            write()
        np.testing.assert_array_equal(ucs.read_result(path).image, result.image)


def test_a_foreign_store_and_a_read_only_file_are_not_replaced(tmp_path, measurement, result):
    foreign_path = save_arrays(tmp_path / "raw.zarr", data=DATA)
    for write in (
        lambda: ucs.write(foreign_path, result),
        lambda: ucs.reconstruct(measurement, out=foreign_path),
    ):
        with pytest.raises(ucs.Error, match="not one of our results"):
            write()
    np.testing.assert_array_equal(zarr.open(foreign_path)["data"], DATA)
    ucs.write(tmp_path / "r.ucs", result).chmod(0o444)
    with pytest.raises(ucs.Error, match="read-only"):
        ucs.write(tmp_path / "r.ucs", measurement)


@pytest.mark.parametrize("name", ["r.ucs", "r.tif", "r.ome.zarr", "r.hdr"])
def test_a_directory_without_write_permission_is_reported(tmp_path, monkeypatch, result, name):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o555)
    is_root = os.geteuid() == 0  # permissions do not apply to root
    try:
        if is_root:
            os.seteuid(65534)
        with pytest.raises(ucs.Error, match=r"Cannot write.*Permission denied"):
            ucs.write(name, result)
    finally:
        if is_root:
            os.seteuid(0)
        tmp_path.chmod(0o755)
    assert not list(tmp_path.iterdir())


def test_a_newer_store_asks_for_an_upgrade(tmp_path, result):
    group = zarr.open_group(ucs.write(tmp_path / "r.ome.zarr", result))
    group.attrs["napari-unrolled-cs"] = {"version": 99}
    with pytest.raises(ucs.Error, match="Upgrade"):
        ucs.read(tmp_path / "r.ome.zarr")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 10**12) | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["spacing", "method"]), inner)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize("fixture", sorted(path.name for path in FIXTURE_DIRECTORY.glob("*.ucs")))
@given(data=st.data())
def test_any_attribute_of_a_ucs_file_opens_or_is_refused(tmp_path_factory, fixture, data):
    path = tmp_path_factory.getbasetemp() / "fuzzed.ucs"
    path.write_bytes((FIXTURE_DIRECTORY / fixture).read_bytes())
    with h5py.File(path, "a") as file:
        attributes = file["measurement"].attrs
        attributes[data.draw(st.sampled_from(sorted(attributes)))] = json.dumps(data.draw(JSON))
    assert read_summary_or_error(path)


@pytest.mark.parametrize("name", ["k.hdr", "e.hdr", "a.npy", "a.tif", "a.zarr/data/zarr.json"])
@settings(max_examples=60)
@given(
    changes=st.lists(
        st.tuples(st.integers(0, 250), st.sampled_from(b"019-. \n,\x00\xff")),
        min_size=1,
        max_size=3,
    )
)
def test_any_damaged_header_opens_or_is_refused(tmp_path_factory, name, changes):
    directory = tmp_path_factory.getbasetemp() / "headers"
    if not directory.exists():
        directory.mkdir()
        ucs.write(directory / "k.cfl", ucs.KSpace(compute_centred_fft(DATA), coil_axis=0))
        ucs.write(directory / "e.hdr", ucs.reconstruct(ucs.Degraded(DATA), "linear"))
        for file_name in ("a.npy", "a.tif", "a.zarr"):
            save_arrays(directory / file_name, data=DATA)
    original = (directory / name).read_bytes()
    damaged = bytearray(original)
    for offset, byte in changes:
        damaged[offset % len(original)] = byte
    (directory / name).write_bytes(damaged)
    try:
        assert read_summary_or_error(
            directory / name.split("/")[0], **{} if name == "k.hdr" else {"psf": 1}
        )
    finally:
        (directory / name).write_bytes(original)
