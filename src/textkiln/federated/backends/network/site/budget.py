"""A site's privacy budget: what its ledger shows as spent, and its answers kept for asking again.

Fresh noise on a repeated answer would average out, so each private answer is stored before it
leaves, and a site that is asked again, even after a restart, sends that same one.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln._support.storage import Format
from textkiln.errors import require
from textkiln.federated.backends.network.messages import Message
from textkiln.federated.backends.network.site.handlers import Handlers
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.ledger import Ledger
from textkiln.federated.privacy.noise import epsilon_for, noise_multiplier
from textkiln.federated.privacy.policy import LARGEST_DELTA, Policy, Refusal
from textkiln.federated.privacy.sent_log import SentLog
from textkiln.federated.stages.head_rounds import schedule
from textkiln.federated.weights import Weights

FORMAT = Format("textkiln site answer", 1)
_ROUNDING = 1 + 1e-6
_FACTS = ("epsilon", "delta", "share", "sharers")


@dataclass
class Budget:
    policy: Policy
    sent: SentLog
    folder: Path
    ledger: Ledger
    _plan: Plan | None = None  # the one that this join has answered privately under
    _asked: dict[int, str] = field(default_factory=dict)  # that plan's requests, by round

    def report(self) -> None:
        """Enter what the log has and the ledger may lack, and say what has been spent."""
        entries, damaged = self.sent.entries()
        limit, uncovered, logged = self.policy.max_epsilon, 0, {}
        for number, entry in enumerate(entries):
            if "epsilon" in entry:
                # The first release noted no digest, so each of its sendings counts.
                logged[entry.get("answer_digest") or _digest([number, entry], {})] = _facts(entry)
            weakly_masked = "secure_aggregation" in entry and "answer_digest" not in entry
            uncovered += "arrays" in entry and ("epsilon" not in entry or weakly_masked)
        require(
            limit is None or not damaged,
            f"{self.sent.path} is damaged (line {some(damaged)}), so what this site has spent is "
            "unknown. Mend or remove that line.",
        )
        if logged:
            self.ledger.add(logged)
        if limit is not None or logged:
            log.info("So far %s. The ledger is in %s.", self._spent(), self.ledger.folder)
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
        # A run that could not be finished is not worth any of the budget.
        rest = self._cost(facts | {"share": sum(shares[number:])})
        if path.exists():
            arrays = FORMAT.load_arrays(path)[0]
        else:
            self._afford(rest)
            FORMAT.save_arrays(path, arrays := getattr(site, request.kind)(request), {})
        digest = _digest([], arrays)
        with self.ledger.locked():  # Another join may have spent some meanwhile.
            if digest not in self.ledger.answers():
                self._afford(rest)
                self.ledger.add({digest: _facts(facts)})
        entry |= facts | {"request_digest": asked, "answer_digest": digest}
        return arrays | ({"noise": np.array([1 / site.sharers])} if plan.shares_noise else {})

    def close(self) -> None:
        """The run is over, so nothing will be asked again."""
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._plan:
            log.info("With this run, %s.", self._spent())

    def _cost(self, entry: Mapping[str, Any]) -> float:
        """A site that trusts no other counts only the noise that it added itself."""
        trusting = self.policy.max_epsilon is None or self.policy.share_noise
        share = entry.get("share", 1) * (1 if trusting else entry.get("sharers", 1))
        return share / noise_multiplier(entry["epsilon"], entry["delta"]) ** 2

    def _afford(self, cost: float) -> None:
        if (limit := self.policy.max_epsilon) is None:
            return
        if (total := self._epsilon(cost)) > limit * _ROUNDING:
            advice = "Raise it; or if none of these rows was used before, ask for a new invitation."
            message = "So far %s. This run would make it %.3g, past --max-epsilon. %s"
            log.warning(message, self._spent(), total, advice)
            raise Refusal(f"This run would take the site past its --max-epsilon of {limit:g}.")

    def _spent(self) -> str:
        spent = f"epsilon {self._epsilon():.3g} spent"
        return f"this site's ledger shows {spent}, at delta {LARGEST_DELTA:g}"

    def _epsilon(self, more: float = 0) -> float:
        return epsilon_for(
            sum(map(self._cost, self.ledger.answers().values())) + more, LARGEST_DELTA
        )


def _facts(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: entry[name] for name in _FACTS if name in entry}


def _digest(facts: Any, arrays: Weights) -> str:
    shapes = {name: [array.shape, array.dtype.str] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([facts, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()[:32]
