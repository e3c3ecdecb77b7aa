"""The table of labels, as the page and a spreadsheet change it."""

import csv
import os
import time
from contextlib import ExitStack
from itertools import takewhile

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from support.network import write_table
from support.tiny import TICKETS, tickets

from textkiln.cli.flags import respell
from textkiln.data.tables.labelled import read_labelled
from textkiln.data.tables.options import TableOptions
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.labelling.curve import Curve
from textkiln.labelling.page.advisor import Advisor
from textkiln.labelling.page.desk import Wording
from textkiln.labelling.page.server import make_app
from textkiln.labelling.pool import text_id
from textkiln.labelling.project import open_project

POOL, TRUTH = TICKETS / "train.csv", dict(zip(*tickets(), strict=True))
TEXTS = ["=SUM(1)", "---", 'a "b",\r\nc', "text; label"]
NAMES = st.text(" '\"[]{},=+-@1aAé\n", min_size=1, max_size=4).filter(str.strip)


def opened(pool, out, classes=(), several=False):
    return open_project(pool, out, TableOptions(), dict.fromkeys(classes, ""), several)


def table(path, **dialect):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, **dialect))


def with_token(request):
    request.url = request.url.copy_add_param("token", "secret")


@pytest.fixture
def served(encoder, tmp_path):
    with ExitStack() as stack:
        project = stack.enter_context(opened(POOL, tmp_path / "labels.csv", set(TRUTH.values())))
        advisor = Advisor(project, [encoder], "cpu")
        advisor.start(lambda: None)
        stack.callback(advisor.stop)
        app = make_app(project, advisor, "secret", Wording(lambda _: "", respell))
        client = TestClient(app, "http://127.0.0.1:8765")
        client.event_hooks = {"request": [with_token]}
        while not client.get("/api/state").json()["ready"]:
            assert not advisor.failure
            time.sleep(0.01)
        yield project, client


def answer(project, key, label):
    return {
        "tab": "",
        "file": str(project.file.path),
        "id": key,
        "action": "label",
        "labels": [label],
    }


@given(
    steps=st.lists(st.tuples(st.sampled_from(TEXTS), st.none() | st.lists(NAMES, max_size=2))),
    several=st.booleans(),
    suffix=st.sampled_from([".csv", ".tsv", ".jsonl"]),
)
def test_train_and_a_restart_read_what_was_answered(tmp_path_factory, steps, several, suffix):
    folder, expected = tmp_path_factory.mktemp("project"), {}
    write_table(pool := folder / "pool.csv", [("", "text"), *enumerate(TEXTS)])
    with opened(pool, out := folder / f"labels{suffix}", several=several) as project:
        for text, names in steps:
            if names is None:
                project.withdraw(text_id(text))
                expected.pop(text_id(text), None)
            elif names := names if several else names[:1]:
                expected[text_id(text)] = project.as_labels(names)
                project.label(text_id(text), names)
    with opened(pool, out) as project:
        assert project.file.labels == expected
    if expected:
        rows = read_labelled(out, TableOptions(), separator=";" if several else None)
        found = {text_id(t): own for t, own in zip(rows.texts, rows.labels, strict=True)}
        assert {k: tuple(v) if several else (v,) for k, v in found.items() if v} == expected


def test_turns_in_a_spreadsheet(cli, encoder, tmp_path, monkeypatch):
    (classes := tmp_path / "classes.txt").write_text("\n".join(sorted(set(TRUTH.values()))))
    out = tmp_path / "labels.csv"
    command = ("label", POOL, "--out", out, "--classes", classes, "--next")
    assert "Added 120 texts" in cli(*command, 120, "--model", encoder).out
    header, *rows = table(out)
    typed = [[*row[:-1], TRUTH[row[0]].upper() + " " if n else "", n] for n, row in enumerate(rows)]
    with out.open("w", encoding="utf-8-sig", newline="") as file:
        titled = [
            ["My labels"],
            [],
            [*header, "note"],
            *typed,
            ["Written by me", "", "", "bug", ""],
        ]
        csv.writer(file, delimiter=";").writerows(titled)
    saved, embed, embedded = out.read_bytes(), TransformerEncoder.embed, set()
    monkeypatch.setattr(
        TransformerEncoder, "embed", lambda s, t, *_: embedded.update(t) or embed(s, t)
    )
    result = cli(*command, 1000)
    assert "Added 96 texts" in result.out
    assert "has 120 labelled texts" in result.out
    assert not embedded & set(TRUTH)
    title, _, header, *after = table(out, delimiter=";")
    assert title == ["\ufeffMy labels"]
    assert header == ["text", "input_label", "site", "label", "note"]
    assert [row[3:] for row in after[1:120]] == [[row[1], str(n)] for n, row in enumerate(rows)][1:]
    assert sorted(row[0] for row in after) == sorted([*TRUTH, "Written by me"])
    assert (tmp_path / "labels.csv.textkiln-labelling" / "previous.csv").read_bytes() == saved


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_binary_tables_go_on_too(tmp_path, suffix):
    for number, text in enumerate(list(TRUTH)[:3]):
        with opened(POOL, tmp_path / f"labels{suffix}") as project:
            assert len(project.file.labels) == number
            project.label(text_id(text), ["a"])


