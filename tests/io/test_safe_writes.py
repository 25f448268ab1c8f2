"""No write loses an input, a complete result or another program's data, or mixes two runs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
import zarr
from helpers import compute_centred_fft, save_arrays
from spectral.io import envi

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.files import lock_output

FRAMES = np.random.default_rng(0).random((4, 16, 20), "f4") + 1
KILLED_WRITE = """
import os, pathlib, sys
import napari_unrolled_cs as ucs

rename = pathlib.Path.replace
def exit_before_publish(path, target):
    if pathlib.Path(target).name == os.path.basename(sys.argv[2]):
        os._exit(9)
    return rename(path, target)

pathlib.Path.replace = exit_before_publish
ucs.write(sys.argv[2], ucs.read_result(sys.argv[1]))
"""


def reconstruct_frames(frames=FRAMES, **options):
    return ucs.reconstruct(ucs.Degraded(frames, noise=0), "linear", **options)


def start_frames(path, frames=FRAMES, frame_count=2, **options):
    """Return a run to a store and its steps, suspended after `frame_count` frames."""
    run = ucs.start(ucs.Degraded(frames, noise=0), "linear", out=path, **options)
    steps = run.steps()
    while next(steps).done < frame_count:
        pass
    return run, steps


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_write_refused(path, content, match="also an input"):
    expected = read_tree(path.parent)
    with pytest.raises(ucs.Error, match=match):
        ucs.write(path, content)
    assert read_tree(path.parent) == expected


def write_geotiff(path, values, pixel_size):
    count, height, width = values.shape
    transform = rasterio.Affine(pixel_size, 0, 5e5, 0, -pixel_size, 4e6)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, "EPSG:32633", transform, "float32"
    ) as file:
        file.write(values)
    return path


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "result.ome.zarr"


@pytest.fixture
def fused_result(tmp_path):
    guide_path = write_geotiff(tmp_path / "pan.tif", np.kron(FRAMES[:1], np.ones((2, 2))), 1)
    bands_path = write_geotiff(tmp_path / "bands.tif", FRAMES, 2)
    return ucs.reconstruct(ucs.read(bands_path, guide=guide_path), "linear")


def test_a_store_is_locked_until_its_run_is_published(store_path):
    waiting_run = ucs.start(ucs.Degraded(2 * FRAMES), "linear", out=store_path)
    run, steps = start_frames(store_path)
    with pytest.raises(ucs.Error, match="another run"):
        list(waiting_run.steps())
    list(steps)
    with pytest.raises(ucs.Error, match="another run"):
        ucs.start(ucs.Degraded(FRAMES), out=store_path)
    assert_write_refused(store_path, reconstruct_frames(), "another run")
    np.testing.assert_allclose(run.result().image, FRAMES, atol=1e-4)
    assert list_names(store_path.parent) == [store_path.name]


def test_a_stopped_run_does_not_touch_the_store_of_its_successor(store_path):
    stopped_run, steps = start_frames(store_path)
    steps.close()
    run, steps = start_frames(store_path, 2 * FRAMES)
    with pytest.raises(ucs.Error, match="replaced"):
        stopped_run.result()
    list(steps)
    np.testing.assert_allclose(run.result().image, 2 * FRAMES, atol=1e-4)


def test_an_abandoned_run_releases_its_lock(store_path):
    start_frames(store_path)
    with lock_output(store_path):
        pass


def test_concurrent_writes_leave_one_consistent_file_set(tmp_path):
    results = [reconstruct_frames(FRAMES[:count]) for count in (2, 3, 4)] * 2
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda result: ucs.write(tmp_path / "cube.hdr", result), results))
    assert list_names(tmp_path) == ["cube.hdr", "cube.img"]
    band_count = int(envi.read_envi_header(str(tmp_path / "cube.hdr"))["bands"])
    assert (tmp_path / "cube.img").stat().st_size == FRAMES[:band_count].nbytes


@pytest.mark.parametrize("name", ["result.tif", "result.hdr", "result.ome.zarr"])
def test_the_next_write_cleans_up_after_a_kill(tmp_path, name):
    result = reconstruct_frames()
    path = ucs.write(tmp_path / name, result)
    saved_path = ucs.write(tmp_path / "saved.ucs", result)
    expected_names = list_names(tmp_path)
    if name.endswith(".tif"):
        (tmp_path / f"{name}.ovr").touch()
    assert subprocess.run([sys.executable, "-c", KILLED_WRITE, saved_path, path]).returncode == 9
    assert list_names(tmp_path) != expected_names
    ucs.write(path, result)
    assert list_names(tmp_path) == expected_names


@pytest.mark.parametrize("name", ["result.tif", "result.hdr", "result.ome.zarr"])
def test_a_failed_rename_restores_every_previous_file(tmp_path, monkeypatch, name):
    path = ucs.write(tmp_path / name, reconstruct_frames())
    (tmp_path / "result.tif.ovr").touch()
    rename = Path.replace

    def fail_to_publish(source, target):
        if Path(target) == path and ".tmp" in source.name:
            raise PermissionError(13, "Permission denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", fail_to_publish)
    assert_write_refused(path, reconstruct_frames(2 * FRAMES), "Permission denied")


@pytest.mark.parametrize("extension", ["", ".dat", ".bil", ".img"])
def test_an_envi_cube_replaces_the_previous_data_file(tmp_path, extension):
    header_path = tmp_path / "cube.hdr"
    envi.save_image(str(header_path), np.zeros((16, 20, 4), "f4"), ext=extension)
    (tmp_path / f"cube{extension}.aux.xml").touch()
    ucs.write(header_path, reconstruct_frames())
    assert list_names(tmp_path) == ["cube.hdr", "cube.img"]
    np.testing.assert_allclose(envi.open(str(header_path)).read_band(1), FRAMES[1], atol=1e-4)


def test_an_unrelated_file_that_would_shadow_envi_data_is_refused(tmp_path):
    (tmp_path / "cube").write_text("notes")
    assert_write_refused(tmp_path / "cube.hdr", reconstruct_frames(), "unrelated")


def test_only_the_sidecars_of_a_replaced_geotiff_are_removed(tmp_path, fused_result):
    path = ucs.write(tmp_path / "fused.tif", fused_result)
    for name in ("fused.txt", "fused.png", "fused.wld", "pan.tif.ovr"):
        (tmp_path / name).touch()
    expected_names = list_names(tmp_path)
    for name in ("fused.tif.ovr", "fused.tif.aux.xml", "fused.tif.msk", "fused.tfw"):
        (tmp_path / name).touch()
    ucs.write(path, fused_result)
    assert list_names(tmp_path) == expected_names


@pytest.mark.parametrize("name", ["data.npy", "psf.tif", "dark.mat", "truth.npy"])
def test_no_input_is_replaced_after_preprocessing_and_reconstruction(tmp_path, name):
    measurement = ucs.read(
        save_arrays(tmp_path / "data.npy", data=FRAMES),
        psf=save_arrays(tmp_path / "psf.tif", psf=np.ones((3, 3), "f4")),
        dark=f"{save_arrays(tmp_path / 'dark.mat', dark=FRAMES[0] / 9)}:dark",
        reference=save_arrays(tmp_path / "truth.npy", truth=FRAMES),
    )
    assert_write_refused(tmp_path / name, ucs.reconstruct(measurement, "linear"))


@pytest.mark.parametrize("name", ["pan.tif", "bands.tif"])
def test_no_file_of_a_pair_is_replaced(tmp_path, fused_result, name):
    assert_write_refused(tmp_path / name, fused_result)


def test_an_input_is_recognised_under_another_name(tmp_path):
    path = save_arrays(tmp_path / "data.npy", data=FRAMES)
    result = ucs.reconstruct(ucs.read(path, psf=1), "linear")
    (tmp_path / "link.npy").symlink_to(path)
    assert_write_refused(tmp_path / "link.npy", result)
    assert_write_refused(path.rename(tmp_path / "moved.npy"), result)


def test_a_companion_of_an_input_is_not_replaced(tmp_path):
    path = ucs.write(tmp_path / "scan.cfl", ucs.KSpace(compute_centred_fft(FRAMES[0]).astype("c8")))
    kspace = ucs.read(tmp_path / "scan.hdr")
    assert_write_refused(path, ucs.reconstruct(kspace, "linear"))
    ucs.write(path, kspace)


@pytest.mark.parametrize("reader", ["other", "ours"])
def test_the_file_behind_a_layer_is_not_replaced(tmp_path, reader):
    from napari.layers import Image, Layer
    from napari.layers._source import layer_source

    from napari_unrolled_cs.gui.reader import read_layers

    path = save_arrays(tmp_path / "data.npy", data=FRAMES[0])
    if reader == "ours":
        layer = Layer.create(*read_layers(str(path))[0])
    else:
        with layer_source(path=str(path)):
            layer = Image(np.load(path))
    assert_write_refused(path, ucs.reconstruct(ucs.read(layer, psf=1), "linear"))


def test_a_figure_or_a_table_does_not_replace_an_input(tmp_path):
    image_path = ucs.write(tmp_path / "scene.png", reconstruct_frames(FRAMES[0]))
    psf_path = tmp_path / "psf.csv"
    np.savetxt(psf_path, np.full((3, 3), 0.5), delimiter=",")
    comparison = ucs.compare(ucs.simulate(image_path, "blur", psf=psf_path), "linear")
    with pytest.raises(ucs.Error, match="also an input"):
        comparison.write_figure(image_path)
    with pytest.raises(ucs.Error, match="also an input"):
        comparison.write_csv(psf_path)


@pytest.mark.parametrize("name", ["data.ucs", "data.ome.zarr"])
def test_an_input_is_replaced_only_by_a_file_that_holds_all_of_it(tmp_path, name):
    path = ucs.write(tmp_path / name, reconstruct_frames())
    assert_write_refused(path, ucs.reconstruct(ucs.read(path, average=2), "linear"))
    ucs.write(path, ucs.reconstruct(ucs.read(path, noise=0.1), "linear"))
    assert ucs.read_result(path).report["noise"] == 0.1


def test_a_measurement_does_not_replace_the_result_that_it_came_with(tmp_path):
    path = ucs.write(tmp_path / "data.ucs", reconstruct_frames())
    assert_write_refused(path, ucs.read(path))


def test_a_mat_file_is_replaced_only_if_no_variable_is_lost(tmp_path, measurement):
    path = ucs.write(tmp_path / "complete.mat", measurement)
    ucs.write(path, ucs.read(path))
    path = save_arrays(
        tmp_path / "annotated.mat", data=FRAMES[0], psf=np.ones((3, 3)), operator="AB"
    )
    assert_write_refused(path, ucs.read(path))


def test_streaming_to_an_input_is_refused_before_the_run(store_path):
    reconstruct_frames(out=store_path)
    with pytest.raises(ucs.Error, match="also an input"):
        ucs.start(ucs.read(store_path, average=2), out=store_path)


@pytest.mark.parametrize("member", ["labels", "1", "0/tables", "0/unrolled-cs/notes"])
def test_a_store_with_foreign_members_is_not_replaced(store_path, member):
    result = reconstruct_frames(out=store_path)
    (store_path / ".DS_Store").touch()
    run, steps = start_frames(store_path)
    zarr.create_group(store_path / member)
    list(steps)
    with pytest.raises(ucs.Error, match=f"also holds {member},"):
        run.result()
    assert_write_refused(store_path, result, f"also holds {member},")


def test_a_read_only_store_is_not_replaced(store_path):
    result = reconstruct_frames(out=store_path)
    store_path.chmod(0o555)
    assert_write_refused(store_path, result, "read-only")


@pytest.mark.parametrize("suffix", [".ome.zarr", ".ucs", ".tif", ".ome.tif", ".mat", ".npy"])
def test_a_partial_result_replaces_only_another_partial_one(tmp_path, suffix):
    partial_result = reconstruct_frames(part=np.s_[0])
    path = ucs.write(tmp_path / f"result{suffix}", partial_result)
    if suffix != ".npy":  # the other formats have a report, by which any process can tell
        path = path.rename(tmp_path / f"renamed{suffix}")
    ucs.write(path, partial_result)
    ucs.write(path, reconstruct_frames())
    assert_write_refused(path, partial_result, "partial")


def test_a_part_is_refused_before_the_run(store_path):
    reconstruct_frames(out=store_path)
    with pytest.raises(ucs.Error, match="partial"):
        ucs.start(ucs.Degraded(FRAMES), out=store_path, part=np.s_[:, :8])


@pytest.mark.parametrize("array_name", ["0", "0/unrolled-cs/below"])
def test_a_missing_chunk_is_an_error(store_path, array_name):
    result = ucs.reconstruct(ucs.simulate(FRAMES[:2]), "linear", out=store_path)
    (store_path / array_name / "c/1/0/0").unlink()
    with pytest.raises(ucs.Error, match=r"chunk .* is missing"):
        ucs.read_result(store_path)
    with pytest.raises(ucs.Error, match=r"chunk .* is missing"):
        result.padded_image[1,]


@pytest.mark.parametrize("part", [None, np.s_[1:3]])
def test_dark_and_unsolved_frames_are_not_missing(store_path, part):
    frames = FRAMES * np.float32([1, 0, 1, 1])[:, None, None]
    reconstruct_frames(frames, out=store_path, part=part)
    expected = reconstruct_frames(frames, part=part).image
    np.testing.assert_array_equal(ucs.read_result(store_path).image, expected)


@pytest.mark.parametrize("change", [None, "chunk", "part", "scale", "data"])
def test_a_store_resumes_only_if_it_is_intact_and_of_the_same_run(store_path, change):
    start_frames(store_path)[1].close()
    if change == "chunk":
        (store_path.with_suffix(".zarr.partial") / "0/c/0/0/0").unlink()
    options = {"part": {"part": np.s_[1:]}, "scale": {"scale": 3}, "data": {"frames": FRAMES[::-1]}}
    result = reconstruct_frames(out=store_path, **options.get(change, {}))
    expected = reconstruct_frames(**options.get(change, {})).image
    np.testing.assert_allclose(ucs.read_result(store_path).image, expected, atol=1e-5)
    assert any("Resumed" in note for note in result.report["notes"]) == (change is None)
