"""Diagnostics that need no reference: the bootstrap, the null-space component and the iterates."""

from collections.abc import Callable
from types import EllipsisType

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.core.progress import ProgressCallback, ignore_progress
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.evaluation.motion import RigidMotion
from napari_unrolled_cs.inference.jobs import Frame
from napari_unrolled_cs.inference.pipeline import SessionHooks
from napari_unrolled_cs.inference.session import ReconstructionSession
from napari_unrolled_cs.operators.base import LinearOperator

BORDER_WIDTH = 2
"""In pixels."""
BORDER_WEIGHT = 1e-3
MAX_ITERATE_COUNT = 20
TYPICAL_ERROR_STD = 0.04
"""Of a reconstruction, as a fraction of the intensity scale."""


def estimate_uncertainty(
    surrogate: Reconstruction,
    create_session: Callable[[], ReconstructionSession],
    run_count: int,
    seed: int,
    progress: ProgressCallback | None = None,
) -> np.ndarray:
    """Estimate a method's error by the equivariant bootstrap of Tachella and Pereyra (2024).

    Each run moves the surrogate by a random rigid transform ``T``, simulates ``y = A T x + n``
    and reconstructs it. The motion lets the operator miss other components of the surrogate,
    as it missed components of the ground truth.

    Parameters
    ----------
    surrogate
        The reconstruction ``x`` that replaces the ground truth.
    create_session
        Returns a new session of the method to assess, with a fixed intensity scale and noise.
    run_count
        The number of runs.
    seed
        Seed of the motions and the noise.
    progress
        Called at each step, and may cancel.

    Returns
    -------
    numpy.ndarray
        The root mean square error of each pixel, with the image's shape and units.
    """
    progress = progress or ignore_progress
    measurement = surrogate.measurement
    spatial_ndim = measurement.spatial_ndim
    interior: tuple[EllipsisType | slice, ...] = (
        ...,
        *[slice(BORDER_WIDTH, -BORDER_WIDTH)] * spatial_ndim,
    )
    squared_error_sum = np.zeros(measurement.image_shape, np.float32)
    weight_sum = np.zeros(measurement.image_shape, np.float32)

    intensity_scales = np.zeros(measurement.stack_shape + (1,) * len(measurement.frame_shape))

    def run_replicate(run_index: int) -> None:
        rng = np.random.default_rng([seed, run_index])
        spatial_shape = measurement.operator_shape[-spatial_ndim:]
        motion = RigidMotion.draw_random(spatial_shape, (-1) ** run_index, rng)
        session = create_session()
        ground_truths: dict[Index, Tensor] = {}

        def simulate_frame(
            index: Index, operator: LinearOperator, y: Tensor
        ) -> tuple[LinearOperator, Tensor]:
            channel = session.get_channel(index)
            surrogate_frame = channel.to_solver_image(surrogate.padded_image[index])
            x = motion.apply(surrogate_frame)
            if surrogate_frame.min() >= 0:  # the interpolation's undershoot would make it signed
                x = x.clamp_min(0)
            ground_truths[index] = x
            operator = operator.transform_guide(motion.apply)
            noise = channel.problem.noise
            samples = operator.forward(x)
            if not noise.gain:
                return operator, operator.add_noise(samples, noise.std, rng)
            return operator, operator.add_photon_noise(samples, noise, rng)

        def move_back(power: Tensor) -> np.ndarray:
            # Squaring after the conversion adds the real and imaginary channels of complex images.
            amplitude = motion.apply_inverse(power).sqrt()
            return np.abs(_to_frame_image(measurement, amplitude)) ** 2

        def accumulate_error(frame: Frame) -> None:
            # Errors at and beyond the frame's border belong to that border, whatever the motion.
            weight = torch.full_like(frame.x, BORDER_WEIGHT)
            frame.operator.crop_to_fov(weight)[interior] = 1
            squared_error = (frame.x - ground_truths.pop(frame.index).cpu()).square()
            squared_error_sum[frame.index] += move_back(weight * squared_error)
            intensity_scales[frame.index] = frame.channel.normalization.intensity_scale
            weight_sum[frame.index] += move_back(weight)

        hooks = SessionHooks(transform_problem=simulate_frame, on_frame_solved=accumulate_error)
        session.set_hooks(hooks).run(
            lambda done, total: progress(run_index * total + done, run_count * total)
        )

    for run_index in range(run_count):
        run_replicate(run_index)
    component_count = 2 if measurement.is_complex else 1
    rms_error = np.sqrt(squared_error_sum / weight_sum * component_count) * intensity_scales
    rms_error = rms_error.astype(np.finfo(surrogate.image.dtype).dtype)
    return _mask_nodata(rms_error, surrogate)


