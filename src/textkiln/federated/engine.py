"""The round engine. It owns seeds, aggregation, quorum and checkpoints; transports only carry."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from textkiln.errors import TrainingError, require
from textkiln.federated.aggregation import PrivateMean, aggregate_for
from textkiln.federated.checkpoint import RunFolder, RunState
from textkiln.federated.messages import Failure, Mean, Order, Reply, Transport, Update
from textkiln.federated.privacy.noise import secret_uniform
from textkiln.federated.settings import Rounds
from textkiln.federated.strategies.base import server_step
from textkiln.federated.strategies.scaffold import Controls
from textkiln.federated.weights import Weights, fault, size_in_bytes
from textkiln.progress import log, progress

_MISSED_ROUNDS_TO_GIVE_UP = 20


@dataclass(frozen=True)
class Engine:
    settings: Rounds
    site_rows: Mapping[str, int]  # by name, in the order of the sites' numbers
    parameters: Collection[str]  # which of the weights are trained; the rest are buffers
    transport: Transport
    folder: RunFolder
    evaluate: Callable[[Weights], dict[str, Any]]

    def run(self, weights: Weights, resume: bool = False, title: str | None = "Rounds") -> RunState:
        settings = self.settings
        settings.require_quorum(len(self.site_rows))
        state = self.folder.start(weights, resume)
        done = len(state.history)
        require(done <= settings.rounds, f"The checkpoint is past round {settings.rounds} already.")
        with progress(title, settings.rounds, done) as advance:
            for number in range(done + 1, settings.rounds + 1):
                record = self._round(number, state)
                advance(note=f"accuracy {record['accuracy']:.1%}" if "accuracy" in record else "")
                recent = state.history[-_MISSED_ROUNDS_TO_GIVE_UP:]
                enough = min(_MISSED_ROUNDS_TO_GIVE_UP, settings.rounds)
                if len(recent) == enough and all(past["skipped"] for past in recent):
                    raise TrainingError(
                        f"None of the last {enough} rounds had {settings.quorum} usable updates, "
                        "so no model was made. If updates were not finite, lower the learning rate."
                    )
        return state

    def _round(self, number: int, state: RunState) -> dict[str, Any]:
        settings, names = self.settings, list(self.site_rows)
        asked, dropped = self._draw(number)
        controls = None
        if settings.strategy == "scaffold":
            controls = Controls(state, self.folder, self.parameters, sum(self.site_rows.values()))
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
                correction = controls.correction(site) if controls else None
                record["bytes_down"] += size_in_bytes(state.weights) + size_in_bytes(correction)
                yield Order(site, site_seed(settings.seed, number, site), state.weights, correction)

        aggregate = aggregate_for(settings)
        if settings.epsilon:
            aggregate = PrivateMean(state.weights, self.parameters, settings, len(names))
        loss, rows = 0.0, 0
        for reply in self._usable(self.transport(orders()), state.weights, record):
            sites = len(reply.sites) if isinstance(reply, Mean) else 1
            aggregate.add(reply.weights, sites if settings.epsilon else reply.rows)
            loss, rows = loss + reply.loss * reply.rows, rows + reply.rows
            if controls and isinstance(reply, Update):
                controls.add(reply, settings.lr)

        # Skipping a round for a secret draw of no sites, or for what they sent, would reveal that.
        answered = len(record["sites"]) + (len(record["rejected"]) if settings.epsilon else 0)
        record["skipped"] = answered < min(settings.quorum, len(asked) + len(dropped))
        known = rows and math.isfinite(loss) and not settings.epsilon
        record["loss"] = loss / rows if known else None
        if record["skipped"]:
            log.warning("Round %d missed its quorum, and changed nothing.", number)
        else:
            step = 1 + sum(not past["skipped"] for past in state.history)
            state.weights = server_step(
                state.weights, aggregate.result(), self.parameters, state.memory, settings, step
            )
        if controls:
            controls.settle(accepted=not record["skipped"])
        state.history.append(record | self.evaluate(state.weights))
        self.folder.save(state)
        if controls:
            controls.clean_up()
        return state.history[-1]

    def _draw(self, number: int) -> tuple[list[int], list[int]]:
        """The sites to ask, and those that simulated dropout takes."""
        settings, sites = self.settings, len(self.site_rows)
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
        names, number = list(self.site_rows), record["round"]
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
