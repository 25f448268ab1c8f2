"""The entry point, which reports a user's error as one line."""

import argparse
import io
import sys
from collections.abc import Sequence

from napari_unrolled_cs import __version__
from napari_unrolled_cs.cli.commands import (
    compare,
    demo,
    export,
    info,
    reconstruct,
    simulate,
    train,
)
from napari_unrolled_cs.core.errors import Error

PROGRAM_NAME = "unrolled-cs"


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands, with the flags of what is currently registered.

    Raises
    ------
    Error
        If different options have one flag.
    """
    parser = argparse.ArgumentParser(
        PROGRAM_NAME, description="Images from compressive measurements."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (demo, info, simulate, reconstruct, export, compare, train):
        command.add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status.

    Parameters
    ----------
    argv
        The arguments after the program name. By default, those of ``sys.argv``.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The default handler raises on a character that the console's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = build_parser().parse_args(argv)
        arguments.handler(arguments)
    except Error as error:
        print(f"{PROGRAM_NAME}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{PROGRAM_NAME}: interrupted", file=sys.stderr)
        return 130
    return 0
