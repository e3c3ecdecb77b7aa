"""Accuracy under each family of perturbation, for models trained on Banking77 10-shot."""

import argparse
import os
import statistics

from common import ENGLISH, columns, percent, print_header, print_row, read_pairs
from systems import SEEDLESS, trained

from textkiln.audit import audit

SYSTEMS = ("standard", "no-fgm", "setfit", "tfidf-svm")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reuse", action="store_true", help="audit models from an earlier run")
    parser.add_argument("--quick", action="store_true", help="one seed, no fine-tuning")
    options = parser.parse_args()
    train, test = (read_pairs(f"banking77/{name}.csv") for name in ("train_10shot", "test"))
    table = {}
    for system in ("fast", "tfidf-svm") if options.quick else SYSTEMS:
        runs = []
        for seed in range(1 if options.quick else 3):
            model, _ = trained(
                system, "10shot", train, ENGLISH, seed * (system not in SEEDLESS), options.reuse
            )
            # Each seed takes another third of the test rows, so together they cover it once.
            rows = columns(test[seed::3])
            found = audit(
                model, *rows, budget=0, seed=seed, annotator=os.environ.get("TEXTKILN_SPACY_MODEL")
            )
            assert not found["skipped"], found["skipped"]
            scores = {name: family["accuracy"] for name, family in found["perturbations"].items()}
            losses = [found["clean"] - value for name, value in scores.items() if name != "typos"]
            runs.append(
                {
                    "clean": found["clean"],
                    **scores,
                    "mean loss, without typos": statistics.mean(losses),
                }
            )
        table[system] = {name: percent([run[name] for run in runs]) for name in runs[0]}
    print_header("Perturbation", *table)
    for name in next(iter(table.values())):
        print_row(name, *(column[name] for column in table.values()))


if __name__ == "__main__":
    main()
