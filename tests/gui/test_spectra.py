import csv
import hashlib

import numpy as np
import pytest
import scipy.io

import napari_unrolled_cs as ucs
from napari_unrolled_cs.api import samples

PLUGIN_NAME = "napari-unrolled-cs"


@pytest.fixture
def widget(open_widget):
    return open_widget("Spectrum")


@pytest.fixture
def wait_for_spectra(widget, qtbot):
    """Return a function that waits until the widget plots the named regions, and returns them."""

    def wait_for_regions(*names):
        qtbot.waitUntil(
            lambda: [spectrum.region_name for spectrum in widget.spectra] == list(names)
        )
        assert len(widget.plot.listDataItems()) == len(names)
        return widget.spectra

    return wait_for_regions


def test_a_snapshot_and_its_mask_from_two_files(
    viewer, open_widget, click_and_wait, snapshot, tmp_path
):
    for name, variables in (
        ("mask", {"mask": snapshot.mask}),
        ("scene", {"meas_real": snapshot.data}),
    ):
        scipy.io.savemat(tmp_path / f"{name}.mat", variables)
        viewer.open(tmp_path / f"{name}.mat", plugin=PLUGIN_NAME)
    viewer.layers["scene"].scale = (2, 2)
    widget = open_widget("DPU")
    click_and_wait(widget, widget.run_button)
    *_, preview, colour, stack = viewer.layers
    assert stack.data.shape == (28, 48, 80)
    assert colour.data.shape == (48, 80, 3)
    assert colour.rgb
    assert list(stack.scale) == [1, 2, 2]
    assert list(colour.scale) == [2, 2]
    np.testing.assert_allclose(preview.extent.world.mean(axis=0), colour.extent.world.mean(axis=0))
    assert "PSNR" not in dict(widget.report_view.rows)
    viewer.dims.set_point(0, 27)
    assert viewer.dims.axis_labels[0] == "648.0 nm"
    for button in (widget.residual_button, widget.diagnostic_buttons["attention"]):
        click_and_wait(widget, button)
    assert [layer.data.shape for layer in viewer.layers[-4:]] == [(48, 134)] + [(48, 80)] * 3
    assert viewer.dims.axis_labels[0] == "648.0 nm"


def test_a_mismatch_names_both_shapes_in_the_widget(viewer, open_widget, click_and_wait):
    viewer.add_image(np.ones((96, 150)))
    viewer.add_image(np.ones((64, 64)), name="other")
    widget = open_widget("DPU")
    widget.read_form.fields["mask"].value = "other"
    click_and_wait(widget, widget.run_button)
    assert all(shape in widget.message.text() for shape in ("64×64", "96×150", "64×118"))


def test_a_stack_of_snapshots_keeps_its_axes_apart(viewer, open_widget, click_and_wait, cube):
    viewer.add_image(np.stack([cube, cube / 2]), scale=(5, 1, 2, 2))
    simulate_widget = open_widget("Simulate")
    method_widget = open_widget("Linear estimate")
    simulate_widget.simulation_selector.setCurrentText("Coded snapshot")
    click_and_wait(simulate_widget, simulate_widget.run_button)
    click_and_wait(method_widget, method_widget.run_button)
    assert viewer.dims.nsteps[:2] == (2, 28)
    assert viewer.layers[-1].data.shape == (2, 28, 48, 80)
    np.testing.assert_allclose(viewer.layers[-1].extent.world, viewer.layers[0].extent.world)


@pytest.mark.parametrize("suffix", [".ucs", ".mat"])
def test_a_saved_cube_reopens_with_its_wavelengths(viewer, cube_result, tmp_path, suffix):
    layer = viewer.open(ucs.write(tmp_path / f"r{suffix}", cube_result), plugin=PLUGIN_NAME)[-1]
    np.testing.assert_array_equal(layer.data, cube_result.image)
    viewer.dims.set_point(0, 1)
    assert viewer.dims.axis_labels[0] == "457.5 nm"


def test_spectra_of_every_cube_under_the_cursor(
    viewer, widget, wait_for_spectra, cube_result, cube
):
    ucs.show(cube_result, viewer)
    viewer.add_image(cube[:, ::2, ::2], scale=(1, 2, 2), name="coarse")
    viewer.cursor.position = (0, 10.2, 19.9)
    coarse, reconstructed = wait_for_spectra("row 5, column 10", "row 10, column 20")
    np.testing.assert_allclose(
        [coarse.values, reconstructed.values], [cube[:, 10, 20], cube_result.image[:, 10, 20]]
    )
    np.testing.assert_array_equal(reconstructed.wavelengths, cube_result.wavelengths)
    viewer.cursor.position = (0, -50, 500)
    widget.update_plot()
    assert widget.export_button.isEnabled()


def test_means_in_points_and_shapes_and_their_export(
    viewer, widget, wait_for_spectra, cube, tmp_path
):
    wavelengths = np.linspace(400, 670, 28)
    viewer.add_image(
        cube, name="=1+<b>2", translate=(0, 100, 0), metadata={"wavelengths": wavelengths}
    )
    points = viewer.add_points([[110, 20]], size=1)
    np.testing.assert_allclose(wait_for_spectra("point 1")[0].values, cube[:, 10, 20])
    points.add([[120, 30], [0, 0]])
    wait_for_spectra("point 1", "point 2")
    viewer.add_shapes([[[104, 6], [112, 16]]], shape_type="rectangle")
    (mean,) = wait_for_spectra("shape 1")
    np.testing.assert_allclose(mean.values, cube[:, 4:13, 6:17].mean(axis=(1, 2)), rtol=0.05)
    widget.export_spectra(tmp_path / "s.csv")
    with open(tmp_path / "s.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["layer"] for row in rows} == {"'=1+<b>2"}
    np.testing.assert_array_equal([float(row["value"]) for row in rows], mean.values)
    np.testing.assert_array_equal([float(row["wavelength_nm"]) for row in rows], wavelengths)


@pytest.mark.parametrize("is_valid", [True, False])
def test_a_real_sample_downloads_in_the_background(
    viewer, qtbot, server, monkeypatch, snapshot, is_valid
):
    (server.directory / "Testing_real_data").mkdir()
    monkeypatch.setattr(samples, "TSA_NET_URL", server.url)
    for name, variables in (
        ("mask", {"mask": snapshot.mask}),
        ("Testing_real_data/scene1", {"y": snapshot.data}),
    ):
        scipy.io.savemat(path := server.directory / f"{name}.mat", variables)
        monkeypatch.setitem(
            samples._SHA256,
            path.stem,
            hashlib.sha256(path.read_bytes() if is_valid else b"").hexdigest(),
        )
    errors = []
    monkeypatch.setattr("napari_unrolled_cs.gui.sample_data.show_error", errors.append)
    (placeholder,) = viewer.open_sample(PLUGIN_NAME, "scene1")
    assert "downloading" in placeholder.name
    qtbot.waitUntil(lambda: placeholder not in viewer.layers, timeout=30_000)
    assert [layer.data.shape for layer in viewer.layers] == ([(48, 134)] if is_valid else [])
    assert ["Cannot download" in text for text in errors] == ([] if is_valid else [True])
