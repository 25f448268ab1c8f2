"""A seeded subset of the robustness benchmark: the default is not worse than its baselines."""

import pytest
import torch

from benchmarks.robustness import TOLERANCE, Cell, score_cell, simulate_cell
from napari_unrolled_cs.modalities.fusion.subspace import SubspaceFusion
from napari_unrolled_cs.operators.physics import build_first_operator

CELLS = [
    Cell("block CS", "photograph", "photon noise"),
    Cell("block CS", "flat", "none"),
    Cell("block CS", "spots", "offset"),
    Cell("block CS", "text", "saturation"),
    Cell("block CS", "photograph", "hot pixels"),
    Cell("MRI", "signed", "offset"),
    Cell("MRI", "text", "saturation"),
    Cell("MRI", "flat", "hot pixels"),
    Cell("CASSI", "photograph", "offset"),
    Cell("video", "flat", "offset"),
    Cell("denoising", "text", "photon noise"),
    Cell("inpainting", "text", "offset"),
    Cell("super-resolution", "high dynamic range", "photon noise"),
]


@pytest.mark.parametrize("cell", CELLS, ids=", ".join)
def test_the_default_is_not_worse_than_linear_or_the_input(cell):
    assert score_cell(cell) > -TOLERANCE


def test_block_cs_far_above_the_trained_noise_is_not_worse_than_linear():
    assert score_cell(Cell("block CS", "flat", "photon noise"), seed=1) > 1


@pytest.mark.parametrize(
    ("fault", "expected_weight"), [("none", 1), ("photon noise", 0), ("hot pixels", 0)]
)
def test_the_guided_decoder_has_no_weight_where_it_would_fit_the_detector(fault, expected_weight):
    pair, _ = simulate_cell(Cell("fusion", "text", fault))
    operator, _ = build_first_operator(pair, torch.device("cpu"))
    fusion = SubspaceFusion(operator, torch.tensor(pair.load_frame(())).float()[None], 0)
    assert fusion.residual_weight == pytest.approx(expected_weight, abs=0.2)
