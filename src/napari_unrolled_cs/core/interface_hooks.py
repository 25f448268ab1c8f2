"""The interface through which napari and the command line use what only a modality knows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.options import Options


@dataclass(frozen=True)
class ExportSpec:
    """An export of sensing patterns. It gets a subcommand, and a form in the Simulate widget."""

    name: str
    """The name of the subcommand, and the plural noun for what is exported."""
    summary: str
    """The help of the subcommand."""
    caption: str
    """The text above the form."""
    options: type[Options]
    suffixes: tuple[str, ...]
    exporter: str
    """The import path of ``export(path, **options)``, which returns the ``(count, H, W)`` array."""


@dataclass(frozen=True)
class InterfaceHooks:
    """The optional contributions of a modality to layers, widgets and commands.

    None of the functions may import torch.
    """

    preview_clip_percent: float = 0.2
    """The percentage of a preview's pixels beyond each contrast limit."""
    image_clip_percent: float | None = None
    """The same for a reconstructed image. With None, the limits are its display range."""
    data_overlays_image: bool = False
    """Whether the raw data cover the extent of the image, so that their layer is the preview."""
    get_data_axes: Callable[[Any], list[int]] | None = None
    """If the data overlay the image, returns the axis of the data for each axis of the image."""
    get_psfs: Callable[[Any], np.ndarray | None] | None = None
    """Returns a measurement's PSFs as ``(1 or channels, *spatial)``, if it has any."""
    describe_psfs: Callable[[Any], str] | None = None
    """Returns their shape and their widths as text."""
    find_missing_optics: Callable[[Acquisition, Geometry], dict[str, str | None]] | None = None
    """Returns the read options that ``psf="auto"`` needs beyond this metadata, each with a noun
    phrase for the prompt, or with None if it has a default."""
    channel_options: tuple[str, ...] = ()
    """The read options that take one value for each channel, or for each selected layer."""
    guide_option: str | None = None
    """The read option that takes a second image, with at least as many pixels as the data."""
    get_guide: Callable[[Any], Array] | None = None
    """Returns a measurement's guide image as ``(*stack, channels, H, W)``."""
    load_calibration_maps: Callable[[Any], dict[tuple[str, str], Array]] | None = None
    """Returns non-negative ``(*stack, count, *frame)`` maps, keyed by title and axis label."""
    defining_options: tuple[str, ...] = ()
    """The read options, other than ``required_input``, that identify raw data as this modality."""
    input_prompt: str | None = None
    """The request for ``required_input``, in a widget whose method needs no other input."""
    complex_data_prompt: str | None = None
    """The request for read options when a layer holds complex raw data."""
    matches_layer_names: bool = False
    """Whether a word of a layer's name can identify the layer as ``required_input``."""
    exports: tuple[ExportSpec, ...] = ()
