"""Which outputs a repeated batch keeps, and that it never harms its inputs."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from helpers import save_arrays, simulate_full_disk
from spectral.io import envi

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.progress import CancelledError
from napari_unrolled_cs.io.registry import list_member_files
from napari_unrolled_cs.weights import registry

IMAGE = np.linspace(1, 2, 256, dtype=np.float32).reshape(16, 16)
OPTIONS = {"psf": 1, "format": ".npy"}


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def run_batch(source="in", output="out", method="linear", **options):
    """Return the error or the status of each file."""
    table = ucs.reconstruct_folder(source, output, method, **OPTIONS | options)
    return [row["error"] or row["status"] for row in table.rows]


def scale_in_place(path, byte_count=IMAGE.nbytes):
    """Double the trailing float32 values, keeping the file's size and modification time."""
    status = os.stat(path)
    content = Path(path).read_bytes()
    values = 2 * np.frombuffer(content[-byte_count:], np.float32)
    Path(path).write_bytes(content[:-byte_count] + values.tobytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def write_npy(stem):
    path = save_arrays(Path(f"{stem}.npy"), image=IMAGE)
    return path, path


def write_envi(stem):
    envi.save_image(f"{stem}.hdr", IMAGE[..., None], ext=".raw")
    return Path(f"{stem}.hdr"), Path(f"{stem}.raw")


def write_zarr(stem):
    zarr.create_array(f"{stem}.zarr", data=IMAGE, compressors=None)
    return Path(f"{stem}.zarr"), Path(f"{stem}.zarr/c/0/0")


WRITERS = [write_npy, write_envi, write_zarr]


@pytest.mark.parametrize("write_input", WRITERS)
def test_changed_input_is_detected_in_any_of_its_files(write_input):
    _, data_path = write_input("in/a")
    assert run_batch() == ["done"]
    first_image = np.load("out/a.npy")
    scale_in_place(data_path)
    assert "have changed" in run_batch()[0]
    assert run_batch(overwrite=True) == ["done"]
    np.testing.assert_allclose(np.load("out/a.npy"), 2 * first_image, rtol=1e-3)


@pytest.mark.parametrize("write_option", WRITERS)
def test_changed_option_file_is_another_recipe(write_option):
    write_npy("in/a")
    dark_path, data_path = write_option("dark")
    assert run_batch(dark=dark_path) == ["done"]
    scale_in_place(data_path)
    with pytest.raises(ucs.Error, match="another recipe"):
        run_batch(dark=dark_path)


@pytest.mark.parametrize(
    "names",
    [
        ("a.cfl", "a.hdr"),
        ("a.hdr", "a.cfl"),
        ("a.hdr", "a"),
        ("a.hdr", "a.IMG", "a.IMG.aux.xml"),
        ("a.tif", "a.tfw", "a.tif.aux.xml", "a.tif.msk"),
        ("a_spectraldata.npz", "a_metadata.json"),
    ],
)
def test_companion_files_are_listed(names):
    for name in (*names, "a.txt"):
        Path("in", name).touch()
    assert [path.name for path in list_member_files(Path("in", names[0]))] == list(names)


def test_files_of_an_ome_tiff_set_are_listed():
    names = ["a.ome.tif", "b.ome.tif"]
    planes = "".join(
        f'<TiffData FirstT="{index}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{index}</UUID></TiffData>'
        for index, name in enumerate(names)
    )
    for index, name in enumerate(names):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{index}"><Image><Pixels Type="float" '
            'DimensionOrder="XYCZT" SizeX="16" SizeY="16" SizeC="1" SizeZ="1" SizeT="2">'
            f"{planes}</Pixels></Image></OME>"
        )
        tifffile.imwrite(Path("in", name), IMAGE, description=description, metadata=None)
    assert [path.name for path in list_member_files(Path("in/a.ome.tif"))] == names


def test_changed_file_in_a_list_option_is_another_recipe():
    write_npy("in/a")
    guide_path = save_arrays(Path("guide.npy"), image=np.kron(IMAGE, np.ones((2, 2), np.float32)))
    options = {"guide": [guide_path], "format": ".npy"}
    assert ucs.reconstruct_folder("in", "out", "linear", **options).rows[0]["status"] == "done"
    scale_in_place(guide_path)
    with pytest.raises(ucs.Error, match="another recipe"):
        ucs.reconstruct_folder("in", "out", "linear", **options)


