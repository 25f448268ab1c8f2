"""The ``compare`` subcommand."""

from argparse import Namespace
from pathlib import Path

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.flags import add_option_flags, get_provided_options
from napari_unrolled_cs.cli.subcommand import (
    READ_OPTIONS_TITLE,
    Subparsers,
    add_subcommand,
    check_not_input,
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import check_parent_directory
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_read_options_type, get_simulations


def add_parser(subparsers: Subparsers) -> None:
    """Add the subcommand to ``subparsers``."""
    parser = add_subcommand(
        subparsers,
        "compare",
        _run_comparison,
        "Rank the methods on a measurement, sweep a parameter, or score a directory of images.",
        "The table, as a .csv file.",
        requires_output=False,
    )
    parser.add_argument(
        "input", type=Path, help="A measurement or, with --simulate, a directory of images."
    )
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, metavar="METHOD", help="Default: all that apply."
    )
    parser.add_argument(
        "--sweep", nargs="+", metavar=("PARAMETER", "VALUE"), help="Such as: strength 0.01 0.02."
    )
    parser.add_argument(
        "--figure", type=Path, help="A .png of the images, with insets and error maps."
    )
    parser.add_argument(
        "--simulate", choices=get_simulations(), help="The forward model to apply to each image."
    )
    parser.add_argument(
        "--ratios", nargs="+", type=float, default=(), help="The sampling ratios for --simulate."
    )
    parser.add_argument(
        "--noises",
        nargs="+",
        type=float,
        default=(),
        help="The noise levels for --simulate, as fractions of the data range.",
    )
    title = f"{READ_OPTIONS_TITLE}, or those of --simulate"
    add_option_flags(parser, {title: [get_read_options_type()]})


def _run_comparison(arguments: Namespace) -> None:
    _check_outputs(arguments)
    options = get_provided_options(arguments, get_read_options_type())
    if arguments.simulate:
        if arguments.figure or arguments.sweep:
            raise Error("--figure and --sweep apply to one measurement, not to --simulate.")
        table = ucs.score_folder(
            arguments.input,
            arguments.simulate,
            arguments.methods,
            ratios=arguments.ratios,
            noises=arguments.noises,
            **options,
        )
        print(table)
    else:
        sweep = None
        if arguments.sweep:
            parameter, *values = arguments.sweep
            sweep = (parameter.replace("-", "_"), values)
        measurement = ucs.read(arguments.input, **options)
        comparison = ucs.compare(measurement, arguments.methods, sweep=sweep)
        print(comparison)
        if arguments.figure:
            print(f"Wrote {comparison.write_figure(arguments.figure)}")
        table = comparison
    if arguments.output:
        print(f"Wrote {table.write_csv(arguments.output)}")


def _check_outputs(arguments: Namespace) -> None:
    from napari_unrolled_cs.evaluation.figures import check_figure_path

    if arguments.output and arguments.output.suffix.lower() != ".csv":
        raise Error(f"Cannot write {arguments.output}: --output must be a .csv file.")
    if arguments.figure:
        check_figure_path(arguments.figure)
    for path in filter(None, (arguments.output, arguments.figure)):
        check_parent_directory(path)
        check_not_input(arguments, path)
