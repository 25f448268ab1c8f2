"""Two sets of coil maps, for objects that wrap around the field of view."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import torch
from helpers import compute_centred_fft, write_cfl

import napari_unrolled_cs as ucs
from napari_unrolled_cs.modalities.mri.set_images import pack_set_images, unpack_set_images
from napari_unrolled_cs.modalities.mri.soft_sense import SoftSenseOperator

HEIGHT = 48
WIDTH = 48
METHODS = ["ufc-net", "neumann", "spline-pnp", "gap-tv", "twist", "fpc", "linear"]


def create_coil_images(half_width, coil_count=6):
    """Return the coil images of an ellipse, folded into a field of view of `WIDTH` columns."""
    rows, columns = np.mgrid[-HEIGHT // 2 : HEIGHT // 2, -WIDTH:WIDTH]
    image = 1.0 * (np.hypot(rows / 18, columns / half_width) < 1)
    image += 0.5 * (np.hypot(rows - 4, columns + 3) < 6)
    centers = 50 * np.exp(2j * np.pi * np.arange(coil_count) / coil_count)
    offsets = columns + 1j * rows - centers[:, None, None]
    maps = offsets / (np.abs(offsets) ** 2 + 100)
    images = np.roll(image * maps / np.linalg.norm(maps, axis=0), -WIDTH // 2, axis=-1)
    return images[..., :WIDTH] + images[..., WIDTH:]


def create_scan(images, acceleration=2, **options):
    mask = np.arange(WIDTH) % acceleration == 0
    mask[WIDTH // 2 - 9 : WIDTH // 2 + 9] = True
    return ucs.KSpace(compute_centred_fft(images), mask[None], coil_axis=-3, **options)


def compute_error(image, coil_images):
    expected = np.linalg.norm(coil_images, axis=-3)
    return np.linalg.norm(np.abs(image) - expected) / np.linalg.norm(expected)


WRAPPED = create_coil_images(34)
CONTAINED = create_coil_images(15)


@pytest.fixture(scope="module")
def wrapped_result():
    return ucs.reconstruct(create_scan(WRAPPED), "linear")


def test_operator_matches_definition_adjoint_and_norm():
    generator = torch.Generator().manual_seed(0)
    maps = torch.randn(1, 2, 3, 2, 6, 5, dtype=torch.complex128, generator=generator)
    x = torch.randn(4, 2, 6, 5, dtype=torch.float64, generator=generator)
    y = torch.randn(1, 2, 3, 6, 5, dtype=torch.complex128, generator=generator)
    operator = SoftSenseOperator(torch.ones(1, 2, 1, 6, 5, dtype=torch.float64), maps)
    images = torch.complex(x[:, 0], x[:, 1]).view(2, 2, 6, 5)
    expected = torch.fft.fft2(torch.einsum("ndcshw,dshw->ndchw", maps, images), norm="ortho")
    torch.testing.assert_close(operator.forward(x), expected)
    torch.testing.assert_close((expected * y.conj()).sum().real, (x * operator.adjoint(y)).sum())
    assert operator.norm >= torch.linalg.svdvals(maps.permute(0, 1, 4, 5, 2, 3)).max()


def test_packed_images_round_trip():
    images = np.array([[[3j, 0]], [[4, -2]]])
    packed = pack_set_images(images)
    np.testing.assert_allclose(packed[0], [5j, 2])
    np.testing.assert_allclose(unpack_set_images(packed, 2), images)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_reconstructs_wrapped_object(method):
    result = ucs.reconstruct(create_scan(WRAPPED), method)
    assert result.measurement.set_count == 2
    assert compute_error(result.image, WRAPPED) < 0.05


def test_one_set_can_be_requested():
    result = ucs.reconstruct(create_scan(WRAPPED, map_sets=1), "linear")
    assert result.measurement.coil_maps.shape == WRAPPED.shape
    assert compute_error(result.image, WRAPPED) > 0.08


@pytest.mark.parametrize("content", ["object", "noise"])
def test_one_set_is_estimated_without_wrapping(content):
    noise = np.random.default_rng(0).normal(size=(2, *CONTAINED.shape))
    images = CONTAINED if content == "object" else noise[0] + 1j * noise[1]
    assert ucs.reconstruct(create_scan(images), "linear").measurement.set_count == 1


@pytest.mark.parametrize(
    "options",
    [{"real": True}, {"shape": (40, 44)}, {"noise_covariance": np.diag([1, 2, 1, 3, 1, 2])}],
    ids=lambda options: next(iter(options)),
)
def test_two_sets_reduce_misfit_with_other_options(options):
    one_set = ucs.reconstruct(create_scan(WRAPPED, map_sets=1, **options))
    two_sets = ucs.reconstruct(create_scan(WRAPPED, **options))
    assert two_sets.report["misfit"] < 0.6 * one_set.report["misfit"]


def test_coil_compression_keeps_both_sets():
    images = create_coil_images(34, coil_count=16)
    assert compute_error(ucs.reconstruct(create_scan(images)).image, images) < 0.05


@pytest.mark.parametrize("suffix", [".ucs", ".ome.zarr"])
def test_saved_result_keeps_residual(wrapped_result, tmp_path, suffix):
    ucs.write(tmp_path / f"result{suffix}", wrapped_result)
    restored = ucs.read_result(tmp_path / f"result{suffix}")
    data = restored.measurement.load_coil_frame(())
    misfit = np.linalg.norm(restored.residual) / np.linalg.norm(data)
    assert misfit == pytest.approx(wrapped_result.report["misfit"], rel=1e-3)
    assert misfit < 0.02


@pytest.mark.parametrize("lazy", [False, True])
def test_stack_mixes_wrapped_and_contained_frames(lazy):
    scan = create_scan(np.stack([CONTAINED, WRAPPED]), noise=0.0)
    if lazy:
        scan = replace(scan, data=da.from_array(scan.data))
    result = ucs.reconstruct(scan, scale=1.5)
    expected = ucs.reconstruct(create_scan(CONTAINED, noise=0.0), scale=1.5).image
    np.testing.assert_allclose(result.image[0], expected, atol=0.02)
    assert compute_error(result.image[1], WRAPPED) < 0.05


def test_volume_has_two_sets_for_each_slice():
    images = np.stack([WRAPPED, CONTAINED, WRAPPED], axis=1)
    scan = ucs.KSpace(compute_centred_fft(images, (1, 2, 3)), np.ones(1), coil_axis=0, ndim=3)
    result = ucs.reconstruct(scan)
    assert compute_error(result.image, images.swapaxes(0, 1)) < 0.03
    assert np.linalg.norm(result.residual) < 0.03 * np.linalg.norm(scan.data)


def test_given_sets_reproduce_estimated_result(wrapped_result):
    maps = wrapped_result.measurement.coil_maps
    result = ucs.reconstruct(create_scan(WRAPPED, coil_maps=maps), "linear")
    np.testing.assert_allclose(result.image, wrapped_result.image, atol=1e-3)


@pytest.mark.parametrize("echo_count", [1, 2])
@pytest.mark.parametrize(("map_sets", "expected_count"), [(None, 2), (1, 1)])
def test_bart_dimension_4_counts_sets(
    wrapped_result, tmp_path, echo_count, map_sets, expected_count
):
    maps = wrapped_result.measurement.coil_maps.transpose(2, 3, 1, 0)[:, :, None]
    kspace = compute_centred_fft(WRAPPED).transpose(1, 2, 0)[:, :, None, :, None, None]
    scan = ucs.read(
        write_cfl(tmp_path / "kspace.cfl", kspace.repeat(echo_count, axis=-1)),
        coil_maps=write_cfl(tmp_path / "maps.cfl", maps),
        map_sets=map_sets,
    )
    assert scan.set_count == expected_count
    misfit = ucs.reconstruct(scan, "linear").report["misfit"]
    assert (misfit < 0.02) == (expected_count == 2)


def test_evaluation_accepts_two_sets(wrapped_result):
    assert np.isfinite(ucs.uncertainty(wrapped_result, runs=2)).all()
    assert ucs.added_detail(wrapped_result).shape == (HEIGHT, WIDTH)
    np.testing.assert_allclose(ucs.iterates(wrapped_result)[-1], wrapped_result.image, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{"map_sets": 0}, {"map_sets": 1.5}, {"map_sets": 3}, {"map_sets": 2, "coil_maps": WRAPPED}],
)
def test_invalid_set_count_is_rejected(options):
    with pytest.raises(ucs.Error, match="map_sets"):
        create_scan(WRAPPED, **options)


def test_real_object_with_off_center_calibration_region():
    result = ucs.reconstruct(create_scan(CONTAINED, real=True), "linear")
    assert compute_error(result.image, CONTAINED) < 0.05


def test_batched_frames_match_single_frames():
    options = {"noise": 0.0, "scale": 1.5}
    stack = ucs.reconstruct(create_scan(np.stack([WRAPPED, WRAPPED[:, ::-1]])), **options)
    expected = ucs.reconstruct(create_scan(WRAPPED[:, ::-1]), **options)
    np.testing.assert_allclose(stack.image[1], expected.image, atol=0.02)


@pytest.mark.parametrize("has_maps", [False, True])
def test_cluster_matches_local_run(wrapped_result, has_maps):
    distributed = pytest.importorskip("distributed")
    options = {"coil_maps": wrapped_result.measurement.coil_maps, "map_sets": 2} if has_maps else {}
    scan = create_scan(np.stack([WRAPPED, 0.5 * WRAPPED]), noise=0.0, **options)
    with distributed.Client(
        processes=False,
        host="127.0.0.1",
        protocol="tcp://",
        n_workers=1,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
    ) as client:
        result = ucs.reconstruct(scan, "linear", client=client)
    assert result.measurement.set_count == 2
    np.testing.assert_allclose(result.image, ucs.reconstruct(scan, "linear").image, atol=1e-3)


def test_batch_reads_bart_map_sets(wrapped_result, tmp_path):
    maps = wrapped_result.measurement.coil_maps.transpose(2, 3, 1, 0)[:, :, None]
    maps_path = write_cfl(tmp_path / "maps.cfl", maps)
    input_directory = tmp_path / "scans"
    input_directory.mkdir()
    kspace = compute_centred_fft(WRAPPED).transpose(1, 2, 0)[:, :, None, :, None, None]
    write_cfl(input_directory / "scan.cfl", kspace.repeat(2, axis=-1))
    ucs.reconstruct_folder(
        input_directory, tmp_path / "results", "linear", coil_maps=maps_path, format=".ucs"
    )
    result = ucs.read_result(tmp_path / "results/scan.ucs")
    assert compute_error(result.image, np.stack([WRAPPED, WRAPPED])) < 0.05
