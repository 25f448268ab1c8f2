"""The solver contract, for every registered method on every modality that it accepts."""

import functools
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import skimage.data
import torch
from helpers import compute_psnr, make_stack

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.method import METHODS, list_methods, select_method
from napari_unrolled_cs.core.modality import MODALITIES
from napari_unrolled_cs.core.progress import CancelledError
from napari_unrolled_cs.inference.problem import build_problem, create_solver
from napari_unrolled_cs.methods.base import InverseProblem, evaluate_iterate
from napari_unrolled_cs.methods.dpu.paper_network import PaperDPU
from napari_unrolled_cs.methods.ufc_net.paper_network import PaperMRINet, PaperUFCNet
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.noise_model import NoiseModel

CPU = torch.device("cpu")
CASES = [
    (method.name, modality.name)
    for method in METHODS.values()
    for modality in MODALITIES.values()
    if method.accepts_type(modality.measurement_type)
]
UNBATCHED_CASES = {
    ("guided-deep-decoder", "pair"),
    ("unrolled-rl", "degraded"),
    ("richardson-lucy", "degraded"),
    ("adaptive-basis", "cassi"),
    ("gap-tv", "cassi"),
    ("twist", "cassi"),
}
GENERAL_METHODS = ["spline-pnp", "gap-tv", "twist", "fpc", "linear"]


@functools.cache
def make_measurement(kind):
    """A small measurement of the modality ``kind``."""
    image = skimage.data.camera()[100:196:3, 200:296:3] / 255
    if kind == "linear":
        mask = torch.from_numpy(np.random.default_rng(0).random(image.shape) < 0.6)
        data = mask * torch.tensor(image).float()
        return ucs.Linear(data, lambda x: mask * x, lambda y: mask * y, image.shape)
    if kind == "pair":
        return make_stack(kind, np.tile(image, (2, 3)), 1)
    return make_stack("blur" if kind == "degraded" else kind, image, 1)


def get_test_options(method_name):
    options = {"iterations": 3, "steps": 3, "precision": "float32", "device": "cpu"}
    fields = METHODS[method_name].parameters.model_fields
    return {name: value for name, value in options.items() if name in fields}


def build_batch(kind):
    """Return a problem, and the samples of two different images in the solver's units."""
    session = ucs.start(make_measurement(kind), "linear", device="cpu")
    session.prepare()
    channel = session.get_channel((0,) * len(session.measurement.stack_shape))
    problem = replace(channel.problem, noise=NoiseModel(0.01))
    shape = problem.measurement.operator_shape
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0)).cumsum(-1) / shape[-1]
    return problem, [problem.operator.forward(image) for image in (x, 2 * x.flip(-1))]


def solve_batch(solver, y, problem):
    *_, iterate = solver.bind_frame(y, problem.operator)(y, problem.operator, problem.noise)
    return evaluate_iterate(iterate)


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    monkeypatch.setattr("napari_unrolled_cs.methods.spline_pnp.solver.WARM_UP_ITERATIONS", 2)


@pytest.mark.parametrize(("method_name", "kind"), CASES)
def test_method_runs_and_can_be_cancelled(method_name, kind):
    measurement = make_measurement(kind)
    options = get_test_options(method_name)
    result = ucs.reconstruct(measurement, method_name, **options)
    assert result.image.shape == measurement.image_shape
    assert np.isfinite(result.image).all()

    def cancel_after_first_step(done, total):
        if done:
            raise CancelledError

    with pytest.raises(CancelledError):
        ucs.start(measurement, method_name, **options).run(cancel_after_first_step)
    rerun = ucs.reconstruct(measurement, method_name, **options)
    np.testing.assert_array_equal(rerun.image, result.image)


@pytest.mark.parametrize(("method_name", "kind"), CASES)
def test_batch_equals_its_items_solved_alone(method_name, kind):
    problem, samples = build_batch(kind)
    method = METHODS[method_name]
    solver = create_solver(method, problem, method.parameters(**get_test_options(method_name)))
    if not solver.info.supports_batches:
        assert (method_name, kind) in UNBATCHED_CASES
        return
    if problem.operator.concatenate([problem.operator]) is None:
        pytest.skip("the operator takes one item at a time")
    expected = torch.cat([solve_batch(solver, y, problem) for y in samples])
    actual = solve_batch(solver, torch.cat(samples), problem)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("kind", ["block-cs", "mri", "cassi"])
