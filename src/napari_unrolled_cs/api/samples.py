"""Sample measurements: real ones to download, and ones simulated from images no network has seen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import skimage.data

from napari_unrolled_cs.api.fluorescence_sample import simulate_fluorescence
from napari_unrolled_cs.api.read import read
from napari_unrolled_cs.api.simulate import simulate
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.wavelengths import STANDARD_WAVELENGTHS
from napari_unrolled_cs.weights import downloads


@dataclass(frozen=True)
class Sample:
    """The declaration of a sample measurement."""

    title: str
    """The label in napari's menu."""
    make: Callable[[], Measurement]
    """Simulates or downloads the measurement."""
    is_remote: bool = False
    """Whether it may need the network."""
    channel_colormaps: tuple[str, ...] = ()
    """If present, napari gets one layer for each index of the first axis, with these colormaps."""


TSA_NET_URL = (
    "https://raw.githubusercontent.com/mengziyi64/TSA-Net/"
    "c0ca9ede27b4deca255d954b5f689b8dac4634f8/TSA_Net_realdata/Data/"
)
"""The real captures of Meng, Ma and Yuan (ECCV 2020)."""
_SHA256 = {
    "brain": "bcfd07b767d26602bfccd08329321be57d500dc3f6b208cccddeb59162573045",
    "mask": "d1a1a6e2e8a2f37b5d9770d3c3f06d9711b7fe39ce181fe4f5206ed2f6595c82",
    "scene1": "0d2ab5d6a3facb512912d0867f15ff7fe12e421dc0d827765606e1f157758972",
    "scene2": "59a23f568ea140c5b303e43bf680e0d7b01806f88f7c7e351a9b1f47abfaa4b4",
    "scene3": "8c802f023a46dbbbf2d3018093526c419396ef3ab081a7b2a7153a3280e6b179",
}


def _download_snapshot(scene: str) -> Measurement:
    mask_path = _fetch_tsa_net_file("", "mask")
    return read(_fetch_tsa_net_file("Testing_real_data/", scene), mask=mask_path)


def _fetch_tsa_net_file(directory: str, name: str) -> Path:
    url = f"{TSA_NET_URL}{directory}{name}.mat"
    return downloads.fetch_file(f"tsa-net-{name}.mat", url, _SHA256[name])


def _download_brain_kspace() -> Measurement:
    """Download the k-space of SigPy's tutorial (Ong and Lustig)."""
    directory = "mikgroup/sigpy-mri-tutorial/b21dcdcfac8557ebb4c2bda1e9faf2cb1e1b6a33/data"
    url = f"https://raw.githubusercontent.com/{directory}/cartesian_ksp.npy"
    return read(downloads.fetch_file("sigpy-cartesian-ksp.npy", url, _SHA256["brain"]), coil_axis=0)


def _simulate_snapshot() -> Measurement:
    """Give a photograph's red, green and blue a smooth spectrum each."""
    wavelengths = np.array(STANDARD_WAVELENGTHS)
    spectra = np.exp(-0.5 * ((wavelengths[:, None] - [620, 540, 460]) / 32) ** 2)
    linear_rgb = (skimage.data.astronaut()[:256, 96:352] / 255) ** 2.2
    cube = linear_rgb @ (spectra / spectra.sum(axis=1, keepdims=True)).T
    return simulate(cube.astype(np.float32), "cassi", wavelengths=wavelengths)


def _simulate_single_pixel() -> Measurement:
    cell = skimage.data.cell()[247:503, 294:550].reshape(64, 4, 64, 4).mean(axis=(1, 3))
    return simulate(cell, matrix="hadamard", block_size=64, ratio=0.15, noise=6)


SAMPLES = {
    "camera": Sample("Camera, learned matrix at 10%", lambda: simulate(skimage.data.camera())),
    "astronaut": Sample(
        "Astronaut in colour, Gaussian matrix at 20%",
        lambda: simulate(skimage.data.astronaut()[:256, 96:352], matrix="gaussian", ratio=0.2),
    ),
    "cell": Sample("Cell, noisy single-pixel camera at 15%", _simulate_single_pixel),
    "snapshot": Sample("Astronaut, simulated coded snapshot", _simulate_snapshot),
    **{
        f"scene{number}": Sample(
            f"Real coded snapshot {number} (download)",
            partial(_download_snapshot, f"scene{number}"),
            is_remote=True,
        )
        for number in (1, 2, 3)
    },
    "phantom": Sample(
        "Phantom, simulated 8-coil MRI",
        lambda: simulate(
            skimage.data.shepp_logan_phantom(),
            "mri",
            mask="poisson",
            ratio=0.15,
            coils=8,
            noise=0.01,
        ),
    ),
    "brain": Sample(
        "Real 8-coil brain MRI at 12% (download)", _download_brain_kspace, is_remote=True
    ),
    "pair": Sample(
        "Astronaut, coarse colours with a sharp guide",
        lambda: simulate(skimage.data.astronaut()[:320, 64:384], "pair", factor=8),
    ),
    "blur": Sample(
        "Camera, blurred and noisy",
        lambda: simulate(skimage.data.camera()[40:360, 130:450], "blur", psf=2, noise=2),
    ),
    "fluorescence": Sample(
        "Cell, simulated two-channel widefield z-stack",
        simulate_fluorescence,
        channel_colormaps=("magenta", "green"),
    ),
}


def sample(name: str) -> Measurement:
    """Return a sample measurement.

    Parameters
    ----------
    name
        Simulated: ``camera``, ``astronaut``, ``cell``, ``snapshot``, ``phantom``, ``pair``,
        ``blur`` or ``fluorescence``. Downloaded: ``scene1`` to ``scene3``, or ``brain``.
    """
    if name not in SAMPLES:
        raise Error(f"There is no sample {name!r}. Choose from: {', '.join(SAMPLES)}.")
    return SAMPLES[name].make()
