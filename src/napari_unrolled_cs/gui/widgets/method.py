"""The dock widget of a method, generated from its declaration.

The manifest refers to each widget by a class name derived from the method's name, such as
``MyMethodWidget`` for ``my-method``.
"""

import functools
import importlib
import threading
from typing import ClassVar

from napari.layers import Image
from napari.viewer import Viewer
from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QLabel, QPushButton, QWidget
from typing_extensions import override

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import METHODS, Method
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.gui.widgets.controls import (
    ask_save_path,
    make_button,
    make_row,
    make_text_label,
)
from napari_unrolled_cs.gui.widgets.forms import OptionsForm
from napari_unrolled_cs.gui.widgets.layer_group import LayerGroupPanel
from napari_unrolled_cs.gui.widgets.method_diagnostics import DIAGNOSTIC_BUTTONS
from napari_unrolled_cs.gui.widgets.panel import LayerPriority
from napari_unrolled_cs.gui.widgets.read_form import ReadOptionsForm
from napari_unrolled_cs.gui.widgets.region import RegionSelector
from napari_unrolled_cs.gui.workers.job import ProgressJob
from napari_unrolled_cs.gui.workers.reconstruction import ReconstructionJob
from napari_unrolled_cs.io.layers import get_layer_content, is_auxiliary
from napari_unrolled_cs.weights.registry import list_user_weights


class MethodWidget(LayerGroupPanel):
    """Runs a method on a layer, and shows the result's report and diagnostics.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari injects by this parameter name.
    """

    method: ClassVar[Method]

    def __init__(self, napari_viewer: Viewer) -> None:
        method = self.method
        super().__init__(napari_viewer, method.summary)
        self.introduction.setToolTip(method.citation)
        self.description = make_text_label()
        self.read_form = ReadOptionsForm(method, napari_viewer)
        self.form = OptionsForm(
            method.parameters,
            napari_viewer,
            choices={"weights": lambda: [*list_user_weights(method.name), *method.weights]},
        )
        self.region_selector = RegionSelector()
        self.run_button = make_button("Run", self.run, "Reconstruct the selected data.")
        self.cancel_button = make_button(
            "Cancel", self.cancel_job, "Stop, and keep the latest iterate."
        )
        self.diagnostic_buttons: dict[str, QPushButton] = {
            name: make_button(button.text, functools.partial(button.show, self), button.tooltip)
            for name, button in DIAGNOSTIC_BUTTONS.items()
            if button.is_offered(method)
        }
        self.plot_window: QWidget | None = None
        self.add_widgets(self.description, self.read_form, self.form)
        self.column.addLayout(make_row(QLabel("Solve"), self.region_selector))
        self.column.addLayout(make_row(self.run_button, self.cancel_button))
        self.add_result_controls()
        self.column.addLayout(make_row(*self.diagnostic_buttons.values()))
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.connect_viewer()

    @property
    def own_result(self) -> Reconstruction | None:
        """The current result, if this widget's method computed it."""
        result = self.result
        return result if result and result.report["method"] == self.method.name else None

    @override
    def get_layer_priority(self, layer: Image) -> LayerPriority:
        content = get_layer_content(layer)
        if self.method.accepts_measurement(content):
            return LayerPriority.PREFERRED
        if content is not None or is_auxiliary(layer) or self.read_form.is_required_input(layer):
            return LayerPriority.EXCLUDED
        return LayerPriority.ACCEPTED

    @override
    def is_option_value(self, layer: Image) -> bool:
        return any(value == layer for value in self.read_form.get_values().values())

    @override
    def update_controls(self) -> None:
        if data_layer := self.read_form.assign_guide(self._input_layers, self.layer):
            self.layer = data_layer
        super().update_controls()
        has_input = self.layer is not None
        self.read_form.fill_required_inputs()
        layers = self.layers
        plain_layers = [layer for layer in layers if get_layer_content(layer) is None]
        missing = self.read_form.request_missing_optics(plain_layers)
        self.description.setText(self._describe_inputs(layers, missing))
        self.read_form.setVisible(bool(plain_layers))
        self.run_button.setText(f"Run on {len(layers)} layers" if len(layers) > 1 else "Run")
        self.run_button.setEnabled(has_input and not self.is_busy)
        self.cancel_button.setEnabled(
            self.is_busy and isinstance(self.job, ReconstructionJob | ProgressJob)
        )
        for name, button in self.diagnostic_buttons.items():
            button.setEnabled(not self.is_busy and DIAGNOSTIC_BUTTONS[name].is_available(self))

    def run(self) -> None:
        """Reconstruct each selected layer in the background."""
        layers = self.layers
        store_paths: list[str | None] = [None] * len(layers)
        if self.region_selector.streams_to_store:
            for index, layer in enumerate(layers):
                store_paths[index] = ask_save_path(self, layer.name, [".ome.zarr"])
                if store_paths[index] is None:
                    return
        self.start_jobs(lambda: list(map(self._create_job, layers, store_paths)))

    @override
    def event(self, event: QEvent | None) -> bool:
        # torch is imported when the pointer first moves over the widget: after opening, before Run.
        hover = Qt.WidgetAttribute.WA_Hover
        if event and event.type() == QEvent.Type.HoverMove and self.testAttribute(hover):
            self.setAttribute(hover, False)
            threading.Thread(target=importlib.import_module, args=["torch"]).start()
        return bool(super().event(event))

    def _describe_inputs(self, layers: list[Image], missing: dict[str, str | None]) -> str:
        if not layers:
            return "Drop a file on napari, or try File > Open Sample > Unrolled CS."
        lines = [f"Layers: {', '.join(layer.name for layer in layers)}"] if len(layers) > 1 else []
        content = get_layer_content(layers[0])
        if isinstance(content, Measurement):
            summary = content.get_summary()
            lines += [f"{label.capitalize()}: {text}" for label, text in summary.items()]
        else:
            lines.append(self.read_form.get_prompt(layers[0], missing))
        return "\n".join(lines)

    def _create_job(self, layer: Image, store_path: str | None = None) -> ReconstructionJob:
        read_options = None
        if not get_layer_content(layer):
            read_options = self.read_form.get_read_options(layer, self.layers)
        parameters = self.form.get_values()
        if store_path:
            parameters["out"] = store_path
        selection = self.region_selector.get_selection(self.viewer, layer)
        return ReconstructionJob(
            self.viewer, layer, self.method.name, parameters, read_options, selection
        )


def create_widget_class(method: Method) -> type[MethodWidget]:
    """Return a widget class for ``method``. napari injects the viewer only into classes."""
    return type(_get_class_name(method), (MethodWidget,), {"method": method})


def _get_class_name(method: Method) -> str:
    return method.name.title().replace("-", "") + "Widget"


def __getattr__(name: str) -> type[MethodWidget]:
    for method in METHODS.values():
        if _get_class_name(method) == name:
            return create_widget_class(method)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
