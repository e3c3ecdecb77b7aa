"""What a user adds to the table of labels is still there after it is written again."""

import json
import re
import shutil
import zipfile
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from support.labelling import label, undo
from support.network import write_table
from support.tiny import TICKETS

from textkiln.cli.label import training
from textkiln.data.tables.labelled import read_labelled
from textkiln.data.tables.options import TableOptions
from textkiln.errors import InputError
from textkiln.labelling.opening import open_project
from textkiln.labelling.pool import text_id

ODD, WHEN = "=<b> & _x0041_ \x01\r\n", datetime(2024, 3, 1, 9, 30)
SHEET = "xl/worksheets/sheet2.xml"


@pytest.fixture
def opened(tmp_path):
    rows = {"text": ["one", "two", "three", ODD], "when": pa.array([WHEN] * 4, pa.timestamp("ms"))}
    pq.write_table(pa.table(rows), pool := tmp_path / "pool.parquet")
    return lambda out, several=False: open_project(pool, out, TableOptions(), {}, several)


def workbook(path, **options):
    with xlsxwriter.Workbook(path, options) as book:
        guide, sheet = book.add_worksheet("Guidelines"), book.add_worksheet("My labels")
        guide.write_column("A1", ["label", "a", "b"])
        guide.write_formula("B1", "=COUNTA('My labels'!C:C)", None, 2)
        guide.insert_textbox("D4", "Read this first")
        bold = book.add_format({"bold": True})
        sheet.set_column("B:B", 60, book.add_format({"text_wrap": True}))
        sheet.write("B1", "A title")
        sheet.write_row("B3", ["text", "label", "length"], bold)
        sheet.write_row("B4", ["one", "a"], bold)
        sheet.write_formula("D4", "=LEN(B4)", None, 3)
        sheet.write_comment("B4", "Unsure")
        sheet.write("B6", "two")
        sheet.write_formula("C6", "=C4", None, "a")
        sheet.data_validation("C4:C99", {"validate": "list", "source": "=Guidelines!$A$2:$A$3"})
        (chart := book.add_chart({"type": "bar"})).add_series({"values": "=Guidelines!$B$1:$B$1"})
        book.add_chartsheet().set_chart(chart)
    return path


def parts(path):
    with zipfile.ZipFile(path) as book:
        return {name: book.read(name) for name in book.namelist()}


def with_prefixes_and_no_places(path):
    """As .NET's writers may spell a sheet."""
    found = parts(path)
    xml = re.sub(rb"<(/?)(\w)", rb"<\1x:\2", found[SHEET]).replace(b"xmlns=", b"xmlns:x=")
    with zipfile.ZipFile(path, "w") as book:
        for name, content in (found | {SHEET: re.sub(rb' r="(C\d|4)"', b"", xml)}).items():
            book.writestr(name, content)


@pytest.mark.parametrize("other", [False, True])
def test_only_the_answers_change_in_a_workbook(other, opened, tmp_path):
    out = workbook(tmp_path / "labels.xlsx", date_1904=other)
    if other:
        with_prefixes_and_no_places(out)
    before = parts(out)
    with opened(out) as project:
        label(project, "one", "b")
        label(project, ODD, "+1")
        label(project, "three", "a")
        undo(project, "three")
    with opened(out) as project:
        assert training(project)[2:] == ["--sheet=My labels", "--out", "model"]
    after = parts(out)
    assert after.keys() == before.keys()
    changed = {name for name in before if before[name] != after[name]}
    assert changed <= {SHEET, "xl/styles.xml", "xl/workbook.xml"}
    sheet = openpyxl.load_workbook(out)["My labels"]
    assert [cell.value for cell in sheet[3]] == [
        None,
        "text",
        "label",
        "length",
        "when",
        "textkiln_id",
    ]
    cells = [sheet[place].value for place in ("B1", "C4", "D4", "C6", "E7", "B8")]
    assert cells == ["A title", "b", "=LEN(B4)", "=C4", WHEN, None]
    assert sheet["C4"].font.bold
    assert sheet["B7"].alignment.wrap_text
    assert sheet.data_validations.count == 1
    assert openpyxl.load_workbook(out, read_only=True)["My labels"].max_row == 7
    rows = read_labelled(out, TableOptions(sheet="My labels"))
    assert (rows.texts, rows.labels) == (["one", "two", ODD], ["b", "a", "+1"])


