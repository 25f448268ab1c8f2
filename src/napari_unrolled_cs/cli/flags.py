"""Conversion of option declarations to flags, and of parsed flags to options."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.options import Options

OptionGroups = Mapping[str, Iterable[type[Options]]]


class _Declaration(NamedTuple):
    """An option of one model."""

    model_name: str
    option: FieldInfo

    @property
    def is_shared(self) -> bool:
        metadata = self.option.json_schema_extra
        return isinstance(metadata, dict) and bool(metadata.get("shared"))

    @property
    def is_boolean(self) -> bool:
        return self.option.annotation in (bool, bool | None)

    @property
    def signature(self) -> tuple[object, ...]:
        """What is equal for an option that several models inherit or reuse."""
        return (self.option.description, self.option.annotation, self.option.default)


def add_option_flags(parser: argparse.ArgumentParser, groups: OptionGroups) -> None:
    """Add one flag for each option. The values remain strings, which the models validate.

    Parameters
    ----------
    parser
        A subcommand's parser, with all of its other arguments already added.
    groups
        The option models, by the title of their section in the help.

    Raises
    ------
    Error
        If different options have one flag. All but one of them must be declared with
        ``shared=True``.
    """
    declarations: dict[str, list[_Declaration]] = {}
    section_titles: dict[str, str] = {}
    for title, models in groups.items():
        for name, declaration in _list_declarations(models):
            section_titles.setdefault(name, title)
            distinct = declarations.setdefault(name, [])
            if all(declaration.signature != other.signature for other in distinct):
                distinct.append(declaration)
    sections = {title: parser.add_argument_group(title) for title in groups}
    for name, distinct in declarations.items():
        flag = "--" + name.replace("_", "-")
        _check_flag_is_shared(flag, distinct)
        try:
            sections[section_titles[name]].add_argument(flag, **_build_flag_arguments(distinct))
        except argparse.ArgumentError as error:
            raise Error(
                f"The flag {flag} of {distinct[0].model_name} is already an argument of "
                f"'{parser.prog}'. Rename the option, or declare it with alias=."
            ) from error


def get_provided_options(arguments: argparse.Namespace, *models: type[Options]) -> dict[str, Any]:
    """Return the values of the flags that are on the command line, by option name or alias.

    Parameters
    ----------
    arguments
        The parsed command line.
    *models
        The option models whose flags are returned.
    """
    names = {name for name, _ in _list_declarations(models)}
    return {name: value for name, value in vars(arguments).items() if name in names}


def _list_declarations(models: Iterable[type[Options]]) -> list[tuple[str, _Declaration]]:
    """Return every option under its alias, or else under its name."""
    declarations = []
    for model in models:
        aliases = model.get_aliases()
        for name, option in model.model_fields.items():
            declarations.append((aliases.get(name, name), _Declaration(model.__name__, option)))
    return declarations


def _check_flag_is_shared(flag: str, declarations: list[_Declaration]) -> None:
    unshared = [declaration for declaration in declarations if not declaration.is_shared]
    if len(unshared) > 1:
        raise Error(
            f"{' and '.join(declaration.model_name for declaration in unshared)} declare different "
            f"options with the flag {flag}. Declare the new one with alias=, or with shared=True "
            "if it has the same meaning."
        )
    if len({declaration.is_boolean for declaration in declarations}) > 1:
        raise Error(
            f"{' and '.join(declaration.model_name for declaration in declarations)} cannot share "
            f"the flag {flag}, since only some of the options are boolean. Use alias=."
        )


def _build_flag_arguments(declarations: list[_Declaration]) -> dict[str, Any]:
    """Return the keyword arguments of ``add_argument`` for the options that share a flag."""
    options = [declaration.option for declaration in declarations]
    descriptions = dict.fromkeys(option.description or "" for option in options)
    help_text = " Or: ".join(descriptions)
    default = options[0].default
    if default is not None and all(option.default == default for option in options):
        help_text += f" Default: {default}."
    arguments: dict[str, Any] = {
        "default": argparse.SUPPRESS,
        "help": help_text.replace("%", "%%"),
    }
    if declarations[0].is_boolean:
        arguments["action"] = argparse.BooleanOptionalAction
    elif all(get_origin(option.annotation) is Literal for option in options):
        choices = (choice for option in options for choice in get_args(option.annotation))
        arguments["choices"] = list(dict.fromkeys(choices))
    return arguments
