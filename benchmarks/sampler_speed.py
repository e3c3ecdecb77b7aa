"""One epoch of 16 x 4 batches, set-up included, against pytorch-metric-learning's sampler."""

import argparse
import time
import tracemalloc

import numpy as np
from common import in_own_process, print_header, print_row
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
    return seconds, tracemalloc.get_traced_memory()[1] / 2**20


def peer(rows):
    labels = labels_for(rows)
    return fastest(lambda: list(MPerClassSampler(labels, 4, length_before_new_iter=rows)), 3)


def peer_with_batch_size(rows):
    """Each batch costs the same, so part of the epoch is timed and scaled up."""
    labels, started = labels_for(rows), time.perf_counter()
    sampler = MPerClassSampler(labels, 4, 64, int(rows * TIMED_SHARE))
    set_up = time.perf_counter() - started
    return set_up + fastest(lambda: list(sampler), 1) * rows / len(sampler)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows")
    rows = 100_000 if parser.parse_args().quick else 1_000_000
    print_header("Sampler", "Rows", "Seconds", "Times PKSampler's", "Peak MB")
    seconds, megabytes = in_own_process(ours, rows)
    print_row("PKSampler", f"{rows:,}", f"{seconds:.2f}", "1", f"{megabytes:.0f}")
    peers = {"MPerClassSampler": peer, "with `batch_size` (scaled up)": peer_with_batch_size}
    for name, run in peers.items():
        taken = in_own_process(run, rows)
        print_row(name, f"{rows:,}", f"{taken:.1f}", f"{taken / seconds:.0f}", "")
    taken, megabytes = in_own_process(ours, 10 * rows)
    print_row(
        "PKSampler", f"{10 * rows:,}", f"{taken:.2f}", f"{taken / seconds:.1f}", f"{megabytes:.0f}"
    )


if __name__ == "__main__":
    main()
