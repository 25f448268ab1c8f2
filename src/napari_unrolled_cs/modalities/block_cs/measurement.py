"""Measurements of block compressive cameras and single-pixel cameras."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from operator import index as as_integer
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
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
from napari_unrolled_cs.core.tiling import split_range
from napari_unrolled_cs.modalities.block_cs import patterns
from napari_unrolled_cs.modalities.block_cs.blocks import from_blocks


@dataclass(frozen=True, eq=False, repr=False)
class BlockCS(Measurement):
    """Block compressed sensing: ``y = Φ x`` for each B×B block ``x`` of an image.

    Parameters
    ----------
    data
        ``(..., block rows, block columns, M)``. A vector is one block: a single-pixel
        camera. ``(blocks, M)`` needs ``shape`` to determine the block grid.
    matrix
        Φ, ``(M, B·B)``, for blocks flattened by rows; or the patterns, ``(M, B, B)``.
    shape
        The height and width to which the result is cropped.
    channel_axis
        The axis of the data that holds colours or other channels.
    pairs
        Whether readings alternate between positive and negative patterns, and are to be
        subtracted, which cancels ambient light. Detected from the matrix when absent.
    keep_defects
        Keyword-only: whether to use clipped readings and outliers as they are, uncorrected.
    noise, reference, geometry, reading, source_files
        Keyword-only: the noise standard deviation in the data's units, the ground truth for
        metrics, the image's `Geometry`, and the provenance that `read` records.
    """

    kind: ClassVar[str] = "block-cs"
    matrix: np.ndarray
    shape: tuple[int, int] | None = None
    channel_axis: int | None = None
    pairs: bool | None = None
    keep_defects: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set_fields(data=as_numeric_array(self.data, "data"))
        self._set_fields(matrix=validate_matrix(self.matrix))
        if not self.data.shape:
            raise Error("The data must be an array, not a single number.")
        if self.shape is not None:
            self._set_fields(shape=_validate_shape(self.shape))
        self._set_fields(
            channel_axis=validate_axis(self.channel_axis, self.data.shape, "channel_axis")
        )
        if self.channel_axis is not None and len(self.data.shape) < 2:
            raise Error("channel_axis does not fit data that are one vector.")
        self._validate_reading_count()
        if not self.sensing_matrix.any():
            raise Error("The matrix measures nothing: it is all zeros, or its pairs cancel.")
        if any(
            size > limit for size, limit in zip(self.frame_shape, self.padded_shape, strict=True)
        ):
            raise Error(
                f"The shape {format_shape(self.frame_shape)} is larger than the "
                f"{format_shape(self.padded_shape)} pixels that the blocks cover."
            )
        super().__post_init__()

    @property
    def block_size(self) -> int:
        """The side B of a block, in pixels."""
        return math.isqrt(self.matrix.shape[1])

    @property
    def ratio(self) -> float:
        """The sampling ratio, in measurements per pixel. A pair of readings counts as one."""
        return len(self.sensing_matrix) / self.block_size**2

    @cached_property
    def sensing_matrix(self) -> np.ndarray:
        """The float64 matrix of :meth:`load_frame`'s samples: the differences of any pairs."""
        matrix = to_float64(self.matrix)
        if self._pairing and len(matrix) == self._readings.shape[-1]:
            return np.asarray(matrix[self._pairing[0]] - matrix[self._pairing[1]])
        return matrix

    @property
    @override
    def sample_noise(self) -> float | None:
        return self.noise and self.noise * (math.sqrt(2) if self._pairing else 1)

    @property
    @override
    def stack_shape(self) -> Index:
        return tuple(self._readings.shape[:-3])

    @property
    @override
    def padded_shape(self) -> Index:
        return tuple(count * self.block_size for count in self._readings.shape[-3:-1])

    @property
    @override
    def frame_shape(self) -> Index:
        return self.shape or self.padded_shape

    @property
    @override
    def colour_axis(self) -> int | None:
        if self.channel_axis is None or self.data.shape[self.channel_axis] != 3:
            return None
        return self._channel_axes[1]

    @property
    def readings_axis(self) -> int:
        """The axis of the data that indexes a block's readings."""
        last_axis = len(self.data.shape) - 1
        return last_axis - (self._is_column_vector or self.channel_axis in (-1, last_axis))

    @override
    def get_stored_fields(self) -> dict[str, Any]:
        """Omit ``keep_defects`` unless it is set, so that the hashes of older files still match."""
        stored_fields = super().get_stored_fields()
        if self.keep_defects is None:
            del stored_fields["keep_defects"]
        return stored_fields

    @override
    def load_frame_arguments(self, index: Index) -> dict[str, Any]:
        return {"data": load_array(self._readings[index]), "channel_axis": None}

    @override
    def load_frame(self, index: Index) -> np.ndarray:
        """Return ``(block rows, block columns, M)``, with the readings of each pair subtracted."""
        return self.subtract_pairs(self.load_readings(index))

    def load_readings(self, index: Index) -> np.ndarray:
        """Return the detector's ``(block rows, block columns, readings)`` of frame ``index``."""
        return to_float64(require_finite(self._readings[index], "measurement", index))

    def subtract_pairs(self, readings: np.ndarray) -> np.ndarray:
        """Return the differences of the pairs along the last axis of ``readings``, if any."""
        if not self._pairing:
            return readings
        positive, negative = self._pairing
        return np.asarray(readings[..., positive] - readings[..., negative])

    @override
    def split_tiles(self, size: int, margin: int) -> list[Tile]:
        block_size = self.block_size
        row_spans, column_spans = (
            split_range(block_count, max(1, size // block_size), math.ceil(margin / block_size))
            for block_count in self._readings.shape[-3:-1]
        )

        def to_pixels(*spans: slice) -> tuple[slice, ...]:
            return tuple(slice(span.start * block_size, span.stop * block_size) for span in spans)

        return [
            Tile((rows, columns), to_pixels(rows, columns), to_pixels(core_rows, core_columns))
            for rows, core_rows in row_spans
            for columns, core_columns in column_spans
        ]

    @override
    def to_input_layout(self, samples: np.ndarray) -> np.ndarray:
        if self._is_column_vector:
            return samples.reshape(-1, 1)
        channels_first = samples.reshape(*self._move_channels_first(self.data).shape[:-1], -1)
        source, destination = self._channel_axes
        return np.moveaxis(channels_first, destination, source)

    @override
    def make_preview(self, data: Array | None = None) -> Preview:
        """Arrange each block's readings as a square at the block's position."""
        values = as_sliceable(self._readings if data is None else self._to_block_grid(data))
        side = math.ceil(math.sqrt(values.shape[-1]))
        padding = [(0, 0)] * (values.ndim - 1) + [(0, side**2 - values.shape[-1])]
        return Preview(from_blocks(np.pad(values, padding, "edge")), self.block_size / side)

    @override
    def get_summary(self) -> dict[str, str]:
        unit = "pairs" if self._pairing else "values"
        return {
            "blocks": f"{format_shape(self._readings.shape[-3:-1])} of {self.block_size}² pixels",
            "sampling": f"{len(self.sensing_matrix)} {unit} a block ({self.ratio:.1%})",
        }

    @cached_property
    def _pairing(self) -> patterns.Pairing | None:
        detected = None if self.pairs is False else patterns.find_pairs(self.matrix)
        return detected or (patterns.INTERLEAVED if self.pairs else None)

    @cached_property
    def _readings(self) -> Array:
        return self._to_block_grid(self.data)

    @property
    def _is_column_vector(self) -> bool:
        """Whether the data are one block's vector as MATLAB stores it."""
        return self.channel_axis is None and self.data.shape[1:] == (1,) and len(self.matrix) > 1

    @property
    def _channel_axes(self) -> tuple[int, int]:
        """The channel axis of the data, and its position once it precedes the block grid."""
        if self.channel_axis is None:
            return 0, 0
        source = self.channel_axis % len(self.data.shape)
        return source, min(source, max(len(self.data.shape) - 4, 0))

    def _validate_reading_count(self) -> None:
        reading_count = self._readings.shape[-1]
        row_count = len(self.matrix)
        if self.pairs and reading_count % 2:
            raise Error(
                f"Pairs need an even number of readings, but each block has {reading_count}."
            )
        has_two_per_row = reading_count == 2 * row_count
        if reading_count == row_count or (self.pairs and has_two_per_row):
            return
        message = (
            f"The data ({format_shape(self.data.shape)}) have {reading_count} values a block, "
            f"but the matrix ({format_shape(self.matrix.shape)}) has {row_count} rows."
        )
        if has_two_per_row:
            message += " For positive and negative readings, give pairs=True."
        raise Error(message)

    def _move_channels_first(self, data: Array) -> Array:
        source, destination = self._channel_axes
        if source == destination:
            return data
        return np.moveaxis(as_sliceable(data), source, destination)

    def _to_block_grid(self, data: Array) -> Array:
        """Return ``(..., block rows, block columns, readings)``."""
        data = np.asarray(data)[:, 0] if self._is_column_vector else self._move_channels_first(data)
        channel_shape = () if self.channel_axis is None else data.shape[:1]
        block_shape = data.shape[len(channel_shape) : -1]
        if len(block_shape) >= 2:
            return data
        grid_shape = self._infer_grid_shape(math.prod(block_shape))
        return as_sliceable(data).reshape(*channel_shape, *grid_shape, -1)

    def _infer_grid_shape(self, block_count: int) -> Index:
        """Return the grid of a flat list of ``block_count`` blocks."""
        if block_count == 1:
            return 1, 1
        size = self.block_size
        if self.shape is not None:
            minimal_grid = tuple(math.ceil(extent / size) for extent in self.shape)
            ista_net_grid = tuple(extent // size + 1 for extent in self.shape)
            for grid_shape in (minimal_grid, ista_net_grid):
                if math.prod(grid_shape) == block_count:
                    return grid_shape
            if minimal_grid == (1, 1) and self.channel_axis is None:
                return block_count, 1, 1
        raise Error(
            f"Data of shape {format_shape(self.data.shape)} do not say how their {block_count} "
            f"rows lie in the image. For {size}×{size} blocks listed row by row, give the shape "
            f"of an image that has {block_count} of them. For frames of a single-pixel camera, "
            f"give shape=({size}, {size}); for its channels, channel_axis."
        )


def _validate_shape(shape: Any) -> tuple[int, int]:
    try:
        height, width = map(as_integer, shape)
    except (TypeError, ValueError):
        height = width = 0
    if min(height, width) < 1:
        raise Error(
            f"The shape must be two positive whole numbers, height and width, not {shape!r}."
        )
    return height, width


def validate_matrix(matrix: ArrayLike) -> np.ndarray:
    """Return a read-only ``(M, B·B)`` copy of ``matrix``, which may also be ``(M, B, B)``."""
    if isinstance(matrix, str):
        raise Error(f"The matrix must be an array. Get one with sensing_matrix({matrix!r}).")
    rows = require_finite(as_numeric_array(matrix, "matrix"), "matrix").copy()
    if rows.ndim == 3 and rows.shape[1] == rows.shape[2]:
        rows = rows.reshape(len(rows), -1)
    if rows.ndim != 2 or math.isqrt(rows.shape[1]) ** 2 != rows.shape[1]:
        message = (
            f"The matrix is {format_shape(rows.shape)}, but must be M×B² or M×B×B for square "
            "blocks of B×B pixels."
        )
        if rows.ndim == 2 and math.isqrt(len(rows)) ** 2 == len(rows):
            message += " Transpose it."
        raise Error(message)
    rows.flags.writeable = False
    return rows
