import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from textkiln.federated.factor import Factor, packed, unpacked
from textkiln.federated.ridge import best_fit
from textkiln.federated.summary import Summary, symmetric

RNG = np.random.default_rng(0)
CLASSES = np.arange(60) % 4
FEATURES = (RNG.normal(size=(60, 12)) / 3 + np.eye(4, 12)[CLASSES]).astype(np.float32)
LABELS, TARGETS = np.array(list("abcd"))[CLASSES], np.eye(4)[CLASSES]


def summary_of(rows=slice(None)):
    return Summary.of([(FEATURES[rows], LABELS[rows].tolist())]).over("abcd")


def solve(summary, penalties=(0.3, 3), start=None):
    factor = Factor.of(summary)
    rows = factor.features.astype(float)
    guesses = None if start is None else rows @ start
    fit = best_fit(rows @ rows.T, factor.targets, summary, penalties, guesses)
    return rows.T @ fit.mixes, fit


@given(st.lists(st.integers(0, 7), min_size=60, max_size=60))
def test_any_split_gives_pooled_ridge_regression(site_of_row):
    shares = [np.flatnonzero(np.array(site_of_row) == site) for site in set(site_of_row)]
    each = [unpacked(packed(summary_of(rows))) for rows in shares]
    total = Summary(list("abcd"), **{n: sum(own[n] for own in each) for n in each[0]})
    weights, fit = solve(total)
    pooled = Ridge(fit.penalty, fit_intercept=False).fit(FEATURES, TARGETS)
    np.testing.assert_allclose(weights, pooled.coef_.T, atol=1e-3)
    assert total.counts.tolist() == [15] * 4


def test_blocks_of_rows_with_different_labels_sum_up_as_one():
    order = np.argsort(CLASSES)
    blocks = Summary.of((FEATURES[r], LABELS[r].tolist()) for r in np.array_split(order, 3))
    for name, whole in summary_of().arrays.items():
        np.testing.assert_allclose(blocks.arrays[name], whole, atol=1e-5)


def test_the_estimated_error_is_near_real_leave_one_out():
    (_, fit), errors = solve(summary_of()), []
    for row in range(60):
        rest = np.arange(60) != row
        ridge = Ridge(fit.penalty, fit_intercept=False).fit(FEATURES[rest], TARGETS[rest])
        errors.append(((ridge.predict(FEATURES[[row]]) - TARGETS[row]) ** 2).sum())
    assert fit.error == pytest.approx(np.mean(errors), rel=0.05)


def test_a_guess_is_taken_up_only_if_it_helps():
    few, good = summary_of(slice(8)), np.eye(12, 4) / 2
    assert solve(few, [3], good)[1].guessed
    assert not solve(few, [3], good[::-1])[1].guessed


def test_what_is_sent_grows_with_the_rows_and_not_with_the_features_squared():
    features = RNG.normal(size=(400, 2000)).astype(np.float32)
    sizes = []
    for rows in (40, 400):
        summary = Summary.of([(features[:rows], ["a"] * rows)])
        sizes.append(sum(array.nbytes for array in packed(summary).values()))
        back = unpacked(packed(summary))["products"]
        assert np.linalg.norm(back - summary.products) < 0.01 * np.linalg.norm(summary.products)
    assert sizes[0] < sizes[1] / 4 < summary.products.nbytes / 20


def test_a_factor_is_the_same_for_any_rows_with_those_sums():
    mixed = np.linalg.qr(RNG.normal(size=(8, 8)))[0] @ FEATURES[:8]
    one, other = (Factor.of(Summary.of([(own, ["a"] * 8)])) for own in (FEATURES[:8], mixed))
    np.testing.assert_allclose(one.features, other.features, atol=1e-3)
    products = symmetric(summary_of(slice(8)).products, 12)
    np.testing.assert_allclose(one.features.T @ one.features, products, atol=1e-4)


@pytest.mark.parametrize("part", ["codes", "steps", "order"])
def test_a_packed_summary_that_is_cut_short_is_refused(part):
    arrays = packed(summary_of())
    with pytest.raises(ValueError, match="cannot be unpacked"):
        unpacked(arrays | {part: arrays[part][: len(arrays[part]) // 2]})
