"""The report, the diagnostics and the export of a result."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from napari.layers import Image
from napari.viewer import Viewer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget
from typing_extensions import override

from napari_unrolled_cs.api.diagnostics import added_detail, iterates, uncertainty
from napari_unrolled_cs.api.write import write
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.result import Reconstruction, Report
from napari_unrolled_cs.gui.layers.attributes import LayerData
from napari_unrolled_cs.gui.layers.auxiliary import (
    build_magnitude_layer,
    build_residual_layer,
    build_stack_layer,
)
from napari_unrolled_cs.gui.layers.overlay import transpose_layer
from napari_unrolled_cs.gui.layers.psf import build_psf_layer, describe_psfs, get_psfs
from napari_unrolled_cs.gui.viewer import add_layers
from napari_unrolled_cs.gui.widgets.controls import (
    ask_save_path,
    make_button,
    make_row,
    make_text_label,
)
from napari_unrolled_cs.gui.widgets.panel import LayerPanel
from napari_unrolled_cs.gui.workers.job import Job, ProgressJob
from napari_unrolled_cs.io.layers import (
    METADATA_KEY,
    get_layer_content,
    resolve_content,
    resolve_measurement,
)
from napari_unrolled_cs.io.registry import list_writable_suffixes


class ReportView(QWidget):
    """A report as a table of plain text."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[tuple[str, str]] = []
        self._grid = QGridLayout(self)  # a form layout truncates wrapped text
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setVerticalSpacing(2)
        self._grid.setColumnStretch(1, 1)

    def set_report(self, report: Report | None) -> None:
        """Display ``report``, or nothing if it is None."""
        # Warnings come first, so that they are visible in a small window.
        rows = sorted(report.format_rows() if report else [], key=lambda row: row[0] != "Note")
        if rows == self.rows:
            return
        self.rows = rows
        for child in self.findChildren(QWidget, options=Qt.FindChildOption.FindDirectChildrenOnly):
            child.hide()
            self._grid.removeWidget(child)
            child.deleteLater()
        for row_index, (label, text) in enumerate(rows):
            self._grid.addWidget(QLabel(label), row_index, 0, Qt.AlignmentFlag.AlignTop)
            self._grid.addWidget(make_text_label(text), row_index, 1)
        if report and len(residuals := report.get("certificate", {}).get("residuals", ())) > 1:
            from napari_unrolled_cs.gui.widgets.plots import plot_residuals

            self._grid.addWidget(plot_residuals(residuals), len(rows), 0, 1, 2)


