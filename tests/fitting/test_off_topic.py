"""What is unfamiliar is a matter of meaning, so most of these need a pretrained encoder."""

import json

import numpy as np
import pytest
from support import tiny
from support.network import write_table
from support.off_topic import MINILM, OFF_TOPIC

from textkiln import TextClassifier
from textkiln.data.tables.classes import read_classes
from textkiln.errors import InputError
from textkiln.fitting.traffic import _evidence_of_neighbours

TEXTS, LABELS = tiny.tickets()
ASKED, RIGHT = tiny.tickets("test")


def fitted(other=None, texts=TEXTS, labels=LABELS, **options):
    return TextClassifier("fast", model=MINILM, other=other).fit(texts, labels, **options)


@pytest.fixture(scope="module")
def plain():
    return fitted()


@pytest.fixture(scope="module")
def with_other():
    return fitted("none")


def assert_doubts(classifier, most=0.1, least=0.75):
    on, off = (classifier.predict_proba(texts) for texts in (ASKED, OFF_TOPIC))
    np.testing.assert_allclose(off.sum(axis=1), 1, atol=1e-6)
    assert np.mean(off.max(axis=1) > 0.5) <= most
    assert np.mean(on.max(axis=1) > 0.5) >= least


@pytest.mark.accuracy
def test_a_trained_model_doubts_off_topic_texts_even_with_three_classes():
    rows = [row for row in zip(TEXTS, LABELS, strict=True) if row[1] in ("billing", "bug", "login")]
    found = fitted(None, *zip(*rows, strict=True)).predict_proba(OFF_TOPIC)
    assert np.mean(found.max(axis=1) > 0.5) <= 0.1


@pytest.mark.accuracy
def test_a_model_from_names_does():
    classes = read_classes(tiny.TICKETS / "classes.txt", None)
    assert_doubts(TextClassifier(model=MINILM).fit(classes=classes), 0.15, 0.6)


@pytest.mark.accuracy
@pytest.mark.slow
def test_a_student_does(plain):
    assert_doubts(plain.distill(TEXTS, LABELS), 0.25, 0.6)


@pytest.mark.accuracy
@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["one-round", "head-rounds"])
def test_a_federated_model_does(strategy, cli, tmp_path):
    flags = ("--site-column", "site", "--model", MINILM, "--strategy", strategy, "--workers", 1)
    data, out = tiny.TICKETS / "train.csv", tmp_path / "model"
    assert cli("federate", "simulate", data, *flags, "--out", out).status == 0
    assert_doubts(TextClassifier.load(out))


@pytest.mark.accuracy
def test_other_needs_no_rows_and_evaluate_counts_its_gains_and_costs(
    plain, with_other, cli, tmp_path
):
    assert with_other.classes_.tolist() == sorted({*LABELS, "none"})
    caught, answers = with_other.predict(OFF_TOPIC) == "none", with_other.predict(ASKED)
    right = plain.predict(ASKED) == RIGHT
    assert caught.mean() >= 0.9
    assert np.mean(answers[right] == "none") < 0.15
    with_other.save(tmp_path / "model")
    rows = [("text", "label"), *zip(ASKED, RIGHT, strict=True), *((t, "none") for t in OFF_TOPIC)]
    write_table(tmp_path / "test.csv", rows)
    found = json.loads(cli("evaluate", tmp_path / "model", tmp_path / "test.csv", "--json").out)
    assert found["other"] == {
        "label": "none",
        "rows": len(OFF_TOPIC),
        "caught": caught.sum(),
        "right_without": right.sum(),
        "lost": np.sum(answers[right] == "none"),
    }


@pytest.mark.accuracy
def test_rows_of_the_other_class_catch_their_like_and_are_no_cluster(with_other):
    near = [text for text, label in zip(TEXTS, LABELS, strict=True) if label == "refund"]
    asked = [text for text, label in zip(ASKED, RIGHT, strict=True) if label == "refund"]
    rest = [(text, label) for text, label in zip(TEXTS, LABELS, strict=True) if label != "refund"]
    without = fitted("none", *zip(*rest, strict=True))
    helped = fitted("none", *zip(*rest, *((text, "None") for text in near), strict=True))
    assert "None" not in helped.classes_
    assert np.mean(helped.predict(asked) == "none") > np.mean(without.predict(asked) == "none")
    assert np.mean(helped.predict(OFF_TOPIC) == "none") >= 0.9


@pytest.mark.accuracy
def test_traffic_sets_the_bar_and_its_off_topic_texts_are_not_learnt():
    clean, mixed = (fitted("none", unlabelled=pool) for pool in (ASKED, ASKED[:30] + OFF_TOPIC))
    chances = [own.predict_proba(ASKED[30:])[:, own.classes_ == "none"] for own in (clean, mixed)]
    assert chances[0].mean() < chances[1].mean()
    assert np.mean(mixed.predict(OFF_TOPIC) == "none") >= 0.9
    assert mixed._model.provenance["unlabelled"] <= 32


def test_a_text_among_unfamiliar_ones_becomes_less_familiar():
    rng = np.random.default_rng(0)
    vectors = np.repeat(np.eye(8)[:2], 75, axis=0) + rng.normal(0, 0.1, (150, 8))
    best = np.repeat([0.8, 0.2], 75) + rng.normal(0, 0.3, 150)
    judged = best + _evidence_of_neighbours(best, vectors)[:, 0]
    np.testing.assert_allclose(np.sort(judged), np.sort(best))
    assert np.mean(judged[75:] > 0.5) < np.mean(best[75:] > 0.5) / 2


@pytest.mark.accuracy
def test_learning_from_traffic_makes_it_no_more_familiar(plain):
    learnt = fitted(unlabelled=ASKED + OFF_TOPIC)
    before, after = (own._model.scores(ASKED).max(axis=1) for own in (plain, learnt))
    assert after.mean() == pytest.approx(before.mean(), abs=0.05)


def test_other_survives_distilling_and_exporting(encoder, cli, tmp_path):
    TextClassifier("fast", model=encoder, other="none").fit(TEXTS, LABELS).save(tmp_path / "a")
    assert cli("export", tmp_path / "a", "--out", tmp_path / "b").status == 0
    own, exported = (TextClassifier.load(tmp_path / name) for name in "ab")
    found = own.predict_proba(ASKED)
    np.testing.assert_allclose(exported.predict_proba(ASKED), found, atol=1e-3)
    assert own.classes_[found.argmax(axis=1)].tolist() == own.predict(ASKED).tolist()
    assert own.distill(TEXTS[:40]).predict_proba(ASKED).shape == found.shape


@pytest.mark.parametrize(
    ("options", "labels", "cause"),
    [
        ({"other": "b"}, "abab", "two classes besides"),
        ({"other": " "}, "abab", "needs a name"),
        ({"other": "none"}, [0, 1, 0, 1], "a number"),
        ({"other": "none", "multi_label": True}, [["a"], ["b"], [], []], "gets no label"),
    ],
)
def test_an_other_that_makes_no_sense_is_refused(options, labels, cause, encoder):
    with pytest.raises(InputError, match=cause):
        TextClassifier("fast", model=encoder, **options).fit(TEXTS[:4], list(labels))
