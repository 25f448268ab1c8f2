"""The one pooch registry through which every named weights file is served."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
import pooch

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.weights import cards, downloads

BUILT_IN_DIRECTORY = Path(__file__).parent / "files"
USER_DIRECTORY_VARIABLE = "UNROLLED_CS_WEIGHTS"
SUFFIX = ".safetensors"
LEARNED_MATRIX = "learned-matrix-v1"
"""Frozen: users build it into hardware. A better matrix gets a new name."""


@dataclass(frozen=True)
class WeightsFile:
    """A weights file on this machine."""

    name: str
    """Its registry name, or its path."""
    path: Path
    sha256: str


@functools.cache
def get_pooch_registry() -> pooch.Pooch:
    """Return the registry: the name, the hash and any URL of each weights file."""
    registry = pooch.create(BUILT_IN_DIRECTORY, base_url="", allow_updates=False)
    registry.load_registry(BUILT_IN_DIRECTORY / "registry.txt")
    return registry


def list_weights_names() -> list[str]:
    """Return the names in the registry."""
    return [Path(file).stem for file in get_pooch_registry().registry_files]


def get_user_weights_directory() -> Path:
    """Return the directory of the user's own weights: not a cache directory, which may be cleared."""
    return Path(
        os.environ.get(USER_DIRECTORY_VARIABLE)
        or platformdirs.user_data_path("napari-unrolled-cs") / "weights"
    )


def list_user_weights(method: str) -> list[str]:
    """Return the paths of the weights that the user has trained for ``method``, newest first."""
    paths = get_user_weights_directory().glob(f"{method}-*{SUFFIX}")
    return [str(path) for path in sorted(paths, reverse=True)]


def get_download_url(name: str) -> str | None:
    """Return the URL of the registry entry ``name``, or None if it is built in."""
    urls = get_pooch_registry().urls.items()
    return next((url for file_name, url in urls if Path(file_name).stem == name), None)


def locate_weights(weights: str) -> WeightsFile:
    """Return a weights file on this machine, with its hash.

    Parameters
    ----------
    weights
        A path, or a registry name, whose hash is then verified. An entry with a URL is downloaded
        on first use.
    """
    if weights in list_weights_names():
        registry = get_pooch_registry()
        file_name = registry.registry_files[list_weights_names().index(weights)]
        if url := get_download_url(weights):
            path = downloads.fetch_file(file_name, url, registry.registry[file_name])
            return WeightsFile(weights, path, pooch.file_hash(path))
        try:
            path = Path(registry.fetch(file_name))
        except (OSError, ValueError) as error:
            raise Error(
                f"The built-in file {file_name} is damaged. Install the plugin again."
            ) from error
        return WeightsFile(weights, path, registry.registry[file_name].removeprefix("sha256:"))
    path = Path(weights).expanduser().absolute()
    if not path.exists():
        names = [name for name in list_weights_names() if name != LEARNED_MATRIX]
        raise Error(
            f"The weights '{weights}' are neither a file nor part of this version, "
            f"which has: {', '.join(names)}."
        )
    with wrap_read_errors(path, "weights"):
        return WeightsFile(str(path), path, pooch.file_hash(path))


@functools.cache
def load_learned_matrix() -> np.ndarray:
    """Return all 512 ordered rows of the learned matrix for 32x32 blocks, read-only."""
    arrays, _ = cards.load_weights_file(locate_weights(LEARNED_MATRIX).path)
    matrix = arrays["matrix"].astype(np.float32)
    matrix.flags.writeable = False
    return matrix
