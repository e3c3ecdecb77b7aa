import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tiny import tickets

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
    for held in (*folds, splitter.hold_out(share), splitter.spare(rows // 5)):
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


@given(st.integers(2, 200), st.integers(2, 40), st.integers(0, 99))
def test_no_way_of_splitting_parts_a_group(rows, customers, seed):
    owners = np.append([0, 1], np.random.default_rng(seed).integers(customers, size=rows - 2))
    splitter = Splitter.of(retyped(range(rows)), np.arange(rows) % 3, seed).by_groups(owners)
    for held in (*splitter.folds(2), splitter.hold_out(0.3), splitter.spare(rows // 3)):
        assert set(owners[held]).isdisjoint(np.delete(owners, held))


@given(st.lists(st.integers(0, 30), min_size=2).filter(lambda own: len(set(own)) > 1))
def test_by_time_every_held_row_is_later_than_every_other(times):
    times = np.array(times, float)
    held = Splitter.of(retyped(range(len(times)))).by_time(times, whole_groups=False).fixed
    assert times[held].min() > np.delete(times, held).max()


def by_likeness(texts, classes=None, columns=()):
    return Splitter.of(texts, classes).by_likeness(texts, columns).groups


def test_near_copies_stay_together_and_other_texts_apart():
    texts = [text for text in tickets()[0] if len(text) > 45][:60]
    groups = by_likeness(texts + [f"{text} Thx" for text in texts])
    assert np.mean(groups[:60] == groups[60:]) > 0.95
    assert len(set(groups[:60])) == 60


def test_a_shared_cell_joins_rows_unless_its_column_is_a_category():
    texts = tickets()[0][:120]
    claims, products = ([f"value {row % count}" for row in range(120)] for count in (30, 3))
    assert by_likeness(texts, columns=[claims, texts]).tolist() == [n % 30 for n in range(120)]
    assert len(set(by_likeness(texts, columns=[products, texts]))) > 115


def test_a_chain_of_links_does_not_make_the_table_one_group():
    pairs = [[f"cell {(row + shift) // 2}" for row in range(200)] for shift in (0, 1)]
    assert np.bincount(by_likeness(tickets()[0][:200], columns=pairs)).max() <= 20
