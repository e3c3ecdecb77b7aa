import asyncio
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from support import tiny
from support.processes import start

from textkiln import TextClassifier
from textkiln.serving.batcher import Batcher
from textkiln.serving.deployment import Deployment
from textkiln.serving.server import make_app

TEXTS, LABELS = tiny.tickets()
LONG = [f"{n} " + "word " * 700 for n in range(256)]


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for own in families for s in own.samples}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def served(folder):
    process = start("-m", "textkiln", "serve", folder, "--port", 0)
    try:
        address = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
        with httpx.Client(base_url=address, timeout=120) as client:
            yield process, client
    finally:
        process.kill()


def test_metrics_and_the_log_count_what_was_asked_and_quote_none_of_it(model):
    lines, deployment = [], Deployment(model)
    texts, name = [*TEXTS[:20], "zq xv jk", " "], deployment.service.name
    with TestClient(make_app(deployment, tell=lines.append)) as client:
        answer = client.post("/predict", json={"texts": texts}).json()
        assert client.head("/health").status_code == 200
        assert client.get("/secret?text=secret").status_code == 404
        found = samples(client)
    assert answer["model"] == name
    given = [own["prediction"] for own in answer["predictions"][:-1]]
    for label in set(given):
        assert found["textkiln_answers_total", label, name] == given.count(label)
    assert found["textkiln_texts_total", name] == 21
    strange = found["textkiln_unfamiliar_texts_total", name]
    assert 0 < strange < 21
    assert found["textkiln_unfamiliar_share",] == pytest.approx(strange / 21)
    assert found["textkiln_requests_total", "other", "404"] == 1
    assert found["textkiln_request_seconds_count", "/predict"] == 1
    assert [re.sub(r"ms=\S+", "ms", line) for line in lines[:3]] == [
        f"method=POST route=/predict status=200 ms texts=22 model={name}",
        "method=HEAD route=/health status=200 ms",
        "method=GET route=other status=404 ms",
    ]


def test_a_replacement_takes_over_unless_it_is_damaged(model, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("textkiln.serving.deployment._POLL_SECONDS", 0.02)
    deployment, news = Deployment(folder := shutil.copytree(model, tmp_path / "live")), []
    deployment.follow(news.append, stop := threading.Event())
    try:
        with TestClient(make_app(deployment)) as client:

            def ask():
                answer = client.post("/predict", json={"text": TEXTS[0]}).json()
                return answer["model"], answer["predictions"][0]["prediction"]

            before = ask()
            (folder / "head.safetensors").write_bytes(b"damaged")
            until(lambda: news)
            assert "head.safetensors changed" in news[0]
            assert (ask(), samples(client)["textkiln_model_stale",]) == (before, 1)
            shouting = [label.upper() for label in LABELS]
            TextClassifier("fast", model=encoder).fit(TEXTS, shouting).save(folder)
            until(lambda: "taken over" in news[-1])
            name, label = ask()
            assert (name != before[0], label) == (True, shouting[0])
            assert samples(client)["textkiln_model_stale",] == 0
    finally:
        stop.set()


def test_a_short_request_is_answered_while_long_ones_fill_their_lanes(model, monkeypatch):
    service, release = Deployment(model).service, threading.Event()
    embed = service.model.encoder.embed

    def held(texts):
        assert not any("word" in text for text in texts) or release.wait(60)
        return embed(texts)

    monkeypatch.setattr(service.model.encoder, "embed", held)

    async def ask():
        long = asyncio.ensure_future(service.queue_for(LONG[:12])(LONG[:12]))
        await asyncio.sleep(0.05)
        await asyncio.wait_for(service.queue_for(["Hello"])(["Hello"]), 30)
        assert not long.done()
        release.set()
        assert len(await long) == 12

    try:
        asyncio.run(ask())
    finally:
        release.set()


def test_long_requests_take_turns_and_a_cancelled_one_is_dropped():
    seen = []

    def predict(texts):
        seen.extend(texts)
        time.sleep(0.002)
        return np.array([int(text.split()[0]) for text in texts])

    async def ask():
        batcher = Batcher(predict, ThreadPoolExecutor(2), 2)
        first = asyncio.ensure_future(batcher(LONG[10:]))
        assert (await batcher(LONG[:10])).tolist() == list(range(10))
        first.cancel()
        await asyncio.sleep(0.3)
        return batcher.texts_waiting

    assert asyncio.run(ask()) == 0
    assert 10 < len(seen) < 60


@pytest.mark.slow
def test_a_gone_client_is_dropped_and_sigterm_finishes_the_rest(model):
    with served(model) as (process, client), ThreadPoolExecutor() as pool:
        with pytest.raises(httpx.ReadTimeout):
            client.post("/predict", json={"texts": LONG}, timeout=httpx.Timeout(60, read=0.1))
        until(lambda: ("textkiln_requests_total", "/predict", "499") in samples(client))
        reply = pool.submit(client.post, "/predict", json={"texts": LONG})
        until(lambda: samples(client)["textkiln_texts_waiting",] == len(LONG))
        process.terminate()
        assert len(reply.result().json()["predictions"]) == len(LONG)
        assert "word" not in process.communicate()[1]
        assert process.returncode == 0


@pytest.mark.slow
def test_a_log_that_nothing_reads_does_not_stop_the_server(model):
    with served(model) as (process, client):
        assert {client.head("/health").status_code for _ in range(1500)} == {200}
        process.terminate()
        assert process.wait(60) == 0