def test_paper_networks_treat_items_independently(kind):
    torch.manual_seed(0)
    if kind == "block-cs":
        measurement = ucs.simulate(np.ones((32, 64)))
        network = PaperUFCNet(len(measurement.matrix), 2)
    elif kind == "mri":
        measurement = ucs.KSpace(np.ones((32, 40), complex), real=True)
        network = PaperMRINet(2)
    else:
        measurement = ucs.simulate(np.ones((28, 8, 12)), "cassi", band_axis=0)
        network = PaperDPU(1)
    operator = build_problem(measurement, CPU, False).operator
    samples = [operator.forward(scale * torch.rand(measurement.operator_shape)) for scale in (1, 3)]
    network.eval().requires_grad_(False)
    expected = torch.cat([network(y, operator) for y in samples])
    torch.testing.assert_close(
        network(torch.cat(samples), operator), expected, atol=1e-4, rtol=1e-4
    )


def test_plug_and_play_stops_each_item_at_its_own_iteration():
    problem, samples = build_batch("block-cs")
    method = METHODS["spline-pnp"]
    parameters = method.parameters(tolerance=2e-4)
    solvers = [create_solver(method, problem, parameters) for _ in range(3)]
    expected = [
        solve_batch(solver, y, problem) for solver, y in zip(solvers, samples, strict=False)
    ]
    actual = solve_batch(solvers[2], torch.cat(samples), problem)
    counts = [len(solver.get_statistics()["certificate"]["residuals"]) for solver in solvers]
    assert counts[0] != counts[1]
    assert counts[2] == max(counts[:2])
    torch.testing.assert_close(actual, torch.cat(expected), atol=1e-4, rtol=0)


@dataclass(frozen=True, eq=False)
class VoxelMask(LinearOperator):
    mask: torch.Tensor
    norm = 1.0

    def forward(self, x):
        return self.mask * x

    def adjoint(self, y):
        return self.mask * y


@pytest.mark.parametrize("method_name", GENERAL_METHODS)
def test_general_methods_inpaint_a_volume_along_its_depth(method_name):
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in (11, 14, 17)), indexing="ij")
    volume = torch.tensor(0.2 + 0.6 * (z**2 + y**2 + x**2 < 0.7)).float()[None, None]
    mask = torch.rand(volume.shape, generator=torch.Generator().manual_seed(0)) < 0.6
    mask[:, :, 5] = False  # only the neighbouring slices can restore this one
    operator = VoxelMask(mask)
    measurement = SimpleNamespace(
        kind="toy", spatial_ndim=3, stack_shape=(), band_label=None, is_complex=False
    )
    problem = InverseProblem(measurement, lambda _: operator, 1.0, NoiseModel(0.0), CPU)
    method = METHODS[method_name]
    solver = create_solver(method, problem, method.parameters(**get_test_options(method_name)))
    image = solve_batch(solver, operator.forward(volume), problem)
    assert image.shape == volume.shape
    assert compute_psnr(image[0, 0, 5].numpy(), volume[0, 0, 5].numpy()) > 16


def test_neumann_serves_a_new_modality_with_two_spatial_axes():
    class PlanarMeasurement(ucs.Measurement):
        kind = "toy"

    class VolumeMeasurement(PlanarMeasurement):
        spatial_ndim = 3

    planar = PlanarMeasurement(np.ones((4, 4)))
    volume = VolumeMeasurement(np.ones((4, 4, 4)))
    assert [method.name for method in list_methods(planar)] == ["neumann", *GENERAL_METHODS]
    assert [method.name for method in list_methods(volume)] == GENERAL_METHODS
    with pytest.raises(ucs.Error, match="does not take images with 3 spatial axes"):
        select_method(volume, "neumann")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("block-cs", ["ufc-net", "neumann"]),
        ("mri", ["ufc-net", "neumann"]),
        ("cassi", ["dpu", "adaptive-basis"]),
        ("pair", ["guided-deep-decoder"]),
        ("degraded", ["neumann", "unrolled-rl", "richardson-lucy"]),
        ("linear", ["neumann"]),
    ],
)
def test_methods_of_each_modality(kind, expected):
    names = [method.name for method in list_methods(make_measurement(kind))]
    assert names[0] == expected[0]
    assert [name for name in names if name not in GENERAL_METHODS] == expected
    assert [name for name in names if name in GENERAL_METHODS] == GENERAL_METHODS
