"""Numbers in the dialects of editors and spreadsheets, and text that must stay text."""

import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import napari_unrolled_cs as ucs
from napari_unrolled_cs.io import text

TABLES = arrays(
    float, array_shapes(min_dims=2, max_dims=2, max_side=5), elements=st.floats(-1e20, 1e20)
)


@given(
    TABLES,
    st.sampled_from(
        [(",", "."), (", ", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), ("   ", ",")]
    ),
    st.sampled_from(
        ["", "Run 7, camera B\n", "a;b;c\n", "# made by hand\n", "sep=;\n", "2024-05-01 run\n\n"]
    ),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", ";;\n"]),
    st.booleans(),
)
def test_any_dialect_gives_the_table(table, punctuation, title, ending, quoted):
    separator, decimal = punctuation
    assume(table.shape[1] > 1 or decimal == ".")  # one column with commas can be two columns
    cells = [[f"{value:.17e}".replace(".", decimal) for value in row] for row in table]
    rows = [separator.join(f'"{cell}"' if quoted else cell for cell in row) for row in cells]
    if table.shape[1] > 2 and np.array_equal(table[0], np.arange(table.shape[1])):
        return
    ending = ending if separator == ";" else ending.replace(";", "")
    np.testing.assert_array_equal(text.parse_table(title + ending.join(rows) + ending, "t"), table)


@given(st.text('0123456789.,;\t \n\r"-+eEna#|()\x00', max_size=40) | st.text(max_size=20))
def test_any_text_parses_or_raises_error(content):
    for parse in (text.parse_table, text.parse_list):
        try:
            assert parse(content, "t").size
        except ucs.Error as error:
            assert "in t" in str(error) or "of t" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    "content",
    [
        b"1,0,1,0\n0,1,1,0\n1,1,0,1\n",
        "Größe in µm\r\n1;0;1;0\r\n0;1;1;0\r\n1;1;0;1\r\n".encode("cp1252"),
        b",0,1,2,3\n0,1,0,1,0\n1,0,1,1,0\n2,1,1,0,1\n",
        b";;\n;1;0;1;0;\n;0;1;1;0;\n;1;1;0;1;\n",
        b"[[1 0 1 0]\n [0 1 1 0]\n [1 1 0 1]]",
    ],
)
def test_a_matrix_from_a_spreadsheet(tmp_path, content):
    (tmp_path / "phi.csv").write_bytes(content)
    (tmp_path / "y.txt").write_text("Readings\n1,5\n2,25\n3,5\n")
    measurement = ucs.read(tmp_path / "y.txt", matrix=tmp_path / "phi.csv")
    np.testing.assert_array_equal(measurement.matrix, [[1, 0, 1, 0], [0, 1, 1, 0], [1, 1, 0, 1]])
    np.testing.assert_array_equal(measurement.data.ravel(), [1.5, 2.25, 3.5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1;2;3\n4;;6\n", "Line 2"),
        ("1,2,3\n4,5\n", "Line 2"),
        ("n/a,2,3\n4,5,6\n", "Line 1.*first cell"),
        ("#DIV/0!;2\n4;5\n", "Line 1"),
        ("1;(2)\n4;5\n", r"'\(2\)' is not a plain number"),
        ("1.5;2\n4;1,000\n", "Line 2.*thousands"),
        ("a;\n\x1f", "no rows of numbers"),
        ("1,5\n2,25\n", "one number or two"),
        ("NaN,2\n3,4\n", "Line 1"),
        (";2;3\n4;5;6\n", "Line 1"),
        ("1.234,5;2\n3;4\n", "Line 1"),
        ("1 234,5;2\n3;4\n", "Line 1"),
        ('counts\n950\n"1,823"\n', "Line 3.*thousands"),
        ("1,823\t12,036\n", "thousands"),
        ("950;1.823\n", "thousands"),
        ("950\n1.823\n", "Line 2.*thousands"),
        ('"1 823"\n"2 464"\n', "Line 1"),
        ("a,b\n,1823\n1987,12036\n", "Line 2.*empty cell"),
        ("counts\n#DIV/0!\n1823\n", "Line 2"),
        ("counts\nn/a\n1823\n", "Line 2"),
        ("0,1,2\n1,0,0\n0,1,0\n", "number the columns"),
        ("1.5,2\n3,4\nTotal,6\n", "Line 3"),
    ],
)
def test_an_ambiguous_table_names_its_line(content, message):
    with pytest.raises(ucs.Error, match=message):
        text.parse_table(content, "t")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1\u202f823\n2\xa0464\n", [1823, 2464]),
        ("1,823;2\n", [1.823, 2]),
        ("1.823,2\n", [1.823, 2]),
        ("1.823\n2.464\n", [1.823, 2.464]),
        ("1,823\t0,5\n", [1.823, 0.5]),
    ],
)
def test_three_digits_after_a_mark_are_read_if_unambiguous(content, expected):
    assert text.parse_table(content, "t").ravel().tolist() == expected


def test_formulas_and_markup_stay_text(tmp_path, cube_result):
    text.write_table(tmp_path / "t.csv", [["=1+1", " @x", "-a", -1.5, 'a,"b"\nc']])
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["'=1+1", "' @x", "'-a", "-1.5", 'a,"b"\nc']]
    cube_result.report["notes"].append(note := "</Description><b>&amp;]]>\x01")
    try:
        ucs.write(tmp_path / "c.ome.tif", cube_result)
    finally:
        cube_result.report["notes"].pop()
    with tifffile.TiffFile(tmp_path / "c.ome.tif") as file:
        description = ElementTree.fromstring(file.ome_metadata).findtext(".//{*}Description")
    assert json.loads(description)["report"]["notes"][-1] == note
