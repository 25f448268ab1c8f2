"""Every example of the manual runs, on small files of the names that it uses."""

import contextlib
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import imageio.v3
import numpy as np
import pytest
import rasterio
import torch
from distributed import LocalCluster
from helpers import compute_centred_fft, make_coil_maps, measure_blocks_reference, save_arrays
from scipy import ndimage

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import MODALITIES
from napari_unrolled_cs.io.formats import FORMATS
from napari_unrolled_cs.methods.ufc_net.paper_network import PaperUFCNet
from napari_unrolled_cs.weights import cards, registry

ROOT = Path(__file__).parents[1]
CODE_BLOCK_PATTERN = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if re.search(r"^```python|^unrolled-cs ", page.read_text("utf-8"), re.MULTILINE)
]
SCHEDULER_ADDRESS = "tcp://127.0.0.1:8786"


def make_z_stack(image):
    planes = ndimage.gaussian_filter(image[:20, :20], 1.5) * np.hanning(10)[1:-1, None, None]
    return (100 + 2 * np.random.default_rng(0).poisson(100 * planes)).astype(np.uint16)


@pytest.fixture(scope="module")
def example_variables(camera_image, cube, complex_phantom):
    """The variables that the examples use without defining them."""
    phi = ucs.sensing_matrix()
    snapshot = ucs.simulate(cube, "cassi")
    return {
        "ucs": ucs,
        "image": torch.tensor(
            np.pad(camera_image, [(16, 16), (0, 0)], "reflect"), dtype=torch.float32
        ),
        "picture": camera_image,
        "phi": phi,
        "y": measure_blocks_reference(np.tile(camera_image, (3, 3))[:250, :260], phi),
        "snapshot": snapshot.data,
        "mask": snapshot.mask,
        "wavelengths": snapshot.wavelengths,
        "cube": cube,
        "rgb": cube[[20, 12, 4]].repeat(2, 1).repeat(2, 2),
        "stack": make_z_stack(camera_image),
        "frames": np.stack([np.roll(camera_image, index, 1) for index in range(8)]),
        "kspace": compute_centred_fft(complex_phantom * make_coil_maps(complex_phantom.shape)),
        "measurement": ucs.simulate(camera_image),
    }


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, example_variables, camera_image):
    directory = tmp_path_factory.mktemp("manual")
    measurement = example_variables["measurement"]
    phi = example_variables["phi"]
    snapshot = example_variables["snapshot"]
    kspace = example_variables["kspace"]
    for name in ("captures", "my-images", "set11", "landsat"):
        (directory / name).mkdir()
    for name, arrays in {
        "capture.mat": {"y": measurement.data, "phi": phi},
        "run.mat": {"counts": measurement.data, "label": np.arange(9)},
        "calibration.mat": {"patterns": phi},
        "barbara_y.npy": {"y": measurement.data},
        "captures/a.npy": {"y": measurement.data},
        "movie.h5": {"y": np.stack([measurement.data] * 3)},
        "readings.npy": {
            "y": measure_blocks_reference(camera_image, ucs.export_patterns().reshape(-1, 1024))
        },
        **{f"{name}.npy": {"phi": phi} for name in ("phi", "phi_upright")},
        "scene1.mat": {"meas_real": snapshot},
        **{f"mask.{suffix}": {"mask": example_variables["mask"]} for suffix in ("mat", "tif")},
        **{f"{name}.tif": {"y": np.stack([snapshot + 100] * 2)} for name in ("raw", "next")},
        "darks.tif": {"dark": np.full((2, *snapshot.shape), 100.0)},
        "scan.h5": {"kspace": kspace[None]},
        "kspace.npy": {"kspace": kspace},
        "cine.mat": {"kspace": np.tile(kspace, (2, 2, 1, 1, 1)).transpose(3, 4, 2, 1, 0)},
        **{f"{name}.tif": {"image": camera_image} for name in ("cells", "noisy", "set11/a")},
        **{
            f"my-images/{index}.tif": {"image": np.tile(camera_image, (2, 1)) ** (1 + index)}
            for index in range(2)
        },
        "stack.tif": {"image": example_variables["stack"]},
        "bead.tif": {"psf": np.outer([1, 2, 1], [1, 2, 1])},
    }.items():
        save_arrays(directory / name, **arrays)
    for name in ("scan.cfl", "full.cfl"):
        ucs.write(directory / name, ucs.KSpace(kspace, coil_axis=0))
    ucs.write(directory / "capture.ucs", measurement)
    ucs.write(directory / "first.ucs", ucs.reconstruct(measurement))
    imageio.v3.imwrite(directory / "photo.png", (255 * camera_image).astype(np.uint8))
    torch.save(PaperUFCNet(103, stages=1).state_dict(), directory / "model.pth")
    coarse = camera_image.reshape(48, 2, 64, 2).mean(axis=(1, 3))
    bands = {"ms.tif": [coarse, coarse**2], "pan.tif": [camera_image], "B8.TIF": [camera_image]}
    for name, planes in (bands | {f"B{index}.TIF": [coarse**index] for index in (2, 3, 4)}).items():
        count, height, width = np.shape(planes)
        transform = rasterio.Affine(1920 / width, 0, 5e5, 0, -1920 / width, 4e6)
        with rasterio.open(
            directory / name, "w", "GTiff", width, height, count, "EPSG:32633", transform, "float64"
        ) as file:
            file.write(np.array(planes))
        if name.startswith("B"):
            shutil.copy(directory / name, directory / "landsat")
    return directory


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(
    page, example_directory, example_variables, tmp_path, monkeypatch, request
):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "files"))
    monkeypatch.setattr("napari_unrolled_cs.methods.deep_decoder.solver.DEFAULT_STEP_COUNT", 3)
    monkeypatch.setattr("napari_unrolled_cs.training.run.DEFAULT_TIME_LIMIT", 1)
    text = page.read_text("utf-8")
    module = types.ModuleType("example")
    methods = dict(METHODS)
    text = re.sub(r"(seconds|steps)([= ])\d+", r"\1\g<2>1", text)
    monkeypatch.setitem(sys.modules, "example", module)
    vars(module).update(example_variables)
    with contextlib.ExitStack() as stack:
        stack.callback(FORMATS.__setitem__, slice(None), list(FORMATS))
        stack.callback(lambda: "vignetted" in MODALITIES and MODALITIES.unregister("vignetted"))
        stack.callback(
            lambda: [METHODS.unregister(name) for name in METHODS.keys() - methods.keys()]
        )
        if SCHEDULER_ADDRESS in text:
            cluster = LocalCluster(
                n_workers=1,
                processes=False,
                protocol="tcp://",
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
            )
            text = text.replace(SCHEDULER_ADDRESS, stack.enter_context(cluster).scheduler_address)
        if "viewer.layers" in text:
            module.viewer = viewer = request.getfixturevalue("make_napari_viewer")()
            ucs.show(example_variables["measurement"], viewer, "capture")
            viewer.add_image(example_variables["measurement"].data, name="values")
            viewer.add_image(example_variables["phi"], name="phi")
            stack.callback(
                request.getfixturevalue("qtbot").waitUntil,
                lambda: not module.job.running,
                timeout=60_000,
            )
        for language, code in CODE_BLOCK_PATTERN.findall(text):
            if language == "python":
                exec(compile(code, str(page), "exec"), vars(module))
            for line in re.findall(r"^unrolled-cs (.*)", code, re.MULTILINE):
                assert main(shlex.split(line, comments=True)) == 0, line


