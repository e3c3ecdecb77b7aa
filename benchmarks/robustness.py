"""Accuracy under each family of perturbation, for models trained on Banking77 10-shot."""

import os
from statistics import mean

from baselines import TfidfSvm
from beside_setfit import few_steps, setfit
from harness import OPTIONS, main, percent, remembered
from models import load, trained
from sets import columns, split

from textkiln.audit import audit

SYSTEMS = {
    "textkiln": lambda: load("banking"),
    "SetFit": lambda: setfit("banking", trained("banking", "default", 0)["encoder"], few_steps()),
    "TF-IDF + SVM": lambda: TfidfSvm().fit(*columns(split("banking")[0])),
}


@remembered
def audited(system):
    model, annotator = SYSTEMS[system](), os.environ.get("TEXTKILN_SPACY_MODEL")
    found = audit(model, *columns(split("banking")[1][::2]), budget=0, annotator=annotator)
    assert not found["skipped"], found["skipped"]
    scores = {f"`{name}`": family["accuracy"] for name, family in found["perturbations"].items()}
    losses = [found["clean"] - value for name, value in scores.items() if name != "`typos`"]
    return {"None": found["clean"], **scores, "Mean loss, without `typos`": mean(losses)}


def perturbations():
    systems = [s for s in SYSTEMS if not (OPTIONS.ours and s == "SetFit")]
    yield "Perturbation", *systems
    for name in audited("textkiln"):
        yield name, *(percent(audited(system)[name]) for system in systems)


if __name__ == "__main__":
    main(perturbations, needs=["setfit"], one_core=True)
