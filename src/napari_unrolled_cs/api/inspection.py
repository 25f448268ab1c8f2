"""Listing a file's arrays, and describing how it would be read."""

from contextlib import suppress
from dataclasses import fields
from typing import NamedTuple, Unpack

from napari_unrolled_cs.api import assembly, detection
from napari_unrolled_cs.api import read as api_read
from napari_unrolled_cs.api.keywords import ReadKeywords
from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import PathLike
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import list_methods
from napari_unrolled_cs.core.modality import (
    get_read_options_type,
    get_readable_modalities,
    get_scene_option_names,
)
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io import registry, variables
from napari_unrolled_cs.io.layers import resolve_measurement
from napari_unrolled_cs.io.sources import as_path


class VariableSummary(NamedTuple):
    """One of a file's arrays."""

    name: str
    shape: str
    dtype: str
    role: str | None
    """The argument that it would be read as, or None if it would be unused."""


class Inspection:
    """A file that is parsed once, and can then be read with any options.

    Parameters
    ----------
    path
        Any file or directory that :func:`read` accepts.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self._content: Measurement | Reconstruction | None = None
        self._arrays: variables.Variables = {}
        if registry.is_native_file(self.path):
            self._content = api_read.read_content(self.path)
        elif not api_read.is_plain_directory(self.path):
            contents = registry.read_file(self.path)
            self._content = contents.measurement
            self._arrays = contents if self._content is None else {}

    def list_variables(self, **values: Unpack[ReadKeywords]) -> list[VariableSummary]:
        """List the arrays with their roles. A self-describing file has none.

        Parameters
        ----------
        **values
            The options of :func:`read`.
        """
        options = get_read_options_type().parse_options("reading", dict(values))
        variable_names = detection.find_named_variables(self._arrays, options, self.path)
        roles = {name: role for role, name in variable_names.items()}
        with suppress(Error):  # read reports the cause
            roles[detection.find_data_name(self._arrays, options, self.path)] = "data"
        unassigned_roles = _get_measurement_fields() - {*roles.values(), *options.model_fields_set}
        for name in detection.get_unassigned_variables(self._arrays, options, roles):
            if (role := variables.get_role(name)) is not None and role in unassigned_roles:
                roles[name] = role
        return [
            VariableSummary(name, format_shape(array.shape), array.dtype.name, roles.get(name))
            for name, array in self._arrays.items()
        ]

    def read(
        self, *, recipe: Source = None, **values: Unpack[ReadKeywords]
    ) -> Measurement | Reconstruction:
        """Return what :func:`read` would or, with no options, a saved result.

        Parameters
        ----------
        recipe, **values
            As in :func:`read`.
        """
        # A second image of the scene needs the file's geometry, which the arrays lack.
        scene_names = set(get_scene_option_names()) - {"reference"}
        if recipe is None and not values.keys() & scene_names:
            options = get_read_options_type().parse_options("reading", dict(values))
            if self._arrays:
                return assembly.assemble_measurement(self._arrays, options, self.path)
            if self._content is not None and not values:
                return self._content
            if self._content is not None and not values.keys() & {"variable", "axes"}:
                return assembly.apply_read_options(resolve_measurement(self._content), options)
        return api_read.read(self.path, recipe=recipe, **values)


def describe_content(content: Measurement | Reconstruction) -> dict[str, str]:
    """Return labelled lines that describe a measurement.

    Parameters
    ----------
    content
        A measurement, or a result whose measurement is described.
    """
    measurement = resolve_measurement(content)
    return {
        "kind": measurement.kind,
        **measurement.get_summary(),
        "image": format_shape(measurement.image_shape),
        "noise": "not given" if measurement.noise is None else str(measurement.noise),
        "reference": "no" if measurement.reference is None else "yes",
        "methods": ", ".join(method.name for method in list_methods(measurement)),
    }


def _get_measurement_fields() -> set[str]:
    return {
        field.name
        for modality in get_readable_modalities().values()
        for field in fields(modality.measurement_type)
    }
