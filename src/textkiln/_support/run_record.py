"""The files that keep a federated run's figures in its model folder."""

import json
from pathlib import Path
from typing import Any

from textkiln.errors import InputError, first_line, require

_FILES = ("federation.json", "history.jsonl", "accuracy.svg")
# A round's bytes and seconds tell how many sites took part, and how large they are.
_WHO_TOOK_PART = ("sites", "dropped", "rejected", "bytes_up", "bytes_down", "seconds")


def without_draw(record: dict[str, Any]) -> dict[str, Any]:
    """A round's record, with nothing that shows which sites took part or how many."""
    return {key: value for key, value in record.items() if key not in _WHO_TOOK_PART}


def for_publishing(result: dict[str, Any]) -> dict[str, Any]:
    """Of a private run: its settings, the sites' names, and scores that are no single site's."""
    if "epsilon" not in result.get("privacy", {}):
        return result
    history = [
        {key: value for key, value in without_draw(record).items() if not _of_one_site(key)}
        for record in result["history"]
    ]
    names = [{"name": site["name"]} for site in result["sites"]]
    result = result | {"bytes_sent": None, "sites": names, "history": history}
    if compared := result.get("comparison"):
        result["comparison"] = compared | {"alone": without_draw(compared["alone"])}
    return result


def _of_one_site(score: str) -> bool:
    return score.startswith(("site_", "worst_site_"))


def result_files(result: dict[str, Any]) -> dict[str, str]:
    result = for_publishing(result)
    rest = json.dumps({key: value for key, value in result.items() if key != "history"}, indent=2)
    return {"federation.json": rest, "history.jsonl": json_lines(result["history"])}


def stored_files(folder: Path) -> dict[str, str]:
    """To copy. Earlier releases kept more of a private run than should be passed on."""
    files = {
        name: (folder / name).read_text("utf-8") for name in _FILES if (folder / name).exists()
    }
    if result := stored_results(folder):
        return files | result_files(result)
    return {name: text for name, text in files.items() if name != "history.jsonl"}


def stored_results(folder: Path) -> dict[str, Any] | None:
    facts, rounds = folder / "federation.json", folder / "history.jsonl"
    if not facts.exists():
        return None
    lines = rounds.read_bytes().splitlines() if rounds.exists() else []
    try:
        history = [json.loads(line) for line in lines]
        return for_publishing(json.loads(facts.read_bytes()) | {"history": history})
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{facts} or {rounds.name} is damaged ({first_line(error)}).") from error


def _plain(value: Any) -> Any:
    """Users' scores often come as numpy's or torch's values."""
    require(hasattr(value, "tolist"), f"A round's record holds a {type(value).__name__}, not JSON.")
    return value.tolist()


def json_lines(records: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(record, default=_plain) + "\n" for record in records)
