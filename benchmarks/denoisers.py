"""The plug-and-play paper's three denoisers, each trained here for the same few steps."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import napari_unrolled_cs as ucs
from benchmarks.mri import compute_psnr, load_grey_image, score_pnp_cases
from benchmarks.timing import Row

STEPS = 800
NOISE = 5 / 255


def score_denoising(data_directory: Path, **parameters: object) -> float:
    scores = []
    for ground_truth in map(load_grey_image, sorted((data_directory / "test/set11").iterdir())):
        noisy_image = ground_truth + np.random.default_rng(0).normal(0, NOISE, ground_truth.shape)
        result = ucs.reconstruct(
            ucs.Degraded(noisy_image, noise=NOISE), "spline-pnp", scale=1, **parameters
        )
        scores.append(compute_psnr(result.image, ground_truth))
    return float(np.mean(scores))


def run_benchmark(data_directory: Path) -> Iterator[Row]:
    for variant in ("spline", "relu", "relu-free"):
        for layers in (3, 5, 7, 9):
            with tempfile.TemporaryDirectory() as directory:
                images = data_directory / "train/photos-gb82"
                weights = ucs.train(
                    f"{variant}-5", images, directory, steps=STEPS, stages=layers, extras=False
                )
                yield Row(
                    f"`{variant}`, {layers} layers: Set11 denoised, dB",
                    score_denoising(data_directory, weights=weights),
                )
                for case, snr in (
                    score_pnp_cases(data_directory, weights=weights).items() if layers == 5 else ()
                ):
                    yield Row(f"… {case}, SNR in dB", snr)
