"""The table of loops in docs/frameworks.md."""

from collections import Counter
from itertools import chain

import pytest
import torch
from support import launchers, loops
from support.launchers import COUNT, EPOCHS, LABELS
from support.ranks import on_ranks
from torch.testing import assert_close

from textkiln import PGD

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def test_one_process(tmp_path):
    launchers.main(tmp_path)
    assert_each_loop_is_right(torch.load(tmp_path / "launchers.pt"))


def test_two_processes(tmp_path):
    on_ranks(2, "support.ranks", tmp_path)
    assert_each_loop_is_right(torch.load(tmp_path / "launchers.pt"))
    # Two ranks give the weights of one that accumulates twice as many batches.
    results = torch.load(tmp_path / "loops.pt")
    assert results.pop("reductions") == [0] * loops.EPOCHS * 2
    assert_close(results.pop("pgd"), loops.plain(4, PGD))
    assert_close(results, dict.fromkeys(results, loops.plain(4)))


def assert_each_loop_is_right(results):
    """It sees every row once an epoch, and takes the steps that are worked out by hand."""
    assert len(results) > len(launchers.LOOPS) * len(launchers.KINDS)
    for name, (steps, weights, options) in results.items():
        rows = list(chain(*chain(*steps)))
        epochs = [tuple(rows[start : start + COUNT]) for start in range(0, len(rows), COUNT)]
        assert [sorted(own) for own in epochs] == [list(range(COUNT))] * EPOCHS, name
        assert len(set(epochs)) == EPOCHS, name
        for batch in chain(*steps):
            assert list(Counter(LABELS[row] for row in batch).values()) == [2, 2], name
        expected = launchers.by_hand(steps, **options)
        assert_close(weights, expected, atol=1e-4, rtol=1e-4, msg=lambda t, n=name: f"{n}: {t}")
