"""The table of labels, as the page and a spreadsheet change it."""

import csv
import os
import time
from collections import Counter
from contextlib import ExitStack
from itertools import takewhile

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from support.labelling import label, opened, undo
from support.network import write_table
from support.tiny import TICKETS, tickets

from textkiln.cli.flags import respell
from textkiln.data.tables.labelled import read_labelled
from textkiln.data.tables.options import TableOptions
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.labelling.agreement import alpha
from textkiln.labelling.curve import Curve
from textkiln.labelling.page.advisor import Advisor
from textkiln.labelling.page.server import make_app
from textkiln.labelling.page.views import Setting
from textkiln.labelling.pool import text_id

POOL, TRUTH = TICKETS / "train.csv", dict(zip(*tickets(), strict=True))
TEXTS = ["=SUM(1)", "---", 'a "b",\r\nc', "text; label"]
NAMES = st.text(" '\"[]{},=+-@1aAé\n", min_size=1, max_size=4).filter(str.strip)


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
        app = make_app(project, advisor, "secret", Setting(lambda _: "", respell))
        client = TestClient(app, "http://127.0.0.1:8765")
        client.event_hooks = {"request": [with_token]}
        while not client.get("/api/state").json()["ready"]:
            assert not advisor.failure
            time.sleep(0.01)
        yield project, client


