"""Properties of every row of the table of formats."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
from helpers import compute_centred_fft, make_stack, run_python, save_arrays

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.files import wrap_read_errors, write_atomically
from napari_unrolled_cs.io import registry
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.file_format import Format
from napari_unrolled_cs.io.formats import FORMATS

IMAGE = np.random.default_rng(0).uniform(0.1, 1, (12, 20)).astype("f4")


@pytest.fixture(scope="module")
def kspace():
    """K-space of a real image, which is the one content that every format accepts."""
    return ucs.KSpace(compute_centred_fft(IMAGE).astype("c8"), real=True, noise=0)


@pytest.fixture(scope="module")
def small_result(kspace):
    return ucs.reconstruct(kspace, "linear", scale=1)


@pytest.mark.parametrize("suffix", registry.list_writable_suffixes())
def test_a_result_round_trips(small_result, tmp_path, suffix):
    path = ucs.write(tmp_path / f"result{suffix}", small_result)
    if registry.is_native_file(path):
        image = ucs.read_result(path).image
    elif suffix.startswith(".nii"):  # write-only
        image = nibabel.load(path).dataobj
    else:
        (image,) = registry.read_file(path, raw=True).values()
    image = np.squeeze(np.asarray(image))
    if image.dtype == np.uint8:
        np.testing.assert_allclose(image / 255, small_result.image, atol=0.002)
    else:
        np.testing.assert_array_equal(image, small_result.image)


@pytest.mark.parametrize("suffix", registry.list_writable_suffixes(has_result=False))
def test_a_measurement_round_trips(kspace, tmp_path, suffix):
    actual = ucs.read(ucs.write(tmp_path / f"measurement{suffix}", kspace))
    assert actual.kind == kspace.kind
    np.testing.assert_array_equal(actual.data, kspace.data)


@pytest.mark.parametrize("suffix", [".ucs", ".mat"])
@pytest.mark.parametrize("kind", ["block-cs", "cassi", "mri", "pair", "blur"])
def test_the_arguments_of_every_modality_round_trip(camera_image, tmp_path, kind, suffix):
    if (kind, suffix) == ("pair", ".mat"):
        pytest.skip("a MATLAB file drops the singleton band axis of a stack of guides")
    expected = make_stack(kind, camera_image, 2)
    actual = ucs.read(ucs.write(tmp_path / f"measurement{suffix}", expected))
    assert actual.get_summary() == expected.get_summary()
    np.testing.assert_array_equal(actual.load_frame((1,)), expected.load_frame((1,)))


@pytest.mark.parametrize("suffix", registry.list_writable_suffixes())
def test_the_input_set_of_an_output_lists_every_written_file(small_result, tmp_path, suffix):
    path = ucs.write(tmp_path / f"result{suffix}", small_result)
    written_paths = {file for file in tmp_path.rglob("*") if file.is_file()}
    assert set(registry.list_member_files(path)) == written_paths


def test_matlab_variables_have_their_released_names(camera_image, tmp_path):
    path = ucs.write(tmp_path / "snapshot.mat", make_stack("cassi", camera_image, 1))
    assert registry.read_file(path).keys() >= {"data", "mask", "step", "dispersion_axis"}


def test_a_sidecar_is_a_source_file(tmp_path):
    path = save_arrays(tmp_path / "image.tif", data=IMAGE)
    (tmp_path / "image.tfw").touch()
    source_files = registry.read_file(path).source_files
    assert {source.path.name for source in source_files} == {"image.tif", "image.tfw"}


@pytest.fixture
def added_format():
    def read_float32(path):
        with wrap_read_errors(path, "float32 values"):
            return FileContents({"": np.fromfile(path, "f4").reshape(IMAGE.shape)})

    def write_float32(path, result):
        with write_atomically(path) as temporary_path:
            np.asarray(result.image, "f4").tofile(temporary_path)

    FORMATS.append(Format((".f32",), read_float32, write_float32))
    yield
    FORMATS.pop()


@pytest.mark.usefixtures("added_format")
def test_one_row_adds_a_format(small_result, tmp_path):
    path = ucs.write(tmp_path / "result.f32", small_result)
    np.testing.assert_array_equal(ucs.read(path, psf=1).data, small_result.image)


@pytest.mark.parametrize("operation", ["read", "simulate"])
def test_a_file_is_parsed_once(tmp_path, operation):
    cube = np.random.default_rng(0).random((12, 20, 5))
    path = save_arrays(
        tmp_path / "a.mat", img=cube, y=IMAGE, kernel=np.ones((3, 3)), wavelengths=np.r_[450:700:50]
    )
    mat_format = registry.find_input_format(path)
    parsed_paths = []

    def read_and_count(path):
        parsed_paths.append(path)
        return mat_format.read(path)

    FORMATS.insert(0, replace(mat_format, read=read_and_count))
    try:
        if operation == "read":
            ucs.read(path, psf=f"{path}:kernel")
        else:
            ucs.simulate(path, "cassi")
    finally:
        FORMATS.pop(0)
    assert parsed_paths == [path]


def test_reading_a_store_does_not_import_the_metadata_library(small_result, tmp_path):
    path = ucs.write(tmp_path / "result.ome.zarr", small_result)
    imported_names = run_python(f"""
        import sys
        import napari_unrolled_cs as ucs

        ucs.read_result({str(path)!r})
        print([name for name in ("ome_zarr_models", "torch") if name in sys.modules])
    """)
    assert imported_names == "[]"
