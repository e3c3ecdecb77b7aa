import json
import random

import pytest
from support.network import write_table
from support.tiny import tickets

from textkiln.labelling import check, near_duplicates

WORDS = {
    "fruit": "apple pear plum fig lime",
    "tool": "saw drill wrench vise file",
    "sea": "wave tide reef kelp gull",
}


def checked(cli, encoder, path, rows, *flags):
    write_table(path, [("Export of May",), ("text", "label"), *rows])
    assert cli("check", path, "--model", encoder, *flags).status == 0
    return json.loads(cli("check", path, "--model", encoder, "--json", *flags).out)


def rows_of(name, count, rng):
    return [(" ".join(rng.choices(WORDS[name].split(), k=8)), name) for _ in range(count)]


@pytest.mark.parametrize("in_parts", [False, True])
def test_wrong_labels_and_their_copies_come_with_lines(
    cli, encoder, tmp_path, monkeypatch, in_parts
):
    if in_parts:
        monkeypatch.setattr(check, "_ROWS_A_PART", 70)
    rows = [row for name in WORDS for row in rows_of(name, 60, random.Random(0))]
    rows[70] = rows[71] = rows[72] = (rows[70][0], "sea")
    rows[5] = (rows[5][0], "tool")
    found = checked(cli, encoder, tmp_path / "data.csv", rows)
    assert {(s["line"], s["text"], s["label"], s["suggested"]) for s in found["suspects"]} == {
        (row + 3, *rows[row], right)
        for row, right in [(5, "fruit"), *((n, "tool") for n in (70, 71, 72))]
    }
    assert found["alike"] == []


def test_two_names_for_one_class(cli, encoder, tmp_path):
    rng = random.Random(0)
    rows = [row for name in WORDS for row in rows_of(name, 40, rng)]
    rows += [(text, "produce") for text, _ in rows_of("fruit", 40, rng)]
    [pair] = checked(cli, encoder, tmp_path / "data.csv", rows)["alike"]
    assert pair["labels"] == ["fruit", "produce"]


@pytest.mark.parametrize("in_parts", [False, True])
def test_near_duplicates_that_disagree(cli, encoder, tmp_path, monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr(near_duplicates, "_ROWS_TO_COMPARE", 120)
    rows = list(zip(*tickets(), strict=True))
    rows += [(rows[0][0].upper(), "other"), (rows[1][0] + " so", "other"), rows[2]]
    groups = checked(cli, encoder, tmp_path / "data.csv", rows)["duplicates"]
    assert [[row["line"] for row in group] for group in groups] == [[3, 219], [4, 220]]


def test_a_missing_one_of_several_labels(cli, encoder, tmp_path):
    rng = random.Random(0)
    pairs = [rng.sample(sorted(WORDS), 2) for _ in range(90)]
    rows = [(" ".join(rows_of(name, 1, rng)[0][0] for name in own), ";".join(own)) for own in pairs]
    rows += [row for name in WORDS for row in rows_of(name, 20, rng)]
    rows[4] = (rows[4][0], pairs[4][0])
    first = checked(cli, encoder, tmp_path / "data.csv", rows, "--multi-label")["suspects"][0]
    assert (first["line"], first["label"], first["suggested"]) == (
        7,
        pairs[4][:1],
        sorted(pairs[4]),
    )
