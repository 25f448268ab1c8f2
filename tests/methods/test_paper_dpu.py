"""The published DPU against the authors' reference vectors, and the download of its weights."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import torch

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.progress import CancelledError
from napari_unrolled_cs.methods.dpu.paper_network import PaperDPU
from napari_unrolled_cs.methods.networks import build_network
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.weights import downloads, registry
from napari_unrolled_cs.weights.loading import load_weights


@pytest.fixture
def checkpoint(dataset_directory):
    return dataset_directory / "methods/vectors/dpu-2stg.pkl"


@pytest.fixture(params=["32x32", "50x60"])
def vectors(request, checkpoint):
    return np.load(checkpoint.with_name(f"dpu-2stg-{request.param}.npz"))


@pytest.fixture
def served_checkpoint(server, monkeypatch):
    """A file with the authors' layout on the loopback server, which replaces theirs."""
    path = server.directory / "model_5stg.pkl"
    torch.save({"model": PaperDPU(1).state_dict(), "epoch": 3, "psnr": np.float64(30)}, path)
    blob_id = hashlib.sha1(b"blob %d\0" % path.stat().st_size + path.read_bytes()).hexdigest()
    entries = registry.get_pooch_registry()
    monkeypatch.setitem(entries.registry, "dpu-authors-5.pkl", f"git-blob:{blob_id}")
    monkeypatch.setitem(entries.urls, "dpu-authors-5.pkl", server.url + path.name)
    return path


def test_reference_vectors_in_double_precision(checkpoint, vectors):
    weights = load_weights(str(checkpoint))
    network = build_network(weights, PaperDPU, {"stages": 2}, torch.device("cpu")).double()
    operator = SnapshotOperator(torch.tensor(vectors["mask"]).double(), 2)
    output = network(torch.tensor(vectors["measurement"][0]).double(), operator)
    assert np.abs(output.numpy() - vectors["output_f64"]).max() < 1e-9


def test_session_reproduces_the_reference_vectors(checkpoint, vectors):
    measurement = ucs.Snapshot(vectors["measurement"][0, 0], vectors["mask"][0])
    result = ucs.reconstruct(measurement, weights=checkpoint, scale=1)
    assert np.sqrt(np.mean((result.image - vectors["output_f32"][0].clip(0, 1)) ** 2)) < 2e-3
    assert result.report["network"] == "paper size, 2 stages"
    assert ucs.attention_maps(result).shape == (2, *result.image.shape[1:])


@pytest.mark.parametrize("stage_count", [5, 9])
def test_state_dictionary_has_the_authors_layout(dataset_directory, stage_count):
    path = dataset_directory / f"methods/vectors/dpu-{stage_count}stg.shapes.json"
    shapes = {name: list(value.shape) for name, value in PaperDPU(stage_count).state_dict().items()}
    assert shapes == json.loads(path.read_text())["tensors"]


@pytest.mark.parametrize("size", [(16, 16), (40, 48), (1, 5)])
def test_sizes_that_crash_the_authors_code(served_checkpoint, size):
    measurement = ucs.simulate(np.ones((28, *size)), "cassi", mask=np.ones(size), band_axis=0)
    assert ucs.reconstruct(measurement, weights=served_checkpoint).image.shape == (28, *size)


def test_other_band_counts_are_rejected(served_checkpoint, cube):
    with pytest.raises(ucs.Error, match="serve 28 bands at a step of 2, and this has 14"):
        ucs.reconstruct(ucs.simulate(cube[::2], "cassi"), weights=served_checkpoint)


def test_weights_are_downloaded_once_and_again_if_damaged(served_checkpoint, server, snapshot):
    progress_calls = []
    with downloads.report_download_progress(lambda *counts: progress_calls.append(counts)):
        for _ in range(2):
            report = ucs.reconstruct(snapshot, weights="dpu-authors-5").report
    assert report["weights"] == "dpu-authors-5"
    assert "standard mask" in str(report)
    assert len(server.requests) == 1
    assert progress_calls[-1] == (served_checkpoint.stat().st_size,) * 2
    registry.locate_weights("dpu-authors-5").path.write_text("damaged")
    path = registry.locate_weights("dpu-authors-5").path
    assert path.read_bytes() == served_checkpoint.read_bytes()


@pytest.mark.parametrize(
    ("fault", "message"), [("corrupt", "not what was published"), ("absent", "404")]
)
def test_failed_download_is_retried_and_leaves_no_file(
    served_checkpoint, server, tmp_path, fault, message
):
    if fault == "corrupt":
        served_checkpoint.write_text("<html>")
    else:
        shutil.rmtree(server.directory)
    with pytest.raises(ucs.Error, match=f"Cannot download.*{message}"):
        registry.locate_weights("dpu-authors-5")
    assert len(server.requests) == 2
    assert not list((tmp_path / "cache").iterdir())


def test_cancelled_download_leaves_no_file(served_checkpoint, tmp_path):
    def cancel_download(done, total):
        raise CancelledError

    with downloads.report_download_progress(cancel_download), pytest.raises(CancelledError):
        registry.locate_weights("dpu-authors-5")
    assert not list((tmp_path / "cache").iterdir())


def test_registry_pins_the_published_commit():
    entries = registry.get_pooch_registry()
    expected_hash = "git-blob:f238964ecc6f38d9f59a814f54a678467c9ce1b2"
    assert entries.registry["dpu-authors-9.pkl"] == expected_hash
    assert all("/6341399eadd37ed5993bcd923753421d489d3bce/" in url for url in entries.urls.values())
