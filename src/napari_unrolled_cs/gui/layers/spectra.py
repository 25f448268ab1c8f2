"""The wavelengths of spectral cube layers, and their spectra at world coordinates."""

import weakref
from dataclasses import dataclass

import numpy as np
from napari.layers import Image, Points, Shapes
from napari.viewer import Viewer
from numpy.typing import ArrayLike
from skimage.draw import disk

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.io.layers import get_layer_content, get_layer_data, is_auxiliary

_connected_viewers: "weakref.WeakSet[Viewer]" = weakref.WeakSet()


@dataclass(frozen=True)
class Spectrum:
    """The mean spectrum of a cube in one region."""

    layer_name: str
    region_name: str
    wavelengths: np.ndarray | None
    """``(bands,)``, in nm."""
    values: np.ndarray
    """``(bands,)``, in the layer's units."""


def list_cube_layers(viewer: Viewer) -> list[Image]:
    """Return the image layers of ``viewer`` whose axis -3 can be bands, topmost first."""
    return [
        layer
        for layer in list(viewer.layers)[::-1]
        if isinstance(layer, Image)
        and layer.ndim >= 3
        and not layer.rgb
        and not is_auxiliary(layer)
        and not isinstance(get_layer_content(layer), Measurement)
    ]


def get_wavelengths(cube: Image) -> np.ndarray | None:
    """Return the wavelengths in the metadata of ``cube``, if there is one for each band."""
    wavelengths = cube.metadata.get("wavelengths")
    return np.asarray(wavelengths) if np.shape(wavelengths) == cube.data.shape[-3:-2] else None


def get_band_index(viewer: Viewer, cube: Image) -> int:
    """Return the index of the band of ``cube`` that is nearest to the slider of ``viewer``."""
    index = round(float(cube.world_to_data(viewer.dims.point)[-3]))
    return int(np.clip(index, 0, cube.data.shape[-3] - 1))


def label_band_slider(viewer: Viewer) -> None:
    """Keep the current wavelength as the label of the band slider, where napari shows an index.

    Parameters
    ----------
    viewer
        Repeated calls with the same viewer have no effect.
    """
    viewer = getattr(viewer, "__wrapped__", viewer)
    if viewer in _connected_viewers:
        return
    _connected_viewers.add(viewer)

    def update_label(_event: object = None) -> None:
        for cube in list_cube_layers(viewer):
            wavelengths = get_wavelengths(cube)
            if wavelengths is not None and viewer.dims.ndim >= cube.ndim:
                label = f"{wavelengths[get_band_index(viewer, cube)]:.1f} nm"
                viewer.dims.set_axis_label(viewer.dims.ndim - 3, label)
                return

    for event in (viewer.dims.events.point, viewer.layers.events):
        event.connect(update_label, position="last")
    update_label()


def compute_spectra(viewer: Viewer, regions: Points | Shapes | None) -> list[Spectrum]:
    """Return the mean spectrum of every cube in every region that intersects it.

    Parameters
    ----------
    viewer
        Gives the cubes, and the frame through its sliders.
    regions
        A layer with one region for each point or shape. None is the pixel under the cursor.
    """
    spectra = []
    for cube in list_cube_layers(viewer):
        position = np.rint(cube.world_to_data(viewer.dims.point)[:-3]).astype(int)
        last_index = np.array(cube.data.shape[:-3], int) - 1
        frame_index = tuple(np.clip(position, 0, last_index).tolist())
        for region_name, (rows, columns) in _find_region_indices(viewer, cube, regions).items():
            if not len(rows):
                continue
            # The cube may be lazy, so only the bounding box is loaded.
            row_slice = slice(rows.min(), rows.max() + 1)
            column_slice = slice(columns.min(), columns.max() + 1)
            box = np.asarray(
                get_layer_data(cube)[(*frame_index, slice(None), row_slice, column_slice)]
            )
            values = box[:, rows - row_slice.start, columns - column_slice.start]
            mean = values.mean(axis=1, dtype=float)
            spectra.append(Spectrum(cube.name, region_name, get_wavelengths(cube), mean))
    return spectra


def _find_region_indices(
    viewer: Viewer, cube: Image, regions: Points | Shapes | None
) -> dict[str, tuple[np.ndarray, ...]]:
    """Return the row and column indices of ``cube`` in each region, by region name."""
    shape = tuple(cube.data.shape[-2:])

    def convert_to_indices(world_point: ArrayLike) -> np.ndarray:
        position = np.array(viewer.dims.point, float)
        position[-2:] = np.asarray(world_point)[-2:]
        return np.asarray(cube.world_to_data(position))[-2:]

    if regions is None:
        row, column = np.rint(convert_to_indices(viewer.cursor.position)).astype(int)
        return {f"row {row}, column {column}": disk((row, column), 0.5, shape=shape)}
    if isinstance(regions, Points):
        radii = regions.size / 2 * abs(regions.scale[-1] / cube.scale[-1])
        centres = [convert_to_indices(regions.data_to_world(point)) for point in regions.data]
        return {
            f"point {number}": disk(tuple(np.rint(centre)), max(radius, 0.5), shape=shape)
            for number, (centre, radius) in enumerate(zip(centres, radii, strict=True), start=1)
        }
    outlines = [
        np.array([convert_to_indices(regions.data_to_world(vertex)) for vertex in vertices])
        for vertices in regions.data
    ]
    masks = Shapes(outlines, shape_type=regions.shape_type).to_masks(shape) if outlines else []
    return {f"shape {number}": np.nonzero(mask) for number, mask in enumerate(masks, start=1)}
