"""Every long workflow reports its progress, and stops when its callback raises."""

import numpy as np
import pytest
from PIL import Image

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.hashing import compute_hash
from napari_unrolled_cs.core.progress import CancelledError

WORKFLOWS = {
    "reconstruct": lambda result, **options: ucs.reconstruct(result, "linear", **options),
    "compare": lambda result, **options: ucs.compare(result, "linear fpc", **options),
    "uncertainty": lambda result, **options: ucs.uncertainty(result, runs=2, **options),
    "added_detail": ucs.added_detail,
    "iterates": ucs.iterates,
    "score_folder": lambda _, **options: ucs.score_folder("in", "blur", "linear", **options),
    "reconstruct_folder": lambda _, **options: ucs.reconstruct_folder(
        "in", "out", "linear", psf=1, format=".npy", **options
    ),
    "compute_hash": lambda result, **options: compute_hash({"image": result.image}, **options),
}


@pytest.fixture
def small_result(tmp_path, monkeypatch, camera_image):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    image = camera_image[:32, :32]
    Image.fromarray(np.uint8(255 * image)).save("in/image.png")
    return ucs.reconstruct(ucs.simulate(image), "linear")


@pytest.mark.parametrize("name", WORKFLOWS)
def test_callback_receives_step_counts_and_cancels(name, small_result):
    def cancel(done, total):
        raise CancelledError

    with pytest.raises(CancelledError):
        WORKFLOWS[name](small_result, progress=cancel)
    calls = []
    WORKFLOWS[name](small_result, progress=lambda *counts: calls.append(counts))
    assert calls
    assert all(0 <= done <= total for done, total in calls)


def test_callback_error_during_calibration_is_not_a_failed_file(small_result, monkeypatch):
    from napari_unrolled_cs.inference import session

    is_calibrating = False

    def calibrate_measurement(measurement, streaming, progress):
        nonlocal is_calibrating
        is_calibrating = True
        try:
            progress(0, 0)
        finally:
            is_calibrating = False

    def cancel_calibration(done, total):
        if is_calibrating:
            raise TimeoutError

    monkeypatch.setattr(session, "calibrate_measurement", calibrate_measurement)
    with pytest.raises(TimeoutError):
        WORKFLOWS["reconstruct_folder"](small_result, progress=cancel_calibration)
