"""The settings that a batch applies to each file, validated once and hashed."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_unrolled_cs.api.assembly import is_literal
from napari_unrolled_cs.api.batch_inputs import get_size_and_mtime
from napari_unrolled_cs.api.recipes import RecipeSource, ReconstructionConfig, load_config
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.file_hashes import compute_stat_signature, hash_files
from napari_unrolled_cs.core.hashing import compute_hash
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_array_option_names, get_read_options_type
from napari_unrolled_cs.io import layers, variables
from napari_unrolled_cs.io.registry import list_member_files
from napari_unrolled_cs.io.sources import split_variable_path
from napari_unrolled_cs.weights import registry


@dataclass(frozen=True, eq=False)
class BatchConfig:
    """The method, the read options and the parameters of every file of a batch."""

    method: str | None
    recipe: ReconstructionConfig | None
    read_options: dict[str, Any]
    parameter_overrides: dict[str, Any]
    """The method parameters that replace the recipe's."""
    config_hash: str
    """The hash of the method, the parameters and the read options, with files by their content."""
    legacy_config_hash: str
    """The hash that version 0.1.0 wrote, with files by their size and modification time."""
    option_paths: list[Path]
    """The files that read options and parameters name."""
    option_signature: str
    """The hash of those files' metadata at the start of the batch."""

    @classmethod
    def parse_options(
        cls, method: str | None, recipe: RecipeSource | None, options: dict[str, Any]
    ) -> Self:
        """Build the configuration, or raise the error with which every file would fail.

        Parameters
        ----------
        method
            The name of a method, or None for that of ``recipe`` or the default for each file.
        recipe
            Supplies the read options and the parameters that ``options`` lack.
        options
            Read options and method parameters. ``noise`` is both.
        """
        read_options_type = get_read_options_type()
        read_options = {
            name: value for name, value in options.items() if name in read_options_type.model_fields
        }
        parameter_overrides = {
            name: value
            for name, value in options.items()
            if name not in read_options or name == "noise"
        }
        recipe_config = None if recipe is None else load_config(recipe)
        parameters = parameter_overrides
        if recipe_config:
            recipe_config.check_weights(parameter_overrides)
            method, parameters = recipe_config.merge_parameters(method, parameter_overrides)
        _validate_parameters(method, parameters)
        read_options_type.parse_options(
            "reading",
            recipe_config.merge_read_options(read_options) if recipe_config else read_options,
        )
        # A batch that ran out of memory must resume with a smaller tile or on another device.
        hashed_parameters = {
            name: value for name, value in parameters.items() if name not in ("device", "tile")
        }
        option_paths = [
            path
            for name, value in (hashed_parameters | read_options).items()
            for path in _list_paths(name, value)
        ]
        option_signature = _compute_option_signature(option_paths)

        def compute_config_hash(identify: Callable[[str, Any], Any]) -> str:
            # Existing journals hold hashes of these keys.
            content: dict[str, Any] = {
                "method": method,
                "result": {
                    name: identify(name, value) for name, value in hashed_parameters.items()
                },
                "reading": {name: identify(name, value) for name, value in read_options.items()},
            }
            if recipe_config:
                content["hints"] = recipe_config.read_options
                content["instrument"] = recipe_config.forward_model_options
            return compute_hash(content)

        return cls(
            method,
            recipe_config,
            read_options,
            parameter_overrides,
            compute_config_hash(_identify_option),
            compute_config_hash(_identify_legacy_option),
            option_paths,
            option_signature,
        )

    def matches_hash(self, config_hash: str) -> bool:
        """Return whether a journal entry's ``config_hash`` is that of this configuration."""
        return config_hash in (self.config_hash, self.legacy_config_hash)

    def check_option_files(self) -> None:
        """Raise an error if a file that an option names has changed since the batch started."""
        if _compute_option_signature(self.option_paths) != self.option_signature:
            names = ", ".join(map(str, self.option_paths))
            raise Error(f"A file that an option names changed during the batch: {names}.")

    def is_recipe_array(self, path: Path) -> bool:
        """Return whether ``path`` holds only an array that the recipe has, such as its matrix."""
        arrays = self.recipe.forward_model_options | self.recipe.read_options if self.recipe else {}
        try:
            file_arrays = variables.read_variables(path).values() if arrays else ()
        except Error:
            return False
        return len(file_arrays) == 1 and any(
            isinstance(array, np.ndarray) and np.array_equal(array, arrays.get(name, ()))
            for array in file_arrays
            for name in get_array_option_names()
        )


def _validate_parameters(method: str | None, parameters: dict[str, Any]) -> None:
    """Validate ``parameters``. Without a ``method``, only names that no method has are an error."""
    if method is not None and method not in list(METHODS):
        raise Error(f"{method!r} is not a method. Choose from: {', '.join(METHODS)}.")
    declared_names = {
        name for declaration in METHODS.values() for name in declaration.parameters.model_fields
    }
    if method is not None or parameters.keys() - declared_names:
        METHODS[method or "linear"].parameters.parse_options(method or "the batch", parameters)


def _list_paths(name: str, value: Any) -> list[Path]:
    """Return the existing files that the option `name` refers to."""
    if name not in (*get_array_option_names(), "weights"):
        return []
    if isinstance(value, list | tuple):
        return [path for item in value for path in _list_paths(name, item)]
    if not isinstance(value, str | os.PathLike):
        return []
    if isinstance(value, str) and (
        value in registry.list_weights_names() if name == "weights" else is_literal(value)
    ):
        return []
    path = split_variable_path(value)[0]
    return [path] if os.path.exists(path) else []


def _compute_option_signature(paths: list[Path]) -> str:
    return compute_stat_signature(file for path in paths for file in list_member_files(path))


def _identify_option(name: str, value: Any) -> Any:
    """Identify a file by its content, since its path depends on the working directory."""
    if isinstance(value, list | tuple):
        return {str(index): _identify_option(name, item) for index, item in enumerate(value)}
    if layers.is_layer(value):
        return {
            "pixels": layers.get_layer_data(value),
            "geometry": asdict(layers.get_geometry(value.as_layer_data_tuple()[1])),
            "is_labels": layers.is_labels(value),
        }
    if paths := _list_paths(name, value):
        return [hash_files(list_member_files(paths[0]), paths[0]), split_variable_path(value)[1]]
    return value


def _identify_legacy_option(name: str, value: Any) -> Any:
    if isinstance(value, str | os.PathLike) and _list_paths(name, value):
        path, variable_name = split_variable_path(value)
        return [get_size_and_mtime(path), variable_name]
    return layers.get_layer_data(value) if layers.is_layer(value) else value
