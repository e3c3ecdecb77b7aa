import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import f1_score

from textkiln.federated.logistic import HeadRounds
from textkiln.federated.privacy.directions import unit
from textkiln.federated.privacy.noise import noise_multiplier
from textkiln.federated.privacy.rows import triangle_spread

pytestmark = pytest.mark.usefixtures("seeded_noise")
ANYTHING = st.floats(width=32) | st.floats(-3, 3, width=32)


def accuracies(multiplier, rows, anchors=None, steps=10):
    """On new rows, after the class means and at the end. One direction misleads the means."""
    rng, centres = np.random.default_rng(0), np.eye(6, 30)
    classes = rng.integers(6, size=rows + 2000)
    vectors = centres[classes] + rng.normal(0, 0.15, (len(classes), 30)) + 0.3
    vectors[:, 0] += rng.normal(0, 2, len(classes))
    vectors, rounds, state, found = unit(vectors), HeadRounds(steps, 6, 30, multiplier), {}, []
    for number in range(rounds.rounds):
        answer = rounds.answer(number, state, vectors[:rows], np.eye(6)[classes[:rows]])
        assert {n: a.shape for n, a in answer.items()} == {
            n: a.shape for n, a in rounds.answer_like(number).items()
        }
        names = np.zeros((6, 30)) if anchors is None else anchors
        state = rounds.advance(number, state, answer, 1, names)
        if "weights" in state:
            scores = (vectors[rows:] @ state["basis"][:-1] + state["basis"][-1]) @ state["weights"]
            found.append(np.mean(scores.argmax(axis=1) == classes[rows:]))
    return found[0], found[-1]


@pytest.mark.parametrize("multiplier", [0, noise_multiplier(4, 1e-5)])
def test_the_steps_improve_on_the_class_means(multiplier):
    means, last = accuracies(multiplier, 4000)
    assert last > max(means + 0.01, 0.93)


@pytest.mark.parametrize("multiplier", [0, noise_multiplier(4, 1e-5)])
def test_several_labels_a_row_of_which_one_is_rare(multiplier):
    rng, rounds, state = np.random.default_rng(0), HeadRounds(10, 4, 30, multiplier, True), {}
    right = rng.random((5000, 4)) < [0.5, 0.3, 0.2, 0.05]
    vectors = unit(right @ np.eye(4, 30) + rng.normal(0, 0.15, (5000, 30)) + 0.3)
    for number in range(rounds.rounds):
        answer = rounds.answer(number, state, vectors[:4000], right[:4000])
        state = rounds.advance(number, state, answer, 1, np.zeros((4, 30)))
    rows = unit(vectors[4000:] @ state["basis"][:-1] + state["basis"][-1])
    given = rows @ state["weights"] + state["bias"] > 0
    assert f1_score(right[4000:], given, average=None).min() > 0.9


def test_the_classes_names_help_where_noise_rules():
    def mean(anchors):
        return np.mean([accuracies(4, 300, anchors, steps=1)[1] for _ in range(20)])

    assert mean(np.eye(6, 30)) > mean(None) + 0.05


@given(
    row=arrays(np.float32, (1, 4), elements=ANYTHING),
    centre=arrays(np.float32, 4, elements=ANYTHING),
    basis=arrays(np.float32, (5, 4), elements=ANYTHING),
    weights=arrays(np.float32, (4, 3), elements=ANYTHING),
    steps=st.integers(1, 4),
    right=arrays(bool, (1, 3)),
)
def test_one_row_costs_no_more_than_the_budget_whatever_the_coordinator_sends(
    row, centre, basis, weights, steps, right
):
    rounds, cost, most = HeadRounds(steps, 3, 4, 2.0, several=right.sum().item() != 1), 0, 0
    state = {"centre": centre, "basis": basis, "weights": weights, "bias": weights[0]}
    for number in range(rounds.rounds):
        for name, values in rounds.measure(number, state, row, right).items():
            moved = np.linalg.norm(values / (triangle_spread(4) if name == "products" else 1))
            assert moved <= 1 + 1e-6
            cost += (moved / rounds.deviation(number, name)) ** 2
            most += rounds.deviation(number, name) ** -2
    assert math.sqrt(cost) <= 0.5 + 1e-6
    assert math.sqrt(most) == pytest.approx(0.5)


@pytest.mark.parametrize("rows", [4, 5])
def test_a_state_that_would_fit_only_one_number_of_rows_is_refused_for_all(rows):
    state = {"centre": np.zeros((5, 3), np.float32)}
    with pytest.raises(ValueError, match="does not fit the run"):
        HeadRounds(1, 2, 3).answer(1, state, np.ones((rows, 3)), np.ones((rows, 2)))
