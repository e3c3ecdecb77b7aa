"""A run across real sites, from their introductions to the model."""

import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from textkiln.classifier.model import Model
from textkiln.classifier.preparation import MAX_CLASSES
from textkiln.classifier.tabular import warn_of_unknown_labels
from textkiln.devices import choose_device
from textkiln.encoders.defaults import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import TrainingError, require
from textkiln.federated.checkpoint import RunFolder, fingerprint
from textkiln.federated.engine import Engine
from textkiln.federated.settings import Rounds
from textkiln.federated.simulation.simulator import round_scores
from textkiln.federated.summary import solve
from textkiln.federated.weights import Weights, read_weights, trainable, travelling, write_weights
from textkiln.heads.head import Head
from textkiln.network.coordinator.checkpoint import FILE, Opening
from textkiln.network.coordinator.replies import Gathering
from textkiln.network.coordinator.sites import Sites
from textkiln.network.messages import Letter
from textkiln.progress import log
from textkiln.tables.labelled import Labelled, labels_alike, some
from textkiln.text_federation import summaries as one_round
from textkiln.text_federation.plan import Plan, head_parts
from textkiln.text_federation.task import TextTask

_SECONDS_TO_SAY_GOODBYE = 5


@dataclass(frozen=True)
class Finished:
    model: Model
    history: list[dict[str, Any]]
    opening: Opening
    parts: dict[str, Weights]


