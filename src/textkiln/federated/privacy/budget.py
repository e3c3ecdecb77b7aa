"""A site's privacy budget: what its ledger shows as spent, and its answers kept for asking again.

Fresh noise on a repeated answer would average out, so each private answer is stored before it
leaves, and a site that is asked again, even after a restart, sends that same one.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln._support.storage import Format, chosen
from textkiln.errors import require
from textkiln.federated.messages import Message
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.ledger import Ledger
from textkiln.federated.privacy.noise import epsilon_for, noise_multiplier
from textkiln.federated.privacy.policy import LARGEST_DELTA, Policy, Refusal
from textkiln.federated.privacy.sent_log import SentLog
from textkiln.federated.weights import Weights

FORMAT = Format("textkiln site answer", 1)
_ROUNDING = 1 + 1e-6
_FACTS = ("epsilon", "delta", "share", "sharers")
# A stored answer is named after its plan: these settings, and any others that are in use. A name
# that changed would have an unfinished run spend its budget again.
_ALWAYS_NAMED = (
    "privacy seed validation max_site_rows sharers rounds labels max_length sampler adversary "
    "random_head model digest sharpness"
).split()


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

    def answer(
        self,
        entry: dict[str, Any],
        plan: Plan,
        rows: str,
        request: Message,
        number: int,
        shares: Sequence[float],
        work: Callable[[], Weights],
    ) -> Weights:
        """The answer in that `number` of the run's private rounds, which have these `shares`.

        `rows` is their digest. `entry` is completed, and must be logged before the answer leaves.
        """
        asked, sharers = _request_digest(plan, request, number), self.policy.sharers(plan)
        plan = replace(plan, choice=None)  # It is made on the way, and no share depends on it.
        if (self._plan or plan) != plan or self._asked.setdefault(number, asked) != asked:
            raise Refusal(
                "The coordinator changed its request after this site had sent a private answer. "
                "A second one would spend the budget again; to accept that, join again. "
                "A coordinator that has stopped should go on with `resume=True`."
            )
        self._plan = plan
        facts: dict[str, Any] = {"epsilon": plan.privacy.epsilon, "delta": plan.privacy.delta}
        facts |= {"round": number + 1, "share": shares[number], "sharers": sharers}
        path = self.folder / f"{_digest([asked, sharers, rows], {})}.safetensors"
        # A run that could not be finished is not worth any of the budget.
        rest = self._cost(facts | {"share": sum(shares[number:])})
        if path.exists():
            arrays = FORMAT.load_arrays(path)[0]
        else:
            self._afford(rest)
            FORMAT.save_arrays(path, arrays := work(), {})
        digest = _digest([], arrays)
        with self.ledger.locked():  # Another join may have spent some meanwhile.
            if digest not in self.ledger.answers():
                self._afford(rest)
                self.ledger.add({digest: _facts(facts)})
        entry |= facts | {"request_digest": asked, "answer_digest": digest}
        return arrays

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
            message = "So far %s. This run would make it %.3g, past `max_epsilon=`. %s"
            log.warning(message, self._spent(), total, advice)
            raise Refusal(f"This run would take the site past its `max_epsilon=` of {limit:g}.")

    def _spent(self) -> str:
        spent = f"epsilon {self._epsilon():.3g} spent"
        return f"this site's ledger shows {spent}, at delta {LARGEST_DELTA:g}"

    def _epsilon(self, more: float = 0) -> float:
        return epsilon_for(
            sum(map(self._cost, self.ledger.answers().values())) + more, LARGEST_DELTA
        )


def _facts(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: entry[name] for name in _FACTS if name in entry}


def _request_digest(plan: Plan, request: Message, number: int) -> str:
    settings = asdict(plan)
    always = {name: settings[name] for name in _ALWAYS_NAMED if name in settings}
    others = {name: settings[name] for name in chosen(plan) if name not in always}
    others |= {"masks": "chacha20"} if plan.privacy.secure_aggregation else {}
    fields = {name: value for name, value in request.fields.items() if name != "round"}
    parts = request.parts.items()
    arrays = {f"{p}/{n}".removeprefix("state/"): a for p, own in parts for n, a in own.items()}
    return _digest([[always, others], number, *([fields] if fields else [])], arrays)


def _digest(facts: Any, arrays: Weights) -> str:
    shapes = {name: [array.shape, array.dtype.str] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([facts, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()[:32]
