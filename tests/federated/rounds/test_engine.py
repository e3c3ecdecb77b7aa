import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.federation import run_engine
from support.processes import in_own_network

from textkiln import TextkilnError
from textkiln.federated import partition

ZERO = {"w": np.zeros(1)}


def adds_its_number(order):
    return {name: array + order.site for name, array in order.weights.items()}


def test_aggregation_equals_flowers(tmp_path):
    out = in_own_network("-m", "support.against_flower", tmp_path)
    differences = json.loads(out.splitlines()[-1])
    assert len(differences) == 6
    assert max(differences.values()) < 1e-12


def test_momentum_moves_parameters_while_buffers_are_only_averaged(tmp_path):
    start = ZERO | {"variance": np.zeros(1, np.float32), "seen": np.array(0)}
    state = run_engine(tmp_path, start, adds_its_number, (1, 1, 6), strategy="fedavgm", rounds=2)
    mean = 13 / 8
    assert state.weights["w"] == pytest.approx(mean + 1.9 * mean)
    assert (state.weights["variance"], state.weights["variance"].dtype) == (2 * mean, np.float32)
    assert (state.weights["seen"], state.weights["seen"].dtype) == (4, np.int64)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"w": np.array([np.nan])}, "w is not finite"),
        ({"w": np.zeros(2)}, "w is float64(2,)"),
        ({"v": np.zeros(1)}, "missing or extra"),
    ],
)
def test_a_bad_update_is_rejected_and_named(bad, cause, tmp_path, caplog):
    state = run_engine(
        tmp_path, ZERO, lambda o: bad if o.site == 2 else adds_its_number(o), rounds=1
    )
    assert state.weights["w"] == pytest.approx(2 / 3)
    assert cause in state.history[0]["rejected"]["site2"]
    assert "site2" in caplog.text


def test_rounds_without_a_quorum_change_nothing(tmp_path):
    def adds_one(order):
        return {"w": order.weights["w"] + 1}

    state = run_engine(
        tmp_path, ZERO, adds_one, [1] * 10, rounds=30, fraction=0.4, dropout=0.4, quorum=3
    )
    assert {len(r["sites"]) + len(r["dropped"]) for r in state.history} == {4}
    counted = [len(record["sites"]) >= 3 for record in state.history]
    assert 5 < sum(counted) < 25
    assert state.weights["w"] == sum(counted)
    lines = (tmp_path / "history.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines] == state.history


def test_a_run_with_no_usable_update_fails(tmp_path):
    with pytest.raises(TextkilnError, match="learning rate"):
        run_engine(tmp_path, ZERO, lambda _: {"w": np.array([np.inf])}, rounds=2)
    with pytest.raises(TextkilnError, match="quorum of 4"):
        run_engine(tmp_path, ZERO, adds_its_number, quorum=4)


METHODS = ["iid", "shards", "dirichlet", "uneven"]


@given(st.lists(st.integers(0, 5), min_size=2, max_size=80), st.sampled_from(METHODS), st.data())
def test_a_partition_uses_every_row_once_and_follows_its_seed(labels, method, data):
    sites = data.draw(st.integers(1, len(labels) // (2 if method == "shards" else 1)))
    first, second = (
        [s.tolist() for s in partition(labels, sites, method, seed=3, alpha=0.05)] for _ in "ab"
    )
    assert first == second
    assert len(first) == sites
    assert all(first)
    assert sorted(row for share in first for row in share) == list(range(len(labels)))


def test_partitions_are_as_skewed_as_they_say():
    labels = np.arange(6000) % 10

    def largest_class_share(method, **options):
        shares = partition(labels, 20, method, **options)
        return np.mean([np.bincount(labels[rows]).max() / len(rows) for rows in shares])

    assert {len(set(labels[rows])) for rows in partition(labels, 20, "shards")} <= {1, 2}
    assert largest_class_share("iid") < 0.15
    assert (
        largest_class_share("dirichlet", alpha=100)
        < 0.2
        < 0.5
        < largest_class_share("dirichlet", alpha=0.1)
    )
    sizes = [len(rows) for rows in partition(labels, 20, "uneven")]
    assert max(sizes) > 5 * min(sizes)


@pytest.mark.parametrize(("sites", "method"), [(0, "iid"), (11, "iid"), (6, "shards"), (2, "fair")])
def test_impossible_partitions_are_refused(sites, method):
    with pytest.raises(TextkilnError, match="Use"):
        partition(range(10), sites, method)
