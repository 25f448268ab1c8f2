import json

import dask.array
import numpy as np
import pytest
import torch
import zarr
from helpers import compute_psnr, count_torch_objects, measure_blocks_reference
from skimage.metrics import structural_similarity

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.method import list_methods
from napari_unrolled_cs.methods.ufc_net.network import CompactUFCNet
from napari_unrolled_cs.methods.ufc_net.paper_network import PaperUFCNet
from napari_unrolled_cs.modalities.block_cs.operator import BlockOperator

METHODS = ["ufc-net", "neumann", "spline-pnp", "gap-tv", "twist", "fpc", "linear"]
GPUS = [
    pytest.param(
        "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
    ),
    pytest.param(
        "mps",
        marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device"),
    ),
]


def test_the_default_is_the_compact_network(measurement, result):
    assert [method.name for method in list_methods(measurement)] == METHODS
    assert result.report["method"] == "ufc-net"
    assert "compact" in str(result.report)


@pytest.mark.parametrize("factor", [1e-6, 1e12, 1e-60])
@pytest.mark.parametrize(
    ("method", "options", "tolerance"),
    [
        ("linear", {}, 1e-4),
        ("fpc", {}, 1e-4),
        ("ufc-net", {"precision": "float32"}, 1e-4),
        ("ufc-net", {"precision": "bfloat16"}, 1e-2),
    ],
)
def test_scaling_the_data_scales_the_result(camera_image, factor, method, options, tolerance):
    simulated = ucs.simulate(camera_image, matrix="gaussian", noise=0.01)
    unscaled, scaled = (
        ucs.reconstruct(ucs.BlockCS(simulated.data * f, simulated.matrix), method, **options).image
        for f in (1, factor)
    )
    np.testing.assert_allclose(scaled / factor, unscaled, atol=tolerance)


@pytest.mark.parametrize("method", METHODS)
def test_the_norm_of_the_operator_does_not_matter(camera_image, method):
    measurement = ucs.simulate(camera_image[:64, 32:96], ratio=0.1)
    expected = ucs.reconstruct(measurement, method).image
    for norm in (2, 1e-9, 1e9):
        matrix = norm * measurement.matrix.astype(float)
        rescaled = ucs.BlockCS(norm * measurement.data, matrix, noise=0)
        np.testing.assert_allclose(ucs.reconstruct(rescaled, method).image, expected, atol=0.01)


def test_integer_counts_give_floats_in_counts(camera_image):
    matrix = ucs.sensing_matrix("binary", block_size=16, ratio=0.25).astype(np.uint8)
    image = ucs.reconstruct(
        ucs.BlockCS(measure_blocks_reference(400 * camera_image, matrix).astype(np.uint16), matrix)
    ).image
    assert image.dtype == np.float32
    assert compute_psnr(image / 400, camera_image) > 26


@pytest.mark.parametrize("method", METHODS)
def test_one_nan_sample_is_located(measurement, method):
    data = np.stack([measurement.data] * 2)
    data[1, 2, 0, 5] = np.nan
    with pytest.raises(
        ucs.Error, match=r"1 NaN or infinite value, the first at index \(1, 2, 0, 5\)"
    ):
        ucs.reconstruct(ucs.BlockCS(data, measurement.matrix), method)


@pytest.mark.parametrize("method", METHODS)
def test_zero_data_give_a_zero_image(measurement, method):
    result = ucs.reconstruct(ucs.BlockCS(0 * measurement.data, measurement.matrix), method)
    assert not result.image.any()


def test_no_method_sees_the_reference(measurement, result):
    with_wrong_reference = ucs.reconstruct(
        measurement.replace_metadata(reference=1e3 - measurement.reference)
    )
    np.testing.assert_array_equal(with_wrong_reference.image, result.image)


def test_report_and_residual_agree_with_independent_sums():
    scene = np.tile(np.random.default_rng(0).random((20, 4)), (32, 16))  # taller than one strip
    simulated = ucs.simulate(scene, matrix="gaussian", noise=0.05)
    result = ucs.reconstruct(simulated, "linear")
    residual = simulated.data - measure_blocks_reference(result.image, simulated.matrix)
    np.testing.assert_allclose(result.residual, residual, atol=1e-5)
    report = result.report
    clipped = result.image.clip(0, 1).astype(float)
    assert report["misfit"] == pytest.approx(
        np.linalg.norm(residual) / np.linalg.norm(simulated.data), rel=1e-3
    )
    assert report["psnr"] == pytest.approx(compute_psnr(result.image, scene), abs=1e-3)
    assert report["ssim"] == pytest.approx(
        structural_similarity(clipped, scene, data_range=1), abs=1e-4
    )


