"""What the subcommands share: their parser, the output checks and the progress bar."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import get_companion_path
from napari_unrolled_cs.core.progress import ProgressCallback, ignore_progress

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

READ_OPTIONS_TITLE = "read options"
RECIPE_HELP = "A saved result, whose read options, preprocessing and method are applied."
_OUTPUT_ARGUMENTS = ("output", "figure")


def add_subcommand(
    subparsers: Subparsers,
    name: str,
    handler: Callable[[argparse.Namespace], None],
    summary: str,
    output_help: str | None = None,
    requires_output: bool = True,
) -> argparse.ArgumentParser:
    """Add a subcommand, and return its parser.

    Parameters
    ----------
    subparsers
        The subcommands of the program.
    name
        The name on the command line.
    handler
        Runs the subcommand, given the parsed arguments.
    summary
        The help of the subcommand.
    output_help
        The help of ``--output``. With None, the subcommand has no such flag.
    requires_output
        Whether ``--output`` is mandatory.
    """
    parser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    if output_help:
        parser.add_argument("-o", "--output", type=Path, required=requires_output, help=output_help)
    return parser


def check_output(arguments: argparse.Namespace, has_result: bool) -> None:
    """Raise, before any computation, if ``--output`` has no writer or is an input.

    Parameters
    ----------
    arguments
        The parsed command line.
    has_result
        Whether a result is written, as opposed to a measurement.
    """
    from napari_unrolled_cs.api.write import get_writer

    get_writer(arguments.output, has_result)
    check_not_input(arguments, arguments.output)


def check_not_input(arguments: argparse.Namespace, output_path: Path) -> None:
    """Raise if writing a file would replace an input.

    Parameters
    ----------
    arguments
        The parsed command line. Every value that names an existing path counts as an input.
    output_path
        The file to be written.
    """
    from napari_unrolled_cs.io.sources import split_variable_path

    values = []
    for name, value in vars(arguments).items():
        if name not in _OUTPUT_ARGUMENTS:
            values += value if isinstance(value, list) else [value]
    paths = [split_variable_path(value)[0] for value in values if isinstance(value, str | Path)]
    inputs = [path for path in paths if os.path.exists(path)]
    inputs += [get_companion_path(path, ".cfl") for path in inputs if path.suffix.lower() == ".hdr"]
    inputs += [child for path in inputs if path.is_dir() for child in path.iterdir()]
    if output_path.exists() and any(
        path.exists() and output_path.samefile(path) for path in inputs
    ):
        raise Error(f"The output {output_path} is also an input. Give it another name.")


@contextmanager
def show_progress_bar(title: str) -> Iterator[ProgressCallback]:
    """Yield the callback of a progress bar labelled ``title``, shown only on a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress_bar:
        task = progress_bar.add_task(title, total=None)
        yield lambda done, total: progress_bar.update(task, completed=done, total=total or None)
