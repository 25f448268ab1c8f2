"""The ``simulate`` subcommand."""

from argparse import Namespace
from pathlib import Path

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.flags import add_option_flags, get_provided_options
from napari_unrolled_cs.cli.subcommand import Subparsers, add_subcommand, check_output
from napari_unrolled_cs.core.modality import get_simulation_options, get_simulations


def add_parser(subparsers: Subparsers) -> None:
    """Add the subcommand to ``subparsers``."""
    parser = add_subcommand(
        subparsers,
        "simulate",
        _simulate_measurement,
        "Measure an image as an instrument would.",
        "The measurement: .ucs, .mat or .cfl.",
    )
    parser.add_argument("input", type=Path, help="An image file, or fully sampled k-space.")
    names = list(get_simulations())
    parser.add_argument("--kind", choices=names, default=names[0], help="Default: %(default)s.")
    add_option_flags(parser, {"simulation options": get_simulation_options()})


def _simulate_measurement(arguments: Namespace) -> None:
    check_output(arguments, has_result=False)
    options = get_provided_options(arguments, *get_simulation_options())
    measurement = ucs.simulate(arguments.input, arguments.kind, **options)
    print(f"Wrote {ucs.write(arguments.output, measurement)}: {measurement!r}")
