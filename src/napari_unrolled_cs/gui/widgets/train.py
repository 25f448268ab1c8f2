"""The dock widget that fine-tunes a learned method."""

from napari.viewer import Viewer
from qtpy.QtWidgets import QLabel
from typing_extensions import override

from napari_unrolled_cs.core.training_options import TrainingOptions
from napari_unrolled_cs.gui.widgets.controls import make_button, make_combo_box, make_row
from napari_unrolled_cs.gui.widgets.forms import OptionsForm, SourceField, refresh_all_forms
from napari_unrolled_cs.gui.widgets.panel import MeasurementPanel, set_method_choices
from napari_unrolled_cs.gui.widgets.plots import make_pen, make_plot
from napari_unrolled_cs.gui.workers.training import TrainingJob
from napari_unrolled_cs.io.layers import resolve_measurement

SELF_SUPERVISED_CHOICE = "None: adapt to the measurement"


class TrainWidget(MeasurementPanel):
    """Fine-tunes a method for the forward model of a measurement, and plots the learning curves.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari injects by this parameter name.
    """

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(
            napari_viewer,
            "Fit a learned method to the instrument of a measurement, and to your images.",
        )
        self._training_job: TrainingJob
        self.method_selector = make_combo_box()
        self.images_field = SourceField(
            lambda: [SELF_SUPERVISED_CHOICE], napari_viewer, selects_directory=True
        )
        self.images_field.value = SELF_SUPERVISED_CHOICE
        self.images_field.setToolTip("Ground-truth images: a directory, or a layer of one or many.")
        self.form = OptionsForm(TrainingOptions, napari_viewer, excluded=["extras"])
        self.run_button = make_button("Train", self.run, "Train until the time limit.")
        self.cancel_button = make_button(
            "Stop", self.cancel_job, "Stop, and keep the best weights so far."
        )
        loss_plot = make_plot("Seconds", "Loss")
        score_plot = make_plot("Seconds", "Validation (dB)")
        for plot in (loss_plot, score_plot):
            plot.setFixedHeight(150)
        self.loss_curve = loss_plot.plot(pen=make_pen(0), symbol=None)
        self.score_curve = score_plot.plot(pen=make_pen(2), symbol="o", symbolSize=5)

        self.column.addLayout(make_row(QLabel("Method"), self.method_selector))
        self.column.addLayout(make_row(QLabel("Images"), self.images_field))
        self.column.addWidget(self.form)
        self.column.addLayout(make_row(self.run_button, self.cancel_button))
        self.add_widgets(self.progress_bar, self.message, loss_plot, score_plot)
        self.connect_viewer()

    @override
    def update_controls(self) -> None:
        super().update_controls()
        self.images_field.refresh_choices()
        learned_methods = [method for method in self.list_applicable_methods() if method.is_tunable]
        set_method_choices(self.method_selector, learned_methods)
        self.run_button.setEnabled(bool(learned_methods) and not self.is_busy)
        self.cancel_button.setEnabled(self.is_busy)

    def run(self) -> None:
        """Train in the background."""
        self.start_job(self._create_job)

    def _create_job(self) -> TrainingJob:
        images = self.images_field.value
        job = TrainingJob(
            self.method_selector.currentData(),
            None if images in (SELF_SUPERVISED_CHOICE, "") else images,
            resolve_measurement(self.layer),
            self.form.get_values(),
        )
        job.progressed.connect(self._update_curves)
        job.finished.connect(self._show_summary)
        self._training_job = job
        return job

    def _update_curves(self) -> None:
        # The lists are copied, since the worker thread appends to them.
        losses = self._training_job.losses.copy()
        scores = self._training_job.scores.copy()
        for curve, points in ((self.loss_curve, losses), (self.score_curve, scores)):
            curve.setData([seconds for seconds, _ in points], [value for _, value in points])

    def _show_summary(self) -> None:
        self._update_curves()
        if self._training_job.error is not None:
            return
        message = self._training_job.summary
        if message.startswith("Wrote"):
            message += "\nThe method's widget lists them under More options."
        self.show_message(message)
        refresh_all_forms()
