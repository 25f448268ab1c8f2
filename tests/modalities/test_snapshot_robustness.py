"""Narrow spectra, signed video, untrained frame counts and pre-shifted masks."""

import numpy as np
import pytest
from helpers import compute_relative_error
from scipy import ndimage
from scipy.io import savemat
from skimage import data

import napari_unrolled_cs as ucs
from napari_unrolled_cs.modalities.cassi.mask_layout import detect_mask_shift

BAND_COUNT = 28
IMAGE = data.camera()[64:256:4, 128:384:4] / 255


def make_spectrum(center, std):
    return np.exp(-0.5 * ((np.arange(BAND_COUNT) - center) / std) ** 2)[:, None, None]


def make_broadband_cube():
    rgb = data.astronaut()[:192:4, 128:384:4] / 255
    return sum(make_spectrum(24 - 10 * index, 7) * rgb[..., index] for index in range(3)) / 2


def make_clip(frame_count, offset=0.0):
    scene = data.camera()[::4, ::4] / 255 + offset
    return np.stack([scene[16:64, shift : shift + 48] for shift in range(frame_count)])


def simulate_snapshot(cube, step=2, axis=-1, noise=0.0):
    """Return a measurement with no reference and no noise level."""
    simulated = ucs.simulate(cube, "cassi", band_axis=-3, step=step, axis=axis, noise=noise)
    return ucs.Snapshot(simulated.data, simulated.mask, step=step, axis=axis)


@pytest.mark.parametrize(
    ("band_index", "step", "axis", "noise"),
    [(12, 2, -1, 0), (0, -1, -2, 0), (27, 1.5, -1, 0), (20, 2, -1, 0.02)],
)
def test_default_recovers_laser_line(band_index, step, axis, noise):
    cube = make_spectrum(band_index, 0.1) * IMAGE
    result = ucs.reconstruct(simulate_snapshot(cube, step, axis, noise))
    assert result.report["method"] == "adaptive-basis"
    assert result.report["residual_check"]["passed"]
    assert result.image[band_index].sum() == pytest.approx(IMAGE.sum(), rel=0.05)
    assert result.image.min() >= 0


@pytest.mark.parametrize("method", ["gap-tv", "twist"])
def test_baseline_recovers_laser_line(method):
    result = ucs.reconstruct(simulate_snapshot(make_spectrum(12, 0.1) * IMAGE), method)
    assert result.image[12].sum() == pytest.approx(IMAGE.sum(), rel=0.2)
    assert result.image.min() >= 0


@pytest.mark.parametrize("method", [None, "linear"])
def test_point_sources_keep_their_total_flux(method):
    points = np.random.default_rng(1).random(IMAGE.shape) < 0.006
    cube = make_spectrum(12, 0.1) * points
    image = ucs.reconstruct(simulate_snapshot(cube), method).image
    assert 0.5 < image.sum() / cube.sum() < 2


def test_default_separates_two_dyes():
    spots = np.random.default_rng(0).random((2, *IMAGE.shape)) < 0.005
    blobs = ndimage.gaussian_filter(25.0 * spots, (0, 2, 2))
    cube = make_spectrum(7, 1.5) * blobs[0] + make_spectrum(18, 2) * blobs[1]
    image = ucs.reconstruct(simulate_snapshot(cube, noise=0.01)).image
    assert compute_relative_error(image.sum(axis=(1, 2)), cube.sum(axis=(1, 2))) < 0.15


def test_default_recovers_line_over_broadband_scene():
    cube = make_broadband_cube() + make_spectrum(9, 0.1) * IMAGE
    image = ucs.reconstruct(simulate_snapshot(cube)).image
    assert image[9].sum() == pytest.approx(cube[9].sum(), rel=0.05)
    assert compute_relative_error(image, cube) < 0.2


@pytest.mark.parametrize("noise", [0, 0.3])
def test_broadband_scene_needs_no_fallback(noise):
    result = ucs.reconstruct(simulate_snapshot(make_broadband_cube(), noise=noise))
    assert result.report["method"] == "dpu"
    assert result.report["residual_check"]["passed"]
    assert result.image.min() >= 0


