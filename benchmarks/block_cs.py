"""Block and single-pixel cameras on Set11. The noise is never given to a method."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import napari_unrolled_cs as ucs
from benchmarks.timing import Row, measure_best_time, time_reference_convolution
from napari_unrolled_cs.io.sources import resolve_array
from napari_unrolled_cs.methods.ufc_net.paper_network import PaperUFCNet

AUTHORS_REFERENCE_RUNS = 40
"""The UFC-Net authors' code on 256x256 pixels at 10%."""


def load_set11(data_directory: Path) -> list[np.ndarray]:
    return [
        resolve_array(path, "image") / 255
        for path in sorted(data_directory.glob("test/set11/*.tif"))
    ]


def compute_mean_psnr(
    images: list[np.ndarray], method: str | None = None, **options: object
) -> float:
    measurements = (ucs.simulate(image, **options).replace_metadata(noise=None) for image in images)
    return float(
        np.mean(
            [ucs.reconstruct(measurement, method).report["psnr"] for measurement in measurements]
        )
    )


def benchmark_quality(data_directory: Path) -> Iterator[Row]:
    images = load_set11(data_directory)
    for ratio, minimum, target in (
        (0.01, 20.9, 21.5),
        (0.04, 25.3, 26.2),
        (0.1, 29.6, 30.5),
        (0.25, 34.5, 35.5),
    ):
        yield Row(
            f"Learned matrix, {ratio:.0%}, dB",
            compute_mean_psnr(images, ratio=ratio),
            minimum,
            target,
        )
    yield Row("Learned matrix, 50%, dB", compute_mean_psnr(images, ratio=0.5))
    gaussian = data_directory / "operators/gaussian-33/phi_0_10_1089.mat"
    yield Row(
        "Gaussian 33×33 matrix, 10%, dB", compute_mean_psnr(images, matrix=gaussian), 27.3, 29.42
    )
    for method in ("fpc", "linear"):
        yield Row(f"`{method}`, learned, 10%, dB", compute_mean_psnr(images, method))
        yield Row(
            f"`{method}`, Gaussian 33×33, 10%, dB",
            compute_mean_psnr(images, method, matrix=gaussian),
        )


def benchmark_gains(data_directory: Path) -> Iterator[Row]:
    """The default method's gain over ``linear``."""
    images = load_set11(data_directory)
    small = [x.reshape(64, len(x) // 64, 64, -1).mean(axis=(1, 3)) for x in images]
    quarter = {"ratio": 0.25, "block_size": 16}
    single = {"matrix": "hadamard", "ratio": 0.25, "block_size": 64}
    for name, scenes, options, minimum, target in (
        ("10%, noise 0.02, learned", images, {"noise": 0.02}, 1, 2),
        ("10%, noise 0.02, Gaussian", images, {"noise": 0.02, "matrix": "gaussian"}, 1, 2),
        ("25%, 16×16, random 0/1", images, quarter | {"matrix": "binary"}, 1.5, 3),
        ("25%, 16×16, Hadamard by sequency", images, quarter | {"matrix": "hadamard"}, 1.5, 3),
        (
            "25%, 16×16, random Hadamard",
            images,
            quarter | {"matrix": "hadamard", "order": "random"},
            1.5,
            3,
        ),
        ("Single pixel, 64², 25%, by sequency", small, single, 1, 2),
        ("Single pixel, 64², 25%, random", small, single | {"order": "random"}, 1, 2),
    ):
        gain = compute_mean_psnr(scenes, **options) - compute_mean_psnr(scenes, "linear", **options)
        yield Row(f"{name}, dB over `linear`", gain, minimum, target)


def benchmark_speed(data_directory: Path) -> Iterator[Row]:
    """The paper-size network has random weights here, which cost the same as trained ones."""
    image = load_set11(data_directory)[0]
    reference_seconds = time_reference_convolution()
    yield Row("Reference convolution, s", reference_seconds)

    def time_reconstruction(matrix: object, repeats: int = 15, **parameters: object) -> float:
        measurement = ucs.simulate(image, matrix=matrix).replace_metadata(
            noise=None, reference=None
        )
        return measure_best_time(
            lambda: ucs.reconstruct(measurement, device="cpu", **parameters), repeats
        )

    for matrix in ("learned", "gaussian"):
        elapsed = time_reconstruction(matrix)
        yield Row(f"Compact, {matrix}, 256², s", elapsed)
        yield Row(
            "… speed-up over the authors' code",
            AUTHORS_REFERENCE_RUNS * reference_seconds / elapsed,
            20,
            50,
        )
        elapsed = time_reconstruction(matrix, precision="float32")
        yield Row(
            "… the same in float32", AUTHORS_REFERENCE_RUNS * reference_seconds / elapsed, 20, 50
        )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.pth"
        torch.save(PaperUFCNet(103).state_dict(), path)
        elapsed = time_reconstruction(path, repeats=2, weights=path)
    yield Row("Paper size, 256², s", elapsed)
    yield Row(
        "… speed-up over the authors' code",
        AUTHORS_REFERENCE_RUNS * reference_seconds / elapsed,
        1.3,
        2,
    )
    for method in ("fpc", "linear"):
        yield Row(f"`{method}`, 256², s", time_reconstruction("gaussian", 5, method=method))
    if torch.cuda.is_available():
        measurement = ucs.simulate(image).replace_metadata(reference=None)
        yield Row(
            "Compact on CUDA, 256², ms",
            1e3 * measure_best_time(lambda: ucs.reconstruct(measurement), 20),
            30,
            5,
        )
