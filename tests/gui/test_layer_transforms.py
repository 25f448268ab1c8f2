"""Results, previews and auxiliary layers overlay their input, whatever its transform."""

import json

import h5py
import numpy as np
import pytest
from napari.layers import Image

import napari_unrolled_cs as ucs
from napari_unrolled_cs.gui.layers import auxiliary, content

TRANSFORM = {
    "rotate": 30,
    "shear": [0.25],
    "affine": np.array([[0.9, 0.2, 40], [-0.1, 1.1, -15], [0, 0, 1]]),
}
FULL_TRANSFORM = {"scale": (2, 3), "translate": (5, 7), "units": "um", **TRANSFORM}
SIMULATIONS = {
    "block-cs": ((32, 64), {}),
    "cassi": ((6, 32, 64), {}),
    "mri": ((32, 64), {"coils": 2}),
    "pair": ((6, 32, 64), {}),
    "blur": ((32, 64, 3), {}),
    "inpaint": ((2, 32, 64), {}),
    "downsample": ((2, 32, 64, 3), {}),
}


def make_pixels(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def compute_corners(layer):
    """Return the world row and column of the four outer corners of a layer."""
    height, width = layer.data.shape[layer.ndim - 2 : layer.ndim]
    leading = (0,) * (layer.ndim - 2)
    indices = [(*leading, row - 0.5, column - 0.5) for row in (0, height) for column in (0, width)]
    return np.array([layer.data_to_world(index)[-2:] for index in indices])


def assert_same_extent(actual, expected):
    np.testing.assert_allclose(compute_corners(actual), compute_corners(expected), atol=1e-6)
    assert actual.units[-2:] == expected.units[-2:]


def make_measurement_layer(measurement):
    return Image.create(*content.build_measurement_layers(measurement, "data")[-1])


def make_result_layer(measurement):
    result = ucs.reconstruct(measurement, "linear")
    return Image.create(*content.build_result_layers(result, "result")[-1])


@pytest.mark.parametrize("kind", SIMULATIONS)
def test_every_layer_of_a_simulation_overlays_the_image(kind, open_layers, tmp_path):
    shape, options = SIMULATIONS[kind]
    source = Image(make_pixels(*shape), rgb=shape[-1] == 3, **FULL_TRANSFORM)
    measurement = ucs.simulate(source, kind, **options)
    measurement_layer = make_measurement_layer(measurement)
    result = ucs.reconstruct(measurement_layer, "linear")
    reopened = open_layers(ucs.write(tmp_path / "result.ucs", result))
    layer_data = [
        *content.build_result_layers(result, "result"),
        content.build_image_layer(result.image, result.measurement, "preview", 1.0),
        auxiliary.build_magnitude_layer(result, "error", result.error_map),
        auxiliary.build_stack_layer(result, "stages", np.stack([result.image] * 2)),
    ]
    for layer in [reopened[-1], *(Image.create(*entry) for entry in layer_data)]:
        assert_same_extent(layer, source)
    residual = Image.create(*auxiliary.build_residual_layer(result, "residual"))
    assert_same_extent(residual, measurement_layer)
    center = compute_corners(measurement_layer).mean(axis=0)
    np.testing.assert_allclose(center, compute_corners(source).mean(axis=0))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((16, 24), {"factor": 2}),
        ((16, 24, 3), {"factor": 3}),
        ((16, 24, 3), {"mask": make_pixels(16, 24) > 0.2}),
        ((2, 16, 24), {"factor": 2, "axes": "tyx"}),
        ((2, 16, 24), {"factor": 2, "channel_axis": 0}),
        ((16, 24), {"guide": make_pixels(32, 48)}),
    ],
)
def test_the_result_of_a_plain_layer_overlays_it(shape, options):
    source = Image(make_pixels(*shape), rgb=shape[-1] == 3, **FULL_TRANSFORM)
    assert_same_extent(make_result_layer(ucs.read(source, **options)), source)


def test_a_changed_factor_keeps_the_extent():
    source = Image(make_pixels(16, 24), **FULL_TRANSFORM)
    layer = make_measurement_layer(ucs.read(source, factor=2))
    assert_same_extent(make_result_layer(ucs.read(layer, factor=4)), source)


@pytest.mark.parametrize("kind", ["cassi", "pair", "downsample"])
def test_the_leading_axis_keeps_its_transform(kind):
    affine = np.diag([2.0, 1, 1, 1])
    affine[0, -1] = 9
    source = Image(make_pixels(6, 16, 24), scale=(7, 1, 1), translate=(450, 0, 0), affine=affine)
    layer = make_measurement_layer(ucs.simulate(source, kind))
    np.testing.assert_allclose(make_result_layer(layer).extent.world, source.extent.world)


