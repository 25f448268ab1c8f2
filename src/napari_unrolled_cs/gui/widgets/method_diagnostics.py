"""The buttons for the diagnostics that a method can declare."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt

from napari_unrolled_cs.api.reconstruct import attention_maps, wald_scores
from napari_unrolled_cs.core.method import Method, SplineCurves
from napari_unrolled_cs.core.modality import MODALITIES, get_modality
from napari_unrolled_cs.core.result import Report
from napari_unrolled_cs.gui.layers.auxiliary import build_attention_layers, build_gate_layers
from napari_unrolled_cs.gui.workers.job import Job

if TYPE_CHECKING:
    from napari_unrolled_cs.gui.widgets.method import MethodWidget


@dataclass(frozen=True)
class DiagnosticButton:
    """The declaration of a button of a method's widget."""

    text: str
    tooltip: str
    show: Callable[["MethodWidget"], None]
    is_offered: Callable[[Method], bool]
    """Whether a method's widget has the button."""
    is_available: Callable[["MethodWidget"], bool]
    """Whether the button is enabled while no job is running."""


def _show_attention_maps(widget: "MethodWidget") -> None:
    widget.add_result_layers(
        lambda result, name: build_attention_layers(
            result, f"{name} attention", attention_maps(result)
        )
    )


def _show_splines(widget: "MethodWidget") -> None:
    """Plot the splines of the selected weights or, by default, of those of the last run."""
    from napari_unrolled_cs.gui.widgets.plots import plot_splines

    def open_window(splines: SplineCurves) -> None:
        widget.plot_window = plot_splines(splines)
        widget.plot_window.setParent(widget, Qt.WindowType.Window)
        widget.plot_window.show()

    load_splines = widget.method.load_splines
    assert load_splines is not None
    result = widget.own_result
    default_weights = result.report["weights"] if result else widget.method.weights[0]
    weights = widget.form.get_values().get("weights", default_weights)
    widget.start_job(lambda: Job(lambda: load_splines(weights)), open_window)


def _show_wald_scores(widget: "MethodWidget") -> None:
    def show_scores(scores: Report) -> None:
        lines = [f"{label}: {text}" for label, text in scores.format_rows()]
        widget.show_message("\n".join(["At reduced resolution:", *lines]))

    result = widget.resolve_result()
    widget.start_job(lambda: Job(lambda: wald_scores(result)), show_scores)


def _accepts_only_reducible_modalities(method: Method) -> bool:
    """Return whether every modality that ``method`` accepts supports Wald's protocol."""
    return all(
        modality.reduce_resolution
        for modality in MODALITIES.values()
        if method.accepts_type(modality.measurement_type)
    )


def _has_reducible_result(widget: "MethodWidget") -> bool:
    result = widget.result
    return result is not None and get_modality(result.measurement).reduce_resolution is not None


DIAGNOSTIC_BUTTONS = {
    "attention": DiagnosticButton(
        text="Attention maps",
        tooltip="The attention that each pixel receives.",
        show=_show_attention_maps,
        is_offered=lambda method: method.has_attention_maps,
        is_available=lambda widget: widget.own_result is not None,
    ),
    "splines": DiagnosticButton(
        text="Plot splines",
        tooltip="The denoiser's learned activations.",
        show=_show_splines,
        is_offered=lambda method: method.load_splines is not None,
        is_available=lambda _: True,
    ),
    "gates": DiagnosticButton(
        text="Gates",
        tooltip="The weights that the guide puts on the decoder's features.",
        show=lambda widget: widget.add_result_layers(build_gate_layers),
        is_offered=lambda method: method.has_gate_maps,
        is_available=lambda widget: widget.result is not None and bool(widget.result.gates),
    ),
    "wald": DiagnosticButton(
        text="Score at reduced size",
        tooltip="Reconstruct a downsampled copy, with the data as its ground truth.",
        show=_show_wald_scores,
        is_offered=_accepts_only_reducible_modalities,
        is_available=_has_reducible_result,
    ),
}
