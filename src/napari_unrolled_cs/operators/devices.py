"""Selecting the device and the precision of a computation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_unrolled_cs.core.errors import Error


def select_device(name: str) -> torch.device:
    """Return the device called ``name``.

    Parameters
    ----------
    name
        ``"cpu"``, ``"mps"``, ``"cuda"`` or ``"cuda:N"``. ``"auto"`` is the first that is available
        of CUDA, MPS and the CPU.
    """
    device_counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    available_types = [device_type for device_type, count in device_counts.items() if count]
    device_type, _, index = (available_types[0] if name == "auto" else name).partition(":")
    if device_type not in available_types or (
        index and not (index.isdigit() and int(index) < device_counts[device_type])
    ):
        choices = " or ".join(available_types)
        raise Error(f"There is no device '{name}' here. Choose auto or {choices}.")
    if index and device_type != "cpu":
        return torch.device(device_type, int(index))
    return torch.device(device_type)


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if ``device`` multiplies it natively, and float32 otherwise."""
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        is_native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if is_native else torch.float32


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """Disable TF32 in the convolutions of a CUDA device.

    ``cudnn.flags`` is not used, because it raises once ``fp32_precision`` has been set.
    """
    if device.type != "cuda":
        yield
        return
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous_precision = convolutions.fp32_precision
    convolutions.fp32_precision = "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = previous_precision


@contextmanager
def use_thread_count(thread_count: int) -> Iterator[None]:
    """Limit torch to ``thread_count`` CPU threads within the context."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def enable_gradients() -> Iterator[None]:
    """Enable autograd within a session, which runs in inference mode."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def to_tensor(
    values: np.ndarray, device: torch.device, scale: float = 1.0, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Return ``values / scale`` as a batch of one item.

    Parameters
    ----------
    values
        Real or complex, of any shape.
    device
        The device of the result.
    scale
        The divisor. It is applied before rounding, so ``values`` may exceed the range of ``dtype``.
    dtype
        float32 or float64. Complex ``values`` get the complex dtype of the same precision.
    """
    array_dtype = np.dtype(f"f{dtype.itemsize}")
    if values.dtype.kind == "c":
        array_dtype = np.result_type(array_dtype, np.complex64)
    scaled = np.empty(values.shape, array_dtype)
    np.divide(values, scale, out=scaled)
    return torch.from_numpy(scaled).to(device)[None]
