"""What every task promises. A new one is tested here once it is in `TASKS`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textkiln.tasks.kinds import TASKS
from textkiln.tasks.scores import score_tally, tally

LABELS = ["a", "b", "c", "d"]
each_task = pytest.mark.parametrize("kind", TASKS)
seeds = st.integers(0, 2**32 - 1)


def drawn(kind, seed, rows=12):
    task = TASKS[kind](LABELS)
    return task, task.link(np.random.default_rng(seed).normal(0.4, 0.2, (rows, len(LABELS))))


@each_task
@given(seed=seeds)
def test_answers_and_matrices_say_the_same(kind, seed):
    task, probabilities = drawn(kind, seed)
    matrix = task.likeliest(probabilities, 0.5)
    assert np.array_equal(task.matrix(task.answers(matrix)), matrix)
    assert not (matrix & ~task.offers(probabilities)).any()


@each_task
@given(seed=seeds)
def test_the_likeliest_answer_wins_and_no_other_does(kind, seed):
    task, probabilities = drawn(kind, seed)
    best = task.likeliest(probabilities, 0.5)
    other = task.likeliest(drawn(kind, seed + 1)[1], 0.5)
    differs = (best != other).any(axis=1)
    assert (task.margins(probabilities, best, 0.5) >= 0).all()
    assert (task.margins(probabilities, other, 0.5)[differs] < 0).all()
    assert (task.chances(probabilities, other) < task.chances(probabilities, best))[differs].all()


@each_task
@given(seed=seeds, cut=st.integers(0, 12))
def test_the_sites_tallies_add_up_to_the_pooled_scores(kind, seed, cut):
    task, probabilities = drawn(kind, seed)
    right, guesses = (
        task.answers(task.likeliest(own, 0.5)) for own in (probabilities, drawn(kind, seed + 1)[1])
    )
    total = tally(task, right[:cut], guesses[:cut]) + tally(task, right[cut:], guesses[cut:])
    assert np.array_equal(total, tally(task, right, guesses))
    same = np.mean([a == b for a, b in zip(right, guesses, strict=True)])
    assert score_tally(task, total)["accuracy"] == pytest.approx(same)
