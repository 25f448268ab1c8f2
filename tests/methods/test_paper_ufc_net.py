"""The published UFC-Net against the authors' reference vectors, and foreign checkpoints."""

import json

import numpy as np
import pytest
import torch

import napari_unrolled_cs as ucs
from napari_unrolled_cs.methods.networks import build_network
from napari_unrolled_cs.methods.ufc_net.paper_network import PaperUFCNet
from napari_unrolled_cs.weights.loading import load_weights


@pytest.fixture
def checkpoint(dataset_directory):
    return dataset_directory / "methods/vectors/ufc-net-2stage.pth"


@pytest.fixture
def vectors(checkpoint):
    return np.load(checkpoint.with_suffix(".npz"))


@pytest.fixture
def network(checkpoint):
    return build_network(
        load_weights(str(checkpoint)), PaperUFCNet, {"rows": 103, "stages": 2}, torch.device("cpu")
    )


@pytest.mark.parametrize(
    ("dtype", "blocks", "expected", "tolerance"),
    [
        (torch.float32, np.s_[:], "output_f32", 3e-5),
        (torch.float64, np.s_[:], "output_f64", 1e-10),
        (torch.float64, np.s_[1:2], "output_block1_alone_f64", 1e-10),
        (torch.float64, None, "output_zero_block_f64", 1e-10),
    ],
)
def test_reference_vectors(network, vectors, dtype, blocks, expected, tolerance):
    x = vectors["input"][blocks] if blocks else np.zeros((1, 1024))
    network.to(dtype)
    output = network.solve_blocks(torch.tensor(x, dtype=dtype).flatten(1) @ network.Phi.T)
    assert np.abs(output.numpy() - vectors[expected].reshape(-1, 1024)).max() < tolerance


def test_state_dictionary_has_the_authors_layout(dataset_directory):
    layout = json.loads(
        (dataset_directory / "methods/vectors/ufc-net-10stage.shapes.json").read_text()
    )
    network = PaperUFCNet(103)
    shapes = {name: list(value.shape) for name, value in network.state_dict().items()}
    assert shapes == layout["tensors"]
    assert sum(parameter.numel() for parameter in network.parameters()) == layout["parameters"]


@pytest.mark.parametrize("tile", [None, 32])
def test_session_reproduces_the_reference_vectors_for_any_tile_size(checkpoint, vectors, tile):
    measurement = ucs.simulate(vectors["input"].reshape(128, 32), matrix=checkpoint)
    result = ucs.reconstruct(
        measurement, weights=checkpoint, scale=1, tile=tile, precision="bfloat16"
    )
    assert np.abs(result.image - vectors["output_f64"].reshape(128, 32)).max() < 3e-5
    assert result.report["network"] == "paper size, 2 stages"
    assert result.report["precision"] == "float32"


def test_periodic_checkpoint_loads_and_rejects_another_matrix(tmp_path, measurement, camera_image):
    path = tmp_path / "net_params_3.pth"
    torch.save({"epoch": 3, "optimizer": {}, "net": PaperUFCNet(103, 1).state_dict()}, path)
    assert np.isfinite(
        ucs.reconstruct(ucs.simulate(camera_image, matrix=path), weights=path).image
    ).all()
    with pytest.raises(ucs.Error, match="serve only their own matrix"):
        ucs.reconstruct(measurement, weights=path)


def test_checkpoint_cannot_run_code(tmp_path, measurement):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"Phi": Payload()}, tmp_path / "model.pth")
    with pytest.raises(ucs.Error, match="not a checkpoint of plain tensors"):
        ucs.reconstruct(measurement, weights=tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"conv.weight": torch.ones(3)}, "another layout"),
        ([1, 2], "state dictionary"),
        (None, "do not fit"),
    ],
)
def test_other_checkpoints_are_rejected(tmp_path, measurement, content, message):
    torch.save(content or {"Phi": torch.tensor(measurement.matrix)}, tmp_path / "model.pth")
    with pytest.raises(ucs.Error, match=message):
        ucs.reconstruct(measurement, weights=tmp_path / "model.pth")
