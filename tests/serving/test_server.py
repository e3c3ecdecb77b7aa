import asyncio
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import httpx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.network import isolated
from support.processes import ENVIRONMENT, start
from support.tiny import tickets

from textkiln import TextClassifier
from textkiln.model.folder import load_model
from textkiln.serving.batcher import Batcher
from textkiln.serving.deployment import Deployment
from textkiln.serving.server import make_app

TEXTS = tickets("test")[0]
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def client(model):
    with patch.dict(ENVIRONMENT, TEXTKILN_TOKEN="sesame"):
        process = start("-m", "textkiln", "serve", model, "--port", 0)
    address = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
    with httpx.Client(
        base_url=address, headers={"authorization": "Bearer sesame"}, timeout=60
    ) as client:
        yield client
    process.terminate()
    assert "Traceback" not in process.communicate()[1]


def test_concurrent_requests_get_their_own_answers(client, model):
    async def ask_all():
        async with httpx.AsyncClient(
            base_url=client.base_url, headers=client.headers, timeout=60
        ) as many:
            return await asyncio.gather(
                *(many.post("/predict", json={"text": text}) for text in TEXTS)
            )

    answers = [reply.json()["predictions"][0] for reply in asyncio.run(ask_all())]
    classifier = TextClassifier.load(model)
    assert [answer["prediction"] for answer in answers] == list(classifier.predict(TEXTS))
    confidences = classifier.predict_proba(TEXTS).max(axis=1)
    assert [answer["confidence"] for answer in answers] == pytest.approx(confidences, abs=1e-3)


def test_the_manuals_request_gets_the_manuals_answer(client):
    [answer] = client.post("/predict", json={"texts": ["I forgot it"]}).json()["predictions"]
    label, confidence = answer["prediction"], answer["confidence"]
    assert (type(label), type(confidence)) == (str, float)
    assert answer["top"] == [{"label": label, "confidence": confidence}]
    assert isinstance(client.post("/predict", json={}).json()["detail"], str)


def test_top_k_threshold_and_no_texts(client):
    reply = client.post("/predict", json={"texts": ["a", "b"], "top_k": 3, "threshold": 1})
    assert [(p["prediction"], len(p["top"])) for p in reply.json()["predictions"]] == [
        (None, 3)
    ] * 2
    assert client.post("/predict", json={"texts": []}).json()["predictions"] == []


def test_the_token_guards_everything_but_health(client):
    wrong = {"authorization": "Bearer guess"}
    assert client.get("/health", headers=wrong).json() == {"status": "ok"}
    assert client.post("/predict", json={"text": "a"}, headers=wrong).status_code == 401
    assert client.get("/openapi.json", headers=wrong).status_code == 401
    assert "/predict" in client.get("/openapi.json").json()["paths"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 422),
        (b"{", 422),
        (b"\xff\xfe\xfd", 400),
        (b"[" * 100_000, 400),
        (b'{"texts": ["\\ud800"]}', 422),
        (b'{"\\ud800": 1}', 422),
        (b'{"text": "a", "threshold": NaN}', 422),
        (b'{"text": "a", "texts": []}', 422),
        (json.dumps({"texts": ["a"] * 257}), 413),
        (json.dumps({"text": "a" * 1_000_001}), 413),
        (iter([b" " * 600_000] * 2), 413),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_and_oversized_requests(body, status, client):
    assert client.post("/predict", content=body, headers=JSON).status_code == status


values = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(st.characters()), st.lists, max_leaves=4
)


@given(st.dictionaries(st.sampled_from(["text", "texts", "top_k", "threshold"]), values))
def test_no_json_gives_a_server_error(client, body):
    assert client.post("/predict", content=json.dumps(body), headers=JSON).status_code in (200, 422)


def test_requests_that_arrive_together_are_shared_between_two_batches():
    batches = []

    def predict(texts):
        batches.append(len(texts))
        return np.array(texts, float)

    async def ask():
        batcher = Batcher(predict, ThreadPoolExecutor(2), 2)
        return await asyncio.gather(*(batcher([str(n)] * 2) for n in range(20)))

    assert [answer.tolist() for answer in asyncio.run(ask())] == [[n, n] for n in range(20)]
    assert batches == [20, 20]


@isolated
def test_an_address_beyond_this_machine_needs_a_token_or_a_flag(tmp_path, cli, model, monkeypatch):
    served = []
    monkeypatch.setattr("uvicorn.Server.run", lambda _, sockets: served.append(sockets))
    for host in ("0.0.0.0", "", "0"):
        result = cli("serve", model, f"--host={host}")
        assert (result.status, "--no-token" in result.err, served) == (2, True, [])
    assert cli("serve", model, "--host", "0.0.0.0", "--token", " ").status == 2
    for flags in ("0.0.0.0 --no-token", "0.0.0.0 --token sesame", "localhost", "127.0.0.2"):
        assert cli("serve", model, "--host", *flags.split()).status == 0
    assert len(served) == 4


@pytest.mark.parametrize(("device", "threads"), [("cpu", 2), ("mps", 1)])
def test_mps_is_used_from_one_thread(device, threads, model, monkeypatch):
    loaded, used = load_model(model, "cpu"), set()

    def embed(texts):
        used.add(threading.get_ident())
        time.sleep(0.05)
        return np.ones((len(texts), loaded.encoder.width), np.float32)

    monkeypatch.setattr(loaded.encoder, "embed", embed)
    monkeypatch.setattr(loaded.encoder, "device", torch.device(device), raising=False)
    monkeypatch.setattr("textkiln.serving.deployment.load_model", lambda *_: loaded)
    app = make_app(Deployment(model))
    used.clear()

    async def ask():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as many:
            return await asyncio.gather(*(many.post("/predict", json={"text": t}) for t in TEXTS))

    assert {reply.status_code for reply in asyncio.run(ask())} == {200}
    assert min(len(used), 2) == threads
