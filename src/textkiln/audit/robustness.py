"""The audit: clean scores, each family of perturbation, and the worst case."""

import os
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

from textkiln._support.progress import progress, reporting
from textkiln.audit.diagnostics import diagnose
from textkiln.audit.verdicts import Judge, summarise
from textkiln.audit.worst_case import search_worst_case
from textkiln.data.arguments import Texts, text_list
from textkiln.data.cells import cells_of
from textkiln.encoders.pairs import as_pair
from textkiln.errors import require
from textkiln.perturb.families import RATES, Family, load_families, parse_names
from textkiln.perturb.resources import Resources


def audit(
    model: Any,
    texts: Texts,
    labels: Iterable[Any],
    *,
    classes: Iterable[Any] | None = None,
    perturbations: str | Iterable[str] | None = None,
    budget: int = 20,
    seed: int = 0,
    trained_on: str | Iterable[str] = (),
    annotator: str | os.PathLike[str] | None = None,
    synonyms: str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    verbose: bool = False,
) -> dict[str, Any]:
    """Score a model on texts as people might type them. Returns the audit command's JSON.

    Args:
        model: A function from a list of texts to (texts, classes) probabilities, or an object
            with such a ``predict_proba``.
        texts: Rows that the model was not trained on. It gets a pair as one string, with a line
            break between the two texts.
        labels: Their right labels; or a list of them for each text, if it can have several.
        classes: The label of each column. By default the model's ``classes_`` or ``labels``, or
            else the sorted labels.
        perturbations: The families to run; all by default.
        budget: Queries for each row of the worst-case search; 0 leaves it out.
        seed: Of the perturbations.
        trained_on: The families that the model was trained on, which the report marks.
        annotator: The spaCy pipeline, Stanza package or folder that tags the texts.
        synonyms: A list of synonyms, or WordNet's folder.
        threshold: With lists of labels, the probability from which one is given. By default the
            model's ``threshold_``, or else a half.
        verbose: Show progress on standard error.

    Examples:
        >>> def model(texts):
        ...     return [[0.1, 0.9] if "refund" in text else [0.9, 0.1] for text in texts]
        >>> audit(model, ["a refund please", "hello there"], [1, 0], perturbations="typos")["clean"]
        1.0
    """
    texts = [as_pair(t) if len(cells_of(t)) == 2 else t for t in text_list(texts)]
    require(budget >= 0, "The budget must be 0 or more.")
    judge = Judge(model, list(labels), classes, threshold)
    require(texts and len(texts) == len(judge.labels), "Give some texts, and one label for each.")
    names = list(RATES) if perturbations is None else parse_names(perturbations)
    marked = parse_names(trained_on or getattr(model, "trained_on_", ()))
    resources = Resources(*(os.fspath(path) if path else None for path in (annotator, synonyms)))
    with reporting(verbose):
        families, skipped = load_families(names, texts, resources)
        changed = {
            name: _perturb(texts, family, f"{seed}/{name}") for name, family in families.items()
        }
        for name in [name for name, rows in changed.items() if not rows]:
            skipped[name] = "It finds nothing to change in these texts."
            del changed[name], families[name]
        with progress("Auditing", len(texts) + sum(map(len, changed.values()))) as advance:
            clean, results = dict(enumerate(judge(enumerate(texts), advance))), {}
            for name, rows in changed.items():
                found = dict(zip(rows, judge(rows.items(), advance), strict=True))
                results[name] = summarise(clean, found) | {"trained_on": name in marked}
        worst = None
        if budget and families:
            worst = search_worst_case(judge, clean, list(families.values()), budget, seed)
    overall = summarise(clean, {})
    return {
        "rows": len(texts),
        "clean": overall["accuracy"],
        "interval": overall["interval"],
        "perturbations": results,
        "skipped": skipped,
        "worst_case": worst,
        **diagnose(judge.task, list(clean.values())),
    }


def _perturb(texts: Sequence[str], family: Family, seed: str) -> dict[int, str]:
    """The rows that change. A row's draw depends only on the seed and its number."""
    drawn = (family(text, Random(f"{seed}/{row}")) for row, text in enumerate(texts))
    return {row: new for row, new in enumerate(drawn) if new != texts[row]}
