"""The errors that are meant for the user."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

MIN_CHECKED_BYTES = 2**28
"""Smaller allocations skip the memory check, and with it the import of psutil."""


class Error(Exception):
    """The base of every error meant for the user.

    It is neither a ``ValueError`` nor a ``RuntimeError``, because napari's
    writers swallow the first and its workers the second.
    """


class MissingInputError(Error):
    """A measurement is incomplete. The message names the missing input."""


class UnknownModalityError(MissingInputError):
    """Neither the file nor the read options identify the modality."""

    implied_options: Mapping[str, Any] = {}
    """The read options that the file's metadata suggest."""


class OutputLockedError(Error):
    """Another run holds the lock on an output."""


class OutOfMemoryError(Error):
    """The work does not fit in the memory of the computer or of its GPU."""


@contextmanager
def wrap_validation_errors(subject: str) -> Iterator[None]:
    """Convert pydantic's validation errors into one :class:`Error` that names ``subject``."""
    try:
        yield
    except ValidationError as error:
        problems = [
            f"'{problem['loc'][0]}' is not one of its parameters"
            if problem["type"] == "extra_forbidden"
            else f"{'.'.join(map(str, problem['loc'][:1]))}: {problem['msg']}"
            for problem in error.errors()
        ]
        raise Error(f"Invalid settings for {subject}: {'; '.join(problems)}.") from error


def check_memory(size: int, subject: str, advice: str = "") -> None:
    """Raise :class:`OutOfMemoryError` if an allocation exceeds the physical memory.

    Parameters
    ----------
    size
        The allocation, in bytes.
    subject
        The subject of the message: the operation that needs the memory.
    advice
        A sentence to append to the message.
    """
    if size < MIN_CHECKED_BYTES:
        return
    import psutil

    if size > (total_bytes := psutil.virtual_memory().total):
        required_gib = f"{size / 2**30:,.1f}" if size < 2**80 else "over a million"
        message = f"{subject} needs {required_gib} GiB, "
        message += f"and this computer has {total_bytes / 2**30:.1f} GiB of memory."
        raise OutOfMemoryError(f"{message} {advice}".strip())


@contextmanager
def wrap_memory_errors(advice: str) -> Iterator[None]:
    """Convert allocation failures to :class:`OutOfMemoryError`, with ``advice`` appended."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU and on MPS, torch raises a plain RuntimeError.
        markers = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
        if isinstance(error, MemoryError) or any(marker in str(error) for marker in markers):
            raise OutOfMemoryError(f"Ran out of memory. {advice}") from error
        raise
