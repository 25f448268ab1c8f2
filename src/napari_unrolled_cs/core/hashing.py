"""Hashing nested values that may contain arrays."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_unrolled_cs.core.lazy import iterate_slabs, load_array
from napari_unrolled_cs.core.progress import ProgressCallback, ignore_progress


def compute_hash(value: object, progress: ProgressCallback | None = None) -> str:
    """Return the SHA-256 of ``value`` in hexadecimal.

    Batch journals and recipes store these hashes, so the serialisation must not change.

    Parameters
    ----------
    value
        An array, a value that JSON can serialise, or a mapping of these. A lazy array is loaded
        one slab at a time.
    progress
        Called as ``progress(0, 0)`` after each slab, and may cancel.
    """
    progress = progress or ignore_progress
    digest = hashlib.sha256()
    if isinstance(value, Mapping):
        for name in sorted(value):
            digest.update(f"{name}={compute_hash(value[name], progress)}".encode())
    elif getattr(value, "shape", ()):
        array: Any = value
        digest.update(f"{tuple(array.shape)} {array.dtype.name}".encode())
        for slab in iterate_slabs(array):
            digest.update(np.ascontiguousarray(load_array(array[slab])).data)
            progress(0, 0)
    else:
        digest.update(json.dumps(value, default=str).encode())
    return digest.hexdigest()
