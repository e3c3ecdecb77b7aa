"""Whatever copy of the table is saved, and however, no answer is lost or moved."""

import shutil
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.labelling import in_table, label, labels, opened, save, sheet, undo
from support.network import write_table

from textkiln.errors import InputError
from textkiln.labelling.pool import text_id

TEXTS = ["one", "two", "three", "four", "我的包裹", "你的密码", "order 好", "order", "Łódź café"]


@pytest.fixture
def pool(tmp_path):
    write_table(tmp_path / "pool.csv", [("text",), *zip(TEXTS)])
    return tmp_path / "pool.csv"


@pytest.fixture
def project(pool, tmp_path):
    with opened(pool, tmp_path / "labels.csv", "abc") as project:
        for text in TEXTS[:3]:
            label(project, text, "a")
        yield project


def saved(project, rows, *more, **dialect):
    save(project.file.path, rows, *more, **dialect)
    project.synchronise()
    assert in_table(project.file.path, **dialect) == labels(project)
    return labels(project)


def conflicts(project):
    found = ((row.text, row.standing.conflict) for row in project.answers.rows.values())
    return {text: own.labels for text, own in found if own}


def test_a_stale_copy_adds_its_edits_and_erases_nothing(project):
    old = sheet(project.file.path)
    label(project, "four", "b")
    label(project, "one", "b")
    label(project, "two", "b")
    old[1]["label"] = old[2]["label"] = "c"
    for _ in range(2):
        assert saved(project, old) == {"one": "b", "two": "b", "three": "c", "four": "b"}
        assert conflicts(project) == {"two": ("c",)}
    label(project, "two", "b")
    saved(project, old)
    assert conflicts(project) == {}


def test_a_sheet_that_stays_open_can_be_edited_again(project):
    rows = sheet(project.file.path)
    for name in "bc":
        rows[0]["label"] = name
        assert (saved(project, rows)["one"], conflicts(project)) == (name, {})
    rows[0]["label"] = "a"  # An older copy would look the same.
    assert (saved(project, rows)["one"], conflicts(project)) == ("c", {"one": ("a",)})


def test_only_a_cleared_cell_of_a_current_row_takes_a_label_back(project):
    rows = sheet(project.file.path)
    assert len(saved(project, rows[:1])) == 3  # It was cut short.
    label(project, "one", "b")
    assert len(saved(project, rows[1:])) == 3
    assert len(saved(project, [rows[0] | {"label": ""}, *rows[1:]])) == 3
    one, _, three = sorted(sheet(project.file.path), key=lambda row: TEXTS.index(row["text"]))
    assert saved(project, [one | {"label": ""}, three]) == {"two": "a", "three": "a"}


def test_a_copy_without_ids_is_merged_by_its_texts(project):
    label(project, "one", "b")
    rows = [{"text": t, "label": own} for t, own in zip(("one", "two", "mine"), "acc", strict=True)]
    assert saved(project, rows) == {"one": "b", "two": "c", "three": "a", "mine": "c"}
    assert conflicts(project) == {"one": ("a",)}


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "gbk", "cp1251"])
def test_a_code_page_moves_no_answer(encoding, project):
    for text, name in zip(TEXTS[4:], ["好", "坏", "b", "c", "réglé"], strict=True):
        label(project, text, name)
    before, rows = labels(project), sheet(project.file.path)
    rows[4]["label"] = "c"
    assert saved(project, rows[::-1], encoding, delimiter=";") == before | {"你的密码": "c"}
    assert project.size == len(TEXTS)
    assert list(project.labels) == list(map(text_id, before))


def test_lost_letters_without_ids_add_no_text(project):
    for text in TEXTS[4:7]:
        label(project, text, "b")
    before = labels(project)
    save(project.file.path, sheet(project.file.path), "ascii", ["text", "label"])
    project.synchronise()
    assert (labels(project), project.size) == (before, len(TEXTS))


def test_an_edited_text_keeps_its_answer_and_its_edit(project):
    rows = sheet(project.file.path)
    rows[0]["text"] = "[removed]"
    save(project.file.path, rows)
    label(project, "one", "b")
    assert in_table(project.file.path) == {"[removed]": "b", "two": "a", "three": "a"}


