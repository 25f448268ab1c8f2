"""The steps that the simulations of all modalities share."""

from collections.abc import Callable

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape, get_data_range, require_finite, to_float64
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.core.simulation_options import SimulationOptions
from napari_unrolled_cs.io import layers
from napari_unrolled_cs.io.sources import get_source_geometry, is_colour


def move_channels_first(
    image: Array, channel_axis: int | None, source: Source
) -> tuple[Array, int | None, Geometry]:
    """Move an image's channel axis ahead of its rows and columns.

    Parameters
    ----------
    image
        ``(..., H, W)``, with an optional channel axis anywhere.
    channel_axis
        The index of that axis. If None, the last axis of a colour image.
    source
        The array, file or layer that ``image`` was loaded from.

    Returns
    -------
    tuple
        The rearranged image, the index of its channel axis or None, and its geometry.
    """
    ndim = len(image.shape)
    geometry = get_source_geometry(source)
    if is_colour(image, source) and (channel_axis is None or layers.is_layer(source)):
        image = image[..., :3]
        channel_axis = -1
        geometry = geometry.with_axis(ndim - 1)
    if channel_axis is None:
        return image, None, geometry
    if ndim < 3 or channel_axis not in range(-ndim, ndim):
        raise Error(
            f"channel_axis={channel_axis} does not fit an image of shape "
            f"{format_shape(image.shape)}."
        )
    target_axis = min(channel_axis % ndim, ndim - 3)
    geometry = geometry.with_ndim(ndim).without_axis(channel_axis % ndim).with_axis(target_axis)
    return np.moveaxis(image, channel_axis, target_axis), target_axis, geometry


def measure_frames(
    image: Array,
    frame_ndim: int,
    apply_forward: Callable[[np.ndarray], np.ndarray],
    options: SimulationOptions,
) -> np.ndarray:
    """Return ``y = A x + n`` for each frame ``x``, in double precision.

    Parameters
    ----------
    image
        ``(*stack, *frame)``.
    frame_ndim
        The number of axes of a frame.
    apply_forward
        ``A``, for one frame.
    options
        The seed, the salt-and-pepper noise on ``x``, and the standard deviation of ``n``.
    """
    rng = np.random.default_rng(options.seed)
    stack_shape = image.shape[:-frame_ndim]
    frames = []
    for index in np.ndindex(stack_shape):
        x = _add_salt_and_pepper(require_finite(image[index], "image", index), options, rng)
        y = apply_forward(x)
        if options.noise and y.dtype.kind == "c":
            y = y + rng.normal(0, options.noise / 2**0.5, (*y.shape, 2)) @ [1, 1j]
        elif options.noise:
            y = y + rng.normal(0, options.noise, y.shape)
        frames.append(y)
    return np.reshape(frames, stack_shape + frames[0].shape)


def _add_salt_and_pepper(
    frame: np.ndarray, options: SimulationOptions, rng: np.random.Generator
) -> np.ndarray:
    """Return a double-precision copy of ``frame`` with impulse noise."""
    noisy_frame = to_float64(frame)
    if options.salt_and_pepper:
        impulse_mask = rng.random(frame.shape) < options.salt_and_pepper
        minimum = min(noisy_frame.real.min(), 0)
        maximum = get_data_range(frame.dtype, noisy_frame.real.max())
        noisy_frame[impulse_mask] = rng.choice([minimum, maximum], impulse_mask.sum())
    return noisy_frame
