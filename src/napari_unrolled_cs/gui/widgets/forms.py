"""Forms that are generated from option declarations."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from magicgui import widgets
from napari.layers import Image, Labels
from napari.viewer import Viewer
from pydantic.fields import FieldInfo
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QApplication,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from napari_unrolled_cs.core.options import Options
from napari_unrolled_cs.gui.widgets.controls import make_collapsible, make_combo_box

ChoiceProvider = Callable[[], list[str]]
"""Returns the names that a field currently offers."""

_ACRONYMS = ("psf",)


class SourceField(QWidget):
    """An editable combo box with a browse button, for a name, a layer or a path.

    Parameters
    ----------
    list_choices
        Returns the names to offer.
    viewer
        If present, its image and labels layers are offered too.
    selects_directory
        Whether the button browses for a directory instead of a file.
    """

    def __init__(
        self,
        list_choices: ChoiceProvider = list,
        viewer: Viewer | None = None,
        selects_directory: bool = False,
    ) -> None:
        super().__init__()
        self.native = self  # the attribute through which magicgui's editors expose their QWidget
        self._list_choices = list_choices
        self._viewer = viewer
        self._selects_directory = selects_directory
        self.combo_box = make_combo_box()
        self.combo_box.setEditable(True)
        self.combo_box.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        if popup := self.combo_box.view():
            popup.setTextElideMode(Qt.TextElideMode.ElideLeft)
        browse_button = QToolButton()
        browse_button.setText("…")
        browse_button.clicked.connect(self._browse_path)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.combo_box, 1)
        layout.addWidget(browse_button)
        self.refresh_choices()

    @property
    def value(self) -> str | Image | Labels:
        """The layer that the text names, or else the text."""
        text = self.combo_box.currentText().strip()
        return text if text in self._list_choices() else self._get_layers().get(text, text)

    @value.setter
    def value(self, text: str) -> None:
        self.combo_box.setEditText(text)

    def refresh_choices(self) -> None:
        """List the current names and layers, and keep the text."""
        text = self.combo_box.currentText()
        self.combo_box.clear()
        self.combo_box.addItems([*self._list_choices(), *self._get_layers()])
        self.value = text

    def _get_layers(self) -> dict[str, Image | Labels]:
        layers = self._viewer.layers if self._viewer else ()
        return {layer.name: layer for layer in layers if isinstance(layer, Image | Labels)}

    def _browse_path(self) -> None:
        if self._selects_directory:
            path = QFileDialog.getExistingDirectory(self, "Choose a directory")
        else:
            path = QFileDialog.getOpenFileName(self, "Choose a file")[0]
        if path:
            self.value = path


class OptionsForm(QWidget):
    """A form with one row for each option. An empty field selects the default.

    Parameters
    ----------
    model
        The declarations of the options.
    viewer
        Its layers are offered for options that take an array.
    excluded
        The options that get no row.
    choices
        Replaces the declared choices of file options, by option name.
    expanded
        The advanced options to put outside the collapsed section.
    advanced_title
        The title of the collapsed section of advanced options.
    """

    def __init__(
        self,
        model: type[Options],
        viewer: Viewer,
        *,
        excluded: Collection[str] = (),
        choices: Mapping[str, ChoiceProvider] | None = None,
        expanded: Collection[str] = (),
        advanced_title: str = "More options",
    ) -> None:
        super().__init__()
        self.fields: dict[str, Any] = {}
        self._labels: dict[str, QLabel] = {}
        self._hidden_names: set[str] = set()
        self.advanced_section, advanced_layout = make_collapsible(advanced_title, {})
        basic_layout = QFormLayout()
        options = model.model_fields
        for name in sorted(options, key=lambda name: not _get_metadata(options[name])["file"]):
            if name in excluded:
                continue
            metadata = _get_metadata(options[name])
            list_choices = (choices or {}).get(name, metadata["choices"].copy)
            editor = _create_editor(options[name], list_choices, viewer)
            editor.native.setToolTip(options[name].description)
            editor.native.setMinimumWidth(60)  # otherwise the longest label widens the dock
            self.fields[name] = editor
            self._labels[name] = QLabel(_format_label(name))
            is_collapsed = metadata["advanced"] and name not in expanded
            row_layout = advanced_layout if is_collapsed else basic_layout
            row_layout.addRow(self._labels[name], editor.native)
        self._basic_layout = basic_layout
        self._advanced_layout = advanced_layout
        self._promoted_names: list[str] = []
        self._initial_values = {name: editor.value for name, editor in self.fields.items()}
        column = QVBoxLayout(self)
        column.addLayout(basic_layout)
        column.addWidget(self.advanced_section)
        self.advanced_section.setVisible(advanced_layout.rowCount() > 0)
        for layout in (column, basic_layout):
            layout.setContentsMargins(0, 0, 0, 0)

    def get_values(self) -> dict[str, Any]:
        """Return the unvalidated values that differ from their defaults, by option name."""
        values = {name: editor.value for name, editor in self.fields.items()}
        return {
            name: value.strip() if isinstance(value, str) else value
            for name, value in values.items()
            if name not in self._hidden_names
            and value != self._initial_values[name]
            and str(value).strip()
        }

    def set_visible_options(self, names: Collection[str]) -> None:
        """Show only the options in ``names``. The values of the others are ignored."""
        self._hidden_names = self.fields.keys() - set(names)
        for name, editor in self.fields.items():
            for widget in (self._labels[name], editor.native):
                widget.setVisible(name in names)

    def promote_options(self, names: Sequence[str]) -> None:
        """Move the advanced options ``names`` out of the collapsed section, and earlier ones back."""
        if list(names) == self._promoted_names:
            return
        for moved_names, source, target in (
            (self._promoted_names, self._basic_layout, self._advanced_layout),
            (names, self._advanced_layout, self._basic_layout),
        ):
            for name in moved_names:
                row = (self._labels[name], self.fields[name].native)
                for widget in row:
                    source.removeWidget(widget)
                target.addRow(*row)
        self._promoted_names = list(names)

    def refresh_choices(self) -> None:
        """List the current names and layers in every source field."""
        for editor in self.fields.values():
            if isinstance(editor, SourceField):
                editor.refresh_choices()


def refresh_all_forms() -> None:
    """Refresh the choices of every open form, for example after weights were written."""
    for widget in QApplication.allWidgets():
        if isinstance(widget, OptionsForm):
            widget.refresh_choices()


def _format_label(name: str) -> str:
    return name.upper() if name in _ACRONYMS else name.replace("_", " ").capitalize()


def _get_metadata(option: FieldInfo) -> dict[str, Any]:
    assert isinstance(option.json_schema_extra, dict)
    return option.json_schema_extra


def _create_editor(option: FieldInfo, list_choices: ChoiceProvider, viewer: Viewer) -> Any:
    annotation = option.annotation
    default = option.default
    if _get_metadata(option)["file"]:
        accepts_layer = annotation is Any
        source_field = SourceField(list_choices, viewer if accepts_layer else None)
        source_field.value = default or ""
        if text_input := source_field.combo_box.lineEdit():
            text_input.setPlaceholderText("layer or file" if accepts_layer else "auto")
        return source_field
    if get_origin(annotation) is Literal:
        return widgets.ComboBox(choices=get_args(annotation), value=default)
    if [get_origin(member) or member for member in get_args(annotation)] == [Literal, type(None)]:
        values = get_args(get_args(annotation)[0])
        return widgets.ComboBox(choices=[("auto", ""), *((str(each), each) for each in values)])
    if annotation is bool:
        return widgets.CheckBox(value=default)
    if annotation == bool | None:
        return widgets.ComboBox(choices=[("auto", ""), ("yes", "yes"), ("no", "no")])
    # Numbers are entered as text: a spin box would round 1e-6 and clamp 1e6.
    default_text = "" if default is None else str(default)
    line_edit = widgets.LineEdit(value=default_text)
    line_edit.native.setPlaceholderText(default_text or _get_metadata(option)["placeholder"])
    return line_edit
