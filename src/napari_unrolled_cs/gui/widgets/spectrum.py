"""The dock widget that plots spectra."""

import html
from pathlib import Path

import numpy as np
import pyqtgraph
from napari.layers import Image, Points, Shapes
from napari.viewer import Viewer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QLabel, QVBoxLayout, QWidget

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.gui.layers.spectra import (
    Spectrum,
    compute_spectra,
    get_band_index,
    label_band_slider,
    list_cube_layers,
)
from napari_unrolled_cs.gui.viewer import connect_layer_events
from napari_unrolled_cs.gui.widgets.controls import (
    ask_save_path,
    make_button,
    make_combo_box,
    make_row,
    make_text_label,
)
from napari_unrolled_cs.gui.widgets.plots import make_pen, make_plot
from napari_unrolled_cs.io.text import write_table

MAX_CURVE_COUNT = 24
REDRAW_DELAY_MS = 30
CSV_COLUMNS = ("layer", "place", "band", "wavelength_nm", "value")


class SpectrumWidget(QWidget):
    """Plots every cube's spectrum under the cursor, or its mean in each point or shape.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari injects by this parameter name.
    """

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.spectra: list[Spectrum] = []
        self._region_layers: list[Points | Shapes | None] = []
        self.region_selector = make_combo_box()
        self.export_button = make_button(
            "Export CSV…", self._ask_export_path, "Save the plotted spectra."
        )
        self.plot = make_plot("Band")
        self.plot.setMinimumHeight(200)
        self.plot.addLegend(offset=(4, 4), labelTextSize="8pt", verSpacing=-6)
        self.message = make_text_label()
        column = QVBoxLayout(self)
        column.addLayout(make_row(QLabel("At"), self.region_selector, self.export_button))
        column.addWidget(self.plot, 1)
        column.addWidget(self.message)

        self._redraw_timer = QTimer(self)  # coalesces bursts of events
        self._redraw_timer.setSingleShot(True)
        self._redraw_timer.timeout.connect(self.update_plot)
        connect_layer_events(napari_viewer, self._update_region_layers)
        for event in (napari_viewer.layers.events, napari_viewer.dims.events.point):
            event.connect(self._schedule_redraw)
        napari_viewer.cursor.events.position.connect(self._handle_cursor_move)
        self.region_selector.currentIndexChanged.connect(lambda _: self._schedule_redraw())
        label_band_slider(napari_viewer)
        self._update_region_layers()

    def update_plot(self) -> None:
        """Compute and plot the spectra.

        The cursor's last spectra remain when it leaves the cubes, so that they can be exported.
        """
        regions = self._region_layers[self.region_selector.currentIndex()]
        cubes = list_cube_layers(self.viewer)
        spectra = compute_spectra(self.viewer, regions)
        if spectra or regions is not None or not cubes:
            self.spectra = spectra
        self.export_button.setEnabled(bool(self.spectra))
        wavelengths = self._find_axis_wavelengths()
        self.plot.clear()
        self.plot.setLabel("bottom", "Band" if wavelengths is None else "Wavelength (nm)")
        for index, spectrum in enumerate(self.spectra[:MAX_CURVE_COUNT]):
            name = spectrum.region_name
            if len(cubes) > 1:
                name = f"{spectrum.layer_name}, {name}"
            is_interpolated = spectrum.wavelengths is None and wavelengths is not None
            pen = make_pen(index, dash=[4, 2] if is_interpolated else None)
            x_values = _compute_x_values(spectrum, wavelengths)
            self.plot.plot(x_values, spectrum.values, pen=pen, name=html.escape(name))
        if self.spectra:
            self._mark_current_band(self.spectra[0], cubes, wavelengths)
        self._show_message(self._get_status(bool(cubes), wavelengths is not None))

    def export_spectra(self, path: str | Path) -> None:
        """Write a CSV file to ``path``, with one row for each band of each spectrum."""
        rows = [
            (
                spectrum.layer_name,
                spectrum.region_name,
                band,
                "" if spectrum.wavelengths is None else spectrum.wavelengths[band].item(),
                value,
            )
            for spectrum in self.spectra
            for band, value in enumerate(spectrum.values.tolist())
        ]
        try:
            write_table(Path(path), [CSV_COLUMNS, *rows])
            self._show_message(f"Wrote {path}")
        except Error as error:
            self._show_message(str(error))

    def _find_axis_wavelengths(self) -> np.ndarray | None:
        for spectrum in self.spectra:
            if spectrum.wavelengths is not None:
                return spectrum.wavelengths
        return None

    def _mark_current_band(
        self, spectrum: Spectrum, cubes: list[Image], wavelengths: np.ndarray | None
    ) -> None:
        """Draw a line at the slider's band, if a cube has the spectrum's name and band count."""
        for cube in cubes:
            if cube.name == spectrum.layer_name and cube.data.shape[-3] == len(spectrum.values):
                x = _compute_x_values(spectrum, wavelengths)[get_band_index(self.viewer, cube)]
                self.plot.addLine(x=x, pen=pyqtgraph.mkPen("#888", style=Qt.PenStyle.DotLine))

    def _get_status(self, has_cubes: bool, has_wavelengths: bool) -> str:
        count = len(self.spectra)
        if not count and has_cubes:
            return "Point at a cube, or choose a layer of points or shapes."
        if not count:
            return "No cube is open."
        if count > MAX_CURVE_COUNT:
            return f"Showing {MAX_CURVE_COUNT} of {count} spectra. The export has them all."
        if has_wavelengths and any(spectrum.wavelengths is None for spectrum in self.spectra):
            return "Dashed cubes have no wavelengths, and are plotted over the same range."
        return ""

    def _show_message(self, text: str) -> None:
        self.message.setText(text)
        self.message.setVisible(bool(text))

    def _schedule_redraw(self) -> None:
        if not self._redraw_timer.isActive():
            self._redraw_timer.start(REDRAW_DELAY_MS)

    def _handle_cursor_move(self) -> None:
        if self.region_selector.currentIndex() == 0:
            self._schedule_redraw()

    def _update_region_layers(self) -> None:
        """List the cursor and the layers of points and shapes, and select a new layer."""
        previous_layers = self._region_layers
        selected = previous_layers[self.region_selector.currentIndex()] if previous_layers else None
        layers = [layer for layer in self.viewer.layers if isinstance(layer, Points | Shapes)]
        selected = next((layer for layer in layers if layer not in previous_layers), selected)
        self._region_layers = [None, *layers]
        self.region_selector.clear()
        self.region_selector.addItems(["Cursor", *(layer.name for layer in layers)])
        index = self._region_layers.index(selected) if selected in self._region_layers else 0
        self.region_selector.setCurrentIndex(index)
        self._schedule_redraw()

    def _ask_export_path(self) -> None:
        if path := ask_save_path(self, "spectra", [".csv"]):
            self.export_spectra(path)


def _compute_x_values(spectrum: Spectrum, axis_wavelengths: np.ndarray | None) -> np.ndarray:
    """Return the spectrum's wavelengths, or else resampled ``axis_wavelengths`` or band indices."""
    if spectrum.wavelengths is not None:
        return spectrum.wavelengths
    band_count = len(spectrum.values)
    if axis_wavelengths is None:
        return np.arange(band_count)
    indices = np.arange(len(axis_wavelengths))
    return np.interp(np.linspace(0, indices[-1], band_count), indices, axis_wavelengths)
