"""The axes of image pairs."""

from typing_extensions import override

from napari_unrolled_cs.core.axis_convention import (
    Arguments,
    AxisConvention,
    list_nonsingleton_axes,
)
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.io.rasters import Raster


class PairAxisConvention(AxisConvention):
    """``(..., bands, rows, columns)``. The image lies on the grid of the guide."""

    optional_letters = "c"
    squeezed_arguments = ("reference", "guide")

    @override
    def set_axis_arguments(self, arguments: Arguments, letters: list[str]) -> None:
        data = arguments["data"]
        if "c" not in letters and data.ndim > 2:
            data = data[..., None, :, :]
        arguments["data"] = Raster(data, True)

    @override
    def select_significant_axes(self, arguments: Arguments) -> list[int]:
        # A single band of several scenes keeps its axis.
        shape = arguments["data"].shape
        axes = list_nonsingleton_axes(shape)
        return list(range(len(shape)) if len(axes) < 2 else range(axes[0], axes[-1] + 1))

    @override
    def compute_image_geometry(
        self, measurement: Measurement, geometry: Geometry, data_shape: tuple[int, ...]
    ) -> None:
        return None
