"""The round engine. It owns seeds, aggregation, quorum and checkpoints; transports only carry."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor

from textkiln._support.progress import log, progress
from textkiln.errors import TrainingError, require
from textkiln.federated.messages import Failure, Mean, Order, Record, Reply, Transport, Update
from textkiln.federated.privacy.noise import secret_uniform
from textkiln.federated.privacy.updates import private_mean
from textkiln.federated.rounds.checkpoint import RunState
from textkiln.federated.strategies.base import acts_at_sites, own_attributes
from textkiln.federated.weights import Weights, fault, in_type_of, read_weights, size_in_bytes

_MISSED_ROUNDS_TO_GIVE_UP = 20


@dataclass(frozen=True)
class Engine:
    state: RunState
    transport: Transport
    evaluate: Callable[[Weights], Record]
    on_round: Callable[[Record], Any] | None = None  # True from it ends the run
    local: Weights = field(default_factory=dict)  # the start of the tensors that stay at the sites

    def run(self, resume: bool = False, title: str | None = None) -> None:
        settings, state = self.state.settings, self.state
        settings.require_quorum(len(state.site_rows))
        state.start(resume)
        done = len(state.history)
        require(done <= settings.rounds, f"The checkpoint is past round {settings.rounds} already.")
        missed = [past["skipped"] for past in state.history]
        with progress(title, settings.rounds, done) as advance:
            for number in range(done + 1, settings.rounds + 1):
                missed.append(not self._round(number))
                record = state.history[-1]
                advance(note=f"accuracy {record['accuracy']:.1%}" if "accuracy" in record else "")
                recent = missed[-_MISSED_ROUNDS_TO_GIVE_UP:]
                enough = min(_MISSED_ROUNDS_TO_GIVE_UP, settings.rounds)
                if len(recent) == enough and all(recent):
                    raise TrainingError(
                        f"None of the last {enough} rounds had {settings.quorum} usable updates, "
                        "so no model was made. If updates were not finite, lower the learning rate."
                    )
                # Only a truth value counts: a logger's call may return any number.
                stop = self.on_round and self.on_round(copy.deepcopy(record))
                if isinstance(stop, bool | np.bool_ | Tensor) and stop:
                    return

    def _round(self, number: int) -> bool:
        """Returns whether it had its quorum."""
        settings, state, strategy = self.state.settings, self.state, self.state.strategy
        record: Record = {"round": number, "sites": [], "dropped": [], "rejected": {}}
        record |= {"bytes_down": 0, "bytes_up": 0}
        state.begin(record)
        asked, record["dropped"] = self._draw(number)
        needed = min(settings.quorum, len(asked) + len(record["dropped"]))
        totals = np.zeros(2)  # of the loss over the rows, and of the rows
        replies = self._usable(self.transport(self._orders(asked, record)), record, totals)

        def answered() -> int:
            # Skipping a round for a secret draw of no sites, or for what they sent, would show it.
            return len(record["sites"]) + (len(record["rejected"]) if settings.epsilon else 0)

        # The strategy sees a round only if it will count, so that it has nothing to undo.
        first: list[Any] = []
        while answered() < needed and (reply := next(replies, None)):
            first.append(reply)
        quorate = answered() >= needed
        # A round without noise would show that sites were drawn for it, and failed.
        record["skipped"] = not (quorate or settings.samples_in_secret)
        if record["skipped"]:
            log.warning("Round %d missed its quorum, and changed nothing.", number)
        else:
            updates = map(self._keep_local, chain(first, replies))
            if settings.epsilon:
                parts = (state.weights, state.parameters, settings, len(state.site_rows))
                combined = private_mean(updates, *parts)
            else:
                combined = strategy.aggregate(updates)
            deque(updates, maxlen=0)
            state.weights = self._step(combined)
        known = totals[1] and math.isfinite(totals[0]) and not settings.epsilon
        record["loss"] = float(totals[0] / totals[1]) if known else None
        state.end(record, self.evaluate)
        return quorate

    def _orders(self, asked: list[str], record: Record) -> Iterator[Order]:
        state, strategy, number, sent = self.state, self.state.strategy, record["round"], None
        places = {name: place for place, name in enumerate(state.site_rows)}
        if state.custom and acts_at_sites(strategy):
            sent = object.__new__(type(strategy))
            vars(sent).update(copy.deepcopy(own_attributes(strategy)), settings=state.settings)
        for site in asked:
            message = strategy.message(site)
            message = message and _arrays(message)
            record["bytes_down"] += size_in_bytes(state.weights) + size_in_bytes(message)
            seed, local = (
                site_seed(state.settings.seed, number, places[site]),
                state.local.get(site),
            )
            yield Order(site, seed, state.weights, message, number, local or self.local, sent)

    def _keep_local(self, reply: Any) -> Any:
        if isinstance(reply, Update) and reply.local:
            self.state.local.put(reply.site, reply.local)
        return reply

    def _step(self, combined: Any) -> Weights:
        """Buffers just take the combined value: momentum could make a variance negative."""
        state, stepped = self.state, {}
        form = "Return a dict with an array for each name in self.weights, of the same shape."
        require(isinstance(combined, dict), f"aggregate() gave a {type(combined).__name__}. {form}")
        combined = _arrays(combined)
        for name, old in state.weights.items():
            fits = name in combined and combined[name].shape == old.shape
            require(fits, f"aggregate() lacks {name}. {form}")
            new = combined[name]
            if name in state.parameters:
                new = old + np.asarray(state.strategy.server_step(name, new - old))
            stepped[name] = in_type_of(old, new)
        return stepped

    def _draw(self, number: int) -> tuple[list[str], list[str]]:
        """The sites to ask, and those that simulated dropout takes."""
        settings, names = self.state.settings, np.array(list(self.state.site_rows), object)
        rng = np.random.default_rng([settings.seed, number])
        if settings.epsilon:
            drawn = secret_uniform((len(names),)) < settings.fraction
            # The seed is published, so whom it drops must not depend on who else was drawn.
            chosen, drops = names[drawn], (rng.random(len(names)) < settings.dropout)[drawn]
        else:
            wanted = set(map(str, self.state.strategy.choose_sites(rng)))
            unknown = sorted(wanted - set(names))[:3]
            require(not unknown, f"choose_sites() gave {unknown}, which are not in self.sites.")
            require(wanted, f"choose_sites() gave no site in round {number}.")
            chosen = names[[name in wanted for name in names]]
            drops = rng.random(len(chosen)) < settings.dropout
        return chosen[~drops].tolist(), chosen[drops].tolist()

    def _usable(
        self, replies: Iterator[Reply], record: Record, totals: np.ndarray
    ) -> Iterator[Update | Mean]:
        """Pass on the sound replies, and enter all in the round's record."""
        number = record["round"]
        for reply in replies:
            senders = reply.sites if isinstance(reply, Mean) else [reply.site]
            if isinstance(reply, Failure):
                record["dropped"] += senders
                log.warning("Round %d: no update from site %s (%s).", number, *senders, reply.cause)
                continue
            record["bytes_up"] += len(senders) * size_in_bytes(reply.weights)
            if cause := fault(reply.weights, self.state.weights):
                record["rejected"] |= dict.fromkeys(senders, cause)
                log.warning("Round %d: rejected site %s: %s.", number, ", ".join(senders), cause)
                continue
            record["sites"] += senders
            totals += (reply.loss * reply.rows, reply.rows)
            yield reply


def _arrays(values: dict[str, Any]) -> Weights:
    """A user's strategy may work in tensors."""
    tensors = read_weights({name: v for name, v in values.items() if isinstance(v, Tensor)})
    return {name: np.asarray(value) for name, value in (values | tensors).items()}


def site_seed(seed: int, number: int, site: int) -> int:
    return int(np.random.SeedSequence([seed, number, site + 1]).generate_state(1)[0])
