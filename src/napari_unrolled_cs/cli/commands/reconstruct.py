"""The ``reconstruct`` subcommand."""

from argparse import Namespace
from pathlib import Path

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.flags import OptionGroups, add_option_flags, get_provided_options
from napari_unrolled_cs.cli.subcommand import (
    READ_OPTIONS_TITLE,
    RECIPE_HELP,
    Subparsers,
    add_subcommand,
    check_output,
    show_progress_bar,
)
from napari_unrolled_cs.core.batch_options import BatchOptions
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import MODALITIES, get_read_options_type
from napari_unrolled_cs.core.options import Options

_BATCH_ONLY_OPTIONS = {"pattern", "format"}


def add_parser(subparsers: Subparsers) -> None:
    """Add the subcommand to ``subparsers``."""
    parser = add_subcommand(
        subparsers,
        "reconstruct",
        _run_reconstruction,
        "Reconstruct a measurement and print the report, or reconstruct every file of a directory.",
        "The result: .ucs, .ome.zarr, .tif, .png, .npy, .mat, .hdr (ENVI), .cfl or .nii. "
        "Or a directory, for a result of each file.",
    )
    parser.add_argument(
        "input",
        type=Path,
        nargs="+",
        help="The data's file, or a directory of files. With a guide, also one file for each band.",
    )
    parser.add_argument(
        "--wald", action="store_true", help="Also compute scores at reduced resolution."
    )
    parser.add_argument(
        "--complex-values",
        action="store_true",
        help="Write the complex image to a NIfTI file, instead of its magnitude.",
    )
    parser.add_argument("--method", choices=METHODS, help="Default: the best that applies.")
    parser.add_argument("--recipe", type=Path, help=RECIPE_HELP)
    groups: OptionGroups = {
        "batch and cluster options": [BatchOptions],
        "method parameters": _list_parameter_models(),
        READ_OPTIONS_TITLE: [get_read_options_type()],
    }
    add_option_flags(parser, groups)


def _list_parameter_models() -> list[type[Options]]:
    return [method.parameters for method in METHODS.values()]


def _run_reconstruction(arguments: Namespace) -> None:
    from napari_unrolled_cs.api.read import is_plain_directory
    from napari_unrolled_cs.io.registry import list_writable_suffixes

    paths = arguments.input
    has_directory = is_plain_directory(paths[0]) or is_plain_directory(arguments.output)
    writes_one_file = arguments.output.name.lower().endswith(tuple(list_writable_suffixes()))
    if (len(paths) > 1 or has_directory) and not writes_one_file:
        _reconstruct_batch(arguments)
    else:
        _reconstruct_measurement(arguments)


def _reconstruct_measurement(arguments: Namespace) -> None:
    from napari_unrolled_cs.api.clusters import connect_client
    from napari_unrolled_cs.api.read import read_for_method
    from napari_unrolled_cs.api.recipes import load_config
    from napari_unrolled_cs.api.write import check_output_path

    output_path = arguments.output
    if batch_flags := _BATCH_ONLY_OPTIONS & vars(arguments).keys():
        raise Error(
            f"--{min(batch_flags)} applies only to a batch, whose --output is a directory, "
            f"but got --output {output_path}."
        )
    check_output(arguments, has_result=True)
    source = _get_measurement_source(arguments)
    recipe = arguments.recipe and load_config(arguments.recipe)
    read_options = get_provided_options(arguments, get_read_options_type())
    measurement = read_for_method(arguments.method, source, recipe=recipe, **read_options)
    check_output_path(output_path, measurement)
    is_streaming = output_path.suffix.lower() == ".zarr"
    parameters = get_provided_options(arguments, *_list_parameter_models())
    parameters["out"] = output_path if is_streaming else None
    with connect_client(getattr(arguments, "scheduler", None)) as client:
        session = ucs.start(
            measurement, arguments.method, recipe=recipe, client=client, **parameters
        )
        with show_progress_bar("Reconstructing") as progress:
            result = session.run(progress)
    written_path = output_path
    if not is_streaming:
        written_path = ucs.write(output_path, result, complex_values=arguments.complex_values)
    print(f"{result.report}\nWrote {written_path}")
    if arguments.wald:
        print(f"\nAt reduced resolution\n{ucs.wald_scores(result)}")


def _get_measurement_source(arguments: Namespace) -> Path | list[Path]:
    """Return the input file or, with a guide image, the files of the bands."""
    paths = arguments.input
    if len(paths) == 1:
        return paths[0]
    hooks = [modality.interface_hooks for modality in MODALITIES.values()]
    guide_options = [hook.guide_option for hook in hooks if hook.guide_option]
    if not any(name in arguments for name in guide_options):
        raise Error(
            f"Got {len(paths)} input files. For the bands of one image give its "
            f"--{' or --'.join(guide_options)}. For a result of each file, give -o a directory."
        )
    return paths


def _reconstruct_batch(arguments: Namespace) -> None:
    from napari_unrolled_cs.api.batch import SUMMARY_FILE_NAME, format_status_counts
    from napari_unrolled_cs.api.read import is_plain_directory

    if arguments.wald:
        raise Error("--wald applies to one measurement, not to a batch.")
    if arguments.complex_values:
        raise Error(
            "--complex-values applies to one measurement. A batch keeps complex values with "
            "--format .ome.zarr, .ucs, .npy or .mat."
        )
    paths = arguments.input
    source = paths[0] if len(paths) == 1 and is_plain_directory(paths[0]) else paths
    options = get_provided_options(
        arguments, BatchOptions, get_read_options_type(), *_list_parameter_models()
    )
    with show_progress_bar("Reconstructing") as progress:
        summary = ucs.reconstruct_folder(
            source,
            arguments.output,
            arguments.method,
            recipe=arguments.recipe,
            progress=progress,
            **options,
        )
    failed_rows = [row for row in summary.rows if row["status"] == "failed"]
    for row in failed_rows:
        print(f"{row['file']}: {row['error']}")
    message = f"{format_status_counts(summary)} See {arguments.output / SUMMARY_FILE_NAME}"
    if failed_rows:
        raise Error(message)
    print(message)
