"""Recipes: reading other files and running a method with the settings of an earlier result.

A recipe carries its arrays by value, so that an untrusted one cannot cause other files to be read.
"""

import json
import os
import warnings
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from napari_unrolled_cs.api.assembly import is_literal
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import PathLike, wrap_read_errors
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import (
    get_array_option_names,
    get_readable_modalities,
    get_scene_option_names,
)
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io import layers
from napari_unrolled_cs.io import registry as io_registry
from napari_unrolled_cs.io.sources import as_path

_PER_CAPTURE_OPTIONS = (
    "noise",
    "mask",
    "coil_maps",
    "calibration",
    "downsampling",
    "response",
)


@dataclass(frozen=True, eq=False)
class ReconstructionConfig:
    """A result's ``recipe``, with the read options of its measurement.

    Parameters
    ----------
    recipe
        The method, its parameters, the hash of its weights and the version, as plain JSON.
    read_options
        The options with which the data were read.
    forward_model_options
        Further read options, for a file that does not define a measurement without them.
    """

    recipe: dict[str, Any]
    read_options: dict[str, Any] = field(default_factory=dict)
    forward_model_options: dict[str, Any] = field(default_factory=dict)

    def merge_read_options(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """Return the read options with ``overrides`` applied. None may be only an array's hash."""
        options = self.read_options | overrides
        if missing_names := sorted(name for name, value in options.items() if _is_hash(value)):
            raise Error(
                f"This recipe has only the hash of its {' and '.join(missing_names)}. Give that, "
                "or give the result itself, or its .ucs file, as the recipe."
            )
        return options

    def merge_parameters(
        self, method: str | None, overrides: dict[str, Any]
    ) -> tuple[str, dict[str, Any]]:
        """Return the recipe's method and its parameters.

        Parameters
        ----------
        method
            None, or the name of the recipe's method.
        overrides
            Parameters that replace the recipe's.
        """
        recipe_method = self.recipe.get("method")
        if method not in (None, recipe_method):
            raise Error(f"The recipe is for {recipe_method}, not {method}.")
        return str(recipe_method), self.recipe["parameters"] | overrides

    def check_weights(self, overrides: dict[str, Any]) -> list[str]:
        """Compare the recorded hash of the weights with that of the current file.

        Parameters
        ----------
        overrides
            Parameters that override the recipe's. Nothing is compared if they include ``weights``.

        Returns
        -------
        list of str
            A note for the report if built-in weights have changed, and otherwise nothing.

        Raises
        ------
        Error
            If the weights are given by path, and that file is missing or has changed.
        """
        from napari_unrolled_cs.weights import registry

        weights = self.recipe["parameters"].get("weights")
        if not weights or "weights" in overrides:
            return []
        if registry.locate_weights(str(weights)).sha256 == self.recipe.get("weights_sha256"):
            return []
        if weights not in registry.list_weights_names():
            raise Error(
                f"The weights file {weights} has changed since the recipe was made. Restore it, or "
                f"reconstruct again with weights={weights!r} (--weights) to use its current content."
            )
        return [
            f"The built-in weights {weights} have changed since the recipe was made with version "
            f"{self.recipe.get('version')}. The current weights ran, so the output may differ."
        ]


RecipeSource: TypeAlias = (
    Reconstruction | ReconstructionConfig | dict[str, Any] | PathLike | layers.Layer
)


def warn_if_weights_changed(result: Reconstruction) -> None:
    """Issue a ``UserWarning`` if a rerun of ``result`` uses other built-in weights than it did.

    The warning names the caller of the calling function.

    Parameters
    ----------
    result
        The result whose recipe is about to run again, for an output that has no report.
    """
    for note in ReconstructionConfig(result.recipe).check_weights({}):
        warnings.warn(note, stacklevel=3)


def load_config(source: RecipeSource) -> ReconstructionConfig:
    """Load a recipe.

    Parameters
    ----------
    source
        A result, its layer, its saved file, its ``recipe``, or a ``.json`` file of that.
    """
    measurement = None
    if isinstance(source, ReconstructionConfig):
        return source
    if (
        isinstance(source, str | os.PathLike)
        and (path := as_path(source)).suffix.lower() == ".json"
    ):
        with wrap_read_errors(path, "a recipe"):
            source = json.loads(path.read_bytes())
    elif isinstance(source, str | os.PathLike):
        measurement, stored = io_registry.read_native_file(as_path(source))
        if stored is None:
            raise Error(f"{source} holds a measurement but no result, and so no recipe.")
        source = stored[2]
    elif isinstance(
        result := layers.get_layer_content(source) if layers.is_layer(source) else source,
        Reconstruction,
    ):
        measurement, source = result.measurement, result.recipe
    if not isinstance(source, dict) or not isinstance(source.get("parameters"), dict):
        raise Error("A recipe must be a result, its layer, its saved file or its .recipe.")
    if measurement is None or measurement.kind not in get_readable_modalities():
        options = source.get("reading")
        return ReconstructionConfig(
            source, _validate_read_options(options) if isinstance(options, dict) else {}
        )
    return ReconstructionConfig(
        source,
        _validate_read_options(dict(measurement.reading)),
        _get_forward_model_options(measurement),
    )


def _is_hash(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("sha256:")


def _validate_read_options(options: dict[str, Any]) -> dict[str, Any]:
    for name in get_array_option_names() & options.keys():
        value = options[name]
        is_inline = (
            is_literal(value) or _is_hash(value)
            if isinstance(value, str)
            else not isinstance(value, list)
        )
        if not (isinstance(value, dict) or (is_inline and name not in get_scene_option_names())):
            raise Error(
                f"The recipe names a file for its {name}. A recipe must carry its arrays by "
                f"value, so the file was not read."
            )
    return options


def _get_forward_model_options(measurement: Measurement) -> dict[str, Any]:
    modality = get_readable_modalities()[measurement.kind]
    return {"kind": measurement.kind} | {
        name: "none" if value is None else value
        for name, value in measurement.get_init_arguments().items()
        if name in modality.read_options.model_fields
        and (value is not None or name == "coil_axis")
        and name not in get_scene_option_names()
        and (name not in _PER_CAPTURE_OPTIONS or name == modality.required_input == "mask")
    }
