from importlib.resources import files

import numpy as np
import pytest
import scipy.io
from helpers import run_python
from npe2 import PluginManifest

import napari_unrolled_cs as ucs
from napari_unrolled_cs.api.samples import SAMPLES
from napari_unrolled_cs.core.method import METHODS

PLUGIN_NAME = "napari-unrolled-cs"


def test_the_manifest_matches_the_declarations():
    manifest = PluginManifest.from_file(files("napari_unrolled_cs") / "napari.yaml")
    manifest.validate_imports()
    contributions = manifest.contributions
    titles = [widget.display_name for widget in contributions.widgets]
    assert titles[: len(METHODS)] == [method.title for method in METHODS.values()]
    assert {sample.key: sample.display_name for sample in contributions.sample_data} == {
        key: sample.title for key, sample in SAMPLES.items()
    }
    assert [writer.filename_extensions for writer in contributions.writers] == [[".ucs"]]


@pytest.mark.parametrize("key", ["camera", "astronaut", "cell"])
def test_samples_reconstruct_from_their_layer(viewer, key):
    (layer,) = viewer.open_sample(PLUGIN_NAME, key)
    result = ucs.reconstruct(layer)
    assert result.report["psnr"] > 28
    (result_layer,) = ucs.show(result)
    assert result_layer.rgb == (key == "astronaut")
    assert result_layer.name == f"{key} UFC-Net"


@pytest.mark.parametrize("suffix", [".ucs", ".mat"])
def test_a_dropped_file_opens_as_a_measurement(viewer, measurement, result, tmp_path, suffix):
    (layer,) = viewer.open(ucs.write(tmp_path / f"m{suffix}", measurement), plugin=None)
    np.testing.assert_array_equal(ucs.reconstruct(layer).image, result.image)


def test_a_result_layer_saves_and_reopens_with_its_transform(viewer, result, tmp_path):
    layer = ucs.show(result, viewer)[-1]
    layer.scale = (2, 3)
    layer.translate = (5, 7)
    layer.save(str(tmp_path / "r.ucs"))
    _, reopened = viewer.open(tmp_path / "r.ucs", plugin=PLUGIN_NAME)
    np.testing.assert_array_equal(reopened.data, result.image)
    np.testing.assert_allclose([reopened.scale, reopened.translate], [(2, 3), (5, 7)])


def test_plain_and_derived_layers_are_not_saved_as_measurements(viewer, measurement, tmp_path):
    (layer,) = ucs.show(measurement, viewer)
    derived = viewer.add_image(layer.data[:5], metadata=dict(layer.metadata))
    with pytest.raises(ucs.Error, match="plain pixels"):
        derived.save(str(tmp_path / "d.ucs"))
    with pytest.raises(ucs.Error, match="plain pixels"):
        ucs.reconstruct(derived)
    assert not list(tmp_path.iterdir())


def test_an_invalid_file_raises_its_error(viewer, tmp_path):
    scipy.io.savemat(tmp_path / "m.mat", {"y": np.ones((2, 2, 5)), "phi": np.ones((6, 16))})
    with pytest.raises(ucs.Error, match="5 values a block"):
        viewer.open(tmp_path / "m.mat", plugin=PLUGIN_NAME)


def test_reconstruct_in_background_returns_immediately(viewer, qtbot, measurement, result):
    (layer,) = ucs.show(measurement)
    job = ucs.reconstruct_in_background(layer)
    assert job.running
    qtbot.waitUntil(lambda: not job.running, timeout=60_000)
    np.testing.assert_allclose(viewer.layers[-1].data, result.image, atol=1e-6)
    assert job.result.report["weights"] == "ufc-learned"


def test_files_and_widgets_open_without_torch(result, tmp_path):
    paths = [
        str(ucs.write(tmp_path / "r.ucs", result)),
        str(ucs.write(tmp_path / "m.mat", result.measurement)),
    ]
    stdout = run_python(f"""
        import sys, napari, npe2
        viewer = napari.Viewer(show=False)
        viewer.open({paths!r}, plugin={PLUGIN_NAME!r})
        for widget in npe2.PluginManager.instance().get_manifest({PLUGIN_NAME!r}).contributions.widgets:
            viewer.window.add_plugin_dock_widget({PLUGIN_NAME!r}, widget.display_name)
        print(len(viewer.layers), "torch" in sys.modules)
        viewer.close()
    """)
    assert stdout == "3 False"


def test_the_demo_opens_napari_on_a_reconstruction():
    stdout = run_python("""
        import napari
        from qtpy.QtCore import QTimer
        from napari_unrolled_cs.cli.main import main

        def run_event_loop(loop=napari.run):
            viewer, timer = napari.current_viewer(), QTimer()
            (widget,) = viewer.window.dock_widgets.values()
            timer.timeout.connect(lambda: widget.is_busy or napari.qt.get_qapp().exit())
            timer.start(50)
            loop()
            print([layer.name for layer in viewer.layers], dict(widget.report_view.rows)["Weights"])
            viewer.close()

        napari.run = run_event_loop
        main(["demo"])
    """)
    assert stdout == "['camera', 'camera UFC-Net'] ufc-learned"


def test_closing_the_viewer_during_a_run_stops_it_without_an_error():
    stdout = run_python("""
        import sys, time, napari, napari_unrolled_cs as ucs
        from napari.qt import get_qapp
        sys.excepthook = lambda *error: print(error)
        viewer = napari.Viewer(show=False)
        job = ucs.reconstruct_in_background(ucs.sample("camera"), "fpc", iterations=10_000)
        while not viewer.layers:
            get_qapp().processEvents()
        viewer.close()
        while job.running:
            get_qapp().processEvents()
        print(job.result, job.error)
    """)
    assert stdout == "None None"
