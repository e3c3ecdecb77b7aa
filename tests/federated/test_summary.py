import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from textkiln.federated.summary import Summary, solve, solve_rows

RNG = np.random.default_rng(0)
CLASSES = np.arange(60) % 4
FEATURES = (RNG.normal(size=(60, 12)) / 3 + np.eye(4, 12)[CLASSES]).astype(np.float32)
LABELS = np.array(list("abcd"))[CLASSES]


@given(st.lists(st.integers(0, 7), min_size=60, max_size=60))
def test_any_split_gives_pooled_ridge_regression(site_of_row):
    shares = [np.flatnonzero(np.array(site_of_row) == site) for site in set(site_of_row)]
    each = [Summary.of([(FEATURES[r], LABELS[r].tolist())]).over("abcd").arrays for r in shares]
    ridge = solve(Summary(list("abcd"), **{n: sum(own[n] for own in each) for n in each[0]}))
    pooled = Ridge(ridge.penalty, fit_intercept=False).fit(FEATURES, np.eye(4)[CLASSES])
    np.testing.assert_allclose(ridge.weights, pooled.coef_.T, atol=1e-5)
    assert (ridge.labels, ridge.counts.tolist()) == (list("abcd"), [15] * 4)


def test_blocks_of_rows_with_different_labels_sum_up_as_one():
    order = np.argsort(CLASSES)
    blocks = Summary.of((FEATURES[r], LABELS[r].tolist()) for r in np.array_split(order, 3))
    for name, whole in Summary.of([(FEATURES, LABELS.tolist())]).arrays.items():
        np.testing.assert_allclose(blocks.arrays[name], whole, atol=1e-5)


def test_solving_from_rows_agrees():
    from_sums = solve(Summary.of([(FEATURES[:8], LABELS[:8].tolist())]))
    from_rows = solve_rows(FEATURES[:8], LABELS[:8].tolist())
    np.testing.assert_allclose(from_rows.weights, from_sums.weights, atol=1e-5)


def test_the_estimated_error_is_near_real_leave_one_out():
    ridge, targets = solve_rows(FEATURES, LABELS.tolist()), np.eye(4)[CLASSES]
    errors = []
    for row in range(60):
        rest = np.arange(60) != row
        fit = Ridge(ridge.penalty, fit_intercept=False).fit(FEATURES[rest], targets[rest])
        errors.append(((fit.predict(FEATURES[[row]]) - targets[row]) ** 2).sum())
    assert ridge.error == pytest.approx(np.mean(errors), rel=0.05)
