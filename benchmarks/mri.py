"""MRI and plug-and-play. The noise is never given to a method."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.io import loadmat

import napari_unrolled_cs as ucs
from benchmarks.timing import Row, measure_best_time

SIGPY_WEIGHTS = (0.001, 0.002, 0.004, 0.008)
"""As fractions of the zero-filled image's peak."""


def load_grey_image(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("L")) / 255


def compute_psnr(image: np.ndarray, ground_truth: np.ndarray) -> float:
    return -10 * np.log10(np.mean((image.clip(0, 1) - ground_truth) ** 2))


def score_brain50(
    data_directory: Path, method: str | None = None, count: int = 50, **parameters: object
) -> float:
    mask = loadmat(data_directory / "operators/radial-masks/mask_10.mat")["mask_matrix"]
    scores = []
    for path in sorted((data_directory / "test/brain50").glob("*.png"))[:count]:
        ground_truth = load_grey_image(path)
        measurement = ucs.KSpace(
            mask * np.fft.fft2(ground_truth, norm="ortho"), mask, centered=False, real=True
        )
        scores.append(
            compute_psnr(ucs.reconstruct(measurement, method, **parameters).image, ground_truth)
        )
    return float(np.mean(scores))


class EightCoils:
    """A real scan with every fourth column and 24 central ones, scored inside the head."""

    def __init__(self, data_directory: Path) -> None:
        full = ucs.read(data_directory / "real/kspace/full.cfl")
        columns = np.zeros(180, bool)
        columns[2::4] = columns[78:102] = True
        self.kspace = full.data * columns
        ground_truth = ucs.simulate(full, "mri", mask=columns).reference
        self.peak = ground_truth.max()
        self.head_mask = ndimage.binary_fill_holes(ground_truth > 0.1 * self.peak)
        self.ground_truth = ground_truth[self.head_mask] / self.peak

    def compute_score(self, image: np.ndarray) -> float:
        return compute_psnr(np.abs(image)[self.head_mask] / self.peak, self.ground_truth)

    def reconstruct_ours(self, method: str | None = None, **parameters: object) -> np.ndarray:
        return ucs.reconstruct(ucs.KSpace(self.kspace, coil_axis=0), method, **parameters).image

    def reconstruct_sigpy(self, weight: float) -> np.ndarray:
        from sigpy.mri import app

        maps = app.EspiritCalib(self.kspace, show_pbar=False).run()
        peak = np.linalg.norm(np.fft.ifft2(self.kspace, norm="ortho"), axis=0).max()
        return app.L1WaveletRecon(self.kspace, maps, weight * peak, show_pbar=False).run()


def score_pnp_cases(
    data_directory: Path, method: str = "spline-pnp", **parameters: object
) -> dict[str, float]:
    """Return the SNR of the plug-and-play paper's cases. Weights with no certificate fail."""
    directory = data_directory / "test/pnp-poster"
    scores = {}
    for family in ("Random", "Radial", "Cartesian"):
        for name in ("Brain", "Bust"):
            ground_truth = load_grey_image(directory / f"{name}.jpg")
            mask = loadmat(directory / f"Q_{family}30.mat")["Q1"]
            noise = np.random.default_rng(0).normal(0, 5 / 256, (256, 256, 2)) @ [1, 1j]
            measurement = ucs.KSpace(
                np.fft.fft2(ground_truth, norm="ortho") + noise, mask, centered=False, real=True
            )
            result = ucs.reconstruct(measurement, method, **parameters)
            assert parameters or result.report.get("certificate", {"holds": True})["holds"]
            scores[f"{family} {name}"] = 10 * np.log10(
                np.sum(ground_truth**2) / np.sum((result.image - ground_truth) ** 2)
            )
    return scores


def benchmark_quality(data_directory: Path) -> Iterator[Row]:
    yield Row("brain50, radial 10%, dB", score_brain50(data_directory), 33.5, 34.77)
    for method in ("fpc", "linear"):
        yield Row(f"… `{method}`", score_brain50(data_directory, method))
    coils = EightCoils(data_directory)
    yield Row("8 coils, dB", coils.compute_score(coils.reconstruct_ours()), 33.8, 35)
    for method in ("spline-pnp", "fpc", "linear"):
        yield Row(f"… `{method}`", coils.compute_score(coils.reconstruct_ours(method)))
    yield Row(
        "… SigPy at its best weight",
        max(coils.compute_score(coils.reconstruct_sigpy(w)) for w in SIGPY_WEIGHTS),
    )
    yield Row(
        "Six cases, `spline-pnp`, certified, SNR in dB",
        np.mean([*score_pnp_cases(data_directory).values()]),
        16.6,
        17.5,
    )
    yield Row("… `ufc-net`", np.mean([*score_pnp_cases(data_directory, "ufc-net").values()]))


def benchmark_speed(data_directory: Path) -> Iterator[Row]:
    coils = EightCoils(data_directory)
    yield Row(
        "8 coils, coil maps included, s",
        our_seconds := measure_best_time(lambda: coils.reconstruct_ours(device="cpu")),
    )
    yield Row(
        "SigPy, s",
        sigpy_seconds := measure_best_time(lambda: coils.reconstruct_sigpy(SIGPY_WEIGHTS[1]), 2),
    )
    yield Row("… speed-up over SigPy", sigpy_seconds / our_seconds, 2, 4)
    ground_truth = load_grey_image(data_directory / "test/pnp-poster/Brain.jpg")
    measurement = ucs.simulate(ground_truth, "mri", noise=0.02).replace_metadata(
        noise=None, reference=None
    )
    for method in ("ufc-net", "spline-pnp", "fpc"):
        yield Row(
            f"`{method}`, one coil, 256², s",
            measure_best_time(lambda m=method: ucs.reconstruct(measurement, m), 2),
        )
    small, big = (
        ucs.simulate(
            np.kron(ground_truth, np.ones((n, n))), "mri", mask="equispaced", coils=8, noise=0.01
        ).replace_metadata(reference=None)
        for n in (1, 4)
    )
    ratio = (
        measure_best_time(lambda: ucs.reconstruct(big), 1)
        / 16
        / measure_best_time(lambda: ucs.reconstruct(small))
    )
    yield Row("8 coils: time a pixel at 1024², against 256²", ratio, 1.3, 1.1)
    large = ucs.simulate(
        np.kron(ground_truth, np.ones((2, 2))), "mri", mask="equispaced", coils=32, noise=0.01
    )
    large = large.replace_metadata(noise=None, reference=None)
    yield Row("32 coils, 512², s", measure_best_time(lambda: ucs.reconstruct(large), 2))
