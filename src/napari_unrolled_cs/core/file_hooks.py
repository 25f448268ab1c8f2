"""The interface through which file formats use what only a modality knows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class FileHooks:
    """The optional contributions of a modality to reading and writing files."""

    create_measurement: Callable[[dict[str, Any]], Any] | None = None
    """Builds the measurement from a file's arguments, in place of the measurement's constructor."""
    encode_matlab_variables: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    """Converts the constructor arguments that a MATLAB file cannot store as numeric arrays."""
    load_centered_kspace: Callable[[Any], np.ndarray] | None = None
    """Returns a measurement's k-space as ``(*stack, coils, *grid)``. BART files require it."""
    find_nodata: Callable[[Any], np.ndarray] | None = None
    """Returns where a map of the result is nodata, if the image holds estimates there."""
    has_volume_frames: bool = False
    """Whether the first of a frame's three axes is depth, and not channels."""