class ResultPanel(LayerPanel):
    """A panel with controls for the most recently selected result.

    Parameters
    ----------
    viewer, introduction
        As in :class:`JobPanel`.
    """

    def __init__(self, viewer: Viewer, introduction: str) -> None:
        super().__init__(viewer, introduction)
        self.result_layer: Image | None = None
        self.report_view = ReportView()
        self.residual_button = make_button(
            "Residual", self._show_residual, "The data minus the result's simulated measurement."
        )
        self.error_button = make_button(
            "Error map", self._show_error_map, "The difference from the reference."
        )
        self.export_button = make_button("Export…", self._ask_export_path, "Save the result.")
        self.psf_button = make_button(
            "PSF", self._show_psf, "The point spread function that was used, and its widths."
        )
        self.uncertainty_button = make_button(
            "Uncertainty",
            lambda: self._show_diagnostic("uncertainty", uncertainty, build_magnitude_layer),
            "The error of the method on simulated measurements of the result.",
        )
        self.added_button = make_button(
            "Added",
            lambda: self._show_diagnostic("added", added_detail, build_magnitude_layer),
            "The null-space component: detail that no measurement supports.",
        )
        self.stages_button = make_button(
            "Stages",
            lambda: self._show_diagnostic("stages", iterates, build_stack_layer),
            "The image after each stage, with a slider.",
        )

    @property
    def result(self) -> Reconstruction | None:
        """The result that ``result_layer`` carries."""
        content = get_layer_content(self.result_layer)
        return content if isinstance(content, Reconstruction) else None

    def add_result_controls(self) -> None:
        """Append the progress bar, the message, the report and its buttons to the column."""
        self.add_widgets(self.progress_bar, self.message, self.report_view)
        self.column.addLayout(
            make_row(self.residual_button, self.error_button, self.psf_button, self.export_button)
        )
        self.column.addLayout(
            make_row(self.uncertainty_button, self.added_button, self.stages_button)
        )

    @override
    def update_controls(self) -> None:
        super().update_controls()
        self.result_layer = self._find_result_layer()
        self.report_view.set_report(self.result.report if self.result else None)
        result = None if self.is_busy else self.result
        self.export_button.setEnabled(result is not None)
        self.residual_button.setEnabled(result is not None)
        self.psf_button.setEnabled(result is not None)
        self.psf_button.setVisible(
            self.result is not None and get_psfs(self.result.measurement) is not None
        )
        self.error_button.setEnabled(
            result is not None and result.measurement.reference is not None
        )
        for button in (self.uncertainty_button, self.added_button, self.stages_button):
            button.setEnabled(result is not None and "misfit" in result.report)

    def resolve_result(self) -> Reconstruction:
        """Return the result with the current transform of its layer, which must exist."""
        result = resolve_content(self.result_layer)
        assert isinstance(result, Reconstruction)
        return result

    def export_result(self, path: str | Path) -> None:
        """Write the result to ``path`` in the background."""
        result = resolve_content(self.result_layer, keep_calibration=True)
        self.start_export(lambda: write(path, result), path)

    def add_result_layers(self, build: Callable[[Reconstruction, str], list[LayerData]]) -> None:
        """Compute layers from the result in the background, and add them.

        Parameters
        ----------
        build
            Takes the result and the name of its layer.
        """
        if self.result_layer is None:
            return
        result = self.resolve_result()
        name = self.result_layer.name
        self.start_job(
            lambda: Job(lambda: build(result, name)),
            functools.partial(self._add_aligned_layers, self.result_layer),
        )

    def _add_aligned_layers(self, result_layer: Image, layer_data: list[LayerData]) -> None:
        """Add ``layer_data``, which has the image's axes, in the axis order of ``result_layer``."""
        axis_order = result_layer.metadata[METADATA_KEY].axis_order
        add_layers(self.viewer, [transpose_layer(each, axis_order) for each in layer_data])

    def _show_psf(self) -> None:
        """Add the PSFs, move the sliders to their centre, and show their widths."""
        if self.result_layer is None:
            return
        measurement = self.resolve_result().measurement
        axis_order = self.result_layer.metadata[METADATA_KEY].axis_order
        layer_data = build_psf_layer(measurement, f"{self.result_layer.name} PSF")
        calibrated = resolve_content(self.result_layer, keep_calibration=True)
        self.show_message(describe_psfs(resolve_measurement(calibrated)))
        (layer,) = add_layers(self.viewer, [transpose_layer(layer_data, axis_order)])
        centre = np.array(layer.data.shape) // 2
        self.viewer.dims.set_point(range(-layer.ndim, 0), layer.data_to_world(centre))

    def _find_result_layer(self) -> Image | None:
        """Return the first result among the active layer, the previous result and the topmost."""
        open_layers = list(self.viewer.layers)  # slicing napari's LayerList is slow
        for layer in [self.viewer.layers.selection.active, self.result_layer, *open_layers[::-1]]:
            if layer in open_layers and isinstance(get_layer_content(layer), Reconstruction):
                return layer
        return None

    def _show_residual(self) -> None:
        self.add_result_layers(
            lambda result, name: [build_residual_layer(result, f"{name} residual")]
        )

    def _show_error_map(self) -> None:
        self.add_result_layers(
            lambda result, name: [build_magnitude_layer(result, f"{name} error", result.error_map)]
        )

    def _show_diagnostic(
        self,
        title: str,
        compute: Callable[..., Array],
        build_layer: Callable[[Reconstruction, str, Array], LayerData],
    ) -> None:
        """Run the cancellable ``compute(result, progress=)``, and add the layer of its output."""
        if self.result_layer is None:
            return
        result = self.resolve_result()
        name = f"{self.result_layer.name} {title}"
        self.start_job(
            lambda: ProgressJob(
                lambda progress: [build_layer(result, name, compute(result, progress=progress))]
            ),
            functools.partial(self._add_aligned_layers, self.result_layer),
        )

    def _ask_export_path(self) -> None:
        layer = self.result_layer
        if layer and (path := ask_save_path(self, layer.name, list_writable_suffixes())):
            self.export_result(path)
