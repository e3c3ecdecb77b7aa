"""The back end of real sites, which may be slow, absent or wrong."""

import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.errors import InputError, TrainingError, require
from textkiln.federated.backend import MAX_ROWS, Backend, Form
from textkiln.federated.backends.network import checkpoint, ranges
from textkiln.federated.backends.network.credentials import Federation, require_member_limit
from textkiln.federated.backends.network.flower import records
from textkiln.federated.backends.network.flower.secure_sum import SecureSum
from textkiln.federated.backends.network.flower.superlink import ABSENT, LOST, SAYS, SuperLink
from textkiln.federated.messages import Answer, Causes, Failure, Message, Record
from textkiln.federated.options import why_not_secure
from textkiln.federated.plan import Plan, Setup
from textkiln.federated.rounds.checkpoint import run_folder
from textkiln.federated.weights import size_in_bytes
from textkiln.tasks.base import MAX_CLASSES

_SECONDS_TO_SAY_GOODBYE = 5
_MAJORITY = (
    " Secure aggregation needs more than half of the sites. Revoke those that will not come, or "
    "add `secure_aggregation=False`."
)


class Network(Backend):
    folder: Path

    def __init__(
        self,
        federation: Federation,
        out: Path,
        quorum: int = 1,
        resume: bool = False,
        listen: str | None = None,
        timeout: float = 3600,
        wait: float = 900,
    ) -> None:
        require(
            0 < timeout < 1e7 and wait >= 0, "`timeout=` must be above 0, and `wait=` 0 or more."
        )
        self.names, self.folder = list(federation.members()[0]), run_folder(out)
        advice = "Add some with textkiln federate invite."
        require(self.names, f"{federation.folder} has no sites left. {advice}")
        require_member_limit(len(self.names))
        self.resume = resume and (self.folder / checkpoint.FILE).exists()
        if resume and not self.resume:
            log.warning("There is no checkpoint in %s; starting afresh.", self.folder)
        self._address, self._listen, self._quorum = federation.address, listen, quorum
        self._link, self._timeout, self._patience = SuperLink(federation), timeout, wait
        self._meter = self._reading()
        self._stale = not self.resume  # whether any checkpoint on disk is of an earlier run
        self._served: dict[str, Plan] = {}  # the sites that have a final model, and under what plan
        self._told: set[str] = set()

    def stored(self, draft: Plan) -> Setup | None:
        if not self.resume:
            return None
        setup, served = checkpoint.load(self.folder, draft)
        self._served = dict.fromkeys(served, setup.plan)
        return setup

    @contextmanager
    def open(self, plan: Plan) -> Iterator[None]:
        """A failed run ends at the sites too. After other errors they wait for the next command."""
        _check(plan)
        if not plan.privacy.secure_aggregation:
            log.warning(
                "There is no secure aggregation, as %s. The coordinator sees each site's own "
                "statistics or updates.",
                why_not_secure(plan, len(self.names)) or "this run began with it off",
            )
        with self._link.open(self._listen):
            log.info("Sites can join at %s.", self._address)
            try:
                self._wait_for(self._unserved(plan))
                self._meter = self._reading()
                yield
            except TrainingError as error:
                cause = str(error).partition(" Missing: ")[0]  # What a site said is not for others.
                requests = dict.fromkeys(self.names, Message("abandon", {"cause": cause}))
                self._exchange(requests, timeout=_SECONDS_TO_SAY_GOODBYE)
                raise

    def meet(self, draft: Plan) -> dict[str, Record]:
        hello = _under(draft, Message("introduce"))
        answers, causes = self._exchange(dict.fromkeys(self.names, hello))
        for site, answer in answers.items():
            labels, rows = answer.fields.get("labels", []), answer.fields.get("rows", 1)
            named = isinstance(labels, list) and all(isinstance(name, str) for name in labels)
            counted = isinstance(rows, int) and 0 < rows <= MAX_ROWS
            if not (named and len(labels) <= MAX_CLASSES and counted):
                causes[site] = "its labels or its number of rows are impossible"
        present = self.enough(draft, self.names, causes, "answered")
        return {site: answers[site].fields for site in present}

    def ask(
        self, plan: Plan, requests: Mapping[str, Message], form: Form
    ) -> Iterator[Answer | Failure]:
        requests = {site: _under(plan, request) for site, request in requests.items()}
        if plan.privacy.secure_aggregation:
            packed, size = records.pack(requests), ranges.length(form)
            job = SecureSum(self._link, packed, size, form.bound, plan.sharers, self._timeout)
            total, causes = job.run(), job.missing
            if total is not None:
                senders = [site for site in requests if site not in causes]
                yield Answer(senders, ranges.from_vector(total, form))
        else:
            answers, causes = self._exchange(requests, size_in_bytes(form.like))
            for site in list(answers):
                yield Answer([site], answers.pop(site).parts.get("arrays", {}))
        yield from (Failure(site, cause) for site, cause in causes.items())

    def enough(self, plan: Plan, asked: list[str], causes: Causes, did: str) -> list[str]:
        present, needed = [site for site in asked if site not in causes], self._needed(plan)
        reasons = [f"{site} ({cause.rstrip('.')})" for site, cause in causes.items()]
        if len(present) < needed:
            advice = _MAJORITY if plan.sharers > self._quorum else ""
            raise TrainingError(
                f"Only {len(present)} sites {did} and {needed} must, so no model was made. "
                f"Missing: {'; '.join(reasons[:10])}.{advice}"
            )
        for reason in reasons:
            if reason not in self._told:
                log.warning("Going on without site %s.", reason)
        self._told.update(reasons)
        return present

    def wait(self, plan: Plan, asked: list[str], causes: Causes) -> bool:
        lost = any(cause in (LOST, ABSENT) for cause in causes.values())
        refused = any(cause.startswith(SAYS) for cause in causes.values())
        if causes and (len(asked) - len(causes) >= self._needed(plan) or refused or not lost):
            return False
        return self._wait_for(asked, self._needed(plan))

    def traffic(self) -> Record:
        before, self._meter = self._meter, self._reading()
        return {name: round(self._meter[name] - before[name], 2) for name in before}

    def keep(self, setup: Setup) -> None:
        """An earlier run's checkpoint stays until this one has something to keep."""
        if self._stale:
            shutil.rmtree(self.folder, ignore_errors=True)
            self._stale = False
        served = [site for site, plan in self._served.items() if plan == setup.plan]
        checkpoint.save(self.folder, setup, served)

    def hand_out(self, setup: Setup) -> None:
        """The checkpoint stays for as long as one of the sites lacks the model."""
        model = _under(setup.plan, Message("finish", setup.facts, setup.parts))
        answers, _ = self._exchange(dict.fromkeys(self._unserved(setup.plan), model))
        self._served |= dict.fromkeys(answers, setup.plan)
        if not (lacking := self._unserved(setup.plan)):
            shutil.rmtree(self.folder, ignore_errors=True)
            return
        self.keep(setup)
        advice = "Copy the folder there, or run this again with `resume=True` while they join."
        log.warning("%s did not get the model. %s", some(lacking), advice)

    def _wait_for(self, wanted: Collection[str], enough: int | None = None) -> bool:
        """Return once all of them, or `enough`, are connected; or False when patience runs out."""
        deadline, told = time.monotonic() + self._patience, None
        while True:
            online = self._link.online()
            expected = [site for site in self._link.invited() if site in wanted]
            absent = [site for site in expected if site not in online]
            if not absent or (enough and len(expected) - len(absent) >= enough):
                return True
            if time.monotonic() > deadline:
                log.warning("Gave up waiting for %s. `wait=` sets for how long.", some(absent))
                return False
            if absent != told:
                log.info("Waiting for %s.", some(told := absent))
            time.sleep(0.05)

    def _exchange(
        self, requests: Mapping[str, Message], size: int = 0, timeout: float | None = None
    ) -> tuple[dict[str, Message], Causes]:
        answers, causes = {}, {}
        replies = self._link.exchange(records.pack(requests), timeout or self._timeout, size)
        for site in requests:
            reply = replies.pop(site)
            if isinstance(reply, str):
                causes[site] = reply
                continue
            try:
                answers[site] = records.unpack(reply)
            except InputError as error:
                causes[site] = str(error)
        return answers, causes

    def _unserved(self, plan: Plan) -> list[str]:
        """A run that is resumed for more rounds has a new model for all."""
        return [site for site in self._link.invited() if self._served.get(site) != plan]

    def _needed(self, plan: Plan) -> int:
        return max(self._quorum, plan.sharers)

    def _reading(self) -> dict[str, float]:
        sent = {"bytes_up": self._link.bytes_up, "bytes_down": self._link.bytes_down}
        return {"seconds": time.monotonic(), **sent}


def _under(plan: Plan, request: Message) -> Message:
    """The plan goes with every request, so a site that restarts has missed nothing."""
    return replace(request, fields=request.fields | {"plan": asdict(plan)})


def _check(plan: Plan) -> None:
    require(0 <= plan.validation < 1, "`validation=` must be at least 0 and below 1.")
    require(
        plan.max_site_rows is None or plan.max_site_rows > 0, "`max_site_rows=` must be above 0."
    )
    require(
        not (plan.head_steps and plan.max_site_rows),
        "head-rounds cannot cap a site's rows. Leave out `max_site_rows=`.",
    )
    if plan.privacy.epsilon:
        require(
            plan.labels or plan.task,
            "With `epsilon=` the sites do not say which labels they have, since one rare label "
            "would give a row away. List all labels in a file, one a line, for `labels=`.",
        )
        require(
            not plan.validation and not plan.max_site_rows,
            "With `epsilon=` the sites send neither scores nor exact numbers of rows. "
            "Leave out `validation=` and `max_site_rows=`; `test=` scores on a table here.",
        )
