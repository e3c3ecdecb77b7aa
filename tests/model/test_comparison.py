import json

import numpy as np
import pytest
from support import tiny

from textkiln import TextClassifier
from textkiln.tasks.scores import paired_interval

TEST = tiny.TICKETS / "test.csv"


def test_a_model_that_lost_a_class_is_worse_by_those_rows(cli, encoder, tmp_path):
    (texts, labels), (asked, right), found = tiny.tickets(), tiny.tickets("test"), {}
    for name, own in {"old": labels, "new": [x.replace("login", "bug") for x in labels]}.items():
        (fitted := TextClassifier("fast", model=encoder).fit(texts, own)).save(tmp_path / name)
        found[name] = fitted.predict(asked) == right
    command = ("evaluate", tmp_path / "new", TEST, "--against", tmp_path / "old")
    against = json.loads(cli(*command, "--json").out)["against"]
    assert against["difference"] == pytest.approx(found["new"].mean() - found["old"].mean())
    assert against["low"] < against["difference"] < against["high"] < 0
    assert (against["classes"][0]["label"], against["classes"][0]["now"]) == ("login", 0)
    lost = np.flatnonzero(found["old"] & ~found["new"])
    assert [(row["line"], row["text"]) for row in against["now_wrong"]] == [
        (row + 2, asked[row]) for row in lost
    ]
    assert "is worse than" in cli(*command).out


def test_a_model_is_no_better_than_itself(cli, model):
    assert "not clearly better or worse" in cli("evaluate", model, TEST, "--against", model).out


def test_one_label_and_several_are_not_compared(cli, model):
    result = cli("evaluate", model, TEST, "--against", tiny.FIXTURES / "8242f3c/several")
    assert (result.status, "cannot be compared" in result.err) == (2, True)


@pytest.mark.parametrize(("rows", "up", "down"), [(40, 0.05, 0.02), (600, 0.1, 0.15)])
def test_the_range_holds_the_true_difference(rows, up, down):
    draws = np.random.default_rng(0).multinomial(rows, [up, down, 1 - up - down], 2000)
    low, high = np.array([paired_interval(gained, lost, rows) for gained, lost, _ in draws]).T
    assert np.mean((low <= up - down) & (up - down <= high)) > 0.93
    deviation = np.sqrt((up + down - (up - down) ** 2) / rows)
    assert np.mean(high - low) < 1.25 * 2 * 1.96 * deviation
