"""Some of the suite's models distilled, with the set's pool as unlabelled texts."""

from harness import chosen, main, percent, remembered
from models import evaluated, load, trained
from sets import TITLES, columns, measure, split, unlabelled

SETS = ("trec", "sst2", "banking", "medical")


@remembered
def student(name):
    train, test = split(name)
    classifier = load(name).distill(*columns(train), unlabelled=unlabelled(name))
    classifier.save(name)
    scores, facts = evaluated(name, test), classifier.distillation_
    return {
        "texts": facts["texts"],
        "agreement": facts["agreement"],
        "warned": facts["large_loss"],
        "score": scores[measure(name)],
        "calibration_error": scores["calibration_error"],
    }


def losses():
    yield "Data", "Texts", "Teacher", "Student", "Loss", "Calibration error", "Agreement", "Warned"
    for name in chosen(SETS):
        before, run = trained(name, "default", 0)["score"], student(name)
        shares = (before, run["score"], before - run["score"], run["calibration_error"])
        cells = map(percent, (*shares, run["agreement"]))
        yield TITLES[name], f"{run['texts']:,}", *cells, "yes" if run["warned"] else "no"


if __name__ == "__main__":
    main(losses, one_core=True)
