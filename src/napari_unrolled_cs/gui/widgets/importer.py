"""The dock widget in which users assign roles to a file's arrays."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

from napari.viewer import Viewer
from qtpy.QtWidgets import QComboBox, QLabel
from typing_extensions import override

from napari_unrolled_cs.api.inspection import Inspection, VariableSummary, describe_content
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import (
    get_array_option_names,
    get_read_options_type,
    get_readable_modalities,
)
from napari_unrolled_cs.core.read_options import CameraReadOptions
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.gui.layers.attributes import LayerData
from napari_unrolled_cs.gui.layers.content import build_layers
from napari_unrolled_cs.gui.viewer import add_layers, connect_layer_events
from napari_unrolled_cs.gui.widgets.controls import (
    ask_open_paths,
    make_button,
    make_combo_box,
    make_row,
    make_text_label,
)
from napari_unrolled_cs.gui.widgets.forms import OptionsForm
from napari_unrolled_cs.gui.widgets.panel import JobPanel
from napari_unrolled_cs.gui.widgets.tables import TextTable
from napari_unrolled_cs.gui.workers.job import Job

UNUSED_ROLE = "not used"


class _FileSummary(NamedTuple):
    inspection: Inspection
    variables: list[VariableSummary]
    modality_name: str | None
    message: str


class ImportWidget(JobPanel):
    """Lists the arrays of a file, and reads a measurement with the roles that the user assigns.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari injects by this parameter name.
    """

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Assign a file's arrays, and preprocess raw frames.")
        self._inspection: Inspection | None = None
        self._variables: list[VariableSummary] = []
        self.role_selectors: dict[str, QComboBox] = {}
        self.file_label = make_text_label("No file is open.")
        self.open_button = make_button(
            "Open…", self._ask_open_file, "Choose a file. For a Zarr store, its zarr.json."
        )
        self.table = TextTable()
        self.modality_selector = make_combo_box()
        self.modality_selector.addItem("As the file suggests", None)
        for name, modality in get_readable_modalities().items():
            self.modality_selector.addItem(modality.title, name)
        self.read_form = OptionsForm(
            get_read_options_type(),
            napari_viewer,
            excluded=("kind", "variable", "ignore"),
            expanded=("axes",),
            advanced_title="Raw frames and more",
        )
        self.check_button = make_button(
            "Check", self.check_options, "Describe how the file would be read."
        )
        self.import_button = make_button("Import", self.run, "Add the measurement as a layer.")

        file_row = make_row(self.file_label, self.open_button)
        file_row.setStretch(0, 1)
        self.column.addLayout(file_row)
        self.column.addWidget(self.table)
        self.column.addLayout(make_row(QLabel("Measured by"), self.modality_selector))
        self.column.addWidget(self.read_form)
        self.column.addLayout(make_row(self.check_button, self.import_button))
        self.add_widgets(self.progress_bar, self.message)
        self.column.addStretch()

        self.modality_selector.currentIndexChanged.connect(lambda _: self.update_controls())
        connect_layer_events(napari_viewer, self._refresh_form)
        self.update_controls()

    @override
    def update_controls(self) -> None:
        modality = get_readable_modalities().get(self.modality_selector.currentData())
        model = modality.read_options if modality else CameraReadOptions
        self.read_form.set_visible_options(model.model_fields)
        self.table.setVisible(bool(self._variables))
        self.open_button.setEnabled(not self.is_busy)
        for button in (self.check_button, self.import_button):
            button.setEnabled(self._inspection is not None and not self.is_busy)

    def inspect_file(self, path: str | Path) -> None:
        """List the arrays of ``path`` in the background, and describe how it would be read."""
        self.start_job(lambda: Job(lambda: _summarize_file(path)), self._show_file)

    def get_read_options(self) -> dict[str, Any]:
        """Return the keyword arguments of ``read`` that the controls specify."""
        options = self.read_form.get_values()
        if modality_name := self.modality_selector.currentData():
            options["kind"] = modality_name
        for variable in self._variables:
            role = self.role_selectors[variable.name].currentText()
            if role == UNUSED_ROLE and variable.role:
                options["ignore"] = (*options.get("ignore", ()), variable.name)
            elif role not in (UNUSED_ROLE, variable.role):
                options["variable" if role == "data" else role] = variable.name
        return options

    def check_options(self) -> None:
        """Read the file in the background, and describe the measurement without adding it."""
        assert self._inspection is not None
        read = functools.partial(self._inspection.read, **self.get_read_options())
        self.start_job(lambda: Job(lambda: _format_description(read())), self.show_message)

    def run(self) -> None:
        """Read the file in the background, and add its layers."""
        inspection = self._inspection
        assert inspection is not None
        options = self.get_read_options()

        def read_layers() -> tuple[list[LayerData], str]:
            content = inspection.read(**options)
            return build_layers(content, inspection.path.stem), _format_description(content)

        def show_layers(output: tuple[list[LayerData], str]) -> None:
            layer_data, description = output
            add_layers(self.viewer, layer_data)
            self.show_message(description)

        self.start_job(lambda: Job(read_layers), show_layers)

    def _show_file(self, summary: _FileSummary) -> None:
        path = summary.inspection.path
        self._inspection = summary.inspection
        self._variables = summary.variables
        self.role_selectors = {}
        self.file_label.setText(path.name)
        rows = [
            [f"{variable.name or path.stem}\n{variable.shape}, {variable.dtype}", ""]
            for variable in summary.variables
        ]
        self.table.set_contents(["Array", "Is the"], rows)
        for row_index, variable in enumerate(summary.variables):
            selector = self._create_role_selector(variable)
            self.role_selectors[variable.name] = selector
            self.table.setCellWidget(row_index, 1, selector)
        modality_index = self.modality_selector.findData(summary.modality_name)
        self.modality_selector.setCurrentIndex(max(modality_index, 0))
        self.show_message(summary.message)

    def _create_role_selector(self, variable: VariableSummary) -> QComboBox:
        default_role = variable.role or UNUSED_ROLE
        roles = [UNUSED_ROLE, "data", *sorted(get_array_option_names()), default_role]
        selector = make_combo_box()
        selector.addItems(list(dict.fromkeys(roles)))
        selector.setCurrentText(default_role)
        selector.currentTextChanged.connect(
            lambda role: self._make_role_unique(variable.name, role)
        )
        return selector

    def _make_role_unique(self, variable_name: str, role: str) -> None:
        """Remove ``role`` from every array other than ``variable_name``."""
        for name, selector in self.role_selectors.items():
            if name != variable_name and role != UNUSED_ROLE and selector.currentText() == role:
                selector.setCurrentText(UNUSED_ROLE)

    def _refresh_form(self) -> None:
        self.read_form.refresh_choices()

    def _ask_open_file(self) -> None:
        if paths := ask_open_paths(self):
            self.inspect_file(paths[0])


def _summarize_file(path: str | Path) -> _FileSummary:
    inspection = Inspection(path)
    try:
        content = inspection.read()
    except Error as error:
        return _FileSummary(inspection, inspection.list_variables(), None, str(error))
    modality_name = describe_content(content)["kind"]
    description = _format_description(content)
    return _FileSummary(inspection, inspection.list_variables(), modality_name, description)


def _format_description(content: Measurement | Reconstruction) -> str:
    description = describe_content(content)
    return "\n".join(f"{label.capitalize()}: {text}" for label, text in description.items())
