"""Every modality on unusual scenes and with detector faults, against ``linear`` and the input.

A cell fails if the default method is more than ``TOLERANCE`` dB worse than either. No method is
told the noise or the fault.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import napari_unrolled_cs as ucs
from benchmarks.timing import Row

SIZE = 96
TOLERANCE = 0.3
RELATIVE_NOISE = 0.01
"""The Gaussian noise of every cell, as a fraction of the range of the noise-free data."""
PEAK_PHOTON_COUNT = 200
OFFSET = 100
"""As a multiple of the scene's contrast."""
SATURATION_LEVEL = 0.8
HOT_PIXEL_FRACTION = 0.002


def make_photograph(rng: np.random.Generator) -> np.ndarray:
    top, left = rng.integers(0, 60, 2)
    return skimage.data.camera()[::2, ::2][20 + top :, 60 + left :][:SIZE, :SIZE] / 255


def make_text(rng: np.random.Generator) -> np.ndarray:
    page = Image.new("L", (SIZE, SIZE), 240)
    for top in range(0, SIZE, 16):
        line = "".join(rng.choice(list("abcdefghkmnprstuwxyz ABRX"), 16))
        ImageDraw.Draw(page).text((2, top), line, 15, ImageFont.load_default(13))
    return np.asarray(page) / 255


def make_spots(rng: np.random.Generator) -> np.ndarray:
    points = np.zeros((SIZE, SIZE))
    points[*rng.integers(0, SIZE, (2, 40))] = rng.uniform(0.3, 1, 40)
    spots = ndimage.gaussian_filter(points, 0.8)
    return spots / spots.max()


def make_flat_field(rng: np.random.Generator) -> np.ndarray:
    return 0.5 + 0.05 * np.add.outer(np.linspace(0, 1, SIZE), np.linspace(0, rng.random(), SIZE))


def make_high_dynamic_range(rng: np.random.Generator) -> np.ndarray:
    return 0.01 * make_photograph(rng) + make_spots(rng) ** 2


def make_signed(rng: np.random.Generator) -> np.ndarray:
    return make_photograph(rng) - 0.5


SCENES: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "photograph": make_photograph,
    "text": make_text,
    "spots": make_spots,
    "flat": make_flat_field,
    "high dynamic range": make_high_dynamic_range,
    "signed": make_signed,
}


def make_cube(scene: np.ndarray, band_count: int) -> np.ndarray:
    """Give the scene a smooth spectrum whose peak moves across the image."""
    peak = np.linspace(0.2, 0.8, SIZE)
    bands = np.linspace(0, 1, band_count)[:, None, None]
    return scene * (0.3 + 0.7 * np.exp(-0.5 * ((bands - peak) / 0.25) ** 2))


def make_clip(scene: np.ndarray) -> np.ndarray:
    return np.stack([ndimage.shift(scene, (0, step), order=0, mode="reflect") for step in range(8)])


class Instrument(NamedTuple):
    kind: str
    options: dict[str, object]
    expand_scene: Callable[[np.ndarray], np.ndarray] = np.asarray


INSTRUMENTS = {
    "deblurring": Instrument("blur", {"psf": 1.5}),
    "denoising": Instrument("inpaint", {"missing": 0}),
    "inpainting": Instrument("inpaint", {"missing": 0.5}),
    "super-resolution": Instrument("downsample", {"factor": 2}),
    "block CS": Instrument("block-cs", {"matrix": "binary", "block_size": 16, "ratio": 0.25}),
    "MRI": Instrument("mri", {"ratio": 0.3}),
    "CASSI": Instrument("cassi", {"band_axis": 0}, lambda scene: make_cube(scene, 28)),
    "video": Instrument("cassi", {"band_axis": 0, "step": 0}, make_clip),
    "fusion": Instrument("pair", {"band_axis": 0}, lambda scene: make_cube(scene, 4)),
}
FAULTS = ("none", "offset", "photon noise", "saturation", "hot pixels")


class Cell(NamedTuple):
    instrument: str
    scene: str
    fault: str


def list_cells() -> list[Cell]:
    """Photon noise needs intensities, which k-space and signed scenes do not give."""
    cells = itertools.starmap(Cell, itertools.product(INSTRUMENTS, SCENES, FAULTS))
    return [
        cell
        for cell in cells
        if cell.fault != "photon noise" or (cell.instrument != "MRI" and cell.scene != "signed")
    ]


def simulate_cell(cell: Cell, seed: int = 0) -> tuple[ucs.Measurement, np.ndarray]:
    """Return the measurement, with no noise level and no reference, and its ground truth."""
    rng = np.random.default_rng(seed)
    instrument = INSTRUMENTS[cell.instrument]
    ground_truth = instrument.expand_scene(SCENES[cell.scene](rng))
    clean = ucs.simulate(ground_truth, instrument.kind, seed=seed, **instrument.options)
    is_complex = np.iscomplexobj(clean.data)
    peak = np.abs(ground_truth if is_complex else clean.data).max()
    if cell.fault == "offset":
        ground_truth = ground_truth + OFFSET
        clean = ucs.simulate(ground_truth, instrument.kind, seed=seed, **instrument.options)
    data = np.array(clean.data)
    if cell.fault == "photon noise":
        data = rng.poisson(data.clip(0) * PEAK_PHOTON_COUNT / peak) * peak / PEAK_PHOTON_COUNT
    noise = rng.normal(0, RELATIVE_NOISE * peak, (2, *data.shape))
    data = data + ((noise[0] + 1j * noise[1]) / 2**0.5 if is_complex else noise[0])
    if cell.fault == "saturation":
        limit = SATURATION_LEVEL * np.abs(data).max()
        data = data * np.minimum(1, limit / np.maximum(np.abs(data), 1e-12))
    if cell.fault == "hot pixels":
        data[rng.random(data.shape) < HOT_PIXEL_FRACTION] = 3 * peak
    return replace(clean, data=data, noise=None, reference=None), ground_truth


def score_cell(cell: Cell, seed: int = 0) -> float:
    """Return the dB by which the default method beats the better of ``linear`` and the input."""
    measurement, ground_truth = simulate_cell(cell, seed)
    baselines = [ucs.reconstruct(measurement, "linear").image]
    if cell.instrument in ("deblurring", "denoising"):
        baselines.append(measurement.data)
    try:
        image = ucs.reconstruct(measurement).image
    except ucs.Error:
        return -np.inf
    baseline_error = min(np.mean(np.abs(each - ground_truth) ** 2) for each in baselines)
    return float(10 * np.log10(baseline_error / np.mean(np.abs(image - ground_truth) ** 2)))


def run_benchmark(data_directory: Path) -> Iterator[Row]:
    gains = {cell: score_cell(cell) for cell in list_cells()}
    for instrument in INSTRUMENTS:
        values = [gain for cell, gain in gains.items() if cell.instrument == instrument]
        yield Row(f"{instrument}: median dB over the baseline", float(np.median(values)))
        yield Row("… the worst cell", min(values))
    failures = {cell: gain for cell, gain in gains.items() if gain < -TOLERANCE}
    for cell, gain in failures.items():
        yield Row(f"{', '.join(cell)}, dB", gain)
    yield Row(f"Cells of {len(gains)} that fail", len(failures))
