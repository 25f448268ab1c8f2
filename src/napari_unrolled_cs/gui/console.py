"""The viewer functions for scripts and napari's console."""

from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import napari
from napari.layers import Image
from napari.utils.notifications import show_error
from napari.viewer import Viewer

from napari_unrolled_cs.api.recipes import RecipeSource
from napari_unrolled_cs.api.run_keywords import MethodKeywords
from napari_unrolled_cs.core.files import PathLike
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import select_method
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.gui.layers.content import (
    build_layers,
    build_result_layers,
    get_method_title,
)
from napari_unrolled_cs.gui.viewer import add_layers
from napari_unrolled_cs.gui.workers.reconstruction import ReconstructionJob
from napari_unrolled_cs.io.layers import get_layer_content, resolve_content, resolve_measurement

if TYPE_CHECKING:
    from distributed import Client

    from napari_unrolled_cs.inference.region import ImageIndex

PLUGIN_NAME = "napari-unrolled-cs"


def show(
    measurement_or_result: Measurement | Reconstruction | Image,
    viewer: Viewer | None = None,
    name: str = "measurement",
) -> list[Image]:
    """Add a measurement, or a result above its measurement, to a viewer.

    Parameters
    ----------
    measurement_or_result
        The object to display. A result's measurement is not added if the viewer has it already.
    viewer
        By default the current viewer, or a new one if none is open.
    name
        The name of the measurement's layer.

    Returns
    -------
    list of napari.layers.Image
        The new layers, from bottom to top.
    """
    content = resolve_content(measurement_or_result)
    viewer = _resolve_viewer(viewer)
    if isinstance(content, Reconstruction):
        for layer in viewer.layers:
            displayed = get_layer_content(layer)
            if isinstance(displayed, Measurement) and displayed.data is content.measurement.data:
                if content.geometry == displayed.geometry:  # the layer's transform may have changed
                    geometry = resolve_measurement(layer).geometry
                    measurement = content.measurement.replace_metadata(geometry=geometry)
                    content = replace(content, measurement=measurement)
                result_name = f"{layer.name} {get_method_title(content)}"
                return add_layers(viewer, build_result_layers(content, result_name))
    return add_layers(viewer, build_layers(content, name))


def reconstruct_in_background(
    measurement: Measurement | Reconstruction | Image,
    method: str | None = None,
    viewer: Viewer | None = None,
    *,
    recipe: RecipeSource | None = None,
    out: PathLike | Array | None = None,
    part: "ImageIndex | None" = None,
    client: "Client | None" = None,
    **parameters: Unpack[MethodKeywords],
) -> ReconstructionJob:
    """Start :func:`reconstruct` in a worker thread. The image appears as a layer.

    Parameters
    ----------
    measurement
        A measurement, or a layer that carries one.
    method
        The name of the method. By default, the best one for the measurement.
    viewer
        By default the current viewer, or a new one if none is open.
    recipe, out, part, client, **parameters
        As in :func:`reconstruct`.

    Returns
    -------
    ReconstructionJob
        The running job, with ``running``, ``result``, ``error`` and ``cancel()``.
    """
    arguments = {"recipe": recipe, "out": out, "part": part, "client": client, **parameters}
    job = ReconstructionJob(_resolve_viewer(viewer), measurement, method, arguments)
    job.failed.connect(show_error)
    job.start()
    return job


def open_demo(measurement: Measurement, name: str) -> None:
    """Open napari on a measurement, and run its default method in that method's widget.

    Parameters
    ----------
    measurement
        The measurement to reconstruct.
    name
        The name of its layer.
    """
    viewer = napari.Viewer()
    show(measurement, viewer, name)
    title = select_method(measurement, None).title
    _, widget = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, title)
    widget.run()
    napari.run()


def _resolve_viewer(viewer: Viewer | None) -> Viewer:
    return viewer if viewer is not None else napari.current_viewer() or napari.Viewer()
