"""A text classifier from sites' summaries: no text or word list leaves a site."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.classifier.model import Model
from textkiln.classifier.preparation import load_encoder
from textkiln.classifier.recipe import Recipe
from textkiln.devices import choose_device
from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import InputError, require
from textkiln.federated.privacy.rows import RowPrivacy
from textkiln.federated.settings import Privacy
from textkiln.federated.summary import Ridge, Summary, solve
from textkiln.federated.summary_file import load_summary, matching_summaries, save_summary
from textkiln.heads.fit import class_targets
from textkiln.heads.head import BLAS, LINEAR_SHARE, Head, Waves
from textkiln.progress import log
from textkiln.tables.labelled import count, labels_alike, some

_WAVES_PER_DIMENSION = 4
_MAX_WAVES = 1536
_SHARPNESS = 1.7
_TEMPERATURE = 0.55
_PRIVATE_TEMPERATURE = 0.65
_ROWS_PER_BLOCK = 2048


def waves_for(encoder: TransformerEncoder) -> Waves:
    """Sites must agree on the features without seeing each other's data, hence the probes."""
    spread = max(float(encoder.embed(SAMPLE_TEXTS).var(axis=0, ddof=1).sum()), 0.005)
    # Coarse steps, so that machines whose arithmetic differs slightly get the same value.
    sharpness = _SHARPNESS * 1.25 ** -round(math.log(spread, 1.25))
    return waves_at(encoder.width, round(sharpness, 3))


def no_waves(width: int) -> Waves:
    """The embedding alone. Noise grows with the features, so private summaries use only these."""
    return Waves(np.zeros((0, width), np.float32), 0.0)


def row_privacy(privacy: Privacy, sharers: int) -> RowPrivacy | None:
    if not privacy.epsilon:
        return None
    return RowPrivacy(privacy.epsilon, privacy.delta, LINEAR_SHARE, sharers)


def waves_at(width: int, sharpness: float) -> Waves:
    """Orthogonal random directions (Yu et al. 2016). RandomState's stream never changes."""
    rng = np.random.RandomState(0)
    wanted = min(_WAVES_PER_DIMENSION * width, _MAX_WAVES)
    blocks = []
    for _ in range(math.ceil(wanted / width)):
        directions, triangle = np.linalg.qr(rng.standard_normal((width, width)))
        lengths = np.sqrt(rng.chisquare(width, (width, 1)))
        blocks.append(directions * np.sign(triangle.diagonal()) * lengths)
    return Waves(np.vstack(blocks)[:wanted].astype(np.float32), sharpness)


def summarize(waves: Waves, embeddings: np.ndarray, labels: Sequence[str]) -> Summary:
    blocks = (slice(at, at + _ROWS_PER_BLOCK) for at in range(0, len(labels), _ROWS_PER_BLOCK))
    # The last digits depend on the threads, and fine-tuning would magnify the difference.
    with BLAS.limit(limits=1):
        return Summary.of((waves(embeddings[block]), labels[block]) for block in blocks)


def summarize_privately(
    privacy: RowPrivacy, embeddings: np.ndarray, labels: Sequence[str], names: Sequence[str]
) -> Summary:
    """`names` are every label that there could be: which ones a site has is not to show."""
    features = privacy.clip(no_waves(embeddings.shape[1])(embeddings))
    return privacy.protect(Summary.of([(features, labels)]).over(names))


def rows_to_share(labels: Sequence[str], min_class_rows: int, site: str) -> np.ndarray:
    """Leave out small classes, whose mean embedding would say too much about single rows."""
    sizes = Counter(labels)
    if small := sorted(label for label, size in sizes.items() if size < min_class_rows):
        log.warning(
            "%s leaves out %s in classes with fewer than %d rows (%s). --min-class-rows sets that.",
            site,
            count(sum(sizes[label] for label in small), "row"),
            min_class_rows,
            some([repr(label) for label in small]),
        )
    rows = np.flatnonzero([sizes[label] >= min_class_rows for label in labels])
    require(len(rows), f"{site} has no class with {min_class_rows} rows. Lower --min-class-rows.")
    return rows


def head_from(ridge: Ridge, waves: Waves, balance: float) -> Head:
    weights = (ridge.weights * class_targets(ridge.counts, balance)).astype(np.float32)
    # Sums cannot show which rows are misjudged. This rule follows the temperatures that held-out
    # rows gave on several data sets.
    temperature = _TEMPERATURE * math.sqrt(ridge.error) / math.log(len(ridge.labels) + 1)
    return Head(waves, weights, temperature)


def private_head_from(ridge: Ridge, balance: float) -> Head:
    head = head_from(ridge, no_waves(len(ridge.weights)), balance)
    # The large penalty shrinks all scores, to about the share of the labels that they explain.
    temperature = _PRIVATE_TEMPERATURE * (1 - ridge.error) / math.log(len(ridge.labels) + 1)
    return replace(head, temperature=temperature)


def require_two_classes(labels: Sequence[str]) -> None:
    require(len(labels) > 1, f"The sites have only the label {labels[0]!r}. Training needs two.")


def write_summary(
    path: Path,
    texts: list[str],
    labels: list[str],
    recipe: Recipe,
    min_class_rows: int,
    device: str,
) -> Summary:
    rows = rows_to_share(labels, min_class_rows, "The summary")
    texts, labels = [texts[row] for row in rows], [labels[row] for row in rows]
    recipe, encoder = load_encoder(texts, recipe, device)
    waves = waves_for(encoder)
    summary = summarize(waves, encoder.embed(texts, "Embedding"), labels)
    save_summary(path, summary, feature_settings(recipe, encoder, waves))
    return summary


def merge_summaries(paths: Sequence[Path], source: str | None, balance: float) -> Model:
    require(paths, "Give the sites' summary files.")
    # Sites may keep one encoder under different names; its digest is what must agree.
    total = Summary.total(matching_summaries(paths, ignored=["model"]))
    require_two_classes(total.labels)
    for problem in labels_alike(total.labels):
        log.warning(problem)
    settings = load_summary(paths[0])[1]
    try:
        recipe = federated_recipe(source or settings["model"], settings["max_length"], balance)
        digest, sharpness = settings["encoder"], float(settings["sharpness"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{paths[0]} does not say how it was made. Make it again.") from error
    encoder = TransformerEncoder.load(str(recipe.model), recipe.max_length, choose_device("cpu"))
    require(
        encoder.digest() == digest,
        f"{recipe.model} is not the encoder that {paths[0]} was made with. Name that with --model.",
    )
    ridge = solve(total)
    provenance = {"rows": int(total.counts.sum()), "sites": len(paths), "penalty": ridge.penalty}
    head = head_from(ridge, waves_at(encoder.width, sharpness), balance)
    return Model(encoder, head, total.labels, recipe, provenance=provenance)


def federated_recipe(model: str | None, max_length: int, balance: float = 1.0) -> Recipe:
    return Recipe("fast", model, max_length=max_length, balance=balance, repair=False)


def feature_settings(recipe: Recipe, encoder: TransformerEncoder, waves: Waves) -> dict[str, Any]:
    return {
        "model": recipe.model,
        "encoder": encoder.digest(),
        "max_length": encoder.tokens.max_length,
        "sharpness": waves.sharpness,
    }
