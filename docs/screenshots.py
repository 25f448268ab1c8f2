"""Regenerate the screenshots of the manual in a real window."""

import contextlib
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
from PIL import Image
from qtpy.QtWidgets import QApplication
from scipy.io import savemat

import napari_unrolled_cs as ucs

PLUGIN_NAME = "napari-unrolled-cs"
IMAGE_DIRECTORY = Path(__file__).resolve().parent / "images"
IDLE_SECONDS = 0.5


def wait_until_idle(widget):
    """Process events until ``widget`` has had no job for long enough to repaint the window."""
    idle_start_time = time.monotonic()
    while time.monotonic() - idle_start_time < IDLE_SECONDS:
        QApplication.processEvents()
        time.sleep(0.01)
        if widget.is_busy:
            idle_start_time = time.monotonic()


def open_window(widget_title):
    """Return a new viewer and its dock widget ``widget_title``."""
    viewer = napari.Viewer()
    viewer.window.resize(1280, 780)
    _, widget = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, widget_title)
    return viewer, widget


def run_sample(sample_name, widget_title):
    """Return a new viewer and its widget ``widget_title``, after a run on ``sample_name``."""
    viewer, widget = open_window(widget_title)
    measurement = ucs.sample(sample_name)
    ucs.reconstruct(measurement)  # a warm-up, so that the reported time excludes loading
    ucs.show(measurement, viewer, sample_name)
    widget.run()
    wait_until_idle(widget)
    return viewer, widget


def save_screenshot(viewer, widget, file_name):
    """Write the window of ``viewer`` to ``file_name`` once ``widget`` is idle, and close it."""
    wait_until_idle(widget)
    viewer.reset_view()
    wait_until_idle(widget)
    pixels = viewer.screenshot(canvas_only=False, flash=False)[..., :3]
    Image.fromarray(pixels).save(IMAGE_DIRECTORY / file_name, optimize=True)
    viewer.close()


def write_captures(directory):
    """Write four MATLAB files of raw data to ``directory``. The third is truncated."""
    measurement = ucs.sample("camera")
    arrays = {
        "counts": measurement.data + 100,
        "codes": measurement.matrix,
        "offset": np.full(measurement.data.shape, 100),
    }
    directory.mkdir()
    for number in range(1, 5):
        savemat(directory / f"run {number}.mat", arrays)
    truncated_path = directory / "run 3.mat"
    truncated_path.write_bytes(truncated_path.read_bytes()[:9000])


def save_import_and_batch_screenshots():
    """Import one file of the working directory, and apply its recipe to the others."""
    write_captures(Path("captures"))
    viewer, widget = open_window("Import")
    widget.inspect_file(Path("captures", "run 1.mat"))
    wait_until_idle(widget)
    for name, role in (("counts", "data"), ("codes", "matrix"), ("offset", "dark")):
        widget.role_selectors[name].setCurrentText(role)
    widget.run()
    wait_until_idle(widget)
    result = ucs.reconstruct(viewer.layers[-1])
    save_screenshot(viewer, widget, "import.png")

    viewer, widget = open_window("Batch")
    ucs.show(result, viewer, "run 1")
    widget.input_field.value = "captures"
    widget.output_field.value = "results"
    widget.run()
    save_screenshot(viewer, widget, "batch.png")


def main():
    """Write every screenshot."""
    save_screenshot(*run_sample("camera", "UFC-Net"), "block-camera.png")

    viewer, widget = run_sample("snapshot", "DPU")
    viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Spectrum")
    for layer in viewer.layers:
        layer.visible = layer.rgb
    viewer.add_points([[75, 130], [125, 105], [225, 15]], size=6, name="points", face_color="white")
    save_screenshot(viewer, widget, "snapshot.png")

    save_screenshot(*run_sample("phantom", "UFC-Net"), "mri.png")
    save_screenshot(*run_sample("blur", "Compare"), "compare.png")

    viewer, widget = run_sample("pair", "Guided deep decoder")
    viewer.canvas.grid.enabled = True
    viewer.canvas.grid.shape = (2, 2)
    save_screenshot(viewer, widget, "fusion.png")

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        save_import_and_batch_screenshots()


if __name__ == "__main__":
    main()
