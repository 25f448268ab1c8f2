"""The dock widget that compares methods, sweeps a parameter and scores a directory."""

import functools
from pathlib import Path

from napari.layers import Image
from napari.viewer import Viewer
from qtpy.QtWidgets import QLineEdit, QWidget
from typing_extensions import override

from napari_unrolled_cs.api.compare import compare, score_folder
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_simulations
from napari_unrolled_cs.evaluation.comparison import Comparison
from napari_unrolled_cs.evaluation.tables import Table
from napari_unrolled_cs.gui.layers.auxiliary import build_stack_layer
from napari_unrolled_cs.gui.layers.content import build_result_layers, get_method_title
from napari_unrolled_cs.gui.viewer import add_layers
from napari_unrolled_cs.gui.widgets.controls import (
    ask_save_path,
    make_button,
    make_collapsible,
    make_combo_box,
    make_row,
)
from napari_unrolled_cs.gui.widgets.forms import SourceField
from napari_unrolled_cs.gui.widgets.panel import MeasurementPanel, set_method_choices
from napari_unrolled_cs.gui.widgets.plots import make_pen, make_plot
from napari_unrolled_cs.gui.widgets.tables import TextTable
from napari_unrolled_cs.gui.workers.job import ProgressJob
from napari_unrolled_cs.io.layers import resolve_measurement

_HEADINGS = {
    "time": "Seconds",
    "psnr": "PSNR",
    "ssim": "SSIM",
    "rmse": "RMSE",
    "qnr": "QNR",
}
_EXECUTION_PARAMETERS = ("device", "tile")
"""The parameters that are not offered for a sweep."""


