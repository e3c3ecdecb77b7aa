"""Predictions a second on Banking77's test texts: in torch, exported, and over HTTP."""

import time
from functools import partial
from timeit import repeat

import numpy as np
from clients import CLIENTS, asked_by_many, server
from harness import main, percent, remembered
from internals import output_of
from models import folder, trained
from sets import columns, read

from textkiln import TextClassifier


def timed(function, texts):
    function(texts[:64])
    started = time.perf_counter()
    result = function(texts)
    return len(texts) / (time.perf_counter() - started), result


def race(folders, texts):
    """A shared machine's speed drifts, so the contestants take turns on a third of the texts each.

    Returns each one's best rate, and what it gave for all the texts.
    """
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(trained("banking", "default", 0)["encoder"], device="cpu")
    runners = {size: partial(peer.encode, batch_size=size) for size in (32, 64)}
    runners |= {n: TextClassifier.load(f, device="cpu").predict_proba for n, f in folders.items()}
    turns = [
        {name: timed(run, texts[third::3]) for name, run in runners.items()} for third in range(3)
    ]
    order = np.argsort(np.concatenate([range(third, len(texts), 3) for third in range(3)]))
    return {
        name: (max(turn[name][0] for turn in turns), np.vstack([t[name][1] for t in turns])[order])
        for name in runners
    }


def ceiling(texts):
    """Texts a second, if the encoder's weights cost only their products, at torch's best rate."""
    import torch
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(trained("banking", "default", 0)["encoder"], device="cpu")
    weights = sum(own.numel() for own in peer[0].auto_model.encoder.parameters())
    tokens = sum(map(len, peer.tokenizer(texts).input_ids))
    square = torch.randn(2048, 2048)
    dense = square.to_mkldnn()
    ways = (lambda: square @ square, lambda: torch.nn.functional.linear(dense, dense))
    seconds = min(min(repeat(way, number=1, repeat=5)) for way in ways)
    return len(texts) * 2048**3 / seconds / (weights * tokens)


@remembered
def measured():
    texts, labels = columns(read("banking", "test"))
    folders = {"torch": folder("banking"), "ONNX fp32": "fp32", "ONNX int8": "int8"}
    output_of("export", folders["torch"], "--out", "fp32")
    output_of("export", folders["torch"], "--out", "int8", "--int8")
    results, classes = race(folders, texts), np.array(sorted(set(labels)))
    peer, found = max(results.pop(size)[0] for size in (32, 64)), {}
    for name, (rate, probabilities) in results.items():
        accuracy = np.mean(classes[probabilities.argmax(axis=1)] == labels)
        change = np.abs(probabilities - results["torch"][1]).max()
        found[name] = {"rate": rate, "accuracy": accuracy, "change": change}
    for name in ("torch", "ONNX int8"):
        with server(folders[name]) as port:
            rate, replies = timed(partial(asked_by_many, port), texts)
        found[name]["served"] = {
            "rate": rate,
            "waits": np.percentile([1000 * own.seconds for own in replies], [50, 99]).tolist(),
            "errors": sum(own.status != 200 for own in replies),
        }
    return peer, found, ceiling(texts)


def batches():
    peer, found, most = measured()
    yield "Predicting", "Texts a second", "Ratio", "Accuracy", "Largest change in a probability"
    yield "sentence-transformers' `encode`", f"{peer:.0f}", "1", "", ""
    for name, run in found.items():
        speed = (f"{run['rate']:.0f}", f"{run['rate'] / peer:.2f}")
        yield name, *speed, percent(run["accuracy"]), f"{run['change']:.1g}"
    yield "Matrix-product ceiling", f"{most:.0f}", f"{most / peer:.2f}", "", ""


def serving():
    waits = ("Median ms", "99th percentile")
    yield f"{CLIENTS} clients, a text a request", "Texts a second", "Of batch", *waits, "Errors"
    for name, run in measured()[1].items():
        if own := run.get("served"):
            speed = (f"{own['rate']:.0f}", f"{own['rate'] / run['rate']:.0%}")
            yield name, *speed, *(f"{wait:.0f}" for wait in own["waits"]), own["errors"]


if __name__ == "__main__":
    main(batches, serving)
