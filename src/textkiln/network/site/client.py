"""A site's part in a run: answer each request within its terms, and log what leaves."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Error, Message
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import InputError, TrainingError, first_line
from textkiln.federated.weights import Weights
from textkiln.network.flower.connection import Connection
from textkiln.network.flower.secure_sum import Masker, OutOfBounds
from textkiln.network.messages import Letter
from textkiln.network.site.policy import Refusal, Terms, describe
from textkiln.progress import log
from textkiln.tables.labelled import Labelled
from textkiln.text_federation.plan import Plan
from textkiln.text_federation.site import Choices, Member

_WORK = {
    "count": Member.count,
    "summarize": Member.summarize,
    "train": Member.train,
    "evaluate": Member.evaluate,
}


@dataclass
class Attendance:
    connection: Connection
    data: Labelled
    choices: Choices
    terms: Terms
    out: Path
    sent_log: Path
    _member: Member | None = None
    _encoders: dict[tuple[str, int], TransformerEncoder] = field(default_factory=dict)
    _masker: Masker = field(default_factory=Masker)
    _spent: bool = False  # whether a private summary has left
    _finished: bool = False

    def run(self) -> None:
        """Return once the model is saved."""
        self.sent_log.parent.mkdir(parents=True, exist_ok=True)
        with self.connection.open():
            while not self._finished:
                message = self.connection.receive()
                entry: dict[str, Any] = {}
                try:
                    reply = self._answer(message, entry)
                except OutOfBounds as error:
                    log.warning("%s", error)
                    reply = _failure(message, str(error), entry)
                except Exception as error:
                    # Other messages might quote a text, a label or a path.
                    cause = (
                        str(error) if isinstance(error, Refusal) else "it failed; see its output"
                    )
                    self._send(_failure(message, cause, entry), entry, patient=False)
                    if isinstance(error, KeyError | TypeError | AssertionError):
                        raise InputError(
                            f"The coordinator's request makes no sense here ({first_line(error)}). "
                            "Do both run the same release of textkiln?"
                        ) from error
                    raise
                self._send(reply, entry, patient=not self._finished)

    def _answer(self, message: Message, entry: dict[str, Any]) -> Message:
        if stage := self._masker.stage(message):
            entry["secure_aggregation"] = stage

            def values(threshold: int) -> np.ndarray:
                arrays = self._work(_letter(message), threshold, entry)
                flat = [arrays[name].ravel() for name in sorted(arrays)]
                return np.concatenate(flat, dtype=np.float64)

            return self._masker.answer(message, values)
        letter, answer = _letter(message), Letter("answer")
        entry["request"] = letter.kind
        if letter.kind == "abandon":
            raise TrainingError(f"The run failed at the coordinator: {letter.fields['cause']}")
        if letter.kind == "introduce":
            answer = Letter("answer", self._under(letter).introduction())
        elif letter.kind == "finish":
            self._under(letter).save(letter, self.out)
            self._finished = True
        else:
            answer = Letter("answer", parts={"arrays": self._work(letter, None, entry)})
        entry["fields"] = answer.fields
        return Message(answer.pack(), reply_to=message)

    def _work(self, letter: Letter, threshold: int | None, entry: dict[str, Any]) -> Weights:
        entry["request"] = letter.kind
        member = self._under(letter)
        self.terms.check_request(member.plan, letter.kind, threshold)
        arrays = _WORK[letter.kind](member, letter)
        if privacy := member.plan.row_privacy:
            self._spent = True
            entry |= {"epsilon": privacy.epsilon, "delta": privacy.delta}
        entry["arrays"] = {name or "rows, steps, loss": a.shape for name, a in arrays.items()}
        return arrays

    def _under(self, letter: Letter) -> Member:
        plan, before = Plan.from_json(letter.fields["plan"]), self._member
        if before and before.plan == plan:
            return before
        self.terms.check(plan)
        if self._spent:
            raise Refusal(
                "The coordinator changed the settings after this site had sent a private summary. "
                "A second one would spend the budget again; to accept that, join again."
            )
        if not before or describe(before.plan) != describe(plan):
            log.info("%s", describe(plan))
        self._member = Member(self.data, self.choices, plan, self._encoders)
        return self._member

    def _send(self, reply: Message, entry: dict[str, Any], patient: bool) -> None:
        """The entry is written first, so that nothing leaves unlogged."""
        size = sum(len(piece.deflate()) for piece in get_all_nested_objects(reply).values())
        stamp = {"time": datetime.now(UTC).isoformat(timespec="seconds")}
        with self.sent_log.open("a", encoding="utf-8") as file:
            print(json.dumps(stamp | entry | {"bytes": size}, ensure_ascii=False), file=file)
        self.connection.send(reply, patient)


def _letter(message: Message) -> Letter:
    try:
        return Letter.unpack(message.content)
    except InputError as error:
        raise Refusal(f"Cannot work with this coordinator: {error}.") from error


def _failure(message: Message, cause: str, entry: dict[str, Any]) -> Message:
    entry.pop("arrays", None)
    entry["error"] = cause
    return Message(Error(0, cause), reply_to=message)
