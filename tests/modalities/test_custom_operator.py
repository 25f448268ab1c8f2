import numpy as np
import pytest
import torch
from helpers import compute_psnr

import napari_unrolled_cs as ucs


def make_separable_problem(camera_image, dtype=torch.float32):
    """Return an image and a separable random operator, which no built-in modality has."""
    torch.manual_seed(0)
    left = torch.randn(32, 48, dtype=dtype)
    right = torch.randn(64, 44, dtype=dtype)
    reference = torch.tensor(camera_image[:48, 40:104], dtype=dtype)
    return reference, lambda x: left @ x @ right, lambda y: left.T @ y @ right.T


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_custom_operator_is_reconstructed(camera_image, dtype, tmp_path):
    reference, forward, adjoint = make_separable_problem(camera_image, dtype)
    measurement = ucs.Linear(
        forward(reference), forward, adjoint, reference.shape, reference=reference
    )
    result = ucs.reconstruct(measurement)
    linear_psnr = ucs.reconstruct(measurement, "linear").report["psnr"]
    assert linear_psnr > 20
    assert result.report["psnr"] > linear_psnr + 1
    expected_residual = forward(reference - torch.tensor(result.image))
    np.testing.assert_allclose(result.residual, expected_residual, atol=1e-2)
    with pytest.raises(ucs.Error, match="cannot be saved"):
        ucs.write(tmp_path / "result.ucs", result)
    assert ucs.write(tmp_path / "result.tif", result).exists()


@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (lambda forward, adjoint: (forward, lambda y: 1.1 * adjoint(y)), "adjoint is not"),
        (lambda forward, adjoint: (forward, lambda y: adjoint(y).flip(0)), "adjoint is not"),
        (lambda forward, adjoint: (lambda x: forward(x) + 1, adjoint), "not linear"),
        (lambda forward, adjoint: (lambda x: forward(x)[1:], adjoint), "31×44, expected 32×44"),
        (lambda forward, adjoint: (adjoint, forward), "forward function failed"),
    ],
)
def test_invalid_functions_raise(camera_image, inject_fault, message):
    reference, forward, adjoint = make_separable_problem(camera_image)
    measurement = ucs.Linear(forward(reference), *inject_fault(forward, adjoint), reference.shape)
    with pytest.raises(ucs.Error, match=message):
        ucs.reconstruct(measurement)


def test_physics_object_with_complex_noisy_data(camera_image):
    mask = torch.rand(96, 128, generator=torch.Generator().manual_seed(0)) < 0.4
    mask[:3, :3] = True
    mask[-3:, :3] = True

    class Physics:
        def A(self, x):
            assert x.ndim == 4
            return torch.fft.fft2(x, norm="ortho")[..., mask]

        def A_adjoint(self, y):
            spectrum = y.new_zeros(*y.shape[:2], 96, 128)
            spectrum[..., mask] = y
            return torch.fft.ifft2(spectrum, norm="ortho").real

    torch.manual_seed(0)
    data = Physics().A(torch.tensor(camera_image, dtype=torch.float32)[None, None])
    result = ucs.reconstruct(ucs.Linear(data + 0.05 * torch.randn_like(data), Physics()))
    assert compute_psnr(result.image, camera_image) > 23
    assert result.report["noise"] == pytest.approx(0.05 / 2**0.5, rel=0.1)
    assert result.residual.shape == data.shape
