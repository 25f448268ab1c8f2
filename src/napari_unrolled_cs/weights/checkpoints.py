"""Reading PyTorch checkpoints. This module imports torch, so it is imported only on use."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import wrap_read_errors

# Checkpoints store their score as a NumPy scalar, under its import path in NumPy 1 or NumPy 2.
_SCALAR_CONSTRUCTOR: Any = np.float64().__reduce__()[0]
_SAFE_GLOBALS: list[Any] = [
    _SCALAR_CONSTRUCTOR,
    (_SCALAR_CONSTRUCTOR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float64DType,
    np.dtypes.Float32DType,
]


def load_checkpoint(path: Path) -> dict[str, np.ndarray]:
    """Read the state dictionary in a checkpoint, without running any of its code.

    Parameters
    ----------
    path
        A file written by ``torch.save``: a state dictionary, or a dictionary that holds one
        under ``net`` or ``model``.

    Returns
    -------
    dict
        float32 arrays by tensor name, without the prefix that ``DataParallel`` adds.
    """
    with wrap_read_errors(path, "a PyTorch checkpoint"):
        try:
            with torch.serialization.safe_globals(_SAFE_GLOBALS):
                state: Any = torch.load(path, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise Error(
                f"{path} is not a checkpoint of plain tensors, so it was not loaded."
            ) from error
    if isinstance(state, Mapping):  # periodic checkpoints also store the optimiser
        state = next((state[key] for key in ("net", "model") if key in state), state)
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise Error(f"{path} does not hold a network's state dictionary.")
    return {
        str(name).removeprefix("module."): tensor.detach().float().numpy().copy()
        for name, tensor in state.items()
    }
