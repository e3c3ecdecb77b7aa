"""A site's part in a run: answer each request within its policy, and log what leaves."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.errors import InputError, TrainingError, first_line
from textkiln.federated.plan import Plan
from textkiln.federated.weights import Weights
from textkiln.network.flower import records
from textkiln.network.flower.connection import Connection
from textkiln.network.flower.records import Envelope
from textkiln.network.flower.secure_sum import Masker, OutOfBounds
from textkiln.network.messages import Message
from textkiln.network.site.handlers import Handlers
from textkiln.network.site.policy import Policy, Refusal, describe
from textkiln.progress import log


@dataclass
class Client:
    connection: Connection
    policy: Policy
    plan_type: type[Plan]
    handlers_for: Callable[[Any], Handlers]  # a plan
    sent_log: Path
    _handlers: Handlers | None = None
    _masker: Masker = field(default_factory=Masker)
    _spent: bool = False  # whether a private summary has left
    _finished: bool = False

    def run(self) -> None:
        """Return once the model is saved."""
        log.info(
            "This site runs only its own textkiln, and logs what it sends in %s.", self.sent_log
        )
        self.sent_log.parent.mkdir(parents=True, exist_ok=True)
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

    def _answer(self, envelope: Envelope, entry: dict[str, Any]) -> Envelope:
        if stage := self._masker.stage(envelope):
            entry["secure_aggregation"] = stage

            def values(threshold: int) -> np.ndarray:
                arrays = self._work(_request(envelope), threshold, entry)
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
        if request.kind not in ("count", "summarize", "train", "evaluate"):
            raise KeyError(request.kind)
        arrays = getattr(site, request.kind)(request)
        if site.plan.protects_rows:
            self._spent = True
            entry |= {"epsilon": site.plan.privacy.epsilon, "delta": site.plan.privacy.delta}
        entry["arrays"] = {name or "rows, steps, loss": a.shape for name, a in arrays.items()}
        return arrays

    def _under(self, request: Message) -> Handlers:
        plan, before = self.plan_type.from_json(request.fields["plan"]), self._handlers
        if before and before.plan == plan:
            return before
        self.policy.check(plan)
        if self._spent:
            raise Refusal(
                "The coordinator changed the settings after this site had sent a private summary. "
                "A second one would spend the budget again; to accept that, join again."
            )
        if not before or describe(before.plan) != describe(plan):
            log.info("%s", describe(plan))
        self._handlers = self.handlers_for(plan)
        return self._handlers

    def _send(self, reply: Envelope, entry: dict[str, Any], patient: bool) -> None:
        """The entry is written first, so that nothing leaves unlogged."""
        entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **entry}
        with self.sent_log.open("a", encoding="utf-8") as file:
            print(json.dumps(entry | {"bytes": records.size(reply)}, ensure_ascii=False), file=file)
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
