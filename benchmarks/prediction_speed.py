"""Predictions a second on Banking77's test texts: in torch, exported, and over HTTP."""

import asyncio
import json
import re
import subprocess
import sys
import time
from functools import partial

import numpy as np
from harness import main, percent, remembered
from internals import output_of
from models import folder, trained
from sets import columns, read

from textkiln import TextClassifier

CLIENTS = 32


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


async def load(port, texts):
    """Clients on plain sockets, which leave the cores to the server. Returns (status, seconds)s."""
    left, replies = list(texts), []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while left:
            body, started = json.dumps({"text": left.pop()}).encode(), time.perf_counter()
            head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            reply = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1]))
            replies.append((int(reply.split()[1]), time.perf_counter() - started))
        writer.close()

    await asyncio.wait_for(asyncio.gather(*(client() for _ in range(CLIENTS))), 300)
    return replies


def served(model, texts):
    command = [sys.executable, "-m", "textkiln", "serve", model, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r":(\d+)/predict", server.stderr.readline())[1])
            return timed(lambda batch: asyncio.run(load(port, batch)), texts)
        finally:
            server.terminate()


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
        rate, replies = served(folders[name], texts)
        found[name]["served"] = {
            "rate": rate,
            "waits": np.percentile([1000 * seconds for _, seconds in replies], [50, 99]).tolist(),
            "errors": sum(status != 200 for status, _ in replies),
        }
    return peer, found


def batches():
    peer, found = measured()
    yield "Predicting", "Texts a second", "Ratio", "Accuracy", "Largest change in a probability"
    yield "sentence-transformers' `encode`", f"{peer:.0f}", "1", "", ""
    for name, run in found.items():
        speed = (f"{run['rate']:.0f}", f"{run['rate'] / peer:.2f}")
        yield name, *speed, percent(run["accuracy"]), f"{run['change']:.1g}"


def serving():
    waits = ("Median ms", "99th percentile")
    yield f"{CLIENTS} clients, a text a request", "Texts a second", "Of batch", *waits, "Errors"
    for name, run in measured()[1].items():
        if own := run.get("served"):
            speed = (f"{own['rate']:.0f}", f"{own['rate'] / run['rate']:.0%}")
            yield name, *speed, *(f"{wait:.0f}" for wait in own["waits"]), own["errors"]


if __name__ == "__main__":
    main(batches, serving)
