"""The block and CASSI operators in float64, against direct formulas."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from helpers import measure_blocks_reference

import napari_unrolled_cs as ucs
from napari_unrolled_cs.modalities.block_cs.operator import BlockOperator
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.modalities.cassi.subspace import SpectralSubspaceOperator
from napari_unrolled_cs.operators import priors

RNG = np.random.default_rng(0)
MATRICES = {
    "gaussian": RNG.normal(size=(20, 49)),
    "binary": RNG.integers(0, 2, (16, 64)).astype(float),
    "hadamard": ucs.sensing_matrix("hadamard", block_size=8, ratio=0.25),
    "repeated rows": np.tile(RNG.normal(size=(5, 25)), (2, 1)),
}
SNAPSHOTS = [(band_count, step, "shared") for band_count in (8, 31) for step in (1, 2, 1.5)]
SNAPSHOTS += [(8, 0, "per band"), (8, 2, "per band"), (8, 1.5, "detector")]


def make_block_case(name):
    operator = BlockOperator.from_matrix(torch.tensor(MATRICES[name]))
    size = operator.block_size
    return operator, (2, 1, 2 * size, 3 * size)


def make_snapshot_case(band_count, step, mask_layout):
    torch.manual_seed(1)
    shape = (2, band_count, 5, 12)
    if mask_layout == "detector":
        detector_width = 12 + math.ceil(step * (band_count - 1))
        masks = torch.rand(1, band_count, 5, detector_width, dtype=torch.float64) + 0.1
        return SnapshotOperator.from_detector_masks(masks, step), shape
    mask_count = 1 if mask_layout == "shared" else band_count
    masks = torch.rand(1, mask_count, 5, 12, dtype=torch.float64) + 0.1
    return SnapshotOperator(masks.expand(1, band_count, 5, 12), step), shape


CASES = {name: partial(make_block_case, name) for name in MATRICES}
CASES |= {f"snapshot {case}": partial(make_snapshot_case, *case) for case in SNAPSHOTS}


@pytest.fixture(params=CASES)
def case(request):
    operator, shape = CASES[request.param]()
    torch.manual_seed(0)
    return operator, torch.rand(shape, dtype=torch.float64)


def test_adjoint_passes_dot_test(case):
    operator, x = case
    y = torch.randn_like(operator.forward(x))
    torch.testing.assert_close((operator.forward(x) * y).sum(), (x * operator.adjoint(y)).sum())


def test_norm_bounds_power_iteration(case):
    operator, x = case
    for _ in range(50):
        x = operator.adjoint(operator.forward(x / x.norm()))
    assert 0.5 * operator.norm <= x.norm().sqrt() <= operator.norm * (1 + 1e-9)


@pytest.mark.parametrize("damping", [0.0, 0.3])
def test_prox_minimises_its_objective(case, damping):
    operator, x = case
    y = operator.forward(torch.rand_like(x))
    z = operator.prox_l2(x, y, damping)
    gradient = operator.adjoint(operator.forward(z) - y) + damping * (z - x)
    assert gradient.abs().max() < 1e-8


@pytest.mark.parametrize("name", MATRICES)
def test_block_forward_matches_reference(name):
    operator, shape = make_block_case(name)
    x = torch.rand(shape, dtype=torch.float64)
    expected = measure_blocks_reference(x[1, 0].numpy(), MATRICES[name])
    np.testing.assert_allclose(operator.forward(x)[1], expected)


@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_block_lmmse_estimate_is_posterior_mean(noise):
    phi = MATRICES["gaussian"]
    coordinates = np.indices((7, 7)).reshape(2, -1)
    distance = np.hypot(*(coordinates[:, :, None] - coordinates[:, None]))
    covariance = priors.CONTRAST_POWER * 0.95**distance + priors.MEAN_POWER
    y = RNG.normal(size=20)
    sample_covariance = phi @ covariance @ phi.T + noise**2 * np.eye(20)
    expected = covariance @ phi.T @ np.linalg.solve(sample_covariance, y)
    operator, _ = make_block_case("gaussian")
    estimate = operator.compute_lmmse_estimate(torch.tensor(y)[None, None, None], noise)
    np.testing.assert_allclose(estimate.flatten(), expected, atol=1e-9)


def test_block_sample_mask_selects_rows():
    operator, shape = make_block_case("binary")
    x = torch.rand(shape, dtype=torch.float64)
    mask = torch.arange(16) % 3 > 0
    masked_operator = operator.apply_sample_mask(mask)
    torch.testing.assert_close(masked_operator.forward(x), operator.forward(x)[..., mask])


@pytest.mark.parametrize("arguments", SNAPSHOTS)
def test_subspace_operator_matches_cube_operator(arguments):
    operator, (batch_size, band_count, *image_shape) = make_snapshot_case(*arguments)
    spectra = torch.randn(band_count, 3).double()
    coefficients = torch.randn(batch_size, 3, *image_shape).double()
    subspace = SpectralSubspaceOperator(operator, spectra)
    y = operator.forward(torch.einsum("ck,nkhw->nchw", spectra, coefficients))
    torch.testing.assert_close(subspace.forward(coefficients), y)
    expected_adjoint = torch.einsum("ck,nchw->nkhw", spectra, operator.adjoint(y))
    torch.testing.assert_close(subspace.adjoint(y), expected_adjoint)
    uniform_response = subspace.forward(torch.ones_like(coefficients))[0]
    torch.testing.assert_close(subspace.compute_responses().sum(dim=0), uniform_response)


@pytest.mark.parametrize("step", [2, 1.5])
def test_snapshot_sample_mask_zeroes_other_samples(step):
    operator, shape = make_snapshot_case(8, step, "shared")
    x = torch.rand(shape, dtype=torch.float64, requires_grad=True)
    mask = torch.rand(5, operator.detector_width) < 0.7
    masked_operator = operator.apply_sample_mask(mask)
    torch.testing.assert_close(masked_operator.forward(x), operator.forward(x) * mask)
    assert torch.autograd.gradcheck(masked_operator.forward, x, fast_mode=True)
