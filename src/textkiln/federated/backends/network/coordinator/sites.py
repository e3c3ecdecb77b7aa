"""The sites as the coordinator sees them: wait for them, ask each, or ask for their sum."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.errors import InputError
from textkiln.federated.backends.network.flower import records
from textkiln.federated.backends.network.flower.secure_sum import SecureSum
from textkiln.federated.backends.network.flower.superlink import SuperLink
from textkiln.federated.backends.network.messages import Message
from textkiln.federated.backends.network.ranges import narrowed, widened
from textkiln.federated.plan import Plan
from textkiln.federated.weights import Weights

Causes = dict[str, str]  # why each of some sites gave nothing


@dataclass(frozen=True)
class Sites:
    link: SuperLink
    timeout: float
    patience: float

    def wait_for(self, wanted: Collection[str], enough: int | None = None) -> bool:
        """Return once all of them, or `enough`, are connected; or False when patience runs out."""
        deadline, told = time.monotonic() + self.patience, None
        while True:
            online = self.link.online()
            expected = [site for site in self.link.invited() if site in wanted]
            absent = [site for site in expected if site not in online]
            if not absent or (enough and len(expected) - len(absent) >= enough):
                return True
            if time.monotonic() > deadline:
                log.warning("Gave up waiting for %s. --wait sets for how long.", some(absent))
                return False
            if absent != told:
                log.info("Waiting for %s.", some(told := absent))
            time.sleep(0.05)

    def ask(
        self, requests: Mapping[str, Message], size: int = 0, timeout: float | None = None
    ) -> tuple[dict[str, Message], Causes]:
        answers, causes = {}, {}
        replies = self.link.exchange(records.pack(requests), timeout or self.timeout, size)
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

    def add_up(
        self, requests: Mapping[str, Message], like: Weights, bound: float, plan: Plan
    ) -> tuple[Weights | None, Causes]:
        """The sum of the sites' arrays, which are shaped `like` these and within `bound`."""
        names = sorted(like)
        sent = widened(plan, {name: np.zeros(like[name].shape, bool) for name in names}, bound)
        ends = np.cumsum([sent[name].size for name in names])
        job = SecureSum(
            self.link, records.pack(requests), int(ends[-1]), bound, plan.sharers, self.timeout
        )
        if (total := job.run()) is None:
            return None, job.missing
        pieces = zip(names, np.split(total, ends[:-1]), strict=True)
        sums = {name: piece.reshape(sent[name].shape) for name, piece in pieces}
        return narrowed(plan, sums, like, bound), job.missing
