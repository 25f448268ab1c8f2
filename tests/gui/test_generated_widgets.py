"""The forms and buttons of the widgets derive from the declarations."""

from dataclasses import replace

import pytest
from napari.components import ViewerModel

from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import MODALITIES
from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.read_options import ReadOptions
from napari_unrolled_cs.gui.widgets import method as method_module
from napari_unrolled_cs.gui.widgets.importer import ImportWidget

DIAGNOSTIC_BUTTON_TEXTS = {
    "dpu": ["Attention maps"],
    "guided-deep-decoder": ["Gates", "Score at reduced size"],
    "spline-pnp": ["Plot splines"],
}


@pytest.fixture
def create_widget(qtbot):
    """Return a function that instantiates a widget class, for a viewer with no window."""

    def instantiate_widget(widget_class):
        widget = widget_class(ViewerModel())
        qtbot.addWidget(widget)
        return widget

    return instantiate_widget


@pytest.mark.parametrize("name", METHODS)
def test_a_widget_offers_what_its_method_declares(create_widget, name):
    widget = create_widget(method_module.create_widget_class(METHODS[name]))
    assert widget.form.fields.keys() == METHODS[name].parameters.model_fields.keys()
    texts = [button.text() for button in widget.diagnostic_buttons.values()]
    assert texts == DIAGNOSTIC_BUTTON_TEXTS.get(name, [])


def test_a_method_registered_later_gets_a_widget(create_widget):
    METHODS.register(replace(METHODS["linear"], name="new-method", has_gate_maps=True))
    try:
        widget = create_widget(method_module.NewMethodWidget)
    finally:
        METHODS.unregister("new-method")
    assert list(widget.diagnostic_buttons) == ["gates"]


def test_a_modality_registered_later_gets_its_form_fields(create_widget):
    class NewReadOptions(ReadOptions):
        exposure: float | None = declare_option(None, "The exposure time.")

    MODALITIES.register(replace(MODALITIES["degraded"], name="new", read_options=NewReadOptions))
    try:
        import_widget = create_widget(ImportWidget)
        method_widget = create_widget(method_module.LinearWidget)
    finally:
        MODALITIES.unregister("new")
    assert import_widget.modality_selector.findData("new") > 0
    assert "exposure" in import_widget.read_form.fields
    assert "exposure" in method_widget.read_form.fields
