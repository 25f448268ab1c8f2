"""Progress callbacks, through which long work reports its steps and is cancelled."""

from collections.abc import Callable

ProgressCallback = Callable[[int, int], None]
"""Receives the completed and the total step count, both 0 if unknown. It cancels by raising."""


class CancelledError(Exception):
    """Raised by a progress callback to cancel the work that called it."""


def ignore_progress(done: int, total: int) -> None:
    """Do nothing with ``done`` and ``total``: the default progress callback."""


def make_subtask_progress(
    progress: ProgressCallback | None, index: int, task_count: int
) -> ProgressCallback:
    """Return the callback of one of several tasks, which reports ``progress(index, task_count)``.

    Parameters
    ----------
    progress
        The callback of the whole, if there is one.
    index
        The number of tasks completed before this one.
    task_count
        The total number of tasks, or 0 if it is unknown.
    """
    if progress is None:
        return ignore_progress
    return lambda done, total: progress(index, task_count)