def test_labels_follow_their_texts_when_the_ids_are_not_sorted_along(project):
    label(project, "one", "b")
    rows, before = sheet(project.file.path), labels(project)
    mixed = [a | {"textkiln_id": b["textkiln_id"]} for a, b in zip(rows[::-1], rows, strict=True)]
    assert saved(project, mixed) == before


def test_an_old_name_in_a_stale_copy_is_the_renamed_class(project):
    project.synchronise(blank=[text_id("four")])
    rows = sheet(project.file.path)
    project.rename_class("a", "z")
    rows[3]["label"] = "a"
    assert saved(project, rows) == dict.fromkeys(TEXTS[:4], "z")
    assert "a" not in project.sizes


def test_a_table_that_is_moved_or_deleted_loses_nothing(pool, tmp_path):
    with opened(pool, out := tmp_path / "labels.csv", "abc") as project:
        label(project, "one", "a", by="Kim")
    (tmp_path / "done").mkdir()
    copy = shutil.copy(out, tmp_path / "copy.csv")
    with opened(pool, copy) as project:  # The first project keeps its folder.
        assert project.sizes == {"a": 1}
    with opened(pool, out := out.rename(tmp_path / "done" / "final.csv")) as project:
        assert project.sizes == {"a": 1, "b": 0, "c": 0}
    out.unlink()
    with opened(pool, out):
        assert [(row["label"], row["textkiln_labeller"]) for row in sheet(out)] == [("a", "Kim")]


def test_a_damaged_store_is_refused_and_the_table_stays(pool, tmp_path):
    with opened(pool, out := tmp_path / "labels.csv") as project:
        label(project, "one", "a")
    (store := project.folder / "answers.sqlite").write_bytes(b"no database" * 99)
    with pytest.raises(InputError, match=r"answers\.sqlite is damaged"), opened(pool, out):
        pass
    store.unlink()
    with opened(pool, out) as project:
        assert labels(project) == {"one": "a"}


STEPS = st.tuples(
    st.sampled_from(["answer"] * 4 + ["undo", "rename", "copy", "stale", "sort", "restart"]),
    st.sampled_from(TEXTS),
    st.integers(0, 99),
)


@settings(max_examples=40)
@given(steps=st.lists(STEPS, min_size=10, max_size=40))
def test_nothing_is_lost_in_any_order_of_events(tmp_path_factory, steps):
    folder, names = tmp_path_factory.mktemp("project"), ["a", "b", "类"]
    write_table(pool := folder / "pool.csv", [("text",), *zip(TEXTS)])
    given_to, copies, out = {text: [] for text in TEXTS}, [], folder / "labels.csv"
    with ExitStack() as stack:
        project = stack.enter_context(opened(pool, out, names))
        for turn, (step, text, number) in enumerate(steps):
            order, at = list(project.labels), number % len(names)
            if step == "answer":
                label(project, text, names[at])
                given_to[text].append(at)
            elif step == "undo" and given_to[text]:
                undo(project, text)
                given_to[text].pop()
            elif step == "rename":
                project.rename_class(names[at], f"class {turn}")
                names[at] = f"class {turn}"
            elif step == "copy":
                copies.append(sheet(out))
            elif step == "stale" and copies:
                rows = copies[number % len(copies)]
                cut = rows[: len(rows) - number % 2]
                save(out, cut, ["utf-8", "utf-8-sig", "cp1252"][number % 3])
            elif step == "sort":
                save(out, sorted(sheet(out), key=lambda row: row["text"], reverse=number % 2))
            elif step == "restart":
                stack.close()
                project = stack.enter_context(opened(pool, out))
            project.synchronise()
            expected = {text: names[own[-1]] for text, own in given_to.items() if own}
            assert labels(project) == in_table(out) == expected
            assert (sorted(project.sizes), conflicts(project)) == (sorted(names), {})
            assert step in ("answer", "undo") or list(project.labels) == order
