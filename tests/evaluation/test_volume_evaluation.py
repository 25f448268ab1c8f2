"""Evaluation of images with three spatial axes and two channels."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.measurement import Preview, Tile
from napari_unrolled_cs.core.modality import MODALITIES, Modality
from napari_unrolled_cs.evaluation.motion import RigidMotion
from napari_unrolled_cs.operators.base import LinearOperator

SHAPE = (2, 12, 24, 32)
NOISE_STD = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class NoisyVolume(ucs.Measurement):
    kind: ClassVar[str] = "noisy-volume"
    stack_shape = ()
    frame_shape = SHAPE
    spatial_ndim = 3
    band_label = "band"

    def load_frame(self, index):
        return self.data

    def split_tiles(self, size, margin):
        region = (slice(0, SHAPE[-2]), slice(0, SHAPE[-1]))
        return [Tile((..., *region), region, region)]

    def to_input_layout(self, samples):
        return samples

    def make_preview(self, data=None):
        return Preview(self.data)

    def get_summary(self):
        return {}


class IdentityOperator(LinearOperator):
    def forward(self, x):
        return x.clone()

    def adjoint(self, y):
        return y.clone()


def build_operators(measurement, device, dtype=torch.float32):
    operator = IdentityOperator()
    return lambda index: operator, 1.0


@pytest.fixture(scope="module")
def volume():
    values = ndimage.gaussian_filter(np.random.default_rng(0).random(SHAPE), (0, 3, 3, 3))
    return (values - values.min()) / np.ptp(values)


@pytest.fixture
def volume_measurement(volume):
    MODALITIES.register(Modality(NoisyVolume.kind, "Noisy volume", NoisyVolume, __name__))
    data = volume + np.random.default_rng(1).normal(0, NOISE_STD, SHAPE)
    yield NoisyVolume(data, reference=volume, noise=NOISE_STD)
    MODALITIES.unregister(NoisyVolume.kind)


def test_motion_mixes_slices_and_is_invertible(volume):
    motion = RigidMotion.draw_random(SHAPE[1:], 1, np.random.default_rng(0))
    x = torch.from_numpy(volume[None]).float()
    moved = motion.apply(x)
    interior = np.s_[..., 3:-3, 4:-4, 4:-4]
    assert (moved - RigidMotion(motion.lateral).apply(x)).abs().mean() > 0.005
    restored_error = (motion.apply_inverse(moved) - x)[interior].abs().mean()
    assert restored_error < 0.3 * (moved - x)[interior].abs().mean()


def test_volume_has_scores_and_diagnostics(volume_measurement):
    result = ucs.reconstruct(volume_measurement, "linear")
    assert len(result.report["band_psnr"]) == SHAPE[0]
    assert np.mean(result.report["band_psnr"]) == pytest.approx(result.report["psnr"])
    assert 0 < result.report["spectral_angle"] < 10
    assert ucs.added_detail(result).shape == SHAPE
    assert ucs.iterates(result).shape == (1, *SHAPE)
    uncertainty = ucs.uncertainty(result, runs=1)
    assert uncertainty.shape == SHAPE
    assert 0.5 < uncertainty.mean() / result.error_map.std() < 2


def test_volume_is_compared_without_a_reference(volume_measurement, tmp_path):
    comparison = ucs.compare(volume_measurement.replace_metadata(reference=None), "linear")
    assert comparison.rows[0]["held_back"] > 0
    assert Image.open(comparison.write_figure(tmp_path / "figure.png")).width == 384
