"""The ``train`` subcommand."""

from argparse import Namespace
from pathlib import Path

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.flags import OptionGroups, add_option_flags, get_provided_options
from napari_unrolled_cs.cli.subcommand import (
    READ_OPTIONS_TITLE,
    Subparsers,
    add_subcommand,
    show_progress_bar,
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_read_options_type
from napari_unrolled_cs.core.training_options import TrainingOptions

LOG_INTERVAL_STEPS = 500
PROGRESS_RESOLUTION = 1000


def add_parser(subparsers: Subparsers) -> None:
    """Add the subcommand to ``subparsers``."""
    parser = add_subcommand(
        subparsers,
        "train",
        _run_training,
        "Fine-tune a method for your instrument, or run a recipe. Run a recipe again to resume it.",
        "The directory for the weights. Default: the one that the widgets list.",
        requires_output=False,
    )
    example = next(method for method in METHODS.values() if method.weights)
    parser.add_argument(
        "recipe",
        help=f"A method such as {example.name}, with --measurement, "
        f"or a recipe such as {example.weights[0]}.",
    )
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        help="Directories of ground-truth images. Without them, fine-tuning is self-supervised.",
    )
    parser.add_argument(
        "--measurement", type=Path, help="A measurement of the instrument to train for."
    )
    groups: OptionGroups = {
        "training options": [TrainingOptions],
        f"{READ_OPTIONS_TITLE} of --measurement": [get_read_options_type()],
    }
    add_option_flags(parser, groups)


def _run_training(arguments: Namespace) -> None:
    from napari_unrolled_cs.api.train import create_training_run
    from napari_unrolled_cs.training.trainer import TrainingProgress

    read_options = get_provided_options(arguments, get_read_options_type())
    if read_options and not arguments.measurement:
        flag = next(iter(read_options)).replace("_", "-")
        raise Error(f"--{flag} describes a measurement: give --measurement too.")
    measurement = arguments.measurement and ucs.read(arguments.measurement, **read_options)
    options = get_provided_options(arguments, TrainingOptions)
    run = create_training_run(
        arguments.recipe, arguments.data, arguments.output, measurement, options
    )
    with show_progress_bar("Training") as progress:

        def report_progress(state: TrainingProgress) -> None:
            progress(round(PROGRESS_RESOLUTION * state.fraction), PROGRESS_RESOLUTION)
            has_started = state.step or state.score is not None
            is_log_step = (
                state.step % LOG_INTERVAL_STEPS == 0 or state.step == state.validation_step
            )
            if has_started and is_log_step:
                limit = f" of {state.steps}" if state.steps else ""
                score = "" if state.score is None else f", validation {state.score:.3f} dB"
                print(f"step {state.step}{limit}: loss {state.loss:.4g}{score}", flush=True)

        run.run(report_progress)
    print(run.describe_outcome())
