"""Random tables in random dialects come back as they were written."""

import csv
import gzip
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.tables import as_csv, read
from transsmap_shared.study import Study
from transsmap_shared.table import Table, read_to_predict
from transsmap_shared.table.checks import shape
from transsmap_shared.table.formats import lines

LEVELS = ["São Paulo", 'a "b", c; d', "007", "NA", "€"]
STUDY = Study.from_dict({"name": "s", "outcome": {"column": "y"}, "linear": {"x": {}, "größe": {"levels": LEVELS}}})

numbers = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-(10**9), 10**9).map(lambda whole: whole / 1000),
    st.integers(-(10**7), 10**7),
)
rows = st.lists(
    st.tuples(numbers, st.none() | numbers, st.sampled_from(LEVELS), st.text('ab ,;\t"\né', max_size=8)),
    min_size=1,
    max_size=40,
)
dialects = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "end": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)


@settings(max_examples=150)
@given(
    rows=rows,
    dialect=dialects,
    marks=st.sampled_from([".", ",", ".,", ",.", ", ", ".'"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
    titles=st.integers(0, 2),
    blank_every=st.sampled_from([3, 100]),
    order=st.permutations(range(4)),
    zipped=st.booleans(),
    block=st.sampled_from([256, 1 << 20]),
)
def test_a_random_table_is_read_back(
    tmp_path_factory, rows, dialect, marks, encoding, titles, blank_every, order, zipped, block
):
    def spelt(number):
        return "" if number is None else f"{number:,}".translate({ord("."): marks[0], ord(","): marks[1:]})

    # Before Python 3.13, csv.writer does not quote a line feed unless the line end has one.
    dialect |= {"quoting": csv.QUOTE_ALL} if dialect["end"] == "\r" else {}
    written, expected_lines = [["A title"]] * titles + [[["Y", "x ", "Größe", "note"][at] for at in order]], []
    for count, (y, x, level, note) in enumerate(rows, 1):
        written += [[]] * (count % blank_every == 0)
        written.append([[spelt(y), spelt(x), level, note][at] for at in order])
        expected_lines.append(len(written))
    content = ("\ufeff" * (encoding == "utf-16-be") + as_csv(written, **dialect)).encode(encoding)
    path = tmp_path_factory.mktemp("dialect") / "rows.txt"
    path.write_bytes(gzip.compress(content) if zipped else content)

    # Among extreme numbers, one is often the sum of the others, as in a totals row.
    with patch.object(lines, "BLOCK_BYTES", block), patch.object(shape, "_is_sum", return_value=False):
        found = read(Table(path, decimal=marks[0]), STUDY, part=True)

    y, x, levels, _ = zip(*rows, strict=True)
    np.testing.assert_array_equal(found.values["y"], np.array(y, float))
    np.testing.assert_array_equal(found.values["x"], np.array(x, float))
    assert [LEVELS[int(index)] for index in found.values["größe"]] == list(levels)
    assert found.lines.tolist() == expected_lines


@settings(max_examples=150)
@given(
    cells=st.lists(
        st.text("0123456789.,-+e ", max_size=7)
        | st.sampled_from(["1,234", "1.234", "1.234,5", "1,234.5", "inf", "NaN", "TRUE", "1e400", "1_0", "0x1"]),
        min_size=1,
        max_size=12,
    ),
    decimal=st.sampled_from([None, ".", ","]),
)
def test_a_cell_to_predict_is_read_the_same_alone_and_among_others(cells, decimal):
    def batch(table):
        (found,) = read_to_predict(Table(table, decimal=decimal), STUDY)
        return found

    together = batch(pl.DataFrame({"x": cells, "größe": "NA"}))
    for at, cell in enumerate(cells):
        alone = batch({"x": [cell], "größe": ["NA"]})
        np.testing.assert_array_equal(alone.rows.values["x"][0], together.rows.values["x"][at], repr(cell))
        assert alone.faults.get(0) == together.faults.get(at)


@pytest.mark.parametrize("tail", ["", "\n"])  # a blank line calls for the csv module, in place of polars
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y, x\n, a\n2, \tb\n3, \n", [[None, "2", "3"], ["a", "\tb", None]]),
        ("y,x\n\ufeffa,b\n", [["\ufeffa"], ["b"]]),
        ("y,x\n\x1e,\n\xa0,\n", [["\x1e"], [None]]),
    ],
)
def test_both_parsers_give_the_same_cells(content, expected, tail, tmp_path):
    (tmp_path / "rows.csv").write_bytes((content + tail).encode())
    (chunk,) = Table(tmp_path / "rows.csv").open("yx").chunks([0, 1])
    assert [cells.to_list() for cells in chunk.cells.values()] == expected
