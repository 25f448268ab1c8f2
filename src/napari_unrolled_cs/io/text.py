"""Text files: numbers in the dialects of editors and spreadsheets, and CSV tables."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import wrap_read_errors, write_atomically
from napari_unrolled_cs.io.contents import FileContents

SUFFIXES = (".csv", ".tsv", ".txt")
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_DATA_ROW_PATTERN = re.compile(
    r'[\s;,"]*([-+]?[.,]?\d[-+.\deE]*|(?i:nan|-?inf))"?( *($|[;,\t])| +"?[-+.\d])'
)
"""A row that starts with a number is data, so that an invalid cell does not make it a header."""
_MISSING_VALUE_PATTERN = re.compile(r'[\s;,"]*(#[A-Z/0]+[!?]?|N/?A|n/a|(?i:null|none))[\s;,"]*')
"""A column that starts with one of these is data too."""
_SKIPPED_LINE_PATTERN = re.compile(
    r'[\s;,"\x1a]*$|\s*(%|#(?!DIV/|N/A|NAME|NULL|NUM!|REF!|VALUE!|###+[;,\t]))'
)
"""Empty rows and comments, but not a spreadsheet's error values, which also start with #."""
_TO_ASCII = str.maketrans({"−": "-", "\xa0": " ", "\u202f": " ", "[": " ", "]": " "})
_GROUPED_INTEGER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPING_SPACE_PATTERN = re.compile(r"(?<=\d)[\xa0\u202f\u2009](?=\d{3}(?!\d))")
"""The no-break and thin spaces with which French and Nordic spreadsheets group thousands."""
_FORMULA_PREFIXES = ("=", "+", "-", "@")


class _Line(NamedTuple):
    number: int
    text: str


def is_numeric_text(text: str) -> bool:
    """Return whether ``text`` consists of numbers, and so cannot name a file or a variable."""
    return bool(re.fullmatch(r"[-+−\d\s.,;:eE\[\]()]*", text) and re.search(r"(?<![eE])\d", text))


def read_table(path: Path) -> FileContents:
    """Read the file at ``path`` with :func:`parse_table`."""
    return FileContents({"": parse_table(_read_text(path), str(path))})


def read_list(path: Path) -> np.ndarray:
    """Read the file at ``path`` with :func:`parse_list`."""
    return parse_list(_read_text(path), str(path))


def parse_list(text: str, source: str) -> np.ndarray:
    """Parse one row or one column of numbers into a float64 vector.

    Parameters
    ----------
    text
        The numbers, optionally in parentheses. In a column, a comma is a decimal mark.
    source
        The origin of the text, for error messages.
    """
    if tuple_match := re.fullmatch(r"\s*\(([^()]*)\)\s*", text):
        text = tuple_match[1]
    table = parse_table(text, source, is_column=True)
    if min(table.shape) > 1:
        first_line = _split_lines(text)[-len(table)]
        raise _make_line_error(first_line, source, "Give one column or one row of numbers.")
    return table.ravel()


def parse_table(text: str, source: str, is_column: bool = False) -> np.ndarray:
    """Parse rows of numbers into a float64 array of shape ``(rows, columns)``.

    Parameters
    ----------
    text
        The table. Titles and headers above it, and empty rows and columns, are skipped.
    source
        The origin of the text, for error messages.
    is_column
        Whether one comma in each line is a decimal mark, where it could also be a delimiter.
    """
    header_line, lines = _split_header(_split_lines(text), source)
    header = header_line.text if header_line else ""
    delimiter = _detect_delimiter([line.text.strip(" \t;,") for line in lines])
    if delimiter in (" ", None) and _has_empty_csv_cell(lines):
        delimiter = ","
    if delimiter is None and not is_column and not header:
        raise _make_line_error(
            lines[0],
            source,
            "Is that one number or two? Write decimals with a point, "
            "or put semicolons between columns.",
        )
    delimiter = delimiter or (" " if is_column or "," not in header else ",")
    rows = [_split_cells(line.text, delimiter) for line in lines]
    if header_line and _resembles_data(_split_cells(header, delimiter), rows[0], delimiter):
        advice = "Correct its first cell if it is data, or delete it if it is a header."
        raise _make_line_error(header_line, source, advice)
    rows = _drop_empty_columns(lines, rows, source)
    if _has_pandas_labels(rows):
        lines = lines[1:]
        rows = [row[1:] for row in rows[1:]]
    _check_cells(lines, rows, source)
    _check_digit_grouping(lines, rows, delimiter, source)
    table = np.array([[cell.replace(",", ".") for cell in row] for row in rows], float)
    if min(table.shape) > 2 and np.array_equal(table[0], np.arange(table.shape[1])):
        advice = "It may number the columns: delete it, or save the table as .npy."
        raise _make_line_error(lines[0], source, advice)
    return table


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file atomically.

    Parameters
    ----------
    path
        The file.
    rows
        The cells. Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        csv.writer(file).writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell


def _read_text(path: Path) -> str:
    with wrap_read_errors(path, "text"):
        # Another encoding affects only titles and headers, which are skipped.
        return path.read_text(encoding="utf-8-sig", errors="replace")


def _split_lines(text: str) -> list[_Line]:
    text = _GROUPING_SPACE_PATTERN.sub("", text)
    lines = enumerate(text.translate(_TO_ASCII).splitlines(), start=1)
    return [_Line(number, line) for number, line in lines if not _SKIPPED_LINE_PATTERN.match(line)]


