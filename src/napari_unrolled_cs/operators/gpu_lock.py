"""A process-wide lock that lets one job at a time use the GPU.

Concurrent jobs would compete for device memory and for torch's global precision settings, and
the MPS backend is not thread-safe.
"""

import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager

import torch

POLL_SECONDS = 0.05
GPU_TYPES = ("cuda", "mps")


class GPULock:
    """A re-entrant lock that any thread may release.

    ``threading.RLock`` does not serve, because a job's generator may be closed by a thread other
    than the one that ran it.
    """

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._owner: threading.Thread | None = None
        self._depth = 0

    def acquire(self, timeout: float) -> bool:
        """Wait up to ``timeout`` seconds, and return whether the lock was acquired."""
        thread = threading.current_thread()
        with self._condition:
            if not self._condition.wait_for(lambda: self._owner in (None, thread), timeout):
                return False
            self._owner = thread
            self._depth += 1
            return True

    def release(self) -> None:
        """Undo one :meth:`acquire`."""
        with self._condition:
            self._depth -= 1
            if not self._depth:
                self._owner = None
                self._condition.notify_all()


_LOCK = GPULock()


def reserve_device(device: torch.device, stack: ExitStack) -> Generator[None, None, None]:
    """Hold the GPU until ``stack`` closes. The CPU needs no reservation.

    Yields while another thread holds the GPU, so that a waiting job can be cancelled.
    """
    if device.type in GPU_TYPES:
        while not _LOCK.acquire(POLL_SECONDS):
            yield
        stack.callback(_LOCK.release)


@contextmanager
def hold_device(device: torch.device) -> Iterator[None]:
    """Block until the device is reserved, and hold it within the context."""
    with ExitStack() as stack:
        for _ in reserve_device(device, stack):
            pass
        yield
