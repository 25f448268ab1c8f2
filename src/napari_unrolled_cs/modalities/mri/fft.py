"""Conversion of k-space between the input layout and the operator's layout."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_unrolled_cs.core.arrays import (
    format_shape,
    get_central_index,
    get_central_slice,
    validate_axis,
)
from napari_unrolled_cs.core.errors import MissingInputError
from napari_unrolled_cs.core.lazy import Array, as_sliceable
from napari_unrolled_cs.core.measurement import Index


def join_complex_parts(
    data: Array, coil_axis: int | None, parts_axis: int | None = None
) -> tuple[Array, int | None]:
    """Return complex data, and their coil axis.

    Parameters
    ----------
    data
        Complex, or real with an axis of length 2 for the real and imaginary parts.
    coil_axis
        An axis of the complex data. One past their last axis means the last.
    parts_axis
        The axis of the parts. It is required if several axes have length 2.
    """
    if data.dtype.kind == "c":
        return data, coil_axis
    candidate_axes = [axis for axis, size in enumerate(data.shape) if size == 2]
    if (parts_axis := validate_axis(parts_axis, data.shape, "parts_axis")) is not None:
        candidate_axes = [axis for axis in candidate_axes if axis == parts_axis % len(data.shape)]
    if len(candidate_axes) != 1:
        reason = (
            f"any of axes {' and '.join(map(str, candidate_axes))} could hold the real and imaginary parts. "
            "Give complex values, or read it with parts_axis= (--parts-axis)"
            if candidate_axes
            else "it has no axis of 2 for the real and imaginary parts. Give complex values"
        )
        raise MissingInputError(f"The k-space ({format_shape(data.shape)}) is real, and {reason}.")
    real, imaginary = np.moveaxis(as_sliceable(data), candidate_axes[0], 0)
    return real + np.complex64(1j) * imaginary, -1 if coil_axis == real.ndim else coil_axis


def compute_fft(
    values: np.ndarray, axes: tuple[int, ...], centered: bool, inverse: bool = False
) -> np.ndarray:
    """Return the orthonormal discrete Fourier transform.

    Parameters
    ----------
    values
        A real or complex array.
    axes
        The axes to transform.
    centered
        Whether the zero frequency and the image's origin are at ``size // 2``, and not at 0.
    inverse
        Whether to compute the inverse transform.
    """
    from scipy import fft

    transform = fft.ifftn if inverse else fft.fftn
    if not centered:
        return transform(values, axes=axes, norm="ortho")
    return fft.fftshift(transform(fft.ifftshift(values, axes), axes=axes, norm="ortho"), axes)


def centre_kspace(kspace: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Convert ``kspace`` from the unshifted to the centred convention along ``axes``."""
    return compute_fft(compute_fft(kspace, axes, False, inverse=True), axes, True)


