"""A federated run: a task's stages, on any back end.

`simulate`, `merge` and `coordinate` all come here. They differ in their `Backend` alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from textkiln._support.folders import check_destination
from textkiln._support.run_record import result_files
from textkiln.errors import require
from textkiln.federated.backend import Backend
from textkiln.federated.learner import Learner
from textkiln.federated.messages import Record
from textkiln.federated.options import Training
from textkiln.federated.plan import AnyPlan, Plan, Setup
from textkiln.federated.privacy.promise import promise
from textkiln.federated.stage import Run


@contextmanager
def federate(
    learner: Learner[AnyPlan], draft: AnyPlan, backend: Backend, stopped: Setup | None = None
) -> Iterator[Setup[AnyPlan]]:
    """Yield the finished run, so that its model is saved before the sites are sent theirs."""
    promise(draft)
    with backend.open(draft):
        setup, present = (stopped, backend.names) if stopped else _begin(learner, draft, backend)
        stages = [stage for stage in learner.stages if stage.wanted(setup.plan)]
        run = Run(learner, backend, setup, present, stages)
        for stage in stages:
            stage.run(run)
        yield setup
        backend.hand_out(setup)


def coordinate(
    learner: Learner, draft: Plan, training: Training, backend: Backend, out: Path
) -> Record:
    """``textkiln federate coordinate``: write the model to `out`, and return the results."""
    check_destination(out)
    if stopped := backend.stored(draft):
        stopped.plan = plan = training.resume(draft, stopped.plan, backend.folder or out)
        changed = "The encoder or the task's model has changed since this run began. Start again."
        require(learner.digest(plan) == plan.digest, changed)
    else:
        plan = learner.plan(draft, training, len(backend.names))
    with federate(learner, plan, backend, stopped) as setup:
        sizes = [{"name": name, "rows": rows or None} for name, rows in setup.site_rows.items()]
        result = results(setup, sizes)
        learner.save(setup, out, result_files(result))
    return result


def results(setup: Setup, sites: list[Record]) -> Record:
    """A run over the network may have nothing to score on."""
    plan, history = setup.plan, setup.history + setup.rounds
    sent = [r["bytes_up"] + r["bytes_down"] for r in history if "bytes_up" in r]
    return {
        "rounds": history[-1]["round"],
        **{score: history[-1].get(score) for score in ("accuracy", "macro_f1")},
        **{score: value for score, value in history[-1].items() if score == "micro_f1"},
        "estimate": history[-1].get("estimate"),
        "bytes_sent": sum(sent) if sent else None,
        "strategy": plan.strategy,
        "sites": sites,
        "privacy": promise(plan),
        "history": history,
    }


def _begin(learner: Learner, draft: AnyPlan, backend: Backend) -> tuple[Setup, list[str]]:
    about = backend.meet(draft)
    plan = learner.settle(draft, list(about.values()))
    rows = {site: plan.weight(about.get(site, {}).get("rows", 0)) for site in backend.names}
    # A secure run finds the total in a stage of its own.
    total = 0 if plan.privacy.secure_aggregation else sum(rows.values())
    return Setup(plan, rows, total), list(about)