def test_what_is_refused_leaves_the_files_alone(cli, encoder, tmp_path):
    (other := tmp_path / "other.csv").write_text("name,age\nAda,36\n")
    assert "no column 'label'" in cli("label", POOL, "--out", other, "--next", 1).err
    assert other.read_text() == "name,age\nAda,36\n"
    assert "overwrite" in cli("label", other, "--out", other, "--next", 1).err
    with opened(POOL, out := tmp_path / "labels.csv"):
        assert "Another textkiln label" in cli("label", POOL, "--out", out, "--next", 1).err
    result = cli("label", POOL, "--out", out, "--port", 0, "--model", tmp_path / "none")
    assert result.status == 2


def test_a_renamed_class_does_not_come_back_and_merging_keeps_rows(tmp_path):
    keys = list(map(text_id, TRUTH))[:2]
    with opened(POOL, out := tmp_path / "labels.csv", "abc") as project:
        project.label(keys[0], ["a"])
        project.label(keys[1], ["b"])
        project.rename_class("a", "B")
        project.remove_class("c")
    with opened(POOL, out, "abcd") as project:
        assert project.sizes == {"b": 2, "d": 0}


def test_a_full_disk_is_reported_and_tears_no_row(served, monkeypatch):
    project, client = served
    key, before = text_id(next(iter(TRUTH))), project.file.path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        reply = client.post("/api/answer", json=answer(project, key, "bug"))
    assert (reply.status_code, project.file.path.read_bytes()) == (507, before)
    for _ in range(2):
        assert client.post("/api/answer", json=answer(project, key, "bug")).json()["labelled"] == 1
    assert len(table(project.file.path)) == 2


def test_other_sites_are_refused(served):
    project, client = served
    body = answer(project, text_id(next(iter(TRUTH))), "bug")
    for headers in (
        {"Host": "rebound.example:8765"},
        {"Origin": "http://127.0.0.1:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Content-Type": "text/plain"},
    ):
        assert client.post("/api/answer", json=body, headers=headers).status_code == 403, headers
        assert not project.file.labels
        if "Content-Type" not in headers:
            assert client.get("/api/labelled", headers=headers).status_code == 403, headers


def test_a_malformed_or_stale_request_changes_nothing(served):
    project, client = served
    body = answer(project, text_id(next(iter(TRUTH))), "bug")
    assert client.get("/api/labelled?start=-1").status_code == 422
    assert client.post("/api/answer", json=body | {"action": "erase"}).status_code == 422
    assert "now writes" in client.post("/api/answer", json=body | {"file": "old.csv"}).text
    assert not project.file.labels


def test_the_page_names_a_flag_and_not_a_keyword(served):
    project, client = served
    project.file.path.write_text("name,age\nAda,36\n")
    assert client.get("/api/state").json()["detail"].endswith("Choose another --out.")


def test_without_the_token_nothing_is_read_or_written(served):
    project, client = served
    client.event_hooks = {}
    body = answer(project, text_id(next(iter(TRUTH))), "bug") | {"new": "added"}
    routes = [route for route in client.app.routes if route.path.startswith("/api/")]
    assert len(routes) >= 6
    for query in ({}, {"token": ""}, {"token": "secre"}, {"token": "sécret"}):
        assert client.get("/", params=query).status_code == 403
        for route in routes:
            reply = client.request(*route.methods, route.path, params=query, json=body)
            assert (reply.status_code, list(reply.json())) == (403, ["detail"])
    assert not project.file.labels
    assert "added" not in project.sizes


def test_the_curve_is_of_a_random_fifth(served):
    project, client = served
    item = client.get("/api/state").json()["item"]
    for _ in range(105):
        reply = client.post("/api/answer", json=answer(project, item["id"], TRUTH[item["text"]]))
        item = reply.json()["item"]
    while not (progress := client.get("/api/progress").json())["current"]:
        time.sleep(0.01)
    sample = [text for text, _ in project.sample()]
    assert 20 <= len(sample) == progress["sample"]
    assert sample == sorted(TRUTH, key=text_id)[: len(sample)]
    assert "<svg" in progress["chart"]


def test_a_mistake_is_listed_first_until_it_is_confirmed(served):
    project, client = served
    wrong = "I forgot my password, and the reset email never arrives here."
    with project.file.path.open("a", newline="") as file:
        rows = [(wrong, "delivery"), *TRUTH.items()]
        csv.writer(file).writerows((text, "", "", label) for text, label in rows)

    def suspects():
        while not (listed := client.get("/api/labelled").json())["current"]:
            time.sleep(0.01)
        doubted = takewhile(lambda row: row["suggested"], listed["rows"])
        return {row["text"]: row["suggested"] for row in doubted}

    assert suspects()[wrong] == "login"
    again = answer(project, text_id(wrong), "delivery") | {"was": ["delivery"]}
    client.post("/api/answer", json=again)
    assert wrong not in suspects()


@pytest.mark.parametrize(
    ("last", "sample", "changed", "levelled"),
    [
        (0.8, 200, 0.02, True),
        (0.85, 200, 0.02, False),
        (0.8, 30, 0.02, False),
        (0.8, 200, 0.3, False),
    ],
)
def test_when_labels_have_stopped_helping(last, sample, changed, levelled):
    curve = Curve([(250, 0.7), (500, 0.8), (750, 0.8), (1000, last)], sample, (0, 1), changed)
    assert ("stopped helping" in curve.summary()) == levelled
