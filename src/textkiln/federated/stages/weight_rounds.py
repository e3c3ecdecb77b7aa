"""Rounds in which the sites train a model's weights. `rounds.engine` runs them."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.federated.backend import MAX_ROWS, SMALL_ARRAY, Form
from textkiln.federated.learner import Learner
from textkiln.federated.messages import Failure, Mean, Message, Order, Record, Reply, Update
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.updates import clipped_change
from textkiln.federated.rounds.checkpoint import RunState, fingerprint
from textkiln.federated.rounds.engine import Engine
from textkiln.federated.rounds.trainer import SiteTrainer
from textkiln.federated.site import Site
from textkiln.federated.stage import Run, Stage
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import (
    Weights,
    difference,
    in_type_of,
    read_weights,
    trainable,
    travelling,
)

_LARGEST_CHANGE = 32.0  # of one weight in a round
_ABOUT = ""  # the array of an answer that holds its rows, steps and loss; no tensor has that name


@dataclass(frozen=True)
class WeightStage(Stage):
    """Its fields are what a Python user can add, for sites that are played in this process."""

    strategy: Strategy | None = None  # to run in place of a new one of the plan's
    custom: bool = False  # whether that is a user's
    local: Collection[str] = ()  # the tensors that stay at their site
    on_round: Callable[[Record], Any] | None = None

    name, wide, by_file = "train", True, False

    def wanted(self, plan: Plan) -> bool:
        return bool(plan.rounds)

    def private(self, plan: Plan) -> bool:
        """For each site, by noise that the coordinator adds."""
        return True

    def answer(self, site: Site, request: Message) -> Weights:
        plan, privacy, start = site.plan, site.plan.privacy, request.parts["weights"]
        assert plan.rounds
        task = site.task(request.parts.get("head"))
        trainer = SiteTrainer(task, {"": site.examples}, plan.rounds, site.device, site.threads)
        trainer.require_fit(start)
        log.info("Round %d: training on %s.", int(request.fields["round"]), count(site.rows, "row"))
        update = trainer(Order("", request.fields["seed"], start, request.parts.get("correction")))
        # Under differential privacy nothing leaves but the weights.
        about = (
            (1, 1, 0) if privacy.epsilon else (plan.weight(site.rows), update.steps, update.loss)
        )
        if not privacy.secure_aggregation:
            return update.weights | {_ABOUT: np.array(about, np.float64)}
        limit = privacy.clip if privacy.epsilon else np.inf
        changes = clipped_change(update.weights, start, trainer.parameters, limit)
        for name in start.keys() - changes:
            # A private run leaves buffers as they are.
            scale = 0 if privacy.epsilon else _buffer_scale(start[name])
            changes[name] = scale * difference(update.weights[name], start[name])
        share, loss = about[0] / request.fields["rows"], about[2]
        without_loss = not np.isfinite(loss)  # A user's own step need not return one.
        sent = {name: np.asarray(share * change) for name, change in changes.items()}
        return sent | {_ABOUT: np.array([share, without_loss, 0 if without_loss else share * loss])}

    def run(self, run: Run[Learner]) -> None:
        setup, plan, backend = run.setup, run.plan, run.backend
        task, strategy = run.learner.task(setup), self.strategy or plan.rounds.new_strategy()
        start, trained = _start(task.template)
        data = backend.data(setup, partial(run.learner.fingerprint, plan))
        fingerprints = [fingerprint(start, plan.rounds, *own) for own in data]
        local = {name: start.pop(name) for name in self.local}
        backend.keep(setup)
        with ExitStack() as stack:
            played = stack.enter_context(backend.play(plan, task, strategy, bool(local)))
            state = RunState(
                backend.folder or Path(stack.enter_context(tempfile.TemporaryDirectory())),
                fingerprints,
                setup.site_rows,
                [name for name in trained if name in start],
                start,
                plan.rounds,
                strategy,
                custom=self.custom,
                checkpoints=bool(backend.folder),
            )

            def evaluate(weights: Weights) -> Record:
                setup.weights, setup.local = weights, state.local.get
                # The engine counts what it sends itself, and a network knows better.
                return run.scores() | ({} if played else backend.traffic())

            transport = played or partial(self._ask, run, trained)
            engine = Engine(state, transport, evaluate, self.on_round, local)
            engine.run(backend.resume, backend.title)
            kept = {site: state.local.get(site) for site in setup.site_rows}
        setup.weights, setup.local, setup.rounds = state.weights, kept.get, state.history

    def _ask(self, run: Run, trained: Collection[str], orders: Iterable[Order]) -> Iterator[Reply]:
        """The engine's transport to sites that `answer`."""
        plan, head, rows = run.plan, run.setup.head, max(1, run.setup.total_rows)
        requests = {}
        for order in orders:
            parts = {"head": head, "weights": order.weights, "correction": order.correction}
            facts = {"seed": order.seed, "rows": rows, "round": order.round}
            requests[order.site] = Message(self.name, facts, {n: p for n, p in parts.items() if p})
        if not requests:
            return
        run.backend.wait(plan, run.backend.names, {})
        form = Form(order.weights | {_ABOUT: np.empty(3)}, _LARGEST_CHANGE, self.wide)
        for reply in run.backend.ask(plan, requests, form):
            if isinstance(reply, Failure):
                yield reply
            elif plan.privacy.secure_aggregation:
                yield _mean(reply.sites, order.weights, reply.arrays, trained, rows)
            else:
                yield _update(plan, reply.sites[0], reply.arrays)


def _start(model: Any) -> tuple[Weights, list[str]]:
    return read_weights(travelling(model)), list(trainable(model))


def _buffer_scale(buffer: np.ndarray) -> float:
    """Counters and variances change by far more than weights do, and large ones are not wide."""
    return 1 if buffer.size <= SMALL_ARRAY else 2.0**-12


def _update(plan: Plan, site: str, arrays: Weights) -> Update | Failure:
    about = arrays.pop(_ABOUT, np.empty(0)).astype(np.float64)
    if about.shape != (3,) or not ((about[:2] >= 1) & (about[:2] <= MAX_ROWS)).all():
        return Failure(site, "its number of rows or steps is impossible")
    return Update(site, arrays, plan.weight(int(about[0])), int(about[1]), float(about[2]))


def _mean(
    sites: list[str], start: Weights, total: Weights, trained: Collection[str], rows: int
) -> Mean:
    """Each site multiplied its change, a 1 and its loss by its share of `rows`."""
    share, without_loss, loss = total.pop(_ABOUT).tolist()
    share = max(share, 0.5 / rows)
    total |= {name: total[name] / _buffer_scale(start[name]) for name in start.keys() - trained}
    weights = {name: in_type_of(old, old + total[name] / share) for name, old in start.items()}
    loss = np.nan if without_loss > 0.5 else loss / share
    return Mean(sites, weights, max(1, round(share * rows)), loss)
