"""Clipped readings and outliers of block cameras."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg

import napari_unrolled_cs as ucs
from benchmarks.robustness import SCENES, SIZE
from napari_unrolled_cs.modalities.block_cs.defects import load_corrected_frame
from napari_unrolled_cs.operators.noise_model import NoiseModel


def simulate_blocks(image, matrix, noise=0.0):
    block_size = 32 if matrix == "learned" else 16
    options = {"matrix": matrix, "block_size": block_size, "ratio": 0.25, "noise": noise}
    return ucs.simulate(image, "block-cs", **options)


def correct_frame(measurement):
    return load_corrected_frame(measurement, NoiseModel(0.0), ())


def make_scenes():
    rng = np.random.default_rng(1)
    scenes = [make_scene(rng) for make_scene in SCENES.values()]
    point_source = np.zeros((SIZE, SIZE))
    point_source[20, 37] = 1
    walsh_function = np.tile(linalg.hadamard(16)[12], (SIZE, SIZE // 16))
    grating = np.tile(np.cos(np.arange(SIZE) * np.pi / 4), (SIZE, 1))
    half_white = np.where(np.arange(SIZE) < 48, 1, 0.8 * scenes[0])
    return [*scenes, point_source, walsh_function, grating, half_white, np.ones((SIZE, SIZE))]


@pytest.fixture(scope="module")
def photograph():
    return SCENES["photograph"](np.random.default_rng(0))


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("matrix", ["learned", "gaussian", "binary", "hadamard"])
def test_intact_readings_are_unchanged(matrix, noise):
    for scene in make_scenes():
        measurement = simulate_blocks(scene, matrix, noise)
        frame = correct_frame(measurement)
        assert not frame.defect_counts
        assert np.array_equal(frame.samples, measurement.load_frame(()))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e12])
@pytest.mark.parametrize("matrix", ["gaussian", "binary", "hadamard"])
def test_several_outliers_in_one_block_are_predicted(photograph, matrix, scale):
    clean = simulate_blocks(scale * photograph, matrix)
    peak = np.abs(clean.data).max()
    data = np.array(clean.data)
    data[2, 3, [5, 17, 40]] = 3 * peak
    data[4, 0, 9] = -3 * peak
    frame = correct_frame(replace(clean, data=data))
    assert frame.defect_counts == {"saturated": 0, "outliers": 4}
    assert np.abs(frame.samples - clean.data).max() < 0.2 * peak


@pytest.mark.parametrize("matrix", ["gaussian", "binary"])
def test_clipped_readings_are_bounds(photograph, matrix):
    clean = simulate_blocks(photograph, matrix)
    level = np.quantile(np.abs(clean.data), 0.95)
    data = np.clip(clean.data, -level, level)
    is_clipped = data != clean.data
    frame = correct_frame(replace(clean, data=data))
    assert frame.defect_counts == {"saturated": is_clipped.sum(), "outliers": 0}
    assert np.array_equal(frame.samples[~is_clipped], data[~is_clipped])
    assert np.abs(frame.samples[is_clipped]).min() >= level
    assert np.linalg.norm(frame.samples - clean.data) < 0.5 * np.linalg.norm(data - clean.data)


def test_pairs_are_corrected_before_they_are_subtracted(photograph):
    positive = simulate_blocks(photograph, "binary")
    patterns = np.stack([positive.matrix, 1 - positive.matrix], axis=1).reshape(-1, 256)
    blocks = photograph.reshape(6, 16, 6, 16).swapaxes(1, 2).reshape(6, 6, 256)
    clean = ucs.BlockCS(blocks @ patterns.T, patterns)
    clipped = replace(clean, data=clean.data.clip(max=0.9 * clean.data.max()))
    expected = clean.load_frame(())
    error = np.linalg.norm(correct_frame(clipped).samples - expected)
    assert error < 0.2 * np.linalg.norm(clipped.load_frame(()) - expected)


def test_defects_are_reported_unless_they_are_kept(photograph, tmp_path):
    clean = simulate_blocks(photograph, "binary")
    data = np.array(clean.data)
    data[1, 1, 1] = 5 * data.max()
    report = ucs.reconstruct(ucs.read(data, matrix=clean.matrix), "linear").report
    assert report["defects"] == {"saturated": 0, "outliers": 1}
    kept = ucs.read(data, matrix=clean.matrix, keep_defects=True)
    assert "defects" not in ucs.reconstruct(kept, "linear").report
    for suffix in (".ucs", ".mat"):
        assert ucs.read(ucs.write(tmp_path / f"kept{suffix}", kept)).keep_defects
    assert "keep_defects" not in clean.get_stored_fields()
