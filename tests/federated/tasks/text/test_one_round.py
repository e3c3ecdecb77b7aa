"""What one round does as `train` would: names, pairs, `other`, calibration and the estimate."""

import json
import re
from random import Random

import numpy as np
import pytest
from support import tiny
from support.network import write_table

from textkiln import TextClassifier
from textkiln.federated.tasks.text import calibration
from textkiln.federated.tasks.text.summaries import Features
from textkiln.federated.tasks.text.unseen import Own

TEXTS, LABELS = tiny.tickets()
TRAIN, TEST = tiny.TICKETS / "train.csv", tiny.TICKETS / "test.csv"


@pytest.fixture
def simulate(cli, encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(table, *flags, model=encoder):
        common = ("--sites", 3, "--out", "model", "--model", model, "--json")
        result = cli("federate", "simulate", table, *common, *flags)
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run


def made_up(rows, wrong, seed):
    """Texts that tell their class, with a share of the labels drawn at random."""
    rng, words = Random(seed), sorted({w for t in TEXTS for w in t.lower().split() if w.isalpha()})
    found = []
    for _ in range(rows):
        label = rng.choice(names := ["password", "invoice", "parcel"])
        text = " ".join([label] * 3 + rng.sample(words, 4))
        found.append((text, rng.choice(names) if rng.random() < wrong else label))
    return [("text", "label"), *found]


@pytest.mark.parametrize("wrong", [0.1, 0.6])
@pytest.mark.parametrize("copies", [1, 3])
def test_the_estimate_and_the_confidence_hold_on_new_rows(wrong, copies, simulate, cli):
    header, *rows = made_up(300, wrong, 0)
    sited = [(*row, n % 3) for n, row in enumerate(rows)] * copies
    write_table("train.csv", [(*header, "site"), *sited])
    write_table("test.csv", made_up(1000, wrong, 1))
    flags = ("--site-column", "site", "--out", "model", "--json", "--model")
    result = cli("federate", "simulate", "train.csv", *flags, tiny.save_encoder("encoder"))
    low, high = json.loads(result.out)["estimate"]["interval"]
    scores = json.loads(cli("evaluate", "model", "test.csv", "--json").out)
    assert low < scores["accuracy"] < high < low + 0.3
    assert scores["calibration_error"] < 0.12
    assert TextClassifier.load("model").estimate_["interval"] == [low, high]


def test_a_site_is_told_what_it_gained(cli, encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = list(zip(TEXTS, LABELS, strict=True))
    for name, own in {"small": rows[::6], "large": rows[1::2] + rows[2::6]}.items():
        write_table(f"{name}.csv", [("text", "label"), *own])
        cli("federate", "summarize", f"{name}.csv", "--model", encoder, "--out", name)
    merge = ("federate", "merge", "small", "large", "--out", "model", "--own")
    said = cli(*merge, "small.csv").err
    together, alone = map(int, re.search(r"about (\d+)% right.*gets (\d+)%", said).groups())
    assert 95 > together > alone + 10
    assert "None of the summaries was made from" in cli(*merge, TEST).err


def test_a_class_that_no_site_has_is_known_by_its_description(simulate, tmp_path):
    (tmp_path / "classes.txt").write_text("weather: will it rain on friday\n")
    simulate(TRAIN, "--classes", "classes.txt")
    model = TextClassifier.load("model")
    assert model.classes_.tolist() == sorted({*LABELS, "weather"})
    assert model.predict(["weather: will it rain on friday"]).tolist() == ["weather"]


def test_rows_of_the_other_class_teach_what_is_none_of_the_classes(simulate):
    rng = Random(0)
    noise = [" ".join(rng.choices(["zz", "qq", "xx", "zq", "xq"], k=6)) for _ in range(60)]
    rows = [*zip(TEXTS, LABELS, strict=True), *((text, "None") for text in noise[:30])]
    write_table("train.csv", [("text", "label"), *rows])
    simulate("train.csv", "--other", "none")
    model = TextClassifier.load("model")
    assert model.classes_.tolist() == sorted({*LABELS, "none"})
    assert np.mean(model.predict(noise[30:]) == "none") > 0.9
    assert np.mean(model.predict(TEXTS) == "none") < 0.2


def test_two_columns_are_read_as_a_pair_where_that_tells_the_label(simulate):
    rng, words = Random(0), ["password", "invoice", "parcel", "refund", "account"]

    def table(rows):
        pairs = [rng.sample(words, 2) for _ in range(rows)]
        found = [(f"my {a} and my {b}", rng.choice([a, b]), a) for a, b in pairs]
        return [("text", "aspect", "label"), *((t, s, "xy"[s == a]) for t, s, a in found)]

    write_table("train.csv", table(300))
    write_table("test.csv", table(100))
    result = simulate("train.csv", "--test", "test.csv", "--text", "text", "--text", "aspect")
    assert result["accuracy"] > 0.9


def test_head_rounds_take_several_labels_a_row(simulate, tmp_path):
    pairs = zip(TEXTS, LABELS, TEXTS[::-1], LABELS[::-1], strict=True)
    both = [(f"{a} {b}", ";".join({x, y})) for a, x, b, y in pairs]
    write_table("train.csv", [("text", "label"), *zip(TEXTS, LABELS, strict=True), *both])
    flags = ("--multi-label", "--strategy", "head-rounds", "--test", "train.csv")
    result = simulate("train.csv", *flags, model=tiny.knowing(tmp_path / "good", list(range(7))))
    assert result["micro_f1"] > 0.7


def test_the_head_is_solved_again_after_fine_tuning(simulate):
    flags = ("--strategy", "fedavg", "--rounds", 1, "--lr", 0.05, "--workers", 1, "--test", TRAIN)
    last = simulate(TRAIN, *flags)["history"][-1]
    assert last["accuracy"] > last["with_first_head"] + 0.1


def test_a_sites_own_scores_leave_each_row_out():
    rng, matrix = np.random.default_rng(0), np.eye(2, dtype=bool)[np.arange(40) % 2]
    vectors = rng.normal(size=(40, 8)).astype(np.float32) / 8**0.5
    own = Own(
        Features.of(3, 8, 1.7, 1), TEXTS[:80:2], vectors, rng.permutation(matrix), np.ones(40)
    )
    assert np.mean(own.alone().argmax(axis=1) == own.matrix.argmax(axis=1)) < 0.7
    unsure = calibration.link_for(calibration.losses(own, False), False, 2, 0.01)
    assert unsure.temperature > 5 * calibration.link_for(np.zeros(1), False, 2, 0.01).temperature