def _split_header(lines: list[_Line], source: str) -> tuple[_Line | None, list[_Line]]:
    """Return the last line above the data, if there is one, and the data lines."""
    for index, line in enumerate(lines):
        if _DATA_ROW_PATTERN.match(line.text) or _MISSING_VALUE_PATTERN.fullmatch(line.text):
            return lines[index - 1] if index else None, lines[index:]
    raise Error(
        f"There are no rows of numbers in {source}. "
        "Save them as UTF-8 text, without units or a column of names."
    )


def _detect_delimiter(lines: list[str]) -> str | None:
    """Return the delimiter, or None if each line may be two integers or one decimal with a comma."""
    body = "\n".join(lines)
    for delimiter in ";\t|":
        if delimiter in body:
            return delimiter
    if re.search(r'[\d"] +[-+.\d"]', body):
        return " "
    comma_counts = [line.count(",") for line in lines]
    if len(lines) < 2 or max(comma_counts) != 1 or re.search(r'\.|, |,[-+"]|",', body):
        return ","
    return " " if not min(comma_counts) or re.search(r',0\d|"', body) else None


def _has_empty_csv_cell(lines: list[_Line]) -> bool:
    """Return whether ``lines`` are two columns of integers, of which some are empty."""
    matches = [re.fullmatch(r"([-+]?\d+)?,([-+]?\d+)?", line.text.strip()) for line in lines]
    return all(matches) and not all(all(match.groups()) for match in matches if match)


def _split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        cells = [cell.strip('"') for cell in re.findall(r'"[^"]+"|[^\s"]+', line.strip(" \t;,"))]
    elif '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(delimiter)
    return [cell.strip(" \t;").rstrip(",") for cell in cells]


def _resembles_data(header: list[str], first_row: list[str], delimiter: str) -> bool:
    """Return whether ``header`` would be a data row but for its first cell."""
    min_cell_count = 3 if delimiter == " " else 2
    return len(header) == len(first_row) >= min_cell_count and all(
        map(_NUMBER_PATTERN.fullmatch, header[1:])
    )


def _drop_empty_columns(lines: list[_Line], rows: list[list[str]], source: str) -> list[list[str]]:
    columns = sorted({column for row in rows for column, cell in enumerate(row) if cell})
    for line, row in zip(lines, rows, strict=True):
        if len(row) <= columns[-1]:
            raise _make_line_error(line, source, "Give rows of numbers, all of one length.")
    return [[row[column] for column in columns] for row in rows]


def _has_pandas_labels(rows: list[list[str]]) -> bool:
    """Return whether rows and columns are numbered from 0 around an empty corner cell."""
    row_labels = list(map(str, range(len(rows) - 1)))
    column_labels = list(map(str, range(len(rows[0]) - 1)))
    return (
        bool(row_labels and column_labels)
        and rows[0] == ["", *column_labels]
        and [row[0] for row in rows[1:]] == row_labels
    )


def _check_cells(lines: list[_Line], rows: list[list[str]], source: str) -> None:
    """Raise an error unless all cells are numbers with one kind of decimal mark."""
    last_line_by_mark: dict[str, _Line] = {}
    for line, row in zip(lines, rows, strict=True):
        for cell in row:
            if not _NUMBER_PATTERN.fullmatch(cell):
                subject = repr(cell[:20]) if cell else "An empty cell"
                raise _make_line_error(line, source, f"{subject} is not a plain number.")
        last_line_by_mark |= {mark: line for mark in ".," if mark in "".join(row)}
    if len(last_line_by_mark) > 1:
        advice = "Points and commas are mixed. Save it without thousands separators."
        raise _make_line_error(last_line_by_mark[","], source, advice)


def _check_digit_grouping(
    lines: list[_Line], rows: list[list[str]], delimiter: str, source: str
) -> None:
    """Raise an error if the points or commas of a column may all be thousands separators."""
    entries = [[(line, cell) for cell in row] for line, row in zip(lines, rows, strict=True)]
    cells = [cell for row in rows for cell in row]
    marked_cells = [cell for cell in cells if not cell.lstrip("+-").isdigit()]
    has_ungrouped_thousands = any(re.fullmatch(r"[-+]?\d{4,}", cell) for cell in cells)
    if has_ungrouped_thousands or not all(map(_GROUPED_INTEGER_PATTERN.fullmatch, marked_cells)):
        return
    for column in entries if len(rows) == 1 else zip(*entries, strict=True):
        candidates = [entry for entry in column if _GROUPED_INTEGER_PATTERN.fullmatch(entry[1])]
        if not candidates:
            continue
        line, cell = candidates[0]
        # Semicolons imply decimal commas, and commas between cells imply decimal points.
        if "," in cell:
            is_ambiguous = delimiter != ";"
        else:
            has_integers = len(candidates) < len(column)
            is_unquoted_csv = delimiter == "," and len(rows[0]) > 1 and '"' not in line.text
            is_ambiguous = delimiter == ";" or (has_integers and not is_unquoted_csv)
        if is_ambiguous:
            advice = (
                f"{cell!r} may be a decimal, or an integer with a thousands separator. Save the "
                "numbers without separators, or with other than three decimals."
            )
            raise _make_line_error(line, source, advice)


def _make_line_error(line: _Line, source: str, advice: str) -> Error:
    return Error(f"Line {line.number} of {source} is {line.text[:40]!r}. {advice}")
