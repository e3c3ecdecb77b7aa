"""The sites as the coordinator sees them: wait for them, ask each, or ask for their sum."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.errors import InputError
from textkiln.federated.backend import Form
from textkiln.federated.backends.network import ranges
from textkiln.federated.backends.network.flower import records
from textkiln.federated.backends.network.flower.secure_sum import SecureSum
from textkiln.federated.backends.network.flower.superlink import SuperLink
from textkiln.federated.messages import Causes, Message
from textkiln.federated.weights import Weights


@dataclass(frozen=True)
class Exchange:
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
                log.warning("Gave up waiting for %s. `wait=` sets for how long.", some(absent))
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
        self, requests: Mapping[str, Message], form: Form, fewest: int
    ) -> tuple[Weights | None, Causes]:
        packed, size = records.pack(requests), ranges.length(form)
        job = SecureSum(self.link, packed, size, form.bound, fewest, self.timeout)
        total = job.run()
        return None if total is None else ranges.from_vector(total, form), job.missing
