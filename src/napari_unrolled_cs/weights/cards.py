"""Weights files: safetensors that carry their own model card."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import wrap_read_errors, write_atomically


class TrainingDomain(BaseModel):
    """The network of a weights file, and its training distribution. The fields are stored keys."""

    model_config = ConfigDict(frozen=True)

    network: str
    """Which network they belong to, or ``matrix`` for a sensing matrix."""
    architecture: dict[str, int] = {}
    """The arguments that build that network."""
    operator: str
    """The kind of measurement."""
    matrix: str | None = None
    """The registry name of the one matrix that they serve, if there is only one."""
    ratios: tuple[float, float] | None = None
    """The range of the sampling ratio."""
    noise: tuple[float, float] = (0.0, 0.0)
    """The range of the noise's standard deviation, as a fraction of the intensity scale."""
    bands: tuple[int, int] | None = None
    spread: tuple[int, int] | None = None
    """The range of the total shift, in pixels, between the first band and the last."""
    wavelengths: tuple[float, float] | None = None
    openness: tuple[float, float] | None = None
    """The range of the masks' open fraction."""


class ModelCard(TrainingDomain):
    """The training domain of a weights file, and its provenance."""

    recipe: str
    data: str
    licence: str
    steps: int
    minutes: float
    """Time spent in training, with that of the weights they started from."""
    score: float
    """Mean PSNR in dB on the recipe's validation cases."""


def save_weights_file(path: Path, arrays: Mapping[str, np.ndarray], card: ModelCard) -> None:
    """Write a safetensors file atomically.

    Parameters
    ----------
    path
        The file to write.
    arrays
        By tensor name.
    card
        Stored in the metadata of the file.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(serialize_weights(arrays, card))


def serialize_weights(arrays: Mapping[str, np.ndarray], card: ModelCard) -> bytes:
    """Return the content of a safetensors file that holds `arrays`, with `card` in its metadata."""
    contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, {"card": card.model_dump_json()})


def load_weights_file(path: Path) -> tuple[dict[str, np.ndarray], ModelCard]:
    """Return the arrays, by tensor name, and the model card of the safetensors file at `path`."""
    with wrap_read_errors(path, "weights"), safetensors.safe_open(path, "numpy") as file:
        card = (file.metadata() or {}).get("card")
        if card is None:
            raise Error(f"{path} has no model card, so it was not made by 'unrolled-cs train'.")
        arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        return arrays, ModelCard.model_validate_json(card)
