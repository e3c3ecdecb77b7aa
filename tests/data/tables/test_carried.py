"""Columns that are only carried keep their values and types."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textkiln.data.tables.formats.parquet import parquet_writer
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.values import json_text
from textkiln.data.tables.writer import table_writer

SUFFIXES = [".csv", ".jsonl", ".xlsx", ".parquet"]
ODD = pa.table(
    {
        "text": ["my password", None],
        "small": pa.array([1, None], pa.int16()),
        "huge": pa.array([2**64 - 1, 0], pa.uint64()),
        "ratio": [float("nan"), float("inf")],
        "half": pa.array([0.5, None], pa.float32()).cast(pa.float16()),
        "price": pa.array([Decimal("1.10"), Decimal("9" * 25)], pa.decimal128(30, 2)),
        "raw": [b"\xff\x00", b""],
        "zoned": pa.array([datetime(2024, 3, 1, tzinfo=UTC), None], pa.timestamp("ms", "CET")),
        "fine": pa.array([1, 2], pa.timestamp("ns")),
        "clock": pa.array([1, 2], pa.time64("ns")),
        "far": pa.array([4_000_000, 0], pa.date32()),
        "fars": pa.array([[4_000_000], None], pa.list_(pa.date32())),
        "nested": [[{"a": [float("inf")], "b": b"\xff"}], []],
        "pairs": pa.array([[(1, "a")], None], pa.map_(pa.int8(), pa.string())),
        "level": pa.DictionaryArray.from_arrays([1, 0], ["low", "high", "unused"], ordered=True),
        "id": pa.array([b"0" * 16, None], pa.uuid()),
        "never": pa.array([None, None], pa.float32()),
    }
)


def copied(source, suffix):
    out = source.with_name(f"out{suffix}")
    with (
        open_table(source, TableOptions()) as table,
        table_writer(out, table.columns, schema=table.schema) as write,
    ):
        for _, cells in table.rows():
            write(cells)
    return out


def strict(line):
    return json.loads(line, parse_float=Decimal, parse_constant=pytest.fail)


def test_predict_copies_parquet_exactly(cli, model, tmp_path):
    pq.write_table(ODD, source := tmp_path / "in.parquet")
    out = tmp_path / "out.parquet"
    assert cli("predict", model, source, "--out", out).status == 0
    given, back = pq.read_table(source), pq.read_table(out, columns=ODD.column_names)
    assert (back.schema, str(back)) == (given.schema, str(given))
    assert back.drop_columns("ratio") == given.drop_columns("ratio")  # NaN equals nothing.


def test_pandas_gets_its_index_and_types_back_from_many_groups(tmp_path):
    frame = pd.DataFrame({"text": "a", "n": pd.array([1, None] * 5000, "Int8")})
    frame = frame.assign(kind=pd.Categorical(["x"] * 9000 + ["y"] * 1000)).set_axis(
        pd.Index(list(range(10_000))[::-1], name="id")
    )
    frame.to_parquet(source := tmp_path / "in.parquet", row_group_size=3000)
    pd.testing.assert_frame_equal(pd.read_parquet(copied(source, ".parquet")), frame)


def test_odd_values_in_formats_that_lack_them(tmp_path):
    pq.write_table(ODD, source := tmp_path / "in.parquet")
    first, second = map(strict, copied(source, ".jsonl").read_text().splitlines())
    assert (first["huge"], first["price"], second["price"]) == (
        2**64 - 1,
        Decimal("1.1"),
        10**25 - 1,
    )
    assert (first["ratio"], first["nested"]) == (None, [{"a": ["inf"], "b": "\\xff"}])
    header, first, second = openpyxl.load_workbook(copied(source, ".xlsx")).active.values
    cells = dict(zip(header, zip(first, second, strict=True), strict=True))
    assert (cells["huge"], cells["price"]) == ((str(2**64 - 1), 0), (1.1, "9" * 25 + ".00"))
    assert cells["zoned"][0] == "2024-03-01 01:00:00+01:00"
    assert "12921-08-18" in copied(source, ".csv").read_text()


def test_a_workbooks_values(tmp_path):
    rows = [
        ("text", "count", "ratio", "when", "clock", "span", "ok"),
        ("<r>a</r>", 7, 2, datetime(2024, 3, 1), time(9, 30), timedelta(hours=30), True),
        ("b", None, 0.25, datetime(2024, 3, 1, 9, 30), None, None, None),
    ]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(source := tmp_path / "in.xlsx")
    assert list(openpyxl.load_workbook(copied(source, ".xlsx")).active.values) == rows
    back = pq.read_table(copied(source, ".parquet"))
    assert [tuple(row.values()) for row in back.to_pylist()] == rows[1:]
    assert back["count"].type == pa.int64()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "typed",
    ["9" * 5000, str(2**70), "0.30000000000000004", "1." + "23" * 15, "1e" + "9" * 25, "{}"]
    + ["[" * depth + "1" + "]" * depth for depth in (3, 99)],
    ids=lambda typed: f"{typed[:3]}{len(typed)}",
)
def test_json_keeps_every_digit_and_level(typed, suffix, tmp_path):
    (source := tmp_path / "in.jsonl").write_text(f'{{"text": "a", "x": {typed}}}\n')
    with open_table(copied(source, suffix), TableOptions()) as table:
        assert [cells for _, cells in table.rows()] == [["a", typed]]


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**70), 2**70),
    st.floats(-1e9, 1e9).map(lambda number: round(number, 2)),
    st.sampled_from(["a", b"a", date(2024, 3, 1), Decimal("0.1")]),
)


@given(st.lists(st.recursive(LEAVES, st.lists, max_leaves=3), min_size=1, max_size=3))
def test_a_column_of_any_values_is_unchanged_or_text(tmp_path, values):
    with parquet_writer(tmp_path / "out.parquet", ["x"], rows_per_group=2) as add:
        for value in values:
            add([value])
    column = pq.read_table(tmp_path / "out.parquet")["x"]
    if column.type == pa.string():
        assert [text is None for text in column.to_pylist()] == [v is None for v in values]
        assert {type(v) for v in values} - {type(None)} not in ({int}, {float}, {bytes}, {date})
    else:
        assert strict(json_text(column.to_pylist())) == strict(json_text(values))
