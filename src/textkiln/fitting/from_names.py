"""A model from the names of its classes alone, which unlabelled texts improve."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.language import language_of_names, main_language
from textkiln.encoders.defaults import default_candidates
from textkiln.encoders.loading import load_frozen
from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.errors import require
from textkiln.fitting import self_training
from textkiln.fitting.class_names import name_as_text, name_examples
from textkiln.fitting.neighbours import nearest
from textkiln.fitting.withholding import without_rare_numbers
from textkiln.heads import doubt
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings, Solver
from textkiln.heads.head import Head, Term
from textkiln.heads.terms.linear import Linear
from textkiln.heads.terms.ngrams import Ngrams
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe
from textkiln.model.repair import count_words
from textkiln.model.vocabulary import Spelling
from textkiln.tasks.kinds import task_for, with_other
from textkiln.tasks.links import Softmax

_NGRAM_SHARE = 0.1
# Fewer texts do not show where a class lies.
_TEXTS_A_CLASS, _FEWEST_TEXTS = 5, 50
_NEIGHBOURS, _SMOOTHINGS, _STEPS, _SOFTNESS = 10, 2, 12, 0.05
_TEXTS_A_NEIGHBOUR = 300  # Among few texts, even the nearest is of another class.
# Nothing is there to calibrate on. These are about what the public sets would choose.
_TEMPERATURE, _TEMPERATURE_WITH_POOL = 0.023, 0.015


def fit_from_names(
    classes: Mapping[Any, str], recipe: Recipe, device: str, unlabelled: Sequence[str] = ()
) -> Model:
    for name in ("multi_label", "precision", "epochs"):
        needs = f"`{name}=` needs labelled rows. Make some with textkiln label."
        require(not getattr(recipe, name), needs)
    classes, other = {n: text for n, text in classes.items() if n != recipe.other}, recipe.other
    require(len(classes) > 1, "Training needs two classes or more.")
    task = task_for(False).to_learn(list(classes))
    texts = [name_as_text(label, classes[label]) for label in task.labels]
    mute = [repr(label) for label, text in zip(task.labels, texts, strict=True) if not text]
    require(not mute, f"These names say nothing of their class: {some(mute)}. Describe each.")
    pool = without_rare_numbers(self_training.choose_pool(unlabelled, (), recipe.seed))
    needed = max(_TEXTS_A_CLASS * len(texts), _FEWEST_TEXTS)
    if 0 < len(pool) < needed:
        log.warning("The unlabelled texts are not used: these classes need %d or more.", needed)
    language = main_language(pool) if pool else language_of_names(texts)
    pool = pool if len(pool) >= needed else []
    encoder = load_frozen(recipe.encoders(lambda: default_candidates(language)), device).inner
    names = name_examples(task.labels, classes, encoder)
    head, strangers = _nearest_name(names), encoder.embed(SAMPLE_TEXTS)
    link = doubt.cosine_link(head.scores(SAMPLE_TEXTS, strangers), _TEMPERATURE, other is not None)
    head = replace(head, link=link)
    if pool:
        vectors = encoder.embed(pool, "Embedding unlabelled texts")
        before = head.scores(pool, vectors)
        if other is None:  # Names such as "negative" lie far from all texts, familiar or not.
            link = replace(
                link, centre=min(link.centre, np.quantile(before.max(axis=1), 0.05).item())
            )
        kept = np.flatnonzero((link.familiarity(before) >= 0.5) | (other is None))
        if len(kept) >= needed:
            head = _from_pool(names, [pool[row] for row in kept], vectors[kept])
            link = doubt.carried_over(link, before, head.scores(pool, vectors))
            head = replace(head, link=replace(link, temperature=head.link.temperature))
    # The names' few words would pull other words towards them, so only a pool repairs spelling.
    spelling = Spelling(count_words(pool + texts) if recipe.repair and pool else {}, language)
    facts = {"rows": 0, "unlabelled": len(pool), "language": language, "epochs": 0}
    recipe = replace(recipe, preset="fast", model=encoder.names)
    return Model(encoder, head, with_other(task, other), recipe, spelling, facts)


def _cosines(names: Examples, scale: float = 1.0) -> Term:
    return Term(Linear(), np.pad(scale * names.embeddings.T, ((0, 1), (0, 0))))


def _nearest_name(names: Examples) -> Head:
    """The cosine to each name, and a little for the letters that a text shares with it."""
    ngrams = Ngrams.fit(names.texts, 8_000_000 // len(names.texts), 1000)
    shared = Term(ngrams, _NGRAM_SHARE * ngrams(names.texts).T.toarray())
    return Head([_cosines(names), shared], Softmax(_TEMPERATURE))


def _from_pool(names: Examples, pool: list[str], vectors: np.ndarray) -> Head:
    """A head fitted to the pool's clusters, plus the cosines: the more so, the fewer texts."""
    guesses = Examples(pool, vectors, _clusters(vectors, names.embeddings))
    head, _ = Solver(Softmax(), 1000)(names, Settings(), guesses=guesses, to_store=True)
    learnt, nearness = head.scores(pool, vectors), vectors @ names.embeddings.T
    share = 0.4 + 0.4 / (1 + len(pool) / len(names.texts) / 20)
    spreads = [max(float(s.var(axis=1).mean()), 1e-12) ** 0.5 for s in (learnt, nearness)]
    scale = share / (1 - share) * spreads[0] / spreads[1]
    confidence = Softmax(_TEMPERATURE_WITH_POOL)(nearness).max(axis=1).mean()
    link = head.link.as_sure_as(learnt + scale * nearness, confidence)
    return Head([*head.terms, _cosines(names, scale)], link)


def _clusters(texts: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Each text's share in each class, by soft k-means that starts at the names and stays near."""
    # Names are unlike sentences in a way that they all share, so each set is centred by itself.
    own, anchors = (_unit(vectors - vectors.mean(axis=0)) for vectors in (texts, names))
    graph, smooth = _neighbours(own, min(_NEIGHBOURS, len(own) // _TEXTS_A_NEIGHBOUR)), own
    for _ in range(_SMOOTHINGS):
        smooth = _unit(graph @ smooth + 0.3 * own)
    centres = anchors
    for _ in range(_STEPS):
        shares = softmax(smooth @ centres.T / _SOFTNESS, axis=1)
        centres = _unit(shares.T @ smooth / (shares.sum(axis=0)[:, None] + 1) + anchors)
    return softmax(smooth @ centres.T / _SOFTNESS, axis=1)


def _neighbours(vectors: np.ndarray, count: int) -> sparse.csr_array:
    """Averages each vector with its nearest ones, and with those that it is nearest to."""
    near = nearest(vectors, count)
    places = np.repeat(np.arange(len(vectors)), count + 1), near.ravel()
    links = sparse.csr_array((np.ones(near.size, np.float32), places), (len(vectors),) * 2)
    links += links.T
    return sparse.csr_array(links / links.sum(axis=1)[:, None])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
