"""Plots for the dock widgets."""

import numpy as np
import pyqtgraph
from qtpy.QtGui import QPen
from qtpy.QtWidgets import QWidget


def make_plot(x_label: str = "", y_label: str = "") -> pyqtgraph.PlotWidget:
    """Return an empty, transparent plot with the axis labels ``x_label`` and ``y_label``."""
    plot = pyqtgraph.PlotWidget(background=None)
    plot.setMenuEnabled(False)
    plot.setLabels(bottom=x_label, left=y_label)
    plot.getAxis("bottom").setHeight(36)
    for side in ("bottom", "left"):
        plot.getAxis(side).enableAutoSIPrefix(False)
    return plot


def make_pen(index: int, width: int = 2, dash: list[int] | None = None) -> QPen:
    """Return the pen of a curve.

    Parameters
    ----------
    index
        Selects one of nine hues.
    width
        In pixels.
    dash
        The lengths of the dashes and gaps, or None for a solid line.
    """
    return pyqtgraph.mkPen(pyqtgraph.intColor(2 * index + 1, hues=9), width=width, dash=dash)


def plot_residuals(residuals: list[float]) -> QWidget:
    """Return a logarithmic plot of the fixed-point ``residuals``, one for each iteration."""
    plot = make_plot("Iteration", "Fixed-point residual")
    plot.setFixedHeight(170)
    plot.setLogMode(y=True)
    plot.plot(np.arange(len(residuals)) + 1, np.maximum(residuals, 1e-12), pen=make_pen(0))
    return plot


def plot_splines(splines: list[tuple[np.ndarray, np.ndarray]]) -> QWidget:
    """Return a grid with one plot for each layer, and one curve for each channel.

    Parameters
    ----------
    splines
        The knots and the values of each layer's activations, both ``(channels, knots)``.
    """
    window = pyqtgraph.GraphicsLayoutWidget(size=(760, 560), title="Learned splines")
    for layer_index, (knots, values) in enumerate(splines):
        plot = window.addPlot(*divmod(layer_index, 2), title=f"Layer {layer_index + 1}")
        for channel, curve in enumerate(zip(knots, values, strict=True)):
            plot.plot(*curve, pen=make_pen(channel, width=1))
    return window
