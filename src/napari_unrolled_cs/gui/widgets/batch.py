"""The dock widget that applies a recipe to a directory."""

from pathlib import Path
from typing import Any

from napari.viewer import Viewer
from qtpy.QtWidgets import QFormLayout
from typing_extensions import override

from napari_unrolled_cs.api.batch import SUMMARY_FILE_NAME, format_status_counts, reconstruct_folder
from napari_unrolled_cs.core.batch_options import BatchOptions
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.evaluation.tables import Table
from napari_unrolled_cs.gui.viewer import connect_layer_events
from napari_unrolled_cs.gui.widgets.controls import make_button, make_row
from napari_unrolled_cs.gui.widgets.forms import OptionsForm, SourceField
from napari_unrolled_cs.gui.widgets.panel import JobPanel
from napari_unrolled_cs.gui.widgets.tables import TextTable
from napari_unrolled_cs.gui.workers.job import ProgressJob
from napari_unrolled_cs.io.layers import get_layer_content

_DISPLAYED_COLUMNS = ("file", "status", "misfit")


class BatchWidget(JobPanel):
    """Reconstructs every file of a directory with the recipe of one result.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari injects by this parameter name.
    """

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(
            napari_viewer, "Apply the recipe of one result to every file of a directory."
        )
        self._rows: list[dict[str, Any]] = []
        self._output_directory = Path()
        self.recipe_field = SourceField(lambda: list(self._get_results()))
        self.recipe_field.setToolTip(
            "A result's layer or its .ucs file. If empty, each file gets its default method."
        )
        self.input_field = SourceField(selects_directory=True)
        self.input_field.setToolTip("The directory of the measurements.")
        self.output_field = SourceField(selects_directory=True)
        self.output_field.setToolTip("The output directory. An interrupted batch resumes there.")
        self.form = OptionsForm(BatchOptions, napari_viewer)
        self.run_button = make_button("Run", self.run, "Reconstruct the unfinished files.")
        self.cancel_button = make_button("Cancel", self.cancel_job, "Stop. Run resumes from there.")
        self.table = TextTable()
        self.table.setToolTip("Double-click a row to open its result.")
        self.table.cellDoubleClicked.connect(lambda row_index, _: self.open_result(row_index))

        path_layout = QFormLayout()
        path_layout.addRow("Recipe", self.recipe_field)
        path_layout.addRow("Data", self.input_field)
        path_layout.addRow("Results", self.output_field)
        self.column.addLayout(path_layout)
        self.column.addWidget(self.form)
        self.column.addLayout(make_row(self.run_button, self.cancel_button))
        self.add_widgets(self.progress_bar, self.message, self.table)
        self.column.addStretch()

        connect_layer_events(napari_viewer, self._update_recipes)
        napari_viewer.layers.selection.events.active.connect(self._update_recipes)
        self._update_recipes()
        self.update_controls()

    @override
    def update_controls(self) -> None:
        self.run_button.setEnabled(not self.is_busy)
        self.cancel_button.setEnabled(self.is_busy)
        self.table.setVisible(bool(self._rows))

    def run(self) -> None:
        """Reconstruct the input directory in the background."""
        self.start_job(self._create_job, self._show_summary)

    @override
    def cancel_job(self) -> None:
        super().cancel_job()
        self.show_message("Stopped. Run resumes from there.")

    def open_result(self, row_index: int) -> None:
        """Open the result of the table row ``row_index`` lazily, or show that row's error."""
        row = self._rows[row_index]
        if file_name := row.get("output"):
            self.open_files(self._output_directory / file_name)
        else:
            self.show_message(row["error"], is_error=True)

    def _create_job(self) -> ProgressJob:
        input_directory = str(self.input_field.value)
        output_directory = str(self.output_field.value)
        if not (input_directory and output_directory):
            raise Error("Choose the directory of the data, and one for the results.")
        recipe_name = str(self.recipe_field.value)
        recipe = self._get_results().get(recipe_name, recipe_name or None)
        options = self.form.get_values()
        self._rows = []
        self._output_directory = Path(output_directory).expanduser()
        return ProgressJob(
            lambda progress: reconstruct_folder(
                input_directory, output_directory, recipe=recipe, progress=progress, **options
            )
        )

    def _show_summary(self, summary: Table) -> None:
        self._rows = summary.rows
        displayed = Table(
            [{name: row.get(name, "") for name in _DISPLAYED_COLUMNS} for row in summary.rows]
        )
        headings = [name.capitalize() for name in displayed.columns]
        self.table.set_contents(headings, displayed.format_cells())
        self.show_message(
            f"{format_status_counts(summary)} See {SUMMARY_FILE_NAME} among the results, "
            "or double-click a row."
        )

    def _get_results(self) -> dict[str, Reconstruction]:
        """Return the results in the viewer, by layer name."""
        return {
            layer.name: content
            for layer in self.viewer.layers
            if isinstance(content := get_layer_content(layer), Reconstruction)
        }

    def _update_recipes(self) -> None:
        self.recipe_field.refresh_choices()
        if not self.recipe_field.value and (results := self._get_results()):
            self.recipe_field.value = list(results)[-1]
