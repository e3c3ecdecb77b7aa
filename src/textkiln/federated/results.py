"""A finished run's figures, and the files that keep them in its model folder."""

import json
from pathlib import Path
from typing import Any

from textkiln.errors import require
from textkiln.federated.plan import Plan

_FILES = ("federation.json", "history.jsonl", "accuracy.svg")


def results(plan: Plan, history: list[dict[str, Any]], sites: list[Any]) -> dict[str, Any]:
    """A run over the network may have nothing to score on."""
    return {
        "rounds": history[-1]["round"],
        **{score: history[-1].get(score) for score in ("accuracy", "macro_f1")},
        **({"micro_f1": history[-1].get("micro_f1")} if plan.multi_label else {}),
        "bytes_sent": sum(record["bytes_up"] + record["bytes_down"] for record in history),
        "strategy": plan.strategy,
        "sites": sites,
        "privacy": plan.promise(),
        "history": history,
    }


def result_files(result: dict[str, Any]) -> dict[str, str]:
    rest = json.dumps({key: value for key, value in result.items() if key != "history"}, indent=2)
    return {"federation.json": rest, "history.jsonl": json_lines(result["history"])}


def stored_files(folder: Path) -> dict[str, str]:
    return {name: (folder / name).read_text("utf-8") for name in _FILES if (folder / name).exists()}


def stored_results(folder: Path) -> dict[str, Any] | None:
    if not (files := stored_files(folder)):
        return None
    history = [json.loads(line) for line in files["history.jsonl"].splitlines()]
    return json.loads(files["federation.json"]) | {"history": history}


def _plain(value: Any) -> Any:
    """Users' scores often come as numpy's or torch's values."""
    require(hasattr(value, "tolist"), f"A round's record holds a {type(value).__name__}, not JSON.")
    return value.tolist()


def json_lines(records: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(record, default=_plain) + "\n" for record in records)
