"""A recipe applied to a directory."""

import csv
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import compute_relative_error, save_arrays

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main


@pytest.fixture
def capture_directory(tmp_path, monkeypatch, measurement):
    """A directory of three raw captures beside their matrix, and the recipe of the first."""
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "raw data"
    directory.mkdir()
    for gain in (1, 2, 10):
        save_arrays(directory / f"scène {gain}.npy", y=gain * measurement.data + 100)
    save_arrays(directory / "phi.npy", phi=measurement.matrix)
    first = ucs.read(directory / "scène 1.npy", matrix=directory / "phi.npy", dark=100)
    ucs.write("recipe.ucs", ucs.reconstruct(first, "linear"))
    return directory


def read_summary(directory="out"):
    with open(f"{directory}/summary.csv", encoding="utf-8-sig", newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def get_store_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if ".zarr" in str(path)}


def test_each_file_gets_a_row_and_a_failure_does_not_stop_the_batch(capture_directory, capsys):
    (capture_directory / "=cmd.npy").write_bytes(b"\x93NUMPY")
    (capture_directory / "notes.docx").write_text("not data")
    assert main(["reconstruct", str(capture_directory), "--recipe", "recipe.ucs", "-o", "out"]) == 1
    assert "3 done, 1 failed, 1 skipped" in capsys.readouterr().err
    table = read_summary()
    assert list(table) == ["'=cmd.npy", "phi.npy", "scène 1.npy", "scène 2.npy", "scène 10.npy"]
    assert "as a NumPy file" in table["'=cmd.npy"]["error"]
    first = ucs.read_result("recipe.ucs")
    for gain in (1, 2, 10):
        row = table[f"scène {gain}.npy"]
        assert row["status"] == "done"
        assert row["method"] == "linear"
        assert (
            compute_relative_error(
                np.asarray(ucs.read_result(f"out/{row['output']}").image), gain * first.image
            )
            < 1e-4
        )


def test_in_memory_recipe_supplies_the_forward_model(capture_directory, measurement, result):
    table = ucs.reconstruct_folder(
        capture_directory, "out", recipe=result, pattern="sc*1.npy", dark=100, format=".npy"
    )
    assert [row["output"] for row in table.rows] == ["scène 1.npy"]
    assert compute_relative_error(np.load("out/scène 1.npy"), result.image) < 0.02


def test_flags_replace_a_recipe_and_output_names_are_unique(capture_directory, measurement):
    save_arrays(capture_directory / "scène 1.mat", y=measurement.data)
    (capture_directory / "day 2").mkdir()
    save_arrays(capture_directory / "day 2/a.npy", y=measurement.data)
    flags = [
        "--matrix",
        str(capture_directory / "phi.npy"),
        "--method",
        "linear",
        "--format",
        ".tif",
        "--pattern",
        "**/*",
    ]
    assert main(["reconstruct", str(capture_directory), "-o", "out", *flags]) == 0
    outputs = [row["output"] for row in read_summary().values()]
    assert outputs == [
        "scène 1.tif",
        "scène 1.npy.tif",
        "scène 2.tif",
        "scène 10.tif",
        "day 2/a.tif",
    ]


def test_outputs_are_replaced_only_with_overwrite(capture_directory, tmp_path, measurement):
    def run_batch(**options):
        table = ucs.reconstruct_folder(
            capture_directory, "out", recipe="recipe.ucs", pattern="sc*", **options
        )
        return [row["error"] or row["status"] for row in table.rows]

    (tmp_path / "out").mkdir()
    (tmp_path / "out/summary.csv").write_text("user data")
    with pytest.raises(ucs.Error, match="was not written by a batch"):
        run_batch()
    (tmp_path / "out/summary.csv").unlink()
    ucs.write("out/scène 10.ome.zarr", ucs.read_result("recipe.ucs"))
    assert run_batch()[:2] == ["done", "done"]
    expected_mtimes = get_store_mtimes(tmp_path / "out")
    save_arrays(capture_directory / "scène 2.npy", y=measurement.data)
    first, second, third = run_batch()
    assert first == "done"
    assert "have changed" in second
    assert "was not written by a batch" in third
    with pytest.raises(ucs.Error, match="another recipe"):
        run_batch(noise=0.1)
    assert get_store_mtimes(tmp_path / "out") == expected_mtimes
    assert run_batch(noise=0.1, overwrite=True) == ["done"] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "raw data"}, "holds the data"),
        ({"pattern": "*.mat"}, "no files to read"),
        ({"format": ".gif"}, "format"),
        ({"method": "best"}, "not a method"),
        ({"colour": 1}, "not one of its parameters"),
        ({"recipe": "raw data/phi.npy"}, "Cannot read"),
    ],
)
def test_invalid_option_raises_before_any_output(capture_directory, tmp_path, options, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.reconstruct_folder(capture_directory, **{"output": "out"} | options)
    assert not (tmp_path / "out").exists()


def test_killed_batch_resumes_within_its_file(capture_directory, tmp_path, measurement):
    save_arrays(capture_directory / "scène 2.npy", y=np.stack([measurement.data + 100] * 300))
    command = ["reconstruct", str(capture_directory), "--recipe", "recipe.ucs", "-o", "out"]
    metadata_path = tmp_path / "out/scène 2.ome.zarr.partial/zarr.json"
    with subprocess.Popen([sys.executable, "-m", "napari_unrolled_cs", *command]) as process:
        while process.poll() is None and not (
            metadata_path.exists() and "progress" in metadata_path.read_text()
        ):
            time.sleep(0.002)
        process.kill()
    assert not (tmp_path / "out/scène 2.ome.zarr").exists()
    expected_mtimes = get_store_mtimes(tmp_path / "out/scène 1.ome.zarr")
    assert main(command) == 0
    assert get_store_mtimes(tmp_path / "out/scène 1.ome.zarr") == expected_mtimes
    assert "Resumed after" in read_summary()["scène 2.npy"]["notes"]
    image = np.asarray(ucs.read_result("out/scène 2.ome.zarr").image)
    np.testing.assert_allclose(image, [ucs.read_result("recipe.ucs").image] * 300, atol=1e-4)


def test_json_recipe_requires_its_arrays_and_supplies_other_options(
    capture_directory, tmp_path, capsys
):
    first = ucs.read_result("recipe.ucs")
    (tmp_path / "recipe.json").write_text(json.dumps(first.recipe))
    (tmp_path / "out").mkdir()
    command = [
        "reconstruct",
        str(capture_directory / "scène 2.npy"),
        "--recipe",
        "recipe.json",
        "-o",
        "out",
    ]
    assert main(command) == 1
    assert "only the hash of its matrix" in capsys.readouterr().err
    assert main([*command, "--matrix", str(capture_directory / "phi.npy")]) == 0
    assert (
        compute_relative_error(
            np.asarray(ucs.read_result("out/scène 2.ome.zarr").image), 2 * first.image
        )
        < 1e-4
    )
