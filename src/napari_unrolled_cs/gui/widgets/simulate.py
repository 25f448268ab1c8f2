"""The dock widget that simulates the measurement of an image layer."""

import pkgutil
from pathlib import Path

from napari.layers import Image
from napari.viewer import Viewer
from qtpy.QtWidgets import QLabel, QPushButton
from typing_extensions import override

from napari_unrolled_cs.api.simulate import simulate
from napari_unrolled_cs.api.write import write
from napari_unrolled_cs.core.interface_hooks import ExportSpec
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.modality import MODALITIES, get_modality, get_simulations
from napari_unrolled_cs.gui.layers.attributes import LayerData
from napari_unrolled_cs.gui.layers.content import build_measurement_layers
from napari_unrolled_cs.gui.viewer import add_layers
from napari_unrolled_cs.gui.widgets.controls import (
    ask_save_path,
    make_button,
    make_combo_box,
    make_row,
    make_text_label,
)
from napari_unrolled_cs.gui.widgets.forms import OptionsForm
from napari_unrolled_cs.gui.widgets.panel import LayerPanel, LayerPriority
from napari_unrolled_cs.gui.workers.job import Job
from napari_unrolled_cs.io.layers import (
    METADATA_KEY,
    get_layer_content,
    is_auxiliary,
    resolve_content,
)
from napari_unrolled_cs.io.registry import list_writable_suffixes


class SimulateWidget(LayerPanel):
    """Applies a forward model to an image, and adds a measurement with that image as reference.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari injects by this parameter name.
    """

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Measure an image as an instrument would.", "Image")
        self.measurement_layer: Image | None = None
        self.simulation_selector = make_combo_box()
        self.column.addLayout(make_row(QLabel("Instrument"), self.simulation_selector))
        self.forms: dict[str, OptionsForm] = {}
        for name, simulation in get_simulations().items():
            self.simulation_selector.addItem(simulation.title, name)
            self.forms[name] = OptionsForm(simulation.options, napari_viewer)
        self.run_button = make_button("Simulate", self.run, "Add the measurement as a layer.")
        self.export_button = make_button(
            "Export…", self._ask_export_path, "Save the latest measurement."
        )
        self.add_widgets(*self.forms.values())
        self.column.addLayout(make_row(self.run_button, self.export_button))
        self.add_widgets(self.progress_bar, self.message)
        self.pattern_buttons: dict[str, QPushButton] = {}
        for modality in MODALITIES.values():
            for export in modality.interface_hooks.exports:
                self._add_pattern_controls(export)
        self.simulation_selector.currentIndexChanged.connect(lambda _: self.update_controls())
        self.connect_viewer()

    @override
    def get_layer_priority(self, layer: Image) -> LayerPriority:
        content = get_layer_content(layer)
        if isinstance(content, Measurement):
            is_source = any(spec.undersampler for spec in get_modality(content).simulations)
            return LayerPriority.ACCEPTED if is_source else LayerPriority.EXCLUDED
        if is_auxiliary(layer) and not layer.visible:
            return LayerPriority.EXCLUDED
        return LayerPriority.ACCEPTED if METADATA_KEY in layer.metadata else LayerPriority.PREFERRED

    @override
    def update_controls(self) -> None:
        super().update_controls()
        for name, form in self.forms.items():
            form.setVisible(name == self.simulation_selector.currentData())
        if self.measurement_layer not in self.viewer.layers:
            self.measurement_layer = None
        self.run_button.setEnabled(self.layer is not None and not self.is_busy)
        self.export_button.setEnabled(self.measurement_layer is not None and not self.is_busy)
        for button in self.pattern_buttons.values():
            button.setEnabled(not self.is_busy)

    def run(self) -> None:
        """Simulate the measurement of the selected layer in the background."""
        if (layer := self.layer) is None:
            return
        simulation_name = self.simulation_selector.currentData()
        options = self.forms[simulation_name].get_values()
        layer_name = f"{layer.name} {simulation_name}"

        def simulate_layers() -> list[LayerData]:
            return build_measurement_layers(simulate(layer, simulation_name, **options), layer_name)

        def show_layers(layer_data: list[LayerData]) -> None:
            self.measurement_layer = add_layers(self.viewer, layer_data)[-1]

        self.start_job(lambda: Job(simulate_layers), show_layers)

    def export_measurement(self, path: str | Path) -> None:
        """Write the latest measurement to ``path`` in the background."""
        measurement = resolve_content(self.measurement_layer)
        self.start_export(lambda: write(path, measurement), path)

    def _add_pattern_controls(self, export: ExportSpec) -> None:
        form = OptionsForm(export.options, self.viewer)

        def export_patterns() -> None:
            if path := ask_save_path(self, export.name, list(export.suffixes)):
                options = form.get_values()
                exporter = pkgutil.resolve_name(export.exporter)
                self.start_export(lambda: exporter(path, **options), path)

        button = make_button(f"Export {export.name}…", export_patterns, f"Save the {export.name}.")
        self.pattern_buttons[export.name] = button
        self.column.addSpacing(16)
        self.add_widgets(make_text_label(export.caption), form, button)

    def _ask_export_path(self) -> None:
        layer = self.measurement_layer
        suffixes = list_writable_suffixes(has_result=False)
        if layer and (path := ask_save_path(self, layer.name, suffixes)):
            self.export_measurement(path)
