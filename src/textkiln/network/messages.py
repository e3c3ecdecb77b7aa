"""What coordinator and sites say to each other: a kind, JSON fields, and named sets of arrays."""

from dataclasses import asdict, dataclass, field
from typing import Any

from textkiln.federated.plan import Plan
from textkiln.federated.weights import Weights


@dataclass(frozen=True)
class Message:
    kind: str
    fields: dict[str, Any] = field(default_factory=dict)
    parts: dict[str, Weights] = field(default_factory=dict)


def request(plan: Plan, kind: str, parts: dict[str, Weights] | None = None, **more: Any) -> Message:
    """The plan goes with every request, so a site that restarts has missed nothing."""
    return Message(kind, {"plan": asdict(plan), **more}, parts or {})