@dataclass(frozen=True)
class KSpaceLayout:
    """The conversion between ``(coils, *grid)`` and the operator's ``(depth, coils, H, W)``.

    A fully sampled axis, such as the readout, needs no solving. Its oversampling is cropped
    in advance, and a volume separates into independent slices along it.

    Parameters
    ----------
    grid
        The shape of k-space.
    solved_shape
        The shape of the image that is solved for.
    image_shape
        The shape of the result, a central crop of ``solved_shape``.
    centered
        Whether the zero frequency is at ``size // 2``.
    slice_axis
        The negative axis that indexes slices. For 2-D k-space it is -3, which does not exist.
    encoded_depth
        Whether the slices are coupled, because no axis of the volume is fully sampled.
    """

    grid: Index
    solved_shape: Index
    image_shape: Index
    centered: bool
    slice_axis: int
    encoded_depth: bool

    @classmethod
    def from_masks(
        cls, masks: Iterable[np.ndarray], grid: Index, image_shape: Index, centered: bool
    ) -> Self:
        """Derive the layout from the sampling masks.

        Parameters
        ----------
        masks
            The mask of each frame. They are read only if there is a crop or a volume.
        grid, image_shape, centered
            The fields of those names.
        """
        axes = range(-len(grid), 0)
        fully_sampled_axes = list(axes)
        for mask in masks if len(grid) == 3 or image_shape != grid else ():
            fully_sampled_axes = [
                axis
                for axis in fully_sampled_axes
                if np.array_equal(mask.all(axis), mask.any(axis))
            ]
        solved_shape = tuple(
            image_shape[axis] if axis in fully_sampled_axes else grid[axis] for axis in axes
        )
        is_volume = len(grid) == 3
        return cls(
            grid,
            solved_shape,
            image_shape,
            centered,
            fully_sampled_axes[0] if is_volume and fully_sampled_axes else -3,
            is_volume and not fully_sampled_axes,
        )

    @property
    def axes(self) -> tuple[int, ...]:
        """The transformed axes, as negative indices."""
        return tuple(range(-len(self.grid), 0))

    @property
    def slice_stack_shape(self) -> Index:
        """The depth, height and width in the operator's layout."""
        sizes = list((1, *self.solved_shape)[-3:])
        return (sizes.pop(self.slice_axis), *sizes)

    @property
    def margins(self) -> Index:
        """The offset of the result in the solved image, along each axis."""
        return tuple(
            get_central_slice(*sizes).start
            for sizes in zip(self.solved_shape, self.image_shape, strict=True)
        )

    def to_slice_major(self, values: np.ndarray) -> np.ndarray:
        """Rearrange ``(channels, *spatial)`` ``values`` to ``(depth, channels, H, W)``."""
        return values[None] if len(self.grid) == 2 else np.moveaxis(values, self.slice_axis, 0)

    def from_slice_major(self, slices: np.ndarray) -> np.ndarray:
        """Invert :meth:`to_slice_major`."""
        return slices[0] if len(self.grid) == 2 else np.moveaxis(slices, 0, self.slice_axis)

    def to_slices(self, images: np.ndarray) -> np.ndarray:
        """Crop ``(channels, *grid)`` ``images`` to the solved shape, and put the slices first."""
        return self.to_slice_major(images[get_central_index(self.grid, self.solved_shape)])

    def from_slices(self, slices: np.ndarray) -> np.ndarray:
        """Invert :meth:`to_slices`, with zeros for the cropped pixels."""
        values = self.from_slice_major(slices)
        images = np.zeros((len(values), *self.grid), values.dtype)
        images[get_central_index(self.grid, self.solved_shape)] = values
        return images

    def to_mask(self, mask: np.ndarray) -> np.ndarray:
        """Convert a ``mask`` of shape ``grid`` to the operator's ``(depth, 1, H, W)``."""
        unshifted_mask = np.fft.ifftshift(mask) if self.centered else mask
        return self.to_slice_major(unshifted_mask[None, *map(slice, self.solved_shape)])

    def to_samples(self, kspace: np.ndarray) -> np.ndarray:
        """Convert ``(coils, *grid)`` ``kspace`` to the operator's complex128 samples."""
        values = kspace.astype(np.complex128, copy=False)
        if axes := self._image_domain_axes:
            values = compute_fft(values, axes, self.centered, inverse=True)
        if axes := self._shifted_axes:
            values = np.fft.ifftshift(values, axes)
            values *= self._phase_ramp
        if axes := self._cropped_axes:
            return self.to_slice_major(
                compute_fft(values[get_central_index(self.grid, self.solved_shape)], axes, False)
            )
        return self.to_slices(values)

    def from_samples(self, samples: np.ndarray) -> np.ndarray:
        """Invert :meth:`to_samples`."""
        if axes := self._cropped_axes:
            samples = self.to_slice_major(
                compute_fft(self.from_slice_major(samples), axes, False, inverse=True)
            )
        values = self.from_slices(samples)
        if axes := self._shifted_axes:
            values = np.fft.fftshift(values * self._phase_ramp.conj(), axes)
        return (
            compute_fft(values, self._image_domain_axes, self.centered)
            if self._image_domain_axes
            else values
        )

    @property
    def _slice_axes(self) -> tuple[int, ...]:
        return (self.slice_axis,) if len(self.grid) == 3 and not self.encoded_depth else ()

    @property
    def _cropped_axes(self) -> tuple[int, ...]:
        return tuple(
            axis
            for axis in self.axes
            if self.solved_shape[axis] < self.grid[axis] and axis not in self._slice_axes
        )

    @property
    def _image_domain_axes(self) -> tuple[int, ...]:
        """The axes to which :meth:`to_samples` applies the inverse transform."""
        return self._slice_axes + self._cropped_axes

    @property
    def _shifted_axes(self) -> tuple[int, ...]:
        return tuple(
            axis for axis in self.axes if self.centered and axis not in self._image_domain_axes
        )

    @property
    def _phase_ramp(self) -> np.ndarray:
        """The phase that moves the image's origin from its centre to its corner."""
        phases = [
            np.arange(size) * (size // 2) / size * (axis in self._shifted_axes)
            for axis, size in zip(self.axes, self.grid, strict=True)
        ]
        ramp = np.ones((), complex)
        for phase in phases:
            ramp = np.multiply.outer(ramp, np.exp(-2j * np.pi * phase))
        return ramp
