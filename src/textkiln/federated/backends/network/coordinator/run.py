"""The coordinator's steps, from the sites' introductions to handing out the model."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.errors import TrainingError, require
from textkiln.federated.backends.network.coordinator.checkpoint import FILE, Checkpoint
from textkiln.federated.backends.network.coordinator.replies import Replies
from textkiln.federated.backends.network.coordinator.sites import Sites
from textkiln.federated.backends.network.credentials import Federation, require_member_limit
from textkiln.federated.backends.network.flower.superlink import SuperLink
from textkiln.federated.backends.network.messages import RELEASE, Message, request
from textkiln.federated.checkpoint import run_folder
from textkiln.federated.engine import History, Record
from textkiln.federated.options import Training, why_not_secure
from textkiln.federated.plan import AnyPlan, Plan, Setup
from textkiln.federated.rounds import Keeping, train_in_rounds
from textkiln.federated.weights import Weights, trainable
from textkiln.tasks.base import MAX_CLASSES

_SECONDS_TO_SAY_GOODBYE = 5
_WITHOUT_SUMS = "Or add --no-secure-aggregation, which shows you each site's own numbers."


class Coordinator:
    """A task calls these in order; `text_federation.coordinate` is an example."""

    def __init__(
        self,
        federation: Federation,
        out: Path,
        draft: Plan,
        training: Training,
        timeout: float,
        wait: float,
    ) -> None:
        require(0 < timeout < 1e7 and wait >= 0, "--timeout must be above 0, and --wait 0 or more.")
        _check(draft)
        if not draft.privacy.secure_aggregation:
            cause = why_not_secure(draft, count_sites(federation)) or "this run began with it off"
            log.warning(
                "There is no secure aggregation, as %s. The coordinator sees each site's own "
                "statistics or updates.",
                cause,
            )
        self._address, self._link = federation.address, SuperLink(federation)
        self.sites, self._quorum = Sites(self._link, timeout, wait), training.quorum or 1
        self.checkpoint = Checkpoint(run_folder(out), _fingerprint(draft, training))
        self._meter = self._reading()
        self.older: list[str] = []  # the sites that run the first release
        self.oldest_release = RELEASE  # of the sites that have introduced themselves
        self._stale = True  # whether any checkpoint on disk is of an earlier run

    @contextmanager
    def open(self, listen: str | None) -> Iterator[None]:
        """A failed run ends at the sites too. After other errors they wait for the next command."""
        with self._link.open(listen):
            log.info("Sites can join at %s.", self._address)
            try:
                yield
            except TrainingError as error:
                cause = str(error).partition(" Missing: ")[0]  # What a site said is not for others.
                requests = dict.fromkeys(self._link.nodes, Message("abandon", {"cause": cause}))
                self.sites.ask(requests, timeout=_SECONDS_TO_SAY_GOODBYE)
                raise

    def resume(self, kind: type[AnyPlan]) -> Setup[AnyPlan] | None:
        if (self.checkpoint.folder / FILE).exists():
            self._stale = False
            return self.checkpoint.load(kind)
        log.warning("There is no checkpoint in %s; starting afresh.", self.checkpoint.folder)
        return None

    def meet(self, draft: Plan) -> dict[str, dict[str, Any]]:
        """Wait for the sites, and return what those that came say of themselves."""
        self.sites.wait_for(names := list(self._link.nodes))
        self._meter = self._reading()
        answers = self.replies(draft, names).introductions()
        self.note_releases(draft, answers)
        return {site: answer.fields for site, answer in answers.items()}

    def meet_again(self, plan: Plan) -> None:
        """On resuming, wait for the sites that still lack the model."""
        self.sites.wait_for(names := self.unserved())
        if plan.needs_this_release():
            hello = dict.fromkeys(names, request(plan, "introduce"))
            self.note_releases(plan, self.sites.ask(hello)[0])

    def note_releases(self, plan: Plan, answers: dict[str, Message]) -> None:
        self.older = [site for site, answer in answers.items() if answer.release == 1]
        self.oldest_release = min((a.release for a in answers.values()), default=RELEASE)
        if self.older and (flags := plan.needs_this_release()):
            cause = f"{' and '.join(flags)} needs a newer release of textkiln than"
            own = Message("abandon", {"cause": f"{cause} this site's. Upgrade textkiln here."})
            self.sites.ask(dict.fromkeys(self.older, own), timeout=_SECONDS_TO_SAY_GOODBYE)
            advice = f" {_WITHOUT_SUMS}" if flags == ["--secure-aggregation"] else ""
            raise TrainingError(
                f"{cause} some sites run, so no model was made. Missing: an upgrade of textkiln "
                f"at {some(self.older, limit=50)}.{advice}"
            )

    def set_up(self, plan: AnyPlan, about: dict[str, dict[str, Any]]) -> Setup[AnyPlan]:
        rows = {site: plan.weight(about.get(site, {}).get("rows", 0)) for site in self._link.nodes}
        if plan.privacy.secure_aggregation:
            return Setup(plan, rows, self.replies(plan, list(about)).total_rows())
        return Setup(plan, rows, max(1, sum(rows.values())))

    def replies(self, plan: Plan, names: list[str]) -> Replies:
        return Replies(self.sites, plan, names, self._quorum)

    def keep(self, setup: Setup) -> None:
        """An earlier run's checkpoint stays until this one has something to keep."""
        if self._stale:
            shutil.rmtree(self.checkpoint.folder, ignore_errors=True)
            self._stale = False
        self.checkpoint.save(setup)

    def train(
        self,
        setup: Setup,
        model: nn.Module,
        evaluate: Callable[[], Record],
        digest: str,
        resume: bool,
        parts: dict[str, Weights],
    ) -> History:
        """The rounds, on `model` in place. `parts` go to the sites with each round's weights."""
        plan, rows = setup.plan, setup.site_rows
        updates = self.replies(plan, list(rows)).updates
        transport = partial(updates, head=parts, rows=setup.total_rows, trained=trainable(model))
        keeping = Keeping(self.checkpoint.folder, digest, resume)
        return train_in_rounds(
            model, plan.rounds, rows, transport, lambda _: evaluate(), keeping
        ).history

    def traffic(self) -> dict[str, float]:
        """The time and bytes since this was last asked."""
        before, self._meter = self._meter, self._reading()
        return {name: round(self._meter[name] - before[name], 2) for name in before}

    def unserved(self) -> list[str]:
        return [site for site in self._link.invited() if site not in self.checkpoint.served]

    def hand_out(self, setup: Setup, model: Message) -> None:
        """Send the sites the model. The checkpoint stays for as long as one of them lacks it."""
        self.checkpoint.served += self.sites.ask(dict.fromkeys(self.unserved(), model))[0]
        if not (lacking := self.unserved()):
            shutil.rmtree(self.checkpoint.folder, ignore_errors=True)
            return
        self.checkpoint.save(setup)
        advice = "Copy the folder there, or run this command again with --resume while they join."
        log.warning("%s did not get the model. %s", some(lacking), advice)

    def _reading(self) -> dict[str, float]:
        sent = {"bytes_up": self._link.bytes_up, "bytes_down": self._link.bytes_down}
        return {"seconds": time.monotonic(), **sent}


