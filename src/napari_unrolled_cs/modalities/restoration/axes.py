"""The axes of degraded images."""

from collections.abc import Mapping
from typing import ClassVar, cast

from typing_extensions import override

from napari_unrolled_cs.core.axis_convention import AxisConvention
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.modalities.restoration.measurement import Degraded


class RestorationAxisConvention(AxisConvention):
    """``(..., channels, rows, columns)``. The image has the data's extent, on a finer grid."""

    optional_letters = "c"
    aligned_arguments: ClassVar[Mapping[str, str]] = {"mask": "", "missing": "", "reference": ""}

    @override
    def compute_image_geometry(
        self, measurement: Measurement, geometry: Geometry, data_shape: tuple[int, ...]
    ) -> Geometry:
        return convert_data_geometry(cast(Degraded, measurement), geometry)


def convert_data_geometry(measurement: Degraded, geometry: Geometry) -> Geometry:
    """Return the geometry of the restored image, which has its channels before its spatial axes.

    Parameters
    ----------
    measurement
        Gives the channel axis and the downsampling factor.
    geometry
        The geometry of the data, with an entry for each axis.
    """
    if measurement.channel_axis is not None:
        ndim = len(measurement.data.shape)
        axes = list(range(ndim))
        axes.insert(ndim - 1 - measurement.spatial_ndim, axes.pop(measurement.channel_axis))
        geometry = geometry.select_axes(axes)
    return geometry.undo_resample(measurement.factor)
