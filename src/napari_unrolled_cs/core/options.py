"""The base of every set of options. Forms, flags and recipes derive from these."""

import os
from typing import Annotated, Any, Self, TypedDict, Unpack

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from napari_unrolled_cs.core.errors import wrap_validation_errors


class OptionBounds(TypedDict, total=False):
    """The constraints of an option, as ``pydantic.Field`` names them."""

    gt: float
    ge: float
    lt: float
    le: float
    min_length: int
    max_length: int


class Options(BaseModel):
    """Frozen and validated options, each with its default, bounds and help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def get_aliases(cls) -> dict[str, str]:
        """Return the alias of each option that has one, by field name."""
        extras: dict[str, Any] = {
            name: field.json_schema_extra or {} for name, field in cls.model_fields.items()
        }
        return {name: extra["alias"] for name, extra in extras.items() if extra.get("alias")}

    @classmethod
    def parse_options(cls, subject: str, values: dict[str, Any]) -> Self:
        """Build the options, or raise one error that names ``subject`` and the invalid ``values``."""
        values = dict(values)
        for name, alias in cls.get_aliases().items():
            if alias in values:
                values[name] = values.pop(alias)
        with wrap_validation_errors(subject):
            return cls.model_validate(values)


def declare_option(
    default: object,
    text: str,
    *,
    advanced: bool = False,
    file: bool = False,
    choices: tuple[str, ...] = (),
    placeholder: str = "auto",
    alias: str | None = None,
    shared: bool = False,
    **bounds: Unpack[OptionBounds],
) -> Any:
    """Declare a field of an :class:`Options` model.

    Parameters
    ----------
    default
        The default value.
    text
        The help text of the flag and of the form field.
    advanced
        Whether forms show it in their collapsed section.
    file
        Whether forms offer a file dialog beside ``choices``.
    choices
        The values that forms suggest.
    placeholder
        The text of an empty form field.
    alias
        Its name on the command line and in a batch, where another option has its field name.
    shared
        Whether it deliberately has the flag of another model's option with the same meaning.
        Of the different options with one flag, all but one must be shared.
    **bounds
        The constraints on its value.
    """
    extra: dict[str, Any] = {
        "advanced": advanced,
        "file": file,
        "choices": list(choices),
        "placeholder": placeholder,
        "alias": alias,
        "shared": shared,
    }
    return Field(default, description=text, json_schema_extra=extra, **bounds)


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


NameOrPath = Annotated[str, BeforeValidator(_convert_path)]
DeviceName = Annotated[str, BeforeValidator(str)]
DEVICE_HELP = "auto (CUDA, then Apple's MPS, then the CPU), cpu, cuda, cuda:1 or mps."
