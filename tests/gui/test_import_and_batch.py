import dask.array
import numpy as np
import pytest
from helpers import compute_relative_error, make_stack, save_arrays
from qtpy.QtCore import Qt

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.gui.widgets import method as method_module
from napari_unrolled_cs.io import layers


def get_cells(table):
    return [
        [table.item(row, column).text() for column in range(table.columnCount())]
        for row in range(table.rowCount())
    ]


def test_an_imported_file_gives_a_recipe_for_the_command_line(
    viewer, open_widget, click_and_wait, wait_for_job, measurement, tmp_path
):
    def write_capture(name, gain):
        arrays = {
            "<b>a": (gain * measurement.data + 7).astype("f4"),
            "b": measurement.matrix,
            "label": np.ones(9),
        }
        return save_arrays(tmp_path / name, **arrays)

    widget = open_widget("Import")
    widget.inspect_file(write_capture("first.h5", 1))
    wait_for_job(widget)
    assert get_cells(widget.table)[0][0] == "<b>a\n3×4×103, float32"
    assert "Cannot tell which is the data" in widget.message.text()
    assert widget.message.textFormat() == Qt.TextFormat.PlainText
    for name, role in (("b", "data"), ("<b>a", "data"), ("b", "matrix"), ("label", "not used")):
        widget.role_selectors[name].setCurrentText(role)
    widget.modality_selector.setCurrentText("Block camera")
    widget.read_form.fields["dark"].value = "7"
    click_and_wait(widget, widget.import_button)
    assert "96×128" in widget.message.text()
    method_widget = open_widget("UFC-Net")
    click_and_wait(method_widget, method_widget.run_button)
    method_widget.export_result(tmp_path / "recipe.ucs")
    wait_for_job(method_widget)
    command = [
        "reconstruct",
        str(write_capture("second.h5", 2)),
        "--recipe",
        str(tmp_path / "recipe.ucs"),
    ]
    assert main([*command, "-o", str(tmp_path / "second.npy")]) == 0
    assert (
        compute_relative_error(np.load(tmp_path / "second.npy"), 2 * method_widget.result.image)
        < 0.01
    )


def test_the_haar_file_is_listed(open_widget, wait_for_job, dataset_directory):
    widget = open_widget("Import")
    widget.inspect_file(dataset_directory / "data/real/single-pixel/Jaszczak_Haar_4_128x128.mat")
    wait_for_job(widget)
    assert ["W\n128×128, float64", ""] in get_cells(widget.table)


def test_a_result_layer_is_applied_to_a_directory(
    viewer, open_widget, click_and_wait, wait_for_job, measurement, result, tmp_path
):
    (tmp_path / "in").mkdir()
    save_arrays(tmp_path / "in/a.npy", y=np.stack([measurement.data] * 2))
    (tmp_path / "in/b.npy").touch()
    ucs.show(result, viewer)
    widget = open_widget("Batch")
    click_and_wait(widget, widget.run_button)
    assert "Choose the directory" in widget.message.text()
    widget.input_field.value = str(tmp_path / "in")
    widget.output_field.value = str(tmp_path / "out")
    click_and_wait(widget, widget.run_button)
    assert [row[:2] for row in get_cells(widget.table)] == [["a.npy", "done"], ["b.npy", "failed"]]
    widget.open_result(1)
    assert "is empty" in widget.message.text()
    widget.open_result(0)
    wait_for_job(widget)
    assert isinstance(viewer.layers[-1].data, dask.array.Array)
    assert compute_relative_error(np.asarray(viewer.layers[-1].data[1]), result.image) < 0.01


@pytest.mark.parametrize(
    ("kind", "title"), [("cassi", "DPU"), ("mri", "UFC-Net"), ("pair", "Linear estimate")]
)
def test_a_stack_streams_to_a_store_and_is_shown_lazily(
    viewer, open_widget, click_and_wait, camera_image, tmp_path, monkeypatch, kind, title
):
    path = tmp_path / "r.ome.zarr"
    monkeypatch.setattr(method_module, "ask_save_path", lambda *_: str(path))
    ucs.show(stack := make_stack(kind, camera_image), viewer)
    widget = open_widget(title)
    widget.region_selector.setCurrentText("Everything, to a store…")
    click_and_wait(widget, widget.run_button)
    assert widget.message.text() == ""
    assert isinstance(widget.result_layer.data, dask.array.Array)
    assert widget.result_layer.data.shape == stack.image_shape
    click_and_wait(widget, widget.residual_button)
    assert viewer.layers[-1].name.endswith("residual")
    (reopened,) = viewer.open(path, plugin="napari")
    assert isinstance(reopened.data, dask.array.Array)
    assert reopened.data.shape[-2:] == stack.image_shape[-2:]
    assert layers.get_layer_content(reopened) is None
