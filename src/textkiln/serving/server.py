"""A model behind HTTP."""

import gc
import secrets
import shlex
import socket
from typing import Annotated, Any

import textkiln
from textkiln._support.progress import log
from textkiln.data.arguments import text_list
from textkiln.data.tables.names import listed, plain
from textkiln.errors import InputError, import_extra, require
from textkiln.model.model import Model
from textkiln.serving.batcher import LANES, Batcher

uvicorn = import_extra("uvicorn", "serve")
import_extra("fastapi", "serve")
from fastapi import FastAPI, HTTPException, Request  # noqa: E402
from fastapi.exceptions import RequestValidationError  # noqa: E402
from fastapi.responses import JSONResponse  # noqa: E402
from pydantic import BaseModel, ConfigDict, Field, model_validator  # noqa: E402

MAX_BODY_BYTES = 1_000_000
MAX_TEXTS = 256
MAX_TEXTS_WAITING = 4096
_NO_ANSWER: dict[str, Any] = {"prediction": None, "confidence": None, "top": []}

Text = Annotated[str, Field(min_length=0)]  # A constraint makes pydantic check the Unicode.
Label = str | int | float | bool


class Question(BaseModel):
    """Give one of `texts`, `text` and `rows`."""

    model_config = ConfigDict(extra="forbid")
    texts: list[Text] | None = Field(None, max_length=MAX_TEXTS)
    text: Text | None = None
    rows: list[dict[str, Any]] | None = Field(
        None, max_length=MAX_TEXTS, description="Texts by their columns' names, and any `id`."
    )
    top_k: int = Field(1, ge=1, le=100)
    threshold: float | None = Field(None, ge=0, le=1, description="By default the model's own.")

    @model_validator(mode="after")
    def _one_kind(self) -> "Question":
        if [self.texts, self.text, self.rows].count(None) != 2:
            raise ValueError('give either "texts", "text" or "rows"')
        return self


class Candidate(BaseModel):
    label: Label
    confidence: float


class Prediction(BaseModel):
    id: Any = Field(None, description="The row's, if it had one.")
    prediction: Label | list[Label] | None = Field(
        description="Null for an empty text or an abstention; a list from a multi-label model."
    )
    confidence: float | None = Field(description="Null for an empty text.")
    top: list[Candidate]


class Answer(BaseModel):
    predictions: list[Prediction]


def make_app(model: Model, token: str | None = None) -> FastAPI:
    limits = f"At most {MAX_BODY_BYTES:,} bytes and {MAX_TEXTS} texts a request."
    # The interactive pages would load scripts from another host.
    app = FastAPI(
        title="textkiln",
        version=textkiln.__version__,
        description=limits,
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(_Gate, token=token)
    lanes = _lanes(model)
    entries = [encoder.share_cores(lanes) for encoder in model.encoders]
    batcher = Batcher(model.probabilities, next(filter(None, entries), None), lanes)

    @app.exception_handler(RequestValidationError)
    async def explain(_: Request, error: RequestValidationError) -> JSONResponse:
        # The default reply quotes the input, which can be huge, or impossible to encode.
        problems = error.errors()[:3]
        detail = "; ".join(f"{'.'.join(map(str, p['loc']))[:80]}: {p['msg']}" for p in problems)
        status = 413 if any(problem["type"] == "too_long" for problem in problems) else 422
        return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/predict", response_model=Answer)
    async def predict(question: Question) -> Any:
        try:
            texts = list(model.read(_texts(question, listed(model.columns.text_column))))
        except InputError as error:
            raise HTTPException(422, str(error)) from error
        if batcher.texts_waiting > MAX_TEXTS_WAITING:
            raise HTTPException(429, "Too many texts are waiting.", {"Retry-After": "1"})
        probabilities, predictions = await batcher(texts), []
        labels = model.decide(probabilities, question.threshold, texts)
        confidences = model.confidences(probabilities, question.threshold).tolist()
        for text, row, label, sure in zip(texts, probabilities, labels, confidences, strict=True):
            top = [{"label": name, "confidence": p} for name, p in model.top(row, question.top_k)]
            answer = {"prediction": label, "confidence": sure, "top": top}
            predictions.append(answer if text.strip() else _NO_ANSWER)
        for number, row in enumerate(question.rows or ()):
            predictions[number] = {key: row[key] for key in row.keys() & {"id"}} | predictions[
                number
            ]
        return JSONResponse({"predictions": predictions})

    return app


def _texts(question: Question, columns: list[str]) -> list[str]:
    if question.rows is None:
        return (question.texts or []) if question.text is None else [question.text]
    columns, rows = columns or ["text"], []
    for number, row in enumerate(question.rows):
        named = {plain(name): value for name, value in row.items()} | row
        cells = [named.get(name, named.get(plain(name), ...)) for name in columns]
        for name, cell in zip(columns, cells, strict=True):
            require(isinstance(cell, str | None), f"Row {number} needs a string for {name!r}.")
        own = row.get("id")
        sendable = isinstance(own, int | None) or (isinstance(own, str) and own.isprintable())
        require(sendable, f"Row {number} needs a whole number or a printable string as its id.")
        rows.append([cell or "" for cell in cells])
    return text_list(rows)


def _lanes(model: Model) -> int:
    """torch does not support MPS from two threads at once."""
    members = (member for encoder in model.encoders for member in encoder.members)
    devices = (getattr(member, "device", None) for member in members)  # Only torch's have one.
    return 1 if any(device and device.type == "mps" for device in devices) else LANES


class _Gate:
    """Checks the token and the body's size before the body is read."""

    def __init__(self, app: Any, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, received = dict(scope["headers"]), 0
        too_large = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes."

        async def counted() -> Any:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > MAX_BODY_BYTES:
                raise HTTPException(413, too_large)
            return message

        handler = self._app
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if self._token and scope["path"] != "/health":
            if scheme.lower() != b"bearer" or not secrets.compare_digest(given, self._token):
                detail = {"detail": "Send the header Authorization: Bearer TOKEN."}
                handler = JSONResponse(detail, 401, {"WWW-Authenticate": "Bearer"})
        if handler is self._app and int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            handler = JSONResponse({"detail": too_large}, 413)
        await handler(scope, counted, send)


def serve_model(model: Model, listener: socket.socket, host: str, token: str | None) -> None:
    port = listener.getsockname()[1]
    model.warm_up()
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/predict"
    log.info("Serving on %s", url)
    bearer = ["-H", "Authorization: Bearer TOKEN"] if token else []
    body = ["-H", "Content-Type: application/json", "-d", '{"text": "A text to classify"}']
    log.info("Next, try it:\n  %s", shlex.join(["curl", *bearer, *body, url]))
    config = uvicorn.Config(
        make_app(model, token), log_config=None, log_level="warning", access_log=False
    )
    gc.freeze()  # Or every full collection would walk the libraries' objects while requests wait.
    uvicorn.Server(config).run([listener])
