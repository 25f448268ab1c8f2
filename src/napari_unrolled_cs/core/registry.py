"""A registry that is filled from the subpackages of one package."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Protocol, TypeVar

from napari_unrolled_cs.core.errors import Error


class Declaration(Protocol):
    """An entry of a :class:`Registry`."""

    @property
    def name(self) -> str:
        """The key of the entry."""

    @property
    def rank(self) -> int:
        """The position of the entry. Lower ranks come first."""


D = TypeVar("D", bound=Declaration)


class Registry(Mapping[str, D]):
    """Declarations by name, in order of rank.

    The subpackages are imported on first use, so adding a directory adds its declarations.

    Parameters
    ----------
    package
        The import path of the package whose subpackages hold the declarations.
    declaration_type
        Every module attribute of this type in a subpackage's ``__init__`` is an entry.
    """

    def __init__(self, package: str, declaration_type: type[D]) -> None:
        self._package = package
        self._declaration_type = declaration_type

    def register(self, declaration: D) -> None:
        """Add a declaration that is defined outside the package.

        Parameters
        ----------
        declaration
            Its name must not be registered yet.
        """
        if declaration.name in self:
            raise Error(f"The name {declaration.name!r} is registered already.")
        self._entries = _index_by_name([*self.values(), declaration])

    def unregister(self, name: str) -> None:
        """Remove a declaration.

        Parameters
        ----------
        name
            The name under which it was registered.
        """
        del self._entries[name]

    def __getitem__(self, name: str) -> D:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @cached_property
    def _entries(self) -> dict[str, D]:
        search_path = importlib.import_module(self._package).__path__
        return _index_by_name(
            [
                attribute
                for module in pkgutil.iter_modules(search_path, f"{self._package}.")
                if module.ispkg
                for attribute in vars(importlib.import_module(module.name)).values()
                if isinstance(attribute, self._declaration_type)
            ]
        )


def _index_by_name(declarations: list[D]) -> dict[str, D]:
    ranked = sorted(declarations, key=lambda declaration: declaration.rank)
    return {declaration.name: declaration for declaration in ranked}
