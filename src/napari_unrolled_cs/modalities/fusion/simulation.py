"""Simulating an image pair from a sharp cube."""

import os
from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.io import registry
from napari_unrolled_cs.io.sources import as_path, get_source_geometry, is_colour
from napari_unrolled_cs.io.variables import guess_band_axis
from napari_unrolled_cs.io.wavelengths import read_stored_wavelengths, resolve_wavelengths
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair
from napari_unrolled_cs.modalities.fusion.options import PairSimulationOptions
from napari_unrolled_cs.modalities.fusion.sources import load_response
from napari_unrolled_cs.modalities.simulation import measure_frames
from napari_unrolled_cs.operators.physics import build_forward_map

RGB_RESPONSE_CENTRES = (0.75, 0.45, 0.15)
"""The peaks of the red, green and blue responses, as fractions of the spectral range."""
RGB_RESPONSE_STD = 0.13


def simulate_measurement(image: Array, options: PairSimulationOptions, source: Source) -> ImagePair:
    """Downsample each band into the data, and mix the bands into the guide.

    Parameters
    ----------
    image
        Real, with three axes: rows, columns and, anywhere, bands.
    options
        The downsampling, the spectral response and the noise.
    source
        The array, file or layer that ``image`` was loaded from.
    """
    if len(image.shape) != 3 or options.band_axis not in (None, *range(-3, 3)):
        raise Error(
            f"A pair needs one image with an axis of bands, but this is {format_shape(image.shape)}."
        )
    is_rgb = is_colour(image, source) and image.shape[-1] == 3
    if options.band_axis is not None:
        band_axis = options.band_axis % 3
    elif isinstance(source, str | os.PathLike) and (
        raster := registry.read_raster(as_path(source))
    ):
        band_axis = 0 if image.shape == raster.values.shape else 2
        is_rgb = raster.colour
    else:
        band_axis = guess_band_axis(image.shape) % 3
    cube = np.moveaxis(np.asarray(image), band_axis, 0)
    factor = options.factor
    height, width = (size // factor for size in cube.shape[1:])
    if min(height, width) < 2:
        raise Error(f"A {format_shape(cube.shape[1:])} image is too small to reduce by {factor}.")
    cube = cube[:, : height * factor, : width * factor]
    wavelength_source = options.wavelengths
    if wavelength_source is None:
        wavelength_source = read_stored_wavelengths(source)
    wavelengths = resolve_wavelengths(wavelength_source, len(cube))
    if isinstance(options.response, str) and options.response in ("pan", "rgb"):
        response = _make_response(options.response, len(cube))
    else:
        response, wavelengths = load_response(options.response, wavelengths, len(cube))
    template = ImagePair(
        cube[:, ::factor, ::factor],
        np.broadcast_to(0, (len(response), *cube.shape[1:])),
        response,
        options.downsampling,
    )
    geometry = get_source_geometry(source)
    if len(geometry.spacing) == 3:
        geometry = geometry.select_axes([band_axis, *(a for a in range(3) if a != band_axis)])
    return replace(
        template,
        data=measure_frames(cube, 3, build_forward_map(template), options),
        guide=np.tensordot(np.asarray(template.response), cube, 1),
        correction=(0.0,) * 4,
        softening=0.0,
        wavelengths=wavelengths,
        colour=is_rgb,
        noise=options.noise,
        reference=cube,
        geometry=geometry,
    )


def _make_response(name: str, band_count: int) -> np.ndarray:
    """Return the ``pan`` or ``rgb`` response, ``(channels, bands)``, with rows of unit sum."""
    if name == "rgb":
        distances = np.linspace(0, 1, band_count) - np.array(RGB_RESPONSE_CENTRES)[:, None]
        response = np.exp(-0.5 * (distances / RGB_RESPONSE_STD) ** 2)
    else:
        response = np.ones((1, band_count))
    return response / response.sum(axis=1, keepdims=True)
