"""Files written by release 6696d3e, read through the public API only.

``tests/fixtures/generate_release_fixtures.py`` wrote them. No expected value depends on the current
built-in weights.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

import napari_unrolled_cs as ucs

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "release-6696d3e"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
RESULT_NAMES = [name for name in EXPECTED if name.endswith(".ucs")]
WEIGHTS_NAMES = [
    "dpu.cassi",
    "neumann.blur",
    "spline-pnp.blur",
    "ufc-net.block-learned",
    "ufc-net.mri",
]

pytestmark = pytest.mark.filterwarnings("ignore:The built-in weights")


def assert_matches_record(actual, expected, label):
    """Compare a value with its record. Attributes and keys added since the release are allowed."""
    if isinstance(expected, dict) and "sha256" in expected:
        array = np.asarray(actual)
        assert list(array.shape) == expected["shape"], label
        assert array.dtype.name == expected["dtype"], label
        assert hashlib.sha256(array.tobytes()).hexdigest() == expected["sha256"], label
    elif isinstance(expected, dict):
        for name, value in expected.items():
            item = actual[name] if isinstance(actual, Mapping) else getattr(actual, name)
            assert_matches_record(item, value, f"{label}.{name}")
    else:
        assert json.loads(json.dumps(actual)) == expected, label


def assert_valid_image(actual, result):
    assert actual.shape == result.image.shape
    assert np.isfinite(actual).all()
    assert np.any(actual)


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def copy_fixture(name, directory):
    return shutil.copytree(FIXTURE_DIRECTORY / name, directory / name)


@pytest.mark.parametrize("name", EXPECTED)
def test_result_opens_with_every_field(name):
    result = ucs.read_result(FIXTURE_DIRECTORY / name)
    expected = EXPECTED[name]
    assert isinstance(result.measurement, getattr(ucs, expected["type"]))
    assert_matches_record(result, expected["attributes"], "result")
    assert np.linalg.norm(result.residual) == pytest.approx(
        expected["residual_norm"], rel=1e-2, abs=1e-4
    )
    assert expected["attributes"]["report"]["method"] in str(result.report)


@pytest.mark.parametrize("name", EXPECTED)
def test_result_keeps_every_field_when_written_again(name, tmp_path):
    path = ucs.write(tmp_path / Path(name).name, ucs.read_result(FIXTURE_DIRECTORY / name))
    assert_matches_record(ucs.read_result(path), EXPECTED[name]["attributes"], "result")


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_result_runs_as_a_recipe_and_gives_uncertainty_and_stages(name):
    path = FIXTURE_DIRECTORY / name
    stored = ucs.read_result(path)
    rerun = ucs.reconstruct(ucs.read(path), recipe=path)
    assert rerun.report["method"] == stored.report["method"]
    assert rerun.report.get("weights") == stored.report.get("weights")
    assert compute_relative_error(rerun.image, stored.image) < 0.5
    assert_valid_image(ucs.iterates(stored)[-1], stored)
    if name.endswith("spline-pnp.pair.ucs"):
        return  # its uncertainty would fit the default decoder for the full number of steps
    assert_valid_image(ucs.uncertainty(stored, runs=1), stored)


def test_dark_frame_without_a_chunk_reads_as_zero():
    path = FIXTURE_DIRECTORY / "dark-frame.ome.zarr"
    assert len([chunk for chunk in (path / "0/c").rglob("*") if chunk.is_file()]) == 3
    image = np.asarray(ucs.read_result(path).image)
    assert image.any(axis=(1, 2)).tolist() == [True, False, True, True]


def test_interrupted_store_gives_its_measurement_and_resumes(tmp_path):
    partial_path = copy_fixture("interrupted.ome.zarr.partial", tmp_path)
    with pytest.raises(ucs.Error, match="unfinished"):
        ucs.read_result(partial_path)
    expected = EXPECTED["dark-frame.ome.zarr"]["attributes"]["measurement"]
    assert_matches_record(ucs.read(partial_path), expected, "measurement")
    complete = ucs.read_result(FIXTURE_DIRECTORY / "dark-frame.ome.zarr")
    result = ucs.reconstruct(complete.measurement, "linear", out=tmp_path / "interrupted.ome.zarr")
    assert compute_relative_error(result.image, np.asarray(complete.image)) < 1e-3
    assert not partial_path.exists()


def test_json_recipe_keeps_the_step_size_apart_from_the_dispersion():
    recipe_path = FIXTURE_DIRECTORY / "pnp-recipe.json"
    measurement = ucs.read(FIXTURE_DIRECTORY / "snapshot.npz", recipe=recipe_path)
    result = ucs.reconstruct(measurement, recipe=recipe_path)
    assert measurement.step == 2
    assert result.recipe["parameters"]["step"] == 0.7
    explicit = ucs.reconstruct(
        measurement, "spline-pnp", step=0.7, iterations=3, weights=result.report["weights"]
    )
    assert compute_relative_error(result.image, explicit.image) < 1e-5


@pytest.mark.parametrize("name", WEIGHTS_NAMES)
def test_fine_tuned_weights_reconstruct_the_same_image(name):
    method = name.split(".")[0]
    parameters = {"iterations": 3} if method == "spline-pnp" else {"precision": "float32"}
    result = ucs.reconstruct(
        ucs.read(FIXTURE_DIRECTORY / f"results/{name}.ucs"),
        method,
        weights=FIXTURE_DIRECTORY / f"weights/{name}.safetensors",
        **parameters,
    )
    expected = np.load(FIXTURE_DIRECTORY / f"weights/{name}.npy")
    assert compute_relative_error(result.image, expected) < 1e-2


def test_batch_resumes_from_its_journal(tmp_path):
    directory = copy_fixture("batch", tmp_path)
    for path in directory.rglob("*.npy"):
        os.utime(path, ns=(0, 0))  # as recorded in the journal; git keeps no modification times
    np.save(directory / "captures/b.npy", np.ones((16, 16)))
    np.save(directory / "captures/c.npy", np.ones((16, 16)))
    table = ucs.reconstruct_folder(
        directory / "captures",
        directory / "results",
        "linear",
        psf=directory / "psf.npy",
        format=".npy",
    )
    assert [row["status"] for row in table.rows] == ["done", "failed", "done"]
    assert "have changed" in table.rows[1]["error"]
    assert (directory / "results/a.npy").stat().st_mtime_ns == 0


def test_training_resumes_from_its_checkpoint(tmp_path):
    directory = copy_fixture("training", tmp_path)
    steps = []
    with pytest.warns(UserWarning, match="does not record its data"):
        weights_path = ucs.train(
            "spline-5",
            directory / "images",
            directory / "run",
            steps=2,
            stages=2,
            extras=False,
            progress=lambda progress: steps.append(progress.step),
        )
    assert steps == [2]
    assert weights_path.exists()