def count_sites(federation: Federation) -> int:
    count = len(federation.members()[0])
    advice = "Add some with textkiln federate invite."
    require(count, f"{federation.folder} has no sites left. {advice}")
    require_member_limit(count)
    return count


def site_sizes(setup: Setup) -> list[dict[str, Any]]:
    return [{"name": name, "rows": rows or None} for name, rows in setup.site_rows.items()]


def _check(plan: Plan) -> None:
    labels = f"--labels lists {len(plan.labels):,}, and the limit is {MAX_CLASSES:,} classes."
    require(len(plan.labels) <= MAX_CLASSES, labels)
    require(0 <= plan.validation < 1, "--validation must be at least 0 and below 1.")
    require(
        plan.max_site_rows is None or plan.max_site_rows > 0, "--max-site-rows must be above 0."
    )
    require(
        not (plan.head_steps and plan.max_site_rows),
        "head-rounds cannot cap a site's rows. Leave out --max-site-rows.",
    )
    if plan.privacy.epsilon:
        require(
            plan.labels or plan.task,
            "With --epsilon the sites do not say which labels they have, since one rare label "
            "would give a row away. List all labels in a file, one a line, for --labels.",
        )
        require(
            not plan.validation and not plan.max_site_rows,
            "With --epsilon the sites send neither scores nor exact numbers of rows. "
            "Leave out --validation and --max-site-rows; --test scores on a table here.",
        )
    plan.promise()


def _fingerprint(plan: Plan, training: Training) -> str:
    """Leaves out the number of rounds, which the round engine's own fingerprint rules on."""
    given = training.given() | {"rounds": None, "strategy": plan.strategy}
    # The number of sharers follows from the sites, and a revocation must not orphan the run.
    first, added = replace(plan, rounds=None, sharers=0, masks="").to_json()
    settings = first | {name: added[name] for name in added.keys() - plan.OPTIONAL}
    return hashlib.sha256(json.dumps([given, settings], sort_keys=True).encode()).hexdigest()
