"""Fusion. RMSE is on a scale of 0 to 255, and the blur and the response are never given."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio

import napari_unrolled_cs as ucs
from benchmarks.mri import compute_psnr
from benchmarks.restoration import add_noise, load_set5
from benchmarks.timing import Row, measure_best_time, time_reference_convolution

AUTHORS_REFERENCE_RUNS = 4750
"""The authors' code, for 1,500 of its steps on ``pan_im4.mat``."""


def load_pansharpening_pair(data_directory: Path) -> ucs.ImagePair:
    return replace(ucs.read(data_directory / "test/pan_im4.mat"), response=None)


def load_balloons(data_directory: Path) -> ucs.ImagePair:
    cube = np.load(data_directory / "test/cave/balloons.npz")["cube"] / 65535
    pair = ucs.simulate(
        cube, "pair", factor=32, response=data_directory / "operators/nikon_d700.csv"
    )
    return ucs.ImagePair(pair.data, pair.guide, reference=pair.reference)


def compute_rmse(pair: ucs.ImagePair, method: str | None = None, **parameters: object) -> float:
    return 255 * ucs.reconstruct(pair, method, **parameters).report["rmse"]


def pansharpen_with_gdal(pair: ucs.ImagePair) -> np.ndarray:
    """Return GDAL's weighted Brovey pansharpening, with its default weights and cubic resampling.

    It expects a guide in the bands' units, so the guide's mean and contrast are first matched to theirs.
    """
    band_mean = pair.data.mean(axis=0)
    guide = (pair.guide - pair.guide.mean()) * band_mean.std() / (
        pair.make_downsampling_matrix(0) @ pair.guide @ pair.make_downsampling_matrix(1).T
    ).std() + band_mean.mean()
    with tempfile.TemporaryDirectory() as directory:
        for name, values, step in (
            ("ms", pair.data, pair.placement[0]),
            ("pan", guide[None], 1),
        ):
            georeference = {
                "transform": rasterio.Affine(step, 0, 1000, 0, -step, 1000),
                "crs": "EPSG:32632",
            }
            with rasterio.open(
                f"{directory}/{name}.tif",
                "w",
                "GTiff",
                *values.shape[::-1],
                dtype="float32",
                **georeference,
            ) as file:
                file.write(values)
        source = (
            f"<SourceFilename>{directory}/{{}}.tif</SourceFilename><SourceBand>{{}}</SourceBand>"
        )
        bands = [
            f'<SpectralBand dstBand="{n}">{source.format("ms", n)}</SpectralBand>'
            for n in range(1, pair.bands + 1)
        ]
        with rasterio.open(
            '<VRTDataset subClass="VRTPansharpenedDataset"><PansharpeningOptions>'
            f"<PanchroBand>{source.format('pan', 1)}</PanchroBand>{''.join(bands)}"
            "</PansharpeningOptions></VRTDataset>"
        ) as file:
            return file.read()


def benchmark_quality(data_directory: Path) -> Iterator[Row]:
    yield Row(
        "`pan_im4.mat`, RMSE",
        compute_rmse(pair := load_pansharpening_pair(data_directory)),
        4.18,
        3.6,
    )
    yield Row("… `linear`", compute_rmse(pair, "linear"))
    yield Row(
        "… GDAL's pansharpening",
        255 * np.sqrt(np.mean((pansharpen_with_gdal(pair) - pair.reference) ** 2)),
    )
    yield Row(
        "Balloons, 512²×31, RMSE", compute_rmse(pair := load_balloons(data_directory)), 1.45, 1.15
    )
    yield Row("… `linear`", compute_rmse(pair, "linear"))
    pairs = [
        ucs.ImagePair(
            add_noise(ground_truth, 0.1), np.roll(ground_truth, 1, 0) ** 0.5, reference=ground_truth
        )
        for ground_truth in load_set5(data_directory)
    ]
    before = np.mean([compute_psnr(pair.data, pair.reference) for pair in pairs])
    for method, bounds in (("guided-deep-decoder", (9, 13)), ("linear", ())):
        after = np.mean([ucs.reconstruct(pair, method).report["psnr"] for pair in pairs])
        yield Row(f"Guided denoising of Set5, `{method}`, dB gained", after - before, *bounds)
    directory = data_directory / "real/fusion"
    for name in ("geotiff_utm49", "landsat8", "paris_data_hs_pan.mat"):
        linear_result = ucs.reconstruct(ucs.read(directory / name), "linear")
        decoder_result = replace(
            linear_result, recipe={"method": "guided-deep-decoder", "parameters": {}}
        )
        yield Row(
            f"`{name}` at reduced resolution, RMSE over `linear`'s",
            ucs.wald_scores(decoder_result)["rmse"] / ucs.wald_scores(linear_result)["rmse"],
        )


def benchmark_units(data_directory: Path) -> Iterator[Row]:
    pair = load_pansharpening_pair(data_directory)
    for name, (upsampling, feature) in {
        "Both units": ("all", "all"),
        "Upsampling units only": ("all", "none"),
        "Feature units only": ("none", "all"),
        "Neither": ("none", "none"),
        **{f"Both, at level {level} only": (level, level) for level in "012"},
    }.items():
        yield Row(
            f"{name}, RMSE on `pan_im4.mat`",
            compute_rmse(pair, upsampling_units=upsampling, feature_units=feature),
        )


def benchmark_speed(data_directory: Path) -> Iterator[Row]:
    reference_seconds = time_reference_convolution()
    small, cube = (
        pair.replace_metadata(reference=None)
        for pair in (load_pansharpening_pair(data_directory), load_balloons(data_directory))
    )
    yield Row(
        "`pan_im4.mat`, s",
        elapsed := measure_best_time(lambda: ucs.reconstruct(small, device="cpu"), 1),
    )
    yield Row(
        "… speed-up over the authors' code",
        AUTHORS_REFERENCE_RUNS * reference_seconds / elapsed,
        30,
        100,
    )
    yield Row("… `linear`, s", measure_best_time(lambda: ucs.reconstruct(small, "linear")))
    yield Row("… GDAL, through files, s", measure_best_time(lambda: pansharpen_with_gdal(small)))
    yield Row(
        "Balloons, in reference convolutions",
        measure_best_time(lambda: ucs.reconstruct(cube, device="cpu"), 1) / reference_seconds,
        900,
        230,
    )
    large = ucs.ImagePair(np.tile(small.data, (1, 12, 10)), np.tile(small.guide, (12, 10)))
    yield Row("A 2208×2160 scene of 8 bands, s", ucs.reconstruct(large).report["time"])
