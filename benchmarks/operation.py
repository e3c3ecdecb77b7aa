"""`serve` under strain: while its model is replaced, and beside a client with large batches."""

import asyncio
import json
import time
from itertools import cycle, repeat, takewhile

import numpy as np
from clients import CLIENTS, client, many_clients, server
from harness import main, remembered, size
from models import load
from sets import columns, read

# Just within the server's limits.
MOST_TEXTS, CHARACTERS_EACH = 256, 3800


async def swapping(port, model, texts):
    """Returns the replies, and the seconds from each save to the new model's first answer."""
    replies, waits, swaps = [], [], size(10, 1)
    endless = takewhile(lambda _: len(waits) < swaps, cycle(texts))
    clients = asyncio.ensure_future(many_clients(port, endless, replies))

    def answering():
        return json.loads(replies[-1].body).get("model") if replies else None

    async def another_than(seen):
        while answering() in seen and not clients.done():
            await asyncio.sleep(0.01)
        seen.add(answering())

    await another_than(seen := {None})
    for number in range(1, swaps + 1):
        await asyncio.to_thread(model.set_params(threshold=number / 1000).save, "served")
        saved = time.perf_counter()
        await another_than(seen)
        waits.append(time.perf_counter() - saved)
    await clients
    return replies, waits


async def beside_batches(port, texts):
    """Returns the replies to one text at a time: on an idle server, and beside the batches."""
    idle, busy, words = [], [], " ".join(texts).encode("ascii", "ignore").decode()
    words = " ".join(words.replace('"', "").split()) * 10
    batch = {"texts": [words[7 * n :][:CHARACTERS_EACH] for n in range(MOST_TEXTS)]}
    questions = [{"text": text} for text in texts[: size(300, 10)]]
    await client(port, questions, idle)
    large = asyncio.ensure_future(client(port, repeat(batch), answered := []))
    await asyncio.sleep(1)
    await client(port, questions, busy)
    assert not large.done()
    assert all(reply.status == 200 for reply in answered)
    large.cancel()
    return idle, busy


@remembered
def measured():
    model, texts = load("banking"), columns(read("banking", "test"))[0]
    model.save("served")
    with server("served") as port:
        swapped, waits = asyncio.run(swapping(port, model, texts))
        idle, busy = asyncio.run(beside_batches(port, texts))
    runs = {
        "On an idle server": idle,
        "Beside the largest batches": busy,
        f"From {CLIENTS} clients, while the model is swapped": swapped,
    }
    return waits, {
        title: {
            "requests": len(replies),
            "failed": sum(own.status != 200 for own in replies),
            "waits": np.percentile([1000 * own.seconds for own in replies], [50, 99]).tolist(),
        }
        for title, replies in runs.items()
    }


def under_strain():
    waits, runs = measured()
    yield "Requests of one text", "Sent", "Failed", "Median ms", "99th percentile", "Slowest swap"
    for (title, run), swap in zip(runs.items(), ("", "", f"{max(waits):.1f} s"), strict=True):
        times = (f"{wait:.0f}" for wait in run["waits"])
        yield title, f"{run['requests']:,}", run["failed"], *times, swap


if __name__ == "__main__":
    main(under_strain)
