"""The single-pixel acquisition software SPAS: ``x_spectraldata.npz`` beside ``x_metadata.json``."""

import json
import re
from pathlib import Path

import numpy as np

from napari_unrolled_cs.core.errors import check_memory
from napari_unrolled_cs.core.files import wrap_read_errors
from napari_unrolled_cs.core.walsh import make_walsh_matrix
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.file_sets import FileSet
from napari_unrolled_cs.io.npy import read_npy

DATA_ENDING = "_spectraldata.npz"
METADATA_ENDING = "_metadata.json"


def read_npz(path: Path) -> FileContents:
    """Read any ``.npz`` at ``path``, and add the ``patterns`` that SPAS metadata describe."""
    contents = read_npy(path)
    for metadata_path in find_input_set(path).members[1:]:
        if metadata_path.exists() and (patterns := _read_patterns(metadata_path)) is not None:
            return FileContents({**contents, "patterns": patterns})
    return contents


def find_input_set(path: Path) -> FileSet:
    """Return the archive ``path`` and, if SPAS named it, the path of its metadata."""
    if not path.name.lower().endswith(DATA_ENDING):
        return FileSet((path,))
    return FileSet((path, path.with_name(path.name[: -len(DATA_ENDING)] + METADATA_ENDING)))


def _read_patterns(path: Path) -> np.ndarray | None:
    """Return the signed Walsh patterns in the order of display, if the acquisition used those."""
    with wrap_read_errors(path, "SPAS metadata"):
        sections = {entry["class_description"]: entry for entry in json.loads(path.read_bytes())}
        acquisition = sections["Acquisition parameters"]
        prefix_match = re.fullmatch(r"Walsh_(\d+)x\1", sections["Metadata"]["pattern_prefix"])
        has_region_mask = re.search(r"\d", str(acquisition.get("mask_index")))
        if not prefix_match or has_region_mask:
            return None
        size = int(prefix_match[1])
        # Each pattern is displayed as a positive and a negative half.
        indices = np.array(re.findall(r"\d+", str(acquisition["patterns"])), int)[::2] // 2
        if not len(indices) or indices.max() >= size**2:
            raise ValueError(f"its list of patterns does not fit {prefix_match[0]}")
        check_memory(8 * len(indices) * size**2, f"The matrix of {path}")
        walsh_matrix = make_walsh_matrix(size).astype(np.int8)
        row_indices, column_indices = np.divmod(indices, size)
        return np.asarray(walsh_matrix[row_indices, :, None] * walsh_matrix[column_indices, None])
