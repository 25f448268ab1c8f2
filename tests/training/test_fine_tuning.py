"""Supervised and self-supervised fine-tuning for a measurement."""

import inspect
import itertools
import json
import re

import numpy as np
import pytest
import skimage.data
import torch
from helpers import count_torch_objects
from PIL import Image

import napari_unrolled_cs as ucs
from napari_unrolled_cs.api.run_keywords import TrainingKeywords
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.core.progress import CancelledError
from napari_unrolled_cs.core.training_options import TrainingOptions
from napari_unrolled_cs.methods.neumann.network import NeumannNet
from napari_unrolled_cs.training import trainer
from napari_unrolled_cs.training.tasks import instrument
from napari_unrolled_cs.weights.loading import load_weights


@pytest.fixture(autouse=True)
def reduce_workload(monkeypatch):
    monkeypatch.setattr(instrument, "BATCH_PIXELS", 4096)
    monkeypatch.setattr(instrument, "VALIDATION_BATCH_COUNT", 2)
    monkeypatch.setattr(trainer, "VALIDATION_COUNT", 1)
    monkeypatch.setattr(trainer, "WARM_UP_STEP_COUNT", 4)


def make_stripes(seed):
    """Return an image outside the training distribution of the built-in weights."""
    return np.tile(np.random.default_rng(seed).integers(0, 2, 64) * 0.8 + 0.1, (64, 1))


def make_stripe_images(count):
    return [make_stripes(seed) for seed in range(count)]


@pytest.fixture
def photon_measurement(camera_image):
    blurred = ucs.simulate(camera_image[:48, :48], "blur")
    counts = np.random.default_rng(0).poisson(30 * blurred.data.clip(0)) + 100
    return ucs.Degraded(counts, blurred.psf, gain=1, offset=100)


def test_every_option_is_typed_and_documented():
    section = inspect.getdoc(ucs.train).split("Other Parameters")[1]
    assert set(re.findall(r"^(\w+) :", section, re.MULTILINE)) == set(TrainingOptions.model_fields)
    assert set(TrainingKeywords.__annotations__) == set(TrainingOptions.model_fields)


def test_supervised_fine_tuning_generalises_to_similar_images(user_weights_directory):
    measurement = ucs.simulate(make_stripes(99), matrix="binary", block_size=16, ratio=0.15)
    object_count = count_torch_objects()
    path = ucs.train(
        "ufc-net", make_stripe_images(12), measurement=measurement, steps=25, rate=4e-4
    )
    assert path.parent == user_weights_directory
    assert count_torch_objects() == object_count
    baseline_psnr = ucs.reconstruct(measurement, "ufc-net").report["psnr"]
    assert ucs.reconstruct(measurement, "ufc-net", weights=path).report["psnr"] > baseline_psnr + 1


@pytest.mark.parametrize(
    ("method", "kind", "options"),
    [
        ("ufc-net", "mri", {"coils": 3}),
        ("neumann", "blur", {"noise": 0.02}),
        ("neumann", "mri", {}),
        ("spline-pnp", "inpaint", {}),
        ("dpu", "cassi", {}),
    ],
)
def test_method_trains_with_other_stages_and_loss(method, kind, options, camera_image, cube):
    image = cube[:, :32, :48] if kind == "cassi" else camera_image[:48, :48]
    measurement = ucs.simulate(image, kind, **options)
    images = [image, image[..., ::-1]]
    path = ucs.train(method, images, measurement=measurement, steps=1, stages=3, loss="l1")
    assert "3 " in ucs.reconstruct(measurement, method, weights=path).report["network"]


def test_custom_operator_trains_from_scratch(camera_image, monkeypatch):
    monkeypatch.setattr(trainer, "VALIDATION_COUNT", 3)
    gains = torch.rand(32, 32, generator=torch.Generator().manual_seed(0))
    y = gains * torch.tensor(camera_image[:32, :32]).float()
    measurement = ucs.Linear(y, gains.mul, gains.mul, (32, 32), noise=0.05)
    states = []
    options = {"steps": 6, "from_nothing": True, "stages": 2, "progress": states.append}
    ucs.train("neumann", camera_image, measurement=measurement, **options)
    assert states[-1].score > states[1].score


def test_cancelled_run_writes_its_best_weights(user_weights_directory):
    measurement = ucs.simulate(make_stripes(99), "downsample")
    parent_step_count = load_weights("neumann").card.steps

    def cancel_run(state):
        if state.step == 2:
            raise CancelledError

    options = {"seconds": 1000, "stages": 2, "progress": cancel_run}
    with pytest.raises(CancelledError):
        ucs.train("neumann", make_stripe_images(8), measurement=measurement, **options)
    (card_path,) = user_weights_directory.glob("*.json")
    assert json.loads(card_path.read_text())["steps"] == parent_step_count + 2


