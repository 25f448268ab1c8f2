"""Building a block measurement from a file's arrays and the read options."""

import math

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import MissingInputError
from napari_unrolled_cs.io.sources import resolve_array
from napari_unrolled_cs.modalities.block_cs.measurement import BlockCS, validate_matrix
from napari_unrolled_cs.modalities.block_cs.sensing import get_learned_rows


def build_measurement(arguments: Arguments, source: object) -> BlockCS:
    """Build a block measurement.

    Parameters
    ----------
    arguments
        Those of `BlockCS`, and ``flattened``. The ``matrix`` may be ``"learned"``.
    source
        The name of the data's origin, for error messages.
    """
    matrix = arguments.pop("matrix", None)
    if matrix is None:
        raise MissingInputError(
            f"The data in {source} ({format_shape(arguments['data'].shape)}) come without their "
            "sensing matrix. Give it with matrix= (--matrix): a file, or 'learned' for the "
            "built-in one."
        )
    if isinstance(matrix, str) and matrix == "learned":
        readings_per_row = 2 if arguments.get("pairs") else 1
        matrix = get_learned_rows(_count_block_readings(arguments) // readings_per_row)
    matrix = validate_matrix(resolve_array(matrix, "matrix"))
    if arguments.pop("flattened", "rows") == "columns":
        block_size = math.isqrt(matrix.shape[1])
        matrix = matrix.reshape(-1, block_size, block_size).swapaxes(1, 2)
    return BlockCS(matrix=matrix, **arguments)


def _count_block_readings(arguments: Arguments) -> int:
    shape = arguments["data"].shape
    has_channels_last = arguments.get("channel_axis") in (-1, len(shape) - 1)
    if has_channels_last or shape[1:] == (1,):
        shape = shape[:-1]
    return int(shape[-1]) if shape else 1
