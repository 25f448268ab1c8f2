"""Neumann networks: blur, gaps and reduction, and the operators of the other pages."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import signal
from skimage.restoration import wiener

import napari_unrolled_cs as ucs
from benchmarks import mri
from benchmarks.mri import compute_psnr, load_grey_image
from benchmarks.timing import Row, measure_best_time, time_reference_convolution
from napari_unrolled_cs.modalities.restoration.psf import make_gaussian_psf

PSF = make_gaussian_psf(1.6, 13)


def load_set11(data_directory: Path) -> list[np.ndarray]:
    return [load_grey_image(path) for path in sorted((data_directory / "test/set11").iterdir())]


def load_set5(data_directory: Path) -> list[np.ndarray]:
    paths = sorted((data_directory / "test/set5").iterdir())
    return [np.moveaxis(np.asarray(Image.open(path).convert("RGB")), 2, 0) / 255 for path in paths]


def add_noise(values: np.ndarray, level: float) -> np.ndarray:
    return values + np.random.default_rng(0).normal(0, level, values.shape)


def simulate_blur(ground_truth: np.ndarray) -> np.ndarray:
    return add_noise(signal.fftconvolve(ground_truth, PSF, "valid"), 0.01)


def compute_mean_psnr(cases: list[ucs.Measurement], method: str | None = None) -> float:
    return float(
        np.mean(
            [
                ucs.reconstruct(case.replace_metadata(noise=None), method).report["psnr"]
                for case in cases
            ]
        )
    )


def score_cifar(data_directory: Path) -> float:
    images = np.load(data_directory / "test/cifar256.npz")["images"] / 255
    psf = make_gaussian_psf(1, 5)
    observed = add_noise(
        signal.fftconvolve(images, psf[None, :, :, None], "same", axes=(1, 2)), 0.01
    )
    restored = ucs.reconstruct(
        ucs.Degraded(observed, psf, channel_axis=-1, boundary="zero", noise=0.01)
    ).image
    return float(
        np.median(
            [compute_psnr(*pair) for pair in zip(np.moveaxis(restored, 1, -1), images, strict=True)]
        )
    )


def apply_wiener_filter(observed: np.ndarray, balance: float) -> np.ndarray:
    return wiener(np.pad(observed, 32, "symmetric"), PSF, balance, clip=False)[32:-32, 32:-32]


def benchmark_quality(data_directory: Path) -> Iterator[Row]:
    yield Row("CIFAR-10 deblurred, median dB", score_cifar(data_directory), 31, 32.33)
    images = load_set11(data_directory)
    blurs = [
        ucs.Degraded(simulate_blur(ground_truth), PSF, reference=ground_truth[6:-6, 6:-6])
        for ground_truth in images
    ]
    yield Row("Set11 deblurred, dB", compute_mean_psnr(blurs), 29.6, 30.6)
    yield Row("… `linear`", compute_mean_psnr(blurs, "linear"))
    peers = [
        [compute_psnr(apply_wiener_filter(case.data, w), case.reference) for case in blurs]
        for w in (0.005, 0.01, 0.02, 0.04)
    ]
    yield Row("… scikit-image's Wiener filter at its best weight", np.mean(peers, axis=1).max())
    masked_cases = [ucs.simulate(ground_truth, "inpaint", missing=0.5) for ground_truth in images]
    yield Row(
        "Set11 with half its pixels missing, dB", default_psnr := compute_mean_psnr(masked_cases)
    )
    yield Row("… over `linear`", default_psnr - compute_mean_psnr(masked_cases, "linear"), 1.5, 3)
    for factor in (2, 4):
        small = [
            ucs.simulate(ground_truth, "downsample", factor=factor, channel_axis=0)
            for ground_truth in load_set5(data_directory)
        ]
        yield Row(f"Set5 reduced by {factor}, dB", default_psnr := compute_mean_psnr(small))
        yield Row("… over `linear`", default_psnr - compute_mean_psnr(small, "linear"), 1, 2)
    matrix = data_directory / "operators/gaussian-33/phi_0_10_1089.mat"
    yield Row(
        "Set11, `gaussian-33` at 10%, dB",
        compute_mean_psnr(
            [ucs.simulate(ground_truth, matrix=matrix) for ground_truth in images], "neumann"
        ),
    )
    yield Row("brain50, radial 10%, dB", mri.score_brain50(data_directory, "neumann"))


def benchmark_speed(data_directory: Path) -> Iterator[Row]:
    reference_seconds = time_reference_convolution()
    ground_truth = np.pad(load_grey_image(data_directory / "test/set11/boats.tif"), 6, "reflect")
    small, large = (
        ucs.Degraded(simulate_blur(image), PSF)
        for image in (ground_truth, np.tile(ground_truth, (4, 4))[:1036, :1036])
    )
    yield Row(
        "Deblurring 256², s",
        elapsed := measure_best_time(lambda: ucs.reconstruct(small, device="cpu"), 10),
    )
    yield Row("… in reference convolutions", elapsed / reference_seconds, 4, 1.5)
    yield Row(
        "… time a pixel at 1024², against that",
        measure_best_time(lambda: ucs.reconstruct(large), 2) / 16 / elapsed,
        1.3,
        1.1,
    )
