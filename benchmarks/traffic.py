"""Real traffic, much of which fits no class, beside simpler methods with their best thresholds."""

import os

import numpy as np
from harness import E5, ENGLISH, OPTIONS, chosen, main, percent, remembered, size, work
from processes import in_own_process, result_of
from sets import TITLES, columns, read_wild, write_pairs

SETS = ("mattress", "fantasy", "banking-oos")
NONE = "none"
WAYS = {
    "textkiln": (),
    "with `--other none`": ("--other", NONE),
    "and `--unlabelled`": ("--other", NONE, "--unlabelled", "traffic.csv"),
}
PEERS = {"tfidf": "TF-IDF + SVM", "frozen": "Frozen encoder", "autointent": "AutoIntent"}


@remembered
def ours(name, way):
    from textkiln import TextClassifier

    test, model = read_wild(name, "test"), work() / f"{name}-{list(WAYS).index(way)}"
    train, brief = write_pairs("train.csv", read_wild(name, "train")), ("--model", ENGLISH)
    write_pairs("traffic.csv", [(text, "") for text, _ in test])
    trained = result_of("train", train, "--out", model, *WAYS[way], *size((), brief))
    classifier = TextClassifier.load(model)
    chances, known = classifier.predict_proba(columns(test)[0]), classifier.classes_ != NONE
    guesses = classifier.classes_[known][chances[:, known].argmax(axis=1)]
    answers = classifier.classes_[chances.argmax(axis=1)]
    return scores(test, guesses, chances[:, known].max(axis=1), answers) | {
        "estimate": trained["estimate"]["accuracy"],
        "monitor": result_of("monitor", model, "traffic.csv")["estimated_accuracy"],
    }


def scores(test, guesses, confidences, answers=None):
    """`guesses` are among the classes. With no `answers`, the best threshold gives them."""
    from sklearn.metrics import roc_auc_score

    labels = np.array(columns(test)[1])
    if answers is None:
        each = (np.where(confidences >= bar, guesses, NONE) for bar in np.unique(confidences))
        answers = max(each, key=lambda own: (own == labels).sum())
    return {
        "auroc": roc_auc_score(labels != NONE, confidences),
        "sure": np.mean(confidences[labels == NONE] > 0.5),
        "accuracy": np.mean(answers == labels),
        "kept": np.mean((answers == labels)[guesses == labels]),
    }


def autointent(source, prompt, texts, labels, asked):
    """In AutoIntent's environment: the scorer that its light search chooses."""
    from autointent import Dataset, Pipeline
    from autointent.configs import DataConfig, SentenceTransformerEmbeddingConfig

    names, numbers = np.unique(labels, return_inverse=True)
    rows = [{"utterance": t, "label": n} for t, n in zip(texts, numbers.tolist(), strict=True)]
    # Its splits refuse a class with fewer rows than folds.
    rows += 2 * [row for row in rows if np.sum(numbers == row["label"]) < 3]
    pipeline = Pipeline.from_preset("classic-light")
    pipeline.set_config(
        SentenceTransformerEmbeddingConfig(model_name=source, default_prompt=prompt)
    )
    pipeline.set_config(DataConfig(scheme="cv"))
    pipeline.fit(Dataset.from_dict({"train": rows}))
    return names, np.array(pipeline.nodes["scoring"].module.predict(asked))


def fitted_peer(system, source, texts, labels, asked):
    from baselines import EncoderAndHead, TfidfSvm, prompt
    from huggingface_hub.constants import HF_HOME

    if system == "autointent":
        given = (source, prompt(source) or None, texts, labels, asked)
        caches = {"HF_HOME": HF_HOME, "XDG_CACHE_HOME": os.getcwd(), "HF_HUB_OFFLINE": "1"}
        return in_own_process(autointent, *given, peer=system, variables=caches)
    model = EncoderAndHead(source, prompt(source)) if source else TfidfSvm()
    return model.fit(texts, labels).classes_, model.predict_proba(asked)


@remembered
def peer(name, system, source):
    train, test = read_wild(name, "train"), read_wild(name, "test")
    classes, chances = fitted_peer(system, source, *columns(train), columns(test)[0])
    return scores(test, classes[chances.argmax(axis=1)], chances.max(axis=1))


def off_topic():
    yield "Data", "Method", "AUROC", "Above 0.5", "Right", "Kept", "`train` says", "`monitor` says"
    for name in chosen(SETS):
        for number, way in enumerate(WAYS):
            yield "" if number else TITLES[name], way, *map(percent, ours(name, way).values())
        for system in list(PEERS)[: 1 if OPTIONS.ours else None]:
            sources = [None] if system == "tfidf" else size([ENGLISH, E5], [ENGLISH])
            best = max((peer(name, system, own) for own in sources), key=lambda r: r["accuracy"])
            cells = {key: percent(value) for key, value in best.items()}
            # An SVM gives no probabilities.
            cells |= {"sure": ""} if system == "tfidf" else {}
            yield "", PEERS[system], *cells.values(), "", ""


if __name__ == "__main__":
    main(off_topic, needs=["autointent"], one_core=True)
