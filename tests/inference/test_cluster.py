"""Real worker processes, on loopback."""

import os

import dask.array
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from helpers import compute_relative_error, make_stack, save_arrays

import napari_unrolled_cs as ucs
from napari_unrolled_cs.api import clusters
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.io import lazy


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("block-cs", {}),
        ("cassi", {}),
        ("mri", {}),
        ("pair", {"steps": 3}),
        ("blur", {}),
        ("blur", {"method": "spline-pnp", "iterations": 4}),
    ],
)
def test_frames_match_a_local_run(client, camera_image, kind, parameters):
    stack = make_stack(kind, camera_image)
    local, remote = (ucs.reconstruct(stack, client=each, **parameters) for each in (None, client))
    assert compute_relative_error(remote.image, local.image) < 5e-3
    assert remote.report["workers"] == 2
    assert remote.report.keys() - {"workers"} == local.report.keys()
    assert remote.report["scale"] == pytest.approx(local.report["scale"], rel=1e-4)
    assert remote.report["misfit"] == pytest.approx(local.report["misfit"], rel=0.05, abs=1e-5)
    assert remote.recipe == local.recipe


def test_the_tiles_of_one_frame_are_distributed(client, camera_image):
    measurement = ucs.simulate(np.tile(camera_image, (3, 2)))
    local, remote = (ucs.reconstruct(measurement, tile=64, client=each) for each in (None, client))
    assert remote.report["workers"] == 2
    assert compute_relative_error(remote.image, local.image) < 5e-3


@pytest.mark.parametrize("tile", [None, 32])
def test_a_worker_killed_in_mid_run_loses_nothing(client, camera_image, tmp_path, tile):
    stack = ucs.simulate(np.stack([camera_image * (1 + k) for k in range(3 if tile else 16)]))
    run = ucs.start(stack, client=client, tile=tile, out=tmp_path / "r.ome.zarr")
    worker_process = psutil.Process(next(iter(client.run(os.getpid).values())))
    for done, total in run.steps():
        if worker_process and done > total / 5:
            assert done < total
            worker_process = worker_process.kill()
    assert worker_process is None
    assert (
        compute_relative_error(
            np.asarray(run.result().image), ucs.reconstruct(stack, tile=tile).image
        )
        < 5e-3
    )
    client.wait_for_workers(2)


def test_files_are_read_by_the_client_and_persisted_arrays_by_workers(
    client, camera_image, tmp_path, monkeypatch
):
    stack = make_stack("block-cs", camera_image)
    monkeypatch.setattr(lazy, "LAZY_BYTES", 0)
    expected = ucs.reconstruct(stack, "linear", noise=0).image
    for source in (
        save_arrays(tmp_path / "y.h5", y=stack.data),
        client.persist(dask.array.from_array(stack.data, 2)),
    ):
        measurement = ucs.read(source, matrix=stack.matrix, shape=stack.shape, noise=0)
        assert (
            compute_relative_error(
                ucs.reconstruct(measurement, "linear", client=client).image, expected
            )
            < 1e-4
        )


def test_a_worker_error_is_a_user_error_and_the_cluster_survives(client, camera_image):
    stack = make_stack("block-cs", camera_image)
    data = stack.data.copy()
    data[2, 0, 0, 0] = np.nan
    with pytest.raises(ucs.Error, match=r"frame 2: .*NaN.*\(0, 0, 0\)"):
        ucs.reconstruct(ucs.BlockCS(data, stack.matrix, noise=0), client=client)
    with pytest.raises(ucs.Error, match="no device 'cuda:9'"):
        ucs.reconstruct(stack, client=client, device="cuda:9")
    assert ucs.reconstruct(stack, client=client).report["psnr"] > 20


def test_the_command_distributes_a_directory(client, camera_image, tmp_path):
    (tmp_path / "in").mkdir()
    for k in range(4):
        ucs.write(tmp_path / f"in/{k}.ucs", ucs.simulate(camera_image * (1 + k)))
    (tmp_path / "in/bad.ucs").write_text("no")
    command = ["reconstruct", str(tmp_path / "in"), "-o", str(tmp_path / "out")]
    assert main([*command, "--scheduler", client.scheduler.address]) == 1
    for k in range(4):
        result = ucs.read_result(tmp_path / f"out/{k}.ome.zarr")
        assert result.report["workers"] == 1
        assert compute_relative_error(np.asarray(result.image), camera_image * (1 + k)) < 0.1


def test_a_cluster_that_is_unreachable_is_reported(measurement, monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        address = cluster.scheduler_address
        with Client(cluster, set_as_default=False) as client:
            steps = ucs.start(measurement, client=client).steps()
            for _ in range(5):
                next(steps)
        with pytest.raises(ucs.Error, match="connection to the cluster was lost"):
            list(steps)
    with pytest.raises(ucs.Error, match="is connected"):
        ucs.reconstruct(measurement, client=client)
    for each in (address, "nonsense://127.0.0.1:1", "127.0.0.1"):
        with (
            pytest.raises(ucs.Error, match="Cannot reach a Dask scheduler"),
            clusters.connect_client(each),
        ):
            pass
    with pytest.raises(ucs.Error, match=r"must be a distributed\.Client"):
        ucs.reconstruct(measurement, client=address)
