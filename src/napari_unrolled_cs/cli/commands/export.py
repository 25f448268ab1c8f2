"""The subcommands that export the sensing patterns of a modality."""

import functools
import pkgutil
from argparse import Namespace

from napari_unrolled_cs.cli.flags import add_option_flags, get_provided_options
from napari_unrolled_cs.cli.subcommand import Subparsers, add_subcommand
from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.interface_hooks import ExportSpec
from napari_unrolled_cs.core.modality import MODALITIES


def add_parser(subparsers: Subparsers) -> None:
    """Add a subcommand to ``subparsers`` for each export that a modality declares."""
    for modality in MODALITIES.values():
        for export in modality.interface_hooks.exports:
            handler = functools.partial(_export_patterns, export)
            output_help = f"The file: {', '.join(export.suffixes)}."
            parser = add_subcommand(subparsers, export.name, handler, export.summary, output_help)
            add_option_flags(parser, {"export options": [export.options]})


def _export_patterns(export: ExportSpec, arguments: Namespace) -> None:
    options = get_provided_options(arguments, export.options)
    patterns = pkgutil.resolve_name(export.exporter)(arguments.output, **options)
    size = format_shape(patterns.shape[1:])
    print(f"Wrote {arguments.output}: {len(patterns)} {export.name} of {size} pixels")