@pytest.mark.parametrize(
    ("method", "kind"),
    [("ufc-net", "block-cs"), ("ufc-net", "mri"), ("neumann", "inpaint"), ("dpu", "cassi")],
)
def test_self_supervised_run_discards_worse_weights(
    method, kind, camera_image, cube, user_weights_directory
):
    image = cube[:, :32, :48] if kind == "cassi" else camera_image[:64, :64]
    measurement = ucs.simulate(image, kind).replace_metadata(reference=None)
    path = ucs.train(method, measurement=measurement, steps=1, rate=0.04)
    assert path.stem == ucs.reconstruct(measurement, method).report["weights"]
    assert not list(user_weights_directory.iterdir())


def test_self_supervised_fine_tuning_improves_the_reconstruction():
    image = np.tile(make_stripes(0), (2, 1))
    measurement = ucs.simulate(image, matrix="gaussian", block_size=16, ratio=0.2)
    unreferenced = measurement.replace_metadata(reference=None)
    path = ucs.train("neumann", measurement=unreferenced, steps=10, rate=1e-3)
    baseline_psnr = ucs.reconstruct(measurement, "neumann").report["psnr"]
    assert (
        ucs.reconstruct(measurement, "neumann", weights=path).report["psnr"] > baseline_psnr + 0.3
    )


def test_self_supervised_samples_exclude_the_pedestal(camera_image):
    blurred = ucs.simulate(camera_image[:48, :48], "blur", noise=0.02)
    states = []
    for pedestal in (100, 1000):
        measurement = ucs.Degraded(blurred.data + pedestal, blurred.psf, noise=0.02)
        ucs.train("neumann", measurement=measurement, steps=1, stages=2, progress=states.append)
    assert states[0].score == pytest.approx(states[1].score, abs=0.2)
    assert states[0].score < 45


@pytest.mark.parametrize("is_supervised", [True, False])
def test_noise_map_weights_train_with_the_photon_noise(
    is_supervised, photon_measurement, camera_image, monkeypatch
):
    noise_models = []
    iterate_solutions = NeumannNet.iterate_solutions

    def record_noise_model(self, y, operator, noise_std, dtype, photon_noise=None):
        noise_models.append(photon_noise)
        return iterate_solutions(self, y, operator, noise_std, dtype, photon_noise)

    monkeypatch.setattr(NeumannNet, "iterate_solutions", record_noise_model)
    data = camera_image if is_supervised else None
    path = ucs.train("neumann", data, measurement=photon_measurement, steps=1, stages=2)
    assert json.loads(path.with_suffix(".json").read_text())["architecture"]["noise_map"] == 1
    assert min(noise.gain for noise in noise_models) > 0


def test_method_without_fine_tuning_is_refused(photon_measurement, tmp_path):
    with pytest.raises(ucs.Error, match=r"does not support fine-tuning\. Choose from: neumann"):
        ucs.train("unrolled-rl", measurement=photon_measurement)
    with pytest.raises(ucs.Error, match="no recipe 'unrolled-rl-2d'"):
        ucs.train("unrolled-rl-2d", tmp_path)


def test_command_fine_tunes_on_a_directory(tmp_path, capsys):
    image = skimage.data.text()
    Image.fromarray(image).save(tmp_path / "a.png")
    path = str(ucs.write(tmp_path / "m.ucs", ucs.simulate(image[:48, :48], "blur")))
    flags = ["--measurement", path, "--data", str(tmp_path), "-o", str(tmp_path / "run")]
    assert main(["train", "neumann", *flags, "--seconds", "0.1", "--stages", "2"]) == 0
    assert len(list((tmp_path / "run").glob("neumann-*.safetensors"))) == 1
    assert main(["train", "fpc", *flags]) == 1
    assert main(["train", "ufc-net", "--data", str(tmp_path)]) == 1
    first_error, second_error = capsys.readouterr().err.splitlines()
    assert "no weights" in first_error
    assert "--measurement" in second_error


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, torch.OutOfMemoryError])
def test_interrupted_or_failed_run_releases_its_tensors(error_type, monkeypatch):
    measurement = ucs.simulate(make_stripes(99), matrix="binary", block_size=16)
    object_count = count_torch_objects()
    compute_loss = instrument.SupervisedFineTuning.compute_loss
    call_indices = itertools.count()

    def fail_second_call(self, rng):
        if next(call_indices) == 1:
            raise error_type("CUDA out of memory.")
        return compute_loss(self, rng)

    monkeypatch.setattr(instrument.SupervisedFineTuning, "compute_loss", fail_second_call)
    with pytest.raises((KeyboardInterrupt, ucs.Error)):
        ucs.train("ufc-net", make_stripe_images(3), measurement=measurement, steps=40, stages=2)
    assert count_torch_objects() <= object_count
