"""Any `nn.Module` across machines, from the coordinator's side."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.devices import choose_device
from textkiln._support.folders import check_destination
from textkiln._support.run_record import result_files
from textkiln.errors import TrainingError, require
from textkiln.federated.backends.network.coordinator.checkpoint import as_begun
from textkiln.federated.backends.network.coordinator.run import Coordinator, count_sites, site_sizes
from textkiln.federated.backends.network.credentials import Federation
from textkiln.federated.backends.network.messages import WIDE_SUMS, request
from textkiln.federated.engine import Record
from textkiln.federated.options import Training
from textkiln.federated.results import results
from textkiln.federated.settings import Rounds
from textkiln.federated.tasks.modules.definition import Task
from textkiln.federated.tasks.modules.folder import save_module
from textkiln.federated.tasks.modules.optimizers import is_plain_sgd, settled_lr
from textkiln.federated.tasks.modules.remote.plan import (
    LOSS_UNIT,
    ModulePlan,
    describe_images,
    model_digest,
    own_task,
    read_rows,
    sound_images,
)
from textkiln.federated.tasks.modules.scoring import record_scores, score
from textkiln.federated.weights import Weights, read_weights, travelling
from textkiln.tasks.scores import by_site


def coordinate_module(
    federation: Federation,
    out: Path,
    draft: ModulePlan,
    training: Training,
    test: Path | None,
    resume: bool,
    device: str,
    listen: str | None,
    timeout: float,
    wait: float,
) -> dict[str, Any]:
    """``textkiln federate coordinate`` with --task, or for images."""
    check_destination(out)
    place, own = choose_device(device), own_task(draft.task)
    source = read_rows(own, test, "test") if test else None
    if resume:
        draft, training = as_begun(out, draft, training)
    draft = _with_rounds(draft, training, count_sites(federation), own)
    require(
        own or test or not draft.privacy.epsilon,
        "With --epsilon the sites do not tell their classes. Give --test a folder with all.",
    )
    run = Coordinator(federation, out, draft, training, timeout, wait)
    with run.open(listen):
        if resume and (setup := run.resume(ModulePlan)):
            task = setup.plan.build(own)
            same = model_digest(task.template) == setup.plan.digest
            require(same, f"{draft.task} has changed since this run began. Start again.")
            if setup.plan.rounds != draft.rounds:
                setup.plan, run.checkpoint.served = replace(setup.plan, rounds=draft.rounds), []
            run.meet_again(draft)
        else:
            about, resume = run.meet(draft), False
            plan = draft if own else replace(draft, images=_agreed_images(about, source))
            task = plan.build(own)
            wide = bool(plan.privacy.secure_aggregation and run.oldest_release >= WIDE_SUMS)
            plan = replace(plan, digest=model_digest(task.template), wide_sums=wide)
            setup = run.set_up(plan, about)
        run.keep(setup)
        plan, model, rows = (
            setup.plan,
            task.model(place),
            None if source is None else task.read(source),
        )

        def weights() -> dict[str, Weights]:
            return {"weights": read_weights(travelling(model))}

        def evaluate() -> Record:
            record: Record = {}
            if plan.validation:
                asked = request(plan, "evaluate", weights()), {"scores": np.empty(4, np.int64)}
                record = _site_scores(run.replies(plan, list(setup.site_rows)).counts(*asked))
            if rows:
                record |= record_scores(score(task, task.plain(model), rows), {})
            if own and own.evaluate:
                record |= own.evaluate(task.plain(model).eval())
            return record | run.traffic()

        history = run.train(setup, model, evaluate, plan.digest, resume, {})
        result = results(plan, history, site_sizes(setup))
        assert plan.rounds
        save_module(task.plain(model), out, plan.source, plan.rounds, result_files(result))
        run.hand_out(setup, request(plan, "finish", weights()))
    return result


def _with_rounds(draft: ModulePlan, training: Training, sites: int, own: Task | None) -> ModulePlan:
    defaults: dict[str, Any] = {"strategy": Rounds.strategy}
    if own:
        model = replace(draft, lora=training.lora or 0).build(own).template
        defaults["lr"], optimizer = settled_lr(
            own.optimizer, model, training.lr, training.momentum or 0
        )
    plan = training.plan(draft, sites, defaults)
    require(plan.rounds, f"{plan.strategy} is for text. Use --strategy fedavg or another.")
    assert plan.rounds
    require(
        not (own and plan.rounds.new_strategy().needs_plain_sgd) or is_plain_sgd(optimizer),
        f"{plan.strategy}'s corrections assume plain SGD, and the task has another optimiser.",
    )
    return plan


def _agreed_images(about: dict[str, dict[str, Any]], test: Any) -> list[int]:
    """The size that the test images or most sites have, and room for all their classes."""
    told = [site["images"] for site in about.values() if sound_images(site.get("images"))]
    sizes = [own[1:] for own in told]
    told += [describe_images(test)] if test else []
    if not told:
        raise TrainingError("No site told the size of its images, so no model was made.")
    size = told[-1][1:] if test else max(sizes, key=sizes.count)
    return [max(classes for classes, *own in told if own == size), *size]


def _site_scores(answers: dict[str, Weights]) -> Record:
    """From each site's counts, or from their nameless total."""
    counts = {site: arrays["scores"].astype(float) for site, arrays in answers.items()}
    judged = {site: c[:2] for site, c in counts.items() if 0 <= c[1] <= c[0] > 0}
    others = {site: c[2:] * (1, LOSS_UNIT) for site, c in counts.items() if c[2] > 0}
    if not (found := judged or others):
        return {}
    rows, total = np.sum(list(found.values()), axis=0)
    record = {"accuracy" if judged else "test_loss": float(total / rows)}
    each = {site: float(own[1] / own[0]) for site, own in found.items() if site}
    return record | (by_site("accuracy" if judged else "loss", each) if each else {})
