"""Properties of every registered modality's operator."""

from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from helpers import make_coil_maps

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.modality import MODALITIES
from napari_unrolled_cs.operators.linalg import compute_inner_product
from napari_unrolled_cs.operators.physics import build_first_operator, build_operators

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)
MATRIX = torch.tensor(RNG.normal(size=(40, 99)) + 1j * RNG.normal(size=(40, 99)))
KSPACE_MASKS = RNG.random((2, 1, 18, 20)) < 0.5


def make_images(*shape, missing_fraction=0.0):
    rng = np.random.default_rng(1)
    return np.where(rng.random(shape) < missing_fraction, np.nan, rng.random(shape))


CASES = {
    "blocks": lambda: ucs.BlockCS(make_images(2, 3, 4, 6), RNG.normal(size=(6, 16))),
    "snapshot": lambda: ucs.Snapshot(make_images(2, 40, 34), make_images(40, 20), 2),
    "snapshot with gaps": lambda: ucs.Snapshot(
        np.where(np.arange(34) % 9 == np.arange(2)[:, None, None], np.nan, make_images(2, 8, 34)),
        np.ones((8, 20)) * (np.arange(20) != 3),
        2,
    ),
    "fractional snapshot": lambda: ucs.Snapshot(make_images(2, 8, 26), make_images(8, 20), 1.5),
    "real k-space": lambda: ucs.KSpace(
        make_images(2, 18, 20) + 1j, KSPACE_MASKS[:, 0], real=True, ndim=2
    ),
    "coil k-space": lambda: ucs.KSpace(
        make_images(2, 4, 18, 20) + 1j,
        KSPACE_MASKS,
        coil_axis=1,
        coil_maps=np.stack([make_coil_maps((18, 20)), make_coil_maps((18, 20))[::-1]]),
    ),
    "blur": lambda: ucs.Degraded(make_images(2, 18, 20), make_images(3, 4), 2, boundary="zero"),
    "blur with gaps": lambda: ucs.Degraded(make_images(2, 18, 96, missing_fraction=0.2), 1.0),
    "inpainting": lambda: ucs.Degraded(make_images(2, 18, 96, missing_fraction=0.5)),
    "pair": lambda: ucs.ImagePair(make_images(2, 3, 9, 10), make_images(2, 1, 36, 40)),
    "custom": lambda: ucs.Linear(
        MATRIX[:, 0], lambda x: MATRIX @ (x.ravel() + 0j), lambda y: MATRIX.mH @ y, (9, 11)
    ),
}


@pytest.fixture(params=CASES)
def example(request):
    torch.manual_seed(0)
    return CASES[request.param]()


def assert_batch_matches_items(operators, image_shape):
    """Compare the concatenation of two operators with each of them, in float64."""
    batch_operator = operators[0].concatenate(operators[1:])
    images = [scale * torch.rand(image_shape, dtype=torch.float64) for scale in (1, 5)]
    samples = [operator.forward(x) for operator, x in zip(operators, images, strict=True)]
    noise = torch.tensor([0.01, 0.2], dtype=torch.float64)

    def compute_results(operator, x, y, noise):
        return [
            operator.forward(x),
            operator.adjoint(y),
            operator.prox_l2(x.flip(-1), y, noise),
            operator.compute_lmmse_estimate(y, noise),
            operator.compute_initial_estimate(y, noise),
            operator.compute_backprojection(y, noise),
            *operator.compute_squared_norms(x.flip(-1), y),
        ]

    item_results = map(compute_results, operators, images, samples, noise.split(1))
    expected = [torch.cat(parts) for parts in zip(*item_results, strict=True)]
    actual = compute_results(batch_operator, torch.cat(images), torch.cat(samples), noise)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", MODALITIES)
def test_adjoint_passes_dot_test_in_float64(name):
    measurements = [make_measurement() for make_measurement in CASES.values()]
    measurements = [measurement for measurement in measurements if measurement.kind == name]
    assert measurements, f"CASES has no measurement of the modality {name!r}"
    torch.manual_seed(0)
    for measurement in measurements:
        operator, _ = build_first_operator(measurement, CPU, torch.float64)
        x = torch.randn(measurement.operator_shape, dtype=torch.float64)
        y = torch.randn_like(operator.forward(x))
        forward_product = compute_inner_product(operator.forward(x), y).sum()
        adjoint_product = (x * operator.adjoint(y)).sum()
        torch.testing.assert_close(forward_product, adjoint_product, atol=1e-10, rtol=0)


def test_norm_bounds_power_iteration(example):
    operator, _ = build_first_operator(example, CPU, torch.float64)
    x = torch.rand(example.operator_shape, dtype=torch.float64)
    for _ in range(30):
        x = operator.adjoint(operator.forward(x / x.norm()))
    assert 0.5 * operator.norm <= x.norm().sqrt() <= operator.norm * (1 + 1e-9)


def test_batch_of_frames_matches_single_frames(example):
    operators, _ = build_operators(example, CPU, torch.float64)
    indices = [(0,), (1,)] if example.stack_shape else [(), ()]
    assert_batch_matches_items([operators(index) for index in indices], example.operator_shape)


@pytest.mark.parametrize("name", ["snapshot", "blur with gaps", "inpainting"])
def test_batch_of_tiles_matches_single_tiles(name):
    measurement = CASES[name]()
    operator, _ = build_first_operator(measurement, CPU, torch.float64)
    x = torch.zeros(measurement.operator_shape)
    tiles = measurement.split_tiles(8 if name == "snapshot" else 24, 0)[1:3]
    tile_operators = [operator.crop_to_tile(tile) for tile in tiles]
    assert_batch_matches_items(tile_operators, x[..., *tiles[0].region].shape)


def test_frames_that_need_different_algorithms_are_not_concatenated():
    stack = make_images(2, 18, 20)
    stack[1, 4] = np.nan
    operators, _ = build_operators(ucs.Degraded(stack, 1.0), CPU)
    assert operators((0,)).concatenate([operators((1,))]) is None


def test_operators_of_different_norms_are_not_concatenated():
    operator, _ = build_first_operator(CASES["coil k-space"](), CPU)
    assert operator.concatenate([replace(operator, maps=2 * operator.maps)]) is None


@pytest.mark.parametrize(
    "name", ["blocks", "snapshot", "real k-space", "coil k-space", "blur with gaps", "inpainting"]
)
def test_data_step_and_initial_estimate_need_no_host_synchronisation(name):
    """Reading a value of a meta tensor raises."""
    measurement = CASES[name]()
    operator, _ = build_first_operator(measurement, CPU)
    values = {field.name: getattr(operator, field.name) for field in fields(operator)}
    tensors = {key: value.to("meta") for key, value in values.items() if torch.is_tensor(value)}
    operator = replace(operator, **tensors)._set_norm(operator.norm)
    y = operator.forward(torch.empty(measurement.operator_shape, device="meta"))
    noise = torch.empty(1, device="meta")
    assert operator.prox_l2(operator.compute_initial_estimate(y, noise), y, noise).is_meta
