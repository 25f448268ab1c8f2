"""Richardson-Lucy and its unrolled network, against direct convolution and the oracle baseline."""

import math
from types import SimpleNamespace

import imageio.v3
import numpy as np
import pytest
import torch
from scipy import ndimage, signal

import napari_unrolled_cs as ucs
from benchmarks import phantoms
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.inference.problem import create_solver
from napari_unrolled_cs.methods.base import evaluate_iterate
from napari_unrolled_cs.methods.richardson_lucy import convolution
from napari_unrolled_cs.modalities.restoration.forward_model import ConvolutionOperator
from napari_unrolled_cs.modalities.restoration.psf import make_gaussian_psf
from napari_unrolled_cs.operators.noise_model import NoiseModel

PSF = make_gaussian_psf(1.6)
METHOD_NAMES = ["richardson-lucy", "unrolled-rl"]


def solve_array(method_name, data, psf, noise, is_dark_outside=False, **parameters):
    """Return the field of view of a solver's last iterate, for a plane or a volume."""
    radii = [((size - 1) // 2, size // 2) for size in psf.shape]
    padding = radii if is_dark_outside else [(0, 0)] * psf.ndim
    operator = ConvolutionOperator(torch.tensor(psf).float(), 1, data.shape, sum(padding[::-1], ()))
    problem = SimpleNamespace(
        measurement=SimpleNamespace(kind="degraded", spatial_ndim=psf.ndim),
        tile_size=512,
        device=torch.device("cpu"),
    )
    method = METHODS[method_name]
    solver = create_solver(method, problem, method.parameters(**parameters))
    *_, iterate = solver.iterate_solutions(torch.tensor(data).float()[None, None], operator, noise)
    starts = np.subtract(radii, padding)[:, 0]
    return evaluate_iterate(iterate)[0, 0].numpy()[*map(slice, starts, starts + data.shape)]


@pytest.mark.parametrize("psf_shape", [(5, 4), (3, 4, 5), (1, 3, 3)])
def test_classical_update_matches_direct_convolution(psf_shape, monkeypatch):
    monkeypatch.setattr(convolution, "CPU_SLAB_ELEMENT_COUNT", 200)
    rng = np.random.default_rng(0)
    psf = rng.random(psf_shape)
    psf /= psf.sum()
    y = 1 + rng.random((7, 12, 11)[-psf.ndim :])
    crop = tuple(slice(k // 2, k // 2 + n) for k, n in zip(psf_shape, y.shape, strict=True))
    padding = [(k // 2, (k - 1) // 2) for k in psf_shape]
    sensitivity = signal.correlate(np.pad(np.ones_like(y), padding), psf, "valid")
    expected = np.full_like(y, y.mean())
    for _ in range(5):
        ratio = np.pad(y / signal.convolve(expected, psf)[crop], padding)
        expected *= signal.correlate(ratio, psf, "valid") / sensitivity
    actual = solve_array(
        "richardson-lucy", y, psf, NoiseModel(0), True, iterations=5, update="classical"
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.parametrize(
    ("kind", "shape", "peak_photons"),
    [("nuclei", (64, 64), 30), ("filaments", (64, 64), 1000), ("membranes", (12, 32, 32), 30)],
)
def test_psnr_against_oracle_baseline(method, kind, shape, peak_photons):
    psf = PSF if len(shape) == 2 else make_gaussian_psf(1)[4][:, None, None] * PSF
    phantom = phantoms.simulate_phantom(kind, shape, psf, peak_photons, seed=1)
    baseline_psnr = phantoms.compute_psnr(phantoms.compute_oracle_baseline(phantom, 50)[0], phantom)
    noise = NoiseModel(math.nan, gain=2, offset=100, read_std=3)
    image = solve_array(method, phantom.data, phantom.psf, noise)
    assert phantoms.compute_psnr(image, phantom) > baseline_psnr - 1
    assert image.min() >= 100


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_tiles_agree_with_the_whole_frame(method):
    data = phantoms.simulate_phantom("filaments", (64, 200), PSF, 100).data
    data[:, 100:] = 100 + (data[:, 100:] - 100) / 4
    options = {"precision": "float32"} if method == "unrolled-rl" else {}
    measurement = ucs.Degraded(data, PSF)
    expected = ucs.reconstruct(measurement, method, **options).image
    actual = ucs.reconstruct(measurement, method, tile=64, **options).image
    np.testing.assert_allclose(actual, expected, atol=0.01 * np.ptp(expected))


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_missing_pixels_do_not_darken_the_image(method):
    data = phantoms.simulate_phantom("nuclei", (64, 64), PSF, 1000).data
    expected = ucs.reconstruct(ucs.Degraded(data, PSF), method).image
    data[np.random.default_rng(0).random(data.shape) < 0.1] = np.nan
    actual = ucs.reconstruct(ucs.Degraded(data, PSF), method).image
    assert np.abs(actual - expected).mean() < 0.02 * np.ptp(expected)


def test_reported_iteration_count_reproduces_the_image():
    measurement = ucs.Degraded(phantoms.simulate_phantom("nuclei", (48, 48), PSF, 30).data, PSF)
    result = ucs.reconstruct(measurement, "richardson-lucy")
    rerun = ucs.reconstruct(measurement, "richardson-lucy", iterations=result.report["iterations"])
    np.testing.assert_array_equal(rerun.image, result.image)


@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.parametrize(
    ("arguments", "message"), [({}, "needs a psf"), ({"psf": 1, "factor": 2}, "needs factor=1")]
)
def test_other_degradations_are_refused(method, arguments, message):
    with pytest.raises(ucs.Error, match=message):
        ucs.reconstruct(ucs.Degraded(np.ones((8, 8)), **arguments), method)


def test_weights_for_volumes_are_refused_for_planes():
    with pytest.raises(ucs.Error, match="for 3 spatial axes"):
        ucs.reconstruct(ucs.Degraded(np.eye(8), 1), "unrolled-rl", weights="unrolled-rl-3d")


def test_bright_beads_match_the_oracle_baseline_by_default():
    phantom = phantoms.simulate_phantom("beads", (80, 80), PSF, 1000, seed=2)
    baseline_psnr = phantoms.compute_psnr(phantoms.compute_oracle_baseline(phantom)[0], phantom)
    result = ucs.reconstruct(ucs.Degraded(phantom.data, PSF))
    assert result.report["method"] == "unrolled-rl"
    assert phantoms.compute_psnr(result.image, phantom) > baseline_psnr - 1


def test_too_wide_psf_adds_no_texture_to_a_uniform_cell():
    radius = np.hypot(*np.mgrid[-40:40, -40:40])
    photons = ndimage.gaussian_filter(20 + 1000.0 * (radius < 28), 0.9)
    data = 100 + 2 * np.random.default_rng(0).poisson(photons)
    image = ucs.reconstruct(ucs.Degraded(data, 1.2, gain=2, offset=100)).image
    assert image[radius < 20].std() < 0.5 * data[radius < 20].std()


def test_too_wide_psf_adds_no_speckle_to_bright_nuclei(dataset_directory):
    path = dataset_directory / "data/train/microscopy/bbbc022/IXMtest_A01_s1_w1.png"
    data = imageio.v3.imread(path)[204:316, 547:659]

    def compute_roughness(psf_width):
        image = ucs.reconstruct(ucs.Degraded(data, psf_width, gain=0.42, offset=124)).image
        return ndimage.laplace(image)[66:92, 18:44].std()

    assert compute_roughness(1.5) < 1.5 * compute_roughness(1.2)
