"""The meaning of BART's dimensions."""

import numpy as np
import pytest
from helpers import compute_centred_fft, write_cfl

import napari_unrolled_cs as ucs


def make_values(sizes):
    shape = [sizes.get(axis, 1) for axis in range(16)]
    return np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]


def read_values(path):
    shape = list(map(int, path.with_suffix(".hdr").read_text().splitlines()[1].split()))
    return np.fromfile(path, "<c8").reshape(shape, order="F")


@pytest.mark.parametrize(
    ("kspace_sizes", "pattern_axes"),
    [
        ({0: 8, 1: 8}, [1]),
        ({1: 8, 2: 8}, [1]),
        ({1: 8, 2: 8, 3: 2}, [1, 2, 3]),
        ({0: 8, 2: 8}, [2]),
        ({0: 8, 1: 8, 2: 8, 3: 2}, [1, 2]),
        ({0: 8, 1: 8, 2: 8}, [2]),
        ({0: 8, 1: 8, 3: 2, 10: 3, 13: 3}, [1, 10]),
        ({0: 8, 1: 8, 5: 2, 6: 2, 11: 2, 14: 2}, [1, 6]),
    ],
)
def test_patterns_broadcast_by_dimension_and_dimensions_round_trip(
    tmp_path, kspace_sizes, pattern_axes
):
    kspace = make_values(kspace_sizes)
    pattern = make_values({axis: kspace_sizes[axis] for axis in pattern_axes}).real > 0
    pattern[...] = pattern[:, :, :, :1]
    pattern[:, 4:5] = True  # a sparse centre would suggest a corner-centred mask
    scan = ucs.read(
        write_cfl(tmp_path / "kspace.cfl", kspace),
        mask=write_cfl(tmp_path / "pattern.cfl", pattern),
    )
    actual = read_values(ucs.write(tmp_path / "masked.cfl", scan))
    np.testing.assert_allclose(actual, kspace * pattern, atol=1e-6)


@pytest.mark.parametrize("set_count", [1, 2])
def test_maps_per_slice_broadcast_over_time(tmp_path, set_count):
    maps = make_values({0: 8, 1: 6, 3: 4, 4: set_count, 13: 3})
    path = write_cfl(tmp_path / "kspace.cfl", make_values({0: 8, 1: 6, 3: 4, 10: 3, 13: 3}))
    scan = ucs.read(path, coil_maps=write_cfl(tmp_path / "maps.cfl", maps))
    expected = maps.reshape(8, 6, 4, set_count, 1, 3).transpose(3, 4, 5, 2, 0, 1).repeat(3, axis=1)
    np.testing.assert_allclose(scan.coil_map_sets, expected, atol=1e-6)


def test_a_phase_encoding_pattern_also_fits_a_slice(tmp_path):
    pattern = make_values({1: 8, 2: 6}).real > 0
    path = write_cfl(tmp_path / "kspace.cfl", make_values({0: 8, 1: 6}))
    scan = ucs.read(path, mask=write_cfl(tmp_path / "pattern.cfl", pattern))
    np.testing.assert_array_equal(scan.mask, pattern.squeeze())


def test_an_image_has_the_dimensions_of_its_kspace(tmp_path, complex_phantom):
    path = write_cfl(tmp_path / "kspace.cfl", compute_centred_fft(complex_phantom)[None])
    result = ucs.reconstruct(ucs.read(path), "linear")
    actual = read_values(ucs.write(tmp_path / "image.cfl", result))
    assert actual.shape[:3] == (1, *complex_phantom.shape)
    np.testing.assert_allclose(actual.squeeze(), complex_phantom, atol=1e-5)
    restored = ucs.read_result(ucs.write(tmp_path / "image.ome.zarr", result))
    np.testing.assert_allclose(restored.image, result.image, atol=1e-5)


@pytest.mark.parametrize("center_sample", [0, 32])
def test_non_cartesian_samples_are_refused(tmp_path, center_sample):
    echo = np.exp(-np.abs(np.arange(64) - center_sample) / 3)
    path = write_cfl(tmp_path / "radial.cfl", np.outer(echo, np.linspace(1, 0.7, 13))[None])
    with pytest.raises(ucs.Error, match="non-Cartesian"):
        ucs.read(path)
    assert ucs.read(path, kind="mri", axes="yx").grid == (64, 13)
