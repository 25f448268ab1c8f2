"""The selector of the region to reconstruct."""

import numpy as np
from napari.layers import Image, Shapes
from napari.viewer import Viewer
from qtpy.QtWidgets import QComboBox

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import compute_unit_factors
from napari_unrolled_cs.gui.workers.selection import ViewerSelection

WHOLE_IMAGE = "Everything"
CURRENT_SLICE = "The current slice"
RECTANGLE = "The drawn rectangle"
WHOLE_IMAGE_TO_STORE = "Everything, to a store…"


class RegionSelector(QComboBox):
    """A choice between the whole image, the current slice and a rectangle."""

    def __init__(self) -> None:
        super().__init__()
        self.addItems([WHOLE_IMAGE, CURRENT_SLICE, RECTANGLE, WHOLE_IMAGE_TO_STORE])
        self.setToolTip(
            "Try the method on a region first. The rectangle is the last shape of the top Shapes "
            "layer, and extends through a volume. An OME-Zarr store takes stacks that are larger than memory."
        )

    @property
    def streams_to_store(self) -> bool:
        """Whether the result is written to an OME-Zarr store during the run."""
        return self.currentText() == WHOLE_IMAGE_TO_STORE

    def get_selection(self, viewer: Viewer, layer: Image) -> ViewerSelection | None:
        """Return the selected region, or None for the whole image.

        Parameters
        ----------
        viewer
            Gives the slider positions and the rectangle.
        layer
            The input layer, which gives the number of axes.
        """
        if self.currentText() not in (CURRENT_SLICE, RECTANGLE):
            return None
        point = np.array(viewer.dims.point, float)[-layer.ndim :]
        # napari displays all layers in common units, unless theirs are inconsistent.
        world_units = viewer.layers.extent.units
        units = tuple(map(str, world_units or layer.units))[-layer.ndim :]
        if self.currentText() == CURRENT_SLICE:
            return ViewerSelection(point, None, units)
        shapes = _find_top_shapes_layer(viewer)
        vertices = shapes.data[-1]
        corners = np.tile(point, (len(vertices), 1))
        ndim = min(shapes.ndim, layer.ndim)
        corners[:, -ndim:] = [shapes.data_to_world(vertex)[-ndim:] for vertex in vertices]
        if world_units:
            shape_units = tuple(map(str, shapes.units))
            corners[:, -ndim:] *= compute_unit_factors(shape_units[-ndim:], units[-ndim:])
        return ViewerSelection(point, corners, units)


def _find_top_shapes_layer(viewer: Viewer) -> Shapes:
    layers = [layer for layer in viewer.layers if isinstance(layer, Shapes) and layer.nshapes]
    if not layers:
        raise Error("Add a Shapes layer, and draw a rectangle on the image.")
    return layers[-1]
