"""The defaults of LinearOperator, on a 3-D operator that defines only forward and adjoint."""

import numpy as np
import pytest
import torch
from helpers import compute_relative_error
from scipy import ndimage

from napari_unrolled_cs.core.measurement import Tile
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.linalg import solve_conjugate_gradients

SHAPE = (1, 1, 6, 8, 10)
VOXEL_COUNT = 480


class DenseVolumeOperator(LinearOperator):
    def __init__(self, sample_count, dtype=torch.float64):
        generator = torch.Generator().manual_seed(0)
        matrix = torch.randn(sample_count, VOXEL_COUNT, dtype=dtype, generator=generator)
        self.matrix = matrix / torch.linalg.matrix_norm(matrix, 2)

    def forward(self, x):
        return x.flatten(1).to(self.matrix.dtype) @ self.matrix.T

    def adjoint(self, y):
        return (y @ self.matrix.conj()).real.reshape(-1, *SHAPE[1:])


class IdentityOperator(LinearOperator):
    def forward(self, x):
        return x

    def adjoint(self, y):
        return y


@pytest.fixture(params=[torch.float64, torch.complex128], ids=["real", "complex"])
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def volume():
    values = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE[2:]), 2)
    return torch.tensor(0.5 + 0.15 * values / values.std()).reshape(SHAPE)


def test_norm_bounds_largest_singular_value():
    operator = DenseVolumeOperator(200)
    with pytest.raises(ValueError, match="declare_domain"):
        _ = operator.norm
    operator.declare_domain(SHAPE, torch.device("cpu"), torch.float64)
    assert 1 <= operator.norm <= 1.05


def test_prox_minimises_its_objective(volume, dtype):
    operator = DenseVolumeOperator(200, dtype)
    y = operator.forward(volume)
    z = operator.prox_l2(torch.zeros_like(volume), y, 0.3)
    gradient = operator.adjoint(operator.forward(z) - y) + 0.3 * z
    assert gradient.norm() < 1e-3 * operator.adjoint(y).norm()


def test_prox_gradient_matches_finite_difference(volume, dtype):
    operator = DenseVolumeOperator(200, dtype)
    y = operator.forward(volume)
    x = torch.zeros_like(volume, requires_grad=True)
    z = operator.prox_l2(x, y, 0.3)
    (gradient,) = torch.autograd.grad(z, x, volume)
    direction = volume.flip(2)
    expected = ((operator.prox_l2(direction, y, 0.3) - z.detach()) * volume).sum()
    assert float((gradient * direction).sum()) == pytest.approx(float(expected), rel=1e-3)


def test_lmmse_estimate_beats_minimum_norm_solution(volume, dtype):
    operator = DenseVolumeOperator(100, dtype)
    y = operator.forward(volume)
    minimum_norm_error = compute_relative_error(operator.prox_l2(0 * volume, y), volume)
    error = compute_relative_error(operator.compute_lmmse_estimate(y), volume)
    assert error < 0.2 * minimum_norm_error


def test_noise_of_redundant_samples_is_measured(volume, dtype):
    operator = DenseVolumeOperator(1500, dtype)
    y = operator.add_noise(operator.forward(volume), 0.05, np.random.default_rng(1))
    assert operator.estimate_noise(y) == pytest.approx(0.05, rel=0.1)


def test_cross_validated_noise_is_conservative(volume, dtype):
    operator = DenseVolumeOperator(200, dtype)
    y = operator.add_noise(operator.forward(volume), 0.05, np.random.default_rng(1))
    assert 0 < operator.estimate_noise(y) <= 0.05


def test_split_partitions_samples(volume):
    train_operator, train_samples, validation_mask = IdentityOperator().split_measurement(
        volume, np.random.default_rng(0), 0.25
    )
    assert float(validation_mask.mean()) == pytest.approx(0.25, abs=0.05)
    torch.testing.assert_close(train_samples + validation_mask * volume, volume)
    torch.testing.assert_close(train_operator.forward(volume), train_samples)
    torch.testing.assert_close(train_operator.adjoint(volume), train_samples)


def test_sample_mask_is_cropped_to_tile(volume):
    masked_operator = IdentityOperator().apply_sample_mask(volume > 0.5)
    region = (slice(0, 6), slice(2, 6), slice(3, 10))
    tile_operator = masked_operator.crop_to_tile(Tile((slice(None), *region), region, region))
    expected = masked_operator.forward(volume)[..., *region]
    torch.testing.assert_close(tile_operator.forward(volume[..., *region]), expected)


@pytest.mark.parametrize("iteration_count", [20, 40])
def test_converged_item_does_not_change_while_others_iterate(iteration_count):
    diagonal = torch.stack([torch.linspace(1, 2, 50), torch.logspace(-4, 0, 50)]).double()
    b = torch.ones_like(diagonal)
    batched = solve_conjugate_gradients(diagonal.mul, b, iteration_count, tolerance=1e-2)
    single = solve_conjugate_gradients(diagonal[:1].mul, b[:1], iteration_count, tolerance=1e-2)
    torch.testing.assert_close(batched[:1], single, atol=1e-12, rtol=0)
