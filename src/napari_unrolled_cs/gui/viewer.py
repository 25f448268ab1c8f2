"""Operations on a napari viewer."""

from collections.abc import Callable

from napari.layers import Image
from napari.viewer import Viewer

from napari_unrolled_cs.gui.layers.attributes import LayerData
from napari_unrolled_cs.gui.layers.spectra import label_band_slider


def add_layers(viewer: Viewer, layer_data: list[LayerData]) -> list[Image]:
    """Add image layers, and return them.

    Parameters
    ----------
    viewer
        Its band slider gets wavelength labels.
    layer_data
        The layers, from bottom to top.
    """
    label_band_slider(viewer)
    return [viewer.add_image(pixels, **attributes) for pixels, attributes, _ in layer_data]


def connect_layer_events(viewer: Viewer, callback: Callable[[], None]) -> None:
    """Call ``callback`` whenever a layer of ``viewer`` is inserted, removed or renamed."""
    events = viewer.layers.events
    for event in (events.inserted, events.removed, events.renamed):
        event.connect(callback)


def fit_view_to_layer(viewer: Viewer, layer: Image) -> None:
    """Centre and zoom the camera of ``viewer`` on ``layer``.

    napari's ``fit_to_view`` fails if another layer has more axes.
    """
    lower_corner, upper_corner = layer.extent.world[:, -2:]
    size = upper_corner - lower_corner + layer.extent.step[-2:]
    viewer.scene.camera.center = tuple((lower_corner + upper_corner) / 2)
    viewer.scene.camera.zoom = 0.95 * min(viewer.canvas.size / size)