@torch.no_grad()
def compute_null_space_component(
    result: Reconstruction, session: ReconstructionSession, progress: ProgressCallback | None = None
) -> np.ndarray:
    """Project a result's difference from the LMMSE estimate onto the operator's null space.

    The projection is damped, so it also keeps the components that the noise would hide.

    Parameters
    ----------
    result
        A complete reconstruction.
    progress
        Called after each frame, and may cancel.

    Returns
    -------
    numpy.ndarray
        The component, with the image's shape, dtype and units.
    """
    progress = progress or ignore_progress
    measurement = result.measurement
    session.prepare(progress)
    component = np.zeros(measurement.image_shape, result.image.dtype)
    frame_indices = list(np.ndindex(measurement.stack_shape))
    for frame_count, index in enumerate(frame_indices, start=1):
        frame = Frame(session.get_channel(index), index)
        operator = frame.operator
        y = frame.y
        noise_std = frame.problem.noise.std
        damping = (noise_std / TYPICAL_ERROR_STD) ** 2
        intensity_scale = frame.channel.normalization.intensity_scale
        x = frame.channel.to_solver_image(result.padded_image[index])
        difference = x - operator.compute_lmmse_estimate(y, noise_std)
        projection = operator.prox_l2(difference, torch.zeros_like(y), damping)
        component[index] = _to_frame_image(measurement, projection) * np.float64(intensity_scale)
        progress(frame_count, len(frame_indices))
    return _mask_nodata(component, result)


def compute_iterates(
    result: Reconstruction, session: ReconstructionSession, progress: ProgressCallback | None = None
) -> np.ndarray:
    """Repeat a run, and record up to ``MAX_ITERATE_COUNT`` evenly spaced iterates.

    Parameters
    ----------
    result
        A complete reconstruction.
    session
        A session that reproduces ``result``, and has not started.
    progress
        Called at each step, and may cancel.

    Returns
    -------
    numpy.ndarray
        ``(iterates, *result.image.shape)``, in the image's units.
    """
    iterates: np.ndarray = np.empty(0)

    def store_history(frame: Frame) -> None:
        nonlocal iterates
        assert frame.history is not None
        if not iterates.size:
            iterates = np.zeros((len(frame.history), *result.image.shape), result.image.dtype)
        for iterate, x in zip(iterates, frame.history, strict=True):
            image = frame.channel.to_data_image(x, np.dtype(np.float64))
            iterate[frame.index] = image[*map(slice, result.measurement.frame_shape)]

    hooks = SessionHooks(on_frame_solved=store_history, history_length=MAX_ITERATE_COUNT)
    session.set_hooks(hooks).run(progress)
    return _mask_nodata(iterates, result)


def _to_frame_image(measurement: Measurement, x: Tensor) -> np.ndarray:
    padded_frame = measurement.from_operator_layout(x.numpy().reshape(measurement.padded_shape))
    return padded_frame[*map(slice, measurement.frame_shape)]


def _mask_nodata(values: np.ndarray, result: Reconstruction) -> np.ndarray:
    return np.where(np.isnan(result.image), np.nan, values)
