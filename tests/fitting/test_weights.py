import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny

from textkiln import TextClassifier, TextkilnError
from textkiln.data.weights import drawn, read_weights, worth_scoring

TEXTS, LABELS = tiny.tickets()
NAMES = sorted(set(LABELS))
CHECKED = np.arange(len(TEXTS)) % 3 == 0
# The rule that labelled the other rows goes by a word that says nothing of the class.
MIXED = [f"{text} {'alpha' if row % 2 else 'omega'}" for row, text in enumerate(TEXTS)]
RULED = np.where(CHECKED, LABELS, [NAMES[row % 2] for row in range(len(TEXTS))]).tolist()


def test_checked_rows_outweigh_a_rules_in_the_model_and_in_the_estimate(cli, encoder, tmp_path):
    table = {"text": MIXED, "label": RULED, "trust": np.where(CHECKED, "1", "0,01")}
    pd.DataFrame(table).to_csv(data := tmp_path / "rows.csv", index=False)
    texts, labels = tiny.tickets("test")
    texts = [f"{text} {'alpha' if row % 2 else 'omega'}" for row, text in enumerate(texts)]

    def run(*flags):
        flags += ("--model", encoder, "--preset", "fast", "--json", "--out", tmp_path / "m")
        estimate = json.loads(cli("train", data, *flags).out)["estimate"]
        return estimate, TextClassifier.load(tmp_path / "m").score(texts, labels)

    (plain, poor), (weighted, good) = run(), run("--weight", "trust")
    assert good > poor + 0.15
    assert plain["interval"][0] > poor
    assert weighted["interval"][0] < good < weighted["interval"][1]
    assert weighted["rows"] == CHECKED.sum()


def test_only_ratios_matter_and_weight_zero_is_no_row(encoder):
    def chances(texts, labels, weights):
        own = TextClassifier("fast", model=encoder).fit(texts, labels, sample_weight=weights)
        return own.predict_proba(TEXTS)

    some, uneven = (TEXTS[::3], LABELS[::3]), np.arange(CHECKED.sum()) % 4 + 1
    np.testing.assert_array_equal(
        chances(MIXED[::3], some[1], None), chances(MIXED, RULED, 7 * CHECKED)
    )
    np.testing.assert_allclose(chances(*some, uneven), chances(*some, uneven / 1000), atol=1e-5)


def test_fine_tuning_sees_rows_as_often_as_they_weigh(encoder, monkeypatch):
    runs = []
    monkeypatch.setattr(
        "textkiln.fitting.blending.fine_tune", lambda _, texts, *a: runs.append(texts)
    )
    TextClassifier(model=encoder).fit(TEXTS, LABELS, sample_weight=np.where(CHECKED, 18, 1))
    assert np.isin(runs[0], TEXTS[::3]).mean() > 0.8


@given(st.lists(st.floats(0, 5), min_size=1, max_size=30), st.integers(0, 99))
def test_a_draw_rounds_each_expectation_and_keeps_their_sum(expected, seed):
    times = drawn(expected := np.array(expected), np.random.default_rng(seed))
    assert (np.abs(times - expected) < 1 + 1e-9).all()
    assert abs(times.sum() - expected.sum()) < 1 + 1e-9


def test_weights_that_balance_the_classes_leave_each_in_the_estimate():
    strata = np.repeat([0, 1], [1000, 20])
    marks = worth_scoring(np.where(strata, 50.0, 1), strata, np.random.default_rng(0))
    assert np.bincount(strata[marks]).tolist() == [20, 20]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("high", "no weight"),
        (-1, "no weight"),
        (np.nan, "no weight"),
        ("1,000", "comma"),
        (0, "zero"),
    ],
)
def test_bad_weights_are_refused(value, cause):
    with pytest.raises(TextkilnError, match=cause):
        read_weights([value, 0])


def test_a_point_beside_decimal_commas_is_not_guessed_at():
    assert read_weights(["2,5", "1"]).tolist() == [2.5, 1]
    with pytest.raises(TextkilnError, match="decimal marks"):
        read_weights(["2,5", "1.500"])
