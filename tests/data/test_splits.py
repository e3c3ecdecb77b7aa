import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textkiln.data.splits import Splitter
from textkiln.federated.simulation.partitions import hold_out


def retyped(numbers):
    return [f"Text {n}!" if row % 2 else f"text  {n}" for row, n in enumerate(numbers)]


@given(st.integers(1, 600), st.integers(1, 400), st.integers(0, 99), st.floats(0, 0.9))
def test_no_way_of_splitting_parts_duplicates(rows, distinct, seed, share):
    numbers = np.random.default_rng(seed).integers(distinct, size=rows)
    splitter = Splitter.of(retyped(numbers), numbers % 3, seed)
    folds = splitter.folds(3)
    assert sorted(np.concatenate(folds)) == list(range(rows))
    for held in (*folds, splitter.hold_out(share), splitter.spare(np.random.default_rng(0), 0.2)):
        assert set(numbers[held]).isdisjoint(np.delete(numbers, held))
    sample = splitter.balanced_sample(50)
    assert len(set(numbers[sample])) == len(sample) == min(50, len(set(numbers)))


@pytest.mark.parametrize("copies", [1, 2, 20])
def test_the_share_is_of_rows_however_often_they_repeat(copies):
    assert len(Splitter.of(retyped(np.arange(1000) // copies)).hold_out(0.2)) == 200


def test_a_text_that_is_half_of_the_table_is_not_held_out():
    held = Splitter.of(retyped(np.arange(1000).clip(max=500))).hold_out(0.2)
    assert len(held) > 50
    assert held.max() < 500


def test_folds_split_each_class_evenly():
    classes = np.arange(120) % 4
    for fold in Splitter.of(retyped(range(120)), classes).folds(3):
        assert np.bincount(classes[fold]).tolist() == [10] * 4


@given(st.integers(1, 40), st.integers(0, 99))
def test_no_site_trains_on_a_text_that_another_holds_out(sites, seed):
    numbers = np.random.default_rng(seed).integers(40, size=80)
    dealt = {str(n): np.arange(n, 80, sites) for n in range(sites)}
    training, held = hold_out(dealt, 0.5, seed, retyped(numbers))
    assert all(map(len, training.values()))
    learnt = set(numbers[np.concatenate(list(training.values()))])
    assert all(learnt.isdisjoint(numbers[rows]) for rows in held.values())
