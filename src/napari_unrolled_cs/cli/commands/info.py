"""The ``info`` subcommand."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from napari_unrolled_cs.cli.flags import add_option_flags, get_provided_options
from napari_unrolled_cs.cli.subcommand import (
    READ_OPTIONS_TITLE,
    RECIPE_HELP,
    Subparsers,
    add_subcommand,
)
from napari_unrolled_cs.core.errors import MissingInputError
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_read_options_type
from napari_unrolled_cs.core.result import Reconstruction


def add_parser(subparsers: Subparsers) -> None:
    """Add the subcommand to ``subparsers``."""
    parser = add_subcommand(
        subparsers,
        "info",
        _print_info,
        "Describe a file and how it would be read or, with no file, the methods and weights.",
    )
    parser.add_argument(
        "input", type=Path, nargs="?", help="A measurement, result or weights file."
    )
    parser.add_argument("--recipe", type=Path, help=RECIPE_HELP)
    add_option_flags(parser, {READ_OPTIONS_TITLE: [get_read_options_type()]})


def _print_info(arguments: Namespace) -> None:
    from napari_unrolled_cs.weights import cards, registry

    path = arguments.input
    if path is None:
        _print_rows((method.name, method.summary) for method in METHODS.values())
        _print_rows([("weights", ", ".join(registry.list_weights_names()))])
    elif url := registry.get_download_url(str(path)):
        _print_rows([("download", url)])
    elif str(path) in registry.list_weights_names() or path.suffix.lower() == registry.SUFFIX:
        _, card = cards.load_weights_file(registry.locate_weights(str(path)).path)
        _print_rows(card.model_dump(exclude_none=True).items())
    else:
        _print_file_info(arguments)


def _print_file_info(arguments: Namespace) -> None:
    from napari_unrolled_cs.api.inspection import Inspection, describe_content

    read_options = get_provided_options(arguments, get_read_options_type())
    inspection = Inspection(arguments.input)
    for index, variable in enumerate(inspection.list_variables(**read_options)):
        role = f"the {variable.role}" if variable.role else "not used"
        text = f"{variable.name or 'an array'} ({variable.shape}), {variable.dtype}: {role}"
        _print_rows([("" if index else "contents", text)])
    if arguments.recipe:
        read_options["recipe"] = arguments.recipe
    try:
        content = inspection.read(**read_options)
    except MissingInputError as error:
        _print_rows([("missing", error)])
        return
    _print_rows(describe_content(content).items())
    if isinstance(content, Reconstruction):
        print(f"\n{content.report}")


def _print_rows(rows: Iterable[tuple[str, object]]) -> None:
    for label, value in rows:
        print(f"{label:<12} {value}")
