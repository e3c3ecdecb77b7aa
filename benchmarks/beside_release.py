"""Default training beside the latest release's: what it scores, and how long it takes."""

import subprocess
import time
from statistics import mean

from harness import ENGLISH, HERE, chosen, main, percent, remembered, size
from peers import FOLDER
from processes import in_own_process, result_of
from sets import SUITE, TITLES, columns, measure, read_wild, split, write_pairs

RELEASE = "8242f3c"
SOURCE = FOLDER / RELEASE


def unpack():
    if not SOURCE.exists():
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=HERE.parent)
        SOURCE.mkdir(parents=True)
        subprocess.run(["tar", "--extract"], input=archive, cwd=SOURCE, check=True)


@remembered
def released(name, seed):
    """Run with the release on the path. It reads two columns as one text."""
    from textkiln import TextClassifier

    if name in SUITE:
        train, test = split(name)
    else:
        parts = (read_wild(name, part) for part in ("train", "test"))
        train, test = ([("\n".join(text), label) for text, label in rows] for rows in parts)
    brief = size({}, {"model": ENGLISH, "epochs": 1})
    classifier = TextClassifier(seed=seed, multi_label=name == "nlupp", **brief)
    started = time.process_time()
    classifier.fit(*columns(train))
    seconds = time.process_time() - started
    classifier.save("released")
    scores = result_of("evaluate", "released", write_pairs("released.csv", test))
    return {"score": scores[measure(name)], "seconds": seconds}


@remembered
def then(name, seed):
    return in_own_process(released, name, seed, variables={"PYTHONPATH": str(SOURCE / "src")})


def now(name, seed):
    from models import trained
    from relations import ours

    return trained(name, "default", seed) if name in SUITE else ours(name)


def both(name):
    """The release's score and seconds, and today's."""
    return [side(name, 0)[key] for side in (then, now) for key in ("score", "seconds")]


def cells(old, slow, new, quick):
    return percent(old), percent(new), f"{slow:.0f}", f"{quick:.0f}", f"{quick / slow:.2f}"


def training():
    yield "Data", f"{RELEASE}'s score", "Today's", "Its CPU seconds", "Today's", "Ratio"
    found = {name: both(name) for name in chosen([*SUITE, "claims"])}
    for name, figures in found.items():
        yield TITLES[name], *cells(*figures)
    suite = [figures for name, figures in found.items() if name in SUITE]
    if suite:
        yield "Mean of the suite", *cells(*map(mean, zip(*suite, strict=True)))


if __name__ == "__main__":
    main(training, one_core=True, before=unpack)
