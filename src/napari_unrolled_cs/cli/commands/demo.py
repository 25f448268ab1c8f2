"""The ``demo`` subcommand."""

import itertools
import os
import sys
from argparse import Namespace
from pathlib import Path

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.subcommand import Subparsers, add_subcommand
from napari_unrolled_cs.core.method import list_methods

SAMPLE_NAME = "camera"


def add_parser(subparsers: Subparsers) -> None:
    """Add the subcommand to ``subparsers``."""
    add_subcommand(
        subparsers,
        "demo",
        _run_demo,
        "Reconstruct a sample and show it in napari or, with no display, in a figure.",
        "Write the comparison to this .png, and open no window.",
        requires_output=False,
    )


def _run_demo(arguments: Namespace) -> None:
    measurement = ucs.sample(SAMPLE_NAME)
    if arguments.output is None and _can_open_window():
        from napari_unrolled_cs.gui.console import open_demo

        open_demo(measurement, SAMPLE_NAME)
        return
    from napari_unrolled_cs.evaluation.figures import check_figure_path

    path = arguments.output or _find_unused_path()
    check_figure_path(path)
    default_method, *other_methods = list_methods(measurement)
    baselines = [method.name for method in other_methods if method.is_baseline]
    comparison = ucs.compare(measurement, [default_method.name, *baselines])
    print(f"{comparison.best.report}\nWrote {comparison.write_figure(path)}")


def _find_unused_path() -> Path:
    path = Path("unrolled-cs-demo.png")
    numbers = itertools.count(2)
    while path.exists():
        path = Path(f"unrolled-cs-demo-{next(numbers)}.png")
    return path


def _can_open_window() -> bool:
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        return False
    if os.getenv("QT_QPA_PLATFORM") == "offscreen":  # that platform has no OpenGL
        return False
    try:
        import qtpy  # noqa: F401
    except ImportError:
        print(
            "No Qt binding is installed, so no window opens. The [qt] extra has one.",
            file=sys.stderr,
        )
        return False
    return True
