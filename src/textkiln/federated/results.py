"""A finished run's figures."""

from typing import Any

from textkiln.federated.plan import Plan


def results(plan: Plan, history: list[dict[str, Any]], sites: list[Any]) -> dict[str, Any]:
    """A run over the network may have nothing to score on."""
    sent = [r["bytes_up"] + r["bytes_down"] for r in history if "bytes_up" in r]
    return {
        "rounds": history[-1]["round"],
        **{score: history[-1].get(score) for score in ("accuracy", "macro_f1")},
        **({"micro_f1": history[-1].get("micro_f1")} if plan.multi_label else {}),
        "bytes_sent": sum(sent) if sent else None,
        "strategy": plan.strategy,
        "sites": sites,
        "privacy": plan.promise(),
        "history": history,
    }
