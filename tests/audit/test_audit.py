import json

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support.tiny import TICKETS, tickets

from textkiln.audit import audit

TEXTS = ["please send the refund today"] * 100 + ["12345"] * 100
LABELS = ["refund"] * 100 + ["other"] * 100


def keyword(texts):
    return [[0.1, 0.9] if "refund" in text else [0.9, 0.1] for text in texts]


def test_a_plain_function():
    seen = []
    result = audit(
        lambda t: seen.extend(t) or keyword(t), TEXTS, LABELS, perturbations="typos", budget=0
    )
    typos, perturbed = result["perturbations"]["typos"], seen[200:]
    broken = sum("refund" not in text for text in perturbed)
    assert (result["clean"], typos["flipped"]) == (1.0, broken)
    assert 15 < broken < 45
    assert (typos["accuracy"], typos["coverage"]) == ((200 - broken) / 200, len(perturbed) / 200)
    interval = binomtest(200 - broken, 200).proportion_ci(method="wilson")
    assert typos["interval"] == pytest.approx(list(interval), abs=1e-4)
    assert all("refund" not in example["perturbed"] for example in typos["examples"])
    assert result == audit(keyword, TEXTS, LABELS, perturbations=["typos"], budget=0)
    assert result != audit(keyword, TEXTS, LABELS, perturbations="typos", budget=0, seed=1)


@pytest.mark.parametrize("budget", [1, 48])
def test_the_worst_case_keeps_to_its_budget(budget):
    asked = []
    result = audit(
        lambda t: asked.extend(t) or keyword(t), TEXTS, LABELS, perturbations="typos", budget=budget
    )
    worst = result["worst_case"]
    assert (
        len(asked)
        == 200 + round(200 * result["perturbations"]["typos"]["coverage"]) + worst["queries"]
    )
    assert worst["queries"] <= 100 * budget
    assert (worst["accuracy"] == 0.5) == (budget == 48)


def test_a_scikit_learn_model_and_a_planted_wrong_label():
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression(C=100)).fit(*tickets())
    texts, labels = tickets("test")
    texts, labels = [*texts, "forgot my password"], [*labels, "delivery"]
    result = audit(pipeline, texts, labels, perturbations="lookalikes")
    assert (
        result["clean"]
        == pipeline.score(texts, labels)
        > result["perturbations"]["lookalikes"]["accuracy"]
    )
    assert result["likely_mislabelled"][0]["text"] == "forgot my password"


def test_what_cannot_run_on_chinese_is_explained():
    result = audit(keyword, ["我的包裹还没有到，请帮忙。", "我要退款。"], ["other", "refund"])
    assert list(result["perturbations"]) == ["case_punctuation"]
    assert "English" in result["skipped"]["synonyms"]
    assert "nothing to change" in result["skipped"]["typos"]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda t: np.ones((len(t), 3)), "classes="), (lambda t: -np.ones((len(t), 2)), "softmax")],
)
def test_a_function_that_gives_no_probabilities(function, message):
    with pytest.raises(ValueError, match=message):
        audit(function, TEXTS, LABELS, perturbations="typos")


def test_the_command(cli, model, spacy_model):
    command = ("audit", model, TICKETS / "test.csv", "--annotator", spacy_model)
    result = json.loads(cli(*command, "--budget", 3, "--json").out)
    assert (
        result["clean"]
        == json.loads(cli("evaluate", model, TICKETS / "test.csv", "--json").out)["accuracy"]
    )
    assert len(result["perturbations"]) + len(result["skipped"]) == 8
    assert [name for name, family in result["perturbations"].items() if family["trained_on"]] == [
        "typos"
    ]
    name, lowest = min(
        ((name, family["accuracy"]) for name, family in result["perturbations"].items()),
        key=lambda found: found[1],
    )
    lowest, alone = min(lowest, result["clean"]), ("--perturbations", name, "--budget", 0)
    bars = (lowest, lowest + 0.001, 80)
    assert [cli(*command, *alone, "--fail-under", bar).status for bar in bars] == [0, 1, 2]
