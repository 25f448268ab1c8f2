"""Figures that show reconstructions side by side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from napari_unrolled_cs.core.arrays import load_magnitude
from napari_unrolled_cs.core.display_range import DisplayRange
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import write_atomically
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.provenance import check_sources_kept
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io.image import to_uint8

MIN_PANEL_WIDTH = 384
MAX_PANEL_WIDTH = 768
CAPTION_HEIGHT = 30
COLUMN_GAP = 6
FONT_SIZE = 18
INSET_FRACTION = 0.15
"""The side of the magnified square, as a fraction of the image's shorter side."""
INSET_ZOOM = 3
OUTLINE_COLOUR = (255, 200, 0)
ERROR_PERCENTILE = 99.8

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


def check_figure_path(path: Path) -> None:
    """Raise an error unless ``path`` has the suffix ``.png``."""
    if path.suffix.lower() != ".png":
        raise Error(f"Cannot write {path}: the comparison figure must be a .png file.")


def write_figure(
    path: Path, results: Sequence[Reconstruction], captions: Sequence[str], best: Reconstruction
) -> None:
    """Write a figure with a column for each result: its central plane, above its error map.

    Parameters
    ----------
    path
        The ``.png`` file to write.
    results
        Reconstructions of one measurement.
    captions
        The title of each column.
    best
        Sets the contrast. Without a reference, the error maps show the difference from it.
    """
    check_figure_path(path)
    measurement = best.measurement
    check_sources_kept([path], measurement.source_files)
    has_reference = measurement.reference is not None
    target = _load_central_plane(
        measurement.reference if has_reference else best.image, measurement
    )
    planes = [_load_central_plane(result.image, measurement) for result in results]
    errors = [np.abs(plane - target).mean(axis=2, keepdims=True) for plane in planes]
    percentiles = [np.percentile(error, ERROR_PERCENTILE) for error in errors if error.any()]
    error_range = float(np.median(percentiles or [1]))
    error_title = "Error" if has_reference else "Difference from the best"
    inset_box = _select_inset_box(target)
    columns = [
        [
            (caption, _render_panel(plane, best.display_range, inset_box)),
            (
                f"{error_title}, 0 to {error_range:.3g}",
                _render_panel(error, (0, error_range), inset_box),
            ),
        ]
        for caption, plane, error in zip(captions, planes, errors, strict=True)
    ]
    if has_reference:
        columns.append([("Reference", _render_panel(target, best.display_range, inset_box))])
    with write_atomically(path) as temporary_path:
        _arrange_panels(columns).save(temporary_path, "PNG")


def _arrange_panels(columns: list[list[tuple[str, Image.Image]]]) -> Image.Image:
    """Paste columns of up to two captioned panels into one figure."""
    panel_width, panel_height = columns[0][0][1].size
    column_pitch = panel_width + COLUMN_GAP
    row_pitch = panel_height + CAPTION_HEIGHT
    figure = Image.new("RGB", (len(columns) * column_pitch - COLUMN_GAP, 2 * row_pitch), "white")
    drawing = ImageDraw.Draw(figure)
    font = ImageFont.load_default(FONT_SIZE)
    for column_index, column in enumerate(columns):
        for row_index, (caption, panel) in enumerate(column):
            left = column_index * column_pitch
            top = row_index * row_pitch
            drawing.text((left + 4, top + 5), caption, "black", font)
            figure.paste(panel, (left, top + CAPTION_HEIGHT))
    return figure


def _load_central_plane(image: Array, measurement: Measurement) -> np.ndarray:
    """Return the central frame, band and slice as ``(H, W, 1 or 3)``."""
    index = tuple(
        slice(None) if axis == measurement.colour_axis else size // 2
        for axis, size in enumerate(image.shape[:-2])
    )
    values = np.nan_to_num(load_magnitude(image[index]).astype(float))
    return np.moveaxis(values.reshape(-1, *values.shape[-2:]), 0, 2)


def _select_inset_box(plane: np.ndarray) -> Box:
    """Return the square of the largest mean absolute Laplacian that the inset does not cover."""
    height, width = plane.shape[:2]
    side = max(round(INSET_FRACTION * min(height, width)), 1)
    laplacian = np.abs(ndimage.laplace(plane.mean(axis=2)))
    detail = ndimage.uniform_filter(laplacian, side, origin=-(side // 2))
    detail = detail[: height - side + 1, : width - side + 1]
    detail[-INSET_ZOOM * side :, -INSET_ZOOM * side :] = -1
    top, left = map(int, np.unravel_index(detail.argmax(), detail.shape))
    return left, top, left + side, top + side


def _render_panel(plane: np.ndarray, display_range: DisplayRange, inset_box: Box) -> Image.Image:
    """Draw ``plane`` in ``display_range``, with ``inset_box`` magnified at the bottom right."""
    image = Image.fromarray(to_uint8(np.broadcast_to(plane, (*plane.shape[:2], 3)), display_range))
    if image.width < MAX_PANEL_WIDTH:
        zoom = max(np.ceil(MIN_PANEL_WIDTH / image.width), 1)
    else:
        zoom = MAX_PANEL_WIDTH / image.width
    inset_side = round(INSET_ZOOM * zoom * (inset_box[2] - inset_box[0]))
    inset = image.crop(inset_box).resize((inset_side, inset_side), Image.Resampling.NEAREST)
    panel = image.resize(
        (round(zoom * image.width), max(round(zoom * image.height), 1)),
        Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.LANCZOS,
    )
    inset_corner = (panel.width - inset_side, panel.height - inset_side)
    panel.paste(inset, inset_corner)
    drawing = ImageDraw.Draw(panel)
    drawing.rectangle([zoom * edge for edge in inset_box], outline=OUTLINE_COLOUR)
    drawing.rectangle(
        (*inset_corner, panel.width - 1, panel.height - 1), outline=OUTLINE_COLOUR, width=2
    )
    return panel
