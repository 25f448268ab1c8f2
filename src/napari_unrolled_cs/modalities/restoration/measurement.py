"""Images and volumes that are blurred, downsampled, incomplete or noisy."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from typing_extensions import override

from napari_unrolled_cs.core.arrays import (
    as_numeric_array,
    format_shape,
    require_finite,
    to_float64,
    validate_axis,
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array, as_sliceable, load_array
from napari_unrolled_cs.core.measurement import Index, Measurement, Preview, Tile
from napari_unrolled_cs.modalities.restoration import optics, tiling
from napari_unrolled_cs.modalities.restoration.psf import get_psf_ndim, validate_psf
from napari_unrolled_cs.modalities.restoration.psf_preparation import PreparedPsf, prepare_psf

MAX_FACTOR = 16
CHANNEL_LABELS = ("c", "channel")
_OPTIONAL_FIELDS = ("gain", "offset", "separate_channels", "keep_defects", "keep_psf", "psf_notes")
"""Stored only where they are set, so that other files and their resume keys do not depend on them."""


@dataclass(frozen=True, eq=False, repr=False)
class Degraded(Measurement):
    """Image restoration: ``y = mask · downsample(psf * x)``.

    This covers deconvolution, super-resolution, inpainting and denoising.

    Parameters
    ----------
    data
        ``(..., H, W)`` or ``(..., Z, H, W)``, and perhaps an axis of channels anywhere. NaN marks
        a missing pixel.
    psf
        The point spread function on the result's grid, with its centre at ``size // 2``. It is
        divided by its sum. A number stands for a Gaussian of that standard deviation. Three axes
        make the data volumes. A list gives one PSF for each channel, and is stored as an array
        ``(channels, Z, H, W)``, with ``Z = 1`` for images.
    factor
        The downsampling factor: the side of the averaged blocks, from 1 to 16. The result has the
        data's size times this.
    mask
        True where measured: ``(H, W)``, or like the data with or without their channels.
    channel_axis
        Three channels are restored together, as colours, and any other number one by one.
        In the result they come just before the spatial axes. Those of volumes are never colours.
    boundary
        ``unknown`` if the scene continues beyond the frame, ``zero`` if it is zero there.
    gain, offset, noise
        The noise variance is ``gain * (signal - offset) + noise**2``, in the data's units. Each is
        estimated for each channel when absent. ``noise`` alone means Gaussian noise.
    separate_channels
        Whether three channels are restored one by one. By default they are if their noise is
        independent and unequal, as in fluorescence.
    keep_defects
        Whether to deblur the data as they are. By default saturated pixels count as lower bounds,
        and single pixels that the PSF rules out are replaced.
    keep_psf
        Whether to use the PSF as it is. By default an origin in the corner, a background and an
        off-centre peak are corrected, and `read` resamples it from another pixel size.
    psf_notes
        What `read` changed in the PSF, for the report.
    reference, geometry, reading, source_files
        The ground truth for metrics, the image's `Geometry`, and the provenance that `read`
        records. These, the four above and ``noise`` are keyword-only.
    """

    kind: ClassVar[str] = "degraded"
    psf: Any = None
    factor: int = 1
    mask: Array | None = None
    channel_axis: int | None = None
    boundary: str = "unknown"
    gain: float | None = None
    offset: float | None = None
    separate_channels: bool | None = field(default=None, kw_only=True)
    keep_defects: bool | None = field(default=None, kw_only=True)
    keep_psf: bool | None = field(default=None, kw_only=True)
    psf_notes: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set_fields(data=as_numeric_array(self.data, "image"))
        self._set_fields(
            channel_axis=validate_axis(self.channel_axis, self.data.shape, "channel_axis"),
            psf=None if self.psf is None else validate_psf(self.psf),
        )
        if len(self.data.shape) < 2 + (self.channel_axis is not None):
            raise Error(
                f"An image needs rows and columns, but this is {format_shape(self.data.shape)}."
            )
        if self.factor not in range(1, MAX_FACTOR + 1):
            raise Error(
                f"The factor must be a whole number from 1 to {MAX_FACTOR}, not {self.factor!r}."
            )
        if self.boundary not in ("unknown", "zero"):
            raise Error(f"The boundary must be 'unknown' or 'zero', not {self.boundary!r}.")
        self._set_fields(factor=int(self.factor))
        self._validate_psf_axes()
        if self.mask is not None:
            self._set_fields(mask=as_numeric_array(self.mask, "mask"))
            if isinstance(self._masks, np.ndarray) and not self.mask.any():
                raise Error("The mask keeps no pixel: it is all zeros.")
        self._validate_detector()
        super().__post_init__()

    @override
    def get_channel_index(self, index: Index) -> int:
        if self.channel_axis is not None:
            return 0 if self._has_colour_frames else index[-1]
        labels = self.geometry.with_ndim(len(self.image_shape)).axis_labels
        for position, label in zip(index, labels, strict=False):
            if label.lower() in CHANNEL_LABELS:
                return position
        return 0

    @override
    def get_stored_fields(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in super().get_stored_fields().items()
            if value is not None or name not in _OPTIONAL_FIELDS
        }

    @property
    @override
    def spatial_ndim(self) -> int:
        return get_psf_ndim(self.psf)

    @cached_property
    def kernels(self) -> np.ndarray:
        """The float64 PSFs with unit sum, ``(1 or channels, *spatial)``; the identity for none."""
        return np.stack([psf / psf.sum() for psf, _ in self._prepared_psfs])

    def get_kernel_index(self, index: Index) -> int:
        """Return the index in `kernels` of the PSF of the frame at ``index``."""
        return self.get_channel_index(index) if len(self._psfs) > 1 else 0

    @property
    def kernel_radii(self) -> list[tuple[int, int]]:
        """The kernel's extent in pixels before and after its centre, for each spatial axis."""
        return [(size - 1 - size // 2, size // 2) for size in self._psfs.shape[1:]]

    @property
    @override
    def stack_shape(self) -> Index:
        return tuple(self._pixels.shape[: -len(self.frame_shape)])

    @property
    @override
    def frame_shape(self) -> Index:
        spatial_shape = (self.factor * extent for extent in self._sample_shape)
        return (*([3] if self._has_colour_frames else []), *spatial_shape)

    @property
    @override
    def padded_shape(self) -> Index:
        paddings = [*[0] * self._has_colour_frames, *map(sum, self._margins)]
        return tuple(map(sum, zip(self.frame_shape, paddings, strict=True)))

    @property
    @override
    def colour_axis(self) -> int | None:
        is_colour = self.channel_axis is not None and self.data.shape[self.channel_axis] == 3
        return len(self.data.shape) - 3 if is_colour and self.spatial_ndim == 2 else None

    @property
    @override
    def notes(self) -> tuple[str, ...]:
        notes = [self.psf_notes] if self.psf_notes else []
        for psf, corrections in self._prepared_psfs:
            notes += corrections
            if abs(psf.sum() - 1) > 1e-3:
                notes.append(f"The PSF was divided by its sum, {psf.sum():.4g}, to keep the flux.")
        return tuple(notes)

    def load_frame_mask(self, index: Index) -> np.ndarray:
        """Return the ``(channels, *spatial)`` valid mask of frame ``index``'s samples."""
        return self._load_values_and_mask(index)[1]

    @override
    def load_frame(self, index: Index) -> np.ndarray:
        values, valid_mask = self._load_values_and_mask(index)
        samples = np.where(valid_mask.reshape(values.shape), to_float64(values), 0)
        return require_finite(samples, "image", index).reshape(valid_mask.shape)

    @override
    def load_frame_arguments(self, index: Index) -> dict[str, Any]:
        mask = None if self.mask is None else load_array(self._masks[index])
        channel_axis = 0 if self._has_colour_frames else None
        data = load_array(self._pixels[index])
        arguments = {"data": data, "mask": mask, "channel_axis": channel_axis}
        if len(self._psfs) > 1:
            arguments["psf"] = self._psfs[self.get_kernel_index(index)]
        return arguments

    @override
    def to_operator_layout(self, image: np.ndarray) -> np.ndarray:
        return np.roll(image, [before for before, _ in self._margins], self._spatial_axes)

    @override
    def from_operator_layout(self, padded_image: np.ndarray) -> np.ndarray:
        """Roll the image to index 0, so that the padding on all sides follows it."""
        return np.roll(padded_image, [-before for before, _ in self._margins], self._spatial_axes)

    @override
    def split_tiles(self, size: int, margin: int) -> list[Tile]:
        return tiling.split_frame(self._get_axis_layouts(), size, margin)

    @override
    def split_box_tiles(self, box: tuple[slice, ...], size: int, margin: int) -> list[Tile] | None:
        if self.spatial_ndim == 2:
            return None
        return tiling.split_frame(self._get_axis_layouts(), size, margin, box)

    def _get_axis_layouts(self) -> list[tiling.AxisLayout]:
        overlaps = tiling.compute_psf_overlaps(self._psfs)
        axes = zip(self._sample_shape, self.kernel_radii, self._margins, overlaps, strict=True)
        return [tiling.AxisLayout(self.factor, *axis) for axis in axes]

    @override
    def to_input_layout(self, samples: np.ndarray) -> np.ndarray:
        planes = samples.reshape(self._pixels.shape)
        if self.channel_axis is None:
            return planes
        return np.moveaxis(planes, -1 - self.spatial_ndim, self.channel_axis)

    @override
    def make_preview(self, data: Array | None = None) -> Preview:
        return Preview(self._pixels if data is None else self._move_channels(data), self.factor)

    @override
    def get_summary(self) -> dict[str, str]:
        descriptions = [format_shape(self._sample_shape)]
        if self.colour_axis is not None:
            descriptions.append("colour")
        if self.psf is not None:
            descriptions.append(f"{format_shape(self._psfs.shape[1:])} PSF")
        if self.factor > 1:
            descriptions.append(f"reduced by {self.factor}")
        if isinstance(self.mask, np.ndarray):
            descriptions.append(f"{1 - np.mean(self.mask != 0):.0%} missing")
        return {"data": ", ".join(descriptions)}

    @override
    def get_report_entries(self) -> dict[str, Any]:
        has_optics = any(channel.numerical_aperture for channel in self.acquisition.channels)
        if self.psf is None or not (self.spatial_ndim == 3 or has_optics):
            return {}
        return optics.describe_kernels(self.kernels, self.geometry)

    def _validate_detector(self) -> None:
        for name in ("gain", "offset"):
            if (value := getattr(self, name)) is None:
                continue
            if not isinstance(value, Real) or not math.isfinite(value):
                raise Error(f"The {name} must be a finite number, not {value!r}.")
            self._set_fields(**{name: float(value)})
        if self.gain is not None and self.gain < 0:
            raise Error(f"The gain must be 0 or more, not {self.gain!r}.")

    def _validate_psf_axes(self) -> None:
        """Check the PSF against the data. A list's channels default to the last stack axis."""
        shape = self.data.shape
        has_channel_psfs = len(self._psfs) > 1
        if self.spatial_ndim == 3 and len(shape) < 3 + (self.channel_axis is not None):
            raise Error(
                f"A psf of {format_shape(self._psfs.shape[1:])} needs data with Z, Y and X axes, "
                f"but they are {format_shape(shape)}. For an image, give one plane of the PSF."
            )
        if self.spatial_ndim == 3 and self.factor > 1:
            raise Error(f"A psf with three axes needs factor=1, got {self.factor}.")
        if has_channel_psfs and self.channel_axis is None and len(shape) > self.spatial_ndim:
            self._set_fields(channel_axis=len(shape) - self.spatial_ndim - 1)
        channel_count = 1 if self.channel_axis is None else shape[self.channel_axis]
        if has_channel_psfs and channel_count != len(self._psfs):
            raise Error(
                f"psf lists {len(self._psfs)} PSFs, but the channel count of the "
                f"{format_shape(shape)} data is {channel_count}. Check channel_axis."
            )

    @property
    def _psfs(self) -> np.ndarray:
        """The PSFs as provided, ``(1 or channels, *spatial)``."""
        if self.psf is None:
            return np.ones((1, 1, 1))
        return np.reshape(self.psf, (-1, *self.psf.shape[-self.spatial_ndim :]))

    @property
    def _sample_shape(self) -> Index:
        return tuple(self._pixels.shape[-self.spatial_ndim :])

    @property
    def _spatial_axes(self) -> Index:
        return tuple(range(-self.spatial_ndim, 0))

    @property
    def _has_colour_frames(self) -> bool:
        return self.colour_axis is not None and not self.separate_channels and len(self._psfs) == 1

    @property
    def _margins(self) -> list[tuple[int, int]]:
        return self.kernel_radii if self.boundary == "unknown" else [(0, 0)] * self.spatial_ndim

    @cached_property
    def _prepared_psfs(self) -> list[PreparedPsf]:
        is_kept = self.keep_psf or self.psf is None
        return [
            PreparedPsf(psf, []) if is_kept else prepare_psf(psf) for psf in to_float64(self._psfs)
        ]

    @cached_property
    def _pixels(self) -> Array:
        return self._move_channels(self.data)

    @cached_property
    def _masks(self) -> Array:
        assert self.mask is not None
        mask = as_sliceable(self.mask)
        shape = tuple(self._pixels.shape)
        if mask.shape == tuple(self.data.shape):
            return self._move_channels(mask)
        ndim = self.spatial_ndim
        if self.channel_axis is not None and mask.shape == shape[: -1 - ndim] + shape[-ndim:]:
            return np.broadcast_to(mask[..., None, *[slice(None)] * ndim], shape)
        if mask.shape not in (shape[-2:], shape[-ndim:]):
            raise Error(
                f"A {format_shape(mask.shape)} mask does not fit a "
                f"{format_shape(self.data.shape)} image."
            )
        return np.broadcast_to(mask, shape)

    def _load_values_and_mask(self, index: Index) -> tuple[np.ndarray, np.ndarray]:
        values = load_array(self._pixels[index])
        valid_mask = ~np.isnan(values)
        if self.mask is not None:
            valid_mask &= require_finite(self._masks[index], "mask", index) != 0
        return values, valid_mask.reshape(-1, *self._sample_shape)

    def _move_channels(self, data: Array) -> Array:
        return (
            data
            if self.channel_axis is None
            else np.moveaxis(as_sliceable(data), self.channel_axis, -1 - self.spatial_ndim)
        )
