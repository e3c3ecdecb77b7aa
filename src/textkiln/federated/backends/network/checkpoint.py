"""A run's `Setup` on disk, so that a restarted coordinator need not ask for it again."""

from dataclasses import asdict
from pathlib import Path

from textkiln._support.storage import Format, require_same_run
from textkiln.federated.plan import Plan, Setup
from textkiln.federated.rounds.checkpoint import is_stored, note_earlier_release

FORMAT = Format("textkiln coordinator checkpoint", 4)
FILE = "opening.safetensors"
_GONE = ("masks", "wide_sums", "small_classes")  # settings of earlier plans


def save(folder: Path, setup: Setup, served: list[str]) -> None:
    """`served` are the sites that have the final model."""
    header = {name: getattr(setup, name) for name in ("site_rows", "total_rows", "history")}
    header |= {"plan": asdict(setup.plan), "served": served}
    FORMAT.save_arrays(folder / FILE, setup.head, {"opening": header})


def load(folder: Path, draft: Plan) -> tuple[Setup, list[str]]:
    head, header = FORMAT.load_arrays(folder / FILE)
    stored = header["opening"]
    require_same_run(stored["plan"].get("task", ""), draft.task, folder)
    plan = draft.from_json({n: value for n, value in stored["plan"].items() if n not in _GONE})
    # If there is a checkpoint of the weights, that says so.
    if header["format_version"] < FORMAT.version and not is_stored(folder):
        note_earlier_release()
    setup = Setup(plan, stored["site_rows"], stored["total_rows"], head, stored["history"])
    return setup, stored["served"]
