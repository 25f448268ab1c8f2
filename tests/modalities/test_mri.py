"""Cartesian MRI: conventions, coil maps, sampling masks and reconstruction."""

import numpy as np
import pytest
import torch
from helpers import compute_centred_fft, compute_relative_error, make_coil_maps
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.modalities.mri.operator import CartesianSenseOperator
from napari_unrolled_cs.operators.physics import build_first_operator

GENERAL_METHODS = ["ufc-net", "neumann", "spline-pnp", "fpc", "gap-tv", "twist"]


def make_column_mask(width, acceleration=3, centre_width=13):
    mask = np.arange(width) % acceleration == 0
    mask[width // 2 - centre_width // 2 :][:centre_width] = True
    return mask


@pytest.mark.parametrize("method", [None, "linear"])
@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize("size", [(63, 65), (62, 66), (5, 6, 7)])
def test_an_impulse_keeps_its_position_and_phase(size, centered, method):
    image = np.zeros(size, complex)
    axes = range(len(size))
    image[tuple(n // 3 for n in size)] = 2 * np.exp(0.7j)
    data = compute_centred_fft(image, tuple(axes)) if centered else np.fft.fftn(image, norm="ortho")
    result = ucs.reconstruct(ucs.KSpace(data, centered=centered, ndim=len(size)), method)
    assert np.abs(result.image - image).max() < 1e-5


@given(
    st.lists(st.integers(3, 9), min_size=2, max_size=3),
    st.sampled_from([1, 3]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 3),
    st.booleans(),
)
def test_the_operator_matches_the_formula_and_its_adjoint(
    grid, coil_count, centered, real, full_axis, crop
):
    rng = np.random.default_rng(0)
    axes = tuple(range(-len(grid), 0))
    maps = rng.normal(size=(coil_count, *grid, 2)) @ [1, 1j]
    mask = rng.random([1 if axis == full_axis else n for axis, n in enumerate(grid)]) < 0.7
    mask.flat[0] = True
    shape = [n - 2 * crop for n in grid]
    data = rng.normal(size=(coil_count, *grid, 2)) @ [1, 1j]
    kspace = ucs.KSpace(data, mask, 0, maps, centered, real, len(grid), shape=shape)
    operator, operator_scale = build_first_operator(kspace, torch.device("cpu"))
    x = torch.randn(kspace.padded_shape)
    y = operator.forward(x)
    assert float((operator.adjoint(y) * x).sum()) == pytest.approx(
        float(y.abs().square().sum()), rel=1e-3
    )
    assert float(y.abs().norm()) <= operator.norm * float(x.norm()) * 1.0001
    parts = kspace.layout.from_slices(x.numpy())
    image = maps * (parts[0] if real else parts[0] + 1j * parts[1])
    expected = (
        compute_centred_fft(image, axes)
        if centered
        else np.fft.fftn(image, axes=axes, norm="ortho")
    )
    np.testing.assert_allclose(
        kspace.to_input_layout(operator_scale * y[0].numpy()), mask * expected, atol=1e-4
    )
    np.testing.assert_allclose(kspace.to_operator_layout(kspace.from_operator_layout(x.numpy())), x)


def test_real_and_imaginary_parts_give_the_image_of_complex_values(complex_phantom):
    data = compute_centred_fft(complex_phantom)
    parts = np.stack([data.real, data.imag])
    for layout in (parts, np.moveaxis(parts, 0, -1)):
        assert (
            compute_relative_error(
                ucs.reconstruct(ucs.KSpace(layout), "linear").image, complex_phantom
            )
            < 1e-5
        )
    ambiguous_data = np.moveaxis(np.stack([parts, 2 * parts]), 1, -1)
    with pytest.raises(ucs.Error, match=r"axes 0 and 3.*parts_axis"):
        ucs.KSpace(ambiguous_data)
    kspace = ucs.read(ambiguous_data, parts_axis=-1, coil_axis="none")
    assert (
        compute_relative_error(
            ucs.reconstruct(kspace, "linear").image,
            np.stack([complex_phantom, 2 * complex_phantom]),
        )
        < 1e-5
    )
    with pytest.raises(ucs.Error, match="is real"):
        ucs.KSpace(data.real)


def test_the_mask_is_inferred_for_each_frame(complex_phantom):
    masks = np.stack([make_column_mask(56), make_column_mask(56, 4)])[:, None]
    data = masks * compute_centred_fft(complex_phantom)
    np.testing.assert_array_equal(ucs.KSpace(data).mask, np.broadcast_to(masks, data.shape))
    stack = ucs.reconstruct(ucs.KSpace(data, noise=0), scale=1).image
    single_frame = ucs.reconstruct(ucs.KSpace(data[1], masks[1, 0], noise=0), scale=1).image
    np.testing.assert_allclose(stack[1], single_frame, atol=1e-5)


@pytest.mark.parametrize("method", GENERAL_METHODS)
@pytest.mark.parametrize("coil_count", [1, 4])
def test_every_method_outperforms_the_linear_estimate(complex_phantom, method, coil_count):
    kspace = ucs.simulate(
        complex_phantom, "mri", mask="random", ratio=0.35, coils=coil_count, noise=0.01
    ).replace_metadata(noise=None)
    result, linear_result = (ucs.reconstruct(kspace, name) for name in (method, "linear"))
    assert result.image.dtype == np.complex64
    assert result.report["psnr"] > linear_result.report["psnr"] + (
        3 if method == "ufc-net" else 0.2
    )
    assert result.residual.shape == kspace.data.shape
    assert compute_relative_error(kspace.data - result.residual, kspace.data) == pytest.approx(
        result.report["misfit"], rel=1e-2
    )


def test_the_tested_methods_are_all_that_accept_kspace():
    method_names = {name for name, method in METHODS.items() if method.accepts_type(ucs.KSpace)}
    assert method_names == {*GENERAL_METHODS, "linear"}


def test_a_real_object_needs_half_of_kspace(complex_phantom):
    image = np.abs(complex_phantom)
    half = np.arange(56) <= 28
    result = ucs.reconstruct(ucs.KSpace(compute_centred_fft(image), half, real=True), "linear")
    assert result.image.dtype == np.float32
    assert compute_relative_error(result.image, image) < 1e-5


@pytest.mark.parametrize("factor", [1e-6, 1e12])
def test_scaling_the_data_scales_the_image(complex_phantom, factor):
    data = make_column_mask(56) * compute_centred_fft(
        make_coil_maps(complex_phantom.shape) * complex_phantom
    )
    images = [
        ucs.reconstruct(ucs.KSpace(scale * data, coil_axis=0), precision="float32").image / scale
        for scale in (1, factor)
    ]
    assert compute_relative_error(*images) < 1e-4


@pytest.mark.parametrize("coil_count", [1, 8])
@pytest.mark.parametrize("family", ["radial", "cartesian", "poisson"])
def test_noise_estimate_matches_the_simulated_level(family, coil_count):
    image = ucs.sample("phantom").reference[::2, ::2]
    estimates = [
        ucs.reconstruct(
            ucs.simulate(
                ndimage.gaussian_filter(image, 1), "mri", mask=family, coils=coil_count, noise=noise
            ).replace_metadata(noise=None),
            "linear",
        ).report["noise"]
        for noise in (0, 0.05)
    ]
    assert estimates[0] < 0.006
    assert estimates[1] == pytest.approx(0.05, rel=0.2)


def test_maps_from_13_lines_match_the_true_maps(complex_phantom):
    maps = make_coil_maps(complex_phantom.shape)
    result = ucs.reconstruct(
        ucs.KSpace(
            np.moveaxis(make_column_mask(56) * compute_centred_fft(maps * complex_phantom), 0, -1),
            coil_axis=-1,
        )
    )
    estimated_maps = np.moveaxis(result.measurement.coil_maps, -1, 0)
    assert (
        np.abs((estimated_maps.conj() * maps).sum(axis=0))[np.abs(complex_phantom) > 0.1].min()
        > 0.99
    )
    assert "ESPIRiT" in str(result.report)
    assert compute_relative_error(np.abs(result.image), np.abs(complex_phantom)) < 0.08


def test_maps_agree_with_sigpy(dataset_directory):
    app = pytest.importorskip("sigpy.mri.app")
    kspace = ucs.read(dataset_directory / "data/real/kspace/full.cfl")
    result = ucs.reconstruct(kspace, "linear")
    sigpy_maps = app.EspiritCalib(np.array(kspace.data), max_iter=30, show_pbar=False).run()
    support = np.abs(result.image) > 0.1 * np.abs(result.image).max()
    assert (
        np.percentile(
            np.abs((sigpy_maps.conj() * result.measurement.coil_maps).sum(axis=0))[support], 1
        )
        > 0.995
    )


def test_a_missing_calibration_region_requires_maps_or_calibration_data(complex_phantom):
    full = compute_centred_fft(make_coil_maps(complex_phantom.shape) * complex_phantom)
    data = make_column_mask(56, 2, 0) * full
    with pytest.raises(ucs.Error, match="no calibration region"):
        ucs.reconstruct(ucs.KSpace(data, coil_axis=0))
    with_maps = ucs.KSpace(data, coil_maps=7 * make_coil_maps(complex_phantom.shape), noise=0)
    assert (
        compute_relative_error(7 * ucs.reconstruct(with_maps, "linear").image, complex_phantom)
        < 0.01
    )
    calibrated = ucs.KSpace(data, coil_axis=0, calibration=3 * full * make_column_mask(56, 99, 16))
    assert (
        compute_relative_error(np.abs(ucs.reconstruct(calibrated).image), np.abs(complex_phantom))
        < 0.05
    )


def test_the_maps_absorb_the_phase_of_a_real_object(complex_phantom):
    kspace = ucs.KSpace(
        make_column_mask(56, 2)
        * compute_centred_fft(make_coil_maps(complex_phantom.shape) * np.abs(complex_phantom)),
        coil_axis=0,
        real=True,
    )
    assert compute_relative_error(ucs.reconstruct(kspace).image, np.abs(complex_phantom)) < 0.05


def test_many_coils_are_compressed_without_loss(complex_phantom):
    data = make_column_mask(56) * compute_centred_fft(
        make_coil_maps(complex_phantom.shape, 24) * complex_phantom
    )
    result = ucs.reconstruct(ucs.KSpace(data, coil_axis=0))
    assert result.measurement.coil_maps.shape == data.shape
    assert compute_relative_error(np.abs(result.image), np.abs(complex_phantom)) < 0.08


def test_whitening_discounts_a_noisy_coil(complex_phantom):
    noise_stds = np.array([0.3, 0.01, 0.01, 0.01])
    maps = make_coil_maps(complex_phantom.shape)
    noise = (
        np.random.default_rng(0).normal(size=(4, 64, 56, 2)) @ [1, 1j] * noise_stds[:, None, None]
    )
    errors = [
        compute_relative_error(
            ucs.reconstruct(
                ucs.KSpace(
                    compute_centred_fft(maps * complex_phantom) + noise, coil_maps=maps, **arguments
                ),
                "linear",
            ).image,
            complex_phantom,
        )
        for arguments in ({}, {"noise_covariance": np.diag(noise_stds**2)})
    ]
    assert errors[1] < errors[0] / 3


@pytest.mark.parametrize("full_axis", [0, 1, 2, None])
def test_volumes_are_solved_for_any_fully_sampled_axis(complex_phantom, full_axis):
    volume = complex_phantom[::2, ::2] * np.hanning(22)[1:-1, None, None]
    size = [1 if axis == full_axis else n for axis, n in enumerate(volume.shape)]
    mask = np.random.default_rng(0).random(size) < 0.45
    mask[*(slice(max(n // 2 - 6, 0), n // 2 + 6) for n in size)] = True
    data = mask * compute_centred_fft(make_coil_maps((32, 28))[:, None] * volume, (1, 2, 3))
    kspace = ucs.KSpace(
        data, coil_axis=0, ndim=3, shape=(16, 30, 24), reference=volume[2:18, 1:31, 2:26]
    )
    result = ucs.reconstruct(kspace)
    assert result.image.shape == (16, 30, 24)
    assert compute_relative_error(np.abs(result.image), np.abs(kspace.reference)) < 0.15
    assert result.residual.shape == data.shape


@pytest.mark.parametrize("family", ["radial", "random", "cartesian", "poisson"])
def test_simulated_masks_have_their_ratio_and_follow_the_seed(camera_image, family):
    first, repeated, other = (
        ucs.simulate(camera_image, "mri", mask=family, ratio=0.2, seed=seed) for seed in (1, 1, 2)
    )
    assert first.mask.mean() == pytest.approx(0.2, abs=0.012)
    np.testing.assert_array_equal(first.data, repeated.data)
    assert not np.array_equal(first.mask, other.mask)
    np.testing.assert_allclose(
        first.data, first.mask * compute_centred_fft(camera_image), atol=1e-9
    )


def test_a_mask_with_its_centre_in_the_corner_is_recognised(camera_image):
    mask = ucs.simulate(camera_image, "mri").mask
    np.testing.assert_array_equal(
        ucs.simulate(camera_image, "mri", mask=np.fft.ifftshift(mask)).mask, mask
    )


def test_undersampling_uses_the_full_data_as_reference(complex_phantom):
    full = ucs.KSpace(
        compute_centred_fft(make_coil_maps(complex_phantom.shape) * complex_phantom), coil_axis=0
    )
    undersampled = ucs.simulate(full, "mri", mask="equispaced", ratio=0.25)
    np.testing.assert_allclose(undersampled.reference, np.abs(complex_phantom), atol=1e-9)
    np.testing.assert_array_equal(undersampled.data, undersampled.mask * full.data)
    with pytest.raises(ucs.Error, match="cannot serve as the ground truth"):
        ucs.simulate(undersampled, "mri")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": np.ones((5, 5))}, "5×5 mask.*64×56"),
        ({"mask": np.zeros(56)}, "all zeros"),
        ({"coil_axis": 4}, "coil_axis=4"),
        ({"coil_axis": 0}, "too few axes"),
        ({"coil_maps": np.ones((3, 8, 8))}, "coil maps .3×8×8"),
        ({"shape": (70, 56)}, "not a crop"),
        ({"ndim": 1}, "ndim"),
    ],
)
def test_invalid_arguments_raise_specific_errors(complex_phantom, arguments, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.KSpace(compute_centred_fft(complex_phantom), **arguments)


def test_nan_is_rejected_and_zero_data_give_a_zero_image(complex_phantom):
    data = compute_centred_fft(make_coil_maps(complex_phantom.shape) * complex_phantom)
    assert not ucs.reconstruct(ucs.KSpace(0 * data, coil_axis=0)).image.any()
    data[1, 2, 3] = np.nan
    with pytest.raises(ucs.Error, match="NaN"):
        ucs.reconstruct(ucs.KSpace(data, coil_axis=0))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("method", [*GENERAL_METHODS, "linear"])
def test_a_gpu_gives_the_same_maps_and_image(complex_phantom, method):
    kspace = ucs.KSpace(
        make_column_mask(56)
        * compute_centred_fft(make_coil_maps(complex_phantom.shape) * complex_phantom),
        coil_axis=0,
    )
    cpu, gpu = (ucs.reconstruct(kspace, method, device=device) for device in ("cpu", "cuda"))
    np.testing.assert_array_equal(cpu.measurement.coil_maps, gpu.measurement.coil_maps)
    assert compute_relative_error(gpu.image, cpu.image) < 0.02


@pytest.mark.parametrize("method", ["ufc-net", "linear"])
def test_coils_in_groups_give_the_same_image(complex_phantom, monkeypatch, method):
    kspace = ucs.simulate(complex_phantom, "mri", coils=5, ratio=0.4)
    options = {"precision": "float32"} if method == "ufc-net" else {}
    ungrouped_image = ucs.reconstruct(kspace, method, **options).image
    monkeypatch.setattr(
        "napari_unrolled_cs.modalities.mri.forward_model.MAX_GROUP_BYTES",
        2 * 8 * complex_phantom.size,
    )
    assert (
        compute_relative_error(ucs.reconstruct(kspace, method, **options).image, ungrouped_image)
        < 1e-3
    )


@pytest.mark.parametrize("shape", [(12, 1), (1, 10), (12, 10), (1, 1)])
def test_prox_l2_solves_its_system_for_any_undersampled_axes(shape):
    torch.manual_seed(0)
    mask = (torch.rand(shape) < 0.6).float().expand(1, 1, 1, 12, 10)
    operator = CartesianSenseOperator(mask, torch.randn(1, 1, 3, 12, 10, dtype=torch.complex64))
    y = operator.forward(torch.randn(1, 2, 12, 10))
    x = operator.prox_l2(torch.zeros(1, 2, 12, 10), y, 0.5, iteration_count=60)
    assert x.any()
    torch.testing.assert_close(
        operator.adjoint(y - operator.forward(x)), 0.5 * x, atol=5e-3, rtol=0
    )
