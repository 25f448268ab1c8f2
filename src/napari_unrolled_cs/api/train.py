"""Training weights: from a recipe, or for the instrument of a measurement."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from napari_unrolled_cs.api.read import read
from napari_unrolled_cs.api.run_keywords import TrainingKeywords
from napari_unrolled_cs.api.training_data import TrainingData, describe_data, get_paths, load_images
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import PathLike
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import METHODS, list_methods, select_method
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.core.training_options import TrainingOptions
from napari_unrolled_cs.io import layers
from napari_unrolled_cs.io.sources import as_path
from napari_unrolled_cs.weights import registry

if TYPE_CHECKING:
    from napari_unrolled_cs.training.run import TrainingRun
    from napari_unrolled_cs.training.trainer import TrainingProgress


def train(
    recipe: str,
    data: TrainingData = None,
    output: PathLike | None = None,
    *,
    measurement: Measurement | Source = None,
    progress: "Callable[[TrainingProgress], object] | None" = None,
    **options: Unpack[TrainingKeywords],
) -> Path:
    """Train a network from a recipe, or fine-tune a method for a measurement.

    Parameters
    ----------
    recipe
        A recipe, such as ``ufc-any``, which resumes if ``output`` holds its checkpoint. With a
        ``measurement``, the learned method to fine-tune.
    data
        One or more directories of ground-truth images. With a ``measurement`` also files, arrays or
        layers; or None, for self-supervised training on the measurement alone.
    output
        The directory for the weights and their model card. By default, the one that widgets list.
    measurement
        A measurement, its file or its layer. Fine-tuning uses its operator and its noise level.
    progress
        Called after every step with an object that has ``step``, ``seconds``, ``loss``, ``score``
        (the latest validation PSNR in dB, or None), ``best_score`` and ``fraction``. An exception
        that it raises cancels the run and propagates. Fine-tuning first writes its best weights.

    Other Parameters
    ----------------
    seconds : float, optional
        The time limit. It is 120 for fine-tuning without ``steps``.
    steps : int, optional
        The step limit. A recipe has its own default.
    loss : {"auto", "l2", "l1"}
        ``auto`` is ``l1`` for fine-tuning an unrolled network on images, and otherwise ``l2``.
    stages : int, optional
        The number of stages, or of a denoiser's layers, from 2 to 64.
    rate : float, optional
        The peak learning rate.
    start : str or path, optional
        The initial weights: a built-in name or a file.
    from_nothing : bool
        Whether fine-tuning starts from random weights (from scratch). False by default.
    extras : bool
        Whether a recipe adds scikit-image's samples and synthetic images. True by default.
    licence : str
        The licence to state in the model card.
    seed : int
        The seed of the initial weights and of the batches, 0 by default.
    threads : int
        The number of CPU threads, 1 by default.
    device : str or torch.device
        ``auto``, or a torch device such as ``cpu`` or ``cuda``.

    Returns
    -------
    Path
        The best weights. They are the initial weights if fine-tuning did not improve on those.
    """
    return create_training_run(recipe, data, output, measurement, options).run(progress)


def create_training_run(
    recipe: str,
    data: TrainingData,
    output: PathLike | None,
    measurement: Measurement | Source,
    options: Mapping[str, object],
) -> "TrainingRun":
    """Validate the arguments of :func:`train`, and return its run without starting it."""
    parsed_options = TrainingOptions.parse_options("training", dict(options))
    output_directory = as_path(output or registry.get_user_weights_directory())
    if measurement is None:
        return _create_recipe_run(recipe, data, output_directory, parsed_options)
    if get_paths(measurement):
        measurement = read(measurement)
    measurement = layers.resolve_measurement(measurement)
    return _create_fine_tuning_run(recipe, measurement, data, output_directory, parsed_options)


def _create_recipe_run(
    recipe: str, data: TrainingData, output_directory: Path, options: TrainingOptions
) -> "TrainingRun":
    from napari_unrolled_cs.training.configs import CONFIGS
    from napari_unrolled_cs.training.recipe_run import RecipeRun

    if recipe not in CONFIGS and recipe in METHODS and METHODS[recipe].is_tunable:
        raise Error(
            f"To train {recipe}, give the measurement whose instrument it is for (--measurement)."
        )
    directories = get_paths(data)
    run = RecipeRun(recipe, directories, output_directory, options)
    if not directories:
        raise Error("A recipe needs its data: one or more directories of images.")
    for directory in directories:
        if not directory.is_dir():
            raise Error(f"The training data {directory} is not a directory.")
    return run


def _create_fine_tuning_run(
    method_name: str,
    measurement: Measurement,
    data: TrainingData,
    output_directory: Path,
    options: TrainingOptions,
) -> "TrainingRun":
    from napari_unrolled_cs.training.datasets.user_images import UserImageDataset
    from napari_unrolled_cs.training.fine_tuning import FineTuningRun

    method = select_method(measurement, method_name)
    if not method.is_tunable:
        message = f"{method_name} has no weights to train."
        if method.weights:
            message = f"{method_name} does not support fine-tuning."
        if names := [other.name for other in list_methods(measurement) if other.is_tunable]:
            message += f" Choose from: {', '.join(names)}."
        raise Error(message)

    def load_dataset() -> UserImageDataset:
        images = load_images(data, has_bands=measurement.band_label is not None)
        return UserImageDataset(images, describe_data(data))

    loader = None if data is None else load_dataset
    return FineTuningRun(method, measurement, loader, output_directory, options)
