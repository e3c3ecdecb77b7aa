"""A site's privacy budget: what its log shows as spent, and its answers kept for asking again.

Fresh noise on a repeated answer would average out, so each private answer is stored before it
leaves, and a site that is asked again, even after a restart, sends that same one.
"""

import hashlib
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.errors import require
from textkiln.federated.head_rounds import schedule
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.noise import epsilon_for, noise_multiplier
from textkiln.federated.weights import Weights
from textkiln.network.messages import Message
from textkiln.network.site.handlers import Handlers
from textkiln.network.site.policy import LARGEST_DELTA, Policy, Refusal
from textkiln.network.site.sent_log import SentLog
from textkiln.phrases import count, some
from textkiln.progress import log
from textkiln.storage import Format

FORMAT = Format("textkiln site answer", 1)
_ROUNDING = 1 + 1e-6


@dataclass
class Budget:
    policy: Policy
    sent: SentLog
    folder: Path
    _costs: dict[str, float] = field(default_factory=dict)  # by answer; they add up
    _plan: Plan | None = None  # the one that this join has answered privately under
    _asked: dict[int, str] = field(default_factory=dict)  # that plan's requests, by round

    def report(self) -> None:
        """Read the log, and say what it shows."""
        entries, damaged = self.sent.entries()
        limit, uncovered = self.policy.max_epsilon, 0
        for number, entry in enumerate(entries):
            if "epsilon" in entry:
                # The first release noted no digest, so each of its sendings counts.
                self._costs[entry.get("answer_digest", str(number))] = self._cost(entry)
            weakly_masked = "secure_aggregation" in entry and "answer_digest" not in entry
            uncovered += "arrays" in entry and ("epsilon" not in entry or weakly_masked)
        require(
            limit is None or not damaged,
            f"{self.sent.path} is damaged (line {some(damaged)}), so what this site has spent is "
            "unknown. Mend or remove that line.",
        )
        if limit is not None or self._costs:
            advice = "A join with another --out has its own log, and is not counted."
            log.info("So far %s. %s", self._spent(), advice)
        if limit is not None and uncovered:
            answers = count(uncovered, "earlier answer")
            log.warning("Epsilon does not cover %s, sent without this site's full noise.", answers)

    def answer(self, site: Handlers, request: Message, entry: dict[str, Any]) -> Weights:
        """The answer, with `entry` completed. It must be logged before the answer leaves."""
        plan, number = site.plan, request.fields["round"] if site.plan.head_steps else 0
        shares = (
            [sum(own.values()) for own in schedule(plan.head_steps)] if plan.head_steps else [1]
        )
        if type(number) is not int or not 0 <= number < len(shares):
            raise Refusal("The coordinator asked for a round that the run does not have.")
        asked = _digest([plan.to_json(), number], request.parts.get("state", {}))
        if (self._plan or plan) != plan or self._asked.setdefault(number, asked) != asked:
            raise Refusal(
                "The coordinator changed its request after this site had sent a private answer. "
                "A second one would spend the budget again; to accept that, join again. "
                "A coordinator that has stopped should go on with --resume."
            )
        self._plan = plan
        facts: dict[str, Any] = {"epsilon": plan.privacy.epsilon, "delta": plan.privacy.delta}
        facts |= {"round": number + 1, "share": shares[number], "sharers": site.sharers}
        path = self.folder / f"{_digest([asked, site.sharers, site.digest], {})}.safetensors"
        arrays = FORMAT.load_arrays(path)[0] if path.exists() else None
        if arrays is None or _digest([], arrays) not in self._costs:
            # A run that could not be finished is not worth any of the budget.
            self._afford(self._cost(facts | {"share": sum(shares[number:])}))
        if arrays is None:
            FORMAT.save_arrays(path, arrays := getattr(site, request.kind)(request), {})
        entry |= facts | {"request_digest": asked, "answer_digest": _digest([], arrays)}
        self._costs[entry["answer_digest"]] = self._cost(facts)
        return arrays | ({"noise": np.array([1 / site.sharers])} if plan.shares_noise else {})

    def close(self) -> None:
        """The run is over, so nothing will be asked again."""
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._plan:
            log.info("With this run, %s.", self._spent())

    def _cost(self, entry: dict[str, Any]) -> float:
        """A site that trusts no other counts only the noise that it added itself."""
        trusting = self.policy.max_epsilon is None or self.policy.share_noise
        share = entry.get("share", 1) * (1 if trusting else entry.get("sharers", 1))
        return share / noise_multiplier(entry["epsilon"], entry["delta"]) ** 2

    def _afford(self, cost: float) -> None:
        total = epsilon_for(sum(self._costs.values()) + cost, LARGEST_DELTA)
        if (limit := self.policy.max_epsilon) is not None and total > limit * _ROUNDING:
            advice = "Raise it, or use another --out if these are other rows than before."
            message = "So far %s. This run would make it %.3g, past --max-epsilon. %s"
            log.warning(message, self._spent(), total, advice)
            raise Refusal(f"This run would take the site past its --max-epsilon of {limit:g}.")

    def _spent(self) -> str:
        epsilon = epsilon_for(sum(self._costs.values()), LARGEST_DELTA)
        return f"this site's log shows epsilon {epsilon:.3g} spent, at delta {LARGEST_DELTA:g}"


def _digest(facts: Any, arrays: Weights) -> str:
    shapes = {name: [array.shape, array.dtype.str] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([facts, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()[:32]
