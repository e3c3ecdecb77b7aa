"""Each adversary in plain fine-tuning of a Hugging Face classifier: accuracy and CPU time."""

import numpy as np
import plain_loop
from harness import chosen, main, percent, remembered, seeds, size
from sets import TITLES, columns, split

from textkiln import AWP, FGM, PGD, FreeLB

ADVERSARIES = {"None": None, "FGM": FGM, "PGD": PGD, "FreeLB": FreeLB, "AWP": AWP}


@remembered
def fine_tune(name, title, seed):
    train, test = split(name)
    texts, labels = columns(test)
    given, *costs = plain_loop.fine_tune(train, texts, seed, size(80, 2), 16, ADVERSARIES[title])
    return np.mean(np.array(given) == labels), *costs


def plain_fine_tuning():
    yield "Data", "Adversary", "Accuracy", "Rise in loss", "CPU seconds", "Times the first row's"
    for name in chosen(["trec"]):
        # In turns, so that a drift in the machine's speed falls on all alike.
        found = np.array([[fine_tune(name, t, seed) for t in ADVERSARIES] for seed in seeds()])
        plain = found[:, 0, 1].mean()
        for title, (scores, seconds, ratios) in zip(
            ADVERSARIES, found.transpose(1, 2, 0), strict=True
        ):
            rise = f"{ratios.mean() - 1:.1%}" if ADVERSARIES[title] else ""
            cost = f"{seconds.mean():.0f}", f"{seconds.mean() / plain:.1f}"
            yield TITLES[name], title, percent(*scores), rise, *cost


if __name__ == "__main__":
    main(plain_fine_tuning, one_core=True)
