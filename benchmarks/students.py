"""Each of the suite's models distilled, with the set's pool as unlabelled texts."""

from harness import chosen, main, percent, remembered
from models import load, trained
from sets import SUITE, TITLES, columns, measure, split, unlabelled


@remembered
def student(name):
    train, (texts, labels) = split(name)[0], columns(split(name)[1])
    model = load(name).distill(*columns(train), unlabelled=unlabelled(name))._model
    scores = model.score(model.probabilities(texts), labels)
    facts = {key: model.provenance["distillation"][key] for key in ("texts", "agreement")}
    return facts | {
        "warned": model.provenance["distillation"]["large_loss"],
        "score": scores[measure(name)],
        "calibration_error": scores["calibration_error"],
    }


def losses():
    yield "Data", "Texts", "Teacher", "Student", "Loss", "Calibration error", "Agreement", "Warned"
    for name in chosen(SUITE):
        before, run = trained(name, "default", 0)["score"], student(name)
        shares = (before, run["score"], before - run["score"], run["calibration_error"])
        cells = map(percent, (*shares, run["agreement"]))
        yield TITLES[name], f"{run['texts']:,}", *cells, "yes" if run["warned"] else "no"


if __name__ == "__main__":
    main(losses, one_core=True)
