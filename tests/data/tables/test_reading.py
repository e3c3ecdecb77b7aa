import csv
import io
import json
import logging

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textkiln.data.tables.labelled import label_problems, read_labelled
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.table import MAX_CELL_CHARACTERS
from textkiln.data.tables.writer import table_writer
from textkiln.errors import InputError

ROWS = [
    ("my card, the blue one; is lost", "007"),
    ('she said "no" twice', "NA"),
    ("first line\nsecond line", "None"),
    ("我的银行卡丢了，请帮我尽快办理挂失手续", "007"),
    ("plain words here", "1.10"),
]


def as_csv(rows=ROWS, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", label=None, **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        data = read_labelled(path, TableOptions(**options), label)
        return list(zip(data.texts, data.labels, strict=True))

    return read


SAVED = {
    "plain": as_csv(),
    "semicolons": as_csv(delimiter=";"),
    "tabs": as_csv(delimiter="\t"),
    "pipes": as_csv(delimiter="|"),
    "all quoted tabs": as_csv(delimiter="\t", quoting=csv.QUOTE_ALL),
    "bom": as_csv().encode("utf-8-sig"),
    "utf-16": as_csv(delimiter="\t").encode("utf-16"),
    "gbk": as_csv().encode("gbk"),
    "crlf": as_csv(lineterminator="\r\n"),
    "blank rows": "\n,\n" + as_csv([ROWS[0], (), (" ", ""), *ROWS[1:], ()]),
    "title": "Tickets for March\n\n" + as_csv(),
    "title with a comma": "Export, March 2026\n" + as_csv(),
    "title as a sheet saves it": "Notes;\n;\n" + as_csv(delimiter=";"),
    "separator hint": "sep=;\n" + as_csv(delimiter=";"),
    "header case": as_csv(header=(" TEXT ", "Label")),
    "other names": as_csv(header=("Message", "Category")),
    "unknown names": as_csv(header=("Anfrage", "Team")),
    "trailing separators": as_csv([(*row, "") for row in ROWS], ("text", "label", "")),
    "repeated header": as_csv([ROWS[0], ("text", "label"), *ROWS[1:]]),
    "json lines": "".join(json.dumps({"text": t, "label": c}) + "\n\n" for t, c in ROWS),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_rows(form, read):
    assert read(SAVED[form]) == ROWS


cells = st.text(st.sampled_from('ab ,;|\t"\n\ré中\u2028'), min_size=1).filter(str.strip)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=8), st.sampled_from(",;|"))
def test_whatever_csv_writes_comes_back(read, rows, separator):
    found = read(as_csv(rows, delimiter=separator, lineterminator="\r\n"))
    assert found == [(text, label.strip()) for text, label in rows]


@pytest.mark.parametrize("texts", [['"Quoted" start', "b"], ['"open', 'close"'], ['"open', "b"]])
def test_unquoted_tsv_whose_fields_begin_with_a_quote(texts, read):
    content = "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)
    assert read(content, "data.tsv") == [(text, "x") for text in texts]


def test_familiar_words_in_a_data_row_do_not_make_it_the_header(read):
    rows = [("a b", "x", "mail"), ("c d", "question", "topic"), ("e f", "x", "mail")]
    assert read(as_csv(rows, ("text", "kind", "via")), label="kind") == [row[:2] for row in rows]


def test_long_notes_under_unfamiliar_names(read):
    rows = [(f"note {n}, " + "seen today, " * 900, "ab"[n % 2]) for n in range(6)]
    assert read(as_csv(rows, ("befund", "diagnose"))) == rows


def test_spaces_after_separators(read):
    assert read('label, text\nx, "a, b"\ny, c\n') == [("a, b", "x"), ("c", "y")]


def test_utf8_that_begins_as_ascii(read):
    assert read(as_csv([("plain words", "x")] * 30_000 + [("café", "y")]))[-1] == ("café", "y")


def test_workbook(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [("Tickets",), (), ("Text", "Label"), *ROWS, (), ("a number", 7)]:
        sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    assert read(None, "data.xlsx") == [*ROWS, ("a number", "7")]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "data.xlsx")
    with pytest.raises(InputError, match="`sheet=`"):
        read(None, "data.xlsx")
    assert len(read(None, "data.xlsx", sheet="Data")) == 6


def test_parquet(read, tmp_path):
    table = pyarrow.Table.from_pylist([{"text": text, "label": label} for text, label in ROWS])
    pyarrow.parquet.write_table(table, tmp_path / "data.parquet")
    assert read(None, "data.parquet") == ROWS


def test_fasttext_and_typed_json_numbers(read):
    assert read("__label__007 a, b\n\nc d __label__x\n", "d.txt") == [("a, b", "007"), ("c d", "x")]
    content = '{"text": "a", "label": 1.10}\n{"label": 2, "text": "\\ud83d"}\n'
    assert read(content, "d.jsonl") == [("a", "1.10"), ("\ufffd", "2")]


