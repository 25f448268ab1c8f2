"""The static types of the keywords of ``read`` and ``simulate``, for editors and type checkers.

They cover the built-in modalities, and a test compares them with the option models. Validation
uses only those models, so the options of a modality that is registered later are accepted too.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict

from napari_unrolled_cs.core.read_options import Source


class ReadKeywords(TypedDict, total=False):
    """The read options, as documented in :func:`read`."""

    kind: str | None
    variable: str | None
    ignore: Sequence[str] | str | None
    axes: str | None
    noise: float | None
    reference: Source
    dark: Source
    flat: Source
    average: int | Literal["all"] | None
    hot_pixels: Source
    saturation: float | None
    matrix: Source
    shape: Sequence[int] | str | None
    channel_axis: int | None
    pairs: bool | None
    flattened: Literal["rows", "columns"]
    mask: Source
    step: float | None
    wavelengths: Source
    axis: int | None
    align_mask: bool | None
    coil_axis: int | Literal["none"] | None
    coil_maps: Source
    map_sets: int | None
    calibration: Source
    ndim: int | None
    centered: bool | None
    real: bool | None
    parts_axis: int | None
    guide: Source
    response: Source
    downsampling: Literal["area", "bicubic"] | float | None
    psf: Source
    factor: int | None
    missing: Source
    boundary: Literal["unknown", "zero"]
    gain: float | None
    offset: float | None
    separate_channels: bool | None
    keep_defects: bool | None
    psf_pixel_size: Sequence[float] | str | None
    keep_psf: bool | None
    beads: bool | None
    numerical_aperture: float | None
    wavelength: Sequence[float] | float | str | None
    refractive_index: float | None
    microscope: Literal["widefield", "confocal", "spinning-disk", "light-sheet"] | None
    voxel_size: Sequence[float] | str | None
    sample_refractive_index: float | None
    depth: float | None


class SimulationKeywords(TypedDict, total=False):
    """The simulation options, as documented in :func:`simulate`."""

    noise: float
    salt_and_pepper: float
    seed: int
    channel_axis: int | None
    band_axis: int | None
    matrix: Source
    ratio: float | None
    block_size: int | None
    order: Literal["sequency", "natural", "random"]
    mask: Source
    step: float
    openness: float
    wavelengths: Source
    axis: int
    coils: int
    calibration_lines: int | None
    real: bool | None
    factor: int
    response: Source
    downsampling: Literal["area", "bicubic"] | float
    psf: Source
    boundary: Literal["unknown", "zero"]
    missing: float
