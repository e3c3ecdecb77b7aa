"""Predictions a second on Banking77's test texts: in torch, exported, and over HTTP."""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
from functools import partial

import numpy as np
from common import (
    ENGLISH,
    WORK,
    columns,
    in_own_process,
    print_header,
    print_row,
    read_pairs,
    run_command,
)
from systems import trained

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

    peer = SentenceTransformer(ENGLISH, device="cpu")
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


def served(folder, texts):
    command = [sys.executable, "-m", "textkiln", "serve", folder, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r":(\d+)/predict", server.stderr.readline())[1])
            return timed(lambda batch: asyncio.run(load(port, batch)), texts)
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reuse", action="store_true", help="use the model from an earlier run")
    parser.add_argument(
        "--quick", action="store_true", help="the fast preset and a tenth of the texts"
    )
    options = parser.parse_args()
    texts, labels = columns(read_pairs("banking77/test.csv")[:: 10 if options.quick else 1])
    preset = "fast" if options.quick else "standard"
    model, _ = trained(
        preset, "10shot", read_pairs("banking77/train_10shot.csv"), ENGLISH, 0, options.reuse
    )
    folders = {"torch": WORK / f"10shot-{preset}-0" / "model"}
    for name, flags in (("ONNX fp32", ()), ("ONNX int8", ("--int8",))):
        folders[name] = WORK / name.replace(" ", "-")
        run_command("export", folders["torch"], "--out", folders[name], *flags)

    results = in_own_process(race, folders, texts)
    baseline = max(results.pop(size)[0] for size in (32, 64))
    print_header("Predicting", "Texts/s", "Ratio", "Accuracy", "Largest change in a probability")
    print_row("sentence-transformers' `encode`", f"{baseline:.0f}", "1", "", "")
    for name, (rate, probabilities) in results.items():
        accuracy = np.mean(model.classes_[probabilities.argmax(axis=1)] == labels)
        change = np.abs(probabilities - results["torch"][1]).max()
        print_row(
            name, f"{rate:.0f}", f"{rate / baseline:.2f}", f"{100 * accuracy:.1f}", f"{change:.1g}"
        )

    print_header(
        f"{CLIENTS} clients, a text a request", "Texts/s", "Of batch", "p50 ms", "p99 ms", "Errors"
    )
    for name in ("torch", "ONNX int8"):
        rate, replies = served(folders[name], texts)
        waits = np.percentile([1000 * seconds for _, seconds in replies], [50, 99])
        errors = sum(status != 200 for status, _ in replies)
        print_row(
            name,
            f"{rate:.0f}",
            f"{rate / results[name][0]:.0%}",
            *(f"{w:.0f}" for w in waits),
            errors,
        )


if __name__ == "__main__":
    main()
