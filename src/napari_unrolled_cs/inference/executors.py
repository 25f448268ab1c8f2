"""Running jobs in order, on one thread or on several."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Protocol, TypeVar

import torch

POLL_SECONDS = 0.05


class Job(Protocol):
    """Work that can be stopped between its steps."""

    def steps(self) -> Iterator[None]:
        """Do the work, yielding after each step."""


J = TypeVar("J", bound=Job)
T = TypeVar("T")
R = TypeVar("R")


def run_jobs(jobs: Iterable[J], thread_count: int) -> Generator[J | None, None, None]:
    """Yield each job as it ends, in order, and None now and then in between.

    Closing the generator stops all jobs at their next step.

    Parameters
    ----------
    jobs
        Only a few are drawn ahead, so memory stays flat.
    thread_count
        Each thread takes whole jobs, and runs torch on its fraction of the cores. That is faster
        than splitting every operation, and far faster when other programs are busy.
    """
    if thread_count == 1:
        for job in jobs:
            yield from job.steps()
            yield job
        return
    stop_event = threading.Event()

    def run_job(job: J) -> None:
        steps = job.steps()
        while not stop_event.is_set() and next(steps, stop_event) is not stop_event:
            pass

    torch_thread_count = torch.get_num_threads()
    threads_per_job = max(torch_thread_count // thread_count, 1)
    pool = ThreadPoolExecutor(thread_count, "unrolled-cs", _set_thread_count, (threads_per_job,))
    try:
        results = map_ordered(lambda job: pool.submit(run_job, job), jobs, lambda: 2 * thread_count)
        with closing(results):
            for result in results:
                yield None if result is None else result[0]
    finally:
        stop_event.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(torch_thread_count)  # the last count is the default of new threads


def map_ordered(
    submit: Callable[[T], Future[R]], items: Iterable[T], get_window_size: Callable[[], int]
) -> Generator[tuple[T, R] | None, None, None]:
    """Yield each item with its result, in order, and None now and then in between.

    Parameters
    ----------
    submit
        Starts the work on one item.
    items
        Drawn only as the window has room.
    get_window_size
        Returns how many items may be submitted and not yet yielded.
    """
    remaining = iter(items)
    pending = deque[tuple[T, Future[R]]]()
    try:
        while True:
            for item in itertools.islice(remaining, max(get_window_size() - len(pending), 0)):
                pending.append((item, submit(item)))
            if not pending:
                return
            if pending[0][1].cancelled() or wait([pending[0][1]], POLL_SECONDS).done:
                yield pending[0][0], pending.popleft()[1].result()
            else:
                yield None
    finally:
        for _, future in pending:
            future.cancel()


def _set_thread_count(count: int) -> None:
    torch.get_num_threads()  # makes torch initialise this thread now, and not override us later
    torch.set_num_threads(count)
