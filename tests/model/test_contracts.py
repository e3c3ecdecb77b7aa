"""A new task or term needs no change to the model, its folder or the commands."""

import json
from dataclasses import dataclass, replace

import numpy as np
from support.processes import finish, start
from support.tiny import TICKETS, tickets

from textkiln.heads.head import FEATURES, Term
from textkiln.heads.terms.base import Features
from textkiln.model.folder import load_model, save_model
from textkiln.tasks.kinds import TASKS
from textkiln.tasks.one_label import OneLabel


@dataclass(frozen=True)
class Keywords(Features):
    kind = "keywords"
    words: list
    strengths: np.ndarray

    def scores(self, texts, embeddings, weights):
        found = np.array([[word in text for word in self.words] for text in texts])
        return found * self.strengths @ weights


class SecondBest(OneLabel):
    kind = "second best"

    def decide(self, probabilities, threshold):
        return [self.labels[column] for column in probabilities.argsort(axis=1)[:, -2]]


def predictions(cli, folder, texts, tmp_path):
    (asked := tmp_path / "asked.txt").write_text("\n".join(texts))
    out = tmp_path / "found.jsonl"
    assert cli("predict", folder, asked, "--out", out).status == 0
    return [json.loads(line)["prediction"] for line in out.read_text().splitlines()]


def test_a_new_term_is_stored_and_counts(model, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(FEATURES, Keywords.kind, Keywords)
    old = load_model(model)
    term = Term(Keywords(["one", "two"], np.array([9.0, 9.0])), np.eye(2, len(old.labels)))
    save_model(replace(old, head=replace(old.head, terms=[*old.head.terms, term])), tmp_path / "m")
    assert predictions(cli, tmp_path / "m", ["my one", "my two"], tmp_path) == old.labels[:2]


def test_a_new_task_is_stored_and_decides(model, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, SecondBest.kind, SecondBest)
    old, texts = load_model(model), tickets("test")[0][:5]
    save_model(replace(old, task=SecondBest(old.labels)), tmp_path / "m")
    second = [old.top(row, 2)[1][0] for row in old.probabilities(texts)]
    assert predictions(cli, tmp_path / "m", texts, tmp_path) == second


def test_loading_and_predicting_import_nothing_of_fitting(model):
    code = (
        "import sys; from textkiln import TextClassifier; from textkiln.cli.app import run\n"
        "TextClassifier.load(sys.argv[1]).explain(['where is my parcel'])\n"
        "assert not run(['predict', *sys.argv[1:]])\n"
        "print([name for name in sys.modules if name.startswith('textkiln.fitting')])"
    )
    assert finish(start("-c", code, model, TICKETS / "new.txt")).splitlines()[-1] == "[]"
