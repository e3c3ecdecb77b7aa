"""Which text each tab gets next, so that none goes to two people unless it is meant to."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from textkiln.labelling.project import RANDOM_EVERY, Project

_LEASE_SECONDS = 1800


class _Lease(NamedTuple):
    key: str
    labeller: str
    until: float


class Turns:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._leases: dict[str, _Lease] = {}  # by tab

    def hold(self, tab: str, labeller: str, key: str) -> None:
        self._leases[tab] = _Lease(key, labeller, time.monotonic() + _LEASE_SECONDS)

    def release(self, tab: str) -> None:
        self._leases.pop(tab, None)

    def next(self, tab: str, labeller: str, queue: Iterable[str]) -> str | None:
        project, now, answered = self._project, time.monotonic(), self._project.answered
        self._leases = {t: lease for t, lease in self._leases.items() if lease.until > now}
        own = [self._leases[tab].key] if tab in self._leases else []
        elsewhere = {o.key: o.labeller for other, o in self._leases.items() if other != tab}
        drawn = project.reserve if (len(answered) + 1) % RANDOM_EVERY == 0 else ()
        again = list(self.second_looks(labeller))
        wanted = chain(again, project.pending, drawn, queue, project.pool.texts)
        # At the very end, a text may be waiting in a tab that this person has left open.
        left_open = (key for key, holder in elsewhere.items() if holder == labeller)
        keys = chain(own, (key for key in wanted if key not in elsewhere), left_open)
        return next((key for key in keys if key not in answered or key in again), None)

    def second_looks(self, labeller: str) -> Iterator[str]:
        """Those of the overlap that only someone else has answered. An id's end is random."""
        limit = self._project.state.overlap * 16**8
        for key in self._project.labels if limit else ():
            if int(key[-8:], 16) < limit:
                own = self._project.answers[key].standing
                is_open = len(own.answers) == 1 and not own.decision
                if is_open and labeller not in {*own.answers, *own.skipped_by}:
                    yield key
