"""What napari opens and saves without the plugin, it opens and saves with it."""

import itertools
import warnings

import imageio.v3 as iio
import numpy as np
import pytest
import zarr
from npe2 import PluginManager, PluginManifest

import napari_unrolled_cs as ucs

PLUGIN_NAME = "napari-unrolled-cs"
ORDERS = [("napari", "napari-svg", PLUGIN_NAME), (PLUGIN_NAME, "napari-svg", "napari")]
PIXELS = np.arange(64, dtype=np.uint8).reshape(8, 8)
TRIANGLE = np.array([[0.0, 0], [0, 5], [5, 5]])
LAYER_DATA = {
    "image": PIXELS,
    "labels": PIXELS,
    "points": TRIANGLE,
    "shapes": [np.array([[0.0, 0], [5, 5]])],
    "vectors": np.ones((2, 2, 2)),
    "surface": (TRIANGLE, np.array([[0, 1, 2]])),
    "tracks": np.array([[0, 0, 1, 1], [0, 1, 2, 2]]),
}


@pytest.fixture
def register_plugins(monkeypatch):
    """Return a function that installs a plugin manager with only the named plugins, in order."""
    manifests = {name: PluginManifest.from_distribution(name) for name in ORDERS[0]}

    def register_manifests(names):
        manager = PluginManager()
        for name in names:
            manager.register(manifests[name])
        monkeypatch.setattr(PluginManager, "instance", lambda: manager)

    return register_manifests


def save_selections(viewer, directory):
    """Return the files that each successful save of one, two or all layers writes."""
    layers = list(viewer.layers)
    selections = [*itertools.combinations(layers, 1), *itertools.combinations(layers, 2)]
    written = {}
    for selection in [*selections, layers[:5], layers]:
        viewer.layers.selection = selection
        for suffix in ("", ".tif", ".csv", ".svg") if len(selection) == 1 else ("",):
            name = "-".join(layer.name for layer in selection) + suffix.replace(".", "-")
            output_directory = directory / name
            output_directory.mkdir(parents=True)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # napari warns where it has no writer
                viewer.layers.save(str(output_directory / f"saved{suffix}"), selected=True)
            written[name] = sorted(path.name for path in output_directory.rglob("*"))
    return {name: names for name, names in written.items() if names}


def test_every_selection_saves_as_without_the_plugin(viewer, register_plugins, tmp_path):
    ucs.show(ucs.Degraded(PIXELS), viewer)
    for layer_type, data in LAYER_DATA.items():
        getattr(viewer, f"add_{layer_type}")(data, name=layer_type)
    register_plugins(ORDERS[0][:-1])
    expected = save_selections(viewer, tmp_path / "without")
    assert expected["measurement-image"] == ["image.tif", "measurement.tif", "saved"]
    for index, order in enumerate(ORDERS):
        register_plugins(order)
        assert save_selections(viewer, tmp_path / str(index)) == expected


@pytest.mark.parametrize("order", ORDERS)
def test_a_measurement_still_saves_as_ucs(viewer, register_plugins, order, tmp_path):
    (layer,) = ucs.show(ucs.Degraded(PIXELS), viewer)
    register_plugins(order)
    (path,) = layer.save(str(tmp_path / "saved.ucs"))
    np.testing.assert_array_equal(ucs.read(path).data, PIXELS)
    viewer.add_tracks(LAYER_DATA["tracks"])
    with pytest.raises(ucs.Error, match="one image layer"):
        viewer.layers.save(str(tmp_path / "both.ucs"))


@pytest.mark.parametrize("order", ORDERS)
def test_files_and_directories_open_as_without_the_plugin(
    viewer, register_plugins, order, tmp_path
):
    np.save(tmp_path / "image.npy", PIXELS)
    zarr.save(tmp_path / "image.zarr", PIXELS)
    paths = [tmp_path / "image.npy", tmp_path / "image.zarr"]
    for suffix in (".tif", ".png"):
        paths.append(tmp_path / f"image{suffix}")
        iio.imwrite(paths[-1], PIXELS)
    (reader,) = PluginManifest.from_distribution(PLUGIN_NAME).contributions.readers
    for pattern in reader.filename_patterns:
        paths.append(tmp_path / pattern.replace("*", "directory"))
        paths[-1].mkdir()
        iio.imwrite(paths[-1] / "image.tif", PIXELS)
    register_plugins(order)
    for path in paths:
        (layer,) = viewer.open(path, plugin=None)  # raises if two readers compete
        np.testing.assert_array_equal(np.squeeze(layer.data), PIXELS)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("suffix", [".h5", ".hdf5"])
def test_napari_keeps_the_suffixes_that_both_claim(
    viewer, register_plugins, order, suffix, tmp_path
):
    path = tmp_path / f"image{suffix}"
    path.write_bytes(iio.imwrite("<bytes>", PIXELS, extension=".png"))  # imageio goes by content
    register_plugins(order)
    (layer,) = viewer.open(path)
    assert layer.source.reader_plugin == "napari"
