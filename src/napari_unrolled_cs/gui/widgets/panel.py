"""The base classes of the dock widgets."""

from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any

from napari.layers import Image
from napari.viewer import Viewer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QComboBox,
    QFrame,
    QLabel,
    QProgressBar,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)
from typing_extensions import override

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import Method, list_methods
from napari_unrolled_cs.gui.reader import read_layers
from napari_unrolled_cs.gui.viewer import add_layers, connect_layer_events
from napari_unrolled_cs.gui.widgets.controls import (
    ask_open_paths,
    make_button,
    make_combo_box,
    make_row,
    make_text_label,
)
from napari_unrolled_cs.gui.widgets.forms import OptionsForm
from napari_unrolled_cs.gui.workers.job import Job
from napari_unrolled_cs.io.layers import get_layer_content, resolve_measurement


class LayerPriority(IntEnum):
    """The suitability of a layer as the input of a panel."""

    EXCLUDED = 0
    ACCEPTED = 1
    PREFERRED = 2
    """Such a layer is selected as soon as it is added."""


class JobPanel(QScrollArea):
    """A scrolling column that runs one job at a time, with a progress bar and a message.

    Parameters
    ----------
    viewer
        The viewer that the panel is docked in.
    introduction
        The text at the top.
    """

    def __init__(self, viewer: Viewer, introduction: str) -> None:
        super().__init__()
        self.viewer = viewer
        self.job: Job | None = None
        self._on_success: Callable[[Any], object] | None = None
        self.progress_bar = QProgressBar()
        self.progress_bar.hide()
        self.message = make_text_label()
        self.message.hide()
        self.introduction = make_text_label(introduction)
        content = QWidget()
        self.column = QVBoxLayout(content)
        self.column.addWidget(self.introduction)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumSize(320, 260)  # keeps Run visible beside other dock widgets

    @property
    def is_busy(self) -> bool:
        """Whether a job is running."""
        return self.job is not None and self.job.running

    def update_controls(self) -> None:
        """Update the controls to match the layers and the job."""

    def add_widgets(self, *widgets: QWidget) -> None:
        """Append ``widgets`` to the column."""
        for widget in widgets:
            self.column.addWidget(widget)

    def show_message(self, text: str, is_error: bool = False) -> None:
        """Show ``text``, in red if ``is_error``. Empty text hides the message."""
        self.message.setText(text)
        self.message.setStyleSheet("color: #f0655a" if is_error else "")
        self.message.setVisible(bool(text))

    def start_job(
        self, create_job: Callable[[], Job], on_success: Callable[[Any], object] | None = None
    ) -> None:
        """Start a job, unless one is running. Its errors appear as the message.

        Parameters
        ----------
        create_job
            Returns the job. It may raise ``Error`` for invalid input.
        on_success
            Receives the result on the main thread.
        """
        if self.is_busy:
            return
        self.show_message("")
        try:
            job = create_job()
        except Error as error:
            self._show_error(str(error))
            return
        self.job = job
        self._on_success = on_success
        # Only bound methods are connected, since Qt disconnects those when the dock is closed.
        job.progressed.connect(self._show_progress)
        job.failed.connect(self._show_error)
        job.finished.connect(self._release_job)
        job.succeeded.connect(self._handle_success)
        self.progress_bar.setRange(0, 0)
        self.progress_bar.show()
        job.start()
        self.update_controls()

    def cancel_job(self) -> None:
        """Request that the running job stops."""
        if self.job:
            self.job.cancel()

    def open_files(self, *paths: str | Path) -> None:
        """Read ``paths`` in the background, and add their layers."""
        self.start_job(
            lambda: Job(lambda: read_layers(list(map(str, paths)), require_signature=False)),
            lambda layer_data: add_layers(self.viewer, layer_data),
        )

    def start_export(self, write: Callable[[], object], path: str | Path) -> None:
        """Call ``write`` in the background, and then report that ``path`` was written."""
        self.start_job(lambda: Job(write), lambda _: self.show_message(f"Wrote {path}"))

    def _show_progress(self, done: int, total: int) -> None:
        self.progress_bar.setRange(0, total)
        self.progress_bar.setValue(done)

    def _handle_success(self, result: object) -> None:
        if self._on_success:
            self._on_success(result)

    def _show_error(self, text: str) -> None:
        self.show_message(text, is_error=True)

    def _release_job(self) -> None:
        self.progress_bar.hide()
        self.job = None
        self._on_success = None
        self.update_controls()


