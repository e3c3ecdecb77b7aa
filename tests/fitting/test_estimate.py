import json
from random import Random

import numpy as np
import pytest
from support import tiny

from textkiln import TextClassifier
from textkiln.errors import InputError

TEXTS, LABELS = tiny.tickets()
DATA = tiny.TICKETS / "train.csv"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("copies", "options"),
    [
        (1, {"epochs": 8, "lr": 0.01}),
        (3, {"epochs": 4, "lr": 0.01}),
        (3, {"preset": "fast"}),
        (15, {"preset": "fast"}),
    ],
)
def test_labels_that_mean_nothing_are_not_estimated_to_be_learnt(copies, options, encoder):
    labels = [Random(text).choice("ab") for text in TEXTS]
    texts = [text.upper() + "!" * n if n else text for n in range(copies) for text in TEXTS]
    fitted = TextClassifier(model=encoder, **options).fit(texts, labels * copies)
    assert fitted.score(TEXTS, labels) > 0.9
    assert fitted.estimate_["interval"][0] < 0.55
    assert fitted.estimate_["accuracy"] < 0.65
    assert fitted.estimate_["rows"] <= len(TEXTS)


def test_the_estimate_is_near_real_leave_one_out(encoder):
    def fit(rows):
        return TextClassifier("fast", model=encoder).fit(
            [TEXTS[r] for r in rows], [LABELS[r] for r in rows]
        )

    folds = np.array_split(np.random.default_rng(0).permutation(len(TEXTS)), 6)
    right = [
        fit(np.setdiff1d(range(len(TEXTS)), fold)).score(
            [TEXTS[r] for r in fold], [LABELS[r] for r in fold]
        )
        for fold in folds
    ]
    assert fit(range(len(TEXTS))).estimate_["accuracy"] == pytest.approx(np.mean(right), abs=0.06)


def test_precision_picks_a_threshold_that_predict_then_uses(cli, encoder, tmp_path):
    command = ("train", DATA, "--out", tmp_path, "--model", encoder, "--preset", "fast")
    assert "Weakest classes" in cli(*command).out
    estimate = json.loads(cli(*command, "--precision", 0.75, "--json").out)["estimate"]
    assert estimate["accuracy"] < 0.75 <= estimate["precision"] < 0.9
    assert 0.2 < estimate["answered"] < 1
    loaded, (texts, _) = TextClassifier.load(tmp_path), tiny.tickets("test")
    unsure = loaded.predict_proba(texts).max(axis=1) < estimate["threshold"]
    assert [label is None for label in loaded.predict(texts)] == unsure.tolist()
    assert (
        f"No prediction for {unsure.sum()} rows"
        in cli("predict", tmp_path, tiny.TICKETS / "test.csv").err
    )
    assert "fraction" in cli(*command, "--precision", 95).err


def test_a_precision_out_of_reach_is_refused(encoder):
    labels = [Random(text).choice("abcde") for text in TEXTS]
    with pytest.raises(InputError, match=r"No threshold reaches a precision of 90\.0%"):
        TextClassifier("fast", model=encoder, precision=0.9).fit(TEXTS, labels)


def test_a_few_texts_repeated_past_the_sample_do_not_inflate_it(encoder, monkeypatch):
    for module in ("split", "learner", "fit"):
        monkeypatch.setattr(f"textkiln.fitting.{module}.SAMPLE_ROWS", 100)
    labels = [Random(text).choice("ab") for text in TEXTS[:30]]
    fitted = TextClassifier("fast", model=encoder).fit(TEXTS[:30] * 20, labels * 20)
    assert fitted.estimate_["accuracy"] < 0.8
