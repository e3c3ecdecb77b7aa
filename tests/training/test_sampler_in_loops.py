"""The calls, data sets and loops that people bring from other P x K samplers."""

import pickle
from itertools import islice

import datasets
import pytest
import torch
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
)

from textkiln import PKSampler

LABELS = [row % 7 for row in range(100)]
ROWS = TensorDataset(torch.arange(100), torch.tensor(LABELS))


def epoch(number, **options):
    sampler = PKSampler(LABELS, 8, 2, **options)
    sampler.set_epoch(number)
    return list(sampler)


def test_the_copied_call_takes_labels_from_any_data_set_and_moves_on(caplog):
    table = datasets.Dataset.from_dict({"text": ["a"] * 100, "label": LABELS})
    named = TensorDataset(torch.arange(100))
    named.labels, named.targets = list("abcdefg"), LABELS
    for rows in (
        ROWS,
        named,
        list(ROWS),
        [{"labels": label} for label in LABELS],
        table.with_transform(lambda batch: {"ids": batch["text"]}),
        ConcatDataset([Subset(ROWS, range(30)), Subset(table, range(30, 100))]),
    ):
        for sampler in (
            PKSampler(RandomSampler(rows), 8, 2),
            PKSampler(sampler=SequentialSampler(rows), batch_size=8, sample_per_id=2),
        ):
            assert [list(sampler) for _ in range(3)] == [epoch(n) for n in range(3)]
    assert not caplog.text


def test_a_distributed_sampler_gives_the_rank_the_seed_and_the_epoch():
    source, place = DistributedSampler(ROWS, 3, 1, seed=5), {"rank": 1, "world_size": 3, "seed": 5}
    sampler = PKSampler(source, 8, 2)
    assert [list(sampler), list(sampler)] == [epoch(n, **place) for n in (0, 1)]
    for number in (1, 9):
        source.set_epoch(number)
        assert list(sampler) == epoch(number, **place)


def test_set_epoch_gives_the_same_batches_with_or_without_advance():
    sampler = PKSampler(LABELS, 8, 2, advance=True)
    for number in (0, 0, 4, 5):
        sampler.set_epoch(number)
        assert list(sampler) == epoch(number)
    assert list(pickle.loads(pickle.dumps(sampler))) == epoch(6)


@pytest.mark.parametrize("done", [3, 13])
def test_advancing_goes_on_from_a_restored_place(done):
    first, second = (PKSampler(LABELS, 8, 2, advance=True) for _ in range(2))
    drawn = list(first) + list(islice(first, done))
    second.load_state_dict(first.state_dict())
    drawn += [*second, *second]
    assert drawn[:39] == epoch(0) + epoch(1) + epoch(2)


def test_a_launcher_that_counts_from_zero_again_keeps_a_restored_place():
    first, second = (PKSampler(LABELS, 8, 2) for _ in range(2))
    first.set_epoch(3)
    drawn = list(islice(first, 5))
    second.load_state_dict(first.state_dict())
    for number in range(2):
        second.sampler.set_epoch(number)
        drawn += second
    assert drawn == epoch(3) + epoch(4)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_repeated_epoch_is_warned_of_once(workers, caplog):
    for options, warnings in (({"shuffle": False}, 0), ({}, 1)):
        sampler = PKSampler(LABELS, 8, **options)
        loader = DataLoader(ROWS, batch_sampler=sampler, num_workers=workers)
        list(loader)
        assert not caplog.text
        list(loader), list(loader)
        assert caplog.text.count("set_epoch") == warnings


def test_bools_in_the_places_of_shuffle_and_drop_last(caplog):
    assert list(PKSampler(RandomSampler(ROWS), 8, 2, False, True)) == epoch(
        0, shuffle=False, drop_last=True
    )
    assert list(PKSampler(LABELS, 8, 2, True)) == epoch(0, seed=1)
    assert caplog.text.count("Write shuffle=") == 2


def test_other_likely_mistakes_are_named(caplog, monkeypatch):
    PKSampler(range(100), 8)
    next(iter(DataLoader(ROWS, sampler=PKSampler(LABELS, 8))))
    early = PKSampler(LABELS, 8)
    monkeypatch.setattr("textkiln.training.sampler.rank_and_world_size", lambda: (1, 2))
    next(iter(early))
    for message, part in zip(
        caplog.messages, ("one row", "batch_sampler=", "world_size="), strict=True
    ):
        assert part in message
    with pytest.raises(ValueError, match="use a Subset"):
        PKSampler(SubsetRandomSampler(range(10)), 8)
