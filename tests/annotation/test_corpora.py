"""Folders, books and tables with metadata, in every format."""

import bz2
import gzip
import json
import lzma
import re
import textwrap
import zipfile

import pandas
import pytest
from support.network import write_table
from support.tiny import tickets

from textkiln import annotate_files
from textkiln.annotation.records import Record
from textkiln.annotation.summary import Tally
from textkiln.annotation.wrapping import looks_wrapped

PROSE = [" ".join(f"{t.rstrip('.')}." for t in tickets()[0][n : n + 6]) for n in range(0, 60, 6)]
BOOK = "\n\n".join(textwrap.fill(paragraph, 70) for paragraph in PROSE) + "\n"
ROWS = [
    ("id", "Body", "the author", "text"),
    ("007", "Title\n\nOne. Two.", "A\n# sent_id = x", "=1"),
    ("8", "Three.", "", "b"),
]


@pytest.fixture
def run(blank_spacy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, format, **options):
        options = {"model": blank_spacy, "workers": 1, "format": format} | options
        return annotate_files(source, "out", **options).files[0].output

    return run


def test_a_tables_columns_reach_every_format(run, cli, blank_spacy):
    write_table("a.csv", ROWS)
    options = {"text": "body", "keep": ["ID,the author", "text"]}
    expected = [{"id": n, "the author": author, "text": text} for n, _, author, text in ROWS[1:]]
    lines = run("a.csv", "jsonl", **options).read_text().splitlines()
    assert [json.loads(line)["metadata"] for line in lines] == expected
    records = json.loads(run("a.csv", "babylm", **options).read_text())
    assert [record["metadata"] for record in records] == expected
    table = pandas.read_parquet(run("a.csv", "parquet", **options))
    assert table.text.tolist() == ["Title", "One", ".", "Two", ".", "Three", "."]
    assert table.id.tolist() == ["007"] * 5 + ["8"] * 2
    assert (table.input_text[0], table.sent_id.nunique()) == ("=1", 4)
    flags = ("--text", "body", "--format", "conllu", "--model", blank_spacy, "--out", "out")
    assert cli("annotate", "a.csv", "--keep", "id", "the author", "text", *flags).status == 0
    written = run("a.csv", "conllu", **options).read_text()
    assert re.findall("^# (new.*|sent_id.*)", written, re.M) == [
        *("newdoc id = a-2", "newpar", "sent_id = a-2-1", "newpar", "sent_id = a-2-2"),
        *("sent_id = a-2-3", "newdoc id = a-6", "newpar", "sent_id = a-6-1"),
    ]
    assert written.count("# id = 007\n# the_author = A # sent_id = x\n# input_text = =1\n") == 3


def test_typed_columns_keep_their_types_and_a_change_starts_afresh(run, tmp_path):
    for year in (1850, 1900):
        rows = [{"text": "Hi.", "year": None}, {"text": "Bye", "year": year}]
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        table = pandas.read_parquet(run("a.jsonl", "parquet", text="text", keep="year"))
        assert table.year.fillna(0).tolist() == [0, 0, year]


@pytest.mark.parametrize("unit", ["line", "paragraph", "running"])
def test_a_file_is_a_document_with_paragraphs(unit, run, tmp_path, caplog):
    (tmp_path / "book.txt").write_text("\n" + BOOK)
    written = run("book.txt", "conllu", unit=unit).read_text()
    assert (written.count("# newdoc id = book\n"), written.count("# newpar")) == (1, len(PROSE))
    assert ("`unit=" in caplog.text) == (unit == "line")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_wrapped_book_through_babylm(ending, run, tmp_path):
    (tmp_path / "book.txt").write_bytes(BOOK.replace("\n", ending).encode())
    records = json.loads(run("book.txt", "babylm", unit="paragraph").read_text())
    for record, paragraph in zip(
        records, BOOK.replace("\n", ending).split(ending * 2), strict=True
    ):
        for sentence in record["sent_annotations"]:
            [text], words = sentence["sent_text"].splitlines(), sentence["word_annotations"]
            for word in words:
                start, end, first = word["start_char"], word["end_char"], words[0]["start_char"]
                assert paragraph[start:end] == text[start - first : end - first] == word["text"]


def test_lines_that_are_whole_do_not_look_wrapped(public_data):
    sentences = (public_data / "ud-ewt" / "test.txt").read_text("utf-8").splitlines()
    turns = [re.sub(r"[^\w ]", "", line).lower() for line in sentences]
    assert not any(map(looks_wrapped, (sentences, turns, tickets()[0], PROSE, [], [""])))
    assert looks_wrapped(textwrap.wrap(" ".join(sentences), 60))


def test_a_folder_with_every_compression(cli, blank_spacy, tmp_path):
    (tmp_path / "in" / "more" / ".git").mkdir(parents=True)
    packed = {"a.txt": bytes, "b.txt.gz": gzip.compress, "more/a.bz2": bz2.compress}
    packed |= {"more/c.xz": lzma.compress, "cover.png": bytes, "more/.git/HEAD": bytes}
    for name, pack in packed.items():
        (tmp_path / "in" / name).write_bytes(pack(b"Hello there.\n"))
    with zipfile.ZipFile(tmp_path / "in" / "d.zip", "w") as archive:
        archive.writestr("d.txt", "Hello there.\n")
    (tmp_path / "in" / "more" / "circle").symlink_to(tmp_path / "in")
    out = tmp_path / "in" / "out"
    for again in (False, True):
        result = cli(
            "annotate", tmp_path / "in", "--out", out, "--model", blank_spacy, "--format", "conllu"
        )
        assert (result.status, "cover.png" in result.err) == (0, True)
        assert ("words a second" in result.out) != again
        written = {path.stem: path.read_text().count("\tHello\t") for path in out.glob("*.conllu")}
        assert written == dict.fromkeys(("a", "b", "c", "d", "more-a"), 1)


def test_failures_of_one_cause_are_counted_together():
    errors = ["MemoryError: 12 MB", None, "ValueError: odd", "MemoryError: 345 MB"]
    tally = Tally()
    for line, error in enumerate(errors):
        tally.add(Tally.read(Tally.of([Record(line, "", [], error)]).fields()))
    assert tally.causes.most_common() == [("MemoryError: N MB", 2), ("ValueError: odd", 1)]