@dataclass
class Coordinator:
    sites: Sites
    draft: Plan
    # The default learning rate follows from the encoder's width, which the sites may yet decide.
    rounds_for: Callable[[int], Rounds | None]
    asked_for: str
    quorum: int
    test: Labelled | None
    device: str
    folder: Path
    _source: str = field(init=False)  # of the encoder
    _meter: dict[str, float] = field(init=False)

    def run(self, resume: bool) -> Finished:
        self._meter = self._reading()
        if resume and (self.folder / FILE).exists():
            opening = self._reopen()
        else:
            if resume:
                log.warning("There is no checkpoint in %s; starting afresh.", self.folder)
            opening, resume = self._open(), False
        plan, history = opening.plan, opening.history
        if self.test:
            warn_of_unknown_labels(self.test.labels, plan.labels)
        encoder, head = self._encoder, plan.head(opening.head, self._encoder.width)
        provenance: dict[str, Any] = {"sites": len(opening.site_rows)}
        provenance["federation"] = asdict(plan.rounds) if plan.rounds else {"strategy": "one-round"}
        if plan.privacy.epsilon:
            provenance["privacy"] = {"epsilon": plan.privacy.epsilon, "delta": plan.privacy.delta}
        else:
            provenance["rows"] = opening.total_rows
        parts = opening.head
        if plan.rounds:
            encoder, head, weights, records = self._rounds(opening, plan.rounds, head, resume)
            history, parts = history + records, parts | {"weights": weights}
        assert head
        model = Model(encoder, head, plan.labels, plan.recipe, {}, provenance)
        return Finished(model, history, opening, parts)

    def hand_out(self, finished: Finished) -> None:
        """Send the sites the model. The checkpoint stays for as long as one of them lacks it."""
        opening, provenance = finished.opening, finished.model.provenance
        letter = opening.plan.letter("finish", finished.parts, provenance=provenance)
        answers, _ = self.sites.ask(dict.fromkeys(self._unserved(opening), letter))
        opening.served += answers
        if not (lacking := self._unserved(opening)):
            shutil.rmtree(self.folder, ignore_errors=True)
            return
        opening.save(self.folder)
        log.warning(
            "%s did not get the model. Copy the folder there, or run this command again with "
            "--resume while they join.",
            some(lacking),
        )

    def abandon(self, error: TrainingError) -> None:
        cause = str(error).partition(" Missing: ")[0]  # What a site said is not for the others.
        letters = dict.fromkeys(self.sites.link.nodes, Letter("abandon", {"cause": cause}))
        self.sites.ask(letters, timeout=_SECONDS_TO_SAY_GOODBYE)

    def _unserved(self, opening: Opening) -> list[str]:
        return [site for site in self.sites.link.invited() if site not in opening.served]

    def _reopen(self) -> Opening:
        opening = Opening.load(self.folder)
        require(
            opening.asked_for == self.asked_for,
            f"{self.folder} is from a run with other settings. "
            "Repeat that run's command, or leave out --resume to start again.",
        )
        self._source = str(opening.plan.model)
        same = self._encoder.digest() == opening.plan.digest
        require(same, f"{self._source} has changed since this run began. Start again.")
        rounds = self.rounds_for(self._encoder.width)
        if rounds != opening.plan.rounds:
            opening.plan, opening.served = replace(opening.plan, rounds=rounds), []
        self.sites.wait_for(self._unserved(opening))
        return opening

    def _open(self) -> Opening:
        names = list(self.sites.link.nodes)
        if self.draft.model:
            self._source = self.draft.model
            _ = self._encoder  # A mistyped name should not have to wait for the sites.
        self.sites.wait_for(names)
        self._meter = self._reading()
        about = {}
        if not self.draft.privacy.epsilon:
            about = Gathering(self.sites, self.draft, names, self.quorum).introductions()
        plan = self._settle(list(about.values()))
        cap = plan.max_site_rows or sys.maxsize
        site_rows = {site: min(about.get(site, {}).get("rows", 0), cap) for site in names}
        # A site that comes later may have labels that the plan lacks, so it waits for the rounds.
        gathering = Gathering(self.sites, plan, list(about) or names, self.quorum)
        secure = plan.privacy.secure_aggregation
        total_rows = gathering.total_rows() if secure else max(1, sum(site_rows.values()))
        opening = Opening(self.asked_for, plan, site_rows, total_rows)
        if not plan.random_head:
            self._solve_head(opening, gathering)
        shutil.rmtree(self.folder, ignore_errors=True)
        opening.save(self.folder)
        return opening

    def _settle(self, about: list[dict[str, Any]]) -> Plan:
        labels = self.draft.labels or sorted({n for site in about for n in site.get("labels", [])})
        require(labels, "The sites named no labels.")
        require(len(labels) <= MAX_CLASSES, f"The sites have more than {MAX_CLASSES:,} labels.")
        one_round.require_two_classes(labels)
        for problem in labels_alike(labels):
            log.warning(problem)
        foreign = any(site.get("model") == MULTILINGUAL_ENCODER for site in about)
        self._source = self.draft.model or (MULTILINGUAL_ENCODER if foreign else ENGLISH_ENCODER)
        log.info("There are %d labels, and the encoder is %s.", len(labels), self._source)
        return replace(
            self.draft,
            labels=labels,
            model=self._source,
            digest=self._encoder.digest(),
            sharpness=one_round.waves_for(self._encoder).sharpness,
            rounds=self.rounds_for(self._encoder.width),
        )

    def _solve_head(self, opening: Opening, gathering: Gathering) -> None:
        plan, width = opening.plan, self._encoder.width
        waves, balance = plan.waves(width), plan.recipe.balance
        log.info("The sites are summarising their rows.")
        total, senders = gathering.summary(2 * len(waves.vectors) + width, opening.total_rows)
        if privacy := plan.row_privacy:
            head = one_round.private_head_from(privacy.solve(total, len(senders)), balance)
        else:
            labels = [
                name for name, rows in zip(total.labels, total.counts, strict=True) if rows > 0
            ]
            one_round.require_two_classes(labels)
            head = one_round.head_from(solve(total.over(labels)), waves, balance)
            opening.plan = replace(plan, labels=labels)
            opening.total_rows = round(total.counts.sum())
        opening.head = head_parts(head)
        record = {"round": 0 if plan.rounds else 1, "sites": senders}
        opening.history = [record | self._assess(opening, self._encoder, head, opening.head)]

    def _rounds(
        self, opening: Opening, settings: Rounds, head: Head | None, resume: bool
    ) -> tuple[TransformerEncoder, Head, Weights, list[dict[str, Any]]]:
        plan = opening.plan
        task = TextTask(plan.recipe, [], [], len(plan.labels), head)
        objective = task.model(self._encoder.device)
        tensors = travelling(objective)
        start = read_weights(tensors)

        def assess(weights: Weights) -> dict[str, Any]:
            write_weights(tensors, weights)
            parts = opening.head | {"weights": weights}
            return self._assess(opening, objective.encoder, task.current_head(objective), parts)

        gathering = self._gathering(opening)
        transport = partial(gathering.updates, head=opening.head, rows=opening.total_rows)
        folder = RunFolder(
            self.folder, fingerprint(start, settings, opening.site_rows, plan.digest)
        )
        parameters = set(trainable(objective))
        engine = Engine(settings, opening.site_rows, parameters, transport, folder, assess)
        state = engine.run(start, resume)
        write_weights(tensors, state.weights)
        return objective.encoder, task.current_head(objective), state.weights, state.history

    def _assess(
        self, opening: Opening, encoder: TransformerEncoder, head: Head, parts: dict[str, Weights]
    ) -> dict[str, Any]:
        """The scores, and the time and traffic since the last ones."""
        plan = opening.plan
        record = self._gathering(opening).scores(parts) if plan.validation else {}
        if self.test:
            model = Model(encoder, head, plan.labels, plan.recipe)
            guesses = [plan.labels[n] for n in model.probabilities(self.test.texts).argmax(axis=1)]
            record |= round_scores(zip(self.test.labels, guesses, strict=True), {})
        before, self._meter = self._meter, self._reading()
        return record | {name: round(self._meter[name] - before[name], 2) for name in before}

    def _gathering(self, opening: Opening) -> Gathering:
        return Gathering(self.sites, opening.plan, list(opening.site_rows), self.quorum)

    def _reading(self) -> dict[str, float]:
        link = self.sites.link
        return {
            "seconds": time.monotonic(),
            "bytes_up": link.bytes_up,
            "bytes_down": link.bytes_down,
        }

    @cached_property
    def _encoder(self) -> TransformerEncoder:
        return TransformerEncoder.load(
            self._source, self.draft.max_length, choose_device(self.device)
        )
