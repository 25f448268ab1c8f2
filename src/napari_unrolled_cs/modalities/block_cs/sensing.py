"""Sensing matrices by name, and the learned matrix as patterns for a micromirror device."""

import math

import numpy as np

from napari_unrolled_cs.core.errors import Error, wrap_memory_errors
from napari_unrolled_cs.core.files import PathLike, write_atomically
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.io import mat, tiff_writer
from napari_unrolled_cs.io.sources import as_path, resolve_array
from napari_unrolled_cs.modalities.block_cs import matrices
from napari_unrolled_cs.modalities.block_cs.measurement import validate_matrix
from napari_unrolled_cs.modalities.block_cs.options import MatrixOptions, PatternOptions
from napari_unrolled_cs.modalities.block_cs.patterns import quantise_patterns

DEFAULT_RATIO = 0.1
DEFAULT_BLOCK_SIZE = 32


def sensing_matrix(
    matrix: Source = "learned",
    *,
    ratio: float | None = None,
    block_size: int | None = None,
    order: matrices.HadamardOrder = "sequency",
    seed: int = 0,
) -> np.ndarray:
    """Return the ``(M, B·B)`` sensing matrix that :func:`simulate` uses with the same options.

    Parameters
    ----------
    matrix
        ``learned``, ``gaussian``, ``hadamard`` or ``binary``; or a file or an array.
    ratio
        Measurements for each pixel, ``M / B²``: 0.1 when absent, or all rows of your own matrix.
    block_size
        The side ``B`` of a block in pixels: 32 when absent.
    order
        The order of Hadamard patterns.
    seed
        The seed of a random matrix.
    """
    values = {
        "matrix": matrix,
        "ratio": ratio,
        "block_size": block_size,
        "order": order,
        "seed": seed,
    }
    return build_matrix(MatrixOptions.parse_options("the matrix", values))


def build_matrix(options: MatrixOptions) -> np.ndarray:
    """Return a sensing matrix, ``(M, B·B)``.

    Parameters
    ----------
    options
        The matrix's name or source, and its size.
    """
    name = options.matrix if isinstance(options.matrix, str) else None
    block_size = options.block_size or DEFAULT_BLOCK_SIZE
    row_count = matrices.compute_row_count(options.ratio or DEFAULT_RATIO, block_size)
    rng = np.random.default_rng([options.seed, 1])
    with wrap_memory_errors("Choose a smaller block or ratio."):
        if name == "gaussian":
            return matrices.make_gaussian_matrix(row_count, block_size, rng)
        if name == "binary":
            return matrices.make_binary_matrix(row_count, block_size, rng)
        if name == "hadamard":
            return matrices.make_hadamard_matrix(row_count, block_size, rng, options.order)
    if name == "learned":
        if block_size != DEFAULT_BLOCK_SIZE:
            raise Error(f"The learned matrix is for 32×32 blocks, not {block_size}×{block_size}.")
        return get_learned_rows(row_count)
    if name and name.isalpha():
        raise Error(
            f"The matrix must be learned, gaussian, hadamard, binary or a file, not '{name}'."
        )
    return _load_custom_matrix(options)


def _load_custom_matrix(options: MatrixOptions) -> np.ndarray:
    matrix = validate_matrix(resolve_array(options.matrix, "matrix"))
    block_size = math.isqrt(matrix.shape[1])
    if options.block_size not in (None, block_size):
        raise Error(
            f"The matrix is for {block_size}×{block_size} blocks, "
            f"not {options.block_size}×{options.block_size}."
        )
    if not options.ratio:
        return matrix
    row_count = matrices.compute_row_count(options.ratio, block_size)
    if row_count > len(matrix) + 1:  # other programs round the row count down
        raise Error(
            f"The ratio {options.ratio} needs {row_count} rows, but the matrix has {len(matrix)}."
        )
    return matrix[:row_count]


def get_learned_rows(row_count: int) -> np.ndarray:
    """Return the leading rows of the learned matrix, ``(row_count, 1024)``.

    Parameters
    ----------
    row_count
        At most 512.
    """
    from napari_unrolled_cs.weights import registry

    matrix = registry.load_learned_matrix()
    if row_count > len(matrix):
        raise Error(
            f"The learned matrix has {len(matrix)} rows, a ratio of 50%, but {row_count} are "
            "needed. For more, use a Gaussian or Hadamard matrix."
        )
    return matrix[:row_count]


def export_patterns(
    path: PathLike | None = None, *, ratio: float = 0.1, bits: int = 8
) -> np.ndarray:
    """Return the learned matrix as ``(2M, 32, 32)`` unsigned patterns, and optionally write them.

    Each positive pattern is followed by its negative one, the most informative pair first.
    Give the same file as the matrix of the detector's readings.

    Parameters
    ----------
    path
        A ``.tif``, ``.npy`` or ``.mat`` file.
    ratio
        Measurements for each pixel, up to 0.5. Each takes two patterns.
    bits
        The bit depth of the patterns, from 1 to 16.
    """
    options = PatternOptions.parse_options("the patterns", {"ratio": ratio, "bits": bits})
    rows = get_learned_rows(matrices.compute_row_count(options.ratio, DEFAULT_BLOCK_SIZE))
    patterns = quantise_patterns(rows, options.bits).reshape(
        -1, DEFAULT_BLOCK_SIZE, DEFAULT_BLOCK_SIZE
    )
    if path is not None:
        output_path = as_path(path)
        with write_atomically(output_path) as temporary_path:
            match temporary_path.suffix:
                case ".tif" | ".tiff":
                    tiff_writer.write_tiff_stack(temporary_path, patterns)
                case ".npy":
                    np.save(temporary_path, patterns)
                case ".mat":
                    mat.write_mat(temporary_path, {"patterns": patterns})
                case _:
                    raise Error(f"Cannot write {output_path}: patterns go in .tif, .npy or .mat.")
    return patterns
