"""The arrays of Cartesian k-space: their validation, and their axes of coils and of map sets."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from typing_extensions import override

from napari_unrolled_cs.core.arrays import (
    as_numeric_array,
    format_shape,
    require_finite,
    validate_axis,
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array, as_sliceable, load_array
from napari_unrolled_cs.core.measurement import Index, Measurement
from napari_unrolled_cs.modalities.mri import fft, validation
from napari_unrolled_cs.modalities.mri.sampling import infer_mask


@dataclass(frozen=True, eq=False, repr=False)
class CoilArrays(Measurement):
    """The fields of `KSpace`, which documents them, read as ``(*stack, coils, *grid)``."""

    mask: np.ndarray | None = None
    coil_axis: int | None = None
    coil_maps: Array | None = None
    centered: bool = True
    real: bool = False
    ndim: int = 2
    shape: Index | None = field(default=None, kw_only=True)
    noise_covariance: np.ndarray | None = field(default=None, kw_only=True)
    calibration: Array | None = field(default=None, kw_only=True)
    affine: np.ndarray | None = field(default=None, kw_only=True)
    map_sets: int | None = field(default=None, kw_only=True)
    keep_defects: bool | None = field(default=None, kw_only=True)
    maps_estimated: bool = field(default=False, kw_only=True)
    wrapping_detected: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.ndim not in (2, 3):
            raise Error(f"ndim must be 2 for slices or 3 for a volume, not {self.ndim!r}.")
        provided_data = as_numeric_array(self.data, "k-space", "iufc")
        data, coil_axis = fft.join_complex_parts(provided_data, self.coil_axis)
        if coil_axis is None and self.coil_maps is not None and len(data.shape) > self.ndim:
            coil_axis = -self.ndim - 1
        self._set_fields(
            data=data, ndim=int(self.ndim), centered=bool(self.centered), real=bool(self.real)
        )
        self._set_fields(coil_axis=validate_axis(coil_axis, data.shape, "coil_axis"))
        if len(data.shape) < self.ndim + (coil_axis is not None):
            raise Error(
                f"K-space of shape {format_shape(data.shape)} has too few axes for "
                f"{self.ndim} of frequency"
                + (" and one of coils." if coil_axis is not None else ".")
            )
        if self.shape is not None:
            self._set_fields(shape=validation.validate_crop(self.shape, self.grid))
        if self.mask is not None:
            self._set_fields(
                mask=validation.validate_mask(
                    self.mask, self.stack_shape, self.grid, self.coil_axis
                )
            )
        elif isinstance(data, np.ndarray):
            self._set_fields(mask=self.sampling_mask)
        for name in ("coil_maps", "calibration"):
            if (value := getattr(self, name)) is not None:
                self._set_fields(**{name: as_numeric_array(value, name.replace("_", " "), "biufc")})
        if self.calibration is not None:
            self._to_coil_layout(self.calibration, "calibration")  # validates the shape
        self._validate_map_sets()
        for name, size in (("noise_covariance", self.coils), ("affine", 4)):
            if (value := getattr(self, name)) is not None:
                matrix = validation.validate_square_matrix(value, size, name.replace("_", " "))
                self._set_fields(**{name: matrix})
        super().__post_init__()

    @property
    def coils(self) -> int:
        """The number of coils."""
        return 1 if self.coil_axis is None else int(self.data.shape[self.coil_axis])

    @cached_property
    def grid(self) -> Index:
        """The shape of one coil's k-space in one frame."""
        return self._remove_coil_axis(self.data.shape)[-self.ndim :]

    @cached_property
    def sampling_mask(self) -> np.ndarray:
        """The mask, provided or inferred. It has stack axes only if the frames differ."""
        if self.mask is not None:
            return self.mask
        frames = (load_array(self._coil_data[index]) for index in np.ndindex(self.stack_shape))
        masks = np.stack([infer_mask(frame) for frame in frames])
        return (
            masks[0] if np.all(masks == masks[0]) else masks.reshape(self.stack_shape + self.grid)
        )

    @property
    def set_count(self) -> int:
        """The number of sets of coil maps in use."""
        if self.coil_maps is not None:
            return len(self.coil_map_sets)
        return self.map_sets or (2 if self.wrapping_detected else 1)

    @cached_property
    def coil_map_sets(self) -> list[Array]:
        """Each set of maps that is in use, as ``(*stack, coils, *grid)``.

        A first axis that fits both the stack and the sets is the stack, unless ``map_sets``
        equals its length.
        """
        if self.coil_maps is None:
            return []
        maps = as_sliceable(self.coil_maps)
        frame_shapes = [(self.coils, *self.grid), (*self.grid, self.coils)]
        set_shapes = [tuple(self.data.shape), self.stack_shape + frame_shapes[0], *frame_shapes]
        has_set_axis = (
            maps.shape[1:] in set_shapes
            and maps.shape[0] <= self.coils
            and (maps.shape not in set_shapes or maps.shape[0] == self.map_sets)
        )
        sets = [maps[index] for index in range(maps.shape[0])] if has_set_axis else [maps]
        return [self._to_coil_layout(each, "coil maps") for each in sets[: self.map_sets]]

    @property
    def stacked_coil_maps(self) -> Array:
        """The first set of maps as ``(*stack, coils, *grid)``."""
        return self.coil_map_sets[0]

    @property
    @override
    def stack_shape(self) -> Index:
        return self._remove_coil_axis(self.data.shape)[: -self.ndim]

    @property
    @override
    def frame_shape(self) -> Index:
        return self.shape or self.grid

    def load_coil_frame(self, index: Index) -> np.ndarray:
        """Read frame ``index`` as ``(coils, *grid)``, with zeros at unsampled frequencies."""
        values = require_finite(self._coil_data[index], "k-space", index)
        return values if self.mask is None else values * self._load_grid_mask(index)

    def load_calibration_frame(self, index: Index) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``(coils, *grid)`` calibration data of frame ``index``, and their mask."""
        if self.calibration is None:
            return self.load_coil_frame(index), self._load_grid_mask(index)
        values = require_finite(
            self._to_coil_layout(self.calibration, "calibration")[index], "calibration", index
        )
        return values, infer_mask(values)

    def with_coil_axis(self, frames: np.ndarray) -> np.ndarray:
        """Rearrange ``frames``, of shape ``(frames, coils, *grid)``, like the data."""
        stack = frames.reshape(*self.stack_shape, self.coils, *self.grid)
        if self.coil_axis is None:
            return stack.squeeze(-self.ndim - 1)
        return np.moveaxis(stack, -self.ndim - 1, self.coil_axis)

    def _validate_map_sets(self) -> None:
        if self.map_sets is not None:
            if not isinstance(self.map_sets, int | np.integer) or self.map_sets < 1:
                raise Error(f"map_sets must be a positive integer, got {self.map_sets!r}.")
            self._set_fields(map_sets=int(self.map_sets))
        if self.coil_maps is None:
            max_count = min(self.coils, 2)
            reason = f"ESPIRiT estimates at most {max_count} from {self.coils} coil(s)"
        else:
            max_count = len(self.coil_map_sets)
            reason = f"coil_maps of shape {format_shape(self.coil_maps.shape)} has {max_count}"
        if (self.map_sets or 1) > max_count:
            raise Error(f"map_sets={self.map_sets} requests too many sets: {reason}.")

    @cached_property
    def _coil_data(self) -> Array:
        return self._to_coil_layout(self.data, "k-space")

    @property
    def _coil_mask(self) -> Array:
        if self.mask is None:
            return True
        return np.expand_dims(
            np.broadcast_to(self.mask, self.stack_shape + self.grid), -self.ndim - 1
        )

    def _load_grid_mask(self, index: Index) -> np.ndarray:
        if self.mask is None:
            return infer_mask(load_array(self._coil_data[index]))
        return np.broadcast_to(self.mask, self.stack_shape + self.grid)[index]

    def _remove_coil_axis(self, shape: Index) -> Index:
        return tuple(np.delete(shape, [] if self.coil_axis is None else self.coil_axis).tolist())

    def _to_coil_layout(self, array: Array, name: str) -> Array:
        """Return ``(*stack, coils, *grid)`` of an array that is like the data, or like one frame."""
        values = as_sliceable(array)
        target_axis = -self.ndim - 1
        expected_shape = (*self.stack_shape, self.coils, *self.grid)
        if values.shape == tuple(self.data.shape) and self.coil_axis is not None:
            return np.moveaxis(values, self.coil_axis, target_axis)
        if self.coil_axis is None and values.shape in (self.grid, tuple(self.data.shape)):
            values = values[(..., None, *[slice(None)] * self.ndim)]
        elif values.shape == (*self.grid, self.coils) != expected_shape[target_axis:]:
            values = np.moveaxis(values, -1, 0)
        if values.shape not in (expected_shape, expected_shape[target_axis:]):
            raise Error(
                f"The {name} ({format_shape(array.shape)}) must be shaped like the k-space "
                f"({format_shape(self.data.shape)}), or {format_shape(expected_shape[target_axis:])}."
            )
        return np.broadcast_to(values, expected_shape)
