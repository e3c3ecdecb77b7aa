"""What a federated run prints."""

from itertools import islice
from pathlib import Path
from typing import Any

from textkiln.cli.evaluate import overall
from textkiln.cli.output import megabytes, print_json, print_table

_SITES_SHOWN = 20


def print_label_mix(sites: list[dict[str, Any]]) -> None:
    def commonest(site: dict[str, Any]) -> str:
        shares = ((label, rows / site["rows"]) for label, rows in site["labels"].items())
        return ", ".join(f"{label} {share:.0%}" for label, share in islice(shares, 3))

    print_table(
        ("Site", "Rows", "Classes", "Commonest"),
        ([s["name"], s["rows"], len(s["labels"]), commonest(s)] for s in sites[:_SITES_SHOWN]),
    )
    if len(sites) > _SITES_SHOWN:
        print(f"and {len(sites) - _SITES_SHOWN:,} more, which --json lists")
    print(flush=True)


def print_outcome(result: dict[str, Any], folder: Path, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return

    shown = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
    shown |= {"micro_f1": "Micro-F1"} if "micro_f1" in result else {}

    def row(name: str, scores: dict[str, Any], sent: str) -> list[Any]:
        return [name, *(scores.get(score) for score in shown), sent]

    rounds = "" if result["strategy"] == "one-round" else f", round {result['rounds']}"
    name = f"Federated ({result['strategy']}{rounds})"
    sent = result["bytes_sent"]
    rows = [row(name, result, "-" if sent is None else megabytes(sent))]
    if comparison := result.get("comparison"):
        alone = islice(comparison["alone"]["sites"].items(), _SITES_SHOWN)
        rows = [
            *(row(f"Site {name} alone", scores, "nothing") for name, scores in alone),
            row("Alone, mean of the sites", comparison["alone"], "nothing"),
            *rows,
            row("Pooled", comparison["pooled"], "every row"),
        ]
    print_table(("", *shown.values(), "Sent"), rows)
    if estimate := result["estimate"]:
        low, high = estimate["interval"]
        print(f"\nEstimated from {estimate['rows']:,} of the sites' rows: {overall(estimate)}.")
        print(f"The accuracy on new texts like those is likely from {low:.1%} to {high:.1%}.")
    if (loss := result["history"][-1].get("test_loss")) is not None:
        print(f"\nThe loss on held-out rows is {loss:.4g}.")
    if "epsilon" in (promise := result["privacy"]):
        bound = "{unit}, at epsilon {epsilon:g} and delta {delta:g}".format(**promise)
        print(f"\nThe model is differentially private for each {bound}.")
        print("That does not cover the rows that it was scored on.")
    plot = f", and the plot in {folder / 'accuracy.svg'}" if comparison else ""
    print(f"\nThe model is in {folder}{plot}.")
