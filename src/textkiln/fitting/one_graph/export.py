"""Build the graph, make up for what it cannot hold, and compare it with its source."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import eq
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV
from tokenizers import Tokenizer

from textkiln._support.folders import model_folder
from textkiln._support.progress import log, progress
from textkiln._support.storage import Format
from textkiln.data.duplicates import distinct_rows
from textkiln.encoders.exported import ONNX_FILE, open_session
from textkiln.encoders.tokens import TOKENIZER_FILE
from textkiln.errors import require
from textkiln.fitting.export import made_up_texts, without_torch
from textkiln.fitting.one_graph import encoders, head
from textkiln.fitting.one_graph.graph import IDS, MASK, Graph
from textkiln.heads.terms.ngrams import Hashed
from textkiln.model.model import Model

FORMAT = Format("textkiln graph", 1)
_MOST_TEXTS, _FEWEST_TEXTS = 2000, 20
_EVERY_HELD_OUT = 4
_PENALTIES = np.logspace(-2, 4, 13)


@dataclass(frozen=True)
class Agreement:
    texts: int  # that the graph was not fitted to
    same_prediction: float


def export_graph(model: Model, out: Path, int8: bool, given: Sequence[str]) -> Agreement:
    require(
        not model.encoder.reads_pairs,
        "This model reads pairs, which token ids alone do not tell apart. "
        "Leave out `one_graph=True`.",
    )
    shared = encoders.sharing_tokens(model.encoder)
    require(
        given or len(shared) == len(model.encoder.members),
        "This model's second encoder has other tokens, so one graph must learn to guess its part. "
        "Give a few hundred real texts or more as `check=`.",
    )
    texts = _drawn(given or made_up_texts(model))
    held, rest = texts[::_EVERY_HELD_OUT], [t for n, t in enumerate(texts) if n % _EVERY_HELD_OUT]
    members, classes = [without_torch(own, int8) for own in shared], len(model.task.known.labels)
    graph, tokenizer = Graph(), encoders.tokenizer_for(members)
    scales = getattr(model.encoder, "scales", [1.0])
    parts = [graph.Mul(encoders.embedding(graph, m), scales[n]) for n, m in enumerate(members)]
    vectors, width = graph.Concat(*parts, axis=1), sum(own.width for own in members)
    whole = vectors
    if width < model.encoder.width:
        log.warning("The second encoder has other tokens, so the graph only guesses its part.")
        [seen] = _run(graph.finished({"vectors": (vectors, width)}), tokenizer, rest)
        missing = model.encoder.embed(model.repaired(rest), "Embedding")[:, width:]
        whole = graph.Concat(vectors, head.affine(graph, vectors, _ridge(seen, missing)), axis=1)

    exact, guessed = [], list[str]()
    for own, weights in model.head.terms:
        if not isinstance(own, Hashed):
            exact.append(graph.MatMul(head.features(own, graph, whole), weights))
        elif guess := head.ngram_guess(graph, own, weights, model.encoder.tokens.tokenizer):
            guessed.append(guess)
    scores = reduce(graph.Add, exact)
    outputs = {"vectors": (vectors, width), "scores": (scores, classes)}
    outputs |= {f"guess {n}": (guess, classes) for n, guess in enumerate(guessed)}
    seen, found, *guesses = _run(graph.finished(outputs), tokenizer, rest)
    lacking = model.scores(rest) - found
    for guess, values in zip(guessed, guesses, strict=True):
        centred = values - values.mean(axis=0)
        gain = float((centred * lacking).sum() / max(np.square(centred).sum(), 1e-9))
        scores, lacking = graph.Add(scores, graph.Mul(guess, gain)), lacking - gain * values
    if given:  # Made-up texts say nothing of how real ones differ.
        scores = graph.Add(scores, head.affine(graph, vectors, _ridge(seen, lacking)))

    facts = {
        "labels": model.labels,
        "threshold": model.own_threshold,
        "multi_label": model.task.several,
    }
    chances = head.probabilities(graph, model.head.link, scores, classes)
    metadata = {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items()}
    stored = graph.finished({"probabilities": (chances, len(model.labels))}, **metadata)
    answers = (
        model.decide(own, 0) for own in (*_run(stored, tokenizer, held), model.probabilities(held))
    )
    agreement = Agreement(len(held), float(np.mean(list(map(eq, *answers)))))
    with model_folder(out, FORMAT, facts | {"agreement": vars(agreement)}, {}) as draft:
        (draft / ONNX_FILE).write_bytes(stored)
        tokenizer.save(str(draft / TOKENIZER_FILE))
    return agreement


def _drawn(texts: Sequence[str]) -> list[str]:
    rows = np.random.default_rng(0).permutation(distinct_rows(texts))[:_MOST_TEXTS]
    require(
        len(rows) >= _FEWEST_TEXTS,
        f"`check=` has {len(rows)} distinct texts, and one graph needs {_FEWEST_TEXTS} or more.",
    )
    return [texts[row] for row in rows]


def _ridge(vectors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Weights with the offset last. The penalty is chosen by leave-one-out error."""
    fitted = RidgeCV(_PENALTIES).fit(vectors.astype(np.float64), wanted)
    return np.vstack([fitted.coef_.reshape(-1, vectors.shape[1]).T, fitted.intercept_])


def _run(stored: bytes, tokenizer: Tokenizer, texts: Sequence[str]) -> list[np.ndarray]:
    """As a caller in another language would, a text at a time."""
    session, found = open_session(stored), []
    with progress("Running the graph", len(texts)) as advance:
        for text in texts:
            ids = np.array([tokenizer.encode(text).ids], np.int64)
            found.append(session.run(None, {IDS: ids, MASK: np.ones_like(ids)}))
            advance()
    return list(map(np.vstack, zip(*found, strict=True)))