@pytest.mark.parametrize("matrix", ["learned", "gaussian"])
def test_tiles_agree_with_the_whole_frame(camera_image, matrix):
    simulated = ucs.simulate(np.tile(camera_image, (3, 2)), matrix=matrix)
    whole = ucs.reconstruct(simulated)
    tiled = ucs.reconstruct(simulated, tile=96)
    assert 0 < np.sqrt(np.mean((whole.image - tiled.image) ** 2)) < 0.01
    assert tiled.report["psnr"] == pytest.approx(whole.report["psnr"], abs=0.1)


def test_a_lazy_stack_streams_into_a_store_with_one_scale(measurement, tmp_path):
    threads = torch.get_num_threads()
    frames = dask.array.stack([0 * measurement.data, measurement.data, 0.5 * measurement.data])
    store = zarr.create_array(tmp_path / "out.zarr", shape=(3, 96, 128), dtype="f4")
    result = ucs.reconstruct(ucs.BlockCS(frames, measurement.matrix, noise=0), out=store)
    assert result.image is store
    np.testing.assert_allclose(store[1], ucs.reconstruct(measurement).image, atol=0.01)
    assert result.residual.shape == frames.shape
    assert torch.get_num_threads() == threads
    with pytest.raises(ucs.Error, match="96×128 floats"):
        ucs.reconstruct(measurement, out=store)


@pytest.mark.parametrize("method", ["ufc-net", "fpc"])
def test_a_run_stopped_early_returns_its_latest_iterate(measurement, method):
    tensor_count = count_torch_objects()
    run = ucs.start(measurement, method)
    with pytest.raises(ucs.Error, match="before its first image"):
        run.result()
    steps = run.steps()
    next(progress for progress in steps if progress.done == 2)
    steps.close()
    result = run.result()
    assert "Stopped after 2 of" in str(result.report)
    assert compute_psnr(result.image, measurement.reference) > 20
    assert count_torch_objects() == tensor_count


@pytest.mark.parametrize("frames", [1, 4])
@pytest.mark.parametrize(
    "allocate",
    [lambda: torch.empty(2**60, dtype=torch.uint8), lambda: np.empty(2**60, np.uint8)],
    ids=["torch", "numpy"],
)
def test_running_out_of_memory_is_one_clear_error(monkeypatch, measurement, allocate, frames):
    monkeypatch.setattr(CompactUFCNet, "iterate_solutions", lambda *_: [allocate()])
    with pytest.raises(ucs.Error, match=r"out of memory.*smaller tile"):
        ucs.reconstruct(ucs.BlockCS(np.stack([measurement.data] * frames), measurement.matrix))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "not a method. Choose from: ufc-net"),
        ({"iterations": 3}, "'iterations' is not one of its parameters"),
        ({"scale": -1}, "scale: Input should be greater than 0"),
        ({"weights": "ufc-old"}, "neither a file nor part of this version, which has: .*ufc-any"),
        ({"weights": "learned-matrix-v1"}, "not UFC-Net's for block-cs"),
        ({"measurement": np.ones((3, 3))}, "Expected a measurement"),
    ],
)
def test_bad_requests_name_their_cause(measurement, options, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.reconstruct(**{"measurement": measurement} | options)


@pytest.mark.parametrize(
    ("method", "options"), [("ufc-net", {"noise": 0.02}), ("fpc", {"iterations": 7})]
)
def test_a_saved_recipe_repeats_the_run(measurement, tmp_path, method, options):
    first = ucs.reconstruct(measurement, method, **options)
    path = ucs.write(tmp_path / "r.ucs", first)
    recipe = json.loads(json.dumps(ucs.read_result(path).recipe))
    for repeated in (
        ucs.reconstruct(ucs.read(path), recipe=path),
        ucs.reconstruct(measurement, recipe["method"], **recipe["parameters"]),
    ):
        np.testing.assert_array_equal(repeated.image, first.image)


def test_the_networks_make_no_tensor_on_the_cpu(measurement):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    operator = BlockOperator.from_matrix(torch.tensor(measurement.matrix)).to("meta")
    y = torch.empty(1, 2, 2, 103, device="meta")
    x = CompactUFCNet(2).to("meta")(y, operator, 0.1)
    assert (x.device.type, x.shape) == ("meta", (1, 1, 64, 64))
    assert PaperUFCNet(103, 2).to("meta")(y, operator).is_meta


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("device", GPUS)
def test_a_gpu_agrees_with_the_cpu(measurement, method, device):
    gpu_report, cpu_report = (
        ucs.reconstruct(measurement, method, device=d).report for d in (device, "cpu")
    )
    assert gpu_report["device"] == device
    assert gpu_report["psnr"] == pytest.approx(cpu_report["psnr"], abs=0.05)
