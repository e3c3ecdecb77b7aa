"""Training and predicting on a GPU. Give --gpu; --quick also runs without one."""

import time
from functools import partial

import numpy as np
import torch
from harness import ENGLISH, device, main, percent, remembered, size
from prediction_speed import timed
from sets import columns, read

from textkiln import TextClassifier


@remembered
def seconds_to_fit(place, adversary):
    """The better of two turns, of which the first also warms the device up."""
    classifier = TextClassifier(model=ENGLISH, adversary=adversary, epochs=size(4, 1), device=place)
    turns = []
    for _ in range(size(2, 1)):
        started = time.perf_counter()
        classifier.fit(*columns(read("banking", "train")))
        turns.append(time.perf_counter() - started)
    return min(turns)


def training():
    yield "Seconds to train on Banking77's 770 rows", "On the GPU", "On the CPU", "Ratio"
    for title, adversary in [("With FGM", "fgm"), ("Plain", "none")][: size(None, 1)]:
        here, there = (seconds_to_fit(place, adversary) for place in (device(), "cpu"))
        yield title, f"{here:.1f}", f"{there:.1f}", f"{there / here:.1f}"


@remembered
def predictions():
    from sentence_transformers import SentenceTransformer

    texts, labels = columns(read("banking", "test"))
    classifier = TextClassifier(model=ENGLISH, epochs=size(None, 1), device=device())
    classifier.fit(*columns(read("banking", "train"))).save(model := "banking")
    halved = {"dtype": torch.bfloat16} if device() == "cuda" else {}
    peer = SentenceTransformer(ENGLISH, device=device(), model_kwargs=halved)
    ours, on_cpu = (TextClassifier.load(model, device=name) for name in (device(), "cpu"))
    runners = {f"peer {rows}": partial(peer.encode, batch_size=rows) for rows in (64, 256, 1024)}
    runners |= {"embed": ours.embed, "predict": ours.predict_proba}
    turns = [{n: timed(run, texts)[0] for n, run in runners.items()} for _ in range(size(3, 1))]
    here, there = (classifier.predict_proba(texts) for classifier in (ours, on_cpu))
    return {
        "rates": {name: max(turn[name] for turn in turns) for name in runners},
        "accuracy": [np.mean(ours.classes_[p.argmax(axis=1)] == labels) for p in (here, there)],
        "same": np.mean(here.argmax(axis=1) == there.argmax(axis=1)),
        "change": np.abs(here - there).max(),
    }


def predicting():
    rates = predictions()["rates"]
    peer = max(rate for name, rate in rates.items() if name.startswith("peer"))
    yield "Banking77", "Texts a second", "Ratio"
    yield "sentence-transformers' `encode`", f"{peer:,.0f}", "1"
    for title, name in (("`embed`", "embed"), ("`predict_proba`", "predict")):
        yield title, f"{rates[name]:,.0f}", f"{rates[name] / peer:.2f}"


def beside_the_cpu():
    run = predictions()
    yield "Accuracy on the GPU", "On the CPU", "Same answers", "Largest change in a probability"
    yield *map(percent, (*run["accuracy"], run["same"])), f"{run['change']:.2f}"


if __name__ == "__main__":
    main(training, predicting, beside_the_cpu, gpu=True)
