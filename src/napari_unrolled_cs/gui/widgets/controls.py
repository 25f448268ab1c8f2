"""Factories for small Qt controls, and file dialogs."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QWidget,
)
from superqt import QCollapsible

from napari_unrolled_cs.io.registry import list_array_suffixes

_ZARR_METADATA_NAMES = ("zarr.json", ".zarray", ".zgroup")


def make_text_label(text: str = "") -> QLabel:
    """Return a wrapping, selectable label that never interprets ``text`` as HTML."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    label.setMinimumWidth(1)
    label.setText(text)
    return label


def make_button(text: str, callback: Callable[[], object], tooltip: str) -> QPushButton:
    """Return a button labelled ``text``, with a ``tooltip``, that calls ``callback()``."""
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.clicked.connect(lambda: callback())
    return button


def make_combo_box() -> QComboBox:
    """Return a combo box whose long entries do not widen the dock."""
    combo_box = QComboBox()
    combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo_box.setMinimumContentsLength(8)
    return combo_box


def make_row(*widgets: QWidget) -> QHBoxLayout:
    """Return a horizontal layout of ``widgets``, in which the input fields stretch."""
    layout = QHBoxLayout()
    for widget in widgets:
        layout.addWidget(widget, 0 if isinstance(widget, QLabel | QPushButton) else 1)
    return layout


def make_collapsible(title: str, rows: dict[str, QWidget]) -> tuple[QCollapsible, QFormLayout]:
    """Return a collapsed section, and the layout of its rows.

    Parameters
    ----------
    title
        The text of the section's header.
    rows
        The initial widgets, by label.
    """
    section = QCollapsible(title)
    section.setDuration(0)
    content = QWidget()
    form_layout = QFormLayout(content)
    for label, widget in rows.items():
        form_layout.addRow(label, widget)
    section.addWidget(content)
    for layout in (form_layout, section.layout()):
        assert layout is not None
        layout.setContentsMargins(0, 0, 0, 0)
    return section, form_layout


def ask_save_path(parent: QWidget, name: str, suffixes: list[str]) -> str | None:
    """Return the path that the user selects for saving, or None if the dialog is cancelled.

    The dialog appends the suffix before it checks whether the file exists.

    Parameters
    ----------
    parent
        The parent of the dialog.
    name
        The initial file name.
    suffixes
        The permitted suffixes. The first is the default.
    """
    dialog = QFileDialog(parent, "Export")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setNameFilters([f"*{suffix}" for suffix in suffixes])
    dialog.setDefaultSuffix(suffixes[0])
    dialog.filterSelected.connect(lambda pattern: dialog.setDefaultSuffix(pattern.lstrip("*")))
    dialog.selectFile(name)
    return dialog.selectedFiles()[0] if dialog.exec() else None


def ask_open_paths(parent: QWidget) -> list[Path]:
    """Return the paths that the user selects. The metadata file of a Zarr store selects the store.

    Parameters
    ----------
    parent
        The parent of the dialog.
    """
    patterns = " ".join(f"*{suffix}" for suffix in (".ucs", *list_array_suffixes()))
    name_filter = f"Data ({patterns} {patterns.upper()} {' '.join(_ZARR_METADATA_NAMES)})"
    paths = map(Path, QFileDialog.getOpenFileNames(parent, "Open", "", name_filter)[0])
    return [path.parent if path.name in _ZARR_METADATA_NAMES else path for path in paths]