def answer(key, label, who=""):
    return {"tab": who, "labeller": who, "id": key, "action": "label", "labels": [label]}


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
                while text_id(text) in project.labels:
                    undo(project, text)
                expected.pop(text_id(text), None)
            elif names := names if several else names[:1]:
                expected[text_id(text)] = project.as_labels(names)
                label(project, text, *names)
    with opened(pool, out) as project:
        assert project.labels == expected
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
    typed = [
        [*row[:3], TRUTH[row[0]].upper() + " " if n else "", row[4], n]
        for n, row in enumerate(rows)
    ]
    with out.open("w", encoding="utf-8-sig", newline="") as file:
        titled = [
            ["My labels"],
            [],
            [*header, "note"],
            *typed,
            ["Written by me", "", "", "bug", "", ""],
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
    assert header == ["text", "input_label", "site", "label", "textkiln_id", "note"]
    assert [row[3::2] for row in after[1:120]] == [[row[1], str(n)] for n, row in enumerate(rows)][
        1:
    ]
    assert sorted(row[0] for row in after) == sorted([*TRUTH, "Written by me"])
    assert saved in [own.read_bytes() for own in tmp_path.glob("*-labelling/backups/*.csv")]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_binary_tables_go_on_too(tmp_path, suffix):
    for number, text in enumerate(list(TRUTH)[:3]):
        with opened(POOL, tmp_path / f"labels{suffix}") as project:
            assert len(project.labels) == number
            label(project, text, "a")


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
    one, other = list(TRUTH)[:2]
    with opened(POOL, out := tmp_path / "labels.csv", "abc") as project:
        label(project, one, "a")
        label(project, other, "b")
        project.rename_class("a", project.name_for("a", "B"))
        project.remove_class("c")
    with opened(POOL, out, "abcd") as project:
        assert project.sizes == {"b": 2, "d": 0}


def test_a_table_that_cannot_be_written_catches_up_and_tears_no_row(served, monkeypatch):
    project, client = served
    key, before = text_id(next(iter(TRUTH))), project.file.path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        reply = client.post("/api/answer", json=answer(key, "bug"))
    assert "No space left" in reply.json()["table_problem"]
    assert project.file.path.read_bytes() == before
    assert client.get("/api/state").json()["table_problem"] is None
    for _ in range(2):
        assert client.post("/api/answer", json=answer(key, "bug")).json()["labelled"] == 1
    assert len(table(project.file.path)) == 2


def test_other_sites_are_refused(served):
    project, client = served
    body = answer(text_id(next(iter(TRUTH))), "bug")
    for headers in (
        {"Host": "rebound.example:8765"},
        {"Origin": "http://127.0.0.1:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Content-Type": "text/plain"},
    ):
        assert client.post("/api/answer", json=body, headers=headers).status_code == 403, headers
        assert not project.labels
        if "Content-Type" not in headers:
            assert client.get("/api/labelled", headers=headers).status_code == 403, headers


def test_a_malformed_or_stale_request_changes_nothing(served):
    project, client = served
    body = answer(text_id(next(iter(TRUTH))), "bug")
    assert client.get("/api/labelled?start=-1").status_code == 422
    assert client.post("/api/answer", json=body | {"action": "erase"}).status_code == 422
    assert "not in this pool" in client.post("/api/answer", json=body | {"id": "other"}).text
    assert not project.labels


def test_the_page_names_a_flag_and_not_a_keyword(served):
    project, client = served
    project.file.path.write_text("name,age\nAda,36\n")
    assert client.get("/api/state").json()["table_problem"].endswith("Choose another --out.")


def test_without_the_token_nothing_is_read_or_written(served):
    project, client = served
    client.event_hooks = {}
    body = answer(text_id(next(iter(TRUTH))), "bug") | {"new": "added"}
    routes = [route for route in client.app.routes if route.path.startswith("/api/")]
    assert len(routes) >= 6
    for query in ({}, {"token": ""}, {"token": "secre"}, {"token": "sécret"}):
        assert client.get("/", params=query).status_code == 403
        for route in routes:
            reply = client.request(*route.methods, route.path, params=query, json=body)
            assert (reply.status_code, list(reply.json())) == (403, ["detail"])
    assert not project.labels
    assert "added" not in project.sizes


def test_the_curve_is_of_a_random_fifth(served):
    project, client = served
    item = client.get("/api/state").json()["item"]
    for _ in range(105):
        reply = client.post("/api/answer", json=answer(item["id"], TRUTH[item["text"]]))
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
        csv.writer(file).writerows((text, "", "", own, "") for text, own in rows)

    def suspects():
        while not (listed := client.get("/api/labelled").json())["current"]:
            time.sleep(0.01)
        doubted = takewhile(lambda row: row["suggested"], listed["rows"])
        return {row["text"]: row["suggested"] for row in doubted}

    assert suspects()[wrong] == "login"
    again = answer(text_id(wrong), "delivery") | {"was": ["delivery"]}
    client.post("/api/answer", json=again)
    assert wrong not in suspects()
    client.post("/api/answer", json=again | {"labels": ["billing"]})
    assert suspects()[wrong] == "login"


@pytest.mark.parametrize(
    ("last", "sample", "changed", "left", "advice"),
    [
        (0.8, 60, 0.02, 1000, "stopped helping"),
        (0.85, 60, 0.02, 1000, "may still help"),
        (0.8, 30, 0.02, 1000, "may still help"),
        (0.8, 30, 0.02, 60, "stopped helping"),
        (0.8, 60, 0.3, 1000, "may still help"),
        (0.85, 43, 0, 0, "Every text has had an answer"),
    ],
)
def test_when_labels_have_stopped_helping(last, sample, changed, left, advice):
    curve = Curve([(40, 0.7), (80, 0.8), (120, 0.8), (160, last)], sample, (0, 1), changed, left)
    assert advice in curve.summary()


@pytest.mark.parametrize("overlap", [0, 0.3])
def test_only_the_overlap_goes_to_two_people(overlap, served):
    project, client = served
    project.update(overlap=overlap)
    seen = {name: [] for name in ("Kim", "Ola", "Sam")}
    items = {n: client.get("/api/state", params={"tab": n, "labeller": n}).json() for n in seen}
    for name in [*seen] * 30:
        item = items[name]["item"]
        assert item["labels"] is None
        seen[name].append(item["id"])
        own = "bug" if name == "Sam" else TRUTH[item["text"]]
        items[name] = client.post("/api/answer", json=answer(item["id"], own, name)).json()
    times = Counter(key for own in seen.values() for key in set(own))
    assert times.total() == 90
    assert max(times.values()) == (2 if overlap else 1)
    twice = sum(count == 2 for count in times.values())
    assert twice / len(times) == pytest.approx(overlap, abs=0.15)
    team = client.get("/api/progress").json()["team"]
    assert (team["labellers"], team["texts"]) == (dict.fromkeys(seen, 30), twice)
    assert items["Sam"]["disputed"] == twice - team["agreed"]
    assert all("bug" in own for own in team["confusions"])


def test_alpha_is_that_of_krippendorffs_own_example():
    units = "111 2232 3333 3333 2222 1234 4444 1121 2222 555 11"
    assert alpha([list(zip(own)) for own in units.split()]) == pytest.approx(0.743, abs=0.001)
    assert alpha([[("a",), ("a",)]]) is None
