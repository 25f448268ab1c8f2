"""The options of a batch."""

from typing import Literal

from napari_unrolled_cs.core.options import Options, declare_option

OutputFormat = Literal[
    ".ome.zarr", ".ucs", ".tif", ".ome.tif", ".png", ".npy", ".mat", ".hdr", ".nii.gz"
]


class BatchOptions(Options):
    """Which files are read, and how their results are written."""

    pattern: str = declare_option(
        "*", "Which files to read, such as *.mat, or **/*.mat for subdirectories too."
    )
    format: OutputFormat = declare_option(
        ".ome.zarr", "Of the results. Only .ome.zarr takes stacks that are larger than memory."
    )
    overwrite: bool = declare_option(
        False, "Replace results of another recipe, or of data that have changed."
    )
    scheduler: str | None = declare_option(
        None,
        "The address of a Dask scheduler, whose workers then solve the frames and tiles.",
        placeholder="none",
    )
