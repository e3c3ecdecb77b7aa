"""The routes, and the server that runs them."""

import asyncio
import gc
import shlex
import signal
import socket
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

import textkiln
from textkiln._support.progress import log
from textkiln.errors import InputError
from textkiln.serving.deployment import Deployment
from textkiln.serving.gate import MAX_BODY_BYTES, Gate
from textkiln.serving.journal import Journal, Observed
from textkiln.serving.messages import MAX_TEXTS, Answer, Question, predictions_for, texts_of
from textkiln.serving.metrics import Metrics

MAX_TEXTS_WAITING = 4096
_CLIENT_GONE = 499  # as nginx logs it


def make_app(
    deployment: Deployment, token: str | None = None, tell: Callable[[str], None] = log.debug
) -> FastAPI:
    limits = f"At most {MAX_BODY_BYTES:,} bytes and {MAX_TEXTS} texts a request."
    # The interactive pages would load scripts from another host.
    app = FastAPI(
        title="textkiln",
        version=textkiln.__version__,
        description=limits,
        docs_url=None,
        redoc_url=None,
    )
    app.add_exception_handler(RequestValidationError, _explain)
    counts = Metrics(deployment)

    @app.get("/health")
    @app.head("/health", include_in_schema=False)
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(generate_latest(counts.registry), media_type=CONTENT_TYPE_LATEST)

    @app.post("/predict", response_model=Answer)
    async def predict(question: Question, request: Request) -> Any:
        service = deployment.service  # One model answers all of a request, whatever takes over.
        try:
            texts = list(service.model.read(texts_of(question, service.model)))
        except InputError as error:
            raise HTTPException(422, str(error)) from error
        request.state.texts, request.state.model = len(texts), service.name
        if not texts:
            return JSONResponse({"model": service.name, "predictions": []})
        if (queue := service.queue_for(texts)).texts_waiting > MAX_TEXTS_WAITING:
            raise HTTPException(429, "Too many texts are waiting.", {"Retry-After": "1"})
        found = await _while_wanted(queue(texts), request)
        predictions = predictions_for(question, service.model, texts, found[:, :-1])
        filled = [at for at, text in enumerate(texts) if text.strip()]
        answers = [predictions[at]["prediction"] for at in filled]
        counts.count_answers(service, answers, found[filled, -1].tolist())
        return JSONResponse({"model": service.name, "predictions": predictions})

    routes = {getattr(route, "path", "") for route in app.routes}
    app.add_middleware(Gate, token=token)
    app.add_middleware(Observed, metrics=counts, tell=tell, routes=routes)
    return app


async def _while_wanted(work: Awaitable[np.ndarray], request: Request) -> np.ndarray:
    # Once the body is read, the only message that can follow says that the client has gone.
    answer, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise HTTPException(_CLIENT_GONE, "The client has gone.")
        return answer.result()
    finally:
        answer.cancel()
        gone.cancel()


async def _explain(_: Request, error: Any) -> JSONResponse:
    """The default reply quotes the input, which can be huge, or impossible to encode."""
    problems = error.errors()[:3]
    detail = "; ".join(f"{'.'.join(map(str, p['loc']))[:80]}: {p['msg']}" for p in problems)
    status = 413 if any(problem["type"] == "too_long" for problem in problems) else 422
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)


def run_server(
    deployment: Deployment, listener: socket.socket, host: str, token: str | None
) -> None:
    port = listener.getsockname()[1]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/predict"
    log.info("Serving on %s with model %s", url, deployment.service.name)
    bearer = ["-H", "Authorization: Bearer TOKEN"] if token else []
    body = ["-H", "Content-Type: application/json", "-d", '{"text": "A text to classify"}']
    log.info("Next, try it:\n  %s", shlex.join(["curl", *bearer, *body, url]))
    journal, stop = Journal(), threading.Event()
    app = make_app(deployment, token, journal)
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, log_level="warning", access_log=False)
    )
    gc.freeze()  # Or every full collection would walk the libraries' objects while requests wait.
    # uvicorn finishes what it has accepted, and then raises the signal again. That is no failure.
    before = signal.signal(signal.SIGTERM, server.handle_exit)
    try:
        deployment.follow(journal, stop)
        server.run([listener])
    finally:
        signal.signal(signal.SIGTERM, before)
        stop.set()
        journal.close()
