"""napari's sample data contributions: one ``load_<key>`` command for each sample."""

import functools
from collections.abc import Callable
from dataclasses import replace

import napari
import numpy as np
from napari.layers import Image
from napari.utils.notifications import show_error
from napari.viewer import Viewer

from napari_unrolled_cs.api.samples import SAMPLES, sample
from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.gui.layers.attributes import (
    LayerData,
    estimate_contrast_limits,
    mark_auxiliary,
)
from napari_unrolled_cs.gui.layers.content import build_layers
from napari_unrolled_cs.gui.viewer import add_layers


def _load_sample(key: str) -> list[LayerData]:
    """Return the layers of a sample or, while it downloads, a placeholder layer."""
    viewer = napari.current_viewer()
    if colormaps := SAMPLES[key].channel_colormaps:
        layer_data = _build_channel_layers(sample(key), colormaps)
        if viewer is not None:
            _select_when_added(viewer, layer_data)
        return layer_data
    if viewer is None or not SAMPLES[key].is_remote:
        return build_layers(sample(key), key)
    return [_start_download(viewer, key)]


def _build_channel_layers(measurement: Measurement, colormaps: tuple[str, ...]) -> list[LayerData]:
    """Return an additive layer for each frame of a ``(channels, ...)`` simulated measurement."""
    assert measurement.reference is not None
    layer_data = []
    for index, channel in enumerate(measurement.acquisition.channels):
        frame = replace(
            measurement,
            **measurement.load_frame_arguments((index,)),
            reference=measurement.reference[index],
            geometry=measurement.geometry.without_axis(0),
            acquisition=Acquisition((channel,)),
            reading={},
        )
        *_, (pixels, attributes, layer_type) = build_layers(frame, str(channel.name))
        attributes["contrast_limits"] = estimate_contrast_limits(pixels, 0)
        style = {"colormap": colormaps[index], "blending": "additive"}
        layer_data.append((pixels, attributes | style, layer_type))
    return layer_data


def _select_when_added(viewer: Viewer, layer_data: list[LayerData]) -> None:
    """Select the layers of ``layer_data`` together, once napari has added them."""
    from qtpy.QtCore import QTimer

    def select_layers() -> None:
        array_ids = {id(pixels) for pixels, _, _ in layer_data}
        viewer.layers.selection.update(
            [layer for layer in viewer.layers if id(layer.data) in array_ids]
        )

    QTimer.singleShot(0, select_layers)


def _start_download(viewer: Viewer, key: str) -> LayerData:
    """Start a download, and return its placeholder layer. Removing that layer cancels it."""
    from napari_unrolled_cs.gui.workers.job import Job

    placeholder_pixels = np.zeros((2, 2), np.uint8)
    job = Job(lambda: build_layers(sample(key), key))

    def find_placeholders() -> list[Image]:
        return [layer for layer in viewer.layers if layer.data is placeholder_pixels]

    def show_progress(done: int, total: int) -> None:
        placeholders = find_placeholders()
        for layer in placeholders:
            layer.name = f"{key} (downloading, {done / max(total, 1):.0%})"
        if not placeholders:
            job.cancel()

    def replace_placeholders(_outcome: object) -> None:
        for layer in find_placeholders():
            viewer.layers.remove(layer)
        if job.error is None:
            add_layers(viewer, job.result)
        else:
            show_error(job.error)

    job.progressed.connect(show_progress)
    job.succeeded.connect(replace_placeholders)
    job.failed.connect(replace_placeholders)
    job.start()
    return placeholder_pixels, mark_auxiliary({"name": f"{key} (downloading)"}), "image"


def __getattr__(name: str) -> Callable[[], list[LayerData]]:
    key = name.removeprefix("load_")
    if key == name or key not in SAMPLES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return functools.partial(_load_sample, key)
