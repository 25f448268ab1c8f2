"""The options of block compressed sensing."""

from typing import Literal

from napari_unrolled_cs.core.options import Options, declare_option
from napari_unrolled_cs.core.read_options import (
    CHANNEL_AXIS_OPTION,
    KEEP_DEFECTS_OPTION,
    SHAPE_OPTION,
    CameraReadOptions,
    Size,
    Source,
)
from napari_unrolled_cs.core.simulation_options import ImageSimulationOptions
from napari_unrolled_cs.modalities.block_cs.matrices import HadamardOrder


class BlockCSReadOptions(CameraReadOptions):
    """The read options of block compressed sensing."""

    matrix: Source = declare_option(
        None,
        "The sensing matrix or its patterns: a file, an array, or 'learned' for the built-in one.",
        file=True,
        choices=("learned",),
    )
    shape: Size | None = SHAPE_OPTION
    channel_axis: int | None = CHANNEL_AXIS_OPTION
    pairs: bool | None = declare_option(
        None,
        "Whether readings alternate between positive and negative patterns. "
        "Recognised from the matrix when absent.",
        advanced=True,
    )
    flattened: Literal["rows", "columns"] = declare_option(
        "rows", "How the matrix flattens a block. MATLAB's x(:) goes by columns.", advanced=True
    )
    keep_defects: bool | None = KEEP_DEFECTS_OPTION


class MatrixOptions(Options):
    """The options that select a sensing matrix."""

    matrix: Source = declare_option(
        "learned",
        "learned, gaussian, hadamard, binary (0/1), or a file or array of your own.",
        file=True,
        choices=("learned", "gaussian", "hadamard", "binary"),
    )
    ratio: float | None = declare_option(
        None,
        "Measurements for each pixel: 0.1 when absent, or all rows of your own matrix.",
        gt=0,
        le=1,
    )
    block_size: int | None = declare_option(
        None, "Side of a block: 32 when absent.", advanced=True, ge=2, le=256
    )
    order: HadamardOrder = declare_option(
        "sequency", "The order of Hadamard patterns.", advanced=True
    )
    seed: int = declare_option(
        0, "Seed of the noise and of a random matrix.", shared=True, advanced=True, ge=0
    )


class BlockCSSimulationOptions(MatrixOptions, ImageSimulationOptions):
    """The simulation options of block compressed sensing."""


class PatternOptions(Options):
    """The options that export the learned matrix for a micromirror device."""

    ratio: float = declare_option(
        0.1, "Measurements for each pixel. Each takes two patterns.", gt=0, le=0.5
    )
    bits: int = declare_option(8, "Bit depth of the patterns.", ge=1, le=16)
