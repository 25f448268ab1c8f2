"""A low-resolution or noisy multiband image, with a high-resolution guide."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import override

from napari_unrolled_cs.core.arrays import (
    as_numeric_array,
    format_shape,
    require_finite,
    to_float64,
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array, load_array
from napari_unrolled_cs.core.measurement import Index, Measurement, Preview
from napari_unrolled_cs.core.wavelengths import validate_wavelengths
from napari_unrolled_cs.modalities.fusion import resampling

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Grid = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False, repr=False)
class ImagePair(Measurement):
    """Image fusion: ``data = downsample(x)`` and ``guide ≈ response @ x``.

    The result has the data's bands and units on the guide's pixel grid.
    NaN in either is nodata, and stays so in the result. ``geometry`` is the guide's.
    A frame is one tile: it is normalised and fitted once, and the decoder tiles internally.

    Parameters
    ----------
    data
        ``(bands, h, w)``, ``(h, w)``, or a stack ``(..., bands, h, w)``.
    guide
        ``(H, W)`` or ``(C, H, W)``; for a stack ``(..., C, H, W)``.
    response
        ``(C, bands)``: the spectral response of the guide's channels, each up to a gain.
    downsampling
        ``area``, ``bicubic``, or the sensor's MTF gain at its Nyquist frequency, such as 0.3.
    grid
        The height and width of a data pixel, and the top and left of the data, in pixels of the
        guide and from its corner. The extents are equal when absent.
    correction
        The registration offsets from ``grid`` of the data's first and last row, and first and
        last column, in pixels of the guide.
    softening
        The standard deviation of a Gaussian blur applied to the guide, in its pixels, where the
        guide is sharper than the bands can be.
    wavelengths
        ``(bands,)``, in nm.
    colour
        Whether three bands are red, green and blue. When absent, true at equal resolutions.
    transform
        The guide's affine coefficients a to f in rasterio's order, for a GeoTIFF of the result.
    nodata
        The value that a GeoTIFF of the result gives to NaN.
    estimated
        Which of ``response``, ``downsampling``, ``correction`` and ``softening`` were absent, and
        estimated by a run.
    noise, reference, geometry, reading, source_files
        Keyword-only: the noise standard deviation in the data's units, the ground truth for
        metrics, the image's `Geometry`, and the provenance that `read` records.
    """

    kind: ClassVar[str] = "pair"
    needs_joint_prior: ClassVar[bool] = True
    guide: Array
    response: np.ndarray | None = None
    downsampling: resampling.Downsampling | None = None
    grid: Grid | None = field(default=None, kw_only=True)
    correction: Grid | None = field(default=None, kw_only=True)
    softening: float | None = field(default=None, kw_only=True)
    wavelengths: np.ndarray | None = field(default=None, kw_only=True)
    colour: bool | None = field(default=None, kw_only=True)
    transform: tuple[float, ...] | None = field(default=None, kw_only=True)
    nodata: float | None = field(default=None, kw_only=True)
    estimated: tuple[str, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        self._set_fields(
            data=as_numeric_array(self.data, "data"),
            guide=as_numeric_array(self.guide, "guide"),
            estimated=tuple(self.estimated),
        )
        data_shape = tuple(self.data.shape)
        guide_shape = tuple(self.guide.shape)
        if min(len(data_shape), len(guide_shape)) < 2 or data_shape[:-3] != guide_shape[:-3]:
            raise Error(
                f"Data of {format_shape(data_shape)} and a guide of {format_shape(guide_shape)} "
                "are no pair. Both need rows and columns last, bands before those, and the same "
                "stack axes."
            )
        for name in ("grid", "correction"):
            if (value := getattr(self, name)) is not None:
                numbers = require_finite(as_numeric_array(value, name), name).astype(float).ravel()
                if len(numbers) != 4:
                    raise Error(f"The {name} must be four numbers, not {value!r}.")
                self._set_fields(**{name: tuple(numbers.tolist())})
        self._validate_extents()
        kind = self.downsampling
        if not (
            kind in (None, "area", "bicubic") or (isinstance(kind, Real) and 0 < float(kind) < 1)
        ):
            raise Error(
                f"The downsampling must be 'area', 'bicubic' or an MTF gain between 0 and 1, not {kind!r}."
            )
        self._set_fields(downsampling=float(kind) if isinstance(kind, Real) else kind)
        if self.response is not None:
            self._set_fields(response=self._validate_response(self.response))
        if self.wavelengths is not None:
            self._set_fields(wavelengths=validate_wavelengths(self.wavelengths))
            if np.size(self.wavelengths) != self.bands:
                raise Error(
                    f"There are {np.size(self.wavelengths)} wavelengths for {self.bands} bands."
                )
        super().__post_init__()

    @property
    def bands(self) -> int:
        """The number of bands of the data."""
        return int((1, *self.data.shape)[-3])

    @property
    def channels(self) -> int:
        """The number of channels of the guide."""
        return int((1, *self.guide.shape)[-3])

    @property
    def placement(self) -> Grid:
        """``grid``, or the grid of equal extents if that is absent."""
        row_ratio, column_ratio = np.divide(self.guide.shape[-2:], self.data.shape[-2:]).tolist()
        return self.grid or (row_ratio, column_ratio, 0.0, 0.0)

    @property
    def task(self) -> str:
        """``denoising``, ``pansharpening`` or ``hyperspectral``, according to the shapes."""
        if max(self.placement[:2]) < 1.1:
            return "denoising"
        return "pansharpening" if self.channels == 1 else "hyperspectral"

    @cached_property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of the data that the guide covers."""
        spans = []
        for axis in (0, 1):
            centres = self.compute_nominal_centres(axis)
            ratio = self.placement[axis]
            inset = 0.2 * ratio if ratio > 1.1 else 0
            tolerance = 0.5 + 1e-6 - inset
            last_centre = self.guide.shape[axis - 2] - 1
            inside = np.flatnonzero((centres > -tolerance) & (centres < last_centre + tolerance))
            spans.append(slice(int(inside[0]), int(inside[-1]) + 1) if len(inside) else slice(0, 0))
        return spans[0], spans[1]

    def compute_centres(self, axis: int) -> np.ndarray:
        """Return the corrected centres of the window's rows (``axis=0``) or columns (1).

        They are in pixels of the guide, from its first pixel's centre.
        """
        centres = self.compute_nominal_centres(axis)[self.window[axis]]
        first, last = (self.correction or (0.0,) * 4)[2 * axis :][:2]
        return centres + np.linspace(first, last, len(centres))

    def make_downsampling_matrix(self, axis: int) -> "csr_array":
        """Return the matrix from the result's rows (``axis=0``) or columns (1) to the window's."""
        kind = self.downsampling or "area"
        return resampling.make_downsampling_matrix(
            kind, self.compute_centres(axis), self.placement[axis], self.guide.shape[axis - 2]
        )

    @property
    @override
    def stack_shape(self) -> Index:
        return tuple(self.data.shape[:-3])

    @property
    @override
    def frame_shape(self) -> Index:
        return (*self.data.shape[-3:-2], *self.guide.shape[-2:])

    @property
    @override
    def colour_axis(self) -> int | None:
        colour = self.task == "denoising" if self.colour is None else self.colour
        return len(self.stack_shape) if colour and self.bands == 3 else None

    @property
    @override
    def band_label(self) -> str | None:
        return "band" if len(self.frame_shape) == 3 and self.colour_axis is None else None

    @property
    @override
    def band_wavelengths(self) -> np.ndarray | None:
        return self.wavelengths

    @property
    @override
    def notes(self) -> tuple[str, ...]:
        notes = []
        kind = self.downsampling
        if "downsampling" in self.estimated:
            description = kind if isinstance(kind, str) else f"an MTF gain of {kind:g}"
            notes.append(f"The blur was estimated: {description}.")
        if "correction" in self.estimated and self.correction and any(self.correction):
            rows, columns = (
                f"{first:.2f}" if first == last else f"{first:.2f} to {last:.2f}"
                for first, last in (self.correction[:2], self.correction[2:])
            )
            notes.append(
                f"To fit the guide, the data were moved by {rows} of its rows "
                f"and {columns} of its columns."
            )
        if "softening" in self.estimated and self.softening:
            notes.append(
                f"The guide is sharper than the bands, and was softened by {self.softening:g} pixels."
            )
        return tuple(notes)

    @override
    def get_init_arguments(self) -> dict[str, Any]:
        arguments = super().get_init_arguments()
        return arguments | dict.fromkeys(arguments.pop("estimated"))

    def load_frame_mask(self, index: Index) -> np.ndarray:
        """Return the ``(h, w)`` valid mask of frame ``index``'s samples."""
        return ~np.isnan(self._load_planes(self.data, index)[:, *self.window]).any(axis=0)

    @override
    def load_frame(self, index: Index) -> np.ndarray:
        """Return the window as ``(bands, h, w)``, with nodata filled from its neighbours."""
        return to_float64(
            require_finite(
                resampling.fill_nodata(self._load_planes(self.data, index)[:, *self.window]),
                "data",
                index,
            )
        )

    @override
    def load_frame_arguments(self, index: Index) -> dict[str, Any]:
        return {"data": load_array(self.data[index]), "guide": load_array(self.guide[index])}

    def load_guide_frame(self, index: Index) -> np.ndarray:
        """Return the ``(C, H, W)`` guide of frame ``index``, with nodata filled, and blurred."""
        planes = require_finite(
            resampling.fill_nodata(self._load_planes(self.guide, index)), "guide", index
        )
        return resampling.blur_planes(planes, self.softening) if self.softening else planes

    @override
    def to_operator_layout(self, image: np.ndarray) -> np.ndarray:
        return resampling.fill_nodata(image.reshape(-1, *image.shape[-2:])).reshape(image.shape)

    @override
    def get_nodata_mask(self, index: Index) -> np.ndarray | None:
        """Return where the guide or the data are nodata, or the data do not cover the guide."""
        data_mask = np.isnan(self._load_planes(self.data, index)).any(axis=0)
        padded_mask = np.pad(data_mask, 1, constant_values=True)
        indices = []
        for axis in (0, 1):
            ratio, offset = self.placement[axis::2]
            coordinates = (np.arange(self.guide.shape[axis - 2]) + 0.5 - offset) / ratio
            size = self.data.shape[axis - 2]
            # Half a data pixel beyond the edge is still covered, as Landsat's offset grids need.
            is_covered = np.abs(coordinates - size / 2) <= size / 2 + 0.5
            indices.append(np.where(is_covered, coordinates.clip(0, size - 1), -1).astype(int) + 1)
        guide_mask = np.isnan(self._load_planes(self.guide, index)).any(axis=0)
        nodata_mask = padded_mask[np.ix_(*indices)] | guide_mask
        return nodata_mask if nodata_mask.any() else None

    @override
    def to_input_layout(self, samples: np.ndarray) -> np.ndarray:
        values = np.full((*self.stack_shape, self.bands, *self.data.shape[-2:]), np.nan)
        values[..., self.window[0], self.window[1]] = samples
        return np.where(np.isnan(self.data), np.nan, values.reshape(self.data.shape))

    @override
    def make_preview(self, data: Array | None = None) -> Preview:
        return Preview(self.data if data is None else data, self.placement[:2], self.placement[2:])

    @override
    def get_summary(self) -> dict[str, str]:
        ratios = dict.fromkeys(f"{ratio:.4g}" for ratio in self.placement[:2])
        return {
            "task": f"{self.task}, ratio {' by '.join(ratios)}",
            "data": format_shape(self.data.shape),
            "guide": format_shape(self.guide.shape),
        }

    def _load_planes(self, array: Array, index: Index) -> np.ndarray:
        values = load_array(array[index])
        return values.reshape(-1, *values.shape[-2:])

    def compute_nominal_centres(self, axis: int) -> np.ndarray:
        """Return the uncorrected centres of all data rows (``axis=0``) or columns (1)."""
        return resampling.compute_pixel_centres(
            self.data.shape[axis - 2], self.placement[axis], self.placement[2 + axis]
        )

    def _validate_extents(self) -> None:
        row_ratio, column_ratio, top, left = self.placement
        data_shape, guide_shape = format_shape(self.data.shape), format_shape(self.guide.shape)
        shape_text = f"The data are {data_shape} and the guide {guide_shape}"
        if self.grid is None and not 0.8 < row_ratio / column_ratio < 1.25:
            raise Error(
                f"{shape_text}, which cannot be one scene. "
                "Bands go first, and rows and columns last."
            )
        if min(row_ratio, column_ratio) < 0.95:
            raise Error(f"{shape_text}, so the guide is the coarser. Swap them.")
        if any(span.stop - span.start < 2 for span in self.window):
            raise Error(
                f"{shape_text}, and they do not overlap by two pixels each way: "
                f"the data start {top:.6g} rows and "
                f"{left:.6g} columns of the guide from its corner."
            )

    def _validate_response(self, value: ArrayLike) -> np.ndarray:
        response = np.atleast_2d(require_finite(as_numeric_array(value, "response"), "response"))
        expected_shape = (self.channels, self.bands)
        if response.shape not in (expected_shape, expected_shape[::-1]):
            raise Error(
                f"The response must be {format_shape(expected_shape)}, channels by bands, "
                f"not {format_shape(response.shape)}."
            )
        return response if response.shape == expected_shape else response.T


def compute_grid_from_geometry(data: Geometry, guide: Geometry) -> Grid:
    """Return the ``grid`` of an :class:`ImagePair` from world coordinates.

    Parameters
    ----------
    data, guide
        The geometries of the two images, in the same units.
    """
    coarse = data.with_ndim(2)
    fine = guide.with_ndim(2)
    ratios = np.divide(coarse.spacing, fine.spacing)
    if ratios.min() < 0:
        raise Error("The data and the guide run in opposite directions. Flip one of them.")
    corner = np.subtract(coarse.origin, fine.origin) / fine.spacing - (ratios - 1) / 2
    row_ratio, column_ratio, top, left = np.round([*ratios, *corner], 9).tolist()
    return row_ratio, column_ratio, top, left
