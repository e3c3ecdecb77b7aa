"""The calls, data sets and loops that people bring from other P x K samplers."""

import pickle
from contextlib import contextmanager
from itertools import islice

import datasets
import pytest
import torch
import torch.distributed as dist
from accelerate.data_loader import prepare_data_loader
from torch.testing._internal.distributed.fake_pg import FakeStore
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


def test_set_epoch_names_the_next_pass_and_later_ones_go_on_from_it():
    sampler = PKSampler(LABELS, 8, 2)
    for number in (0, 0, 4, 5):
        sampler.set_epoch(number)
        assert list(sampler) == epoch(number)
    assert list(pickle.loads(pickle.dumps(sampler))) == epoch(6)


@pytest.mark.parametrize("done", [3, 13])
def test_advancing_goes_on_from_a_restored_place(done):
    first, second = (PKSampler(LABELS, 8, 2) for _ in range(2))
    drawn = list(first) + list(islice(first, done))
    second.load_state_dict(first.state_dict())
    drawn += [*second, *second]
    assert drawn[:39] == epoch(0) + epoch(1) + epoch(2)


def test_a_restored_whole_epoch_is_not_run_again_when_it_is_named():
    first, second = (PKSampler(LABELS, 8, 2) for _ in range(2))
    list(first)
    second.load_state_dict(first.state_dict())
    second.set_epoch(second.epoch)
    assert [list(second), list(second)] == [[], epoch(1)]


def test_a_second_pass_within_an_epoch_does_not_count_towards_the_next():
    sampler = PKSampler(LABELS, 8, 2)
    list(sampler), list(sampler)
    sampler.set_epoch(1)
    assert sampler.state_dict()["batches_done"] == 0


def test_a_state_without_a_world_size_is_restored():
    sampler = PKSampler(LABELS, 8, 2, rank=1, world_size=2)
    sampler.load_state_dict({"epoch": 2, "batches_done": 3, "fingerprint": 3200941463})
    assert list(sampler) == epoch(2, rank=1, world_size=2)[3:]


@pytest.mark.parametrize("done", [5, 13])
def test_a_launcher_that_counts_from_zero_again_keeps_a_restored_place(done):
    first, second = (PKSampler(LABELS, 8, 2) for _ in range(2))
    first.set_epoch(3)
    drawn = list(islice(first, done))
    second.load_state_dict(first.state_dict())
    for number in range(2):
        second.sampler.set_epoch(number)
        drawn += second
    assert drawn == epoch(3) + epoch(4) + epoch(5) * (done == 13)


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}]
)
def test_each_pass_of_a_loader_is_the_next_epoch(options, caplog):
    loader = DataLoader(ROWS, batch_sampler=PKSampler(LABELS, 8, 2), **options)
    for number, steps in enumerate((13, 2, 13)):
        assert len(loader) == 13
        assert [rows.tolist() for rows, _ in islice(loader, steps)] == epoch(number)[:steps]
    assert not caplog.text


def test_passes_go_on_after_a_launcher_has_left():
    sampler = PKSampler(LABELS, 8, 2)
    sampler.sampler.set_epoch(4)
    assert [list(sampler), list(sampler)] == [epoch(4), epoch(5)]


@pytest.mark.parametrize("options", [{"advance": False}, {"shuffle": False}])
def test_one_epoch_is_repeated_when_asked(options):
    sampler = PKSampler(LABELS, 8, 2, **options)
    assert list(sampler) == list(sampler)


def prepared(sampler, ranks):
    loader = DataLoader(range(100), batch_sampler=sampler)
    return prepare_data_loader(loader, num_processes=ranks, process_index=0)


@pytest.mark.parametrize("ranks", [1, 2])
def test_under_accelerate_a_pass_that_is_left_early_counts_and_a_named_epoch_holds(ranks):
    share = {"rank": 0, "world_size": ranks}
    loader = prepared(sampler := PKSampler(LABELS, 8, 2, **share), ranks)
    for number, steps in enumerate((2, 2, None, 2)):
        assert [b.tolist() for b in islice(loader, steps)] == epoch(number, **share)[:steps]
    sampler.set_epoch(9)
    for number in (9, 10):
        assert [batch.tolist() for batch in loader] == epoch(number, **share)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("named", [False, True])
def test_under_accelerate_a_restored_place_is_kept(ranks, named):
    share = {"rank": 0, "world_size": ranks}
    loader = prepared(sampler := PKSampler(LABELS, 8, 2, **share), ranks)
    sampler.load_state_dict(sampler.state_dict(2) | {"epoch": 3})
    if named:
        loader.set_epoch(3)
    drawn = [batch.tolist() for _ in range(2) for batch in loader]
    assert drawn == epoch(3, **share)[2:] + epoch(4, **share)


@contextmanager
def group(rank, world_size):
    dist.init_process_group("fake", rank=rank, world_size=world_size, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("given", [{}, {"rank": 1}, {"world_size": 3}])
def test_a_sampler_made_before_the_process_group_finds_its_rank(given):
    early, alone = PKSampler(LABELS, 8, 2, **given), PKSampler(LABELS, 8, 2, world_size=1)
    with group(1, 3):
        assert len(early) == 5
        drawn = list(early), list(alone)
    assert drawn == (epoch(0, rank=1, world_size=3), epoch(0))
    assert early.state_dict()["world_size"] == 3


def test_a_state_is_restored_before_the_process_group_but_only_for_as_many_ranks():
    first = PKSampler(LABELS, 8, 2, rank=1, world_size=3)
    head, state = list(islice(first, 2)), first.state_dict()
    early, fewer = (PKSampler(LABELS, 8, 2) for _ in range(2))
    early.load_state_dict(state)
    fewer.load_state_dict(state)
    assert early.state_dict() == state
    with pytest.raises(ValueError, match="world_size 3, which is 1"):
        list(fewer)
    with group(0, 2), pytest.raises(ValueError, match="world_size 3, which is 2"):
        fewer.load_state_dict(state)
    with group(1, 3):
        assert head + list(early) == epoch(0, rank=1, world_size=3)


def test_too_few_rows_for_the_ranks_that_join_later_are_refused():
    early = PKSampler(LABELS, 8, 2, drop_last=True)
    with group(0, 13), pytest.raises(ValueError, match="do not fill a batch"):
        list(early)


def test_bools_in_the_places_of_shuffle_and_drop_last(caplog):
    assert list(PKSampler(RandomSampler(ROWS), 8, 2, False, True)) == epoch(
        0, shuffle=False, drop_last=True
    )
    assert list(PKSampler(LABELS, 8, 2, True, True)) == epoch(0, drop_last=True)
    assert caplog.text.count("Write shuffle=") == 2


def test_other_likely_mistakes_are_named(caplog):
    PKSampler(range(100), 8)
    next(iter(DataLoader(ROWS, sampler=PKSampler(LABELS, 8))))
    for message, part in zip(caplog.messages, ("one row", "batch_sampler="), strict=True):
        assert part in message
    with pytest.raises(ValueError, match="use a Subset"):
        PKSampler(SubsetRandomSampler(range(10)), 8)
