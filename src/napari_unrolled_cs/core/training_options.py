"""The options of a training run."""

from typing import Literal

from napari_unrolled_cs.core.options import (
    DEVICE_HELP,
    DeviceName,
    NameOrPath,
    Options,
    declare_option,
)


class TrainingOptions(Options):
    """The time limit, loss, initial weights and device of a training run."""

    seconds: float | None = declare_option(
        None, "The time budget: 120 when absent, or none for a recipe.", gt=0
    )
    loss: Literal["auto", "l2", "l1"] = declare_option(
        "auto",
        "The squared or the absolute error. auto is l1 for fine-tuning a network on images, else l2.",
    )
    stages: int | None = declare_option(
        None, "Stages, or a denoiser's layers. As they are when absent.", ge=2, le=64
    )
    steps: int | None = declare_option(
        None, "The maximum step count; a recipe's number when absent.", advanced=True, ge=1
    )
    rate: float | None = declare_option(
        None, "Peak learning rate. Chosen for the task when absent.", advanced=True, gt=0
    )
    start: NameOrPath | None = declare_option(
        None, "Weights to start from: a built-in name or a path.", advanced=True, file=True
    )
    from_nothing: bool = declare_option(
        False, "Train a method from random weights, and not from its best.", advanced=True
    )
    extras: bool = declare_option(
        True, "Add scikit-image's samples and synthetic images to a recipe's data.", advanced=True
    )
    licence: str = declare_option(
        "unspecified", "The licence to state in the model card.", advanced=True
    )
    seed: int = declare_option(
        0, "Seed of the initial weights and of the batches.", advanced=True, ge=0
    )
    threads: int = declare_option(
        1, "CPU threads. One is fastest when anything else is running.", advanced=True, ge=1
    )
    device: DeviceName = declare_option("auto", DEVICE_HELP, advanced=True)
