"""textkiln's models on the suite's sets. Each is trained once, and shared by the scripts."""

import shutil
import time

from harness import ENGLISH, remembered, size, work
from processes import result_of
from sets import columns, measure, read, split, unlabelled, write_pairs

from textkiln import TextClassifier

VARIANTS = {
    "default": {},
    "fast": {"preset": "fast"},
    "thorough": {"preset": "thorough"},
    "unlabelled": {},
}


def folder(name, variant="default"):
    """Where the first seed's model lies, once it is trained."""
    trained(name, variant, 0)
    return work() / f"{name}-{variant}-0"


def load(name, variant="default"):
    return TextClassifier.load(folder(name, variant))


def evaluated(model, rows):
    return result_of("evaluate", model, write_pairs("scored.csv", rows))


@remembered
def trained(name, variant, seed):
    train, test = split(name)
    brief = size({}, {"model": ENGLISH, "epochs": 0 if variant == "fast" else 1})
    classifier = TextClassifier(seed=seed, multi_label=name == "nlupp", **VARIANTS[variant] | brief)
    others, started = unlabelled(name) if variant == "unlabelled" else (), time.process_time()
    classifier.fit(*columns(train), unlabelled=others)
    seconds = time.process_time() - started
    classifier.save(saved := work() / f"{name}-{variant}-{seed}")
    scores = evaluated(saved, test)
    watched = None if seed else result_of("monitor", saved, "scored.csv")["estimated_accuracy"]
    if seed:
        shutil.rmtree(saved)
    return {key: scores[key] for key in ("accuracy", "calibration_error")} | {
        "score": scores[measure(name)],
        "seconds": seconds,
        "encoder": classifier.encoder_,
        "fine_tuned": classifier.trained_on_ != "none",
        "estimate": classifier.estimate_["accuracy"],
        "interval": classifier.estimate_["interval"],
        "monitor": watched,
    }


@remembered
def with_typos(name, variant):
    """Accuracy on Banking77's misspelt test file."""
    return evaluated(folder(name, variant), read(name, "test_typos"))["accuracy"]
