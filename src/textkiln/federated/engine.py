"""The round engine. It owns seeds, aggregation, quorum and checkpoints; transports only carry."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from textkiln.errors import TrainingError, require
from textkiln.federated.checkpoint import RunState, fingerprint
from textkiln.federated.messages import Failure, Mean, Order, Reply, Transport, Update
from textkiln.federated.privacy.noise import secret_uniform
from textkiln.federated.privacy.updates import PrivateMean
from textkiln.federated.settings import Rounds
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import (
    Weights,
    fault,
    read_weights,
    size_in_bytes,
    travelling,
    write_weights,
)
from textkiln.progress import log, progress
from textkiln.training.checkpoint import trainable

_MISSED_ROUNDS_TO_GIVE_UP = 20

History = list[dict[str, Any]]


def train_in_rounds(
    model: nn.Module,
    settings: Rounds,
    site_rows: dict[str, int],
    transport: Transport,
    evaluate: Callable[[], dict[str, Any]],
    folder: Path,
    data_digest: str,
    resume: bool,
    title: str | None = "Rounds",
) -> History:
    """Train `model` in place. It holds each round's weights when `evaluate` is called."""
    tensors = travelling(model)
    start = read_weights(tensors)

    def evaluate_weights(weights: Weights) -> dict[str, Any]:
        write_weights(tensors, weights)
        return evaluate()

    identity = fingerprint(start, settings, site_rows, data_digest)
    state = RunState(folder, identity, site_rows, set(trainable(model)), start)
    Engine(settings, state, transport, evaluate_weights).run(resume, title)
    write_weights(tensors, state.weights)
    return state.history


@dataclass(frozen=True)
class Engine:
    settings: Rounds
    state: RunState
    transport: Transport
    evaluate: Callable[[Weights], dict[str, Any]]

    def run(self, resume: bool = False, title: str | None = None) -> None:
        settings, state = self.settings, self.state
        settings.require_quorum(len(state.site_rows))
        state.start(resume)
        done = len(state.history)
        require(done <= settings.rounds, f"The checkpoint is past round {settings.rounds} already.")
        with progress(title, settings.rounds, done) as advance:
            for number in range(done + 1, settings.rounds + 1):
                record = self._round(number)
                advance(note=f"accuracy {record['accuracy']:.1%}" if "accuracy" in record else "")
                recent = state.history[-_MISSED_ROUNDS_TO_GIVE_UP:]
                enough = min(_MISSED_ROUNDS_TO_GIVE_UP, settings.rounds)
                if len(recent) == enough and all(past["skipped"] for past in recent):
                    raise TrainingError(
                        f"None of the last {enough} rounds had {settings.quorum} usable updates, "
                        "so no model was made. If updates were not finite, lower the learning rate."
                    )

    def _round(self, number: int) -> dict[str, Any]:
        settings, state, names = self.settings, self.state, list(self.state.site_rows)
        asked, dropped = self._draw(number)
        strategy: Strategy = settings.new_strategy()
        strategy.start_round(state)
        record: dict[str, Any] = {
            "round": number,
            "sites": [],
            "dropped": [names[site] for site in dropped],
            "rejected": {},
            "bytes_down": 0,
            "bytes_up": 0,
        }

        def orders() -> Iterator[Order]:
            for site in asked:
                correction = strategy.correction(site)
                record["bytes_down"] += size_in_bytes(state.weights) + size_in_bytes(correction)
                yield Order(site, site_seed(settings.seed, number, site), state.weights, correction)

        aggregate = strategy.aggregate()
        if settings.epsilon:
            aggregate = PrivateMean(state.weights, state.parameters, settings, len(names))
        loss, rows = 0.0, 0
        for reply in self._usable(self.transport(orders()), state.weights, record):
            sites = len(reply.sites) if isinstance(reply, Mean) else 1
            aggregate.add(reply.weights, sites if settings.epsilon else reply.rows)
            loss, rows = loss + reply.loss * reply.rows, rows + reply.rows
            if isinstance(reply, Update):
                strategy.observe(reply)

        # Skipping a round for a secret draw of no sites, or for what they sent, would reveal that.
        answered = len(record["sites"]) + (len(record["rejected"]) if settings.epsilon else 0)
        record["skipped"] = answered < min(settings.quorum, len(asked) + len(dropped))
        known = rows and math.isfinite(loss) and not settings.epsilon
        record["loss"] = loss / rows if known else None
        if record["skipped"]:
            log.warning("Round %d missed its quorum, and changed nothing.", number)
        else:
            state.weights = self._step(strategy, aggregate.result())
            strategy.end_round()
        state.save(record | self.evaluate(state.weights))
        return state.history[-1]

    def _step(self, strategy: Strategy, combined: Weights) -> Weights:
        """Buffers just take the combined value: momentum could make a variance negative."""
        stepped = {}
        for name, old in self.state.weights.items():
            new = combined[name]
            if name in self.state.parameters:
                new = old + strategy.change(name, new - old)
            stepped[name] = np.asarray(new if old.dtype.kind == "f" else np.rint(new), old.dtype)
        return stepped

    def _draw(self, number: int) -> tuple[list[int], list[int]]:
        """The sites to ask, and those that simulated dropout takes."""
        settings, sites = self.settings, len(self.state.site_rows)
        rng = np.random.default_rng([settings.seed, number])
        if settings.epsilon:
            chosen = np.flatnonzero(secret_uniform((sites,)) < settings.fraction)
        else:
            chosen = np.sort(rng.choice(sites, settings.sites_per_round(sites), False))
        drops = rng.random(len(chosen)) < settings.dropout
        return chosen[~drops].tolist(), chosen[drops].tolist()

    def _usable(
        self, replies: Iterator[Reply], start: Weights, record: dict[str, Any]
    ) -> Iterator[Update | Mean]:
        """Pass on the sound replies, and enter all in the round's record."""
        names, number = list(self.state.site_rows), record["round"]
        for reply in replies:
            senders = [names[s] for s in (reply.sites if isinstance(reply, Mean) else [reply.site])]
            if isinstance(reply, Failure):
                record["dropped"] += senders
                log.warning("Round %d: no update from site %s (%s).", number, *senders, reply.cause)
                continue
            record["bytes_up"] += len(senders) * size_in_bytes(reply.weights)
            if cause := fault(reply.weights, start):
                record["rejected"] |= dict.fromkeys(senders, cause)
                log.warning("Round %d: rejected site %s: %s.", number, ", ".join(senders), cause)
                continue
            record["sites"] += senders
            yield reply


def site_seed(seed: int, number: int, site: int) -> int:
    return int(np.random.SeedSequence([seed, number, site + 1]).generate_state(1)[0])
