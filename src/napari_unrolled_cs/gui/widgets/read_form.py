"""The read options with which a method's widget turns a plain layer into a measurement."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from napari.layers import Image
from napari.viewer import Viewer

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.modality import get_read_options_type, get_readable_modalities
from napari_unrolled_cs.gui.widgets.forms import OptionsForm
from napari_unrolled_cs.io.layer_files import find_stated_metadata
from napari_unrolled_cs.io.layers import (
    METADATA_KEY,
    get_file_variable,
    get_layer_content,
    get_layer_data,
)
from napari_unrolled_cs.io.sources import get_source_geometry
from napari_unrolled_cs.io.variables import get_role

_GENERAL_DEFINING_OPTIONS = ("kind", "axes")
"""The read options of all modalities that identify raw data."""
_OMITTED_OPTIONS = {"variable", "ignore", "noise"}
"""The layer selector replaces the first two, and the method's form has the third."""


class ReadOptionsForm(OptionsForm):
    """The read options of the modalities that a method accepts.

    Parameters
    ----------
    method
        The method of the widget.
    viewer
        Its layers are offered for options that take an array.
    """

    def __init__(self, method: Method, viewer: Viewer) -> None:
        modalities = [
            modality
            for modality in get_readable_modalities().values()
            if method.accepts_type(modality.measurement_type)
        ]
        names = {name for modality in modalities for name in modality.read_options.model_fields}
        if len(modalities) == 1:
            names.discard("kind")
        if method.requires_psf:
            names.discard("factor")
        model = get_read_options_type()
        super().__init__(
            model,
            viewer,
            excluded=model.model_fields.keys() - (names - _OMITTED_OPTIONS),
            advanced_title="More about the data",
        )
        self._method = method
        self._viewer = viewer
        self._required_inputs = [
            modality.required_input for modality in modalities if modality.required_input
        ]
        self._only_hooks = modalities[0].interface_hooks if len(modalities) == 1 else None
        self._plain_layer_count = 0

    def is_required_input(self, layer: Image) -> bool:
        """Return whether ``layer`` holds a modality's required input, such as a sensing matrix."""
        return _infer_role(layer) in self._required_inputs

    def fill_required_inputs(self) -> None:
        """Fill each empty field of a required input for which exactly one layer has the role."""
        for role in self._required_inputs:
            names = [layer.name for layer in self._viewer.layers if _infer_role(layer) == role]
            if len(names) == 1 and not self.fields[role].value:
                self.fields[role].value = names[0]

    def assign_guide(self, layers: list[Image], selected: Image | None) -> Image | None:
        """Assign the larger of two plain layers as the guide, if the method always needs one.

        It acts only when the number of plain layers has just become two.

        Parameters
        ----------
        layers
            The candidate inputs.
        selected
            The current input. Nothing is assigned if it is a measurement.

        Returns
        -------
        Image or None
            The smaller layer, to be selected as the input, if a guide was assigned.
        """
        if self._only_hooks is None or self._only_hooks.guide_option is None:
            return None
        plain_layers = [layer for layer in layers if not get_layer_content(layer)]
        is_new_pair = len(plain_layers) == 2 and self._plain_layer_count != 2
        self._plain_layer_count = len(plain_layers)
        if not is_new_pair or get_layer_content(selected):
            return None
        data_layer, guide_layer = sorted(plain_layers, key=_count_plane_pixels)
        self.fields[self._only_hooks.guide_option].value = guide_layer.name
        return data_layer

    def request_missing_optics(self, layers: list[Image]) -> dict[str, str | None]:
        """Expand the options that computing the PSFs of ``layers`` needs, and return them."""
        missing: dict[str, str | None] = {}
        for layer in layers:
            missing |= self._find_missing_optics(layer)
        self.promote_options(list(missing))
        return missing

    def get_read_options(self, layer: Image, layers: Sequence[Image] = ()) -> dict[str, Any]:
        """Return the read options for the plain ``layer``.

        Parameters
        ----------
        layer
            The input.
        layers
            All inputs of the run. An option with one value for each is split among them.

        Raises
        ------
        Error
            If neither the form nor the layer's file identifies the modality.
        """
        values = self.get_values()
        if len(layers) > 1:
            values |= _select_channel_values(values, layers.index(layer), len(layers))
        if self._method.requires_psf and not _has_stored_psf(layer):
            values.setdefault("psf", "auto")
        if isinstance(values.get("psf"), str) and values["psf"] == "auto":
            missing = self._find_missing_optics(layer)
            if labels := [text for name, text in missing.items() if text and name not in values]:
                raise Error(f"For '{layer.name}', enter {_join_phrases(labels)}, or choose a PSF.")
        variable = get_file_variable(layer)
        provided = {*values, *map(get_role, variable.variables if variable else ())}
        defining = {*_GENERAL_DEFINING_OPTIONS, *self._required_inputs}
        for modality in get_readable_modalities().values():
            defining.update(modality.interface_hooks.defining_options)
        acquisition = find_stated_metadata(layer).acquisition
        for modality in get_readable_modalities().values():
            provided.update(modality.read_hooks.get_implied_options(acquisition))
        if not (provided & defining or self._method.denoises or _is_complex(layer)):
            raise Error(self.get_prompt(layer))
        return values

    def get_prompt(self, layer: Image, missing: Mapping[str, str | None] | None = None) -> str:
        """Return the text that requests the options that the plain ``layer`` needs.

        ``missing`` is the result of :meth:`request_missing_optics`.
        """
        missing = missing or {}
        note = (
            " The microscope is widefield unless you select another."
            if "microscope" in missing
            else ""
        )
        if labels := [text for text in missing.values() if text]:
            return f"Enter {_join_phrases(labels)}, or choose a PSF.{note}"
        if self._needs_optics(layer):
            return f"The PSF is computed from the optics that the file states.{note}"
        if _is_complex(layer):
            for modality in get_readable_modalities().values():
                if prompt := modality.interface_hooks.complex_data_prompt:
                    return prompt
        if self._only_hooks and self._only_hooks.input_prompt:
            return self._only_hooks.input_prompt
        if self._method.denoises:
            return "These are plain values. Describe their degradation below, or Run only denoises them."
        if not self._required_inputs:
            return "These are plain values. Describe their acquisition below."
        inputs = " or the ".join(self._required_inputs)
        return f"These are plain values. Choose the {inputs} that measured them: a layer or a file."

    def _needs_optics(self, layer: Image) -> bool:
        """Return whether the PSF of the plain ``layer`` is computed, unless the form gives one."""
        if "psf" not in self.fields or _has_stored_psf(layer):
            return False
        channels = find_stated_metadata(layer).acquisition.channels
        return self._method.requires_psf or any(each.numerical_aperture for each in channels)

    def _find_missing_optics(self, layer: Image) -> dict[str, str | None]:
        if not self._needs_optics(layer):
            return {}
        stated = find_stated_metadata(layer)
        geometry = stated.complete_geometry(get_source_geometry(layer))
        missing: dict[str, str | None] = {}
        for modality in get_readable_modalities().values():
            if find_missing_optics := modality.interface_hooks.find_missing_optics:
                missing |= find_missing_optics(stated.acquisition, geometry)
        return missing


