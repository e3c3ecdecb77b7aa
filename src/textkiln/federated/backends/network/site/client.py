"""A site's part in a run: answer each request within its policy, and log what leaves."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.atomic import beside
from textkiln._support.progress import log
from textkiln.errors import InputError, TrainingError, first_line
from textkiln.federated.backends.network.flower import records
from textkiln.federated.backends.network.flower.connection import Connection
from textkiln.federated.backends.network.flower.records import Envelope
from textkiln.federated.backends.network.flower.secure_sum import Masker, OutOfBounds
from textkiln.federated.backends.network.messages import Message
from textkiln.federated.backends.network.ranges import widened
from textkiln.federated.backends.network.site.budget import Budget
from textkiln.federated.backends.network.site.handlers import Handlers
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.ledger import Ledger
from textkiln.federated.privacy.policy import Policy, Refusal, describe
from textkiln.federated.privacy.sent_log import SentLog
from textkiln.federated.settings import SERVER_ONLY
from textkiln.federated.weights import Weights


@dataclass
class Client:
    connection: Connection
    policy: Policy
    plan_type: type[Plan]
    handlers_for: Callable[[Any], Handlers]  # a plan
    out: Path  # The log and the stored answers go beside it.
    ledger: Ledger
    task: str = ""  # as this site's own flags name it; empty for text
    _handlers: Handlers | None = None
    _masker: Masker = field(default_factory=Masker)
    _finished: bool = False

    def __post_init__(self) -> None:
        self._log = SentLog(beside(self.out, "sent.jsonl"))
        answers = beside(self.out, "textkiln-answers")
        self._budget = Budget(self.policy, self._log, answers, self.ledger)

    def run(self) -> None:
        """Return once the model is saved."""
        log.info(
            "This site runs only its own textkiln, and logs what it sends in %s.", self._log.path
        )
        self._budget.report()
        with self.connection.open():
            while not self._finished:
                envelope = self.connection.receive()
                entry: dict[str, Any] = {}
                try:
                    reply = self._answer(envelope, entry)
                except OutOfBounds as error:
                    log.warning("%s", error)
                    reply = _failure(envelope, str(error), entry)
                except Exception as error:
                    # Other messages might quote a text, a label or a path.
                    cause = error if isinstance(error, Refusal) else "it failed; see its output"
                    self._send(_failure(envelope, str(cause), entry), entry, patient=False)
                    if isinstance(error, KeyError | TypeError | AssertionError):
                        raise InputError(
                            f"The coordinator's request makes no sense here ({first_line(error)}). "
                            "Do both run the same release of textkiln?"
                        ) from error
                    raise
                self._send(reply, entry, patient=not self._finished)
        self._budget.close()

    def _answer(self, envelope: Envelope, entry: dict[str, Any]) -> Envelope:
        if stage := self._masker.stage(envelope):
            entry["secure_aggregation"] = stage

            def values(threshold: int, bound: float) -> np.ndarray:
                arrays = self._work(request := _request(envelope), threshold, entry)
                arrays = widened(self._under(request).plan, arrays, bound)
                return np.concatenate([arrays[n].ravel() for n in sorted(arrays)], dtype=np.float64)

            return self._masker.answer(envelope, values)
        request, answer = _request(envelope), Message("answer")
        entry["request"] = request.kind
        if request.kind == "abandon":
            raise TrainingError(f"The run failed at the coordinator: {request.fields['cause']}")
        if request.kind == "introduce":
            answer.fields.update(self._under(request).introduce())
        elif request.kind == "finish":
            self._under(request).save(request)
            self._finished = True
        else:
            answer.parts["arrays"] = self._work(request, None, entry)
        entry["fields"] = answer.fields
        return records.reply(envelope, answer)

    def _work(self, request: Message, threshold: int | None, entry: dict[str, Any]) -> Weights:
        entry["request"] = request.kind
        site = self._under(request)
        self.policy.check_request(site.plan, request.kind, threshold)
        if request.kind not in ("count", "summarize", "step", "train", "evaluate"):
            raise KeyError(request.kind)
        if site.plan.protects_rows:
            arrays = self._budget.answer(site, request, entry)
        else:
            arrays = getattr(site, request.kind)(request)
        entry["arrays"] = {name or "rows, steps, loss": a.shape for name, a in arrays.items()}
        return arrays

    def _under(self, request: Message) -> Handlers:
        settings, before = request.fields["plan"] | request.fields.get("added", {}), self._handlers
        if (task := settings.get("task", "")) != self.task:
            theirs, ours = (repr(str(name)[:100]) if name else "text" for name in (task, self.task))
            raise Refusal(
                f"The run's task is {theirs}, and this site's is {ours}. "
                "Give both the same --task or --model."
            )
        if request.fields.get("strategy") in SERVER_ONLY:
            settings["rounds"] = settings["rounds"] | {"strategy": request.fields["strategy"]}
        settings["small_classes"] = bool(request.fields.get("small_classes"))
        if settings.keys() - {own.name for own in fields(self.plan_type)}:
            raise Refusal(
                "The run has settings from a newer release. Upgrade textkiln at this site."
            )
        plan = self.plan_type.from_json(settings)
        if before and before.plan == plan:
            return before
        self.policy.check(plan)
        sharers = self.policy.sharers(plan)
        if not before or describe(before.plan, before.sharers) != describe(plan, sharers):
            log.info("%s", describe(plan, sharers))
        self._handlers = self.handlers_for(plan)
        self._handlers.sharers = sharers
        return self._handlers

    def _send(self, reply: Envelope, entry: dict[str, Any], patient: bool) -> None:
        """The entry is written first, so that nothing leaves unlogged."""
        self._log.add(entry | {"bytes": records.size(reply)})
        self.connection.send(reply, patient)


def _request(envelope: Envelope) -> Message:
    try:
        return records.unpack(envelope)
    except InputError as error:
        raise Refusal(f"Cannot work with this coordinator: {error}.") from error


def _failure(envelope: Envelope, cause: str, entry: dict[str, Any]) -> Envelope:
    entry.pop("arrays", None)
    entry["error"] = cause
    return records.reply(envelope, cause)
