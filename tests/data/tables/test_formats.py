"""Each format as its own tool writes it."""

import bz2
import csv
import gzip
import io
import json
import lzma
import resource
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.processes import start

from textkiln.data.tables.guard import unguarded
from textkiln.data.tables.labelled import label_problems, read_labelled
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.errors import InputError

ROWS = [(f"café number {n}, please", "ab"[n % 2]) for n in range(12)]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


@pytest.fixture
def read(tmp_path):
    def read(content, name="data", label=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        data = read_labelled(tmp_path / name, TableOptions(**options), label)
        return list(zip(data.texts, data.labels, strict=True))

    return read


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", content)
    return buffer.getvalue()


def as_workbook(sheets):
    book = openpyxl.Workbook()
    for title, cells in sheets.items():
        sheet = book.create_sheet(title)
        for (row, column), value in cells.items():
            sheet.cell(row, column, value).data_type = "s"
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def placed(rows, top=1, left=1):
    return {(r, c): v for r, row in enumerate(rows, top) for c, v in enumerate(row, left)}


def as_csv(rows, **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
def test_pandas_json(orient, indent, read):
    assert read(FRAME.to_json(orient=orient, indent=indent)) == ROWS


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped])
def test_compressed_files(pack, read):
    for content in (FRAME.to_csv().encode(), FRAME.to_json().encode(), FRAME.to_parquet()):
        assert read(pack(content)) == ROWS
    with pytest.raises(InputError, match="damaged"):
        read(pack(FRAME.to_csv().encode())[:-12])


def test_annotation_tools(read, caplog):
    def task(text, *labels):
        results = (
            [{"from_name": "topic", "type": "choices", "value": {"choices": [x]}}] for x in labels
        )
        return {"id": 1, "data": {"text": text}, "annotations": [{"result": r} for r in results]}

    assert read(json.dumps([task("unseen"), *(task(*row) for row in ROWS)])) == ROWS
    doccano = [
        {"id": 1, "text": t, "label": y} for t, y in [("x", []), *((t, [y]) for t, y in ROWS)]
    ]
    assert read("\n".join(map(json.dumps, doccano))) == ROWS
    prodigy = [{"text": t, "label": y, "answer": "accept", "_task_hash": 1} for t, y in ROWS]
    assert read("\n".join(map(json.dumps, [*prodigy, prodigy[0] | {"answer": "reject"}]))) == ROWS
    assert "no accepted label: line 13" in caplog.text


@pytest.mark.parametrize(
    "document",
    [
        ROWS,
        {"a": ["x", "y"], "b": ["z", "w"]},
        {"p": {"q": "x"}},
        {"text": ["x"], "label": []},
        7,
        [{"a": 1}, 2],
    ],
)
def test_an_unknown_layout_names_the_one_to_save(document, read):
    with pytest.raises(InputError, match="Save it as JSON Lines"):
        read(json.dumps(document), "data.json")


def test_nan_is_missing(read, caplog):
    lines = [
        {"text": "a", "label": float("nan")},
        {"text": float("nan"), "label": "x"},
        {"text": "NaN", "label": "NaN"},
    ]
    assert read("\n".join(map(json.dumps, lines))) == [("NaN", "NaN")]
    assert len(caplog.messages) == 2


def test_fasttext_as_fasttext_reads_it(read):
    content = "no label here\n__label__a\u00a0b one __label__a\u00a0b\ntwo\t__label__c\n"
    assert read(content) == [("one", "a\u00a0b"), ("two", "c")]
    with pytest.raises(InputError, match="add a header"):
        read("__label__a,some text\n")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1253", "Η κάρτα μου δεν λειτουργεί και θέλω να μιλήσω με κάποιον σήμερα"),
        ("cp1254", "Kartım çalışmıyor, lütfen şifremi değiştirmeme yardımcı olur musunuz"),
        ("iso8859-2", "Karta działa źle, proszę o zmianę hasła ściśle według umowy"),
        ("cp1252", "Mi facturación está mal"),
        ("koi8-r", "Моя карта не работает, и я хочу поговорить с оператором сегодня"),
    ],
)
def test_other_encodings_are_read_and_quoted(encoding, text, read, caplog):
    rows = [(f"{text} {n}", "x") for n in range(9)]
    assert read(as_csv([("text", "label"), *rows]).encode(encoding)) == rows
    assert text.split()[1] in caplog.text
    assert "`encoding=`" in caplog.text


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_bad_byte_is_reported_with_its_line(ending, read):
    content = as_csv([("text", "label"), *ROWS * 2000], lineterminator=ending).encode()
    with pytest.raises(InputError, match="line 24002 has bytes that are not utf-8"):
        read(gzip.compress(content + b"caf\xe9,x\n" + content))


