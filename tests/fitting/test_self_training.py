import json
from functools import partial

import numpy as np
import pytest
from support.tiny import TICKETS, tickets

from textkiln import TextClassifier
from textkiln.fitting import self_training
from textkiln.heads import fit as head_fit
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings, Solver
from textkiln.tasks.kinds import task_for
from textkiln.tasks.links import Softmax


def two_clusters(rng, rows):
    classes = np.arange(rows) % 2
    points = np.eye(2, 40)[classes] + rng.normal(0, 0.25, (rows, 40))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32), classes


@pytest.mark.parametrize("exact_rows", [11_000, 100], ids=["exact", "landmarks"])
def test_guesses_find_clusters_that_a_few_labels_only_hint_at(exact_rows, monkeypatch):
    monkeypatch.setattr(head_fit, "EXACT_ROWS", exact_rows)
    monkeypatch.setattr(head_fit, "LANDMARKS", 200)
    rng = np.random.default_rng(0)
    few, pool, (points, classes) = (two_clusters(rng, rows) for rows in (4, 600, 1000))
    solve = partial(
        Solver(Softmax(), 1000), Examples(["x"] * 4, few[0], np.eye(2)[few[1]]), Settings(0.05)
    )

    def accuracy(guesses):
        head, _ = solve(guesses=guesses)
        return (head.scores(["x"] * 1000, points).argmax(axis=1) == classes).mean()

    guesses = self_training.guess(solve, [chr(0x4E00 + n) for n in range(600)], pool[0])
    assert 1 - accuracy(guesses) < (1 - accuracy(None)) / 2


def test_each_class_keeps_its_surest_guesses():
    sureness = np.array([0.6, 0.99, 0.7, 0.8, 0.45])
    guesses = Examples(list("abcde"), np.empty((5, 0)), np.stack([sureness, 1 - sureness], axis=1))
    texts, labels = self_training.with_confident(["known"], [1], guesses, task_for(False, [0, 1]))
    assert (texts, labels) == (["known", "known", *"bdce"], [1, 1, 0, 0, 0, 1])


def test_the_pool_is_distinct_new_and_bounded(monkeypatch):
    assert self_training.choose_pool(["a", " ", "b", "a", "c"], ["b"], 0) == ["a", "c"]
    monkeypatch.setattr(self_training, "MAX_TEXTS", 3)
    assert len(self_training.choose_pool(list("abcdef"), [], 0)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["fast", "standard"])
def test_the_command_and_the_class_agree_and_ignore_any_labels(cli, encoder, tmp_path, preset):
    options = ("--out", tmp_path / "model", "--model", encoder, "--preset", preset)
    result = cli("train", TICKETS / "train.csv", "--unlabelled", TICKETS / "test.csv", *options)
    assert result.status == 0, result.err
    pool = tickets("test")[0]
    manifest = json.loads((tmp_path / "model" / "textkiln.json").read_text())
    assert manifest["provenance"]["unlabelled"] == len(pool)
    fitted = TextClassifier(preset, model=encoder).fit(*tickets(), unlabelled=pool)
    loaded = TextClassifier.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(pool), fitted.predict_proba(pool), atol=1e-6)
