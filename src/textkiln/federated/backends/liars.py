"""Sites that send false updates, to try a strategy against."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from textkiln.errors import require
from textkiln.federated.messages import Order, Reply, Transport, Update
from textkiln.federated.weights import Weights

Lie = Callable[[np.ndarray], np.ndarray]


def reverse(change: np.ndarray) -> np.ndarray:
    return -10 * change


def liar_names(liars: int | Iterable[str], sites: Sequence[str]) -> list[str]:
    """A number stands for that many of the first sites."""
    if isinstance(liars, int):
        require(0 <= liars < len(sites), f"`liars=` is {liars}, and there are {len(sites)} sites.")
        return list(sites[:liars])
    require(isinstance(liars, Iterable), "Give liars= a number of sites, or a list of their names.")
    names = [liars] if isinstance(liars, str) else list(map(str, liars))
    require(set(names) <= set(sites), f"There is no site {sorted(set(names) - set(sites))[:1]}.")
    return names


def with_liars(
    transport: Transport, liars: Collection[str], lie: Lie, parameters: Collection[str]
) -> Transport:
    def carry(orders: Iterable[Order]) -> Iterator[Reply]:
        start: Weights = {}

        def noted(order: Order) -> Order:
            start.update(order.weights)
            return order

        for reply in transport(map(noted, orders)):
            if isinstance(reply, Update) and reply.site in liars:
                false = {
                    name: np.asarray(old + lie(reply.weights[name] - old), old.dtype)
                    for name, old in start.items()
                    if name in parameters
                }
                reply = replace(reply, weights=reply.weights | false)
            yield reply

    return carry