class CompareWidget(MeasurementPanel):
    """Runs several reconstructions, and shows their images and a table of their metrics.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari injects by this parameter name.
    """

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(
            napari_viewer,
            "Run every method that fits. With no reference, held-back data rank them.",
        )
        self.scores: Table | None = None
        self.run_button = make_button(
            "Compare", self.run, "Run all methods, and show them in a grid."
        )
        self.cancel_button = make_button("Cancel", self.cancel_job, "Stop.")
        self.table = TextTable(stretch_first_column=False)
        self.sweep_plot = make_plot()
        self.sweep_plot.setFixedHeight(170)
        self.csv_button = make_button(
            "Export CSV…", lambda: self._ask_export_path(".csv"), "Save the table."
        )
        self.figure_button = make_button(
            "Export figure…",
            lambda: self._ask_export_path(".png"),
            "Save the images, with insets and error maps.",
        )
        self.column.addLayout(make_row(self.run_button, self.cancel_button))
        self.add_widgets(self._create_sweep_section(), self._create_directory_section())
        self.add_widgets(self.progress_bar, self.message, self.table, self.sweep_plot)
        self.column.addLayout(make_row(self.csv_button, self.figure_button))
        self.connect_viewer()

    @override
    def update_controls(self) -> None:
        super().update_controls()
        set_method_choices(self.method_selector, self.list_applicable_methods())
        comparison = self.scores if isinstance(self.scores, Comparison) else None
        for button in (self.run_button, self.sweep_button):
            button.setEnabled(self.layer is not None and not self.is_busy)
        self.score_button.setEnabled(not self.is_busy)
        self.cancel_button.setEnabled(self.is_busy)
        self.csv_button.setEnabled(self.scores is not None and not self.is_busy)
        self.figure_button.setEnabled(comparison is not None and not self.is_busy)
        self.table.setVisible(self.scores is not None)
        self.sweep_plot.setVisible(comparison is not None and bool(comparison.swept))

    def run(self) -> None:
        """Run every applicable method in the background."""
        self._start_comparison(None, None)

    def sweep_parameter(self) -> None:
        """Run the selected method with each value of the selected parameter, in the background."""
        sweep = (self.parameter_selector.currentText(), _split_values(self.values_field))
        self._start_comparison(self.method_selector.currentData(), sweep)

    def score_directory(self) -> None:
        """Simulate, reconstruct and score each image of the directory, in the background."""
        compute_scores = functools.partial(
            score_folder,
            str(self.directory_field.value) or "(no directory)",
            self.simulation_selector.currentData(),
            self.methods_field.text(),
            ratios=_split_values(self.ratios_field),
            noises=_split_values(self.noises_field),
        )
        self.start_job(
            lambda: ProgressJob(lambda progress: compute_scores(progress=progress)),
            self._show_table,
        )

    def export_scores(self, path: str | Path) -> None:
        """Write the figure if ``path`` is a ``.png`` file, and otherwise the table as CSV."""
        scores = self.scores
        if isinstance(scores, Comparison) and Path(path).suffix.lower() == ".png":
            self.start_export(functools.partial(scores.write_figure, path), path)
        elif scores is not None:
            self.start_export(functools.partial(scores.write_csv, path), path)

    def _create_sweep_section(self) -> QWidget:
        self.method_selector = make_combo_box()
        self.method_selector.currentIndexChanged.connect(lambda _: self._update_parameters())
        self.parameter_selector = make_combo_box()
        self.values_field = _make_line_edit("such as 0.01 0.02 0.04")
        self.sweep_button = make_button(
            "Sweep", self.sweep_parameter, "Add the results as a stack, and plot their scores."
        )
        rows = {
            "Method": self.method_selector,
            "Parameter": self.parameter_selector,
            "Values": self.values_field,
            "": self.sweep_button,
        }
        return make_collapsible("Sweep a parameter", rows)[0]

    def _create_directory_section(self) -> QWidget:
        self.directory_field = SourceField(selects_directory=True)
        self.simulation_selector = make_combo_box()
        for name, simulation in get_simulations().items():
            self.simulation_selector.addItem(simulation.title, name)
        self.ratios_field = _make_line_edit("such as 0.04 0.1")
        self.noises_field = _make_line_edit("such as 0 0.02")
        self.methods_field = _make_line_edit("all")
        self.score_button = make_button(
            "Score", self.score_directory, "Simulate each image, and average the scores."
        )
        rows = {
            "Folder": self.directory_field,
            "Instrument": self.simulation_selector,
            "Ratios": self.ratios_field,
            "Noises": self.noises_field,
            "Methods": self.methods_field,
            "": self.score_button,
        }
        return make_collapsible("Score a folder of images", rows)[0]

    def _start_comparison(self, method: str | None, sweep: tuple[str, list[str]] | None) -> None:
        if (layer := self.layer) is None:
            return
        measurement = resolve_measurement(layer)
        self.start_job(
            lambda: ProgressJob(
                lambda progress: compare(measurement, method, sweep=sweep, progress=progress)
            ),
            lambda comparison: self._show_comparison(comparison, layer),
        )

    def _show_comparison(self, comparison: Comparison, input_layer: Image) -> None:
        self._show_table(comparison)
        if comparison.swept:
            self._show_sweep(comparison, comparison.swept, input_layer.name)
        else:
            self._show_grid(comparison, input_layer.name)

    def _show_sweep(self, comparison: Comparison, parameter: str, input_name: str) -> None:
        name = f"{input_name} by {parameter}"
        stack_layer = build_stack_layer(comparison.best, name, comparison.stack, parameter)
        add_layers(self.viewer, [stack_layer])
        ticks = [(index, str(row[parameter])) for index, row in enumerate(comparison.rows)]
        scores = [row.get(comparison.criterion, 0) for row in comparison.rows]
        self.sweep_plot.clear()
        self.sweep_plot.setLabels(bottom=parameter, left=_format_heading(comparison.criterion))
        self.sweep_plot.getAxis("bottom").setTicks([ticks])
        self.sweep_plot.plot(scores, pen=make_pen(0), symbol="o", symbolSize=6)

    def _show_grid(self, comparison: Comparison, input_name: str) -> None:
        for layer in self.viewer.layers:  # hidden layers occupy no cell of the grid
            layer.visible = False
        layer_data = [
            build_result_layers(result, f"{get_method_title(result)} ({input_name})")[-1]
            for result in comparison.results
        ]
        _, best_attributes, _ = layer_data[0]
        for layer in add_layers(self.viewer, layer_data[::-1]):
            layer.contrast_limits = best_attributes["contrast_limits"]
            layer.name_overlay.visible = True
            layer.name_overlay.font_size = 10
        self.viewer.canvas.grid.stride = -1
        self.viewer.canvas.grid.enabled = True
        self.viewer.reset_view()

    def _show_table(self, scores: Table) -> None:
        self.scores = scores
        self.table.set_contents(list(map(_format_heading, scores.columns)), scores.format_cells())

    def _update_parameters(self) -> None:
        self.parameter_selector.clear()
        if method_name := self.method_selector.currentData():
            names = METHODS[method_name].parameters.model_fields
            self.parameter_selector.addItems(
                [name for name in names if name not in _EXECUTION_PARAMETERS]
            )

    def _ask_export_path(self, suffix: str) -> None:
        if path := ask_save_path(self, "comparison", [suffix]):
            self.export_scores(path)


def _format_heading(column: str) -> str:
    return _HEADINGS.get(column, column.replace("_", " ").capitalize())


def _make_line_edit(placeholder: str) -> QLineEdit:
    line_edit = QLineEdit()
    line_edit.setPlaceholderText(placeholder)
    return line_edit


def _split_values(line_edit: QLineEdit) -> list[str]:
    return [token.strip(",;") for token in line_edit.text().split()]
