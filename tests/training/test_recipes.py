"""The recipes on small networks, and the parts of the trainer."""

import json
from dataclasses import replace
from functools import partial

import imageio.v3
import numpy as np
import pytest
import skimage.data
import torch

import napari_unrolled_cs as ucs
from napari_unrolled_cs.methods.networks import build_network
from napari_unrolled_cs.methods.ufc_net.mri_network import CompactMRINet
from napari_unrolled_cs.methods.ufc_net.network import CompactUFCNet
from napari_unrolled_cs.training import augmentation, trainer
from napari_unrolled_cs.training.configs import CONFIGS
from napari_unrolled_cs.training.datasets.images import ImageDataset
from napari_unrolled_cs.training.soap import Soap
from napari_unrolled_cs.training.stage_transfer import transfer_stages
from napari_unrolled_cs.training.tasks import block_cs, cassi, matrix, neumann, paper
from napari_unrolled_cs.weights import cards, registry
from napari_unrolled_cs.weights.loading import load_weights

COMPACT_ARGUMENTS = {"stages": 2, "width": 8}
PAPER_ARGUMENTS = {
    "ufc-paper-10": {"stages": 2, "batch_size": 2},
    "ufc-paper-mri": {"stages": 2},
    "dpu-paper-5": {"stages": 1, "crop_size": 32},
}
WEIGHTS_WITHOUT_RECIPE = {"neumann-photon", "unrolled-rl-2d", "unrolled-rl-3d"}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory, cube):
    directory = tmp_path_factory.mktemp("images")
    image = skimage.data.astronaut()
    for index in range(2):
        imageio.v3.imwrite(directory / f"{index}.png", image[100 * index :][:128, 100:228])
    np.save(directory / "cube.npy", np.tile(np.moveaxis(cube, 0, 2), (3, 2, 1))[:128])
    return directory


@pytest.fixture
def run_recipe(monkeypatch, data_directory):
    """Runs a real recipe on a small network and small batches, for one step by default."""
    monkeypatch.setattr(matrix, "PCA_BATCH_COUNT", 1)
    monkeypatch.setattr(matrix, "PCA_BATCH_SIZE", 1500)
    monkeypatch.setattr(cassi, "PCA_CROP_COUNT", 20)
    monkeypatch.setattr(block_cs, "BATCH_PIXELS", 9216)
    monkeypatch.setattr(neumann, "BATCH_PIXELS", 9216)
    monkeypatch.setattr(paper, "MIN_IMAGE_SIZE", 32)

    def run(recipe, output_directory, **options):
        if config := CONFIGS.get(recipe):
            build_task = partial(
                config.build_task, **PAPER_ARGUMENTS.get(recipe, COMPACT_ARGUMENTS)
            )
            monkeypatch.setitem(
                CONFIGS, recipe, replace(config, build_task=build_task, step_count=1)
            )
        return ucs.train(recipe, data_directory, output_directory, extras=False, **options)

    return run


@pytest.mark.parametrize("recipe", ["ufc-any", "ufc-learned", "ufc-paper-10"])
def test_block_recipe_exports_usable_weights_and_a_card(run_recipe, tmp_path, camera_image, recipe):
    path = run_recipe(recipe, tmp_path, licence="CC0")
    card = json.loads(path.with_suffix(".json").read_text())
    assert card["recipe"] == recipe
    assert card["steps"] == 1
    assert card["licence"] == "CC0"
    measurement = ucs.simulate(
        camera_image[:32, :64], matrix=path if "paper" in recipe else "learned"
    )
    assert ucs.reconstruct(measurement, "ufc-net", weights=path).report["weights"] == str(path)


@pytest.mark.parametrize("recipe", ["dpu-cassi", "dpu-video", "dpu-paper-5"])
def test_snapshot_recipe_exports_usable_weights(run_recipe, tmp_path, cube, recipe):
    path = run_recipe(recipe, tmp_path)
    if recipe == "dpu-video":
        measurement = ucs.simulate(cube[:8, :32, :32], "cassi", step=0)
    else:
        measurement = ucs.simulate(cube[:, :32, :32], "cassi")
    assert ucs.reconstruct(measurement, "dpu", weights=path).report["weights"] == str(path)


@pytest.mark.parametrize(
    "recipe", ["ufc-mri", "ufc-paper-mri", *(name for name in CONFIGS if "neumann" in name)]
)
def test_recipe_exports_weights_that_reconstruct_mri(run_recipe, camera_image, tmp_path, recipe):
    path = run_recipe(recipe, tmp_path)
    measurement = ucs.simulate(camera_image[:40, :50], "mri", ratio=0.5)
    method = "neumann" if "neumann" in recipe else "ufc-net"
    report = ucs.reconstruct(measurement, method, weights=path).report
    assert recipe.partition("neumann-")[2] in report["network"]
    assert ("paper" in report["network"].split(",")[0]) == ("paper" in recipe)
    assert report["psnr"] > 5