def test_a_volume_keeps_a_rotation_about_every_axis():
    source = Image(make_pixels(5, 8, 12), rotate=(10, 20, 30), shear=(0.1, 0.2, 0.3))
    layer = make_result_layer(ucs.read(source, factor=2))
    np.testing.assert_allclose(layer.data_to_world((3, 4.5, 8.5)), source.data_to_world((3, 2, 4)))


@pytest.mark.parametrize(
    "transform",
    [
        {"scale": (4, 4), "translate": (1.5, 1.5), "units": "um"},
        {"scale": (4000, 4000), "translate": (1500, 1500), "units": "nm"},
        {"affine": np.array([[4, 0, 1.5], [0, 4, 1.5], [0, 0, 1]]), "units": "um"},
    ],
)
@pytest.mark.parametrize("angle", [0, 30, 90])
def test_a_pair_is_aligned_in_world_coordinates(transform, angle):
    guide = Image(make_pixels(32, 48), rotate=angle, units="um")
    rotation = np.eye(3)
    rotation[:2, :2] = guide.rotate
    affine = rotation @ transform.get("affine", np.eye(3))
    pair = ucs.read(Image(make_pixels(3, 8, 12), **transform | {"affine": affine}), guide=guide)
    assert pair.placement == (4, 4, 0, 0)
    assert_same_extent(make_result_layer(pair), guide)


def test_a_pair_with_one_transform_and_no_scale_covers_the_same_extent():
    guide = Image(make_pixels(32, 48), **TRANSFORM)
    assert ucs.read(Image(make_pixels(8, 12), **TRANSFORM), guide=guide).placement == (
        4,
        4,
        0,
        0,
    )


def test_a_pair_whose_axes_are_not_parallel_is_refused():
    with pytest.raises(ucs.Error, match="rotated or sheared relative to the guide"):
        ucs.read(Image(make_pixels(8, 12), rotate=10), guide=Image(make_pixels(32, 48)))


def test_the_stored_geometry_has_only_the_keys_of_version_2(tmp_path):
    measurement = ucs.read(Image(make_pixels(8, 8), **FULL_TRANSFORM), psf=1.0)
    path = ucs.write(tmp_path / "data.ucs", measurement)
    with h5py.File(path) as file:
        stored = json.loads(file["measurement"].attrs["geometry"])
    assert set(stored) == {"spacing", "origin", "units", "axis_labels", "projection"}
    assert ucs.read(path).geometry == measurement.geometry


@pytest.mark.parametrize("matrix", [[1, 2], [[1, 0, 0], [0, 1, 0]], [[np.nan]], "text"])
def test_an_invalid_matrix_is_refused(matrix):
    with pytest.raises(ucs.Error, match="affine must be a finite square matrix"):
        ucs.Geometry(affine=matrix)


def test_a_shown_result_follows_its_moved_measurement(viewer):
    measurement = ucs.Degraded(make_pixels(16, 24), factor=2)
    (layer,) = ucs.show(measurement, viewer)
    layer.rotate = 30
    layer.affine = TRANSFORM["affine"]
    assert_same_extent(ucs.show(ucs.reconstruct(measurement, "linear"), viewer)[-1], layer)


def test_a_rectangle_in_other_units_selects_pixels_of_a_rotated_layer(
    viewer, open_widget, click_and_wait
):
    source = viewer.add_image(1 + make_pixels(32, 48), **FULL_TRANSFORM)
    indices = [(3.6, 9.6), (3.6, 19.4), (11.4, 19.4), (11.4, 9.6)]
    corners = np.array([source.data_to_world(index) for index in indices])
    viewer.add_shapes([1000 * corners], shape_type="polygon", units="nm")
    widget = open_widget("Linear estimate")
    widget.read_form.fields["factor"].value = "2"
    widget.region_selector.setCurrentIndex(2)
    click_and_wait(widget, widget.run_button)
    layer = viewer.layers[-1]
    assert_same_extent(layer, source)
    rows, columns = np.nonzero(layer.data)
    assert (rows.min(), rows.max()) == (8, 23)
    assert (columns.min(), columns.max()) == (20, 39)
    click_and_wait(widget, widget.residual_button)
    assert_same_extent(viewer.layers[-1], source)
