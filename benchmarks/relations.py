"""Labels that are no topic: pairs, aspects and tone, beside methods that join the columns."""

import time

from baselines import ENCODERS, EncoderAndHead, TfidfSvm, prompt, short_name
from harness import ENGLISH, chosen, main, percent, remembered, size
from sets import TITLES, columns, measure, read_wild
from sklearn.metrics import accuracy_score, f1_score

from textkiln import TextClassifier

SETS = ("aspects", "sick", "claims", "irony", "stance", "counterfactual")


def score(name, labels, answers):
    if measure(name) == "accuracy":
        return accuracy_score(labels, answers)
    return f1_score(labels, answers, average="macro")


@remembered
def ours(name):
    classifier, started = TextClassifier(**size({}, {"model": ENGLISH})), time.process_time()
    classifier.fit(*columns(read_wild(name, "train")))
    seconds, (texts, labels) = time.process_time() - started, columns(read_wild(name, "test"))
    return {
        "score": score(name, labels, classifier.predict(texts)),
        "estimate": classifier.estimate_,
        "encoder": classifier.encoder_,
        "seconds": seconds,
    }


@remembered
def peer(name, source):
    def joined(part):
        texts, labels = columns(read_wild(name, part))
        return [own if isinstance(own, str) else "\n".join(own) for own in texts], labels

    model = EncoderAndHead(source, prompt(source)) if source else TfidfSvm()
    model, (texts, labels) = model.fit(*joined("train")), joined("test")
    return score(name, labels, model.predict(texts))


def beyond_topics():
    peers = {"TF-IDF + SVM": None, "Frozen MiniLM": ENCODERS["MiniLM"], "Frozen e5": ENCODERS["e5"]}
    yield "Data", "textkiln", *peers, "textkiln chose", "CPU seconds"
    for name in chosen(SETS):
        run, theirs = ours(name), (peer(name, source) for source in peers.values())
        scores = map(percent, (run["score"], *theirs))
        yield TITLES[name], *scores, short_name(run["encoder"]), f"{run['seconds']:.0f}"


if __name__ == "__main__":
    main(beyond_topics, one_core=True)