def _has_stored_psf(layer: Image) -> bool:
    variable = get_file_variable(layer)
    return variable is not None and "psf" in map(get_role, variable.variables)


def _select_channel_values(values: dict[str, Any], index: int, layer_count: int) -> dict[str, Any]:
    """Return the value at ``index`` of each channel option that lists ``layer_count`` values."""
    selected = {}
    for modality in get_readable_modalities().values():
        for name in values.keys() & set(modality.interface_hooks.channel_options):
            options = modality.read_options.parse_options("reading", {name: values[name]})
            numbers = getattr(options, name)
            if len(numbers) == layer_count:
                selected[name] = numbers[index : index + 1]
    return selected


def _join_phrases(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def _infer_role(layer: Image) -> str | None:
    """Return the role of a plain layer in its file, or the role that its name indicates."""
    variable = get_file_variable(layer)
    if variable and variable.role:
        return variable.role
    if METADATA_KEY in layer.metadata and not variable:
        return None
    roles = {get_role(word) for word in re.findall("[a-z]{3,}", layer.name.lower())} - {None}
    for modality in get_readable_modalities().values():
        if modality.interface_hooks.matches_layer_names and roles == {modality.required_input}:
            return modality.required_input
    return None


def _is_complex(layer: Image) -> bool:
    """Return whether ``layer`` displays the magnitude of a file's complex array."""
    variable = get_file_variable(layer)
    return variable is not None and variable.variables[variable.name].dtype.kind == "c"


def _count_plane_pixels(layer: Image) -> int:
    return math.prod(sorted(get_layer_data(layer).shape)[-2:])