def test_copied_inputs_are_not_reconstructed_again():
    write_envi("in/a")
    run_batch()
    expected_time = Path("out/a.npy").stat().st_mtime_ns
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    assert run_batch("copy") == ["done"]
    assert Path("out/a.npy").stat().st_mtime_ns == expected_time


def test_output_of_other_built_in_weights_is_not_kept():
    write_npy("in/a")
    run_batch(method="neumann")
    journal_path = Path("out/.unrolled-cs-batch.jsonl")
    current_hash = registry.locate_weights("neumann").sha256
    journal_path.write_text(journal_path.read_text().replace(current_hash, "0" * 64))
    assert "weights neumann, which have changed" in run_batch(method="neumann")[0]
    assert run_batch(method="neumann", overwrite=True) == ["done"]


def test_journal_without_provenance_detects_a_newer_companion_file():
    header_path, data_path = write_envi("in/a")
    run_batch()
    journal_path = Path("out/.unrolled-cs-batch.jsonl")
    entry = json.loads(journal_path.read_text().splitlines()[-1])[:5]
    entry[3] = [header_path.stat().st_size, header_path.stat().st_mtime_ns]
    journal_path.write_text(json.dumps(entry))
    later_time = Path("out/a.npy").stat().st_mtime + 10
    os.utime(data_path, (later_time, later_time))
    assert "have changed" in run_batch()[0]


def test_summary_marks_remaining_results_of_another_recipe():
    write_npy("in/a")
    write_npy("in/b")
    run_batch()
    statuses = run_batch(psf=2, pattern="a*", overwrite=True)
    assert statuses == ["done", "This result is of another recipe."]


def test_option_file_that_changes_during_the_batch_stops_it():
    write_npy("in/a")
    write_npy("in/b")
    dark_path, _ = write_npy("dark")
    with pytest.raises(ucs.Error, match="changed during the batch"):
        run_batch(
            dark=dark_path, progress=lambda done, total: save_arrays(dark_path, image=IMAGE[:1])
        )


def test_concurrent_batch_is_refused():
    write_npy("in/a")

    def start_second_batch(done, total):
        with pytest.raises(ucs.Error, match="another run is writing"):
            run_batch(psf=2, overwrite=True)
        raise CancelledError

    with pytest.raises(CancelledError):
        run_batch(progress=start_second_batch)
    assert run_batch() == ["done"]


def test_output_directory_may_contain_the_input_directory():
    Path("in/in").mkdir()
    write_npy("in/a")
    write_npy("in/in/a")
    write_npy("in/in/b")
    first, *others = run_batch(output=".", pattern="**/*", overwrite=True)
    assert first == "done"
    assert ["among the inputs" in error for error in others] == [True, True]
    np.testing.assert_array_equal(np.load("in/a.npy"), IMAGE)
    assert not Path("in/b.npy").exists()


@pytest.mark.parametrize("role", ["option", "symlink", "unselected"])
def test_overwrite_never_replaces_an_input(role):
    output_directory = Path("in/out" if role == "unselected" else "out")
    output_directory.mkdir()
    write_npy("in/a")
    path, _ = write_npy(output_directory / "a")
    if role == "symlink":
        Path("in/b.npy").symlink_to(path.absolute())
    options = {"dark": path} if role == "option" else {}
    errors = run_batch(output=output_directory, pattern="**/*", overwrite=True, **options)
    assert "among the inputs" in errors[0]
    np.testing.assert_array_equal(np.load(path), IMAGE)


def test_outputs_in_subdirectories_are_not_read_as_inputs():
    write_npy("in/a")
    for output in ("in/first", "in/second", "in/first"):
        assert run_batch(output=output, pattern="**/*") == ["done"]


@pytest.mark.parametrize("output_format", [".npy", ".ucs", ".ome.zarr", ".tif", ".mat", ".hdr"])
def test_full_disk_is_one_error_and_the_batch_resumes(output_format):
    write_npy("in/a")
    run_batch(format=output_format)
    expected_time = Path(f"out/a{output_format}").stat().st_mtime_ns
    save_arrays(Path("in/b.npy"), image=np.random.default_rng(0).random((128, 128)))
    with simulate_full_disk(20_000), pytest.raises(ucs.Error, match="Free disk space"):
        run_batch(format=output_format)
    assert run_batch(format=output_format) == ["done", "done"]
    assert Path(f"out/a{output_format}").stat().st_mtime_ns == expected_time
