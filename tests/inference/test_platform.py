"""Behaviour on GPUs and consoles that can be checked without them."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import make_stack
from torch.overrides import TorchFunctionMode

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.core.method import list_methods
from napari_unrolled_cs.operators import gpu_lock
from napari_unrolled_cs.operators.devices import exact_float32, use_thread_count

SHORT_RUN = {"iterations": 1, "steps": 1}


class Float64Recorder(TorchFunctionMode):
    """Records the calls that would put a double-precision tensor on the run's device."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        output = function(*args, **kwargs)
        moves = function is torch.Tensor.to and any(isinstance(a, torch.device) for a in args)
        is_double = getattr(output, "dtype", None) in (torch.float64, torch.complex128)
        if is_double and (moves or kwargs.get("device") is not None):
            self.calls.append(function.__name__)
        return output


@pytest.mark.parametrize("kind", ["block-cs", "cassi", "mri", "blur", "pair"])
def test_no_float64_tensor_reaches_the_device(kind, camera_image):
    measurement = make_stack(kind, camera_image, 1)
    for name in {"linear", "neumann"} & {method.name for method in list_methods(measurement)}:
        ucs.reconstruct(measurement, name)  # caches constants that are computed on the CPU
    for method in list_methods(measurement):
        limits = {k: v for k, v in SHORT_RUN.items() if k in method.parameters.model_fields}
        with use_thread_count(1), Float64Recorder() as recorder:
            ucs.reconstruct(measurement, method.name, **limits)
        assert recorder.calls == [], method.name


def test_exact_float32_coexists_with_the_fp32_precision_setting(monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    with exact_float32(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    monkeypatch.setattr(gpu_lock, "GPU_TYPES", ("cpu",))


@pytest.mark.usefixtures("cpu_as_gpu")
def test_a_second_gpu_job_waits_for_the_first(measurement, result):
    first_steps = ucs.start(measurement).steps()
    next(first_steps)
    second_run = ucs.start(measurement)
    second_steps = second_run.steps()
    with ThreadPoolExecutor(1) as pool:
        progress = pool.submit(lambda: [next(second_steps) for _ in range(20)]).result()
        assert set(progress) == {(0, 0)}
        first_steps.close()
        pool.submit(list, second_steps).result(60)
    np.testing.assert_allclose(second_run.result().image, result.image, atol=1e-3)


@pytest.mark.usefixtures("cpu_as_gpu")
def test_gpu_jobs_nest_in_one_thread_and_close_from_another(measurement):
    steps = ucs.start(measurement, "linear").steps()
    next(steps)
    assert ucs.reconstruct(measurement, "linear").image.shape == measurement.image_shape
    closer = threading.Thread(target=steps.close)
    closer.start()
    closer.join()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(ucs.reconstruct, measurement, "linear").result(60).image.any()


def test_the_report_prints_on_a_cp1252_console(tmp_path, monkeypatch, camera_image):
    np.save(tmp_path / "image.npy", camera_image)
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    flags = ["--psf", "1", "--method", "spline-pnp", "--iterations", "1"]
    assert main(["reconstruct", f"{tmp_path}/image.npy", *flags, "-o", f"{tmp_path}/o.tif"]) == 0
    assert b"Guarantee" in console.buffer.getvalue()


@pytest.mark.parametrize("output", ["results/y.ucs", "results"])
def test_step_is_the_dispersion_and_step_size_is_the_solver_step(
    tmp_path, monkeypatch, cube, output
):
    monkeypatch.chdir(tmp_path)
    snapshot = ucs.simulate(cube[:16, :24, :24], "cassi", band_axis=0, step=3)
    (tmp_path / "results").mkdir()
    (tmp_path / "captures").mkdir()
    np.save("captures/y.npy", snapshot.data)
    np.save("mask.npy", snapshot.mask)
    flags = "--mask mask.npy --step 3 --method spline-pnp --iterations 1 --step-size 0.5"
    flags += " --format .ucs" * (output == "results")
    assert main(f"reconstruct captures/y.npy {flags} -o {output}".split()) == 0
    result = ucs.read_result("results/y.ucs")
    assert result.measurement.step == 3
    assert result.recipe["parameters"]["step"] == 0.5
