import threading

import numpy as np
import pytest
import scipy.io
import tifffile
import torch
from helpers import compute_psnr, count_torch_objects
from qtpy.QtCore import Qt, QTimer

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.gui.widgets import result_panel
from napari_unrolled_cs.gui.widgets import simulate as simulate_module
from napari_unrolled_cs.gui.workers import reconstruction
from napari_unrolled_cs.methods.ufc_net.network import CompactUFCNet


@pytest.fixture
def widget(viewer, open_widget, measurement):
    ucs.show(measurement, viewer, "scene")
    return open_widget("UFC-Net")


@pytest.fixture
def stage_semaphore(monkeypatch):
    """Return a semaphore that lets the network run one stage, with a preview, for each release."""
    semaphore = threading.Semaphore(0)
    iterate_solutions = CompactUFCNet.iterate_solutions

    def iterate_with_semaphore(*arguments):
        for iterate in iterate_solutions(*arguments):
            assert semaphore.acquire(timeout=60)
            yield iterate

    monkeypatch.setattr(CompactUFCNet, "iterate_solutions", iterate_with_semaphore)
    monkeypatch.setattr(reconstruction, "MIN_PREVIEW_INTERVAL", 0)
    yield semaphore
    semaphore.release(100)


def compute_extent(layer):
    """Return the outer edges of a layer in world coordinates."""
    return layer.extent.world + np.outer([-0.5, 0.5], layer.scale)


@pytest.mark.parametrize("name", ["ufc-net", "gap-tv", "twist", "fpc", "linear"])
def test_an_unedited_form_runs_with_the_defaults(
    viewer, open_widget, click_and_wait, measurement, name
):
    widget = open_widget(METHODS[name].title)
    assert not widget.run_button.isEnabled()
    ucs.show(measurement, viewer)
    assert widget.form.get_values() == {}
    assert not widget.form.advanced_section.isExpanded()
    click_and_wait(widget, widget.run_button)
    np.testing.assert_allclose(
        viewer.layers[-1].data, ucs.reconstruct(measurement, name).image, atol=1e-6
    )
    assert {"Method", "Device", "Time", "Data misfit", "PSNR", "SSIM"} <= set(
        dict(widget.report_view.rows)
    )


def test_the_result_overlays_its_input_and_keeps_the_pixel_size(
    viewer, open_widget, click_and_wait, camera_image
):
    source = viewer.add_image(camera_image, scale=(0.5, 2), translate=(10, -4), units="um")
    simulate_widget = open_widget("Simulate")
    method_widget = open_widget("UFC-Net")
    simulate_widget.forms["block-cs"].fields["ratio"].value = "0.04"
    click_and_wait(simulate_widget, simulate_widget.run_button)
    click_and_wait(method_widget, method_widget.run_button)
    for button in (method_widget.residual_button, method_widget.error_button):
        click_and_wait(method_widget, button)
    _, _, result, _, error = viewer.layers
    for layer in viewer.layers:
        np.testing.assert_allclose(compute_extent(layer), compute_extent(source))
        assert layer.units == source.units
    np.testing.assert_allclose(result.scale, source.scale)
    np.testing.assert_allclose(error.data, np.abs(result.data - camera_image), atol=1e-6)
    assert "41 values" in method_widget.description.text()


def test_a_colour_stack_keeps_its_axes(viewer, open_widget, click_and_wait):
    movie = np.random.default_rng(0).integers(0, 255, (2, 40, 50, 3), np.uint8)
    source = viewer.add_image(movie, rgb=True, scale=(5, 2, 2), axis_labels=("t", "y", "x"))
    simulate_widget = open_widget("Simulate")
    method_widget = open_widget("Linear estimate")
    click_and_wait(simulate_widget, simulate_widget.run_button)
    click_and_wait(method_widget, method_widget.run_button)
    result = viewer.layers[-1]
    assert result.rgb
    assert result.data.shape == movie.shape
    assert result.axis_labels == source.axis_labels
    np.testing.assert_allclose(result.scale, source.scale)
    click_and_wait(method_widget, method_widget.residual_button)
    assert viewer.dims.ndim == 3


@pytest.mark.parametrize("matrix", ["layer", "file", "learned"])
def test_plain_values_become_a_measurement_by_choosing_a_matrix(
    viewer, open_widget, click_and_wait, wait_for_job, measurement, camera_image, tmp_path, matrix
):
    widget = open_widget("UFC-Net")
    np.save(tmp_path / "y.npy", measurement.data)
    np.save(tmp_path / "camera.npy", measurement.matrix)
    for name in ("y", "camera"):
        widget.open_files(tmp_path / f"{name}.npy")
        wait_for_job(widget)
    click_and_wait(widget, widget.run_button)
    assert "Choose the matrix that" in widget.message.text()
    choices = {"layer": "camera", "file": str(tmp_path / "camera.npy"), "learned": "learned"}
    widget.read_form.fields["matrix"].value = choices[matrix]
    click_and_wait(widget, widget.run_button)
    assert compute_psnr(viewer.layers["y UFC-Net"].data, camera_image) > 25
    assert widget.layer.name == "y measurement"
    assert not widget.error_button.isEnabled()


