"""Result rows, timers and the reference convolution."""

import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Row:
    """A figure. Its target lies beyond its minimum, which tells whether more or less is better."""

    name: str
    value: float
    minimum: float | None = None
    target: float | None = None

    def __str__(self) -> str:
        figure = f"{self.value:.2f}" if abs(self.value) >= 1 else f"{self.value:.3f}"
        if self.minimum is None or self.target is None:
            return f"| {self.name} | {figure} | | | |"
        reached = (self.value - self.minimum) / (self.target - self.minimum)
        verdict = "target" if reached >= 1 else "minimum" if reached >= 0 else "MISSED"
        return f"| {self.name} | {figure} | {self.minimum:g} | {self.target:g} | {verdict} |"


def measure_best_time(function: Callable[[], object], repeats: int = 5) -> float:
    """Return the shortest of several runs, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return min(times[1:])


@torch.no_grad()
def time_reference_convolution() -> float:
    """Time a fixed load, by which code that is not installed can be compared."""
    torch.empty(2**22).zero_()  # a new process returns memory to the system, which doubles the time
    layers = [
        part for _ in range(10) for part in (torch.nn.Conv2d(32, 32, 3, padding=1), torch.nn.ReLU())
    ]
    network = torch.nn.Sequential(*layers).to(memory_format=torch.channels_last)
    x = torch.rand(1, 32, 128, 128).contiguous(memory_format=torch.channels_last)
    return measure_best_time(lambda: [network(x) is None for _ in range(10)])


def run_in_subprocess(code: str) -> list[float]:
    """Run code in a new interpreter, and return the numbers on its last line."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    stdout = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(word) for word in stdout.splitlines()[-1].split()]


def measure_peak_memory(code: str) -> float:
    """Return the peak resident memory of a new interpreter that runs the code, in GiB (Linux)."""
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return run_in_subprocess(f"{textwrap.dedent(code)}\n{report}")[0] / 2**20