def test_what_cannot_be_kept_is_refused(opened, cli, model, tmp_path):
    with opened(out := workbook(tmp_path / "labels.xlsx")) as project:
        before = out.read_bytes()
        with pytest.raises(InputError, match=r"C6 .* holds a formula"):
            label(project, "two", "b")
    predict = ("predict", model, TICKETS / "new.txt", "--out")
    assert "would lose its sheets" in cli(*predict, out).err
    assert out.read_bytes() == before
    misnamed = shutil.copy(out, tmp_path / "labels.csv")
    with pytest.raises(InputError, match="in workbook format"), opened(misnamed):
        pass
    (wrapped := tmp_path / "a.jsonl").write_text('{"v": 1, "rows": [{"text": "a", "label": "b"}]}')
    with pytest.raises(InputError, match="in JSON format"), opened(wrapped):
        pass
    own = tmp_path / "own.xlsx"
    assert [cli(*predict, own).status for _ in range(2)] == [0, 0]
    openpyxl.load_workbook(own).save(own)
    assert cli(*predict, own).status == 2


def test_only_the_answers_change_in_a_csv(opened, tmp_path):
    start = "\ufeffA title\r\n\r\ntext;when;label;length\r\ntwo;;a;=LEN(A4)\r\n\r\none;;"
    (out := tmp_path / "labels.csv").write_bytes(f"{start}a;=LEN(A6)".encode())
    with opened(out) as project:
        label(project, "one", "-")
        label(project, "three", "b")
    without_ids = re.sub(r";(textkiln_id|r\w{16}-\d)", "", out.read_bytes().decode())
    assert without_ids == f"{start}'-;=LEN(A6)\r\nthree;{WHEN};b;\r\n"


def test_a_parquet_file_keeps_its_types(opened, tmp_path):
    with opened(out := tmp_path / "labels.parquet") as project:
        label(project, "three", "a")
    given = pq.read_table(out).append_column("score", pa.array([1], pa.int8()))
    assert given["when"].type == pa.timestamp("ms")
    pq.write_table(given, out)
    with opened(out) as project:
        label(project, "one", "b")
    assert pq.read_table(out).schema == given.schema
    assert pq.read_table(out)["score"].to_pylist() == [1, None]


def learnt(path):
    rows = read_labelled(path, TableOptions(), separator=";")
    return dict(zip(rows.texts, rows.labels, strict=True))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx", ".parquet"])
def test_a_row_that_was_passed_over_is_no_example_even_in_a_copy(suffix, opened, tmp_path):
    with opened(out := tmp_path / f"labels{suffix}", several=True) as project:
        project.synchronise(list(map(text_id, ["one", "two", "three"])))
        label(project, "two", "a")
        assert learnt(shutil.copy(out, tmp_path / f"copy{suffix}")) == {"two": ["a"]}
        label(project, "three")
    assert learnt(out) == {"two": ["a"], "three": []}


def test_what_an_empty_cell_means_in_other_tables(tmp_path):
    rows = [("text", "label"), ("one", ""), ("two", "a")]
    write_table(path := tmp_path / "rows.csv", rows)
    assert learnt(path) == {"one": [], "two": ["a"]}
    write_table(path, [*rows, ("three", "[ ]")])
    assert learnt(path) == {"two": ["a"], "three": []}
    write_table(path, [*rows, *((f"text {n}", "a" * (n < 20)) for n in range(40))])
    with pytest.raises(InputError, match="line 24 on, all 20 label cells are empty"):
        learnt(path)
    (tmp_path / "rows.csv.textkiln-labelling").mkdir()
    write_table(path, rows)
    assert learnt(path) == {"two": ["a"]}

    ticked = {"from_name": "label", "type": "choices", "value": {"choices": ["a"]}}
    done = {"one": [], "two": [{"result": [ticked]}], "three": [{"result": []}]}
    tasks = [{"data": {"text": text}, "annotations": own} for text, own in done.items()]
    (path := tmp_path / "tasks.json").write_text(json.dumps(tasks))
    assert learnt(path) == {"two": ["a"], "three": []}
