"""What the command line and the widget add to a run. The widget needs a display."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import skimage.data
import skimage.transform

import napari_unrolled_cs as ucs
from benchmarks.scale import make_block_measurement, make_snapshot
from benchmarks.timing import Row, measure_best_time, run_in_subprocess

WIDGET_SCRIPT = """
    import time, napari
    from qtpy.QtCore import QEventLoop
    viewer = napari.Viewer()
    viewer.open({path!r}, plugin="napari-unrolled-cs")
    _, widget = viewer.window.add_plugin_dock_widget("napari-unrolled-cs", {title!r})
    times, opened = [], len(viewer.layers)
    for _ in range({repeats} + 1):
        napari.qt.get_qapp().processEvents()
        loop, started = QEventLoop(), time.perf_counter()
        widget.run_button.click()
        widget.job.finished.connect(loop.quit)
        loop.exec()
        times.append(time.perf_counter() - started)
        while len(viewer.layers) > opened:
            viewer.layers.pop()
    viewer.close()
    print(times[0], min(times[1:]))
"""


def run_benchmark(data_directory: Path) -> Iterator[Row]:
    torch_import_seconds = measure_best_time(lambda: run_in_subprocess("import torch; print(0)"), 3)
    yield Row("`import torch` from cold, s", torch_import_seconds)
    for side in (256, 1024):
        yield from time_interfaces(
            f"block CS, {side}²", make_block_measurement(side), "UFC-Net", torch_import_seconds
        )
        yield from time_interfaces(
            f"snapshot, {side}²", make_snapshot(side), "DPU", torch_import_seconds
        )


def benchmark_other_modalities(data_directory: Path) -> Iterator[Row]:
    torch_import_seconds = measure_best_time(lambda: run_in_subprocess("import torch; print(0)"), 2)
    colours = skimage.data.astronaut()
    for side in (256, 1024):
        image = skimage.transform.resize(colours, (side, side))
        for kind, title, source, options in (
            ("mri", "UFC-Net", image[..., 1], {"coils": 8, "mask": "equispaced", "noise": 0.01}),
            ("blur", "Neumann network", image, {"noise": 0.01}),
            ("pair", "Guided deep decoder", image, {}),
        ):
            measurement = ucs.simulate(source, kind, **options).replace_metadata(reference=None)
            yield from time_interfaces(f"{kind}, {side}²", measurement, title, torch_import_seconds)


def time_interfaces(
    name: str,
    measurement: ucs.Measurement,
    title: str,
    torch_import_seconds: float,
    repeats: int = 3,
) -> Iterator[Row]:
    run = measure_best_time(lambda: ucs.reconstruct(measurement), repeats)
    with tempfile.TemporaryDirectory() as directory:
        path = str(ucs.write(f"{directory}/m.ucs", measurement))
        arguments = ["reconstruct", path, "-o", f"{directory}/r.tif"]
        command = f"from napari_unrolled_cs.cli.main import main; print(main({arguments!r}))"
        cold = measure_best_time(lambda: run_in_subprocess(command), repeats)
        yield Row(
            f"Command line beyond torch and the run, {name}, s",
            cold - torch_import_seconds - run,
            2,
            0.7,
        )
        if sys.platform == "linux" and not os.getenv("DISPLAY"):
            print("No display, so the widget is not timed. Use xvfb-run.", file=sys.stderr)
            return
        first, later = run_in_subprocess(
            WIDGET_SCRIPT.format(path=path, title=title, repeats=repeats)
        )
        yield Row(f"Widget, click to layer beyond the run, {name}, s", later - run, 0.5, 0.15)
        yield Row("… the first click in all, loading torch, s", first)
