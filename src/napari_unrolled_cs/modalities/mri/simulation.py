"""Simulating Cartesian MRI from an image, and undersampling fully sampled k-space."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.arrays import (
    format_shape,
    get_central_index,
    require_finite,
    to_float64,
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.io.sources import get_source_geometry, is_colour, resolve_array
from napari_unrolled_cs.modalities.mri import fft, sampling
from napari_unrolled_cs.modalities.mri.measurement import KSpace
from napari_unrolled_cs.modalities.mri.options import MRISimulationOptions
from napari_unrolled_cs.modalities.simulation import measure_frames
from napari_unrolled_cs.operators.physics import build_forward_map

CALIBRATION_FRACTION = 0.08
"""The default width of the calibration region as a fraction of the columns, as in fastMRI."""
MIN_CALIBRATION_LINE_COUNT = 12
"""The least default width of the calibration region with several coils."""
MIN_SAMPLED_FRACTION = 0.6
"""K-space with a smaller fraction of its samples cannot provide the ground truth."""


def simulate_measurement(image: Array, options: MRISimulationOptions, source: Source) -> KSpace:
    """Measure each plane of an image, with one uniform coil or a ring of loop coils.

    Parameters
    ----------
    image
        Real or complex ``(..., H, W)``.
    options
        The mask, the number of coils and the noise.
    source
        The array, file or layer that ``image`` was loaded from.
    """
    if is_colour(image, source):
        raise Error(
            f"MRI takes grey images, and this one ({format_shape(image.shape)}) has colours."
        )
    grid_shape = image.shape[-2:]
    mask = _build_mask(options, grid_shape, options.coils)
    template = _build_fully_sampled_template(grid_shape, options)
    apply_forward = build_forward_map(template)

    def measure_plane(plane: np.ndarray) -> np.ndarray:
        return template.to_input_layout(apply_forward(template.to_operator_layout(plane)))

    is_real = options.real
    if is_real is None:
        is_real = image.dtype.kind != "c" and options.coils == 1
    data = measure_frames(image, 2, measure_plane, options)
    kspace = KSpace(data, mask, template.coil_axis, real=is_real)
    return replace(
        kspace,
        data=_mask_samples(kspace),
        noise=options.noise,
        reference=image,
        geometry=get_source_geometry(source),
    )


def undersample_kspace(kspace: KSpace, options: MRISimulationOptions) -> KSpace:
    """Undersample k-space retrospectively. The reference is its root-sum-of-squares image.

    Parameters
    ----------
    kspace
        Fully sampled, or nearly so.
    options
        The mask and the added noise.
    """
    if (sampled_fraction := kspace.sampling_mask.mean()) < MIN_SAMPLED_FRACTION:
        raise Error(
            f"This k-space has only {sampled_fraction:.0%} of its samples, so it cannot serve as "
            "the ground truth."
        )
    if options.salt_and_pepper or options.coils > 1:
        raise Error("salt_and_pepper and coils apply to an image, and this is k-space already.")
    # The first two axes of a volume are its partitions and its readout, which is fully sampled.
    mask = _build_mask(options, (kspace.grid[0], kspace.grid[-1]), kspace.coils)
    if not kspace.centered:
        mask = np.fft.ifftshift(mask)
    reference = _compute_reference(kspace)
    data = measure_frames(kspace.data, len(kspace.data.shape), lambda samples: samples, options)
    undersampled = replace(
        kspace,
        data=data.astype(kspace.data.dtype),
        mask=kspace.sampling_mask & (mask[:, None] if kspace.ndim == 3 else mask),
        real=kspace.real if options.real is None else options.real,
        noise_covariance=None if options.noise else kspace.noise_covariance,
    )
    return replace(
        undersampled,
        data=_mask_samples(undersampled),
        noise=None if options.noise else kspace.noise,
        reference=reference,
    )


def _build_fully_sampled_template(
    grid_shape: tuple[int, int], options: MRISimulationOptions
) -> KSpace:
    """Return zero k-space that defines the forward model before the mask."""
    mask = np.ones(grid_shape, bool)
    if options.coils == 1:
        return KSpace(np.broadcast_to(0j, grid_shape), mask)
    rng = np.random.default_rng([options.seed, 2])
    coil_maps = to_float64(sampling.simulate_coil_maps(grid_shape, options.coils, rng))
    return KSpace(np.broadcast_to(0j, coil_maps.shape), mask, -3, coil_maps)


def _compute_reference(kspace: KSpace) -> np.ndarray:
    crop = get_central_index(kspace.grid, kspace.frame_shape)
    images = []
    for index in np.ndindex(kspace.stack_shape):
        coil_images = fft.compute_fft(
            kspace.load_coil_frame(index), kspace.layout.axes, kspace.centered, inverse=True
        )[crop]
        images.append(np.linalg.norm(coil_images, axis=0) if kspace.coils > 1 else coil_images[0])
    return np.reshape(images, kspace.image_shape)


def _mask_samples(kspace: KSpace) -> np.ndarray:
    """Return the data with zeros outside the mask."""
    frames = [kspace.load_coil_frame(index) for index in np.ndindex(kspace.stack_shape)]
    return kspace.with_coil_axis(np.stack(frames))


def _build_mask(
    options: MRISimulationOptions, shape: tuple[int, int], coil_count: int
) -> np.ndarray:
    """Return the centred sampling mask that the options describe."""
    if not (isinstance(options.mask, str) and options.mask in sampling.MASK_FAMILIES):
        mask = require_finite(resolve_array(options.mask, "mask"), "mask") != 0
        if mask.shape not in (shape, shape[1:], (1, shape[1]), (shape[0], 1)):
            raise Error(
                f"A {format_shape(mask.shape)} mask does not fit k-space of {format_shape(shape)}."
            )
        return sampling.centre_mask(np.broadcast_to(mask, shape), 2)
    line_count = options.calibration_lines
    if line_count is None:
        line_count = round(min(CALIBRATION_FRACTION, options.ratio / 2) * shape[1])
        if coil_count > 1:
            line_count = max(line_count, MIN_CALIBRATION_LINE_COUNT)
        elif options.mask == "radial":
            line_count = 0
    rng = np.random.default_rng([options.seed, 1])
    return sampling.make_mask(options.mask, shape, options.ratio, line_count, rng)
