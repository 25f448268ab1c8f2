"""Simulating blur, downsampling and missing pixels."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.core.simulation_options import ImageSimulationOptions
from napari_unrolled_cs.modalities.restoration.loader import load_valid_mask
from napari_unrolled_cs.modalities.restoration.measurement import Degraded
from napari_unrolled_cs.modalities.restoration.options import (
    BlurSimulationOptions,
    DownsampleSimulationOptions,
    InpaintSimulationOptions,
)
from napari_unrolled_cs.modalities.restoration.psf_sources import load_psf
from napari_unrolled_cs.modalities.simulation import measure_frames, move_channels_first
from napari_unrolled_cs.operators.physics import build_forward_map


def simulate_measurement(image: Array, options: ImageSimulationOptions, source: Source) -> Degraded:
    """Blur, downsample or mask each plane. Beyond its borders the image is mirrored, or zero.

    Parameters
    ----------
    image
        Real ``(..., H, W)``, with an optional channel axis.
    options
        Those of one of the three degradations.
    source
        The array, file or layer that ``image`` was loaded from.
    """
    reference, channel_axis, geometry = move_channels_first(image, options.channel_axis, source)
    factor = options.factor if isinstance(options, DownsampleSimulationOptions) else 1
    boundary = options.boundary if isinstance(options, BlurSimulationOptions) else "unknown"
    psf = load_psf(getattr(options, "psf", None))
    height, width = (size // factor for size in reference.shape[-2:])
    if min(height, width) < 1:
        raise Error(
            f"A {format_shape(reference.shape[-2:])} image is too small to reduce by {factor}."
        )
    template = Degraded(np.broadcast_to(0.0, (height, width)), psf, factor, boundary=boundary)
    apply_forward = build_forward_map(template)

    def measure_plane(plane: np.ndarray) -> np.ndarray:
        if boundary == "unknown":
            plane = np.pad(plane, template.kernel_radii, "symmetric")
        return apply_forward(plane[*map(slice, template.padded_shape)]).reshape(height, width)

    data = measure_frames(reference, 2, measure_plane, options)
    mask = None
    if isinstance(options, InpaintSimulationOptions):
        mask = _build_valid_mask(options, (height, width))
    if channel_axis is not None:
        reference = np.moveaxis(reference, channel_axis, -3)
    measurement = replace(
        template,
        data=data,
        mask=mask,
        channel_axis=channel_axis,
        noise=options.noise,
        reference=reference[..., : height * factor, : width * factor],
        geometry=geometry,
    )
    return measurement if mask is None else replace(measurement, data=data * mask)


def _build_valid_mask(options: InpaintSimulationOptions, shape: tuple[int, int]) -> np.ndarray:
    if options.mask is not None:
        return load_valid_mask(options.mask, None)
    return np.random.default_rng([options.seed, 1]).random(shape) >= options.missing