def test_columns_are_found_by_their_content(read):
    rows = [(str(i), f"some words {i}", "ab"[i % 2]) for i in range(6)]
    assert read(as_csv(rows, ("nr", "was", "wer")))[1] == ("some words 1", "b")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("subject,body,label\na b,c d,x\n", {}, "'subject', 'body', 'label'.*`text=`"),
        ("text,class,topic\na b,c,x\n", {}, "`label=`"),
        (as_csv(), {"label": "lable"}, "Did you mean `label='label'`"),
        (as_csv(), {"label": "text"}, "cannot be the labels"),
        ("text,text,label\na,b,c\n", {}, "2 columns named"),
        ("my card is lost,card\nwhere is it,delivery\n", {}, "no header"),
        ("lost card,card\nnew card,card\n", {}, "no header"),
        ("text,label\na,x\nb, and c,y\n", {}, "line 3 has 3 cells"),
        ('text,label\na,x\n"b,y\nc,z\n', {}, "line 3 has a quote"),
        ("text,label\n", {}, "no rows"),
        ("\n\n", {}, "empty"),
        ('{"text": "a", "label": "x"}\n{"text": \n', {}, "line 2 is not a JSON object"),
        ('{"text": "a", "label": "x"}\n{"x": %s}' % ("[" * 150 + "]" * 150), {}, "line 2: .* deep"),
        ("__label__a __label__b text\n", {}, "2 labels"),
        (b"PK\x03\x04 broken", {}, "damaged"),
        (b"\xd0\xcf\x11\xe0 broken", {}, "not a readable workbook"),
        (b"PAR1 broken", {}, "not a readable Parquet"),
        (b"text,label\ncaf\xe9,x\n", {"encoding": "utf-8"}, "`encoding=`"),
        (as_csv([("a" * (MAX_CELL_CHARACTERS + 1), "x")]), {}, "line 2 has a cell over the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_ambiguous_or_broken_file_names_the_cause(content, options, message, read):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_problems_are_reported_with_their_lines(tmp_path, caplog):
    rows = [("", "x"), ("a", " "), ("Same text", "x"), ("same  text", "y"), ("b", "X "), ("c", "y")]
    (tmp_path / "data.csv").write_text(as_csv([*rows, ("d", "x"), ("e", "z")]))
    with caplog.at_level(logging.WARNING):
        data = read_labelled(tmp_path / "data.csv", TableOptions())
    assert [*caplog.messages, *label_problems(data)] == [
        "Left out 1 row with an empty text: line 2.",
        "Left out 1 row with no label: line 3.",
        "Reading the label 'X' as 'x'.",
        "Duplicates with conflicting labels (1 text): lines 4, 5.",
        "Classes with only one row (1): 'z'.",
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.txt",
            'hello, you\n"well, no\n\nmessage\n',
            [["hello, you"], ['"well, no'], [""], ["message"]],
        ),
        ("a.txt", "question\nand more\n", [["question"], ["and more"]]),
        ("a.txt", "id;text\n1;hi\n", [["1", "hi"]]),
        ("a.csv", "text\nhello, you\nwell, no\n", [["hello, you"], ["well, no"]]),
        ("a.csv", 'text\n"hello,\nyou"\nno\n', [["hello,\nyou"], ["no"]]),
    ],
)
def test_plain_lines_and_single_columns(name, content, expected, tmp_path):
    (tmp_path / name).write_text(content)
    with open_table(tmp_path / name, TableOptions(), lines_ok=True) as table:
        assert [cells for _, cells in table.rows()] == expected


def test_formulas_are_written_as_text(tmp_path):
    cells = ["=1+1", "+cmd", "-2+3", "@x", "\t=1", " =1", "-5", "a=b", "a\rb"]
    with table_writer(tmp_path / "out.csv", cells) as write:
        write(cells)
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["'" + cell for cell in cells[:6]] + cells[6:]] * 2


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), table_writer(tmp_path / "out.csv", ["a"]):
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_real_unquoted_chinese_table(public_data):
    data = read_labelled(public_data / "csl" / "train.tsv", TableOptions())
    assert (len(data.texts), len(set(data.labels))) == (8000, 13)
    assert sum(text.startswith('"') for text in data.texts) == 49


def test_a_table_pasted_with_its_code_fence_has_only_its_own_rows(tmp_path):
    (path := tmp_path / "rows.csv").write_text("```csv\ntext,label\nhello there,a\n```\n")
    with open_table(path, TableOptions()) as table:
        assert [cells for _, cells in table.rows()] == [["hello there", "a"]]


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (as_csv().encode("utf-16-le"), "utf-16", "line 1 has bytes that are not utf-16"),
        (as_csv().encode(), "utf-9", "Unknown encoding 'utf-9'"),
        (b'[\r\n{"text": "caf\xe9", "label": "x"}]', "utf-8", "line 2 has bytes"),
    ],
    ids=["no mark", "unknown", "document"],
)
def test_a_wrong_encoding_is_named(content, encoding, message, read):
    with pytest.raises(InputError, match=message):
        read(content, encoding=encoding)
