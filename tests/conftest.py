import gc
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import skimage.data
import skimage.transform
from hypothesis import settings

import napari_unrolled_cs as ucs
from napari_unrolled_cs.weights import downloads

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Exempt the imported libraries from garbage collection, which viewers and leak tests trigger."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def dataset_directory():
    directory = os.environ.get("UNROLLED_CS_SHARED")
    if not directory:
        pytest.skip("needs the public data sets: set UNROLLED_CS_SHARED to their directory")
    return Path(directory)


@pytest.fixture(scope="session")
def camera_image():
    """A 96x128 photograph in 0..1 that no network was trained on."""
    pixels = skimage.data.camera().reshape(256, 2, 256, 2).mean(axis=(1, 3))[24:120, 64:192] / 255
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def measurement(camera_image):
    return ucs.simulate(camera_image, "block-cs", ratio=0.1)


@pytest.fixture(scope="session")
def result(measurement):
    return ucs.reconstruct(measurement)


@pytest.fixture(scope="session")
def cube():
    """28 bands of 48x80 pixels, synthesised from a photograph that no network was trained on."""
    return ucs.sample("snapshot").reference[:, 60:156:2, 40:200:2]


@pytest.fixture(scope="session")
def snapshot(cube):
    return ucs.simulate(cube, "cassi")


@pytest.fixture(scope="session")
def cube_result(snapshot):
    return ucs.reconstruct(snapshot)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves ``server.directory`` on loopback, counts requests, and gives downloads a fresh cache."""
    directory = tmp_path / "served"
    requests = []
    directory.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    monkeypatch.setenv("UNROLLED_CS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "RETRIES", 1)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=directory)
    ) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{http_server.server_port}/",
            directory=directory,
            requests=requests,
        )
        http_server.shutdown()


@pytest.fixture(scope="session")
def complex_phantom():
    """A complex 64x56 phantom with a smooth phase."""
    size = (64, 56)
    magnitude = skimage.transform.resize(skimage.data.shepp_logan_phantom(), size) ** 0.5
    return magnitude * np.exp(1j * np.add.outer(np.linspace(0, 2, 64), np.linspace(0, 1, 56) ** 2))


@pytest.fixture(autouse=True)
def user_weights_directory(tmp_path_factory, monkeypatch):
    """Redirects the user's weights directory to a temporary one."""
    directory = tmp_path_factory.mktemp("weights")
    monkeypatch.setenv("UNROLLED_CS_WEIGHTS", str(directory))
    return directory
