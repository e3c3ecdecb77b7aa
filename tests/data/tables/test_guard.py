"""The apostrophe before what a spreadsheet would run."""

import csv

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from textkiln.data.tables.labelled import read_labelled
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.writer import table_writer

CELLS = st.builds(
    "{}{}{}".format,
    st.text("'", max_size=3),
    st.text("=+-@ \t\r'\",5a", min_size=1, max_size=4),
    st.text("'", max_size=1),
).filter(str.strip)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"])
@given(name=CELLS.map(str.strip), rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=9))
@example(name="'=a", rows=[("=a", "=a'"), ("'=a'", "''=a'"), ("'tis", "'-5"), ("''@", "'''@'")])
@settings(max_examples=30)
def test_what_is_written_is_read_back(suffix, name, rows, tmp_path):
    header = ["text", "label", name]
    with table_writer(path := tmp_path / f"out{suffix}", header) as write:
        for row in rows:
            write([*row, row[0]])
    with open_table(path, TableOptions()) as table:
        assert (table.columns, [tuple(cells[:2]) for _, cells in table.rows()]) == (header, rows)
    if suffix == ".csv":
        with path.open(newline="") as file:
            assert not any(row[0][0] in "=@\t\r" for row in csv.reader(file))
        data = read_labelled(path, TableOptions())
        assert list(zip(data.texts, data.labels, strict=True)) == [(t, x.strip()) for t, x in rows]


def test_a_pair_of_quotes_is_as_typed(tmp_path):
    (path := tmp_path / "rows.csv").write_text("text,label\n'@ann hello','-'\n")
    data = read_labelled(path, TableOptions())
    assert (data.texts, data.labels) == (["'@ann hello'"], ["'-'"])
