"""Accuracy against epsilon, in the simulator. The noise has no seed, so figures vary."""

from itertools import product

from federated_text import simulate
from harness import ENGLISH, main, percent, remembered, seeds, size
from internals import embedding_once

EPSILONS = (1, 4, 8)
WAYS = {True: "secure aggregation", False: "each site adds all the noise"}


@remembered
@embedding_once()
def with_private_rows(name, strategy, epsilon=None, secure=False, draw=0):
    options = ("--model", ENGLISH, "--sites", 3, "--partition", "dirichlet", "--quorum", 3)
    options += ("--secure-aggregation" if secure else "--no-secure-aggregation",)
    noise = ("--epsilon", epsilon) if epsilon else ()
    return simulate(name, "--strategy", strategy, *options, *noise)["accuracy"]


def rows():
    epsilons, every = size(EPSILONS, [8]), list(product(("head-rounds", "one-round"), WAYS))
    yield "Banking77", *(f"ε = {epsilon}" for epsilon in epsilons), "No noise"
    for strategy, secure in size(every, every[:1]):
        cells = (
            percent(*(with_private_rows("banking-all", strategy, e, secure, n) for n in seeds()))
            for e in epsilons
        )
        exact = percent(with_private_rows("banking-all", strategy))
        yield f"`{strategy}`, {WAYS[secure]}", *cells, exact


if __name__ == "__main__":
    main(rows, one_core=True)
