"""A read-only table of plain text."""

from collections.abc import Sequence

from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableWidget, QTableWidgetItem

MAX_VISIBLE_ROW_COUNT = 7


class TextTable(QTableWidget):
    """A table whose height fits its rows, up to ``MAX_VISIBLE_ROW_COUNT``.

    Parameters
    ----------
    stretch_first_column
        Whether the first column takes the remaining width. If false, the table scrolls.
    """

    def __init__(self, stretch_first_column: bool = True) -> None:
        super().__init__()
        self._stretch_first_column = stretch_first_column
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setWordWrap(False)
        if row_header := self.verticalHeader():
            row_header.hide()

    def set_contents(self, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Replace the contents.

        Parameters
        ----------
        columns
            The headings.
        rows
            The text of each cell, by row.
        """
        self.clear()
        self.setColumnCount(len(columns))
        self.setRowCount(len(rows))
        self.setHorizontalHeaderLabels(columns)
        for row_index, cells in enumerate(rows):
            for column_index, text in enumerate(cells):
                self.setItem(row_index, column_index, QTableWidgetItem(text))
        header = self.horizontalHeader()
        assert header is not None
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        if self._stretch_first_column:
            header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.resizeRowsToContents()
        height = sum(map(self.rowHeight, range(min(len(rows), MAX_VISIBLE_ROW_COUNT))))
        if (scroll_bar := self.horizontalScrollBar()) and not self._stretch_first_column:
            height += scroll_bar.sizeHint().height()
        self.setFixedHeight(height + header.sizeHint().height() + 2 * self.frameWidth() + 2)
