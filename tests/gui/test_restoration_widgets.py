import numpy as np
import pytest
import rasterio
from helpers import compute_psnr, compute_relative_error, count_torch_objects

import napari_unrolled_cs as ucs


def test_two_plain_layers_fuse_over_the_guide(viewer, open_widget, click_and_wait, cube):
    guide = viewer.add_image(cube.mean(axis=0), name="sharp", scale=(0.5, 0.5), translate=(10, 20))
    coarse = cube.reshape(28, 12, 4, 20, 4).mean(axis=(2, 4))
    viewer.add_image(coarse, name="coarse", scale=(1, 2, 2), translate=(0, 10.75, 20.75))
    widget = open_widget("Guided deep decoder")
    widget.form.fields["steps"].value = "20"
    click_and_wait(widget, widget.run_button)
    result = viewer.layers[-1]
    np.testing.assert_array_equal(result.extent.world[:, 1:], guide.extent.world)
    assert compute_relative_error(result.data, cube) < 0.15
    assert widget.result.measurement.grid == (4, 4, 0, 0)
    click_and_wait(widget, widget.diagnostic_buttons["gates"])
    assert [layer.data.shape for layer in viewer.layers[-6:]] == [(48, 80)] * 6
    click_and_wait(widget, widget.diagnostic_buttons["wald"])
    assert "ERGAS" in widget.message.text()
    spectrum_widget = open_widget("Spectrum")
    viewer.add_points([[20, 40]], size=0.5)
    spectrum_widget.update_plot()
    np.testing.assert_allclose(spectrum_widget.spectra[0].values, result.data[:, 20, 40])


def test_geotiffs_that_napari_opened_itself_keep_their_georeference(
    viewer, open_widget, click_and_wait, wait_for_job, cube, tmp_path
):
    bands = (1000 * cube[::7]).reshape(4, 12, 4, 20, 4).mean(axis=(2, 4)).astype(np.int16)
    bands[:, 0, 0] = -9999
    for name, values, step in (("ms", bands, 4), ("pan", cube[10:11], 1)):
        profile = {
            "transform": rasterio.Affine(step, 0, 5e5, 0, -step, 56e5),
            "crs": "EPSG:32632",
            "nodata": -9999,
        }
        with rasterio.open(
            tmp_path / f"{name}.tif",
            "w",
            "GTiff",
            *values.shape[::-1],
            dtype=values.dtype,
            **profile,
        ) as file:
            file.write(values)
        viewer.open(tmp_path / f"{name}.tif")
    widget = open_widget("Guided deep decoder")
    widget.form.fields["steps"].value = "5"
    click_and_wait(widget, widget.run_button)
    widget.export_result(tmp_path / "fused.tif")
    wait_for_job(widget)
    with rasterio.open(tmp_path / "fused.tif") as file:
        assert file.crs.to_epsg() == 32632
        assert file.transform == profile["transform"]
        assert file.count == 4
        assert file.read(masked=True).mask.sum() == 4 * 16


def test_an_upsampled_layer_overlays_its_source(viewer, open_widget, click_and_wait, camera_image):
    layer = viewer.add_image(
        camera_image[::2, ::2], scale=(2, 3), translate=(5, 7), units=("um", "um")
    )
    widget = open_widget("Neumann network")
    widget.read_form.fields["factor"].value = "2"
    widget.read_form.fields["psf"].value = "0,6"
    click_and_wait(widget, widget.run_button)
    result = viewer.layers[-1]
    assert result.data.shape == (96, 128)
    assert list(result.scale) == [1, 1.5]
    assert result.units == layer.units
    np.testing.assert_allclose(result.extent.world.mean(axis=0), layer.extent.world.mean(axis=0))


def test_painted_labels_are_inpainted(viewer, open_widget, click_and_wait, camera_image):
    scratch = np.zeros(camera_image.shape, np.uint8)
    scratch[10:80, 60:62] = 3
    viewer.add_image(np.where(scratch, 1, camera_image))
    viewer.add_labels(scratch, name="scratch")
    widget = open_widget("Neumann network")
    widget.read_form.fields["missing"].value = "scratch"
    click_and_wait(widget, widget.run_button)
    assert compute_psnr(viewer.layers[-1].data, camera_image) > 35


def test_a_rectangle_selects_a_region_of_the_current_slice(
    viewer, open_widget, click_and_wait, camera_image
):
    viewer.add_image(np.stack([camera_image] * 4), scale=(5, 2, 2))
    viewer.dims.set_point(0, 10)
    widget = open_widget("Neumann network")
    widget.region_selector.setCurrentIndex(2)
    click_and_wait(widget, widget.run_button)
    assert "draw a rectangle" in widget.message.text()
    viewer.add_shapes([[[19, 39], [59, 99]]])
    click_and_wait(widget, widget.run_button)
    trial = viewer.layers[-1]
    assert trial.name.endswith("(trial)")
    assert np.count_nonzero(trial.data) == np.count_nonzero(trial.data[2, 10:30, 20:50]) == 600


