"""Tables of scores, which print and save as CSV."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_unrolled_cs.core.files import PathLike
from napari_unrolled_cs.core.provenance import SourceFile, check_sources_kept
from napari_unrolled_cs.io.sources import as_path
from napari_unrolled_cs.io.text import write_table

SCORE_NAMES = ("time", "misfit", "held_back", "psnr", "ssim", "rmse", "spectral_angle", "qnr")


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of named values, which print as a table.

    Parameters
    ----------
    rows
        The values of each row, by column name. A row may lack some columns.
    """

    rows: list[dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        """The column names, in order of first appearance."""
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def format_cells(self) -> list[list[str]]:
        """Return the rows as text, with floats to four significant digits."""
        return [
            [
                f"{value:.4g}" if isinstance(value := row.get(name, ""), float) else str(value)
                for name in self.columns
            ]
            for row in self.rows
        ]

    @property
    def source_files(self) -> frozenset[SourceFile]:
        """The input files of the rows, which :meth:`write_csv` does not replace."""
        return frozenset()

    def write_csv(self, path: PathLike) -> Path:
        """Write the table with a header row.

        Parameters
        ----------
        path
            The file to write, which is returned.
        """
        check_sources_kept([as_path(path)], self.source_files)
        write_table(
            as_path(path),
            [self.columns, *([row.get(name, "") for name in self.columns] for row in self.rows)],
        )
        return as_path(path)

    def __str__(self) -> str:
        lines = [self.columns, *self.format_cells()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
