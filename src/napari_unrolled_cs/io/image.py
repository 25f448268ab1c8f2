"""PNG, JPEG and BMP images. PNG is also written, in 8 bits for display."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape, load_magnitude
from napari_unrolled_cs.core.colour import covers_visible_range, render_true_colour
from napari_unrolled_cs.core.display_range import DisplayRange
from napari_unrolled_cs.core.errors import Error, check_memory
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.file_sets import replace_raster


def read_image(path: Path) -> FileContents:
    """Read the image at ``path`` as ``(H, W)`` or ``(H, W, 3)``, upright and without alpha.

    The frames of an animated PNG form a leading axis.
    """
    from PIL import Image, ImageSequence

    with wrap_read_errors(path, "an image"), Image.open(path) as image:
        frame_count = getattr(image, "n_frames", 1) if image.format == "PNG" else 1
        check_memory(4 * frame_count * image.width * image.height, f"The image in {path}")
        # Pillow keeps 16 bits only of a PNG that has one channel.
        if image.format == "PNG" and str(image.tile[0][3]) in ("RGB;16B", "RGBA;16B", "LA;16B"):
            if frame_count > 1:
                raise ValueError("animations of several 16-bit channels are not supported")
            frames = [_decode_16_bit_png(path, image)]
        elif frame_count > 1:
            frames = [_convert_frame(frame) for frame in ImageSequence.Iterator(image)]
            frames = frames[bool(image.info.get("default_image")) :]  # a poster is no frame
        else:
            frames = [_convert_frame(image)]
        pixels = np.stack(frames) if len(frames) > 1 else frames[0]
    return FileContents({"": pixels}, is_rgb=frames[0].ndim == 3)


def _convert_frame(frame: Any) -> np.ndarray:
    from PIL import ImageOps

    frame = ImageOps.exif_transpose(frame)
    if frame.mode in ("P", "PA"):
        frame = frame.convert("RGBA")
    if len(frame.getbands()) > 1:
        frame = frame.convert("L" if frame.mode == "LA" else "RGB")
    return np.array(frame)


def _decode_16_bit_png(path: Path, image: Any) -> np.ndarray:
    import imagecodecs
    from PIL import Image

    samples = imagecodecs.png_decode(path.read_bytes())
    planes = []
    for channel in range(1 if samples.shape[-1] == 2 else 3):
        plane = Image.fromarray(samples[..., channel])
        plane.info["exif"] = image.getexif().tobytes()
        planes.append(_convert_frame(plane))
    return np.stack(planes, axis=-1) if len(planes) > 1 else planes[0]


def to_uint8(image: np.ndarray, display_range: DisplayRange) -> np.ndarray:
    """Map the values of ``image`` from ``display_range`` to 0..255, with clipping."""
    lower, upper = display_range
    scaled = np.nan_to_num((image - lower) / (upper - lower or 1))
    return np.asarray(np.rint(255 * np.clip(scaled, 0, 1)), np.uint8)


def write_png(path: Path, result: Reconstruction) -> None:
    """Write one image in 8 bits.

    Parameters
    ----------
    path
        The ``.png`` file.
    result
        A grey or RGB image, scaled by its display range, or a visible cube, rendered in true colour.
    """
    import imageio.v3

    with replace_raster(path) as temporary_path:
        imageio.v3.imwrite(temporary_path, _render_pixels(result), extension=".png")


def _render_pixels(result: Reconstruction) -> np.ndarray:
    image = load_magnitude(result.image)
    wavelengths = result.wavelengths
    if image.ndim == 3 and wavelengths is not None and covers_visible_range(wavelengths):
        return render_true_colour(image, wavelengths)
    if image.ndim != (2 if result.measurement.colour_axis is None else 3):
        raise Error(
            f"A PNG holds one image, but this result is {format_shape(image.shape)}. Write .tif."
        )
    return to_uint8(np.moveaxis(image, 0, -1) if image.ndim == 3 else image, result.display_range)
