"""The table of loops in docs/frameworks.md."""

from collections import Counter
from itertools import chain

import pytest
import torch
from support import launchers
from support.launchers import COUNT, EPOCHS, LABELS
from support.processes import finish, start, torchrun
from torch.testing import assert_close


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_each_loop_sees_every_row_once_an_epoch_and_takes_the_right_steps(ranks, tmp_path):
    arguments = ("-m", "support.launchers", tmp_path)
    torchrun(ranks, *arguments) if ranks > 1 else finish(start(*arguments))
    results = torch.load(tmp_path / "results.pt")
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