def test_matrix_recipe_exports_ordered_orthonormal_rows(run_recipe, tmp_path, camera_image):
    path = run_recipe("learned-matrix", tmp_path)
    rows = cards.load_weights_file(path)[0]["matrix"].astype(float)
    np.testing.assert_allclose(rows @ rows.T, np.eye(512), atol=2e-3)
    energy = (ucs.simulate(camera_image, matrix=path).data ** 2).mean(axis=(0, 1))
    assert energy[0] > energy[1:20].mean() > energy[20:100].mean() > energy[100:].mean()
    start_path = tmp_path / "learned-matrix-network.safetensors"
    continued_path = run_recipe("ufc-learned", tmp_path, start=start_path)
    assert cards.load_weights_file(continued_path)[1].steps == 2


def test_resumed_run_equals_an_uninterrupted_run(run_recipe, monkeypatch, tmp_path):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)

    def interrupt_run(state):
        if state.step == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_recipe("ufc-learned", tmp_path / "resumed", steps=4, progress=interrupt_run)
    states = []
    resumed_path = run_recipe("ufc-learned", tmp_path / "resumed", steps=4, progress=states.append)
    assert [state.step for state in states] == [3, 4]
    expected_path = run_recipe("ufc-learned", tmp_path / "uninterrupted", steps=4)
    np.testing.assert_equal(
        cards.load_weights_file(resumed_path)[0], cards.load_weights_file(expected_path)[0]
    )


def test_weights_without_a_checkpoint_are_not_overwritten(run_recipe, tmp_path):
    (tmp_path / "ufc-any.safetensors").write_text("existing")
    with pytest.raises(ucs.Error, match="Give another output directory"):
        run_recipe("ufc-any", tmp_path)


def test_errors_name_the_invalid_argument(run_recipe, tmp_path):
    with pytest.raises(ucs.Error, match="Choose from: learned-matrix"):
        run_recipe("best", tmp_path)
    with pytest.raises(ucs.Error, match="but this recipe trains"):
        run_recipe("ufc-any", tmp_path, start="ufc-mri")
    with pytest.raises(ucs.Error, match="two or more images"):
        ucs.train("ufc-any", tmp_path, tmp_path)


def test_validation_images_are_excluded_from_training(tmp_path):
    for index, slope in enumerate((1, 0, 1)):
        image = 9 + slope * np.indices((160, 160))[0]
        imageio.v3.imwrite(tmp_path / f"{index}.png", image.astype(np.uint8))
    dataset = ImageDataset([tmp_path], extra_data=False)
    assert [image.std() for image in dataset.validation_images] == [0]
    assert min(image.std() for image in dataset.training_images) > 0.1


def test_transforms_do_not_modify_their_input():
    image = np.ones((16, 16), np.float32)
    transform = augmentation.compose_transforms(
        (0.0, augmentation.invert_intensity), (1.0, augmentation.erase_border)
    )
    assert 0.5 < transform(image, np.random.default_rng(0)).mean() < 1
    assert image.min() == 1


def test_soap_converges_faster_than_adam_on_an_ill_conditioned_problem():
    torch.manual_seed(0)
    inputs = torch.randn(256, 12) * torch.logspace(0, -2, 12) @ torch.randn(12, 12)
    targets = inputs @ torch.randn(12, 4)
    losses = {}
    for optimizer_type in (Soap, torch.optim.Adam):
        weight = torch.zeros(12, 4, requires_grad=True)
        optimizer = optimizer_type([weight], lr=0.02)
        for _ in range(300):
            optimizer.zero_grad()
            loss = (inputs @ weight - targets).square().mean()
            loss.backward()
            optimizer.step()
        losses[optimizer_type] = loss.item()
    assert losses[Soap] < losses[torch.optim.Adam]


def test_built_in_files_are_registered_and_have_a_config():
    paths = sorted(registry.BUILT_IN_DIRECTORY.glob("*.safetensors"))
    assert sum(path.stat().st_size for path in paths) <= 70e6
    for path in paths:
        card = cards.load_weights_file(registry.locate_weights(path.stem).path)[1]
        assert card.recipe in CONFIGS or path.stem in WEIGHTS_WITHOUT_RECIPE


def test_learned_matrix_is_frozen():
    assert registry.locate_weights("learned-matrix-v1").sha256 == (
        "d4334489d125e625b0e26d449ec858205116d0ab004957a5f559e780352c7c01"
    )


@pytest.mark.parametrize(
    ("name", "network_type"), [("ufc-any", CompactUFCNet), ("ufc-mri", CompactMRINet)]
)
def test_deeper_network_repeats_the_stages_before_the_last(name, network_type):
    weights = load_weights(name)
    stage_count = weights.card.architecture["stages"]
    source = build_network(weights, network_type, weights.card.architecture, torch.device("cpu"))
    target = network_type(stage_count + 3)
    transfer_stages(target, weights.arrays, stage_count)
    indices = [*range(stage_count - 1), *range(stage_count - 4, stage_count)]
    for stage, index in zip(target.stages, indices, strict=True):
        torch.testing.assert_close(stage.state_dict(), source.stages[index].state_dict())
    source_bias = source.schedule.bias.detach()
    if network_type is CompactUFCNet:
        expected_bias = source_bias.reshape(2, -1)[:, indices]
    else:
        expected_bias = source_bias.reshape(-1, 5)[indices]
    torch.testing.assert_close(target.schedule.bias.detach(), expected_bias.flatten())
