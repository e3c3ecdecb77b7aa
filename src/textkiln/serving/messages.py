"""What `POST /predict` takes and gives."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from textkiln.data.arguments import text_list
from textkiln.data.tables.names import listed, plain
from textkiln.errors import require
from textkiln.model.model import Model

MAX_TEXTS = 256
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
    model: str = Field(description="Identifies the model that answered.")
    predictions: list[Prediction]


def texts_of(question: Question, model: Model) -> list[str]:
    if question.rows is None:
        return (question.texts or []) if question.text is None else [question.text]
    columns, rows = listed(model.columns.text_column) or ["text"], []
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


def predictions_for(
    question: Question, model: Model, texts: list[str], probabilities: np.ndarray
) -> list[dict[str, Any]]:
    labels, found = model.decide(probabilities, question.threshold, texts), []
    confidences = model.confidences(probabilities, question.threshold).tolist()
    for at, (text, row) in enumerate(zip(texts, probabilities, strict=True)):
        top = [{"label": name, "confidence": p} for name, p in model.top(row, question.top_k)]
        answer = {"prediction": labels[at], "confidence": confidences[at], "top": top}
        asked = question.rows[at] if question.rows else {}
        named = {"id": asked["id"]} if "id" in asked else {}
        found.append(named | (answer if text.strip() else _NO_ANSWER))
    return found
