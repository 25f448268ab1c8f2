"""Background jobs that report every failure as a message."""

import inspect
import logging
import threading
import time
import traceback
from collections.abc import Callable, Generator
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, Signal

from napari_unrolled_cs.core.errors import Error, wrap_memory_errors
from napari_unrolled_cs.core.progress import CancelledError, ProgressCallback
from napari_unrolled_cs.weights.downloads import report_download_progress

MIN_PROGRESS_INTERVAL = 0.2
"""In seconds. Qt queues signals without limit, so they must be throttled."""


class Job(QObject):
    """A function that runs in a worker thread. Its signals arrive on the main thread.

    Parameters
    ----------
    function
        Returns the result, or a generator that yields updates and returns the result.

    Attributes
    ----------
    running : bool
        Whether the job has started and not finished.
    result
        The return value, or None if the job is running, has failed or was cancelled.
    error : str or None
        The message of the failure.
    """

    progressed = Signal(int, int)
    succeeded = Signal(object)
    failed = Signal(str)
    finished = Signal()

    def __init__(self, function: Callable[[], object]) -> None:
        super().__init__()
        self.running = False
        self.result: Any = None
        self.error: str | None = None
        self._function: Callable[[], object] | None = function
        self._cancel_event = threading.Event()
        self._worker: Any = None

    def start(self) -> None:
        """Start the worker, and return immediately."""
        self.running = True
        updates = self._run_function()

        def iterate_updates() -> Generator[object, None, object]:
            return (yield from updates)

        self._worker = create_worker(iterate_updates, _start_thread=False)
        self._worker.yielded.connect(lambda update: self._dispatch(self._handle_update, update))
        self._worker.returned.connect(lambda pair: self._dispatch(self._handle_outcome, *pair))
        self._worker.finished.connect(lambda: self._release_worker(updates))
        self._worker.start()

    def cancel(self) -> None:
        """Request that the job stops at its next step."""
        self._cancel_event.set()

    def _run_function(self) -> Generator[object, None, tuple[object, str | None]]:
        """Return the result and the error message.

        Errors become text since napari's worker suppresses some exception types, and since a
        traceback keeps tensors allocated.
        """
        assert self._function is not None
        try:
            with (
                report_download_progress(self._report_download),
                wrap_memory_errors("Close some layers, or use a smaller image."),
            ):
                result = self._function()
                if inspect.isgenerator(result):
                    result = yield from result
                return result, None
        except CancelledError:
            return None, None
        except Error as error:
            return None, str(error)
        except Exception as error:
            logging.getLogger(__name__).error("Unexpected failure:\n%s", traceback.format_exc())
            return None, f"Unexpected {type(error).__name__}: {error}"

    def _report_download(self, done: int, total: int) -> None:
        if self._should_stop():
            raise InterruptedError
        self.progressed.emit(done, total)

    def _raise_if_cancelled(self, done: int, total: int) -> None:
        """Act as a progress callback that only cancels."""
        if self._should_stop():
            raise CancelledError

    def _should_stop(self) -> bool:
        return self._cancel_event.is_set() or not self._is_worker_active()

    def _is_worker_active(self) -> bool:
        """Return false once the viewer is closing, which aborts its workers."""
        return self._worker is not None and not self._worker.abort_requested

    def _dispatch(self, handler: Callable[..., None], *arguments: object) -> None:
        if self._is_worker_active():
            handler(*arguments)

    def _handle_update(self, update: Any) -> None:
        """Process, on the main thread, a value that the function yielded."""

    def _handle_outcome(self, result: object, error: str | None) -> None:
        self.result = result
        self.error = error
        if error is not None:
            self.failed.emit(error)
        elif result is not None:
            self.succeeded.emit(result)

    def _release_worker(self, updates: Generator[object, None, object]) -> None:
        updates.close()
        was_active = self._is_worker_active()
        self.running = False
        self._function = None
        self._worker = None
        if was_active:
            self.finished.emit()


class ProgressJob(Job):
    """A job that reports progress. Once cancelled, it has no result.

    Parameters
    ----------
    function
        Takes a progress callback, and returns the result.
    """

    def __init__(self, function: Callable[[ProgressCallback], object]) -> None:
        super().__init__(lambda: function(self._report_progress))
        self._last_report_time = 0.0

    def _report_progress(self, done: int, total: int) -> None:
        self._raise_if_cancelled(done, total)
        now = time.monotonic()
        if now - self._last_report_time > MIN_PROGRESS_INTERVAL:
            self._last_report_time = now
            self.progressed.emit(done, total)
