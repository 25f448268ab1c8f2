"""Deconvolution of volumes: quality, flux, speed and memory."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from skimage.restoration import richardson_lucy

import napari_unrolled_cs as ucs
from benchmarks import phantoms
from benchmarks.timing import Row, measure_best_time, measure_peak_memory

SHAPE = (32, 80, 80)
SEED = 7
CONDITIONS = (("widefield", 100), ("widefield", 2000), ("confocal", 30))
"""The microscope and the peak photon count."""
PSF_SHAPES = {"widefield": (31, 49, 49), "confocal": (13, 17, 17)}


def compute_objective_psf(microscope: str, shape: tuple[int, ...]) -> np.ndarray:
    return ucs.compute_psf((0.2, 0.1, 0.1), 1.3, 520, 1.515, microscope, shape)


def compute_flux_error(image: np.ndarray, phantom: phantoms.Phantom) -> float:
    """Return the absolute error of the total flux above the camera's offset, in percent."""
    flux = np.sum(image - phantoms.CAMERA_OFFSET, dtype=np.float64)
    expected = np.sum(phantom.ground_truth - phantoms.CAMERA_OFFSET, dtype=np.float64)
    return float(100 * abs(flux / expected - 1))


def benchmark_quality(data_directory: Path) -> Iterator[Row]:
    """Yield gains in dB over the oracle baseline. The camera's parameters are estimated."""
    gains = []
    flux_errors: dict[str, list[float]] = {kind: [] for kind in phantoms.PHANTOM_KINDS}
    for (microscope, peak_photons), kind in itertools.product(CONDITIONS, phantoms.PHANTOM_KINDS):
        psf = compute_objective_psf(microscope, PSF_SHAPES[microscope])
        phantom = phantoms.simulate_phantom(kind, SHAPE, psf, peak_photons, SEED)
        baseline_psnr = phantoms.compute_psnr(phantoms.compute_oracle_baseline(phantom)[0], phantom)
        image = ucs.reconstruct(ucs.Degraded(phantom.data, psf)).image
        gains.append(phantoms.compute_psnr(image, phantom) - baseline_psnr)
        flux_errors[kind].append(compute_flux_error(image, phantom))
        yield Row(f"{kind}, {microscope} at {peak_photons} photons", gains[-1])
    yield Row("Mean", float(np.mean(gains)), 2.5, 5)
    yield Row("Worst", min(gains), 0, 1.5)
    yield Row("Median flux error, %", float(np.median(list(flux_errors.values()))), 5, 2)
    for kind, errors in flux_errors.items():
        yield Row(f"Largest flux error of {kind}, %", max(errors))


def benchmark_speed(data_directory: Path) -> Iterator[Row]:
    """Yield speed-ups over 30 iterations of scikit-image's Richardson-Lucy."""
    psf = compute_objective_psf("widefield", (41, 65, 65))
    data = phantoms.simulate_phantom("beads", (56, 288, 288), psf, 500).data
    measurement = ucs.Degraded(data, psf)
    peer_time = measure_best_time(lambda: richardson_lucy(data, psf, 30, clip=False), 1)
    network_time = measure_best_time(lambda: ucs.reconstruct(measurement), 1)
    yield Row("unrolled-rl", peer_time / network_time, 1, 2.5)
    classical_time = measure_best_time(
        lambda: ucs.reconstruct(measurement, "richardson-lucy", iterations=30), 1
    )
    yield Row("richardson-lucy", peer_time / classical_time, 2, 4)


def benchmark_memory(data_directory: Path) -> Iterator[Row]:
    """Yield the peak memory of lazy time series of volumes that are streamed to a store."""
    for shape in ((1, 16, 64, 64), (8, 16, 64, 64), (1, 32, 256, 256), (1, 32, 512, 512)):
        code = f"""
            import tempfile, dask.array, napari_unrolled_cs as ucs
            data = 100 + 2 * dask.array.random.poisson(50, {shape}, chunks=(1, -1, -1, -1))
            psf = ucs.compute_psf((0.2, 0.1, 0.1), 1.3, 520, 1.515, "confocal", (13, 17, 17))
            with tempfile.TemporaryDirectory() as directory:
                ucs.reconstruct(ucs.Degraded(data, psf), out=directory + "/result.ome.zarr")
        """
        yield Row(f"Peak memory for {'×'.join(map(str, shape))}, GiB", measure_peak_memory(code))