@pytest.mark.parametrize(
    ("cube", "step"),
    [(make_broadband_cube(), 2), (make_spectrum(12, 0.1) * IMAGE, 2), (make_clip(8), 0)],
    ids=["broadband", "laser", "video"],
)
def test_wrong_mask_is_an_error_unless_the_method_is_named(cube, step):
    snapshot = simulate_snapshot(np.tile(cube, (1, 2, 1)), step)
    flipped = ucs.Snapshot(snapshot.data, snapshot.mask[..., ::-1, :], step)
    with pytest.raises(ucs.Error, match=r"the mask.*residual_check='report'"):
        ucs.reconstruct(flipped)
    assert not ucs.reconstruct(flipped, "dpu").report["residual_check"]["passed"]


def test_photon_noise_is_not_a_wrong_mask():
    snapshot = simulate_snapshot(make_broadband_cube())
    counts = np.random.default_rng(0).poisson(2 * snapshot.data)
    report = ucs.reconstruct(ucs.Snapshot(counts, snapshot.mask)).report
    assert report["misfit"] > 0.2
    assert report["residual_check"]["passed"]


def test_named_dpu_returns_its_result_with_the_failed_check():
    report = ucs.reconstruct(simulate_snapshot(make_spectrum(12, 0.1) * IMAGE), "dpu").report
    assert report["method"] == "dpu"
    assert not report["residual_check"]["passed"]
    assert "adaptive-basis" in report["notes"][-1]


def test_video_with_a_failed_check_keeps_the_network():
    clip = 1.0 * (np.random.default_rng(0).random((8, 48, 48)) < 0.002)
    report = ucs.reconstruct(simulate_snapshot(clip, step=0), noise=0).report
    assert report["method"] == "dpu"
    assert not report["residual_check"]["passed"]


def test_laser_line_is_recovered_where_no_weights_apply():
    cube = (make_spectrum(3, 0.1) * IMAGE)[:7]
    result = ucs.reconstruct(simulate_snapshot(cube))
    assert result.report["method"] == "adaptive-basis"
    assert result.image[3].sum() == pytest.approx(IMAGE.sum(), rel=0.05)


@pytest.mark.parametrize("offset", [-0.2, -0.5, -1.0])
def test_signed_video_is_as_accurate_as_unsigned_video(offset):
    unsigned = ucs.reconstruct(simulate_snapshot(make_clip(8), step=0)).image
    signed = ucs.reconstruct(simulate_snapshot(make_clip(8, offset), step=0)).image
    unsigned_error = np.linalg.norm(unsigned - make_clip(8))
    assert np.linalg.norm(signed - make_clip(8, offset)) < 1.15 * unsigned_error


@pytest.mark.parametrize("method", ["gap-tv", "twist"])
def test_baseline_keeps_negative_values(method):
    clip = make_clip(8, -0.5)
    image = ucs.reconstruct(simulate_snapshot(clip, step=0), method).image
    assert image.mean() == pytest.approx(clip.mean(), abs=0.02)
    assert image.min() < -0.3


@pytest.mark.parametrize("frame_count", [2, 5, 24])
def test_video_of_any_frame_count_beats_linear(frame_count):
    clip = make_clip(frame_count)
    snapshot = simulate_snapshot(clip, step=0)
    linear_error = compute_relative_error(ucs.reconstruct(snapshot, "linear").image, clip)
    assert compute_relative_error(ucs.reconstruct(snapshot).image, clip) < 0.9 * linear_error


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize(("band_count", "step"), [(26, 1), (28, -1), (26, 2), (28, -2)])
def test_shifted_masks_are_detected(tmp_path, band_count, axis, step):
    aperture = np.random.default_rng(0).random((40, 48)) > 0.5
    margin = abs(step) * (band_count - 1)
    padding = [(0, 0), (0, 0)]
    padding[axis] = (0, margin) if step > 0 else (margin, 0)
    padded = np.pad(aperture, padding).astype(float)
    masks = np.stack([np.roll(padded, step * band, axis) for band in range(band_count)], -1)
    savemat(tmp_path / "snapshot.mat", {"meas": masks.sum(-1), "mask": masks})
    measurement = ucs.read(tmp_path / "snapshot.mat")
    assert (measurement.axis, measurement.step) == (axis, step)


def test_translated_video_masks_with_a_fixed_border_are_not_shifted():
    aperture = np.random.default_rng(0).random((40, 48)) > 0.5
    masks = np.stack([np.pad(np.roll(aperture, shift, 1), 10) for shift in range(8)])
    assert detect_mask_shift(masks, (-1, -2)) is None
