"""A model's later life: new classes, rows of unequal worth, and one graph for other languages."""

import json
import random
import re
import time

import numpy as np
from harness import ENGLISH, chosen, main, percent, remembered, size
from internals import output_of
from models import evaluated, folder, load, trained
from processes import result_of
from sets import TITLES, columns, read, shuffled, split, unlabelled, write_pairs, write_table

BRIEF = ("--model", ENGLISH, "--epochs", 1)


def timed_training(table, out, *flags):
    started = time.process_time()
    found = result_of("train", table, "--out", out, *flags)
    return {"seconds": time.process_time() - started, "estimate": found["estimate"]["accuracy"]}


@remembered
def grown():
    train, test = split("banking")
    new = shuffled(sorted(set(columns(train)[1])))[: size(7, 2)]
    earlier = write_pairs("earlier.csv", [row for row in train if row[1] not in new])
    timed_training(earlier, "earlier", *size((), BRIEF))
    run = timed_training(write_pairs("all.csv", train), "updated", "--from", "earlier")
    run |= evaluated("updated", test)
    of_new = [row for row in test if row[1] in new]
    return [
        {key: own[key] for key in ("accuracy", "estimate", "calibration_error", "seconds")}
        | {"new": evaluated(model, of_new)["accuracy"]}
        for own, model in ((trained("banking", "default", 0), folder("banking")), (run, "updated"))
    ]


def new_classes():
    scores = ("accuracy", "new", "estimate", "calibration_error")
    yield "Banking77", "Accuracy", "On the new classes", "Estimate", "Calibration error", "Time"
    for title, run in zip(("Trained afresh", "`--from`"), grown(), strict=True):
        share = run["seconds"] / grown()[0]["seconds"]
        yield title, *(percent(run[key]) for key in scores), f"{run['seconds']:.0f} s, {share:.0%}"


def by_rule(texts, labels):
    """The class whose name shares most words with the text."""
    rng, names = random.Random(0), {own: set(own.lower().split("_")) for own in sorted(set(labels))}
    for text in texts:
        words = set(text.lower().replace("?", " ").replace(".", " ").split())
        yield max(names, key=lambda own: (len(names[own] & words), -len(names[own]), rng.random()))


@remembered
def mixed(checked_weight, rule_weight):
    test = split("banking")[1]
    scored = {text for text, _ in test}
    rows = shuffled([row for row in read("banking", "pool") if row[0] not in scored])
    checked, (texts, labels) = rows[: size(200, 60)], columns(rows[size(200, 60) :][:5000])
    ruled = zip(texts, by_rule(texts, labels), strict=True)
    table = [*((*row, checked_weight) for row in checked), *((*row, rule_weight) for row in ruled)]
    write_table("mixed.csv", [("text", "label", "weight"), *table])
    flags = ("--preset", "fast", "--model", ENGLISH, "--weight", "weight")
    run = timed_training("mixed.csv", "mixed", *flags)
    return evaluated("mixed", test)["accuracy"], run["estimate"]


def weights():
    yield "Weight of a checked row", "Of a rule's row", "Accuracy", "Estimate"
    for pair in size(((1, 1), (100, 1), (1, 0)), [(100, 1)]):
        yield *pair, *map(percent, mixed(*pair))


def answers_of(graph, texts):
    """As a caller does who has only these two libraries."""
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{graph}/tokenizer.json")
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{graph}/model.onnx", options)
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        [found] = session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})
        yield labels[found.argmax()]


@remembered
def as_one_graph(name):
    train, test = split(name)
    texts = [(text,) for text in shuffled(unlabelled(name) or columns(train)[0])[:1000]]
    check = write_table("check.csv", [("text",), *texts])
    said = output_of("export", folder(name), "--one-graph", "--check", check, "--out", "graph")
    texts, labels = columns(test)
    answers = np.array(list(answers_of("graph", texts)))
    agreement = np.mean(answers == load(name).predict(texts))
    return np.mean(answers == labels), agreement, float(re.search(r"([\d.]+)%", said)[1]) / 100


def one_graph():
    yield "Data", "The source", "One graph", "Agreement", "`export` says"
    for name in chosen(("banking", "sst2")):
        scores = trained(name, "default", 0)["accuracy"], *as_one_graph(name)
        yield TITLES[name], *map(percent, scores)


if __name__ == "__main__":
    main(new_classes, weights, one_graph, one_core=True)
