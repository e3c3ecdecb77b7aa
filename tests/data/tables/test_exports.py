"""Tables as other tools save them: what a cell holds, where the labels are, where the rows are."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textkiln.data.tables.label_cells import LabelCells
from textkiln.data.tables.labelled import read_labelled
from textkiln.data.tables.options import TableOptions
from textkiln.errors import InputError

TEXTS = [f"Some words about thing {number}" for number in range(8)]
ONE = list("abcaabcc")
SETS = [["a"], ["a", "b"], ["c"], ["b", "c"], ["b"], ["a", "c"], ["a"], ["c"]]


@pytest.fixture
def read(tmp_path):
    def labels(content, separator=None, label=None, name="table", **options):
        (tmp_path / name).write_text(content, "utf-8")
        rows = read_labelled(tmp_path / name, TableOptions(**options), label, separator=separator)
        assert rows.texts == TEXTS[: len(rows.texts)]
        return rows.labels

    return labels


def as_csv(header, rows, above=()):
    lines = [["text", *header], *above, *([t, *row] for t, row in zip(TEXTS, rows, strict=False))]
    csv.writer(file := io.StringIO()).writerows(lines)
    return file.getvalue()


def as_lines(records):
    return "\n".join(json.dumps({"text": t} | own) for t, own in zip(TEXTS, records, strict=False))


def quoted(name):
    return '"{}"'.format(name.replace("\\", "\\\\").replace('"', '\\"'))


NAMES = st.text("ab ,;|'\"[](){}#:\\é类", min_size=1, max_size=6).map(str.strip).filter(bool)
LISTS = {
    "JSON": json.dumps,
    "Python": repr,
    "tuple": lambda own: repr(tuple(own)),
    "set": lambda own: repr(set(own)),
    "numpy": lambda own: np.array_str(np.array(own), max_line_width=12),
    "numpy's repr": lambda own: repr(np.array(own, object)),
    "numpy's strings": lambda own: repr(list(np.array(own))),
    "R": lambda own: f"c({', '.join(map(quoted, own))})",
    "PostgreSQL": lambda own: f"{{{','.join(map(quoted, own))}}}",
    "choices": lambda own: json.dumps({"choices": own}),
    "scores": lambda own: json.dumps({"x": 0.1, "y": 0} | dict.fromkeys(own, 0.9)),
    "objects": lambda own: json.dumps([{"id": 1, "name": name} for name in own]),
    "predictions": lambda own: repr([{"label": name, "score": 0.8} for name in own]),
    "responses": lambda own: json.dumps([{"value": own, "status": "submitted"}] * 2),
}


@given(st.lists(st.sets(NAMES, max_size=3), min_size=1, max_size=5), st.sampled_from(list(LISTS)))
def test_a_printed_set_is_read_back(sets, way):
    cells = [LISTS[way](sorted(own)) for own in sets]
    read = LabelCells.of(cells, ";")
    assert [read(cell, "") for cell in cells] == list(map(sorted, sets))


@given(
    st.sets(st.sampled_from(["a", "b c", "d (e, f; g|h)", "i [j#k]", "can't", "l)"]), min_size=1),
    st.sampled_from(",;|#"),
    st.sampled_from(["{}", '"{}"', " {} "]),
)
def test_joined_names_are_read_back(names, separator, form):
    cell = separator.join(map(form.format, names))
    assert LabelCells(separator)(cell, "") == sorted(names)


@given(
    st.lists(st.sets(st.integers(0, 3)), min_size=1, max_size=5),
    st.sampled_from([int, float, bool]),
    st.sampled_from([str, lambda own: str(own.tolist()), lambda own: json.dumps(own.tolist())]),
)
def test_a_vector_is_read_back(sets, kind, printed):
    cells = [printed(np.isin(range(4), list(own)).astype(kind)) for own in sets]
    read = LabelCells.of(cells, ";")
    assert [read(cell, "") for cell in cells] == [sorted(map(str, own)) for own in sets]


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        ("[billing]", "billing"),
        ("[urgent] billing", "[urgent] billing"),
        ("(none)", "(none)"),
        ("[3]", "3"),
        ("[0.1, 0.7, 0.2]", "1"),
        ('{"a": 2, "b": 5}', "b"),
        ('["a", "b", "a"]', "a"),
        ('[{"taxonomy": [["a", "b"]]}]', "a > b"),
        ('[{"value": "a", "status": "discarded"}, {"value": "b"}]', "b"),
    ],
)
def test_one_label(cell, label, read):
    assert read(as_csv(["label"], [[cell]])) == [label]


@pytest.mark.parametrize("cell", ["['a', 'b", "['a', 'b', ...]", '{"who": "me"}', '{"a": 3}'])
def test_what_is_unsure_is_refused_with_its_cell(cell, read):
    with pytest.raises(InputError, match=r"line 3 has the label .*`label=`"):
        read(as_csv(["label"], [["a"], [cell]]), ";")


@pytest.mark.parametrize("separator", "#|/ \n")
def test_another_separator_is_asked_for(separator, read):
    content = as_csv(["label"], [[separator.join(own)] for own in SETS])
    with pytest.raises(InputError, match="`label_separator="):
        read(content, ";")
    assert read(content, separator) == SETS


@pytest.mark.parametrize("marks", [("0", "1"), ("FALSE", "TRUE"), ("", "x")])
def test_a_column_for_each_label(marks, read):
    def flags(sets):
        return as_csv("abc", [[marks[name in own] for name in "abc"] for own in sets])

    assert read(flags(SETS), ";") == SETS
    assert read(flags(ONE)) == ONE
    assert read(flags(SETS), ";", ("a", "B")) == [sorted({*own} - {"c"}) for own in SETS]
    with pytest.raises(InputError, match=r"line 3 has 2 labels.*multi_label"):
        read(flags(SETS))


@pytest.mark.parametrize("header", [["Labels", "Labels"], ["Labels", "Labels.1"]])
def test_columns_of_one_name(header, read):
    assert read(as_csv(header, [[*own, ""][:2] for own in SETS]), ";") == SETS


def test_the_majority_wins_and_a_tie_is_reported(read, caplog):
    votes = ["aab", "bbb", "abc"]
    rows = [[7, 3 * n + k, own] for n, row in enumerate(votes) for k, own in enumerate(row)]
    one_each = "text,id,annotation_id,label\n" + "".join(
        f"{TEXTS[row[1] // 3]},{','.join(map(str, row))}\n" for row in rows
    )
    tasks = [
        {
            "data": {"text": text},
            "annotations": [
                {"result": [{"from_name": "label", "type": "choices", "value": {"choices": [own]}}]}
                for own in row
            ],
        }
        for text, row in zip(TEXTS, votes, strict=False)
    ]
    assert read(as_csv("xyz", votes), label=tuple("xyz")) == ["a", "b"]
    assert read(one_each) == read(json.dumps(tasks)) == ["a", "b"]
    assert read(as_lines({"label": [{"value": v} for v in row]} for row in votes)) == ["a", "b"]
    assert caplog.text.count("1 row on which the labellers are tied") == 4


@pytest.mark.parametrize(
    ("kind", "value", "label"),
    [
        ("rating", {"rating": 4}, "4"),
        ("taxonomy", {"taxonomy": [["a", "b"]]}, "a > b"),
        ("pairwise", {"selected": "left"}, "left"),
    ],
)
def test_label_studios_other_controls(kind, value, label, read):
    result = [{"from_name": "label", "type": kind, "value": value}]
    task = {"data": {"text": TEXTS[0]}, "annotations": [{"result": result}]}
    assert read(json.dumps([task])) == [label]


def test_a_rejected_row_is_the_second_class(read):
    content = as_lines({"label": "a", "answer": own} for own in ("accept", "reject", "ignore"))
    assert (read(content), read(content, ";")) == (["a", "not a"], [["a"], []])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: {"count": 8, "message": "ok", "next": None, "tickets": rows},
        lambda rows: {"data": {"page": {"size": 8}, "list": rows}, "links": [{"rel": "next"}]},
        lambda rows: {"hits": {"hits": [{"_id": 1, "_source": own} for own in rows]}},
        lambda rows: {"results": rows},
    ],
)
def test_rows_under_a_key(wrap, read):
    rows = [{"text": text, "label": label} for text, label in zip(TEXTS, ONE, strict=True)]
    assert read(json.dumps(wrap(rows)), name="table.json") == ONE


@pytest.mark.parametrize(
    "above",
    [[["Open-Ended Response", "Response", ""]], [["Why?", "a", "1"], ['{"ImportId":1}'] * 3]],
)
def test_further_header_rows(above, read):
    assert read(as_csv(["label", "id"], [[own, 7] for own in ONE], above)) == ONE


def test_flags_are_not_the_texts_and_a_long_name_is_a_header(read):
    content = as_csv(["message", "label"], [[n % 2, own] for n, own in enumerate(ONE)])
    assert read(content.replace("text", "what they wrote to us")) == ONE


def test_a_fasttext_label_with_a_space(read):
    lines = (f"__label__my {own}\t{text}\n" for own, text in zip(ONE, TEXTS, strict=True))
    assert read("".join(lines)) == [f"my {own}" for own in ONE]


def test_spellings_are_one_class_unless_both_are_well_filled(read, monkeypatch):
    typed = ["café", "Café", "cafe\u0301", " café ", "CAFÉ", "x", "ｘ", "x."]
    assert read(as_csv(["label"], zip(typed))) == ["café"] * 5 + ["x"] * 3
    monkeypatch.setattr("textkiln.data.tables.spellings._WELL_FILLED", 3)
    content = as_csv(["label"], "aAaAaAaa")
    with pytest.raises(InputError, match="'a' and 'A' differ only in letter case"):
        read(content)
    assert read(content, label_case="keep") == list("aAaAaAaa")
    assert read(content, label_case="ignore") == ["a"] * 8
