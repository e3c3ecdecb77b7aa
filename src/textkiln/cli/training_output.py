"""What `train` prints of the model that it made."""

from typing import TYPE_CHECKING, Any

from textkiln._support.phrases import count, some
from textkiln.cli.evaluate import overall, print_confusions
from textkiln.cli.output import print_section
from textkiln.data.tables.names import listed

if TYPE_CHECKING:
    from textkiln.model.model import Model

_READINGS = {
    "joined": "{0} and {1} joined, as one text",
    "pair": "{0} and {1} as a pair",
    "reversed pair": "{1} and {0} as a pair",
    "span": "{1} as a span within {0}",
    "span first": "{0} as a span within {1}",
}


def findings(model: "Model", changes: dict[str, Any] | None) -> dict[str, Any]:
    spec = max((own.spec for own in model.encoder.members), key=lambda own: own.reads_pairs)
    found = {
        "encoder": " + ".join(model.recipe.model or ()),
        "reading": spec.reading,
        "estimate": model.provenance.get("estimate"),
        "candidates": model.provenance.get("candidates", []),
    }
    further = {"unlabelled": model.provenance.get("traffic"), "update": changes}
    return found | {name: own for name, own in further.items() if own}


def print_findings(found: dict[str, Any], text_column: Any) -> None:
    if len(names := listed(text_column)) == 2:
        print(f"It reads {_READINGS[found['reading']].format(*map(repr, names))}.")
    if found["estimate"]:
        _print_estimate(found["estimate"])
    if "unlabelled" in found:
        print(
            "On the unlabelled texts it is about {estimated_accuracy:.0%}, and {unfamiliar:.0%} of "
            "them are unlike the labelled ones.".format(**found["unlabelled"])
        )
    if changes := found.get("update"):
        for kind in filter(changes.get, ("added", "retired")):
            print(f"Classes {kind}: {some(list(map(repr, changes[kind])))}.")
        texts = count(changes["texts"], f"{changes['compared_on']} text")
        print(f"The answer changed for {changes['changed']:,} of {texts}.")


def _print_estimate(estimate: dict[str, Any]) -> None:
    print()
    weakest = ([c["label"], c["rows"], c["f1"]] for c in estimate["weakest"])
    print_section(("Weakest classes", "Rows", "F1"), weakest)
    print_confusions(estimate["confusions"])
    low, high = estimate["interval"]
    print(f"Estimated from {estimate['rows']:,} held-out rows: {overall(estimate)}.")
    print(f"The accuracy on new texts like these is likely from {low:.1%} to {high:.1%}.")
    if "precision" in estimate:
        shares = "{answered:.1%} of them, {precision:.1%} rightly".format(**estimate)
        print(f"At a threshold of {estimate['threshold']:.3f} it answers {shares}.")
