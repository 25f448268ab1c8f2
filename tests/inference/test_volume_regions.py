"""A region of a volume is solved in tiles of its own."""

import numpy as np
from scipy.ndimage import gaussian_filter

import napari_unrolled_cs as ucs
from napari_unrolled_cs.inference.region import RegionOfInterest

PSF = gaussian_filter(np.pad([[[1.0]]], 3), 1)


def test_a_region_across_tile_borders_is_one_small_tile():
    measurement = ucs.Degraded(np.broadcast_to(1.0, (8, 512, 512)), PSF)
    (tile,) = RegionOfInterest(measurement, np.s_[:, 240:270, 250:260]).split_tiles(128, 8)
    assert all(span.stop - span.start < 64 for span in tile.region)


def test_a_region_equals_that_part_of_the_whole_volume():
    generator = np.random.default_rng(0)
    spots = 5000.0 * (generator.random((6, 40, 160)) < 0.01)
    data = generator.poisson(gaussian_filter(spots, 1) + 20)
    measurement = ucs.Degraded(data, PSF, gain=1, offset=0)
    part = np.s_[:, 10:30, 70:90]
    options = {"iterations": 5, "update": "classical"}
    expected = ucs.reconstruct(measurement, "richardson-lucy", **options).image[part]
    trial = ucs.reconstruct(measurement, "richardson-lucy", part=part, **options).image
    np.testing.assert_allclose(trial[part], expected, atol=0.02 * expected.max())
