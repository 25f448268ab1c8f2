"""The input and the output of a modality's detection functions."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from napari_unrolled_cs.core.lazy import Array


class Evidence(enum.IntFlag):
    """The reasons to assign data to a modality, weakest first.

    A ``detect`` function returns their union, which is its priority: one reason outranks all
    weaker ones together. Modalities of equal priority cancel out.
    """

    NONE = 0
    DATA_SHAPE = enum.auto()
    """The shape of the data is typical of the modality."""
    OPTIONAL_VARIABLE = enum.auto()
    """The file has an optional parameter of the forward model."""
    COMPANION_VARIABLE = enum.auto()
    """The file has a second image that the modality uses."""
    DATA_NAME = enum.auto()
    """The name of the data variable is typical of the modality."""
    REQUIRED_VARIABLE = enum.auto()
    """The file has the array that defines the forward model."""
    REQUIRED_OPTION = enum.auto()
    """An option provides the array that defines the forward model."""
    ARRAY_VALUES = enum.auto()
    """The shape and the values of an array exclude the other modalities that take it."""
    DATA_DOMAIN = enum.auto()
    """The dtype, the name or the axes of the data show the domain that they were sampled in."""
    EXCLUSIVE_OPTION = enum.auto()
    """An option is set that no other modality has."""


class Variable(NamedTuple):
    """An array of a file."""

    name: str
    """In lower case, without the name of its struct or group."""
    array: Array
    role: str | None
    """The argument that its name stands for, such as ``data`` or ``mask``."""

    @property
    def has_specific_data_name(self) -> bool:
        """Whether the name stands for measured data, and not for any data."""
        return self.role == "data" and self.name != "data"


@dataclass(frozen=True)
class DetectionInput:
    """The arrays of a file or a layer, once the data have been selected among them."""

    data: Variable
    """The measured samples. Their name is empty if they have none."""
    variables: Mapping[str, Variable]
    """The other arrays that no option has claimed, by their names in the file."""

    @property
    def roles(self) -> set[str]:
        """The roles of the other arrays."""
        return {variable.role for variable in self.variables.values() if variable.role}

    @property
    def arrays(self) -> dict[str, Array]:
        """The other arrays, by their names in the file."""
        return {name: variable.array for name, variable in self.variables.items()}

    def find_variable(self, role: str) -> Variable | None:
        """Return the variable that has a role, or None if there is none or there are several.

        Parameters
        ----------
        role
            A key of a modality's ``variable_names``.
        """
        matches = [variable for variable in self.variables.values() if variable.role == role]
        return matches[0] if len(matches) == 1 else None
