"""What the coordinator asks of all sites, and how it checks and combines the answers."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from textkiln._support.progress import log
from textkiln.errors import TrainingError
from textkiln.federated.backends.network.coordinator.sites import Causes, Sites
from textkiln.federated.backends.network.flower.secure_sum import WHOLE_NUMBERS
from textkiln.federated.backends.network.flower.superlink import ABSENT, LOST, SAYS
from textkiln.federated.backends.network.messages import Message, request
from textkiln.federated.backends.network.ranges import buffer_scale
from textkiln.federated.messages import Failure, Mean, Order, Reply, Update
from textkiln.federated.plan import Plan
from textkiln.federated.summary import LARGEST_PRODUCT, Summary
from textkiln.federated.weights import Weights, fault, in_type_of, size_in_bytes
from textkiln.tasks.base import MAX_CLASSES
from textkiln.tasks.kinds import task_for
from textkiln.tasks.scores import score_sites, score_tally

_MAX_ROWS = 10**9
_LARGEST_CHANGE = 32.0  # of one weight in a round, and of the loss
_PRIVATE_BOUND = 2.0**21  # It must not depend on the rows; noise dwarfs its grid.
_ATTEMPTS = 3
_MAJORITY = (
    " Secure aggregation needs more than half of the sites. Revoke those that will not come, or "
    "add --no-secure-aggregation."
)


@dataclass(frozen=True)
class Replies:
    sites: Sites
    plan: Plan
    names: list[str]
    quorum: int
    _told: set[str] = field(default_factory=set)

    def introductions(self) -> dict[str, Message]:
        answers, causes = self.sites.ask(self._to_all(request(self.plan, "introduce")))
        for site, answer in answers.items():
            labels, rows = answer.fields.get("labels", []), answer.fields.get("rows", 1)
            named = isinstance(labels, list) and all(isinstance(name, str) for name in labels)
            counted = isinstance(rows, int) and 0 < rows <= _MAX_ROWS
            if not (named and len(labels) <= MAX_CLASSES and counted):
                causes[site] = "its labels or its number of rows are impossible"
        return {site: answers[site] for site in self._enough(causes, "answered")}

    def total_rows(self) -> int:
        """Under secure aggregation, where no site tells its own."""
        if self.plan.privacy.epsilon:
            return 1
        like = {"rows": np.array(0)}
        total, causes = self._add_up(request(self.plan, "count"), like, WHOLE_NUMBERS)
        self._enough(causes, "answered")
        return max(1, round(total["rows"].item())) if total else 1

    def summary(self, like: Weights, total_rows: int) -> tuple[Summary, list[str], float]:
        """The total over the plan's labels, the sites in it, and the noise in it, as in `sums`."""
        message, labels = request(self.plan, "summarize"), self.plan.labels
        if self.plan.privacy.secure_aggregation or self.plan.privacy.epsilon:
            total, senders, noises = self.sums(message, like, total_rows, "sent a summary")
            if not self.plan.privacy.epsilon:
                # Rounding to the grid must not give rows to a label that no site has.
                total["counts"][np.abs(total["counts"]) < 1e-7 * LARGEST_PRODUCT * total_rows] = 0
            return Summary(labels, **total), senders, noises
        answers, causes = self._each(message, like)
        for site, arrays in answers.items():
            if not _possible(Summary(labels, **arrays)):
                causes[site] = "its summary is impossible"
        senders = self._enough(causes, "sent a summary")
        summaries = (self.plan.capped(Summary(labels, **answers.pop(site))) for site in senders)
        return Summary.total(summaries).over(labels), senders, 0

    def sums(
        self, message: Message, like: Weights, total_rows: int, did: str = "answered"
    ) -> tuple[Weights, list[str], float]:
        """The total, the sites in it, and how many times it holds the noise that privacy takes.

        If lost connections break the quorum it asks again, which costs the sites no privacy.
        """
        bound = _PRIVATE_BOUND if self.plan.privacy.epsilon else LARGEST_PRODUCT * total_rows
        like = like | ({"noise": np.empty(1)} if self.plan.shares_noise else {})
        for attempts_left in reversed(range(_ATTEMPTS)):
            if self.plan.privacy.secure_aggregation:
                total, causes = self._add_up(message, like, bound)
            else:
                answers, causes = self._each(message, like)
                total = {
                    n: sum((a[n] for a in answers.values()), np.zeros(like[n].shape)) for n in like
                }
            lost = {site for site, cause in causes.items() if cause in (LOST, ABSENT)}
            refused = any(cause.startswith(SAYS) for cause in causes.values())
            if len(self.names) - len(causes) >= self._needed or refused or not lost:
                break
            if not attempts_left or not self.sites.wait_for(self.names, self._needed):
                break
        senders = self._enough(causes, did)
        assert total
        noises = max(total.pop("noise").item(), 1) if self.plan.shares_noise else len(senders)
        return total, senders, noises

    def updates(
        self, orders: Iterable[Order], head: dict[str, Weights], rows: int, trained: Collection[str]
    ) -> Iterator[Reply]:
        """The round engine's transport. An update's nameless array holds rows, steps and loss."""
        by_name = {order.site: order for order in orders}
        if not by_name:
            return
        self.sites.wait_for(self.names, self._needed)
        requests = {}
        for name, order in by_name.items():
            parts = head | {"weights": order.weights}
            parts |= {"correction": order.correction} if order.correction else {}
            facts = {"seed": order.seed, "rows": rows, "round": order.round}
            requests[name] = request(self.plan, "train", parts, **facts)
        start = next(iter(by_name.values())).weights
        like = start | {"": np.empty(3)}
        if self.plan.privacy.secure_aggregation:
            total, causes = self.sites.add_up(requests, like, _LARGEST_CHANGE, self.plan)
            if total:
                senders = [name for name in by_name if name not in causes]
                buffers = start.keys() - trained
                total |= {n: total[n] / buffer_scale(self.plan, start[n]) for n in buffers}
                yield _mean(senders, start, total, rows)
        else:
            answers, causes = self.sites.ask(requests, size_in_bytes(like))
            for name, answer in answers.items():
                yield self._update(name, answer.parts.get("arrays", {}))
        yield from (Failure(name, cause) for name, cause in causes.items())

    def scores(self, model: dict[str, Weights]) -> dict[str, Any]:
        """On the rows that the sites hold out. A site that is away is left out of them."""
        message = request(self.plan, "evaluate", model)
        task = task_for(self.plan.multi_label)
        like = {"tally": np.empty((3, len(self.plan.labels) + 2), np.int64)}
        tallies = {
            s: a["tally"] for s, a in self.counts(message, like).items() if _is_tally(a["tally"])
        }
        return score_tally(task, tallies[""]) if "" in tallies else score_sites(task, tallies)

    def counts(self, message: Message, like: Weights) -> dict[str, Weights]:
        """Each site's whole numbers; or under secure aggregation their total, with no name."""
        if not self.plan.privacy.secure_aggregation:
            return self._each(message, like)[0]
        total, _ = self._add_up(message, like, WHOLE_NUMBERS)
        return {"": {name: array.round() for name, array in total.items()}} if total else {}

    @property
    def _needed(self) -> int:
        return max(self.quorum, self.plan.sharers)

    def _to_all(self, message: Message) -> dict[str, Message]:
        return dict.fromkeys(self.names, message)

    def _add_up(
        self, message: Message, like: Weights, bound: float
    ) -> tuple[Weights | None, Causes]:
        return self.sites.add_up(self._to_all(message), like, bound, self.plan)

    def _each(self, message: Message, like: Weights) -> tuple[dict[str, Weights], Causes]:
        answers, causes = self.sites.ask(self._to_all(message), size_in_bytes(like))
        arrays = {site: answer.parts.get("arrays", {}) for site, answer in answers.items()}
        causes |= {site: cause for site in arrays if (cause := fault(arrays[site], like))}
        return {site: sound for site, sound in arrays.items() if site not in causes}, causes

    def _enough(self, causes: Causes, did: str) -> list[str]:
        """The other sites, if they make the quorum."""
        present = [site for site in self.names if site not in causes]
        reasons = [f"{site} ({cause.rstrip('.')})" for site, cause in causes.items()]
        if len(present) < self._needed:
            advice = _MAJORITY if self.plan.sharers > self.quorum else ""
            raise TrainingError(
                f"Only {len(present)} sites {did} and {self._needed} must, so no model was made. "
                f"Missing: {'; '.join(reasons[:10])}.{advice}"
            )
        for reason in reasons:
            if reason not in self._told:
                log.warning("Going on without site %s.", reason)
        self._told.update(reasons)
        return present

    def _update(self, site: str, arrays: Weights) -> Update | Failure:
        about = arrays.pop("", np.empty(0)).astype(np.float64)
        if about.shape != (3,) or not ((about[:2] >= 1) & (about[:2] <= _MAX_ROWS)).all():
            return Failure(site, "its number of rows or steps is impossible")
        rows = self.plan.weight(int(about[0]))
        return Update(site, arrays, rows, int(about[1]), float(about[2]))


def _mean(senders: list[str], start: Weights, total: Weights, rows: int) -> Mean:
    """Each site multiplied its change, a 1 and its loss by its share of `rows`."""
    share, without_loss, loss = total.pop("").tolist()
    loss = np.nan if without_loss > 0.5 else loss
    share = max(share, 0.5 / rows)
    weights = {name: in_type_of(old, old + total[name] / share) for name, old in start.items()}
    return Mean(senders, weights, max(1, round(share * rows)), loss / share)


def _possible(summary: Summary) -> bool:
    """Features are bounded, so a site cannot weigh more than the rows that it claims."""
    counts, rows = summary.counts, summary.rows
    return bool(
        0 < rows <= _MAX_ROWS
        and 0 <= counts.min() <= counts.max() <= rows
        and (summary.histogram >= 0).all()
        and (np.linalg.norm(summary.sums, axis=1) <= LARGEST_PRODUCT**0.5 * counts).all()
        and np.linalg.norm(summary.products) <= LARGEST_PRODUCT * rows
    )


def _is_tally(counts: np.ndarray) -> bool:
    in_range = counts.min() >= 0 and counts.max() <= _MAX_ROWS
    return bool(in_range and counts[0].any() and (counts[2] <= counts[:2].min(axis=0)).all())
