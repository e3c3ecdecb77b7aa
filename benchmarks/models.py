"""textkiln's models on the suite's sets. Each is trained once, and shared by the scripts."""

import time

from harness import ENGLISH, remembered, size, work
from sets import FOREIGN, columns, measure, read, split, unlabelled

from textkiln import TextClassifier

VARIANTS = {
    "default": {},
    "no-fgm": {"adversary": "none"},
    "no-pk": {"sampler": "random"},
    "fast": {"preset": "fast"},
    "precision": {"precision": 0.95},
    "unlabelled": {},
}


def folder(name, variant="default"):
    """Where the first seed's model lies, once it is trained."""
    trained(name, variant, 0)
    return work() / f"{name}-{variant}"


def load(name, variant="default"):
    return TextClassifier.load(folder(name, variant))


@remembered
def trained(name, variant, seed):
    train, test = split(name)
    brief = size({}, {"model": ENGLISH, "epochs": 0 if variant == "fast" else 1})
    classifier = TextClassifier(seed=seed, multi_label=name == "nlupp", **VARIANTS[variant] | brief)
    others, started = unlabelled(name) if variant == "unlabelled" else (), time.process_time()
    model = classifier.fit(*columns(train), unlabelled=others)._model
    seconds = time.process_time() - started
    if not seed:
        classifier.save(work() / f"{name}-{variant}")
    texts, labels = columns(test)
    probabilities = model.probabilities(texts)
    scores = model.score(probabilities, labels)
    found = {key: scores[key] for key in ("accuracy", "calibration_error")} | {
        "score": scores[measure(name)],
        "seconds": seconds,
        "encoder": classifier.encoder_,
        "fine_tuned": bool(model.provenance["epochs"]),
        "estimate": classifier.estimate_["accuracy"],
        "interval": classifier.estimate_["interval"],
    }
    if variant == "precision":
        answers = [a == b for a, b in zip(model.decide(probabilities), labels, strict=True) if a]
        found |= {"right": sum(answers), "answered": len(answers), "asked": len(labels)}
    if variant == "default" and not seed and name not in FOREIGN:
        found |= _repair_effect(model, probabilities, texts, labels)
    return found


def _repair_effect(model, probabilities, texts, labels):
    repaired = model.repaired(texts)
    rows = [row for row, text in enumerate(texts) if repaired[row] != text]
    words = sum(len(set(texts[row].split()) - set(repaired[row].split())) for row in rows)
    plain = probabilities.copy()
    plain[rows] = model.probabilities([texts[row] for row in rows], repair=False)
    share = words / sum(len(text.split()) for text in texts)
    return {"words_repaired": share, "unrepaired": model.score(plain, labels)["accuracy"]}


@remembered
def with_typos(name, variant):
    """Accuracy on Banking77's misspelt test file."""
    model, (texts, labels) = load(name, variant)._model, columns(read(name, "test_typos"))
    return model.score(model.probabilities(texts), labels)["accuracy"]
