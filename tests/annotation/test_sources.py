import gzip
from pathlib import Path

import pytest

from textkiln.annotation import sources
from textkiln.annotation.inputs import name_inputs
from textkiln.annotation.settings import Reading
from textkiln.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.txt", **reading):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [
            r[:2]
            for shard in sources.shards(tmp_path / name, Reading(**reading))
            for r in shard.records
        ]

    return read


def test_lines_break_at_newlines_only(read):
    content = "\ufeffa\u2028b\x0cc\rd \r\n\n last"
    expected = [(1, "a\u2028b\x0cc\rd "), (2, ""), (3, " last")]
    assert read(content) == read(gzip.compress(content.encode()), "a.txt.gz") == expected
    assert read(content.encode("utf-16-le"), encoding="utf-16") == expected


def test_paragraphs(read):
    assert read("\na\r\nb\r\n \n\nc", unit="paragraph") == [(2, "a\r\nb"), (6, "c")]


def test_running_text_is_cut_only_where_a_line_ends_a_sentence(read):
    content = "The dog\nran home. A cat\nslept.\n" * 1000
    records = read(content, unit="running")
    assert len(records) > 5
    assert all(text.endswith("slept.") and line % 3 == 1 for line, text in records)
    assert "".join(text + "\n" for _, text in records) == content


def test_a_column_of_a_table(read):
    assert read('id;Note\n1;"a\nb"\n2;c\n', "a.csv", text="note") == [(2, "a\nb"), (4, "c")]
    [(_, number)] = read('{"note": 7}\n{"note": ""}\n', "a.jsonl", text="note")
    assert (number, type(number)) == ("7", str)


def test_unreadable_input_gives_the_file_and_line(read, monkeypatch):
    with pytest.raises(InputError, match=r"a\.txt, line 5001 has bytes that are not utf-8"):
        read(b"fine\n" * 5000 + b"caf\xe9\n")
    with pytest.raises(InputError, match=r"Cannot read .*a\.gz"):
        read(gzip.compress(b"fine\n" * 5000)[:-12], "a.gz")
    monkeypatch.setattr(sources, "MAX_RECORD_CHARACTERS", 10)
    with pytest.raises(InputError, match="line 2 starts a record over the limit"):
        read("fine\n" + "long " * 5)


def test_files_with_one_name_get_outputs_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [Path(name) for name in ("a/x.txt", "b/x.txt.gz", "a/y.dev", "a/y.train", "a/z.txt")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    stems = name_inputs([*paths, Path("b/../a/z.txt")], Reading())
    assert list(stems.values()) == ["a-x", "b-x", "y.dev", "y.train", "z"]