class LayerPanel(JobPanel):
    """A panel whose input is an image layer.

    Parameters
    ----------
    viewer, introduction
        As in :class:`JobPanel`.
    input_label
        The label of the layer selector.
    """

    def __init__(self, viewer: Viewer, introduction: str, input_label: str = "Data") -> None:
        super().__init__(viewer, introduction)
        self.layer_selector = make_combo_box()
        self.open_button = make_button(
            "Open…",
            self._ask_open_files,
            "Open a file, also a .npy or .tif, or a store by its zarr.json.",
        )
        self.column.addLayout(make_row(QLabel(input_label), self.layer_selector, self.open_button))
        self._input_layers: list[Image] = []

    @property
    def layer(self) -> Image | None:
        """The selected input."""
        index = self.layer_selector.currentIndex()
        return self._input_layers[index] if 0 <= index < len(self._input_layers) else None

    @layer.setter
    def layer(self, layer: Image) -> None:
        self.layer_selector.setCurrentIndex(self._input_layers.index(layer))

    def connect_viewer(self) -> None:
        """End the column, and start tracking the layers. Subclasses call this last."""
        self.column.addStretch()
        connect_layer_events(self.viewer, self._update_input_layers)
        self.viewer.layers.selection.events.active.connect(self.update_controls)
        self.layer_selector.currentIndexChanged.connect(lambda _: self.update_controls())
        self._update_input_layers()

    def get_layer_priority(self, layer: Image) -> LayerPriority:
        """Return the suitability of ``layer`` as the input."""
        return LayerPriority.ACCEPTED

    @override
    def update_controls(self) -> None:
        self.open_button.setEnabled(not self.is_busy)

    def _update_input_layers(self) -> None:
        """List the suitable layers, and select the last new one that is preferred."""
        selected = self.layer
        previous_layers = self._input_layers
        self._input_layers = [
            layer
            for layer in self.viewer.layers
            if isinstance(layer, Image) and self.get_layer_priority(layer)
        ]
        new_preferred_layers = [
            layer
            for layer in self._input_layers
            if layer not in previous_layers
            and self.get_layer_priority(layer) is LayerPriority.PREFERRED
        ]
        if new_preferred_layers:
            selected = new_preferred_layers[-1]
        elif selected not in self._input_layers:
            selected = max(self._input_layers, key=self.get_layer_priority, default=None)
        self.layer_selector.blockSignals(True)
        self.layer_selector.clear()
        self.layer_selector.addItems([layer.name for layer in self._input_layers])
        self.layer_selector.setCurrentIndex(self._input_layers.index(selected) if selected else -1)
        self.layer_selector.blockSignals(False)
        for form in self.findChildren(OptionsForm):
            form.refresh_choices()
        self.update_controls()

    def _ask_open_files(self) -> None:
        if paths := ask_open_paths(self):
            self.open_files(*paths)


class MeasurementPanel(LayerPanel):
    """A panel whose input is a measurement, or the measurement of a result.

    Parameters
    ----------
    viewer, introduction
        As in :class:`JobPanel`.
    """

    def __init__(self, viewer: Viewer, introduction: str) -> None:
        super().__init__(viewer, introduction)
        self.layer_selector.setToolTip(
            "A measurement or a result. For raw data, run a method on them first."
        )

    @override
    def get_layer_priority(self, layer: Image) -> LayerPriority:
        content = get_layer_content(layer)
        if content is None:
            return LayerPriority.EXCLUDED
        if isinstance(content, Measurement):
            return LayerPriority.PREFERRED
        return LayerPriority.ACCEPTED

    def list_applicable_methods(self) -> list[Method]:
        """Return the methods that accept the selected measurement, best first."""
        return list_methods(resolve_measurement(self.layer)) if self.layer else []


def set_method_choices(combo_box: QComboBox, methods: list[Method]) -> None:
    """List ``methods`` in ``combo_box``. The selection is kept if the list is unchanged."""
    current_names = [combo_box.itemData(index) for index in range(combo_box.count())]
    if current_names != [method.name for method in methods]:
        combo_box.clear()
        for method in methods:
            combo_box.addItem(method.title, method.name)
