"""A background training run that records its learning curves."""

from typing import TYPE_CHECKING, Any

from napari.layers import Image

from napari_unrolled_cs.api.train import create_training_run
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.gui.workers.job import ProgressJob

if TYPE_CHECKING:
    from napari_unrolled_cs.training.trainer import TrainingProgress

PROGRESS_RESOLUTION = 1000


class TrainingJob(ProgressJob):
    """A training run that keeps its best weights when it is cancelled.

    Parameters
    ----------
    method
        The name of the method to fine-tune.
    images
        The ground truth as a layer or a directory, or None for self-supervised training.
    measurement
        Gives the forward model.
    options
        The training options.

    Attributes
    ----------
    summary : str
        The final message of the run.
    losses, scores : list of (float, float)
        The elapsed seconds with the training loss, and with the validation score in dB.
    """

    def __init__(
        self,
        method: str,
        images: Image | str | None,
        measurement: Measurement,
        options: dict[str, Any],
    ) -> None:
        super().__init__(self._train)
        self._arguments: tuple[Any, ...] = (method, images, None, measurement, options)
        self.summary = "Stopped before the first step."
        self.losses: list[tuple[float, float]] = []
        self.scores: list[tuple[float, float]] = []

    def _train(self, progress: ProgressCallback) -> object:
        def record_progress(state: "TrainingProgress") -> None:
            if state.step:
                self.losses.append((state.seconds, state.loss))
            if state.score is not None and state.step == state.validation_step:
                self.scores.append((state.seconds, state.score))
            progress(round(PROGRESS_RESOLUTION * state.fraction), PROGRESS_RESOLUTION)

        run = create_training_run(*self._arguments)
        self._arguments = ()  # the widget keeps this job, which must not keep the images
        try:
            return run.run(record_progress, setup_progress=progress)
        finally:
            self.summary = run.describe_outcome()
