"""Cartesian MRI k-space, of one coil or many."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from typing_extensions import override

from napari_unrolled_cs.core.arrays import (
    format_shape,
    get_central_slice,
    require_finite,
)
from napari_unrolled_cs.core.lazy import Array, load_array
from napari_unrolled_cs.core.measurement import Index, Preview, Tile
from napari_unrolled_cs.modalities.mri import fft, validation
from napari_unrolled_cs.modalities.mri.coil_arrays import CoilArrays
from napari_unrolled_cs.modalities.mri.sampling import is_corner_centred
from napari_unrolled_cs.modalities.mri.set_images import pack_set_images, unpack_set_images


@dataclass(frozen=True, eq=False, repr=False)
class KSpace(CoilArrays):
    """Cartesian MRI: ``y_c = mask · F(coil_maps_c · x)``, with an orthonormal FFT ``F``.

    ``noise`` is the standard deviation of a complex sample, so each part has 1/√2 of it.

    Parameters
    ----------
    data
        Complex ``(..., H, W)``. Real data must have one axis of length 2, for the two parts.
    mask
        True where measured. It broadcasts with the data. Inferred from the zeros when absent.
    coil_axis
        The axis of the data that indexes coils. Other leading axes are a stack.
    coil_maps
        Arranged like the data, with or without its stack axes. A run estimates them when
        absent, and its result's measurement has them, with ``maps_estimated``. Those of a
        stack that is streamed are estimated frame by frame, and are not kept.
        Several sets of maps lie along an additional first axis.
    centered
        Whether the zero frequency and the image's origin lie at ``size // 2``, and not at 0.
    real
        Whether the object is known to be real.
    ndim
        How many of the last axes are transformed: 2 for slices, 3 for a volume.
    shape
        The central part of the image to keep, if the field of view was oversampled.
    noise_covariance
        ``(coils, coils)``, from a noise scan. The data are whitened with it. Its scale is
        not used, since scanners often record the noise with another gain.
    calibration
        K-space, arranged like the data, from which to estimate the maps instead of the data.
    affine
        4×4, from the image's row, column and slice to millimetres right, anterior and superior.
    map_sets
        The number of sets of coil maps: 1, or 2 for an object that wraps around the field of
        view. By default all provided sets are used, and a second is estimated only if needed.
        The image of several sets is their root sum of squares, with the phase of the first.
    keep_defects
        Whether to use spikes as they are, uncorrected.
    maps_estimated, wrapping_detected
        Whether a run estimated ``coil_maps``, and whether it found a second set necessary.
    noise, reference, geometry, reading, source_files
        Keyword-only: the noise standard deviation in the data's units, the ground truth for
        metrics, the image's `Geometry`, and the provenance that `read` records.
    """

    kind: ClassVar[str] = "mri"

    @cached_property
    def layout(self) -> fft.KSpaceLayout:
        """The conversion of a frame to the operator's slices."""
        masks = (
            map(self._load_grid_mask, np.ndindex(self.stack_shape))
            if self.mask is None
            else [self.mask]
        )
        return fft.KSpaceLayout.from_masks(masks, self.grid, self.frame_shape, self.centered)

    @property
    @override
    def padded_shape(self) -> Index:
        depth, height, width = self.layout.slice_stack_shape
        return depth * self.set_count, 1 if self.real else 2, height, width

    @property
    def looks_centered(self) -> bool:
        """Whether the first frame's energy is not concentrated at the corner."""
        return not is_corner_centred(
            np.abs(self.load_coil_frame((0,) * len(self.stack_shape))).sum(axis=0)
        )

    @property
    @override
    def is_complex(self) -> bool:
        return not self.real

    @property
    @override
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.maps_estimated or (self.coils > 1 and self.coil_maps is None):
            notes.append("The coil maps were estimated with ESPIRiT.")
        if self.set_count > 1:
            reason = "The object wraps around the field of view. " if self.wrapping_detected else ""
            notes.append(
                f"{reason}The image is the root sum of squares over {self.set_count} sets of coil "
                "maps. Give map_sets=1 (--map-sets 1) to use one set."
            )
        if self.has_unmeasured_samples:
            notes.append("The mask includes samples that are exactly zero. Omit mask= to infer it.")
        return tuple(notes)

    @property
    @override
    def supports_pedestal(self) -> bool:
        return self.set_count == 1

    @cached_property
    def has_unmeasured_samples(self) -> bool:
        """Whether the mask includes samples that the first frame evidently lacks."""
        if self.mask is None:
            return False
        index = (0,) * len(self.stack_shape)
        nonzero = np.asarray(self.load_coil_frame(index).any(axis=0))
        mask = self._load_grid_mask(index)
        if not self.centered:
            nonzero = np.fft.fftshift(nonzero)
            mask = np.fft.fftshift(mask)
        return validation.is_mask_contradicted(mask, nonzero)

    @override
    def get_stored_fields(self) -> dict[str, Any]:
        """Omit the defaults of fields that older files lack, so that their hashes still match."""
        return {
            name: value
            for name, value in super().get_stored_fields().items()
            if name not in ("map_sets", "wrapping_detected", "keep_defects") or value
        }

    @override
    def get_init_arguments(self) -> dict[str, Any]:
        arguments = super().get_init_arguments()
        arguments.pop("wrapping_detected", None)
        if arguments.pop("maps_estimated"):
            arguments["coil_maps"] = None
        return arguments

    @override
    def load_frame_arguments(self, index: Index) -> dict[str, Any]:
        sources = {"data": self.data, "calibration": self.calibration}
        arrays = {
            name: load_array(self._to_coil_layout(array, name)[index])
            for name, array in sources.items()
            if array is not None
        }
        if sets := [load_array(maps[index]) for maps in self.coil_map_sets]:
            arrays["coil_maps"] = np.stack(sets) if len(sets) > 1 else sets[0]
        return arrays | {
            "coil_axis": 0,
            "mask": None if self.mask is None else self._load_grid_mask(index),
        }

    @override
    def with_frame_arguments(self, arguments: dict[str, Any]) -> Self:
        measurement = super().with_frame_arguments(arguments)
        measurement._set_fields(layout=self.layout)  # it depends on the masks of all frames
        return measurement

    @override
    def load_frame(self, index: Index) -> np.ndarray:
        """Return ``(depth, coils, H, W)`` as the operator measures it."""
        return self.layout.to_samples(self.load_coil_frame(index))

    def load_frame_mask(self, index: Index) -> np.ndarray:
        """Return the sampling mask of frame ``index``, in the operator's layout."""
        return self.layout.to_mask(self._load_grid_mask(index))

    def load_frame_maps(self, index: Index) -> np.ndarray | None:
        """Return the coil maps of frame ``index`` in the operator's layout, if there are any."""
        if self.coil_maps is None:
            return None
        return self.arrange_map_sets(
            require_finite(maps[index], "coil maps", index) for maps in self.coil_map_sets
        )

    def arrange_map_sets(self, sets: Iterable[np.ndarray]) -> np.ndarray:
        """Convert ``sets`` of ``(coils, *grid)`` to ``(depth, coils, [sets,] H, W)``."""
        slices = [self.layout.to_slices(maps) for maps in sets]
        return slices[0] if len(slices) == 1 else np.stack(slices, axis=2)

    @override
    def to_operator_layout(self, image: np.ndarray) -> np.ndarray:
        if self.set_count == 1:
            return self._split_parts(image)
        images = [self._split_parts(each) for each in unpack_set_images(image, self.set_count)]
        return np.stack(images, axis=1).reshape(self.padded_shape)

    @override
    def from_operator_layout(self, padded_image: np.ndarray) -> np.ndarray:
        """Return the image. With several sets of maps, their images follow in further rows."""
        count = self.set_count
        if count == 1:
            return self._join_parts(padded_image)
        images = np.stack([self._join_parts(padded_image[index::count]) for index in range(count)])
        return pack_set_images(images.astype(np.result_type(images, np.float32), copy=False))

    @override
    def split_tiles(self, size: int, margin: int) -> list[Tile]:
        """Return one tile per independent slice. Every sample depends on its whole slice."""
        depth = self.layout.slice_stack_shape[0]
        step = depth if self.layout.encoded_depth else 1
        slice_region = [slice(0, extent) for extent in self.padded_shape[1:]]
        tiles = []
        for start in range(0, depth, step):
            region = (slice(start * self.set_count, (start + step) * self.set_count), *slice_region)
            tiles.append(Tile((slice(start, start + step),), region, region))
        return tiles

    @override
    def to_input_layout(self, samples: np.ndarray) -> np.ndarray:
        frames = [
            self.layout.from_samples(samples[index]) for index in np.ndindex(self.stack_shape)
        ]
        return self.with_coil_axis(np.stack(frames))

    @override
    def make_preview(self, data: Array | None = None) -> Preview:
        """Return the root sum of squares over coils; for the data, on a logarithmic scale."""
        values = (
            self._coil_data * self._coil_mask
            if data is None
            else self._to_coil_layout(data, "data")
        )
        magnitude = np.sqrt(np.square(np.abs(values), dtype=np.float64).sum(axis=-self.ndim - 1))
        if data is None:
            first_frame = load_array(magnitude[(0,) * len(self.stack_shape)])
            nonzero = first_frame[first_frame > 0]
            magnitude = np.log1p(magnitude / (np.median(nonzero) if nonzero.size else 1))
        row_shift, column_shift = (
            -get_central_slice(*sizes).start
            for sizes in zip(self.grid[-2:], self.frame_shape[-2:], strict=True)
        )
        return Preview(magnitude.astype(np.float32), shift=(row_shift, column_shift))

    @override
    def make_auxiliary_previews(self) -> dict[str, Array]:
        """Return the sampling mask and the first coil's phase."""
        first_coil = self._coil_data[(..., 0, *[slice(None)] * self.ndim)]
        mask = (self._coil_data != 0).any(axis=-self.ndim - 1) if self.mask is None else self.mask
        return {"mask": np.broadcast_to(mask, first_coil.shape), "phase": np.angle(first_coil)}

    @override
    def get_summary(self) -> dict[str, str]:
        summary = {"k-space": format_shape(self.grid)}
        if self.coils > 1:
            summary["k-space"] += f", {self.coils} coils"
        if not self.centered:
            summary["k-space"] += ", zero frequency in the corner"
        if self.mask is not None:
            summary["sampling"] = f"{self.mask.mean():.1%}"
        return summary

    def _split_parts(self, image: np.ndarray) -> np.ndarray:
        parts = image[None] if self.real else np.stack([image.real, image.imag])
        return self.layout.to_slice_major(np.roll(parts, self.layout.margins, self.layout.axes))

    def _join_parts(self, slices: np.ndarray) -> np.ndarray:
        """Join the real and imaginary parts, and roll the central crop to index 0."""
        parts = self.layout.from_slice_major(slices)
        image = parts[0] if self.real else parts[0] + 1j * parts[1]
        return np.roll(image, np.negative(self.layout.margins), self.layout.axes)
