"""A head's terms and link as nodes of a graph."""

from functools import singledispatch

import numpy as np
from tokenizers import Tokenizer

from textkiln.fitting.one_graph.graph import IDS, MASK, Graph
from textkiln.heads.terms.base import Features
from textkiln.heads.terms.kernel import Landmarks
from textkiln.heads.terms.linear import Layer, Linear, Offset, Projection
from textkiln.heads.terms.nearness import Nearness
from textkiln.heads.terms.ngrams import Hashed
from textkiln.heads.terms.waves import LINEAR_SHARE, Waves
from textkiln.tasks.links import Link, OpenSoftmax

_LARGEST_TABLE = 32_000_000


@singledispatch
def features(basis: Features, graph: Graph, vectors: str) -> str:
    raise NotImplementedError(basis.kind)


@features.register
def _(basis: Landmarks, graph: Graph, vectors: str) -> str:
    nearness = graph.Sub(graph.MatMul(vectors, basis.vectors.T), 1.0)
    return graph.Exp(graph.Mul(nearness, float(basis.sharpness)))


@features.register
def _(basis: Waves, graph: Graph, vectors: str) -> str:
    parts = [graph.Mul(vectors, LINEAR_SHARE)]
    if count := len(basis.vectors):
        angles = graph.MatMul(vectors, basis.vectors.T * basis.sharpness**0.5)
        parts[:0] = (graph.Mul(wave(angles), count**-0.5) for wave in (graph.Cos, graph.Sin))
    return graph.Concat(*parts, axis=1)


@features.register
def _(basis: Nearness, graph: Graph, vectors: str) -> str:
    lengths = 1 + np.square(basis.means).sum(axis=1)
    nearest = graph.ReduceMin(graph.Gemm(vectors, -2 * basis.means.T, lengths), [1])
    return graph.Sub(0.5, graph.Div(nearest, 2.0 * basis.spread))


@features.register
def _(basis: Linear, graph: Graph, vectors: str) -> str:
    return graph.Pad(vectors, [0, 0, 0, 1], 1.0)


@features.register
def _(basis: Offset, graph: Graph, vectors: str) -> str:
    return graph.Slice(features(Linear(), graph, vectors), [-1], [1 << 30], [1])


@features.register
def _(basis: Projection, graph: Graph, vectors: str) -> str:
    return graph.unit(affine(graph, vectors, basis.vectors))


@features.register
def _(basis: Layer, graph: Graph, vectors: str) -> str:
    return graph.Relu(affine(graph, vectors, basis.vectors))


def affine(graph: Graph, vectors: str, weights: np.ndarray) -> str:
    """The last row of `weights` is the offset."""
    return graph.Gemm(vectors, weights[:-1], weights[-1])


def ngram_guess(
    graph: Graph, ngrams: Hashed, weights: np.ndarray, tokenizer: Tokenizer
) -> str | None:
    """A graph sees no letters, so each token votes with its own n-grams. None if too large."""
    numbers = range(max(tokenizer.get_vocab().values()) + 1)
    if len(numbers) * weights.shape[1] > _LARGEST_TABLE:
        return None
    words = [own.removeprefix("##") for own in tokenizer.decode_batch([[n] for n in numbers])]
    lengths = ngrams.lengths(words) * [bool(word.strip()) for word in words]
    shares = graph.unit(graph.Mul(graph.Gather(lengths, IDS), graph.floats(MASK)))
    return graph.sum_of_rows((ngrams(words) @ weights).astype(np.float16), IDS, shares)


def probabilities(graph: Graph, link: Link, scores: str, classes: int) -> str:
    logits = graph.Div(graph.Sub(scores, float(link.centre)), float(link.temperature))
    if not link.exclusive:
        return graph.Sigmoid(logits)
    known = graph.Softmax(logits, axis=1)
    if not isinstance(link, OpenSoftmax):
        return known
    best = graph.Sub(graph.ReduceMax(scores, [1]), float(link.centre))
    familiar = graph.Sigmoid(graph.Div(best, float(link.width)))
    if link.other:
        return graph.Concat(graph.Mul(familiar, known), graph.Sub(1.0, familiar), axis=1)
    kept = graph.Min(graph.Div(familiar, graph.ReduceMax(known, [1])), 1.0)
    return graph.Add(graph.Mul(kept, known), graph.Div(graph.Sub(1.0, kept), float(classes)))
