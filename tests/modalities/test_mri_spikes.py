"""Spikes in k-space."""

from dataclasses import replace

import numpy as np
import pytest

import napari_unrolled_cs as ucs
from benchmarks.robustness import SCENES, SIZE
from napari_unrolled_cs.modalities.mri.spikes import load_corrected_frame
from napari_unrolled_cs.operators.noise_model import NoiseModel

CONFIGURATIONS = [{"real": True}, {"real": False}, {"coils": 4}]


def correct_frame(kspace):
    return load_corrected_frame(kspace, NoiseModel(0.0), ())


def simulate_spike(**options):
    image = SCENES["photograph"](np.random.default_rng(0))
    clean = ucs.simulate(image, "mri", mask=np.ones(image.shape), noise=0.01, **options)
    data = np.array(clean.data)
    data[..., 20, 31] = 5j
    return clean, replace(clean, data=data)


@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
def test_a_spike_is_replaced(options):
    clean, spiked = simulate_spike(**options)
    frame = correct_frame(spiked)
    assert frame.defect_counts == {"saturated": 0, "outliers": 1}
    assert np.abs(frame.samples - clean.load_frame(())).max() < 0.2


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
def test_intact_scans_are_unchanged(options, noise):
    rng = np.random.default_rng(1)
    phases = np.tile(np.arange(SIZE) * np.pi / 4, (SIZE, 1))
    scenes = [*(make_scene(rng) for make_scene in SCENES.values()), 1 + np.cos(phases)]
    if not options.get("real"):
        scenes += [np.exp(1j * phases), scenes[0] * np.exp(1j * phases)]
    for scene in scenes:
        kspace = ucs.simulate(scene, "mri", ratio=0.4, noise=noise, **options)
        assert not correct_frame(kspace).defect_counts


def test_spikes_are_reported_unless_they_are_kept(tmp_path):
    clean, spiked = simulate_spike()
    assert ucs.reconstruct(spiked, "linear").report["defects"]["outliers"] == 1
    kept = ucs.read(spiked.data, kind="mri", keep_defects=True)
    assert "defects" not in ucs.reconstruct(kept, "linear").report
    assert ucs.read(ucs.write(tmp_path / "kept.ucs", kept)).keep_defects
    assert "keep_defects" not in clean.get_stored_fields()
