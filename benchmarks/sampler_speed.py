"""One epoch of 16 x 4 batches, set-up included, against pytorch-metric-learning's sampler."""

import time
import tracemalloc

import numpy as np
from harness import main, remembered, size
from pytorch_metric_learning.samplers import MPerClassSampler

from textkiln import PKSampler

TIMED_SHARE = 0.03


def labels_for(rows):
    return np.random.default_rng(0).permutation(rows) // 10


def fastest(function, repeats):
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def ours(rows):
    labels = labels_for(rows)

    def epoch():
        assert sum(map(len, PKSampler(labels, 64, 4))) >= rows

    seconds = fastest(epoch, 3)
    tracemalloc.start()
    next(iter(PKSampler(labels, 64, 4)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()  # It would slow whatever is timed next.
    return seconds, peak / 2**20


def peer(rows):
    labels = labels_for(rows)
    return fastest(lambda: list(MPerClassSampler(labels, 4, length_before_new_iter=rows)), 3)


def peer_with_batch_size(rows):
    """Each batch costs the same, so part of the epoch is timed and scaled up."""
    labels, started = labels_for(rows), time.perf_counter()
    sampler = MPerClassSampler(labels, 4, 64, int(rows * TIMED_SHARE))
    set_up = time.perf_counter() - started
    return set_up + fastest(lambda: list(sampler), 1) * rows / len(sampler)


@remembered
def race(rows):
    return [run(rows) for run in (ours, peer, peer_with_batch_size)], ours(10 * rows)


def epoch():
    rows = size(1_000_000, 20_000)
    ((seconds, megabytes), *theirs), (longer, more) = race(rows)
    yield "Sampler", "Rows", "Seconds", "Times the first row's", "Peak MB"
    for title, count, taken, peak in (
        ("`PKSampler`", rows, seconds, f"{megabytes:.0f}"),
        ("`MPerClassSampler`", rows, theirs[0], ""),
        ("The same with `batch_size`, scaled up", rows, theirs[1], ""),
        ("`PKSampler`", 10 * rows, longer, f"{more:.0f}"),
    ):
        yield title, f"{count:,}", f"{taken:.2f}", f"{taken / seconds:,.0f}", peak


if __name__ == "__main__":
    main(epoch)