def test_the_diagnostic_layers_have_the_image_shape(viewer, open_widget, click_and_wait, result):
    ucs.show(result, viewer)
    widget = open_widget("UFC-Net")
    for button in (widget.uncertainty_button, widget.added_button, widget.stages_button):
        click_and_wait(widget, button)
    assert [layer.data.shape for layer in viewer.layers[-3:]] == [
        (96, 128),
        (96, 128),
        (13, 96, 128),
    ]
    assert viewer.dims.axis_labels[0] == "stage"


def test_compare_fills_a_grid_a_table_and_a_curve(
    viewer, open_widget, click_and_wait, wait_for_job, camera_image, tmp_path
):
    ucs.show(
        ucs.simulate(camera_image, "blur", noise=0.01).replace_metadata(reference=None), viewer, "m"
    )
    widget = open_widget("Compare")
    click_and_wait(widget, widget.run_button)
    assert viewer.canvas.grid.enabled
    assert viewer.layers[-1].name == "Neumann network (m)"
    assert sum(layer.visible for layer in viewer.layers) == widget.table.rowCount() == 8
    for name in ("t.csv", "f.png"):
        widget.export_scores(tmp_path / name)
        wait_for_job(widget)
    assert "held_back" in (tmp_path / "t.csv").read_text()
    assert (tmp_path / "f.png").stat().st_size
    widget.values_field.setText("0.01, 0.1")
    click_and_wait(widget, widget.sweep_button)
    assert viewer.layers[-1].data.shape[0] == len(widget.sweep_plot.listDataItems()[0].yData) == 2


@pytest.mark.parametrize("stop", [False, True])
def test_trained_weights_appear_in_the_methods_widget(
    viewer, open_widget, click_and_wait, wait_for_job, qtbot, camera_image, stop
):
    viewer.add_image(np.stack([camera_image, camera_image[::-1]]), name="clean")
    ucs.show(ucs.simulate(camera_image[:48, :48], "blur"), viewer)
    method_widget = open_widget("Neumann network")
    widget = open_widget("Train")
    initial_object_count = count_torch_objects()
    widget.images_field.value = "clean"
    widget.form.fields["stages"].value = "2"
    widget.form.fields["seconds"].value = "1000" if stop else "1"
    widget.run_button.click()
    if stop:
        qtbot.waitUntil(
            lambda: widget.loss_curve.yData is not None and len(widget.loss_curve.yData) > 1,
            timeout=60_000,
        )
        widget.cancel_button.click()
    wait_for_job(widget)
    assert widget.message.text().startswith("Wrote")
    assert count_torch_objects() == initial_object_count
    method_widget.form.fields["weights"].combo_box.setCurrentIndex(0)
    click_and_wait(method_widget, method_widget.run_button)
    assert "2 blocks" in dict(method_widget.report_view.rows)["Network"]


def test_files_of_one_grid_open_as_bands(
    viewer, open_widget, click_and_wait, wait_for_job, dataset_directory
):
    widget = open_widget("Guided deep decoder")
    widget.open_files(*(dataset_directory / "data/real/fusion/landsat8").glob("*.TIF"))
    wait_for_job(widget)
    widget.form.fields["steps"].value = "2"
    click_and_wait(widget, widget.run_button)
    assert widget.layer.name == "B2+B3+B4+B5"
    assert widget.result.image.shape == (4, 82, 82)
    assert widget.result.measurement.grid == (2, 2, -0.5, 0.5)


def test_showing_a_result_adds_none_of_its_measurement_again(viewer, cube):
    pair = ucs.simulate(cube, "pair")
    assert [layer.name for layer in ucs.show(pair, viewer, "m")] == ["m guide", "m"]
    added = ucs.show(ucs.reconstruct(pair, "linear"), viewer)
    assert all(layer.name.startswith("m Linear estimate") for layer in added)


def test_a_layer_named_as_a_matrix_is_offered_as_one(
    viewer, open_widget, click_and_wait, camera_image
):
    measurement = ucs.simulate(camera_image, matrix="gaussian")
    viewer.add_image(measurement.data, name="readings")
    viewer.add_image(measurement.matrix, name="phi_upright")
    widget = open_widget("UFC-Net")
    click_and_wait(widget, widget.run_button)
    assert widget.layer.name == "readings measurement"
    np.testing.assert_array_equal(widget.result.measurement.matrix, measurement.matrix)
