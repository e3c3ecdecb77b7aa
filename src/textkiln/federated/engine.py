"""The round engine. It owns seeds, aggregation, quorum and checkpoints; transports only carry."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from textkiln.errors import TrainingError, require
from textkiln.federated.aggregation import aggregate_for
from textkiln.federated.messages import Failure, Order, Transport
from textkiln.federated.run_folder import RunFolder, RunState
from textkiln.federated.scaffold import Controls
from textkiln.federated.server import server_step
from textkiln.federated.settings import Rounds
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
        settings, asked = self.settings, self.settings.sites_per_round(len(self.site_rows))
        require(
            settings.quorum <= asked,
            f"A quorum of {settings.quorum} cannot be met when a round asks {asked} sites. "
            "Lower the quorum or raise the fraction.",
        )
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
        rng = np.random.default_rng([settings.seed, number])
        chosen = np.sort(rng.choice(len(names), settings.sites_per_round(len(names)), False))
        drops = rng.random(len(chosen)) < settings.dropout
        controls = None
        if settings.strategy == "scaffold":
            controls = Controls(state, self.folder, self.parameters, sum(self.site_rows.values()))
        record: dict[str, Any] = {
            "round": number,
            "sites": [],
            "dropped": [names[site] for site in chosen[drops]],
            "rejected": {},
            "bytes_down": 0,
            "bytes_up": 0,
        }

        def orders() -> Iterator[Order]:
            for site in chosen[~drops].tolist():
                correction = controls.correction(site) if controls else None
                record["bytes_down"] += size_in_bytes(state.weights) + size_in_bytes(correction)
                yield Order(site, site_seed(settings.seed, number, site), state.weights, correction)

        aggregate, loss, rows = aggregate_for(settings), 0.0, 0
        for reply in self.transport(orders()):
            name = names[reply.site]
            if isinstance(reply, Failure):
                record["dropped"].append(name)
                log.warning("Round %d: no update from site %s (%s).", number, name, reply.cause)
                continue
            record["bytes_up"] += size_in_bytes(reply.weights)
            if cause := fault(reply.weights, state.weights):
                record["rejected"][name] = cause
                log.warning("Round %d: rejected site %s: %s.", number, name, cause)
                continue
            record["sites"].append(name)
            aggregate.add(reply.weights, reply.rows)
            loss, rows = loss + reply.loss * reply.rows, rows + reply.rows
            if controls:
                controls.add(reply, settings.lr)

        record["skipped"] = len(record["sites"]) < settings.quorum
        record["loss"] = loss / rows if rows and math.isfinite(loss) else None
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


def site_seed(seed: int, number: int, site: int) -> int:
    return int(np.random.SeedSequence([seed, number, site + 1]).generate_state(1)[0])
