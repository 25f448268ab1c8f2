"""The defaults of `Measurement`, and padding, for two and three spatial axes."""

from dataclasses import dataclass
from typing import ClassVar

import dask.array
import numpy as np
import pytest

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.result import PaddedImage, get_padding_shapes


@dataclass(frozen=True, eq=False, repr=False)
class Planes(Measurement):
    kind: ClassVar[str] = "planes"


class Volumes(Planes):
    spatial_ndim = 3


class Projections(Planes):
    frame_shape = (6, 8)


@pytest.mark.parametrize("convert", [np.asarray, dask.array.from_array])
@pytest.mark.parametrize(
    ("measurement_type", "frame_shape"), [(Planes, (5, 6)), (Volumes, (4, 5, 6))]
)
def test_defaults_describe_data_of_the_image_shape(measurement_type, frame_shape, convert):
    data = np.arange(2 * np.prod(frame_shape)).reshape(2, *frame_shape)
    measurement = measurement_type(convert(data))
    assert measurement.stack_shape == (2,)
    assert measurement.operator_shape == (1, 1, *frame_shape)
    samples = np.stack([measurement.load_frame((index,)) for index in range(2)])
    assert samples.shape == (2, 1, *frame_shape)
    assert samples.dtype == np.float64
    np.testing.assert_array_equal(measurement.to_input_layout(samples), data)
    np.testing.assert_array_equal(measurement.make_preview().pixels, data)
    (tile,) = measurement.split_tiles(2, 1)
    assert data[0][tile.core].shape == frame_shape
    assert "5×6" in repr(measurement)


@pytest.mark.parametrize("convert", [np.asarray, dask.array.from_array])
def test_default_preview_of_other_data_covers_the_image(convert):
    preview = Projections(convert(np.full((2, 4, 3), -1j))).make_preview()
    assert preview.zoom == 2
    np.testing.assert_array_equal(preview.pixels, np.ones((2, 3, 4)))


def test_defaults_validate_the_data():
    with pytest.raises(ucs.Error, match="3 spatial axes, but the data are 5×6"):
        Volumes(np.ones((5, 6)))
    with pytest.raises(ucs.Error, match="array of numbers"):
        Planes("text")
    with pytest.raises(ucs.Error, match=r"NaN.*\(1, 0, 0\)"):
        Planes(np.full((2, 5, 6), np.nan)).load_frame((1,))


@pytest.mark.parametrize(
    ("frame_shape", "padded_shape"),
    [
        ((5, 6), (7, 9)),
        ((3, 5, 6), (3, 7, 6)),
        ((4, 5, 6), (6, 7, 9)),
        ((3, 4, 5, 6), (3, 6, 7, 9)),
    ],
)
def test_padded_frames_round_trip(frame_shape, padded_shape):
    shapes = {"frame_shape": frame_shape, "padded_shape": padded_shape}
    measurement = type("Padded", (Planes,), shapes)(np.zeros((2, *frame_shape)))
    strips = {name: np.zeros(shape) for name, shape in get_padding_shapes(measurement).items()}
    padded_image = PaddedImage(np.zeros(measurement.image_shape), **strips)
    frame = np.random.default_rng(0).random(padded_shape)
    padded_image[(1,)] = frame
    np.testing.assert_array_equal(padded_image[(1,)], frame)
    np.testing.assert_array_equal(padded_image.image[1], frame[*map(slice, frame_shape)])