def test_a_variable_of_an_ambiguous_file_finds_the_matrix_beside_it(
    viewer, open_widget, click_and_wait, measurement, tmp_path
):
    arrays = {"dark": 0 * measurement.data, "light": measurement.data, "phi": measurement.matrix}
    scipy.io.savemat(tmp_path / "m.mat", arrays)
    viewer.open(tmp_path / "m.mat", plugin="napari-unrolled-cs")
    widget = open_widget("Linear estimate")
    widget.layer = viewer.layers["m light"]
    click_and_wait(widget, widget.run_button)
    assert compute_psnr(viewer.layers[-1].data, measurement.reference) > 22


def test_preview_progress_cancel_and_rerun(
    viewer, widget, click_and_wait, wait_for_job, qtbot, stage_semaphore
):
    initial_object_count = count_torch_objects()
    ticks = []
    timer = QTimer()
    timer.timeout.connect(lambda: ticks.append(1))
    timer.start(1)
    widget.run_button.click()
    stage_semaphore.release(2)
    qtbot.waitUntil(lambda: widget.progress_bar.value() == 2 and len(ticks) > 10, timeout=60_000)
    timer.stop()
    assert len(viewer.layers) == 2
    assert not widget.run_button.isEnabled()
    widget.cancel_button.click()
    stage_semaphore.release()
    wait_for_job(widget)
    assert "Stopped after 3 of" in dict(widget.report_view.rows)["Note"]
    assert viewer.layers[-1].name == "scene UFC-Net (stopped)"
    assert count_torch_objects() == initial_object_count
    stage_semaphore.release(100)
    click_and_wait(widget, widget.run_button)
    assert "PSNR" in dict(widget.report_view.rows)
    assert len(viewer.layers) == 3
    assert count_torch_objects() == initial_object_count


def test_deleting_both_layers_during_a_run_loses_nothing(
    viewer, widget, wait_for_job, qtbot, stage_semaphore
):
    widget.run_button.click()
    stage_semaphore.release()
    qtbot.waitUntil(lambda: len(viewer.layers) == 2, timeout=60_000)
    viewer.layers.clear()
    stage_semaphore.release(100)
    wait_for_job(widget)
    assert [layer.name for layer in viewer.layers] == ["scene UFC-Net"]


@pytest.mark.parametrize(
    ("error_type", "text", "message"),
    [
        (torch.OutOfMemoryError, "CUDA out of memory.", "Ran out of memory"),
        (RuntimeError, "<b>odd</b>", "Unexpected RuntimeError: <b>odd</b>"),
    ],
)
def test_a_failure_shows_in_the_widget(
    viewer, widget, click_and_wait, monkeypatch, error_type, text, message
):
    def raise_error(_network, y, operator, *_):
        yield operator.adjoint(y)
        raise error_type(text)

    initial_object_count = count_torch_objects()
    monkeypatch.setattr(reconstruction, "MIN_PREVIEW_INTERVAL", 0)
    monkeypatch.setattr(CompactUFCNet, "iterate_solutions", raise_error)
    click_and_wait(widget, widget.run_button)
    assert message in widget.message.text()
    assert widget.message.textFormat() == Qt.TextFormat.PlainText
    assert widget.progress_bar.isHidden()
    assert widget.run_button.isEnabled()
    assert len(viewer.layers) == 1
    assert count_torch_objects() == initial_object_count


def test_typed_numbers_are_exact_and_checked(widget, click_and_wait):
    widget.form.fields["noise"].value = "1e-7"
    click_and_wait(widget, widget.run_button)
    assert dict(widget.report_view.rows)["Noise"] == "1e-07 (given)"
    widget.form.fields["noise"].value = "0,1"
    click_and_wait(widget, widget.run_button)
    assert "noise: Input should be a valid number" in widget.message.text()


def test_the_export_buttons_write_their_files(
    viewer, widget, open_widget, click_and_wait, monkeypatch, tmp_path, camera_image
):
    click_and_wait(widget, widget.run_button)
    monkeypatch.setattr(result_panel, "ask_save_path", lambda *_: str(tmp_path / "r.tif"))
    click_and_wait(widget, widget.export_button)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "r.tif"), viewer.layers[-1].data)
    simulate_widget = open_widget("Simulate")
    viewer.add_image(camera_image)
    monkeypatch.setattr(
        simulate_module,
        "ask_save_path",
        lambda _, name, suffixes: str(tmp_path / f"s{suffixes[0]}"),
    )
    for button in (
        simulate_widget.run_button,
        simulate_widget.export_button,
        simulate_widget.pattern_buttons["patterns"],
    ):
        click_and_wait(simulate_widget, button)
    np.testing.assert_array_equal(ucs.read(tmp_path / "s.ucs").reference, camera_image)
    assert tifffile.imread(tmp_path / "s.tif").shape == (206, 32, 32)
