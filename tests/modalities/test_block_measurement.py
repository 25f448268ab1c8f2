"""Validation, data layouts and tiling of `BlockCS`."""

import dataclasses

import dask.array
import numpy as np
import pytest
import torch
from helpers import measure_blocks_reference
from hypothesis import given
from hypothesis import strategies as st

import napari_unrolled_cs as ucs

PHI = np.random.default_rng(0).normal(size=(6, 16))
DATA = np.ones((2, 3, 6))


def test_arguments_are_attributes_and_frozen():
    measurement = ucs.BlockCS(DATA, PHI, (7, 10), noise=0.5)
    assert measurement.shape == (7, 10)
    assert measurement.noise == 0.5
    assert measurement.channel_axis is None
    assert measurement.reference is None
    np.testing.assert_array_equal(measurement.matrix, PHI)
    with pytest.raises(dataclasses.FrozenInstanceError):
        measurement.noise = 1
    with pytest.raises(ValueError, match="read-only"):
        measurement.data[0] = 0
    assert DATA.flags.writeable


def test_error_is_not_a_type_that_napari_suppresses():
    assert not issubclass(ucs.Error, ValueError | RuntimeError)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": np.ones((2, 3, 5))}, "2×3×5.*5 values.*6×16.*6 rows"),
        ({"data": np.ones((2, 3, 12))}, "pairs=True"),
        ({"data": np.ones((4, 6))}, "give the shape"),
        ({"data": np.ones((0, 3, 6))}, "empty"),
        ({"data": 1.0}, "single number"),
        ({"data": DATA * 1j}, "real numbers"),
        ({"data": "words"}, "array of numbers"),
        ({"data": [[1, 2], [3]]}, "array of numbers"),
        ({"matrix": PHI.T}, "Transpose it"),
        ({"matrix": PHI * 0}, "measures nothing"),
        ({"matrix": PHI * np.nan}, "matrix holds 96 NaN"),
        ({"matrix": "learned"}, "sensing_matrix"),
        ({"shape": (9, 12)}, "9×12 is larger than the 8×12"),
        ({"shape": (0, 2)}, "two positive whole numbers"),
        ({"channel_axis": 3}, "channel_axis=3"),
        ({"reference": np.full((8, 12), np.nan)}, "reference holds 96 NaN"),
        ({"noise": -1}, "noise must be"),
        ({"noise": float("nan")}, "noise must be"),
        ({"reference": np.ones((8, 11))}, "reference is 8×11.*8×12"),
    ],
)
def test_invalid_arguments_raise_specific_errors(arguments, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.BlockCS(**{"data": DATA, "matrix": PHI} | arguments)


@pytest.mark.parametrize(
    ("shape", "options", "expected_shape"),
    [
        ((6,), {}, (4, 4)),
        ((1, 6), {}, (4, 4)),
        ((6, 1), {}, (4, 4)),
        ((6, 6), {"shape": (7, 10)}, (7, 10)),
        ((12, 6), {"shape": (8, 12)}, (8, 12)),  # ISTA-Net's whole extra block
        ((5, 6), {"shape": (4, 4)}, (5, 4, 4)),
        ((6, 5), {"channel_axis": -1}, (5, 4, 4)),
        ((2, 5, 6, 3), {"channel_axis": -1}, (3, 8, 20)),
        ((3, 4, 2, 5, 6), {"channel_axis": 0}, (3, 4, 8, 20)),
    ],
)
def test_data_layouts_determine_image_and_residual_shapes(shape, options, expected_shape):
    data = np.random.default_rng(1).normal(size=shape)
    result = ucs.reconstruct(ucs.BlockCS(data, PHI, noise=1e6, **options), "linear", scale=1)
    assert result.image.shape == expected_shape
    np.testing.assert_allclose(
        result.residual, data, atol=1e-6
    )  # at this noise level the image is zero


@pytest.mark.parametrize(
    "convert", [torch.tensor, dask.array.from_array, np.ndarray.tolist, lambda a: a.astype(">f8")]
)
def test_other_array_types_give_the_same_image(convert):
    data = measure_blocks_reference(np.random.default_rng(2).random((8, 12)), PHI)
    expected = ucs.reconstruct(ucs.BlockCS(data, PHI), "linear").image
    np.testing.assert_array_equal(
        ucs.reconstruct(ucs.BlockCS(convert(data), convert(PHI)), "linear").image, expected
    )


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 60), st.integers(0, 12))
def test_tile_cores_cover_the_frame_once(rows, columns, size, margin):
    measurement = ucs.BlockCS(np.ones((rows, columns, 6)), PHI)
    coverage = np.zeros(measurement.padded_shape, int)
    for tile in measurement.split_tiles(size, margin):
        coverage[tile.core] += 1
        assert coverage[tile.region].shape == tuple(
            4 * n for n in measurement.data[tile.samples].shape[:2]
        )
    assert (coverage == 1).all()


def test_raster_and_line_scans_are_not_detected_as_pairs():
    lines = np.concatenate([np.kron(np.eye(8), np.ones(8)), np.kron(np.ones(8), np.eye(8))])
    for matrix in (np.eye(4), np.eye(64), lines):
        assert len(ucs.BlockCS(np.ones(len(matrix)), matrix).sensing_matrix) == len(matrix)
