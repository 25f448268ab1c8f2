"""The accuracy of the uncertainty estimate, and the gain of fine-tuning."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import stats
from skimage.measure import block_reduce

import napari_unrolled_cs as ucs
from benchmarks.mri import load_grey_image
from benchmarks.restoration import load_set11
from benchmarks.snapshots import load_balloons
from benchmarks.timing import Row

CUSTOM_CAMERA = {"matrix": "binary", "block_size": 16, "ratio": 0.15}


def load_brain50(data_directory: Path) -> list[np.ndarray]:
    return [
        load_grey_image(path) for path in sorted((data_directory / "test/brain50").glob("*.png"))
    ]


def compute_error_correlation(result: ucs.Reconstruction, ground_truth: np.ndarray) -> float:
    maps = (ucs.uncertainty(result), np.abs(result.image - ground_truth))
    blocks = (
        block_reduce(each.reshape(-1, *each.shape[-2:]).mean(axis=0), 8, np.mean) for each in maps
    )
    return stats.spearmanr(*map(np.ravel, blocks)).statistic


def compute_score(case: ucs.Measurement, method: str | None = None, **parameters: object) -> float:
    return ucs.reconstruct(case, method, **parameters).report["psnr"]


def benchmark_uncertainty(data_directory: Path) -> Iterator[Row]:
    """Three images of each set, since each takes eight runs of every method."""
    mask = data_directory / "operators/radial-masks/mask_20.mat"
    sets = {
        "Set11": [
            ucs.simulate(image, matrix="gaussian") for image in load_set11(data_directory)[::4]
        ],
        "brain50": [
            ucs.simulate(image, "mri", mask=mask) for image in load_brain50(data_directory)[::17]
        ],
        "balloons": [ucs.simulate(load_balloons(data_directory), "cassi")],
    }
    for name, cases in sets.items():
        correlations = {}
        losses = []
        for case in cases:
            results = ucs.compare(case.replace_metadata(noise=None, reference=None)).results
            errors = [
                np.mean((result.image.clip(0, 1) - case.reference) ** 2) for result in results
            ]
            losses.append(10 * np.log10(errors[0] / min(errors)))
            for result in results:
                correlations.setdefault(result.report["method"], []).append(
                    compute_error_correlation(result, case.reference)
                )
        means = {method: np.mean(values) for method, values in correlations.items()}
        yield Row(
            f"{name}: uncertainty against error, mean over the methods",
            np.mean([*means.values()]),
            0.6,
            0.8,
        )
        yield Row(f"… the least, of `{min(means, key=means.get)}`", min(means.values()), 0.6, 0.8)
        yield Row("… dB lost by Compare's first choice", np.mean(losses), 0.5, 0.1)


def benchmark_fine_tuning(data_directory: Path) -> Iterator[Row]:
    """These weights are a trial on test images, and are thrown away."""
    images = load_brain50(data_directory)
    cases = [
        ucs.simulate(image, **CUSTOM_CAMERA).replace_metadata(noise=None) for image in images[25:]
    ]

    with tempfile.TemporaryDirectory() as directory:
        for method in ("ufc-net", "neumann"):
            weights = ucs.train(method, images[:25], directory, measurement=cases[0], seconds=120)
            gains = [
                compute_score(case, method, weights=weights) - compute_score(case, method)
                for case in cases
            ]
            yield Row(
                f"`{method}`, dB gained by two minutes of fine-tuning", np.mean(gains), 0.3, 1
            )
        adapted = [
            compute_score(
                case, weights=ucs.train("ufc-net", None, directory, measurement=case, seconds=20)
            )
            - compute_score(case)
            for case in cases[::9]
        ]
        yield Row(
            "`ufc-net`, worst dB lost by adapting for 20 s, on three images",
            max(0, -min(adapted)),
            0.1,
            0,
        )


def benchmark_interleaved_fine_tuning(data_directory: Path) -> Iterator[Row]:
    """The set's two halves are two scans of different kinds. Interleaved, both are of both kinds."""
    images = load_brain50(data_directory)
    cases = [
        ucs.simulate(image, **CUSTOM_CAMERA).replace_metadata(noise=None) for image in images[1::2]
    ]
    with tempfile.TemporaryDirectory() as directory:
        weights = ucs.train("ufc-net", images[::2], directory, measurement=cases[0], seconds=120)
        gains = [compute_score(case, weights=weights) - compute_score(case) for case in cases]
    yield Row("`ufc-net`, dB gained with the images interleaved", np.mean(gains))
