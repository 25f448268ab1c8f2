"""The axes of coded snapshots."""

from collections.abc import Mapping
from typing import ClassVar

from typing_extensions import override

from napari_unrolled_cs.core.axis_convention import AxisConvention
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.measurement import Measurement


class SnapshotAxisConvention(AxisConvention):
    """``(..., rows, columns)``. The image has the same pixels, and an axis of bands before them."""

    aligned_arguments: ClassVar[Mapping[str, str]] = {"mask": "", "measured": ""}

    @override
    def compute_image_geometry(
        self, measurement: Measurement, geometry: Geometry, data_shape: tuple[int, ...]
    ) -> Geometry | None:
        stack_ndim = len(measurement.stack_shape)
        if data_shape[:stack_ndim] != measurement.stack_shape:
            return None
        return geometry.with_axis(stack_ndim)
