import random
from collections import Counter
from itertools import chain, islice

import numpy as np
import pyarrow
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Subset, TensorDataset

from textkiln import PKSampler
from textkiln.training.batches import Batches

LABELS = [row % 7 for row in range(100)]


@st.composite
def cases(draw):
    sizes = draw(st.lists(st.integers(1, 40), min_size=1, max_size=25))
    labels = [label for label, size in enumerate(sizes) for _ in range(size)]
    random.Random(0).shuffle(labels)
    p, k = draw(st.integers(1, len(sizes))), draw(st.integers(1, 5))
    options = {
        "seed": draw(st.integers(0, 99)),
        "shuffle": draw(st.booleans()),
        "class_weighting": draw(st.sampled_from(["uniform", "size", 0.5])),
    }
    return labels, p, k, options


@given(cases())
def test_every_batch_has_p_classes_of_k_rows(case):
    labels, p, k, options = case
    sampler = PKSampler(labels, p * k, k, **options)
    batches = list(sampler)
    assert len(batches) == len(sampler) == -(-len(labels) // (p * k))
    for batch in batches:
        counts = Counter(labels[row] for row in batch)
        assert list(counts.values()) == [k] * p
        for label in counts:
            assert len({r for r in batch if labels[r] == label}) == min(k, labels.count(label))


@given(cases())
def test_a_class_uses_all_its_rows_before_repeating_one(case):
    labels, p, k, options = case
    stream = list(chain(*PKSampler(labels, p * k, k, **options)))
    for label in set(labels):
        drawn, size = [row for row in stream if labels[row] == label], labels.count(label)
        for start in range(0, len(drawn), size):
            assert len(set(drawn[start : start + size])) == len(drawn[start : start + size])


@given(
    st.integers(1, 6), st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), st.integers(1, 3)
)
def test_ranks_together_cover_a_balanced_set_exactly_once(p, k, groups, turns, world):
    labels = list(range(p * groups * world)) * (k * turns)
    ranks = [list(PKSampler(labels, p * k, k, 0, rank, world)) for rank in range(world)]
    assert sorted(chain(*chain(*ranks))) == list(range(len(labels)))


@given(cases(), st.integers(2, 5))
def test_ranks_get_equally_many_batches(case, world):
    labels, p, k, options = case
    ranks = [PKSampler(labels, p * k, k, rank=r, world_size=world, **options) for r in range(world)]
    assert {len(list(sampler)) for sampler in ranks} == {-(-len(labels) // (p * k * world))}


@given(cases(), st.integers(0, 30))
def test_a_restored_sampler_yields_the_rest_of_the_epoch(case, done):
    labels, p, k, options = case
    first, second = (PKSampler(labels, p * k, k, **options) for _ in range(2))
    first.set_epoch(3)
    whole = list(first)
    first.set_epoch(3)
    head = list(islice(first, done + 1))
    second.load_state_dict(first.state_dict())
    second.set_epoch(3)
    assert head + list(second) == whole
    second.set_epoch(3)
    assert list(second) == whole


def test_a_state_from_other_labels_is_refused():
    with pytest.raises(ValueError, match="other labels"):
        PKSampler(LABELS[1:], 8).load_state_dict(PKSampler(LABELS, 8).state_dict())


@pytest.mark.parametrize(("weighting", "share"), [("uniform", 0.1), (0.5, 0.25), ("size", 0.5)])
def test_class_weighting(weighting, share):
    labels = [0] * 900 + list(range(1, 10)) * 100
    rows = list(chain(*PKSampler(labels, 4, 4, class_weighting=weighting)))
    assert np.mean([labels[row] == 0 for row in rows]) == pytest.approx(share, abs=0.005)


def test_classes_meet_many_others():
    labels = list(range(40)) * 40
    together = [{labels[row] for row in batch} for batch in PKSampler(labels, 8, 2)]
    assert len(set().union(*(batch for batch in together if 0 in batch))) > 20


def test_epochs_and_seeds_differ_unless_shuffle_is_off():
    def batches(epoch, **options):
        sampler = PKSampler(LABELS, 8, **options)
        sampler.set_epoch(epoch)
        return list(sampler)

    assert batches(0) == batches(0) != batches(1)
    assert batches(0) != batches(0, seed=1)
    assert batches(0, shuffle=False) == batches(1, shuffle=False, seed=1)
    assert (len(batches(0)), len(batches(0, drop_last=True))) == (13, 12)


def test_any_container_and_label_type_gives_the_same_batches():
    dataset = TensorDataset(torch.arange(100))
    dataset.targets = torch.tensor(LABELS)
    forms = [
        np.array(LABELS),
        6 - np.array(LABELS, np.uint8),
        np.array(LABELS) * -(10**12),
        torch.tensor(LABELS),
        list(torch.tensor(LABELS)),
        pyarrow.chunked_array([[str(label) for label in LABELS]]),
        [[None, "1", 1, (1, 2), 2.5, b"x", frozenset()][label] for label in LABELS],
        dataset,
        Subset(dataset, range(100)),
    ]
    expected = list(PKSampler(LABELS, 8))
    assert [list(PKSampler(form, 8)) for form in forms] == [expected] * len(forms)
    loader = DataLoader(dataset, batch_sampler=PKSampler(dataset, 8))
    assert [rows.tolist() for (rows,) in loader] == expected


def test_global_random_state_is_untouched():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    list(PKSampler(LABELS, 8))
    assert states() == before


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (LABELS, {"batch_size": 10}, "batch_size=12"),
        (LABELS, {"batch_size": 64}, "Lower batch_size to 28"),
        (LABELS, {"batch_size": 8, "rank": 2, "world_size": 2}, "outside world_size"),
        (LABELS, {"class_weighting": "big"}, "power"),
        ([], {}, "no labels"),
        ([1.0, float("nan")], {}, "NaN"),
        (np.eye(3), {}, "one label a row"),
        ([[1], [2]], {}, "hashable"),
        (TensorDataset(torch.zeros(3)), {}, r"\.targets"),
    ],
)
def test_mistakes_say_what_to_change(labels, options, message):
    with pytest.raises(ValueError, match=message):
        PKSampler(labels, **options)


def test_recipes_shrink_p_instead():
    classes = np.array([0, 1] * 50)
    batch = next(iter(Batches(classes, 32, 0, "pk")))
    assert np.bincount(classes[batch]).tolist() == [16, 16]
