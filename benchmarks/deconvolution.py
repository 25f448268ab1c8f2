"""Photon-limited deconvolution of planes, against Richardson-Lucy at its best iteration."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import napari_unrolled_cs as ucs
from benchmarks import phantoms
from benchmarks.timing import Row

SHAPE = (160, 160)
PEAK_PHOTON_COUNTS = (30, 1000)
METHOD_NAMES = (None, "richardson-lucy", "neumann")


def run_benchmark(data_directory: Path) -> Iterator[Row]:
    """Yield gains in dB over the oracle baseline. No method is told the camera's parameters."""
    psf = ucs.compute_psf((0.08, 0.08), 1.2, 520, 1.33, shape=(25, 25))
    gains: dict[str | None, list[float]] = {method: [] for method in METHOD_NAMES}
    for kind, peak_photons in itertools.product(phantoms.PHANTOM_KINDS, PEAK_PHOTON_COUNTS):
        phantom = phantoms.simulate_phantom(kind, SHAPE, psf, peak_photons)
        baseline_psnr = phantoms.compute_psnr(phantoms.compute_oracle_baseline(phantom)[0], phantom)
        for method in METHOD_NAMES:
            image = ucs.reconstruct(ucs.Degraded(phantom.data, psf), method).image
            gains[method].append(phantoms.compute_psnr(image, phantom) - baseline_psnr)
        yield Row(f"Default, {kind} at {peak_photons} photons", gains[None][-1])
    yield Row("Default, mean", float(np.mean(gains[None])), 1, 3)
    yield Row("Default, worst", min(gains[None]), -2, 0.5)
    for method in METHOD_NAMES[1:]:
        yield Row(f"{method}, mean", float(np.mean(gains[method])))
        yield Row(f"{method}, worst", min(gains[method]))
