"""Simulating coded snapshots."""

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.io.sources import get_source_geometry, resolve_array
from napari_unrolled_cs.io.variables import guess_band_axis
from napari_unrolled_cs.io.wavelengths import read_stored_wavelengths, resolve_wavelengths
from napari_unrolled_cs.modalities.cassi.dispersion import compute_total_shift
from napari_unrolled_cs.modalities.cassi.loader import DEFAULT_BAND_COUNT
from napari_unrolled_cs.modalities.cassi.measurement import Snapshot
from napari_unrolled_cs.modalities.cassi.options import SnapshotSimulationOptions
from napari_unrolled_cs.modalities.simulation import measure_frames
from napari_unrolled_cs.operators.physics import build_forward_map


def simulate_measurement(
    image: Array, options: SnapshotSimulationOptions, source: Source
) -> Snapshot:
    """Mask, shift and sum the bands of each cube.

    Parameters
    ----------
    image
        Real ``(..., H, W)``, with a further axis of bands or video frames.
    options
        The mask, the dispersion and the noise.
    source
        The array, file or layer that ``image`` was loaded from.
    """
    ndim = len(image.shape)
    if ndim < 3 or options.band_axis not in (None, *range(-ndim, ndim)):
        raise Error(
            f"A snapshot needs a cube with an axis of bands, but this is {format_shape(image.shape)}."
        )
    is_random = isinstance(options.mask, str) and options.mask == "binary"
    mask = None if is_random else resolve_array(options.mask, "mask")
    band_axis = options.band_axis
    if band_axis is None:
        band_axis = _infer_band_axis(image.shape, mask)
    cube = np.moveaxis(image, band_axis, -3)
    geometry = get_source_geometry(source).with_ndim(ndim)
    if band_axis % ndim != ndim - 3:
        geometry = geometry.without_axis(band_axis % ndim).with_axis(ndim - 3)
    if mask is None:
        mask = _make_random_mask(cube.shape[-3:], options)
    band_count, *data_shape = cube.shape[-3:]
    data_shape[options.axis % 2] += compute_total_shift(band_count, options.step)
    wavelengths = options.wavelengths
    if wavelengths is None:
        wavelengths = read_stored_wavelengths(source)
    forward_model = (mask, options.step, resolve_wavelengths(wavelengths, band_count), options.axis)
    template = Snapshot(np.broadcast_to(0.0, data_shape), *forward_model)
    if template.frame_shape != cube.shape[-3:]:
        raise Error(
            f"A {format_shape(mask.shape)} mask does not fit a {format_shape(cube.shape[-3:])} cube."
        )
    apply_forward = build_forward_map(template)

    def measure_cube(frame: np.ndarray) -> np.ndarray:
        return template.to_input_layout(apply_forward(template.to_operator_layout(frame)))

    return Snapshot(
        measure_frames(cube, 3, measure_cube, options),
        *forward_model,
        noise=options.noise,
        align_mask=False,
        reference=cube,
        geometry=geometry,
    )


def _make_random_mask(
    cube_shape: tuple[int, ...], options: SnapshotSimulationOptions
) -> np.ndarray:
    """Return one binary mask for all bands or, without dispersion, one for each frame."""
    shape = cube_shape[1:] if options.step else cube_shape
    rng = np.random.default_rng([options.seed, 1])
    return (rng.random(shape) < options.openness).astype(np.uint8)


def _infer_band_axis(shape: tuple[int, ...], mask: Array | None) -> int:
    """Return -3 if the mask or the band count implies it, and else the shorter of -3 and -1."""
    fits_mask = mask is not None and tuple(mask.shape) == shape[-2:]
    if fits_mask or shape[-3] == DEFAULT_BAND_COUNT != shape[-1]:
        return -3
    return guess_band_axis(shape)
