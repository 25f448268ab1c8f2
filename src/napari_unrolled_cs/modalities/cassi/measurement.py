"""Coded snapshots: hyperspectral (CASSI) and video."""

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
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array, as_sliceable, load_array
from napari_unrolled_cs.core.measurement import Index, Measurement, Preview, Tile
from napari_unrolled_cs.core.tiling import split_range
from napari_unrolled_cs.core.wavelengths import STANDARD_WAVELENGTHS, validate_wavelengths
from napari_unrolled_cs.modalities.cassi.dispersion import compute_total_shift
from napari_unrolled_cs.modalities.cassi.mask_layout import infer_mask_layout


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(Measurement):
    """A coded snapshot (CASSI, or video): ``y = Σ_b shift(mask_b · x_b, b · step)``.

    Parameters
    ----------
    data
        ``(..., H, W + ⌈|step|·(bands − 1)⌉)``; along the rows instead if ``axis`` says so.
    mask
        ``(H, W)``, or one for each band, first or last. Masks as large as the snapshot are
        taken as shifted already, and are used as they are.
    step
        In pixels, whole or fractional. With a positive step the first band lies at the
        start of the axis, and with a negative one at its end. 0 is video.
    wavelengths
        In nm. 28 dispersed bands get the field's standard list when absent.
    axis
        The axis of dispersion: -1 (or 1) for columns, -2 (or 0) for rows.
    wavelengths_assumed
        Whether ``wavelengths`` is that standard list, and was not provided.
    align_mask
        Whether a run registers the mask to the snapshot, which
        shifts and blurs it by up to a pixel. Video is never aligned.
    mask_kernel
        The 3×3 weights of that correction. A result's measurement has the estimated ones.
    measured
        Like the data or like one snapshot: false at invalid pixels, such as hot pixels.
    noise, reference, geometry, reading, source_files
        Keyword-only: the noise standard deviation in the data's units, the ground truth for
        metrics, the image's `Geometry`, and the provenance that `read` records.
    """

    kind: ClassVar[str] = "cassi"
    needs_joint_prior: ClassVar[bool] = True
    mask: np.ndarray
    step: float = 2
    wavelengths: np.ndarray | None = None
    axis: int = -1
    wavelengths_assumed: bool = field(default=False, kw_only=True)
    align_mask: bool = field(default=True, kw_only=True)
    mask_kernel: np.ndarray | None = field(default=None, kw_only=True)
    measured: Array | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        mask = require_finite(as_numeric_array(self.mask, "mask"), "mask").copy()
        mask.flags.writeable = False
        self._set_fields(data=as_numeric_array(self.data, "data"), mask=mask)
        if len(self.data.shape) < 2:
            raise Error(
                f"A snapshot needs rows and columns, but the data are {format_shape(self.data.shape)}."
            )
        if not isinstance(self.step, Real) or not np.isfinite(self.step):
            raise Error(f"The step must be a number of pixels, not {self.step!r}.")
        if self.axis not in (-2, -1, 0, 1):
            raise Error(
                f"The axis of dispersion must be -1 (columns) or -2 (rows), not {self.axis!r}."
            )
        self._set_fields(
            step=float(self.step) if self.step % 1 else int(self.step), axis=int(self.axis)
        )
        if self.wavelengths is not None:
            self._set_fields(wavelengths=validate_wavelengths(self.wavelengths))
        band_count = self.bands  # this validates the shapes
        if self.wavelengths is not None and len(self.wavelengths) != band_count:
            raise Error(f"There are {len(self.wavelengths)} wavelengths for {band_count} bands.")
        if self.wavelengths is None and band_count == len(STANDARD_WAVELENGTHS) and self.step:
            self._set_fields(
                wavelengths=validate_wavelengths(STANDARD_WAVELENGTHS), wavelengths_assumed=True
            )
        if self.mask_kernel is not None:
            self._set_fields(
                mask_kernel=require_finite(
                    as_numeric_array(self.mask_kernel, "mask kernel"), "mask kernel"
                )
            )
            if self.mask_kernel.shape != (3, 3):
                raise Error(
                    f"The mask kernel must be 3×3, not {format_shape(self.mask_kernel.shape)}."
                )
        if self.measured is not None:
            self._set_fields(measured=as_numeric_array(self.measured, "map of measured pixels"))
            if tuple(self.measured.shape) not in (self.data.shape, self.data.shape[-2:]):
                raise Error(
                    f"The map of measured pixels is {format_shape(self.measured.shape)}, "
                    f"but the data are {format_shape(self.data.shape)}."
                )
        if not mask.any():
            raise Error("The mask lets no light through: it is all zeros.")
        super().__post_init__()

    @property
    def bands(self) -> int:
        """The number of spectral bands, or of video frames, in one snapshot."""
        return self._mask_layout[0]

    @property
    def is_video(self) -> bool:
        """Whether the snapshot encodes video frames: no dispersion and no wavelengths."""
        return self.step == 0 and self.wavelengths is None

    @property
    def is_shifted(self) -> bool:
        """Whether the masks are in detector coordinates, with the dispersion applied."""
        return bool(self.step) and self.operator_mask.shape[-1] == self._operator_snapshot_shape[1]

    @cached_property
    def operator_mask(self) -> np.ndarray:
        """The ``(1 or bands, H, W)`` mask in the operator's layout, after ``mask_kernel``."""
        planes = self._mask_layout[1]
        if self.mask_kernel is not None:
            from scipy.ndimage import correlate

            planes = correlate(to_float64(planes), self.mask_kernel[None], mode="nearest")
        return self.to_operator_layout(planes)

    @property
    @override
    def band_wavelengths(self) -> np.ndarray | None:
        return self.wavelengths

    @property
    @override
    def band_label(self) -> str:
        return "frame" if self.is_video else "band"

    @property
    @override
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.wavelengths_assumed:
            notes.append("No wavelengths were given, so the field's standard 28 are assumed.")
        if (kernel := self.mask_kernel) is not None:
            row_shift, column_shift = (kernel.sum(axis=axis) @ [1, 0, -1] for axis in (1, 0))
            notes.append(
                f"To fit the data, the mask was blurred and moved by {row_shift:.2f} rows "
                f"and {column_shift:.2f} columns."
            )
        return tuple(notes)

    @property
    @override
    def stack_shape(self) -> Index:
        return tuple(self.data.shape[:-2])

    @property
    @override
    def padded_shape(self) -> Index:
        height, width = self._operator_snapshot_shape
        return self.bands, height, width - compute_total_shift(self.bands, self.step)

    @property
    @override
    def frame_shape(self) -> Index:
        band_count, height, width = self.padded_shape
        return (band_count, width, height) if self._is_vertical else (band_count, height, width)

    @override
    def get_init_arguments(self) -> dict[str, Any]:
        arguments = super().get_init_arguments()
        del arguments["mask_kernel"]
        if arguments.pop("wavelengths_assumed"):
            arguments["wavelengths"] = None
        return arguments

    @override
    def to_operator_layout(self, image: np.ndarray) -> np.ndarray:
        """Transpose and flip an image or a snapshot so that bands shift to the right."""
        transposed = image.swapaxes(-2, -1) if self._is_vertical else image
        return transposed[..., ::-1] if self.step < 0 else transposed

    @override
    def from_operator_layout(self, padded_image: np.ndarray) -> np.ndarray:
        mirrored = padded_image[..., ::-1] if self.step < 0 else padded_image
        return mirrored.swapaxes(-2, -1) if self._is_vertical else mirrored

    @override
    def load_frame(self, index: Index) -> np.ndarray:
        values = load_array(self.data[index])
        if (valid_mask := self.load_frame_mask(index)) is not None:
            values = np.where(self.from_operator_layout(valid_mask), values, 0)
        return self.to_operator_layout(to_float64(require_finite(values, "snapshot", index)))

    def load_frame_mask(self, index: Index) -> np.ndarray | None:
        """Return the valid mask of frame ``index``'s samples, or None if all are valid."""
        if self.measured is None:
            return None
        valid_mask = load_array(self.measured[index[: len(self.measured.shape) - 2]]) != 0
        return None if valid_mask.all() else self.to_operator_layout(valid_mask)

    @override
    def load_frame_arguments(self, index: Index) -> dict[str, Any]:
        valid_mask = self.load_frame_mask(index)
        return super().load_frame_arguments(index) | {
            "measured": None if valid_mask is None else self.from_operator_layout(valid_mask)
        }

    @override
    def split_tiles(self, size: int, margin: int) -> list[Tile]:
        """Split into strips along the dispersion, which contain all samples of their pixels."""
        _, height, width = self.padded_shape
        columns = slice(0, width)
        return [
            Tile((rows,), (rows, columns), (core, columns))
            for rows, core in split_range(height, size, margin)
        ]

    @override
    def to_input_layout(self, samples: np.ndarray) -> np.ndarray:
        return self.from_operator_layout(samples)

    @override
    def make_preview(self, data: Array | None = None) -> Preview:
        """Centre the snapshot on the image. A stack gets a band axis of length 1."""
        pixels = self.data if data is None else data
        if self.stack_shape:
            pixels = as_sliceable(pixels)[..., None, :, :]
        offset = -compute_total_shift(self.bands, self.step) / 2
        return Preview(pixels, shift=(offset, 0) if self._is_vertical else (0, offset))

    @override
    def get_summary(self) -> dict[str, str]:
        snapshot_text = format_shape(self.data.shape)
        if self.step:
            direction = "rows" if self._is_vertical else "columns"
            snapshot_text += f", step {self.step:g} along the {direction}"
        band_text = str(self.bands)
        if self.wavelengths is not None:
            band_text += f", {self.wavelengths.min():g} to {self.wavelengths.max():g} nm"
        return {"snapshot": snapshot_text, f"{self.band_label}s": band_text}

    @property
    def _is_vertical(self) -> bool:
        return self.axis in (-2, 0)

    @property
    def _operator_snapshot_shape(self) -> tuple[int, int]:
        """The snapshot's height and width in the operator's layout."""
        height, width = self.data.shape[-2:]
        return (width, height) if self._is_vertical else (height, width)

    @cached_property
    def _mask_layout(self) -> tuple[int, np.ndarray]:
        """The band count, and the mask with its bands first."""
        wavelength_count = None if self.wavelengths is None else len(self.wavelengths)
        snapshot_shape = tuple(self.data.shape[-2:])
        return infer_mask_layout(
            self.mask, snapshot_shape, self.step, self._is_vertical, wavelength_count
        )
