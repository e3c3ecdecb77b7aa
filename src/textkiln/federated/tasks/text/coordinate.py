"""A federation of real sites, from the coordinator's side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from textkiln._support.devices import choose_device
from textkiln._support.folders import check_destination
from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln._support.run_record import result_files
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.encoders.defaults import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from textkiln.errors import require
from textkiln.federated.backends.network.coordinator.checkpoint import as_begun
from textkiln.federated.backends.network.coordinator.run import Coordinator, count_sites, site_sizes
from textkiln.federated.backends.network.credentials import Federation
from textkiln.federated.backends.network.messages import request
from textkiln.federated.engine import History
from textkiln.federated.options import Training
from textkiln.federated.results import results
from textkiln.federated.stages.head_rounds import HeadRounds
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.text import flow
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights, read_weights, travelling
from textkiln.fitting.objective import Objective
from textkiln.model.folder import save_model
from textkiln.model.model import Model
from textkiln.model.tabular import warn_of_unknown_labels
from textkiln.tasks.base import MAX_CLASSES
from textkiln.tasks.scores import score_round


def coordinate(
    federation: Federation,
    out: Path,
    draft: TextPlan,
    training: Training,
    test: Labelled | None = None,
    resume: bool = False,
    device: str = "auto",
    listen: str | None = None,
    timeout: float = 3600,
    wait: float = 900,
) -> dict[str, Any]:
    """``textkiln federate coordinate``: write the model to `out`, and return the results."""
    check_destination(out)
    count = count_sites(federation)
    choose_device(device)
    if resume:
        draft, training = as_begun(out, draft, training)
    load = cache(lambda name: replace(draft, model=name).load_encoder(device)[1])
    draft = draft.with_training(training, count, width=1)
    draft = replace(draft, random_head=draft.starts_at_random)
    run = Coordinator(federation, out, draft, training, timeout, wait)

    def with_rounds(plan: TextPlan) -> TextPlan:
        """The default learning rate follows from the encoder, which the sites may decide."""
        sized = draft.rounds and draft.with_training(training, count, load(plan.model).width).rounds
        return replace(plan, rounds=sized)

    with run.open(listen):
        if resume and (setup := run.resume(TextPlan)):
            encoder, names = load(setup.plan.model), list(setup.site_rows)
            same = encoder.digest() == setup.plan.digest
            require(same, f"{setup.plan.model} has changed since this run began. Start again.")
            setup.plan = replace(setup.plan, masks=draft.masks)
            if (plan := with_rounds(setup.plan)) != setup.plan:
                setup.plan, run.checkpoint.served = plan, []
            run.meet_again(draft)
        else:
            if draft.model:
                load(draft.model)  # A mistyped name should not have to wait for the sites.
            about, resume = run.meet(draft), False
            plan = _settle(_for_releases(draft, run.older), list(about.values()), load, test)
            # A latecomer may have labels that the plan lacks, so it waits for the rounds.
            encoder, names = load(plan.model), list(about)
            setup = run.set_up(with_rounds(plan), about)
        sites = _Remote(setup, setup.plan.adapt(encoder), run, names, test, resume)
        flow.solve_head(sites)
        flow.require_enough_labels(setup.plan.labels, setup.plan.multi_label)
        sites.keep()
        warn_of_unknown_labels(test.labels if test else (), setup.plan.labels)
        model, history = flow.finish(sites)
        result = results(draft, history, site_sizes(setup))
        save_model(model, out, result_files(result))
        run.hand_out(
            setup, request(setup.plan, "finish", sites.parts(), provenance=model.provenance)
        )
    return result


def _for_releases(draft: TextPlan, older: list[str]) -> TextPlan:
    if draft.rounds or not older:
        return draft.current()
    log.warning(
        "The model leaves out character n-grams and all but a text's first --max-length tokens, "
        "until textkiln is upgraded at %s.",
        some(older),
    )
    return replace(draft, repair=True, windows=None)


def _settle(
    draft: TextPlan, about: list[dict[str, Any]], load: Callable[[str], Any], test: Labelled | None
) -> TextPlan:
    labels = draft.labels or sorted({name for site in about for name in site.get("labels", [])})
    require(labels, "The sites named no labels.")
    require(len(labels) <= MAX_CLASSES, f"The sites have more than {MAX_CLASSES:,} labels.")
    flow.check_labels(labels, draft.multi_label)
    foreign = any(site.get("model") == MULTILINGUAL_ENCODER for site in about)
    name = draft.model or (MULTILINGUAL_ENCODER if foreign else ENGLISH_ENCODER)
    log.info("There are %d labels, and the encoder is %s.", len(labels), name)
    told = flow.agreed(about)
    language = told.pop("language", None) or (main_language(test.texts) if test else None)
    columns = told | (draft.columns or {}) | (test.columns if test else {})
    plan = replace(draft, labels=labels, columns=columns).with_encoder(name, load(name))
    return plan.with_language(language, load(name))


@dataclass
class _Remote(flow.Transport):
    run: Coordinator
    introduced: list[str]
    test: Labelled | None
    resume: bool
    _tuned: Objective | None = None

    def __post_init__(self) -> None:
        self._replies = self.run.replies(self.setup.plan, self.introduced)

    def summary(self) -> tuple[Summary, float, flow.Record]:
        log.info("The sites are summarising their rows.")
        plan = self.setup.plan
        like = plan.features(self.encoder.width).summary_like(len(plan.labels))
        total, senders, noises = self._replies.summary(like, self.setup.total_rows)
        return total, noises, {"sites": senders}

    def step(self, rounds: HeadRounds, number: int) -> tuple[Weights, float, flow.Record]:
        setup, like = self.setup, rounds.answer_like(number)
        message = request(setup.plan, "step", {"state": setup.head}, round=number)
        total, senders, noises = self._replies.sums(message, like, setup.total_rows)
        return total, noises, {"sites": senders} | self.run.traffic()

    def keep(self) -> None:
        self.run.keep(self.setup)

    def train(self, task: TextTask, model: Objective, evaluate: Callable[[], Any]) -> History:
        plan = self.setup.plan
        head, self._tuned = self.parts(), model
        return self.run.train(self.setup, model, evaluate, plan.digest, self.resume, head)

    def scores(self, model: Model) -> flow.Record:
        plan, names = self.setup.plan, list(self.setup.site_rows)
        record = self.run.replies(plan, names).scores(self.parts()) if plan.validation else {}
        if self.test:
            record |= score_round(
                model.task, (self.test.labels, model.predict(self.test.texts)), {}
            )
        return record | self.run.traffic()

    def parts(self) -> dict[str, Weights]:
        """The model as it now is, in the form that travels."""
        parts = {"head": self.setup.head} if self.setup.head else {}
        return parts | {"weights": read_weights(travelling(self._tuned))} if self._tuned else parts
