import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tiny import tickets

from textkiln import ActiveLearner
from textkiln.data.duplicates import duplicate_key
from textkiln.labelling import choosing


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def test_no_text_or_duplicate_comes_twice_while_classes_are_added(encoder, monkeypatch):
    monkeypatch.setattr(choosing, "_LEAST_SURE", 20)
    texts, labels = (own[:60] for own in tickets())
    pool = [*texts, "", " ", *(text.upper() + "!!" for text in texts)]
    learner, seen = ActiveLearner(pool, model=encoder), [62]
    learner.teach([62], [labels[0]])
    for count in (3, 0, 7, 30):
        rows = learner.suggest(count)
        assert len(rows) == count
        learner.teach(np.array(rows[1:], int), np.array([labels[row] for row in rows[1:]]))
        learner.add_classes({f"later {count}": "Something else"})
        seen += rows
    seen += learner.suggest(100)
    assert sorted(seen) == [*range(1, 60), 62]
    assert learner.suggest(1) == []
    assert learner.classes.keys() >= {*learner.labels.values(), "later 7"}


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        ([0, 1], ["a"], "2 rows but 1"),
        ([0, -1], ["a", "b"], "no position"),
        ([True], ["a"], "no position"),
        ([0], [["a"]], "multi_label"),
        ([0], [None], "none missing"),
        ([0], [7], "all strings or all numbers"),
    ],
)
def test_a_bad_lesson_changes_nothing(encoder, rows, labels, cause):
    learner = ActiveLearner(["one", "two"], ["x"], model=encoder)
    with pytest.raises(ValueError, match=cause):
        learner.teach(rows, labels)
    assert (learner.labels, list(learner.classes)) == ({}, ["x"])


def test_numbers_and_lists_as_labels(encoder):
    texts = tickets()[0][:20]
    for classes, labels, several in (([0, 1], [1, 1], False), ([], [[], ["a", "b"]], True)):
        learner = ActiveLearner(texts, classes, model=encoder, multi_label=several)
        learner.teach(first := learner.suggest(2), labels)
        assert sorted(first + learner.suggest(50)) == list(range(20))


def test_picks_are_of_different_clusters_that_are_unsure_and_not_yet_known():
    rng, cluster = np.random.default_rng(0), np.repeat(np.arange(6), 30)
    vectors = unit(np.eye(16)[cluster] + 0.03 * rng.normal(size=(180, 16)))
    margins = np.array([0.0, 0.05, 0.1, 0.0, 3, 3])[cluster, None]
    assert cluster[choosing.choose(vectors, margins, vectors[90:92], 3)].tolist() == [0, 1, 2]


def test_a_text_with_several_labels_in_doubt_comes_before_one_with_a_single():
    gaps = np.array([[0.0, 0.5, 0.5], [0.05, 0.05, 0.05], [0.1, 0.5, 0.5], [0.5, 0.5, 0.5]])
    assert choosing.choose(np.eye(4, dtype="f"), gaps, np.zeros((0, 4), "f"), 2) == [1, 0]


@given(st.integers(0, 10_000), st.integers(2, 25))
def test_a_batch_equals_picking_one_at_a_time(seed, size):
    rng = np.random.default_rng(seed)
    vectors, margins = unit(rng.normal(size=(size + 1, 5))), rng.random((size, 2)) + 0.5
    picks = choosing.choose(vectors[:-1], margins, vectors[-1:], min(size, 4))
    for done, pick in enumerate(picks):
        assert choosing.choose(vectors[:-1], margins, vectors[[-1, *picks[:done]]], 1) == [pick]


def test_vowel_signs_and_emoji_tell_texts_apart():
    assert duplicate_key("Café,  OK?") == duplicate_key("cafe\u0301 ok")
    assert len(set(map(duplicate_key, ["काम", "कम", "so 😀", "so 😡", "?", "!"]))) == 6
