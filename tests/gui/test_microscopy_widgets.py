"""Deconvolution of z-stacks in napari."""

import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from npe2 import PluginManager
from scipy.ndimage import gaussian_filter

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.acquisition import Acquisition, Channel
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.gui.sample_data import load_fluorescence
from napari_unrolled_cs.gui.widgets.method import RichardsonLucyWidget
from napari_unrolled_cs.io.layers import get_layer_content

VOXEL_SIZE = (0.5, 0.2, 0.2)
WAVELENGTHS = (461, 600)


@pytest.fixture
def stack():
    """Return blurred spots with photon noise, as (2, 6, 20, 24) counts."""
    generator = np.random.default_rng(0)
    spots = 5000.0 * (generator.random((2, 6, 20, 24)) < 0.01)
    return generator.poisson(gaussian_filter(spots, (0, 0.7, 1, 1)) + 20).astype(np.uint16)


@pytest.fixture
def widget(qtbot):
    """Return the Richardson-Lucy widget of a viewer with no window."""
    widget = RichardsonLucyWidget(ViewerModel())
    qtbot.addWidget(widget)
    widget.form.fields["iterations"].value = "3"
    return widget


def set_fields(widget, **values):
    for name, value in values.items():
        widget.read_form.fields[name].value = value


def test_selected_layers_keep_their_style_and_position(widget, click_and_wait, stack):
    viewer = widget.viewer
    transform = {"scale": VOXEL_SIZE, "translate": (1, 2, 3), "units": ("um",) * 3}
    inputs = [
        viewer.add_image(volume, name=colormap, colormap=colormap, blending="additive", **transform)
        for volume, colormap in zip(stack, ("blue", "red"), strict=True)
    ]
    viewer.layers.selection.update(inputs)
    set_fields(widget, numerical_aperture="0.8", microscope="confocal")
    click_and_wait(widget, widget.run_button)
    assert widget.message.text() == (
        "For 'blue', enter the emission wavelength in nm and the refractive index of the "
        "immersion medium, or choose a PSF."
    )
    set_fields(widget, wavelength="461, 600", refractive_index="1.33")
    widget.run_button.click()
    click_and_wait(widget, widget.cancel_button)
    assert "red Richardson-Lucy" not in viewer.layers
    click_and_wait(widget, widget.run_button)
    for source, layer, wavelength in zip(inputs, viewer.layers[-2:], WAVELENGTHS, strict=True):
        assert layer.colormap.name == source.name
        assert layer.blending == "additive"
        assert not source.visible
        np.testing.assert_allclose(layer.extent.world, source.extent.world)
        expected_psf = ucs.compute_psf(VOXEL_SIZE, 0.8, wavelength, 1.33, "confocal")
        np.testing.assert_allclose(get_layer_content(layer).measurement.psf, expected_psf)
    for button in (widget.residual_button, widget.uncertainty_button):
        click_and_wait(widget, button)
        np.testing.assert_allclose(viewer.layers[-1].extent.world, inputs[0].extent.world)
    widget.psf_button.click()
    assert viewer.layers[-1].data.max() == pytest.approx(1)
    assert widget.message.text() == f"PSF: {widget.result.report['psf']}"


def test_a_hyperstack_from_the_builtin_reader_is_overlaid(widget, click_and_wait, stack, tmp_path):
    metadata = {"axes": "ZCYX", "spacing": 0.5, "unit": "um"}
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, stack.swapaxes(0, 1), imagej=True, resolution=(5, 5), metadata=metadata)
    viewer = widget.viewer
    viewer.add_image(tifffile.imread(path))
    assert "voxel size" in widget.description.text()
    viewer.layers.clear()
    PluginManager.instance().discover()
    (source,) = viewer.open(path)
    assert "voxel size" not in widget.description.text()
    set_fields(widget, numerical_aperture="0.8", wavelength="461,600", refractive_index="1.33")
    set_fields(widget, microscope="confocal")
    viewer.dims.set_point(1, 1)
    viewer.add_shapes([[[3.5, 5.5], [11.5, 15.5]]])
    widget.region_selector.setCurrentIndex(2)
    click_and_wait(widget, widget.run_button)
    trial = viewer.layers[-1]
    np.testing.assert_allclose(trial.extent.world, source.extent.world)
    assert np.count_nonzero(trial.data) == trial.data[:, 1, 4:12, 6:16].size
    assert trial.data[:, 1, 4:12, 6:16].all()
    widget.region_selector.setCurrentIndex(0)
    click_and_wait(widget, widget.run_button)
    saved = ucs.read_result(ucs.write(tmp_path / "result.ucs", viewer.layers[-1]))
    assert saved.geometry.spacing == pytest.approx((1, *VOXEL_SIZE))
    click_and_wait(widget, widget.residual_button)
    assert viewer.layers[-1].data.shape == source.data.shape


def test_a_channel_layer_gets_the_optics_of_its_file(widget, click_and_wait, stack, tmp_path):
    from napari.layers._source import layer_source

    channels = [
        Channel(None, wavelength, None, 0.8, 1.33, "confocal") for wavelength in WAVELENGTHS
    ]
    geometry = Geometry((1, *VOXEL_SIZE), units=("pixel", "um", "um", "um"), axis_labels="czyx")
    measurement = ucs.Degraded(
        stack,
        np.ones((1, 1, 1)),
        channel_axis=0,
        geometry=geometry,
        acquisition=Acquisition(channels),
    )
    path = ucs.write(tmp_path / "stack.ome.tif", ucs.reconstruct(measurement, "linear"))
    with layer_source(path=str(path)):  # as a reader that splits the channels sets it
        layer = widget.viewer.add_image(tifffile.imread(path)[1])
    assert "computed from the optics" in widget.description.text()
    click_and_wait(widget, widget.run_button)
    expected_psf = ucs.compute_psf(VOXEL_SIZE, 0.8, 600, 1.33, "confocal")
    np.testing.assert_allclose(widget.result.measurement.psf, expected_psf)
    np.testing.assert_allclose(ucs.read(layer).psf, expected_psf)


def test_the_fluorescence_sample_has_a_layer_for_each_channel():
    viewer = ViewerModel()
    layers = [viewer.add_image(pixels, **style) for pixels, style, _ in load_fluorescence()]
    channels = [get_layer_content(layer).acquisition.channels[0] for layer in layers]
    assert [(channel.name, channel.wavelength) for channel in channels] == [
        ("nucleus", 461),
        ("filaments", 525),
    ]
    np.testing.assert_allclose(layers[1].scale, (0.3, 0.1, 0.1))