@pytest.mark.parametrize("at", [0, 1, 6])
@pytest.mark.parametrize("numbered", [True, False])
def test_a_row_of_familiar_words_is_not_the_header(at, numbered, tmp_path):
    rows = [(f"words {n}", ["praise", "question"][n % 2], "Shop") for n in range(9)]
    rows[at] = ("words", "question", "Target")
    table = [("id", "ticket", "kind", "store"), *((n, *row) for n, row in enumerate(rows))]
    (tmp_path / "a.csv").write_text(as_csv(row[not numbered :] for row in table), newline="")
    with open_table(tmp_path / "a.csv", TableOptions()) as found:
        assert [tuple(cells[-3:]) for _, cells in found.rows()] == rows


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "\na\n \nb\n\n\n", ["", "a", "", "b"]),
        ("a.csv", 'text\na\n\nb\n""\n\n', ["a", "", "b", ""]),
        ("a.csv", "text,id\na,1\n,\n\n,2\n", ["a", ""]),
        ("a.jsonl", '{"text": "a"}\n\n{"text": ""}\n{}\n', ["a", "", ""]),
        (
            "a.xlsx",
            as_workbook({"s": {(2, 2): "text", (3, 2): "a", (7, 2): "b"}}),
            ["a", "", "", "", "b"],
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_empty_records_keep_their_place(name, content, expected, tmp_path):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with open_table(tmp_path / name, TableOptions(), lines_ok=True) as table:
        assert [cells[0] for _, cells in table.rows()] == expected


def test_a_short_row_is_mentioned(read, caplog):
    read("label,text,id\nx,broken\nacross lines,7\n")
    assert "line 2 has 2 cells" in caplog.text


@pytest.mark.parametrize("pair", [("1", "1.0"), ("a b", "ab"), ("a\u00a0b", "ab")])
def test_labels_that_look_alike_are_reported(pair, tmp_path):
    (tmp_path / "a").write_text(
        as_csv([("text", "label"), *((f"t{n}", pair[n % 2]) for n in range(4))]), "utf-8"
    )
    [problem] = label_problems(read_labelled(tmp_path / "a", TableOptions()))
    first, second = problem.removesuffix(".").split(": ")[1].split(" and ")
    assert first != second
    assert problem.isascii()


def test_a_rival_column_is_named(read, caplog):
    rows = [(f"Review {n}", text, "mail", label) for n, (text, label) in enumerate(ROWS)]
    read(as_csv([("title", "review_text", "type", "team"), *rows]))
    assert "'review_text' could be too. `text=`" in caplog.text
    assert "'team' could be too. `label=`" in caplog.text


@pytest.mark.parametrize(
    ("sheets", "says"),
    [
        ({"Data": {(1_048_576, 26): "x"}}, "spans too many cells"),
        ({"Data": {(1_048_576, 16_384): "x"}}, "spans too many cells"),
        ({"Data": {}, "Other": {(1, 1): "x", (1_048_576, 16_384): "x"}}, "12 rows"),
        ({"Other": {(1_048_576, 16_384): "x"}, "Data": {}}, "12 rows"),
    ],
)
def test_one_far_cell_costs_little_memory(sheets, says, tmp_path):
    table = placed([("text", "label"), *ROWS])
    (tmp_path / "a.xlsx").write_bytes(as_workbook(sheets | {"Data": sheets["Data"] | table}))
    code = (
        "import sys, pathlib; from textkiln.data.tables.labelled import *;"
        "print(len(read_labelled(pathlib.Path(sys.argv[1]), TableOptions()).texts), 'rows')"
    )
    limit = (600_000_000,) * 2
    process = start(
        "-c",
        code,
        tmp_path / "a.xlsx",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit),
    )
    assert says in "".join(process.communicate())


WORDS = ["text", "label", "question", "NaN", "007", "__label__x", "[1]", "{", "=1", "sep=;"]
CELLS = st.one_of(st.sampled_from(WORDS), st.text("ab ,;|\t\"\n'é", min_size=1).filter(str.strip))
CELLS = CELLS.filter(lambda cell: unguarded(cell) == cell)
WRITERS = {
    "excel": lambda frame, rows: as_csv(rows),
    "unix": lambda frame, rows: as_csv(rows, dialect="unix"),
    "tab": lambda frame, rows: as_csv(rows, dialect="excel-tab"),
    "semicolon": lambda frame, rows: as_csv(rows, delimiter=";"),
    "bar": lambda frame, rows: as_csv(rows, delimiter="|"),
    "lines": lambda frame, rows: frame.to_json(orient="records", lines=True, force_ascii=False),
    "array": lambda frame, rows: frame.to_json(orient="records", force_ascii=False),
    "columns": lambda frame, rows: frame.to_json(indent=1),
    "parquet": lambda frame, rows: frame.to_parquet(),
    "workbook": lambda frame, rows: as_workbook({"s": placed(rows, 2, 3)}),
}


@pytest.mark.parametrize("form", WRITERS)
@settings(max_examples=25)
@given(
    header=st.sampled_from(
        [("text", "label"), ("Anfrage", "Team"), ("id", "Message", "kind"), ("text",)]
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "mac-roman"]),
    pack=st.sampled_from([bytes, gzip.compress]),
    data=st.data(),
)
def test_any_table_reads_back_equal_or_is_refused(form, header, encoding, pack, data, tmp_path):
    rows = data.draw(
        st.lists(
            st.lists(CELLS, min_size=len(header), max_size=len(header)), min_size=1, max_size=6
        )
    )
    content = WRITERS[form](pd.DataFrame(rows, columns=header), [header, *rows])
    (tmp_path / "table").write_bytes(
        pack(content if isinstance(content, bytes) else content.encode(encoding))
    )
    # Nothing can tell one-byte encodings apart in a few letters, so those are named.
    options = TableOptions(encoding=None if encoding.startswith("utf") else encoding)
    try:
        with open_table(tmp_path / "table", options) as table:
            found = [table.columns, *(cells for _, cells in table.rows())]
    except InputError:
        return
    assert found == [list(header), *rows]


def test_a_workbooks_rows_keep_their_numbers(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(as_workbook({"s": placed([("text", "label"), *ROWS], 5, 3)}))
    assert read_labelled(tmp_path / "a.xlsx", TableOptions()).numbers[0] == 6


def test_one_record_with_a_list_of_objects_is_one_row(read):
    assert read('{"text": "a", "label": "b", "items": [{"text": "c", "label": "d"}]}') == [
        ("a", "b")
    ]
