"""What coordinator and sites say to each other: a kind, JSON fields, and named sets of arrays."""

from dataclasses import dataclass, field
from typing import Any

from textkiln.federated.plan import Plan
from textkiln.federated.settings import SERVER_ONLY, Rounds
from textkiln.federated.weights import Weights

# Rises when plans gain settings. The first release sends none, and counts as 1.
RELEASE = 3
WIDE_SUMS = 3  # the first to know that setting


@dataclass(frozen=True)
class Message:
    kind: str
    fields: dict[str, Any] = field(default_factory=dict)
    parts: dict[str, Weights] = field(default_factory=dict)
    release: int = RELEASE  # of its sender


def request(plan: Plan, kind: str, parts: dict[str, Weights] | None = None, **more: Any) -> Message:
    """The plan goes with every request, so a site that restarts has missed nothing.

    A site of the first release stops at a setting in "plan" that it does not know, and overlooks
    those in "added". Any site must be able to introduce itself, to be told what to upgrade.
    """
    first, added = plan.to_json()
    if plan.strategy in SERVER_ONLY:
        first["rounds"]["strategy"], more["strategy"] = Rounds.strategy, plan.strategy
    if added.pop("small_classes", False):
        more["small_classes"] = True  # Earlier sites keep them anyway, and would refuse the name.
    if kind != "introduce":
        first |= {name: added.pop(name) for name in list(added) if name not in plan.OPTIONAL}
    return Message(kind, {"plan": first, "added": added, **more}, parts or {})
