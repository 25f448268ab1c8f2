"""Which training runs resume a checkpoint, and what a failed write leaves."""

import shutil

import imageio.v3
import numpy as np
import pytest
from helpers import simulate_full_disk

import napari_unrolled_cs as ucs
from napari_unrolled_cs.api.train import create_training_run
from napari_unrolled_cs.training.datasets import images
from napari_unrolled_cs.weights import cards

OPTIONS = {"steps": 1, "stages": 2, "extras": False}


def write_image(path, seed):
    imageio.v3.imwrite(path, np.random.default_rng(seed).integers(0, 256, (128, 128), np.uint8))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def image_directory(tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    for seed in range(2):
        write_image(directory / f"{seed}.png", seed)
    return directory


@pytest.fixture
def run_training(image_directory, tmp_path):
    def run(output_name="run", **changes):
        return ucs.train("spline-5", image_directory, tmp_path / output_name, **OPTIONS | changes)

    return run


@pytest.mark.parametrize(
    "changes",
    [
        {"steps": 3},
        {"seconds": 60},
        {"rate": 1e-4},
        {"seed": 1},
        {"loss": "l1"},
        {"stages": 3},
        {"extras": True},
        {"licence": "CC0"},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_other_options_are_refused_by_name(run_training, changes, monkeypatch):
    monkeypatch.setattr(images, "SKIMAGE_NAMES", ())
    directory = run_training().parent
    expected = read_files(directory)
    with pytest.raises(ucs.Error, match=f"{next(iter(changes))}=.*another output directory"):
        run_training(**changes)
    assert read_files(directory) == expected


@pytest.mark.parametrize("name", ["0.png", "added.png"])
def test_other_data_are_refused(run_training, image_directory, name):
    run_training()
    write_image(image_directory / name, 7)
    with pytest.raises(ucs.Error, match="other data"):
        run_training()


def test_other_start_weights_are_refused(run_training):
    start_path = run_training("first")
    with pytest.raises(ucs.Error, match="start=None"):
        run_training("first", start=start_path)
    run_training(start=start_path)
    shutil.copy(run_training("second", seed=1), start_path)
    with pytest.raises(ucs.Error, match="start="):
        run_training(start=start_path)


def test_moved_data_and_another_thread_count_resume(run_training, image_directory, tmp_path):
    path = run_training()
    steps = []
    moved_directory = image_directory.rename(tmp_path / "moved")
    ucs.train("spline-5", moved_directory, path.parent, threads=2, progress=steps.append, **OPTIONS)
    assert steps == []


def test_full_disk_is_one_error_and_the_run_can_be_repeated(run_training):
    path = run_training("complete")
    with (
        simulate_full_disk(path.stat().st_size + 1000),
        pytest.raises(ucs.Error, match="Cannot write"),
    ):
        run_training()
    np.testing.assert_equal(
        cards.load_weights_file(run_training())[0], cards.load_weights_file(path)[0]
    )


def test_export_that_failed_after_the_checkpoint_is_repeated(run_training):
    path = run_training()
    expected = path.read_bytes()
    path.unlink()
    assert run_training().read_bytes() == expected


def test_concurrent_run_is_refused(run_training):
    def start_second_run(state):
        with pytest.raises(ucs.Error, match="another run is writing"):
            run_training()

    run_training(progress=start_second_run)


def test_concurrent_fine_tunings_write_separate_files(measurement, camera_image, tmp_path):
    options = {"steps": 1, "stages": 2}
    first_run = create_training_run("spline-pnp", camera_image, tmp_path, measurement, options)
    second_run = create_training_run("spline-pnp", camera_image, tmp_path, measurement, options)
    second_run.weights_path = first_run.weights_path
    first_run.run(lambda state: second_run.run())
    assert first_run.best_path != second_run.best_path
    assert len(list(tmp_path.glob("*.safetensors"))) == 2
