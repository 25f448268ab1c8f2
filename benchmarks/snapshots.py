"""Coded snapshots: the CAVE balloons and a video. The noise is never given to a method."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import napari_unrolled_cs as ucs
from benchmarks.timing import Row, measure_best_time, time_reference_convolution
from napari_unrolled_cs.methods.dpu.paper_network import PaperDPU
from napari_unrolled_cs.training.datasets.hyperspectral import TO_STANDARD_BANDS

AUTHORS_REFERENCE_RUNS = 17
"""The DPU authors' code, with 5 stages, on 256x256x28."""


def load_balloons(data_directory: Path) -> np.ndarray:
    cube = np.load(data_directory / "test/cave/balloons.npz")["cube"] / 65535 @ TO_STANDARD_BANDS.T
    return np.moveaxis(cube.reshape(256, 2, 256, 2, 28).mean(axis=(1, 3)), 2, 0)


def compute_score(measurement: ucs.Measurement, method: str | None = None) -> float:
    return ucs.reconstruct(measurement.replace_metadata(noise=None), method).report["psnr"]


def benchmark_quality(data_directory: Path) -> Iterator[Row]:
    cube = load_balloons(data_directory)
    mask = data_directory / "operators/cassi/mask.mat"
    standard = ucs.simulate(cube, "cassi", mask=mask)
    binary = ucs.simulate(cube, "cassi")
    yield Row("Balloons, standard mask, dB", compute_score(standard), 35, 38)
    yield Row("Balloons, random binary mask, dB", compute_score(binary), 37, 40)
    for method in ("gap-tv", "twist", "linear"):
        yield Row(f"`{method}`, standard mask, dB", compute_score(standard, method))
    add_noise = ucs.simulate(cube, "cassi", mask=mask, noise=0.01 * standard.data.max())
    yield Row(
        "Standard mask, 1% noise, dB over `linear`",
        compute_score(add_noise) - compute_score(add_noise, "linear"),
        1.5,
        3,
    )
    runner = ucs.read(data_directory / "test/runner40_cacti.mat")
    yield Row("Runner video, dB", default_psnr := compute_score(runner))
    yield Row("… over `gap-tv`", default_psnr - compute_score(runner, "gap-tv"), 0.5, 4)
    yield Row("… over `linear`", default_psnr - compute_score(runner, "linear"))


def benchmark_speed(data_directory: Path) -> Iterator[Row]:
    """The paper-size network has random weights here, which cost the same as trained ones."""
    mask = data_directory / "operators/cassi/mask.mat"
    reference_seconds = time_reference_convolution()
    measurement = ucs.simulate(load_balloons(data_directory), "cassi", mask=mask).replace_metadata(
        noise=None, reference=None
    )

    def time_reconstruction(repeats: int, **parameters: object) -> float:
        return measure_best_time(
            lambda: ucs.reconstruct(measurement, device="cpu", **parameters), repeats
        )

    yield Row("Compact, 256²×28, s", elapsed := time_reconstruction(10))
    yield Row(
        "… speed-up over the authors' code",
        AUTHORS_REFERENCE_RUNS * reference_seconds / elapsed,
        10,
        20,
    )
    yield Row(
        "… the same in float32",
        AUTHORS_REFERENCE_RUNS * reference_seconds / time_reconstruction(10, precision="float32"),
        10,
        20,
    )
    with tempfile.TemporaryDirectory() as directory:
        torch.save({"model": PaperDPU(5).state_dict()}, path := Path(directory) / "model.pkl")
        yield Row("Paper size, 5 stages, s", elapsed := time_reconstruction(3, weights=path))
    yield Row(
        "… speed-up over the authors' code",
        AUTHORS_REFERENCE_RUNS * reference_seconds / elapsed,
        1.3,
        2,
    )
    for method in ("gap-tv", "twist", "linear"):
        yield Row(f"`{method}`, s", time_reconstruction(1, method=method))
    real = ucs.read(
        data_directory / "real/cassi/scene1.mat", mask=data_directory / "real/cassi/mask.mat"
    )
    yield Row(
        "Compact, a real 660×714 snapshot, s", measure_best_time(lambda: ucs.reconstruct(real), 2)
    )
