"""The keyword arguments of the built-in methods, a batch and training, for type checkers.

The declarations in ``METHODS`` validate the values, so a method that is registered later takes
its parameters without an entry here. A test checks these types against the declarations.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

from napari_unrolled_cs.api.keywords import ReadKeywords
from napari_unrolled_cs.core.batch_options import OutputFormat
from napari_unrolled_cs.core.files import PathLike

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "str | torch.device"


class UnaliasedMethodKeywords(TypedDict, total=False):
    """The method parameters that have the same name in ``reconstruct`` and in a batch."""

    noise: float | None
    scale: float | None
    residual_check: Literal["auto", "enforce", "report"]
    device: Device
    tile: int | None
    precision: Literal["auto", "float32", "bfloat16"]
    weights: PathLike | None
    iterations: int | None
    update: Literal["accelerated", "classical"]
    strength: float | None
    tolerance: float
    threshold: float | None
    wavelet: Literal["sym4", "db2", "db4", "haar"]
    preset: Literal["fast", "paper"]
    seconds: float | None
    steps: int | None
    upsampling_units: str | bool | Sequence[int]
    feature_units: str | bool | Sequence[int]
    seed: int


class MethodKeywords(UnaliasedMethodKeywords, total=False):
    """The parameters of all built-in methods, as ``reconstruct`` documents them."""

    step: float


class BatchKeywords(ReadKeywords, UnaliasedMethodKeywords, total=False):
    """The options of ``reconstruct_folder``: its own, the read options and the method parameters."""

    pattern: str
    format: OutputFormat
    overwrite: bool
    scheduler: str | None
    step_size: float


class TrainingKeywords(TypedDict, total=False):
    """The training options, as ``train`` documents them."""

    seconds: float | None
    loss: Literal["auto", "l2", "l1"]
    stages: int | None
    steps: int | None
    rate: float | None
    start: PathLike | None
    from_nothing: bool
    extras: bool
    licence: str
    seed: int
    threads: int
    device: Device