def test_the_model_cards_are_those_of_the_built_in_weights():
    text = (ROOT / "docs/model-cards.md").read_text("utf-8")
    for name in (
        name for name in registry.list_weights_names() if not registry.get_download_url(name)
    ):
        card = cards.load_weights_file(registry.locate_weights(name).path)[1]
        assert re.search(
            rf"\| `{name}` \|.*\| {card.steps:,} \| {card.minutes:.0f} \| {card.score:.2f} \|", text
        ), name


def test_a_release_gets_absolute_links_and_its_repository(tmp_path):
    for name in ("README.md", "pyproject.toml", "src/napari_unrolled_cs/__init__.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    command = [sys.executable, ROOT / "scripts/link_release.py", "owner/name"]
    assert subprocess.run([*command, "v9.9"], cwd=tmp_path, capture_output=True).returncode
    subprocess.run([*command, f"v{ucs.__version__}"], cwd=tmp_path, check=True)
    links = re.findall(r"\]\((.*?)\)", (tmp_path / "README.md").read_text("utf-8"))
    assert all(link.startswith("https://") for link in links)
    assert (
        f"https://github.com/owner/name/raw/v{ucs.__version__}/docs/images/block-camera.png"
        in links
    )
    project = tomllib.loads((tmp_path / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["urls"]["Source Code"] == "https://github.com/owner/name"
