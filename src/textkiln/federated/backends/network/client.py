"""A real site's part in a run: answer each request within its policy, and log what leaves."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

import numpy as np

from textkiln._support.atomic import beside
from textkiln._support.folders import check_destination
from textkiln._support.progress import log
from textkiln.errors import InputError, TrainingError, first_line
from textkiln.federated.backends.network.credentials import Invitation
from textkiln.federated.backends.network.flower import records
from textkiln.federated.backends.network.flower.connection import Connection
from textkiln.federated.backends.network.flower.records import Envelope
from textkiln.federated.backends.network.flower.secure_sum import Masker, OutOfBounds
from textkiln.federated.backends.network.ranges import to_vector
from textkiln.federated.messages import Message, Record
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.budget import Budget
from textkiln.federated.privacy.ledger import Ledger
from textkiln.federated.privacy.policy import Policy, Refusal, describe
from textkiln.federated.privacy.sent_log import SentLog
from textkiln.federated.site import Site
from textkiln.federated.weights import Weights

_SAME_RELEASE = "Install the same release of textkiln at the coordinator and at every site."


class Client:
    def __init__(
        self,
        invitation: Invitation,
        policy: Policy,
        draft: Plan,
        make_site: Callable[..., Site],
        out: Path,
        texts: Iterable[str] = (),
    ) -> None:
        """`draft` names the site's own task, and `texts` stand for its rows in the ledger."""
        check_destination(out)
        self._invitation, self._policy, self._draft = invitation, policy, draft
        self._make_site, self._out = partial(make_site, policy=policy), out
        self._log, ledger = SentLog(beside(out, "sent.jsonl")), Ledger(invitation.key, texts)
        self._budget = Budget(policy, self._log, beside(out, "textkiln-answers"), ledger)
        self._masker, self._finished = Masker(), False
        self._site: Site | None = None  # under the latest request's plan

    def join(self, wait: float) -> None:
        """``textkiln federate join``: return once the run's model is saved."""
        log.info(
            "This site runs only its own textkiln, and logs what it sends in %s.", self._log.path
        )
        self._budget.report()
        connection = Connection(self._invitation, wait)

        def send(reply: Envelope, patient: bool) -> None:
            """The entry is written first, so that nothing leaves unlogged."""
            self._log.add(entry | {"bytes": records.size(reply)})
            connection.send(reply, patient)

        with connection.open():
            while not self._finished:
                envelope = connection.receive()
                entry: Record = {}
                try:
                    reply = self._answer(envelope, entry)
                except OutOfBounds as error:
                    log.warning("%s", error)
                    reply = _failure(envelope, str(error), entry)
                except Exception as error:
                    # Other messages might quote a text, a label or a path.
                    cause = error if isinstance(error, Refusal) else "it failed; see its output"
                    send(_failure(envelope, str(cause), entry), patient=False)
                    if isinstance(error, KeyError | TypeError | AssertionError):
                        raise InputError(
                            f"The coordinator's request makes no sense here ({first_line(error)}). "
                            + _SAME_RELEASE
                        ) from error
                    raise
                send(reply, patient=not self._finished)
        self._budget.close()

    def _answer(self, envelope: Envelope, entry: Record) -> Envelope:
        if step := self._masker.stage(envelope):
            entry["secure_aggregation"] = step

            def values(threshold: int, bound: float) -> np.ndarray:
                site, request = self._under(_request(envelope), entry)
                arrays = self._work(site, request, threshold, entry)
                stage = site.stage(request)
                return to_vector(stage.opened(arrays), bound, stage.wide)

            return self._masker.answer(envelope, values)
        request, answer = _request(envelope), Message("answer")
        if request.kind == "abandon":
            entry["request"] = request.kind
            raise TrainingError(f"The run failed at the coordinator: {request.fields['cause']}")
        site, request = self._under(request, entry)
        if request.kind == "introduce":
            answer.fields.update(site.introduce())
        elif request.kind == "finish":
            site.save(request, self._out)
            self._finished = True
        else:
            answer.parts["arrays"] = self._work(site, request, None, entry)
        entry["fields"] = answer.fields
        return records.reply(envelope, answer)

    def _work(self, site: Site, request: Message, threshold: int | None, entry: Record) -> Weights:
        self._policy.check_sum(site.plan, threshold)
        arrays = site.answer(request, partial(self._budget.answer, entry))
        entry["arrays"] = {name or "rows, steps, loss": a.shape for name, a in arrays.items()}
        return arrays

    def _under(self, request: Message, entry: Record) -> tuple[Site, Message]:
        """The site under the request's plan, and the rest of the request."""
        entry["request"], rest, before = request.kind, dict(request.fields), self._site
        settings = rest.pop("plan")
        if (task := settings["task"]) != self._draft.task:
            theirs, ours = (repr(str(n)[:100]) if n else "text" for n in (task, self._draft.task))
            raise Refusal(
                f"The run's task is {theirs}, and this site's is {ours}. "
                "Give both the same `task=` or `model=`."
            )
        if settings.keys() != {own.name for own in fields(self._draft)}:
            raise Refusal(f"The run's settings are of another release. {_SAME_RELEASE}")
        plan = self._draft.from_json(settings)
        site = before if before and before.plan == plan else self._make_site(plan)
        terms = describe(plan, site.sharers)
        if not before or describe(before.plan, before.sharers) != terms:
            log.info("%s", terms)
        self._site = site
        return site, replace(request, fields=rest)


def _request(envelope: Envelope) -> Message:
    try:
        return records.unpack(envelope)
    except InputError as error:
        raise Refusal(f"Cannot work with this coordinator: {error}. {_SAME_RELEASE}") from error


def _failure(envelope: Envelope, cause: str, entry: Record) -> Envelope:
    entry.pop("arrays", None)
    entry["error"] = cause
    return records.reply(envelope, cause)
