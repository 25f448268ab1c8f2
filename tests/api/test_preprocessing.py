"""Preprocessing: dark and flat correction, averaging, and invalid pixels."""

import dask.array
import numpy as np
import pytest
from helpers import compute_psnr, compute_relative_error, save_arrays

import napari_unrolled_cs as ucs

RNG = np.random.default_rng(0)


def make_raw_frames(clean, pair_count=None):
    """Return the counts, the dark stack and the flat frame of a detector with fixed-pattern noise."""
    dark = RNG.uniform(90, 110, clean.shape)
    gain = RNG.uniform(0.7, 1.3, clean.shape)
    counts = clean * gain / gain.mean() + dark
    jitter = RNG.normal(0, 1, clean.shape) * np.reshape([1, -1], (2, *[1] * clean.ndim))
    return (
        counts if pair_count is None else np.concatenate([counts + jitter] * pair_count),
        dark + jitter,
        dark + 500 * gain,
    )


@pytest.mark.parametrize("array_type", [np.asarray, dask.array.from_array])
@pytest.mark.parametrize("kind", ["block-cs", "cassi", "degraded"])
def test_correction_and_averaging_give_the_clean_data(
    kind, array_type, measurement, snapshot, camera_image
):
    clean, options = {
        "block-cs": (measurement.data, {"matrix": measurement.matrix}),
        "cassi": (snapshot.data, {"mask": snapshot.mask}),
        "degraded": (camera_image, {"psf": 1}),
    }[kind]
    counts, dark_frames, flat = make_raw_frames(clean, pair_count=3)
    averaged = ucs.read(array_type(counts), dark=dark_frames, flat=flat, average="all", **options)
    grouped = ucs.read(array_type(counts), dark=dark_frames, flat=flat, average=2, **options)
    assert averaged.stack_shape == ()
    assert grouped.stack_shape == (3,)
    assert isinstance(averaged.data, np.ndarray) == (array_type is np.asarray)
    np.testing.assert_allclose(averaged.data, clean, atol=1e-6)
    np.testing.assert_allclose(grouped.data, [clean] * 3, atol=1e-6)


def test_counts_below_the_dark_level_do_not_wrap_around():
    degraded = ucs.read(np.full((8, 8), 98, np.uint16), dark="100", kind="degraded")
    assert (degraded.data == -2).all()


@pytest.mark.parametrize("array_type", [np.asarray, dask.array.from_array])
def test_hot_and_saturated_pixels_of_a_snapshot_are_masked(snapshot, cube_result, array_type):
    hot_mask, saturated_mask = (RNG.random(snapshot.data.shape) < 0.01 for _ in range(2))
    dark = RNG.normal(100, 0.01, hot_mask.shape) + 30 * hot_mask
    counts = np.where(
        saturated_mask, 4095, snapshot.data + dark + 20 * hot_mask * RNG.random(hot_mask.shape)
    )
    options = {
        "mask": snapshot.mask,
        "dark": dark,
        "reference": snapshot.reference,
        "align_mask": False,
    }
    masked = ucs.read(array_type(counts), hot_pixels="auto", saturation=4095, **options)
    np.testing.assert_array_equal(masked.measured, ~(hot_mask | saturated_mask))
    result = ucs.reconstruct(masked)
    assert result.report["psnr"] > cube_result.report["psnr"] - 0.7
    assert (
        ucs.reconstruct(ucs.read(counts, **options), "dpu").report["psnr"]
        < result.report["psnr"] - 8
    )
    assert not result.residual[hot_mask | saturated_mask].any()


@pytest.mark.parametrize("array_type", [np.asarray, dask.array.from_array])
def test_saturated_block_readings_are_imputed(camera_image, array_type):
    simulated = ucs.simulate(camera_image, matrix="binary", block_size=16, ratio=0.25)
    counts = np.where(RNG.random(simulated.data.shape) < 0.02, 999, simulated.data)
    image = ucs.reconstruct(
        ucs.read(array_type(counts), matrix=simulated.matrix, saturation=999)
    ).image
    assert compute_psnr(image, camera_image) > ucs.reconstruct(simulated).report["psnr"] - 1.2


def test_a_saturated_reading_is_imputed_from_its_pair(camera_image):
    signed = np.sign(ucs.sensing_matrix("hadamard", block_size=16, ratio=0.25))
    patterns = np.stack([signed > 0, signed < 0], axis=1).reshape(-1, 256)
    clean = patterns @ camera_image[:16, 40:56].ravel() + 40
    counts = np.where(np.arange(128) % 31 == 5, 999, clean)
    np.testing.assert_allclose(
        ucs.read(counts, matrix=signed, pairs=True, saturation=999).data, clean, rtol=1e-3
    )


def test_dead_and_hot_pixels_of_a_colour_image_are_inpainted(camera_image):
    colour = camera_image[..., None] * [1, 0.8, 0.6]
    dead_mask, hot_mask = (RNG.random(camera_image.shape) < 0.02 for _ in range(2))
    counts = colour * ~dead_mask[..., None] + 5 * hot_mask[..., None]
    result = ucs.reconstruct(
        ucs.read(counts, kind="degraded", flat=1.0 * ~dead_mask, hot_pixels=hot_mask)
    )
    assert compute_psnr(result.image, np.moveaxis(colour, 2, 0)) > 36


def test_a_recipe_applies_the_same_preprocessing(snapshot, tmp_path):
    counts, dark_frames, flat = make_raw_frames(snapshot.data, pair_count=1)
    files = {
        name: save_arrays(tmp_path / f"{name}.npy", a=array)
        for name, array in (("dark", dark_frames), ("flat", flat), ("mask", snapshot.mask))
    }
    first = ucs.reconstruct(ucs.read(counts, average="all", **files), "linear")
    assert first.recipe["reading"]["average"] == "all"
    assert first.recipe["reading"]["dark"].startswith("sha256:")
    assert first.measurement.reading["dark"].shape == snapshot.data.shape
    recipe = ucs.write(tmp_path / "recipe.ucs", first)
    for path in files.values():
        path.unlink()
    for source in (
        save_arrays(tmp_path / "next.tif", a=counts),
        recipe,
    ):  # the second is preprocessed already
        repeated = ucs.reconstruct(ucs.read(source, recipe=recipe), recipe=recipe)
        assert compute_relative_error(repeated.image, first.image) < 1e-3
    with pytest.raises(ucs.Error, match="dark correction already"):
        ucs.read(recipe, dark=dark_frames)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dark": np.ones((5, 5))}, "dark frame is 5×5, but a frame of the data is 8×9"),
        ({"dark": np.full((8, 9), np.nan)}, "NaN"),
        ({"dark": 5, "flat": np.ones((8, 9))}, "swapped"),
        ({"average": 4}, "6 frames cannot be averaged in groups of 4"),
        ({"average": 0}, "average"),
        ({"hot_pixels": "auto"}, "--dark"),
        ({"saturation": 0.5}, "Every pixel"),
    ],
)
def test_invalid_preprocessing_options_are_reported(options, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.read(np.ones((6, 8, 9)), psf=1, **options)
