import numpy as np
import pyqtgraph
from helpers import compute_centred_fft, compute_psnr, compute_relative_error, make_coil_maps

import napari_unrolled_cs as ucs

PLUGIN_NAME = "napari-unrolled-cs"


def test_dropped_kspace_shows_its_mask_and_gives_magnitude_phase_and_maps(
    viewer, open_widget, click_and_wait, wait_for_job, complex_phantom, tmp_path
):
    kspace = ucs.simulate(complex_phantom, "mri", mask="cartesian", ratio=0.5, coils=4)
    viewer.open(ucs.write(tmp_path / "k.cfl", kspace), plugin=PLUGIN_NAME)
    np.testing.assert_array_equal(viewer.layers["k mask"].data, kspace.mask)
    widget = open_widget("UFC-Net")
    click_and_wait(widget, widget.run_button)
    magnitude, phase, maps = (
        viewer.layers[f"k UFC-Net{suffix}"] for suffix in ("", " phase", " coil maps")
    )
    assert maps.data.shape == (4, 64, 56)
    assert viewer.layers[-1] is magnitude
    widget.export_result(tmp_path / "r.npy")
    wait_for_job(widget)
    assert (
        compute_relative_error(
            magnitude.data * np.exp(1j * phase.data), np.load(tmp_path / "r.npy")
        )
        < 1e-5
    )
    click_and_wait(widget, widget.residual_button)
    assert viewer.layers[-1].data.shape == (64, 56)


def test_a_bare_array_is_asked_for_its_coil_axis(
    viewer, open_widget, click_and_wait, wait_for_job, complex_phantom, tmp_path
):
    np.save(
        tmp_path / "k.npy",
        compute_centred_fft(make_coil_maps(complex_phantom.shape) * complex_phantom),
    )
    widget = open_widget("UFC-Net")
    widget.open_files(tmp_path / "k.npy")
    wait_for_job(widget)
    assert [layer.name for layer in viewer.layers] == ["k phase", "k"]
    click_and_wait(widget, widget.run_button)
    assert "coil" in widget.message.text()
    widget.read_form.fields["coil_axis"].value = "0"
    click_and_wait(widget, widget.run_button)
    assert compute_relative_error(viewer.layers[-1].data, np.abs(complex_phantom)) < 0.03


def test_fully_sampled_kspace_is_undersampled_in_the_simulate_widget(
    viewer, open_widget, click_and_wait, complex_phantom
):
    ucs.show(ucs.KSpace(compute_centred_fft(complex_phantom)), viewer, "k")
    widget = open_widget("Simulate")
    widget.simulation_selector.setCurrentIndex(widget.simulation_selector.findData("mri"))
    click_and_wait(widget, widget.run_button)
    assert 0.24 < viewer.layers["k mri mask"].data.mean() < 0.28


def test_any_layer_is_denoised_with_its_transform(
    viewer, open_widget, click_and_wait, camera_image
):
    clean = np.stack([camera_image] * 3, axis=-1) * 255
    noisy = (
        (clean + np.random.default_rng(0).normal(0, 20, clean.shape)).clip(0, 255).astype(np.uint8)
    )
    layer = viewer.add_image(noisy, scale=(2, 3), translate=(5, 6))
    widget = open_widget("Spline PnP")
    click_and_wait(widget, widget.run_button)
    result = viewer.layers[-1]
    assert len(viewer.layers) == 2
    assert result.rgb
    np.testing.assert_array_equal(result.extent.world, layer.extent.world)
    assert compute_psnr(result.data / 255, clean / 255) > compute_psnr(noisy / 255, clean / 255) + 5
    np.testing.assert_array_equal(
        np.moveaxis(ucs.reconstruct(layer, "spline-pnp").image, 0, -1), result.data
    )


def test_the_certificate_and_the_splines_are_plotted(
    viewer, open_widget, click_and_wait, camera_image
):
    ucs.show(ucs.simulate(camera_image, "mri"), viewer)
    widget = open_widget("Spline PnP")
    widget.form.fields["tolerance"].value = "1e-5"
    click_and_wait(widget, widget.run_button)
    assert "converges" in dict(widget.report_view.rows)["Guarantee"]
    assert widget.report_view.findChild(pyqtgraph.PlotWidget).listDataItems()
    click_and_wait(widget, widget.diagnostic_buttons["splines"])
    assert len(widget.plot_window.getItem(0, 0).listDataItems()) == 32
    widget.plot_window.close()
